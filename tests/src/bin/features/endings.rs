//! Collections that are destroyed as a whole, and arrays whose elements have all gone.

use std::cell::Cell as Count;

use charmeuse::prelude::*;
use charmeuse::{ArrayMap, SectionHandle};
use serde::{Deserialize, Serialize};

use crate::result;

charmeuse::include_ci!("endings_ci");
use endings_ci::*;

crate::scenarios!(endings_ci: unfinished_work, late_posts, moving_posts, section_reduction, branches, bound, mapped, members, ahead_of_insertion, revived, balanced,
    call_at_once, call_later, kept_proxy, broadcast_later, multicast_later, branch_later, insert_later, bind_later,
    waiting_message, unposted, twice, from_two_pes, mid_reduction, mid_section_reduction, map_in_use, absent_member, unfilled_array, empty_unfilled_array);

thread_local!(static LIVING: Count<i64> = const { Count::new(0) });

/// Counts the chares that hold one, on the threads where they are constructed and dropped.
#[derive(Serialize, Deserialize)]
#[serde(from = "()", into = "()")]
struct Life;

impl From<()> for Life {
    fn from((): ()) -> Self {
        LIVING.set(LIVING.get() + 1);
        Life
    }
}

impl From<Life> for () {
    fn from(_: Life) {}
}

impl Clone for Life {
    fn clone(&self) -> Self {
        ().into()
    }
}

impl Drop for Life {
    fn drop(&mut self) {
        LIVING.set(LIVING.get() - 1);
    }
}

/// How many counted chares exist, once the job is quiet.
async fn living(cx: &AsyncCx<Main>) -> i64 {
    cx.quiescence().await;
    let census = CensusProxy::create();
    let (callback, total) = Callback::future();
    census.total(callback);
    census.destroy();
    total.await
}

/// The destruction follows insertions, moves, broadcasts of each priority and a reduction, with no wait between them.
async fn unfinished_work(cx: &AsyncCx<Main>) {
    let cells =
        CellProxy::create(ArrayOptions::new(5).growing().on_pes(cx.pe_count() / 2..cx.pe_count()));
    (5..9).for_each(|index| cells.at(index).insert_on(index % cx.pe_count()));
    cells.post();
    let (callback, hits) = Callback::future();
    cells.report(30, callback);
    for priority in (0..30).map(|round| [0, 0, 1, 0, -1][round % 5]) {
        cells.with_priority(priority).hit_and_hop();
    }
    cells.destroy();
    assert_eq!(hits.await, 9 * 30);
    assert_eq!(living(cx).await, 0);
}

/// The last broadcast posts a buffer for the first, whose entry posts one for the second, and so on.
async fn late_posts(cx: &AsyncCx<Main>) {
    let (cells, (callback, hits)) = (CellProxy::create(6), Callback::future());
    cells.report(4, callback);
    (0..4).for_each(|_| cells.with_priority(1).land_and_repost(Buffer::<u8>::zeroed(8)));
    cells.with_priority(2).post();
    cells.destroy();
    assert_eq!(hits.await, 6 * 4);
    assert_eq!(living(cx).await, 0);
}

/// The broadcasts meet their posts while the elements move.
async fn moving_posts(cx: &AsyncCx<Main>) {
    let (cells, (callback, hits)) = (CellProxy::create(6), Callback::future());
    cells.report(6, callback);
    cells.post();
    for _ in 0..3 {
        cells.hit_and_hop();
        cells.land_and_repost(Buffer::<u8>::zeroed(8));
    }
    cells.destroy();
    assert_eq!(hits.await, 6 * 6);
    assert_eq!(living(cx).await, 0);
}

/// The contributions may still be on their way when the array is gone.
async fn section_reduction(cx: &AsyncCx<Main>) {
    let (cells, (callback, count)) = (CellProxy::create(9), Callback::future());
    cells.section([0, 3, 4, 8]).meet(9, callback);
    cx.quiescence().await;
    cells.report_to_section();
    cells.destroy();
    assert_eq!(count.await, 4);
    assert_eq!(living(cx).await, 0);
}

async fn branches(cx: &AsyncCx<Main>) {
    let (stations, depots, cells) =
        (StationProxy::create(), DepotProxy::create(), CellProxy::create(7));
    let [(of_stations, uses), (of_depots, count)] = [(); 2].map(|()| Callback::future());
    (0..5).for_each(|_| depots.look());
    depots.report(of_depots);
    depots.destroy();
    cells.with_priority(1).use_branch(stations);
    cells.destroy();
    assert_eq!(count.await, cx.process_count());
    cx.quiescence().await;
    stations.report(of_stations);
    stations.destroy();
    assert_eq!(uses.await, 7);

    // The elements use the branches to the last.
    let (stations, cells) = (StationProxy::create(), CellProxy::create(7));
    cells.with_priority(1).use_branch(stations);
    cells.destroy();
    stations.destroy();
    assert_eq!(living(cx).await, 0);
}

/// The first of some bound arrays is destroyed while they move.
async fn bound(cx: &AsyncCx<Main>) {
    let first = CellProxy::create(6);
    let second = CellProxy::create(ArrayOptions::bound_to(first));
    (0..7).for_each(|_| second.hit_and_hop());
    first.hit_and_hop();
    first.destroy();
    let third = CellProxy::create(ArrayOptions::bound_to(second));
    third.hit_and_hop();
    assert_eq!(living(cx).await, 12);
    for index in 0..6 {
        assert_eq!(second.at(index).pe().await, third.at(index).pe().await);
    }
    assert_eq!(result(|to| second.report(7, to)).await, 6 * 7);
}

async fn mapped(cx: &AsyncCx<Main>) {
    let map = BackwardsProxy::create();
    let cells = CellProxy::create(ArrayOptions::new(9).map(map));
    cells.hit_and_hop();
    cells.destroy();
    map.destroy();
    // An element can destroy its own array.
    CellProxy::create(4).at(3).destroy_all();
    assert_eq!(living(cx).await, 0);
}

async fn members(cx: &AsyncCx<Main>) {
    let cells = CellProxy::create(ArrayOptions::new(9).growing());
    cells.hit_and_hop();
    assert_eq!(result(|to| cells.report(1, to)).await, 9);
    cells.at(20).insert();
    cells.section([1, 4, 8, 20]).destroy();
    cells.at(0).destroy();
    SingleProxy::create().destroy();
    assert_eq!(living(cx).await, 5);
    assert_eq!(result(|to| cells.report(1, to)).await, 5);
}

/// A request for an element's destruction waits for the element, as any message does.
async fn ahead_of_insertion(cx: &AsyncCx<Main>) {
    let cells = CellProxy::create(ArrayOptions::new(4).growing());
    cells.at(7).destroy();
    for index in 0..4 {
        cells.at(index).pe().await;
    }
    cells.at(7).insert();
    assert_eq!(living(cx).await, 4);
}

/// Arrays are emptied, lie dormant, and then get new elements, twice over.
async fn revived(cx: &AsyncCx<Main>) {
    let anchor = CellProxy::create(3);
    let options = |number: usize| match number % 3 {
        0 => ArrayOptions::new(3),
        1 => ArrayOptions::new(3).on_pes(cx.pe_count() - 1..cx.pe_count()),
        _ => ArrayOptions::bound_to(anchor),
    };
    let all = Vec::from_iter((0..40).map(|number| CellProxy::create(options(number))));
    for round in 0..3 {
        for cells in &all {
            if round > 0 {
                (0..3).for_each(|index| cells.at(index).insert());
            }
            cells.hit_and_hop();
            assert_eq!(result(|to| cells.report(1, to)).await, 3);
            cells.retire();
        }
        assert_eq!(living(cx).await, 3);
    }
    all[2].at(1).visit();
    assert_eq!(all[2].at(1).pe().await, anchor.at(1).pe().await);
    all.iter().for_each(|cells| cells.destroy());
    assert_eq!(living(cx).await, 3);
}

/// A step of the balancer goes ahead once the arrays that have not called `at_sync` are gone.
async fn balanced(cx: &AsyncCx<Main>) {
    let (idle, unfinished, busy) = (
        SyncerProxy::create(5),
        SyncerProxy::create_empty(ArrayOptions::sparse()),
        SyncerProxy::create(6),
    );
    let (callback, done) = Callback::future();
    busy.step(callback);
    idle.destroy();
    unfinished.destroy();
    assert_eq!(done.await, 6);
    busy.destroy();
    assert_eq!(living(cx).await, 0);
}

/// An array that is gone on every PE.
async fn destroyed(cx: &AsyncCx<Main>) -> CellProxy {
    let cells = CellProxy::create(ArrayOptions::new(4).growing());
    cells.destroy();
    cx.quiescence().await;
    cells
}

async fn call_at_once(cx: &AsyncCx<Main>) {
    let cells = CellProxy::create(4);
    let element = cells.at(3);
    cells.destroy();
    element.hit();
    cx.quiescence().await;
}

async fn call_later(cx: &AsyncCx<Main>) {
    destroyed(cx).await.at(3).visit();
    cx.quiescence().await;
}

async fn kept_proxy(cx: &AsyncCx<Main>) {
    let cells = CellProxy::create(4);
    let element = cells.at(3);
    cells.destroy();
    cx.quiescence().await;
    element.hit();
    cx.quiescence().await;
}

async fn broadcast_later(cx: &AsyncCx<Main>) {
    destroyed(cx).await.hit();
}

async fn multicast_later(cx: &AsyncCx<Main>) {
    destroyed(cx).await.section([1, 2]).hit();
}

async fn branch_later(cx: &AsyncCx<Main>) {
    let depots = DepotProxy::create();
    depots.destroy();
    cx.quiescence().await;
    depots.at(0).look();
    cx.quiescence().await;
}

async fn insert_later(cx: &AsyncCx<Main>) {
    destroyed(cx).await.at(7).insert();
}

async fn bind_later(cx: &AsyncCx<Main>) {
    CellProxy::create(ArrayOptions::bound_to(destroyed(cx).await));
}

async fn waiting_message(cx: &AsyncCx<Main>) {
    let cells = CellProxy::create(ArrayOptions::new(4).growing());
    cells.at(7).hit();
    cx.quiescence().await;
    cells.destroy();
    cx.quiescence().await;
}

async fn unposted(cx: &AsyncCx<Main>) {
    let cells = CellProxy::create(1);
    cells.land(Buffer::<u8>::zeroed(8));
    cells.destroy();
    cx.quiescence().await;
}

async fn twice(cx: &AsyncCx<Main>) {
    destroyed(cx).await.destroy();
}

async fn from_two_pes(cx: &AsyncCx<Main>) {
    CensusProxy::create().destroy_cells(CellProxy::create(4));
    cx.quiescence().await;
}

async fn mid_reduction(cx: &AsyncCx<Main>) {
    let cells = CellProxy::create(4);
    cells.section([0, 1, 3]).report(0, Callback::ignore());
    cx.quiescence().await;
    cells.destroy();
    cx.quiescence().await;
}

async fn mid_section_reduction(cx: &AsyncCx<Main>) {
    let cells = CellProxy::create(4);
    cells.section([1, 3]).meet(1, Callback::ignore());
    cx.quiescence().await;
    cells.report_to_section();
    cells.destroy();
    cx.quiescence().await;
}

async fn map_in_use(cx: &AsyncCx<Main>) {
    let map = BackwardsProxy::create();
    CellProxy::create(ArrayOptions::new(9).map(map));
    map.destroy();
    cx.quiescence().await;
}

async fn absent_member(cx: &AsyncCx<Main>) {
    CellProxy::create(ArrayOptions::new(4).growing()).at(7).destroy();
    cx.quiescence().await;
}

async fn unfilled_array(_cx: &AsyncCx<Main>) {
    let syncers = SyncerProxy::create_empty(ArrayOptions::sparse());
    (0..4).for_each(|index| syncers.at(index).insert());
    result(|done| syncers.step(done)).await;
}

/// The array that holds the step up is dormant on every PE.
async fn empty_unfilled_array(_cx: &AsyncCx<Main>) {
    SyncerProxy::create_empty(ArrayOptions::sparse());
    result(|done| SyncerProxy::create(4).step(done)).await;
}

pub struct Census;

impl CensusEntries for Census {
    #[entry]
    fn new(_cx: &Cx<Self>) -> Self {
        Census
    }

    /// The PEs of a simulation share a thread, whose count only one of them must give.
    #[entry]
    fn total(&mut self, cx: &Cx<Self>, to: Callback<i64>) {
        thread_local!(static COUNTED_BY: Count<Option<usize>> = const { Count::new(None) });
        let counter = COUNTED_BY.get().unwrap_or(cx.pe());
        COUNTED_BY.set(Some(counter));
        cx.contribute(if counter == cx.pe() { LIVING.get() } else { 0 }, reduce::Sum, to);
    }

    #[entry]
    fn destroy_cells(&mut self, _cx: &Cx<Self>, cells: CellProxy) {
        cells.destroy();
    }
}

pub struct Backwards(usize, Life);

impl BackwardsEntries for Backwards {
    #[entry]
    fn new(cx: &Cx<Self>) -> Self {
        Backwards(cx.pe_count(), ().into())
    }
}

impl ArrayMap for Backwards {
    type Key = usize;

    fn pe_of(&self, index: usize) -> usize {
        self.0 - 1 - index % self.0
    }
}

#[derive(Serialize, Deserialize)]
pub struct Cell {
    life: Life,
    hits: usize,
    /// The hits to report, and where.
    wanted: Option<(usize, Callback<usize>)>,
    section: Option<(SectionHandle, Callback<usize>)>,
}

impl Migratable for Cell {}

impl Cell {
    fn report_if_due(&mut self, cx: &Cx<Self>) {
        if let Some((_, to)) = self.wanted.take_if(|(expected, _)| *expected == self.hits) {
            cx.contribute(self.hits, reduce::Sum, to);
        }
    }
}

impl CellEntries for Cell {
    #[entry]
    fn new(_cx: &Cx<Self>) -> Self {
        Cell { life: ().into(), hits: 0, wanted: None, section: None }
    }

    #[entry]
    fn hit(&mut self, cx: &Cx<Self>) {
        self.hits += 1;
        self.report_if_due(cx);
    }

    #[entry]
    fn hit_and_hop(&mut self, cx: &Cx<Self>) {
        self.hit(cx);
        cx.migrate_to((cx.pe() + 1) % cx.pe_count()).unwrap();
    }

    #[entry]
    fn report(&mut self, cx: &Cx<Self>, expected: usize, to: Callback<usize>) {
        self.wanted = Some((expected, to));
        self.report_if_due(cx);
    }

    #[entry]
    fn use_branch(&mut self, cx: &Cx<Self>, stations: StationProxy) {
        cx.local(stations).unwrap().0 += 1;
    }

    #[entry]
    fn post(&mut self, cx: &Cx<Self>) {
        cx.post_buffer(Buffer::<u8>::zeroed(8), 1);
    }

    #[entry(tag(_data = 1))]
    fn land(&mut self, _cx: &Cx<Self>, _data: Buffer<u8>) {}

    #[entry(tag(data = 1))]
    fn land_and_repost(&mut self, cx: &Cx<Self>, data: Buffer<u8>) {
        cx.post_buffer(data, 1);
        self.hit(cx);
    }

    #[entry]
    fn meet(&mut self, cx: &Cx<Self>, section: SectionHandle, absent: usize, to: Callback<usize>) {
        self.section = (cx.index() != absent).then_some((section, to));
    }

    #[entry]
    fn report_to_section(&mut self, cx: &Cx<Self>) {
        if let Some((mut section, to)) = self.section.take() {
            cx.contribute_to(&mut section, 1, reduce::Sum, to);
        }
    }

    #[entry]
    fn retire(&mut self, cx: &Cx<Self>) {
        cx.destroy();
    }

    #[entry]
    fn destroy_all(&mut self, cx: &Cx<Self>) {
        cx.collection().destroy();
    }

    #[entry]
    fn pe(&mut self, cx: &Cx<Self>) -> usize {
        cx.pe()
    }

    #[entry]
    fn visit(&mut self, _cx: &Cx<Self>) {}
}

#[derive(Serialize, Deserialize)]
pub struct Syncer(Option<Callback<usize>>, Life);

impl Migratable for Syncer {
    const USES_AT_SYNC: bool = true;

    fn resume_from_sync(&mut self, cx: &Cx<Self>) {
        cx.contribute(1, reduce::Sum, self.0.take().unwrap());
    }
}

impl SyncerEntries for Syncer {
    #[entry]
    fn new(_cx: &Cx<Self>) -> Self {
        Syncer(None, ().into())
    }

    #[entry]
    fn step(&mut self, cx: &Cx<Self>, done: Callback<usize>) {
        self.0 = Some(done);
        cx.at_sync();
    }
}

pub struct Station(usize, Life);

impl StationEntries for Station {
    #[entry]
    fn new(_cx: &Cx<Self>) -> Self {
        Station(0, ().into())
    }

    #[entry]
    fn report(&mut self, cx: &Cx<Self>, to: Callback<usize>) {
        cx.contribute(self.0, reduce::Sum, to);
    }
}

pub struct Depot(Life);

impl DepotEntries for Depot {
    #[entry]
    fn new(cx: &Cx<Self>) -> Self {
        cx.post_buffer(Buffer::<u8>::zeroed(8), 1);
        Depot(().into())
    }

    #[entry]
    fn look(&self, _cx: &Cx<Self>) {}

    #[entry]
    fn report(&mut self, cx: &Cx<Self>, to: Callback<usize>) {
        cx.contribute(1, reduce::Sum, to);
    }
}

pub struct Single(Life);

impl SingleEntries for Single {
    #[entry]
    fn new(_cx: &Cx<Self>) -> Self {
        Single(().into())
    }
}
