//! Elements that are inserted, moved and destroyed in the middle of collectives.

use std::time::Duration;

use charmeuse::SectionHandle;
use charmeuse::prelude::*;
use serde::{Deserialize, Serialize};

use crate::{noise, result};

charmeuse::include_ci!("churn_ci");
use churn_ci::*;

crate::scenarios!(churn_ci:
    namesake, regrown_pair, crossed_fences, fence_after_broadcast, bound_echoes, pinned_newcomer,
    dropouts, old_handle, inherited_handle, late_sleeper, ticking, spinning, beating,
    exit_with_message, exit_while_inserting,
);

const ITEMS: usize = 12;

#[derive(Serialize, Deserialize)]
pub struct Item {
    life: usize,
    is_replaced_on_arrival: bool,
    handles: Vec<SectionHandle>,
}

impl Migratable for Item {
    fn arrived(&mut self, cx: &Cx<Self>) {
        let witness = cx.collection().at(1);
        if self.is_replaced_on_arrival && cx.local(witness).is_ok_and(|it| it.life > 0) {
            cx.collection().at(0).insert(2);
            cx.destroy();
        }
    }
}

impl ItemEntries for Item {
    #[entry]
    fn new(_cx: &Cx<Self>, life: usize) -> Self {
        Self { life, is_replaced_on_arrival: false, handles: Vec::new() }
    }

    #[entry]
    fn place(&mut self, cx: &Cx<Self>) -> usize {
        cx.pe()
    }

    #[entry]
    fn leave(&mut self, cx: &Cx<Self>) {
        cx.destroy();
    }

    #[entry]
    fn touch(&mut self, _cx: &Cx<Self>) {}

    #[entry]
    fn hop(&mut self, cx: &Cx<Self>, pe: usize) {
        cx.migrate_to(pe).unwrap();
    }

    #[entry]
    fn count(&mut self, cx: &Cx<Self>, to: Callback<usize>) {
        cx.contribute(1, reduce::Sum, to);
    }

    #[entry]
    fn hear(&mut self, _cx: &Cx<Self>, life: usize) {
        assert!(self.life < life, "a broadcast has reached an element that was inserted after it");
        self.life = life;
    }

    #[entry]
    fn shout_and_hop(&mut self, cx: &Cx<Self>) {
        self.is_replaced_on_arrival = true;
        cx.collection().hear(1);
        cx.migrate_to(1 % cx.pe_count()).unwrap();
    }

    #[entry]
    fn adopt_and_hop(&mut self, cx: &Cx<Self>, stones: StoneProxy, to: Callback<usize>) {
        stones.at(cx.index()).insert(cx.collection(), to);
        cx.migrate_to((cx.pe() + 1) % cx.pe_count()).unwrap();
    }

    #[entry]
    fn ask(&mut self, cx: &Cx<Self>, section: SectionHandle, ignored_below: usize) {
        self.handles.extend((cx.index() >= ignored_below).then_some(section));
        cx.migrate_to(noise(cx.index()) % cx.pe_count()).unwrap();
    }

    #[entry]
    fn answer(&mut self, cx: &Cx<Self>, multicast: usize, to: Callback<usize>) {
        cx.contribute_to(&mut self.handles[multicast], 1 << cx.index(), reduce::Sum, to);
    }

    #[entry]
    fn bequeath(&mut self, cx: &Cx<Self>, section: SectionHandle) {
        cx.collection().at(cx.index()).insert(1);
        cx.collection().at(cx.index()).inherit(section);
        cx.destroy();
    }

    #[entry]
    fn inherit(&mut self, cx: &Cx<Self>, mut section: SectionHandle) {
        cx.barrier_in(&mut section, Callback::ignore());
    }
}

pub struct Stone;

impl StoneEntries for Stone {
    #[entry]
    fn new(cx: &Cx<Self>, items: ItemProxy, to: Callback<usize>) -> Self {
        cx.local(items.at(cx.index())).expect("its item is here");
        to.send(cx.pe());
        Stone
    }
}

pub struct Echo(usize, Callback<usize>);

impl EchoEntries for Echo {
    #[entry]
    fn new(cx: &Cx<Self>, to: Callback<usize>) -> Self {
        cx.collection().hear();
        Self(0, to)
    }

    #[entry]
    fn hear(&mut self, cx: &Cx<Self>) {
        self.0 += 1;
        if self.0 == ITEMS {
            cx.contribute(1, reduce::Sum, self.1);
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Sleeper {
    is_resumed: bool,
}

impl Migratable for Sleeper {
    const USES_AT_SYNC: bool = true;

    fn resume_from_sync(&mut self, _cx: &Cx<Self>) {
        self.is_resumed = true;
    }
}

impl SleeperEntries for Sleeper {
    #[entry]
    fn new(_cx: &Cx<Self>) -> Self {
        Self { is_resumed: false }
    }

    #[entry]
    fn wait(&mut self, cx: &Cx<Self>) {
        cx.at_sync();
    }

    #[entry]
    fn hop(&mut self, cx: &Cx<Self>, pe: usize) {
        cx.migrate_to(pe).unwrap();
    }

    #[entry]
    fn bud(&mut self, cx: &Cx<Self>, index: usize, pe: usize) {
        cx.collection().at(index).insert_on(pe);
    }

    #[entry]
    fn create_and_wait(&mut self, cx: &Cx<Self>) -> SleeperProxy {
        cx.at_sync();
        SleeperProxy::create(1)
    }

    #[entry]
    fn is_resumed(&mut self, _cx: &Cx<Self>) -> bool {
        self.is_resumed
    }
}

#[derive(Default)]
pub struct Agent {
    period: Duration,
    beats: bool,
}

impl AgentEntries for Agent {
    #[entry]
    fn new(_cx: &Cx<Self>) -> Self {
        Self::default()
    }

    #[entry]
    fn cross(&mut self, cx: &Cx<Self>, own: ItemProxy, other: ItemProxy) {
        own.done_inserting();
        own.touch();
        [own, other].iter().for_each(|items| items.at(cx.index()).insert(0));
    }

    #[entry]
    fn shout_and_insert(&mut self, cx: &Cx<Self>, items: ItemProxy) {
        items.hear(1);
        items.at(cx.index()).insert_on(0, 2);
    }

    #[entry]
    fn bind(&mut self, _cx: &Cx<Self>, items: ItemProxy, to: Callback<usize>) {
        EchoProxy::create(ArrayOptions::bound_to(items), to);
    }

    #[entry]
    fn start_ticking(&mut self, cx: &Cx<Self>, micros: u64, beats: bool) {
        *self = Self { period: Duration::from_micros(micros), beats };
        self.tick(cx);
    }

    #[entry]
    fn tick(&mut self, cx: &Cx<Self>) {
        cx.after(self.period, cx.proxy().callbacks().tick());
        if self.beats {
            cx.collection().at((cx.index() + 1) % cx.pe_count()).beat();
        }
    }

    #[entry]
    fn beat(&mut self, _cx: &Cx<Self>) {}
}

/// An element misses a broadcast while it moves, and is replaced before the replay finds it.
async fn namesake(cx: &AsyncCx<Main>) {
    for _ in 0..20 {
        ItemProxy::create(2, 0).at(0).shout_and_hop();
        cx.quiescence().await;
    }
}

/// The home may not have heard of the pair's destruction when the next pair comes.
async fn regrown_pair(cx: &AsyncCx<Main>) {
    let first = ItemProxy::create_empty(1);
    let pair = [first, ItemProxy::create_empty(ArrayOptions::bound_to(first))].map(|it| it.at(0));
    for round in 0..60 {
        let pe = (round % 3 > 0).then(|| noise(round) % cx.pe_count());
        match pe {
            Some(pe) => pair[round % 2].insert_on(pe, 0),
            None => pair[round % 2].insert(0),
        }
        pair[1 - round % 2].insert(0);
        assert_eq!([pair[0].place().await, pair[1].place().await], [pe.unwrap_or(0); 2]);
        for gone in pair.map(|item| item.leave()) {
            gone.await;
        }
    }
}

/// Two PEs each finish one array, broadcast to it, and go on to insert into both.
async fn crossed_fences(cx: &AsyncCx<Main>) {
    let (agents, last) = (AgentProxy::create(), cx.pe_count() - 1);
    for _ in (0..10).filter(|_| last > 0) {
        let [a, b] = [(); 2].map(|()| ItemProxy::create_empty(ArrayOptions::sparse()));
        agents.at(0).cross(a, b);
        agents.at(last).cross(b, a);
        cx.quiescence().await;
        assert_eq!((result(|to| a.count(to)).await, result(|to| b.count(to)).await), (2, 2));
    }
}

/// The element must miss its inserter's broadcast and get this PE's, whichever is numbered first.
async fn fence_after_broadcast(cx: &AsyncCx<Main>) {
    let agent = AgentProxy::create().at(cx.pe_count() - 1);
    for _ in 0..20 {
        let items = ItemProxy::create_empty(ArrayOptions::sparse());
        agent.shout_and_insert(items).await;
        items.done_inserting();
        assert_eq!(result(|to| items.count(to)).await, 1);
    }
}

/// Each element of a new bound array gets the broadcast of each one's constructor.
async fn bound_echoes(cx: &AsyncCx<Main>) {
    let items = ItemProxy::create(ITEMS, 0);
    (0..ITEMS).for_each(|index| items.at(index).hop(noise(index) % cx.pe_count()));
    cx.quiescence().await;
    let agent = AgentProxy::create().at(cx.pe_count() - 1);
    assert_eq!(result(|to| agent.bind(items, to)).await, ITEMS);
}

/// An element that cannot move is inserted beside one that is leaving, and is made where that goes.
async fn pinned_newcomer(cx: &AsyncCx<Main>) {
    let items = ItemProxy::create(ITEMS, 0);
    let stones = StoneProxy::create_empty(ArrayOptions::bound_to(items));
    for item in (0..ITEMS).map(|index| items.at(index)) {
        let next = (item.place().await + 1) % cx.pe_count();
        assert_eq!(result(|to| item.adopt_and_hop(stones, to)).await, next);
    }
}

/// Has the items from `first` on contribute through a handle, and checks that just they have.
async fn answer(items: ItemProxy, first: usize, multicast: usize, meanwhile: impl AsyncFnOnce()) {
    let (to, sum) = Callback::future();
    for index in first..ITEMS {
        items.at(index).answer(multicast, to).await;
    }
    meanwhile().await;
    assert_eq!(sum.await, (1 << ITEMS) - (1 << first));
}

/// Members are destroyed one by one, until whole subtrees are gone. The first two keep no handle.
async fn dropouts(cx: &AsyncCx<Main>) {
    let items = ItemProxy::create(ITEMS, 0);
    items.section(0..ITEMS).ask(2);
    cx.quiescence().await;
    items.at(0).leave().await;
    for first in 2..ITEMS {
        answer(items, first, 0, async || items.at(first - 1).leave().await).await;
    }
}

/// A member is destroyed with a handle whose multicast it has long forgotten.
async fn old_handle(cx: &AsyncCx<Main>) {
    let items = ItemProxy::create(ITEMS, 0);
    for multicast in 0..20 {
        items.section(0..ITEMS).ask(0);
        cx.quiescence().await;
        answer(items, 0, multicast, async || {}).await;
    }
    answer(items, 1, 0, async || items.at(0).leave().await).await;
}

/// Fails, since the handle's element has dropped out.
async fn inherited_handle(cx: &AsyncCx<Main>) {
    ItemProxy::create(1, 0).section([0]).bequeath();
    cx.quiescence().await;
}

/// In each step one element calls `at_sync` late, on a PE that seemed to be ready.
async fn late_sleeper(cx: &AsyncCx<Main>) {
    let (sleepers, far) = (SleeperProxy::create(ArrayOptions::new(2).growing()), 1 % cx.pe_count());
    let at = |index: usize| sleepers.at(index);
    let is_resumed = async |sleeper: SleeperProxy<charmeuse::One>| {
        cx.quiescence().await;
        sleeper.is_resumed().await
    };
    // Element 2 comes to PE 0, and element 3 goes from there, so PE 0's count is as it was.
    at(0).wait().await;
    assert!(!is_resumed(at(0)).await);
    at(1).bud(2, 0).await;
    at(2).bud(3, far).await;
    at(3).wait().await;
    at(1).wait().await;
    assert!(!is_resumed(at(0)).await, "the step was taken without element 2");
    at(2).wait().await;
    assert!(is_resumed(at(0)).await);

    // The same with a move, and then with a new array.
    at(3).bud(4, far).await;
    for index in 0..3 {
        at(index).wait().await;
    }
    cx.quiescence().await;
    at(4).hop(0).await;
    cx.quiescence().await;
    at(4).bud(5, far).await;
    at(5).wait().await;
    at(3).wait().await;
    assert!(!is_resumed(at(5)).await, "the step was taken without element 4");
    let newest = at(4).create_and_wait().await.at(0);
    assert!(!is_resumed(at(5)).await, "the step was taken without the new array");
    newest.wait().await;
    assert!(is_resumed(at(5)).await && is_resumed(newest).await);
}

/// Quiescence comes although every PE has a timer that is faster than a census.
async fn ticking(cx: &AsyncCx<Main>) {
    tick_through_quiescences(cx, 100, false).await;
}

/// The same with a timer that is always due.
async fn spinning(cx: &AsyncCx<Main>) {
    tick_through_quiescences(cx, 0, false).await;
}

/// The same with timers that send to the next PE.
async fn beating(cx: &AsyncCx<Main>) {
    tick_through_quiescences(cx, 500, true).await;
}

async fn tick_through_quiescences(cx: &AsyncCx<Main>, micros: u64, beats: bool) {
    AgentProxy::create().start_ticking(micros, beats);
    for _ in 0..5 {
        cx.quiescence().await;
    }
}

/// Fails. The job is never quiescent, but exits long after the message has come to the home.
async fn exit_with_message(_cx: &AsyncCx<Main>) {
    let items = ItemProxy::create(ITEMS, 0);
    items.at(ITEMS - 1).leave().await;
    items.at(ITEMS - 1).touch();
    for _ in 0..300 {
        result(|to| items.count(to)).await;
    }
    // The insertion of another element is no excuse.
    ItemProxy::create_empty(ITEMS).at(ITEMS - 1).insert(0);
}

/// The message has only overtaken an insertion, which the exit cuts short.
async fn exit_while_inserting(_cx: &AsyncCx<Main>) {
    let items = ItemProxy::create(2, 0);
    items.at(1).leave().await;
    items.at(1).touch();
    for _ in 0..20 {
        items.at(0).place().await;
    }
    items.at(1).insert(1);
}
