//! Creations, insertions and collectives that meet in awkward orders.

use std::sync::Barrier;

use charmeuse::prelude::*;
use charmeuse::{LocalError, SectionHandle};

use crate::{pass, result};

charmeuse::include_ci!("ordering_ci");
use ordering_ci::*;

const PARTS: usize = 8;

pub struct Main;

impl MainEntries for Main {
    #[entry]
    fn new(cx: &Cx<Self>, args: Args) -> Self {
        if args[1] != "at_start" {
            cx.proxy().run(&args[1]);
            return Main;
        }
        // No entry runs before the group is constructed, whatever came before it.
        let (parts, inserted) = (PartProxy::create(1, None), PartProxy::create_empty(1));
        parts.at(0).touch();
        inserted.at(0).insert(None);
        PartProxy::create(ArrayOptions::bound_to(inserted), None);
        parts.at(0).with_priority(-1).need(AgentProxy::create(), Callback::ignore());
        cx.proxy().with_priority(1).run("nothing");
        Main
    }

    #[entry]
    async fn run(cx: &AsyncCx<Self>, scenario: String) {
        match &*scenario {
            "fences" => fences(cx).await,
            "foreign_anchor" => foreign_anchor(cx).await,
            "sprouting" => sprouting(cx).await,
            "moving" => moving(cx).await,
            "overtaken" => overtaken().await,
            "low_priority" => low_priority().await,
            "writer" => writer(cx).await,
            _ => assert_eq!(scenario, "nothing"),
        }
        cx.quiescence().await;
        pass(cx);
    }
}

pub struct Part;

impl PartEntries for Part {
    #[entry]
    fn new(cx: &Cx<Self>, follower: Option<PartProxy>) -> Self {
        follower.inspect(|follower| follower.at(cx.index()).insert(None));
        Part
    }

    #[entry]
    fn count(&mut self, cx: &Cx<Self>, to: Callback<usize>) {
        cx.contribute(1, reduce::Sum, to);
    }

    #[entry]
    fn touch(&mut self, _cx: &Cx<Self>) {}

    #[entry]
    fn need(
        &mut self,
        cx: &Cx<Self>,
        agents: AgentProxy,
        to: Callback<usize>,
    ) -> Result<(), LocalError> {
        cx.local(agents).map(|_| self.count(cx, to))
    }

    #[entry]
    fn leave(&mut self, cx: &Cx<Self>) {
        cx.destroy();
    }

    #[entry]
    fn sprout(
        &mut self,
        cx: &Cx<Self>,
        mut section: SectionHandle,
        other: PartProxy,
        done: Callback<()>,
    ) {
        other.at(cx.index()).insert_on(cx.pe_count() - 1 - cx.pe(), None);
        cx.barrier_in(&mut section, done);
    }

    /// Its successor joins the same reduction, and contributes too.
    #[entry]
    fn move_and_count(&mut self, cx: &Cx<Self>, to: Callback<usize>) {
        let me = cx.collection().at(cx.index());
        me.insert_on((cx.pe() + 1) % cx.pe_count(), None);
        me.count(to);
        self.count(cx, to);
        cx.destroy();
    }

    #[entry]
    fn poke(&mut self, _cx: &Cx<Self>) {}
}

pub struct Eager;

impl EagerEntries for Eager {
    #[entry]
    fn new(_cx: &Cx<Self>) -> Self {
        Eager
    }

    #[entry]
    fn poke(&mut self, _cx: &Cx<Self>) {}
}

pub struct Agent {
    has_item: bool,
}

impl AgentEntries for Agent {
    #[entry]
    fn new(_cx: &Cx<Self>) -> Self {
        Self { has_item: false }
    }

    #[entry]
    fn fill(&mut self, _cx: &Cx<Self>, before: PartProxy, parts: PartProxy) {
        before.done_inserting();
        (0..PARTS).for_each(|index| parts.at(index).insert(None));
    }

    #[entry]
    fn make(&mut self, _cx: &Cx<Self>) -> PartProxy {
        AgentProxy::create();
        PartProxy::create(PARTS, None)
    }

    #[entry]
    fn fill_and_finish(&mut self, _cx: &Cx<Self>, parts: PartProxy) {
        (0..PARTS).for_each(|index| parts.at(index).insert(None));
        parts.done_inserting();
    }

    #[entry]
    fn follow(&mut self, cx: &Cx<Self>, anchor: PartProxy) -> PartProxy {
        let bound = PartProxy::create_empty(ArrayOptions::bound_to(anchor));
        self.fill_and_finish(cx, bound);
        bound
    }

    #[entry]
    fn cross(&mut self, cx: &Cx<Self>, first: PartProxy, second: PartProxy) {
        first.done_inserting();
        [first, second].iter().for_each(|parts| parts.at(cx.index()).insert(None));
    }

    #[entry]
    fn item(&mut self, _cx: &Cx<Self>) {
        self.has_item = true;
    }

    #[entry]
    fn poll(&mut self, cx: &Cx<Self>, done: Callback<()>) {
        if self.has_item { done.send(()) } else { cx.proxy().with_priority(1).poll(done) }
    }
}

/// Holds a reader in its entry.
static GATE: Barrier = Barrier::new(2);

pub struct Shelf;

impl ShelfEntries for Shelf {
    #[entry]
    fn new(_cx: &Cx<Self>) -> Self {
        Shelf
    }

    #[entry]
    fn hold(&self, cx: &Cx<Self>) {
        if cx.pe() == 1 {
            GATE.wait();
            GATE.wait();
        }
    }

    #[entry]
    fn read(&self, _cx: &Cx<Self>) {}

    #[entry]
    fn write(&mut self, _cx: &Cx<Self>) {}

    #[entry]
    fn sprout(&self, cx: &Cx<Self>, other: PartProxy, done: Callback<()>) {
        other.at(cx.index()).insert_on(cx.pe_count() - 1 - cx.pe(), None);
        cx.barrier(done);
    }
}

async fn fences(cx: &AsyncCx<Main>) {
    // The first array's constructors insert into one that is created after `done_inserting`.
    let (first, later) = (PartProxy::create_empty(PARTS), PartProxy::create_empty(PARTS));
    first.done_inserting();
    let bound = PartProxy::create_empty(ArrayOptions::bound_to(first));
    (0..PARTS).for_each(|index| first.at(index).insert(Some(bound)));
    cx.quiescence().await;
    bound.done_inserting();
    assert_eq!(result(|to| bound.count(to)).await, PARTS);

    // Another PE's insertions count, though they follow a `done_inserting` of its own.
    AgentProxy::create().at(cx.pe_count() - 1).fill(PartProxy::create_empty(1), later).await;
    later.done_inserting();
    assert_eq!(result(|to| later.need(AgentProxy::create(), to)).await, PARTS);

    // The reply that follows another PE's `done_inserting` does not overtake it.
    let (agents, last) = (AgentProxy::create(), cx.pe_count() - 1);
    let parts = PartProxy::create_empty(PARTS);
    agents.at(last).fill_and_finish(parts).await;
    assert_eq!(result(|to| parts.count(to)).await, PARTS);

    // Two PEs each finish one array, and go on to insert into both.
    let [a, b] = [(); 2].map(|()| PartProxy::create_empty(ArrayOptions::sparse()));
    if last > 0 {
        _ = (agents.at(0).cross(a, b), agents.at(last).cross(b, a));
        cx.quiescence().await;
        assert_eq!((result(|to| a.count(to)).await, result(|to| b.count(to)).await), (2, 2));
    }
}

/// The proxy comes before its array has been numbered.
async fn foreign_anchor(cx: &AsyncCx<Main>) {
    let anchor = AgentProxy::create().at(cx.pe_count() - 1).make().await;
    let bound = PartProxy::create(ArrayOptions::bound_to(anchor), None);
    let twice = PartProxy::create(ArrayOptions::bound_to(bound), None);
    assert_eq!(result(|to| twice.count(to)).await, PARTS);

    // This anchor waits for an insertion, so the other PE fills its own array before that exists.
    let agent = AgentProxy::create().at(cx.pe_count() - 1);
    cx.quiescence().await;
    PartProxy::create_empty(1).at(0).insert_on(cx.pe_count() - 1, None);
    let follower = agent.follow(PartProxy::create_empty(ArrayOptions::bound_to(anchor))).await;
    assert_eq!(result(|to| follower.count(to)).await, PARTS);
}

/// Barriers over a section and over a nodegroup cover what their members have inserted.
async fn sprouting(cx: &AsyncCx<Main>) {
    let (parts, shelves) = (PartProxy::create(PARTS, None), ShelfProxy::create());
    for _ in 0..10 {
        let [of_parts, of_shelves] =
            [(); 2].map(|()| PartProxy::create(ArrayOptions::sparse(), None));
        result(|done| parts.section(0..PARTS).sprout(of_parts, done)).await;
        assert_eq!(result(|to| of_parts.count(to)).await, PARTS);
        result(|done| {
            (0..cx.process_count()).for_each(|at| shelves.at(at).sprout(of_shelves, done))
        })
        .await;
        assert_eq!(result(|to| of_shelves.count(to)).await, cx.process_count());
    }
}

async fn moving(_cx: &AsyncCx<Main>) {
    let parts = PartProxy::create(PARTS, None);
    for _ in 0..30 {
        assert_eq!(result(|to| parts.move_and_count(to)).await, 2 * PARTS);
    }
}

async fn overtaken() {
    // A member that is destroyed while a broadcast waits its turn just misses it.
    let parts = PartProxy::create(PARTS, None);
    parts.at(0).poke().await;
    parts.with_priority(1).touch();
    parts.at(0).leave();

    // A call that could create its element waits for an insertion that is held up.
    let eager = EagerProxy::create_empty(PARTS);
    for index in 0..PARTS {
        PartProxy::create_empty(1).at(0).insert(None);
        parts.touch();
        eager.at(index).insert();
        eager.at(index).poke().await;
    }
}

/// A batch is sent though the PE always has something of low priority to do.
async fn low_priority() {
    let agent = AgentProxy::create().at(0);
    agent.item();
    result(|done| agent.poll(done)).await;
}

/// A writer of low priority is refused once, and then urgent readers come. Needs `+p2`.
async fn writer(cx: &AsyncCx<Main>) {
    let shelf = ShelfProxy::create().at(0);
    cx.quiescence().await;
    (0..2).for_each(|_| shelf.hold());
    GATE.wait();
    let written = shelf.with_priority(1).write();
    // This makes it likely that the writer has had its first turn. Nothing else depends on it.
    cx.sleep(std::time::Duration::from_millis(50)).await;
    let read = [(); 2].map(|()| shelf.with_priority(-1).read());
    GATE.wait();
    written.await;
    for reply in read {
        reply.await;
    }
}
