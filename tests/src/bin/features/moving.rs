//! Elements that move at any time, with all that can wait in them.

use std::error::Error;

use charmeuse::prelude::*;
use charmeuse::{One, SectionHandle};
use serde::{Deserialize, Serialize};

use crate::{noise, result};

charmeuse::include_ci!("moving_ci");
use moving_ci::*;

crate::scenarios!(moving_ci: at_random, at_every_step, long_columns, growing_families, by_the_balancer, refusals, late_message, with_a_loan);

const NOMADS: usize = 8;

/// When a nomad moves itself.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Urge {
    Never,
    Sometimes,
    Always,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Diary {
    heard: Vec<usize>,
    left: usize,
    arrived: usize,
}

#[derive(Serialize, Deserialize)]
pub struct Nomad {
    /// Its own column, and its neighbour's.
    grid: Region<i64>,
    height: usize,
    urge: Urge,
    pe: usize,
    dice: usize,
    diary: Diary,
}

impl Migratable for Nomad {
    fn leaving(&mut self, cx: &Cx<Self>) {
        assert_eq!((cx.pe(), self.diary.left), (self.pe, self.diary.arrived));
        self.diary.left += 1;
    }

    fn arrived(&mut self, cx: &Cx<Self>) {
        assert_ne!(std::mem::replace(&mut self.pe, cx.pe()), cx.pe());
        self.diary.arrived += 1;
    }
}

fn column(index: usize, step: usize, height: usize) -> Vec<i64> {
    (0..height).map(|row| noise(index + NOMADS * (step + 1000 * row)) as i64).collect()
}

impl Nomad {
    fn wander(&mut self, cx: &Cx<Self>) {
        self.dice = noise(self.dice + cx.index());
        match self.urge {
            Urge::Always => cx.migrate_to((cx.pe() + 1) % cx.pe_count()).unwrap(),
            Urge::Sometimes if self.dice.is_multiple_of(3) => {
                cx.migrate_to(self.dice / 3 % cx.pe_count()).unwrap()
            }
            Urge::Sometimes | Urge::Never => {}
        }
    }

    fn begin(&mut self, cx: &Cx<Self>, step: usize) -> Result<(), Box<dyn Error>> {
        let (next, own) =
            (cx.collection().at((cx.index() + 1) % NOMADS), column(cx.index(), step, self.height));
        cx.post_buffer(self.grid.lend((0..self.height, 1))?, step);
        next.edge(step, &own[..]);
        // It comes a step early, and so waits for its `when`.
        if step == 0 {
            next.note(0, own);
        }
        next.note(step + 1, column(cx.index(), step + 1, self.height));
        self.wander(cx);
        Ok(())
    }

    fn read(&mut self, cx: &Cx<Self>, step: usize, values: &[i64]) {
        assert!(values == column((cx.index() + NOMADS - 1) % NOMADS, step, self.height));
        self.wander(cx);
    }

    fn end(
        &mut self,
        cx: &Cx<Self>,
        step: usize,
        sums: Callback<usize>,
    ) -> Result<(), Box<dyn Error>> {
        let ghosts = self.grid.share((0..self.height, 1))?.to_vec();
        self.read(cx, step, &ghosts);
        cx.contribute(step * NOMADS + cx.index(), reduce::Sum, sums);
        Ok(())
    }
}

impl NomadEntries for Nomad {
    #[entry]
    fn new(cx: &Cx<Self>, height: usize, urge: Urge) -> Self {
        let (grid, diary) = (Region::zeroed([height, 2]), Diary::default());
        Nomad { grid, height, urge, pe: cx.pe(), dice: 0, diary }
    }

    #[entry(post)]
    fn edge(&mut self, _cx: &Cx<Self>, post: &mut Post, step: usize) {
        post.match_buffer(0, step);
    }

    #[entry]
    fn hear(&mut self, cx: &Cx<Self>, number: usize) {
        self.diary.heard.push(number);
        self.wander(cx);
    }

    #[entry]
    fn poll(&mut self, cx: &Cx<Self>, mut section: SectionHandle, to: Callback<usize>) {
        cx.contribute_to(&mut section, cx.index(), reduce::Sum, to);
        self.wander(cx);
    }

    #[entry]
    fn adopt(&mut self, cx: &Cx<Self>, pets: PetProxy) {
        pets.at(cx.index()).insert(cx.collection());
        self.wander(cx);
    }

    #[entry]
    fn diary(&mut self, _cx: &Cx<Self>) -> Diary {
        self.diary.clone()
    }
}

#[derive(Serialize, Deserialize)]
pub struct Pet {
    owner: NomadProxy<One>,
    heard: Vec<usize>,
}

impl Migratable for Pet {}

impl PetEntries for Pet {
    #[entry]
    fn new(cx: &Cx<Self>, owners: NomadProxy) -> Self {
        Pet { owner: owners.at(cx.index()), heard: Vec::new() }
    }

    #[entry]
    fn hear(&mut self, cx: &Cx<Self>, number: usize) {
        assert_eq!(cx.local(self.owner).unwrap().pe, cx.pe());
        self.heard.push(number);
    }

    #[entry]
    fn heard(&mut self, _cx: &Cx<Self>) -> Vec<usize> {
        self.heard.clone()
    }
}

#[derive(Serialize, Deserialize)]
pub struct Flea;

impl Migratable for Flea {}

impl FleaEntries for Flea {
    #[entry]
    fn new(_cx: &Cx<Self>) -> Self {
        Flea
    }

    #[entry]
    fn bite(&mut self, cx: &Cx<Self>, hosts: NomadProxy, to: Callback<usize>) {
        assert!(cx.local(hosts.at(cx.index())).is_ok());
        to.send(cx.index());
    }
}

/// Bound elements come in every way while the nomads move, and no entry finds one without its nomad.
async fn growing_families(cx: &AsyncCx<Main>) {
    let (nomads, mut all_pets) = (NomadProxy::create(NOMADS, 1, Urge::Always), Vec::new());
    for round in 0..3 {
        let options = || ArrayOptions::bound_to(nomads);
        (0..4).for_each(|_| nomads.hear(round));
        let [adopted, given] = [(); 2].map(|()| PetProxy::create_empty(options()));
        nomads.adopt(adopted);
        (0..NOMADS).for_each(|index| given.at(index).insert(nomads));
        let (born, fleas) =
            (PetProxy::create(options(), nomads), FleaProxy::create_empty(options()));
        for index in 0..NOMADS {
            nomads.at(index).hear(round);
            [adopted, given, born].iter().for_each(|pets| pets.at(index).hear(0));
            assert_eq!(result(|to| fleas.at(index).bite(nomads, to)).await, index);
        }
        all_pets.extend([adopted, given, born]);
    }
    cx.quiescence().await;
    all_pets.iter().for_each(|pets| pets.hear(1));
    cx.quiescence().await;
    for (pets, index) in
        all_pets.into_iter().flat_map(|it| (0..NOMADS).map(move |index| (it, index)))
    {
        assert_eq!(pets.at(index).heard().await, [0, 1]);
    }
}

/// Runs the ring under a rain of broadcasts and multicasts, and returns how many moves there were.
async fn ring(cx: &AsyncCx<Main>, height: usize, steps: usize, urge: Urge) -> usize {
    let nomads = NomadProxy::create(NOMADS, height, urge);
    let pets = PetProxy::create(ArrayOptions::bound_to(nomads), nomads);
    nomads.run(steps, cx.proxy().callbacks().sum());
    for step in 0..steps {
        nomads.hear(step);
        pets.hear(step);
        assert_eq!(result(|to| nomads.section([1, 2, 5, 7]).poll(to)).await, 15);
    }
    let mut sums = Vec::new();
    for _ in 0..steps {
        sums.push(cx.when().sum().await);
    }
    sums.sort();
    assert!(sums.into_iter().eq((0..steps).map(|step| (step * NOMADS..(step + 1) * NOMADS).sum())));
    cx.quiescence().await;
    let mut moves = 0;
    for index in 0..NOMADS {
        let Diary { heard, left, arrived } = nomads.at(index).diary().await;
        for mut heard in [heard, pets.at(index).heard().await] {
            heard.sort();
            assert!(heard.into_iter().eq(0..steps));
        }
        assert_eq!(left, arrived);
        moves += arrived;
    }
    moves
}

async fn at_random(cx: &AsyncCx<Main>) {
    assert_eq!(ring(cx, 3, 8, Urge::Sometimes).await > 0, cx.pe_count() > 1);
}

async fn at_every_step(cx: &AsyncCx<Main>) {
    let steps = if cx.pe_count() == 4 { 500 } else { 20 };
    assert_eq!(ring(cx, 1, steps, Urge::Always).await >= steps * NOMADS, cx.pe_count() > 1);
}

async fn long_columns(cx: &AsyncCx<Main>) {
    ring(cx, 1500, 4, Urge::Sometimes).await;
}

/// Prints the moves, which only a periodic balancer makes.
async fn by_the_balancer(cx: &AsyncCx<Main>) {
    println!("{}", ring(cx, 3, 30, Urge::Never).await);
}

#[derive(Serialize, Deserialize)]
pub struct Mover(Region<i64>);

impl Migratable for Mover {}

fn go(cx: &Cx<Mover>, pe: i64) -> String {
    cx.migrate_to(pe).map_or_else(|error| error.to_string(), |()| "ok".into())
}

impl MoverEntries for Mover {
    #[entry]
    fn new(_cx: &Cx<Self>) -> Self {
        Mover(Region::zeroed([4]))
    }

    #[entry]
    fn go(&mut self, cx: &Cx<Self>, pe: i64) -> String {
        go(cx, pe)
    }

    #[entry]
    async fn go_while_async(cx: &AsyncCx<Self>) -> String {
        go(cx, 0)
    }

    #[entry]
    fn go_with_channel(&mut self, cx: &Cx<Self>) -> String {
        let _channel = cx.channel::<i64, _>(cx.collection().at(1 - cx.index()), 0);
        go(cx, 0)
    }

    #[entry]
    fn place(&mut self, cx: &Cx<Self>) -> usize {
        cx.pe()
    }

    #[entry]
    fn post(&mut self, cx: &Cx<Self>) {
        cx.post_buffer(Buffer::<i64>::zeroed(4000), 7);
    }

    #[entry(tag(values = 7))]
    fn fill(&mut self, _cx: &Cx<Self>, values: Buffer<i64>) -> i64 {
        values.iter().sum()
    }

    #[entry]
    fn go_with_loan(&mut self, cx: &Cx<Self>) {
        cx.post_buffer(self.0.lend(0..2).unwrap(), Tag::pe(1));
        go(cx, 1);
    }
}

pub struct Stone;

impl StoneEntries for Stone {
    #[entry]
    fn new(_cx: &Cx<Self>) -> Self {
        Stone
    }
}

async fn refusals(cx: &AsyncCx<Main>) {
    let (movers, count) = (MoverProxy::create(2), cx.pe_count());
    assert_eq!(movers.at(0).go(-1).await, format!("there is no PE -1: the job has {count}"));
    assert_eq!(
        movers.at(0).go_while_async().await,
        "Mover[0] cannot move: an async entry of its is live"
    );
    for index in 0..2 {
        assert_eq!(
            movers.at(index).go_with_channel().await,
            format!(
                "Mover[{index}] cannot move: it has opened a channel that has yet to be connected"
            )
        );
    }
    cx.quiescence().await;
    assert_eq!(movers.at(0).go(count as i64 - 1).await, "ok");
    assert_eq!(movers.at(0).place().await, count - 1);

    StoneProxy::create(ArrayOptions::bound_to(movers));
    cx.quiescence().await;
    let refusal = movers.at(0).go(0).await;
    assert!(
        refusal.starts_with("Stone[0] cannot move: its type does not implement `Migratable`"),
        "{refusal}"
    );
}

/// A post moves before its message comes, and then a message before its post.
async fn late_message(cx: &AsyncCx<Main>) {
    let (mover, last) = (MoverProxy::create(1).at(0), cx.pe_count() - 1);
    mover.post().await;
    assert_eq!(mover.go(last as i64).await, "ok");
    assert_eq!(mover.fill(vec![2; 4000]).await, 8000);

    let sum = mover.fill(vec![3; 4000]);
    cx.quiescence().await;
    assert_eq!(mover.go(0).await, "ok");
    mover.post().await;
    assert_eq!((sum.await, mover.place().await), (12000, 0));
}

async fn with_a_loan(cx: &AsyncCx<Main>) {
    MoverProxy::create(1).go_with_loan();
    cx.quiescence().await;
}
