//! Many small messages: what they allocate, and the order in which a burst of them runs.

use std::cell::Cell;
use std::sync::Mutex;

use charmeuse::One;
use charmeuse::prelude::*;

use crate::{heap, passed, traffic_ci};

pub const ROUNDS: i32 = 4000;

pub type Cargo = [u64; 30];

pub fn start_porters(way: &str) {
    let both = traffic_ci::PorterProxy::create(2);
    match way {
        "arrays" => both.at(0).arrays(0, &[0, 7], &[0.5; 100], Buffer::zeroed(200)),
        "owned" => both.at(0).owned(0, vec![3; 50], "some text", Box::new([4; 30]), 0),
        _ => both.wait(),
    }
}

/// Two of these pass values back and forth.
pub struct Porter {
    pub other: traffic_ci::PorterProxy<One>,
    first_allocations: Option<usize>,
}

impl Porter {
    /// Not none at all: the caches have to fill, and a PE that is idle for a moment may be asked whether the job has stalled.
    fn check_allocations(&mut self, round: i32) {
        let count =
            heap::allocations() - *self.first_allocations.get_or_insert(heap::allocations());
        assert!(count < ROUNDS as usize / 4, "{count} allocations by round {round}");
    }

    #[expect(clippy::ptr_arg, reason = "an SDAG array is a `Vec`")]
    pub fn check(&mut self, round: i32, many: &Vec<f64>, more: &[f64]) {
        assert_eq!((&many[..], more), (&[0.5; 100][..], &[1.5; 9][..]));
        self.check_allocations(round);
    }
}

impl traffic_ci::PorterEntries for Porter {
    #[entry]
    fn new(cx: &Cx<Self>) -> Self {
        Self { other: cx.collection().at(1 - cx.index()), first_allocations: None }
    }

    #[entry]
    fn arrays(&mut self, _cx: &Cx<Self>, round: i32, few: &[i64], many: &[f64], fresh: &[u8]) {
        assert_eq!((few, many, fresh), (&[round.into(), 7][..], &[0.5; 100][..], &[0; 200][..]));
        self.check_allocations(round);
        if round == ROUNDS {
            return passed().send(());
        }
        self.other.arrays(round + 1, &[(round + 1).into(), 7], many, Buffer::zeroed(200));
    }

    #[entry]
    fn owned(
        &mut self,
        cx: &Cx<Self>,
        round: i32,
        numbers: Vec<i32>,
        text: String,
        boxed: Box<Cargo>,
        address: usize,
    ) {
        assert_eq!((&numbers[..], &*text, *boxed), (&[3; 50][..], "some text", [4; 30]));
        self.check_allocations(round);
        let here = numbers.as_ptr().addr();
        assert!(
            round == 0 || (here == address) == (cx.pe_count() == 1),
            "only the sender's thread may free its memory"
        );
        if round == ROUNDS {
            return passed().send(());
        }
        self.other.owned(round + 1, numbers, text, boxed, here);
    }
}

const STAGES: usize = 4;
const ITEMS: usize = 100;

/// Each stage and item, in the order that they have run.
static RUN: Mutex<Vec<(usize, usize)>> = Mutex::new(Vec::new());

/// Makes a pipeline of the elements that the first PE has.
pub fn start_pipeline(pes: usize, is_awaited: bool) {
    traffic_ci::StageProxy::create(STAGES * pes, is_awaited).prepare();
}

pub struct Stage {
    is_awaited: bool,
}

impl Stage {
    fn pass_on(&self, cx: &Cx<Self>, number: usize) {
        let mut run = RUN.lock().unwrap();
        run.push((cx.index(), number));
        if cx.index() + 1 < STAGES {
            let next = cx.collection().at(cx.index() + 1);
            return if self.is_awaited { next.parcel(number) } else { next.item(number) };
        }
        if number == ITEMS {
            let place = |event| run.iter().position(|&it| it == event).unwrap();
            assert!(
                place((STAGES - 1, 0)) < place((1, 10)),
                "the stages have run one after another: {run:?}"
            );
            for stage in 0..STAGES {
                assert!(
                    run.iter().filter(|it| it.0 == stage).map(|it| it.1).eq(0..=ITEMS),
                    "{run:?}"
                );
            }
            passed().send(());
        }
    }
}

impl traffic_ci::StageEntries for Stage {
    #[entry]
    fn new(_cx: &Cx<Self>, is_awaited: bool) -> Self {
        Self { is_awaited }
    }

    #[entry]
    async fn prepare(cx: &AsyncCx<Self>) {
        let first = cx.collection().at(0);
        cx.barrier(first.callbacks().pour());
        for number in
            (0..=ITEMS).filter(|_| (1..STAGES).contains(&cx.index()) && cx.with(|it| it.is_awaited))
        {
            cx.when().parcel().with_refnum(number).await;
            cx.with(|it| it.pass_on(cx, number));
        }
    }

    #[entry]
    fn pour(&mut self, cx: &Cx<Self>) {
        // This runs while most of the burst still waits, and what it sends must not overtake that.
        cx.after(std::time::Duration::ZERO, cx.proxy().callbacks().drip());
        (0..ITEMS).for_each(|number| self.pass_on(cx, number));
    }

    #[entry]
    fn drip(&mut self, cx: &Cx<Self>) {
        self.pass_on(cx, ITEMS);
    }

    #[entry]
    fn item(&mut self, cx: &Cx<Self>, number: usize) {
        self.pass_on(cx, number);
    }
}

/// Starts work on the first PE that goes on until a message from behind it has had its turn.
pub fn start_hogs(pes: usize, way: &str) {
    let hogs = traffic_ci::HogProxy::create(2 * pes);
    match way {
        "signals" => hogs.at(0).signal_itself(),
        _ => hogs.at(0).await_drain(),
    }
}

/// More messages than may wait on a PE before they count as a backlog.
const BURST: usize = 1000;

thread_local!(static IS_STOPPED: Cell<bool> = const { Cell::new(false) });

pub struct Hog {
    works: usize,
}

impl traffic_ci::HogEntries for Hog {
    #[entry]
    fn new(_cx: &Cx<Self>) -> Self {
        Self { works: 0 }
    }

    #[entry]
    async fn signal_itself(cx: &AsyncCx<Self>) {
        cx.proxy().stop();
        for turn in (0..).take_while(|_| !IS_STOPPED.get()) {
            assert!(turn < BURST, "a message has been starved");
            cx.signal().tick();
            cx.when().tick().await;
        }
        passed().send(());
    }

    #[entry]
    fn work(&mut self, _cx: &Cx<Self>) {
        self.works += 1;
    }

    #[entry]
    fn stop(&mut self, _cx: &Cx<Self>) {
        IS_STOPPED.set(true);
    }

    /// The second element awaits the draining of the first one's burst.
    #[entry]
    async fn await_drain(cx: &AsyncCx<Self>) {
        let second = cx.collection().at(1);
        if cx.index() == 0 {
            second.await_drain();
            return (0..BURST).for_each(|_| second.work());
        }
        assert!(cx.backlog() > 0);
        cx.drained().await;
        assert_eq!(cx.with(|it| it.works), BURST);
        passed().send(());
    }
}
