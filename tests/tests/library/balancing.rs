//! What a balancer is told, the steps that a program asks for, and the balancers that have procedures of their own.

use std::sync::Mutex;
use std::time::Duration;

use charmeuse::balance::{ArrayId, Auto, Balancer, Bisect, Curve, Loads, Tree};
use charmeuse::prelude::*;
use charmeuse::{Job, rpc};
use serde::{Deserialize, Serialize};

use crate::{assert_has, report};

#[derive(Serialize, Deserialize)]
struct Cell {
    place: Option<[f64; 3]>,
    ballast: Buffer<u8>,
}

impl Migratable for Cell {
    fn coordinates(&self) -> Option<[f64; 3]> {
        self.place
    }
}

#[chare(array([usize; 2]))]
impl Cell {
    #[entry]
    fn new(_cx: &Cx<Self>) -> Self {
        Self { place: None, ballast: Buffer::default() }
    }

    #[entry(sync)]
    fn set(&mut self, _cx: &Cx<Self>, place: [f64; 3], bytes: usize) {
        *self = Self { place: Some(place), ballast: Buffer::zeroed(bytes) };
    }

    /// Gives the first row the load `hot`, and the others 1. `found` gets each element's PE and load.
    #[entry]
    fn weigh(&self, cx: &Cx<Self>, hot: f64, found: Callback<Vec<(usize, f64)>>) {
        let load = if cx.index()[0] == 0 { hot } else { 1.0 };
        cx.set_load(load);
        cx.contribute((cx.pe(), load), reduce::Set, found);
    }
}

/// Weighs the cells, takes a step, and returns the PE and the load that each had before it.
async fn step(cx: &AsyncCx<Caller>, cells: CellProxy, hot: f64) -> Vec<(usize, f64)> {
    let found = Callback::ask(|found| cells.weigh(hot, found)).await;
    Callback::ask(|done| cx.balance_now(done)).await;
    found
}

fn heaviest(found: &[(usize, f64)]) -> f64 {
    (0..4).map(|pe| found.iter().filter(|it| it.0 == pe).map(|it| it.1).sum()).fold(0.0, f64::max)
}

fn layouts() -> impl Iterator<Item = Job> {
    let simulated = (0..6).map(|seed| Job::new().processes(2).simulate(seed));
    [Job::new(), Job::new().processes(2)]
        .into_iter()
        .chain(simulated)
        .map(|it| it.pes(4).flags(["++quiet"]).unwrap())
}

#[test]
fn a_step_that_is_asked_for_evens_the_load_out() {
    for (balancer, job) in [&Curve as &dyn Balancer, &Bisect, &Tree]
        .into_iter()
        .flat_map(|it| layouts().map(move |job| (it, job)))
    {
        let loads = job.balancer(balancer).call::<Cell, _>(async |cx| {
            let cells = CellProxy::create([16, 16]);
            [heaviest(&step(cx, cells, 3.0).await), heaviest(&step(cx, cells, 3.0).await)]
        });
        let [before, after] = loads.unwrap();
        assert!(before == 96.0 && (72.0..=74.0).contains(&after), "{}: {after}", balancer.name());
    }
}

#[test]
fn requests_from_everywhere_are_all_answered() {
    for job in layouts().flat_map(|job| {
        [job.clone(), job.balancer(&Tree).balance_every(Duration::from_micros(200))]
    }) {
        let answers = job.call::<Cell, _>(async |_| {
            CellProxy::create([4, 4]);
            let ask =
                |pe| Callback::ask(|done| drop(rpc(pe % 4, done, |cx, done| cx.balance_now(done))));
            for answer in Vec::from_iter((0..12).map(ask)) {
                answer.await;
            }
        });
        assert_eq!(answers, Ok(()));
    }
}

/// Keeps what it is told, and moves nothing.
struct Spy(Mutex<Vec<Loads>>);

impl Balancer for Spy {
    fn name(&self) -> &str {
        "spy"
    }

    fn uses_sizes(&self) -> bool {
        true
    }

    fn place(&self, loads: &Loads) -> Vec<usize> {
        self.0.lock().unwrap().push(loads.clone());
        loads.objects().iter().map(|it| it.pe).collect()
    }
}

#[test]
fn a_balancer_is_told_what_and_where_each_object_is() {
    static SPY: Spy = Spy(Mutex::new(Vec::new()));
    let job = Job::new().pes(4).processes(2).simulate(1).balancer(&SPY).flags(["++quiet"]).unwrap();
    let array = job.call::<Cell, _>(async |cx| {
        let cells = CellProxy::create([4, 3]);
        let bound = CellProxy::create(ArrayOptions::bound_to(cells));
        cells.at([3, 1]).set([0.5, -1.0, 9.0], 100_000).await;
        bound.at([3, 1]).set([0.5, -1.0, 9.0], 20_000).await;
        Callback::ask(|done| cx.balance_now(done)).await;
        ArrayId::of(&cells)
    });
    let loads = SPY.0.lock().unwrap().remove(0);
    assert_eq!((loads.hosts(), loads.objects().len()), (&[0, 0, 1, 1][..], 12));
    for object in loads.objects() {
        let [x, y] = object.index::<Cell>().unwrap();
        let (place, bytes) = if [x, y] == [3, 1] {
            ([0.5, -1.0, 9.0], 120_000)
        } else {
            ([x as f64, y as f64, 0.0], 1)
        };
        assert_eq!(
            (object.pe, object.coordinates, object.array()),
            (x, Some(place), array.clone().ok())
        );
        assert!((bytes..bytes + 100).contains(&object.bytes), "{object:?}");
    }
}

#[test]
fn nothing_is_measured_on_a_pe_where_that_is_off() {
    static SPY: Spy = Spy(Mutex::new(Vec::new()));
    let job = Job::new().pes(2).simulate(1).balancer(&SPY).flags(["++quiet"]).unwrap();
    let run = job.call::<Cell, _>(async |cx| {
        let cells = CellProxy::create([2, 1]);
        cx.quiescence().await;
        Callback::ask(|done| cx.balance_now(done)).await;
        for is_on in [false, true] {
            rpc(1, is_on, |cx, is_on| cx.measure_loads(is_on)).await;
            for x in 0..2 {
                cells.at([x, 0]).set([0.0; 3], 0).await;
            }
            Callback::ask(|done| cx.balance_now(done)).await;
        }
    });
    run.unwrap();
    let measured = |loads: &Loads| Vec::from_iter(loads.objects().iter().map(|it| it.load > 0.0));
    assert_eq!(
        Vec::from_iter(SPY.0.lock().unwrap()[1..].iter().map(measured)),
        [[true, false], [true, true]]
    );
}

#[test]
fn coordinates_that_are_not_finite_end_the_job() {
    let outcome = Job::new().pes(2).balancer(&Curve).call::<Cell, _>(async |cx| {
        CellProxy::create([2, 2]).at([1, 1]).set([0.0, f64::NAN, 0.0], 0).await;
        Callback::ask(|done| cx.balance_now(done)).await;
    });
    assert_has(
        &report(outcome),
        &["Cell[1, 1], as it was asked for its coordinates", "[0.0, NaN, 0.0] is not finite"],
    );
}

#[test]
fn auto_moves_only_for_a_gain() {
    for seed in 0..6 {
        let job = Job::new().pes(4).simulate(seed).balancer(&Auto).flags(["++quiet"]).unwrap();
        let run = job.call::<Cell, _>(async |cx| {
            let cells = CellProxy::create([16, 16]);
            assert_eq!(step(cx, cells, 1.1).await, step(cx, cells, 1.1).await);
            assert_eq!(heaviest(&step(cx, cells, 3.0).await), 96.0);
            assert!(heaviest(&step(cx, cells, 3.0).await) <= 74.0);
        });
        run.unwrap();
    }
}

#[test]
fn a_stall_is_found_while_auto_watches() {
    let job = Job::new().pes(2).balancer(&Auto).balance_every(Duration::from_millis(1));
    let outcome = job.flags(["++quiet"]).unwrap().call::<Cell, _>(async |_| {
        CellProxy::create([2, 2]);
        Callback::<()>::future().1.await;
    });
    assert_has(&report(outcome), &["the job is stalled"]);
}

#[derive(Serialize, Deserialize)]
struct Syncer(Callback<()>);

impl Migratable for Syncer {
    const USES_AT_SYNC: bool = true;

    fn resume_from_sync(&mut self, cx: &Cx<Self>) {
        cx.barrier(self.0);
    }
}

#[chare(array)]
impl Syncer {
    #[entry]
    fn new(_cx: &Cx<Self>, resumed: Callback<()>) -> Self {
        Self(resumed)
    }

    #[entry]
    fn sync(&self, cx: &Cx<Self>) {
        cx.at_sync();
    }
}

#[test]
fn a_request_is_served_while_a_step_for_at_sync_waits() {
    for job in layouts() {
        let run = job.balancer(&charmeuse::balance::Rotate).call::<(Cell, Syncer), _>(async |cx| {
            let (cells, (resumed, are_resumed)) = (CellProxy::create([4, 1]), Callback::future());
            let syncers = SyncerProxy::create(4, resumed);
            syncers.section(1..4).sync();
            cx.quiescence().await;
            step(cx, cells, 1.0).await;
            // The next request races with the step for `at_sync`.
            syncers.at(0).sync();
            assert_eq!(step(cx, cells, 1.0).await[0].0, 1);
            are_resumed.await;
        });
        run.unwrap();
    }
}
