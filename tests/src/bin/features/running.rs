//! A job that never falls quiet, and is saved while it runs: `running STEPS [FOLDER STEP [pinned | rock | brittle]]`. With a folder it
//! asks for a checkpoint at that step, which a pinned chare may put off, or one that is not `Migratable` make fail. A brittle one fails to
//! serialise, the first time.
//! Each member checks all that it is sent, so a message that is lost or comes twice fails the job.
//!
//! A checkpoint in `tests/checkpoints` is this program's, so what it saves must not change.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};

use charmeuse::prelude::*;
use serde::{Deserialize, Serialize};

const MEMBERS: usize = 6;
/// The number of steps that are under way at a time.
const WINDOW: u64 = 3;
/// The length of a message that is long enough to stay with its sender until it is received.
const LONG: usize = 1200;
/// The members of the section that has reductions of its own.
const ODD: [usize; 3] = [1, 3, 5];

#[derive(Serialize, Deserialize)]
pub struct Main {
    members: MemberProxy,
    steps: u64,
    /// How many steps have begun, how many have had their sums, and how many the sums of their section.
    counts: [u64; 3],
    /// The checkpoint that it has yet to ask for.
    request: Option<(String, u64)>,
    is_saving: bool,
}

impl Migratable for Main {
    /// A job that was endless ends after as many more steps as its restart is given.
    fn restarted(&mut self, _cx: &Cx<Self>, restart: &Restart) {
        restart
            .args
            .get(1)
            .filter(|_| self.steps == u64::MAX)
            .inspect(|more| self.steps = self.counts[0].saturating_add(more.parse().unwrap()));
    }
}

/// What each member contributes.
fn term(member: usize, step: u64) -> u64 {
    1000 * step + member as u64
}

#[chare(main, pub, uses(Member, Rock, Brittle))]
impl Main {
    #[entry]
    fn new(cx: &Cx<Self>, args: Args) -> Self {
        let (members, steps) = (MemberProxy::create(MEMBERS, cx.proxy()), args[1].parse().unwrap());
        let request = args.get(2).map(|folder| (folder.clone(), args[3].parse().unwrap()));
        let mut main = Self { members, steps, counts: [0; 3], request, is_saving: false };
        match args.get(4).map(String::as_str) {
            Some("pinned") => cx.proxy().linger(),
            Some("brittle") => _ = BrittleProxy::create(),
            Some(_) => _ = RockProxy::create(),
            None => {}
        }
        (0..WINDOW).for_each(|_| main.go_on(cx));
        main
    }

    /// Pins the main chare until the last step has begun.
    #[entry]
    async fn linger(cx: &AsyncCx<Self>) {
        while cx.with(|this| this.counts[0] < this.steps) {
            cx.sleep(std::time::Duration::from_millis(1)).await;
        }
        println!("unpinned");
    }

    fn go_on(&mut self, cx: &Cx<Self>) {
        let begun = self.counts[0];
        if let Some((folder, _)) = self.request.take_if(|it| it.1 == begun) {
            cx.checkpoint_now(folder, cx.proxy().callbacks().saved());
            self.is_saving = true;
        }
        if begun < self.steps {
            self.members.step(begun);
            self.members.section(ODD).add_up(begun);
            self.counts[0] += 1;
        }
        self.end_if_done(cx);
    }

    fn end_if_done(&self, cx: &Cx<Self>) {
        if self.counts == [self.steps; 3] && !self.is_saving {
            cx.on_quiescence(self.members.callbacks().check());
        }
    }

    #[entry]
    fn sum(&mut self, cx: &Cx<Self>, terms: Vec<u64>) {
        assert_eq!(terms, Vec::from_iter((0..MEMBERS).map(|it| term(it, terms[0] / 1000))));
        self.counts[1] += 1;
        if (self.counts[1], self.steps) == (1, u64::MAX) {
            println!("it runs");
        }
        self.go_on(cx);
    }

    #[entry]
    fn section_sum(&mut self, cx: &Cx<Self>, sum: u64) {
        assert_eq!(sum, ODD.map(|it| term(it, sum / 3000)).iter().sum());
        self.counts[2] += 1;
        self.end_if_done(cx);
    }

    #[entry]
    fn saved(&mut self, cx: &Cx<Self>, outcome: Checkpointed) {
        println!("{outcome:?}");
        self.is_saving = false;
        self.end_if_done(cx);
    }

    #[entry]
    fn checked(&self, cx: &Cx<Self>, steps: u64) {
        assert_eq!((steps, self.counts), (MEMBERS as u64 * self.steps, [self.steps; 3]));
        crate::pass(cx);
    }
}

#[derive(Serialize, Deserialize)]
pub struct Member {
    main: MainProxy,
    /// How many steps it has begun, how many of its buffers have come back, and how many steps it has contributed to.
    counts: [u64; 3],
    /// The steps whose long messages have come before those of earlier ones.
    early: BTreeSet<u64>,
}

impl Migratable for Member {}

#[chare(array, pub)]
impl Member {
    #[entry]
    fn new(_cx: &Cx<Self>, main: MainProxy) -> Self {
        Self { main, counts: [0; 3], early: BTreeSet::new() }
    }

    #[entry]
    fn step(&mut self, cx: &Cx<Self>, step: u64) {
        let moves = cx.index() >= MEMBERS / 2;
        assert!(moves || step == self.counts[0], "broadcasts come in order to a member that stays");
        self.counts[0] += 1;
        cx.post_buffer(Buffer::<u64>::zeroed(LONG), step);
        let values = SendBuffer::from(vec![term(cx.index(), step); LONG]);
        let next = cx.collection().at((cx.index() + 1) % MEMBERS);
        next.take(step, values.when_sent(cx.proxy().callbacks().sent()));
        if moves && (step as usize + cx.index()).is_multiple_of(3) {
            cx.migrate_to((cx.pe() + 1) % cx.pe_count()).unwrap();
        }
    }

    #[entry(tag(values = step))]
    fn take(&mut self, cx: &Cx<Self>, step: u64, values: Buffer<u64>) {
        assert_eq!(*values, [term((cx.index() + MEMBERS - 1) % MEMBERS, step); LONG]);
        assert!(step >= self.counts[2] && self.early.insert(step), "it has come twice");
        while self.early.remove(&self.counts[2]) {
            cx.contribute(
                term(cx.index(), self.counts[2]),
                reduce::Set,
                self.main.callbacks().sum(),
            );
            self.counts[2] += 1;
        }
    }

    #[entry]
    fn sent(&mut self, _cx: &Cx<Self>, values: SendBuffer<u64>) {
        assert_eq!(values.len(), LONG);
        self.counts[1] += 1;
    }

    #[entry]
    fn add_up(&self, cx: &Cx<Self>, #[section] mut section: SectionHandle, step: u64) {
        cx.contribute_to(
            &mut section,
            term(cx.index(), step),
            reduce::Sum,
            self.main.callbacks().section_sum(),
        );
    }

    #[entry]
    fn check(&self, cx: &Cx<Self>) {
        assert_eq!(self.counts, [self.counts[0]; 3]);
        cx.contribute(self.counts[0], reduce::Sum, self.main.callbacks().checked());
    }
}

pub struct Rock;

#[chare(pub)]
impl Rock {
    #[entry]
    fn new(_cx: &Cx<Self>) -> Self {
        Self
    }
}

#[derive(Serialize, Deserialize)]
pub struct Brittle(#[serde(serialize_with = "fail_once")] ());

impl Migratable for Brittle {}

fn fail_once<S: serde::Serializer>((): &(), serializer: S) -> Result<S::Ok, S::Error> {
    static HAS_FAILED: AtomicBool = AtomicBool::new(false);
    match HAS_FAILED.swap(true, Ordering::Relaxed) {
        true => serializer.serialize_unit(),
        false => Err(serde::ser::Error::custom("not yet")),
    }
}

#[chare(pub)]
impl Brittle {
    #[entry]
    fn new(_cx: &Cx<Self>) -> Self {
        Self(())
    }
}
