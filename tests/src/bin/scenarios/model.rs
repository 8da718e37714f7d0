//! The five kinds of chare, marshalled parameters, readonlies, reductions and callbacks.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;
use std::time::Duration;

use charmeuse::One;
use charmeuse::prelude::*;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{heap, model_ci, passed, pattern};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Point(f32, Option<i8>);

pub fn start_kinds() {
    model_ci::PerPeProxy::create(BTreeMap::from([("p".into(), Point(0.5, Some(-1)))]));
    // Set after the sends, which must still see them.
    model_ci::PER_NODE.set(model_ci::PerNodeProxy::create());
    model_ci::ANSWER.set(41);
    model_ci::ANSWER.set(model_ci::ANSWER.get() + 1);
    model_ci::WORDS.set(vec!["word".into(); 50_000]);
}

/// Each branch broadcasts, and hears back from all through a callback.
pub struct PerPe {
    replies: BTreeSet<usize>,
}

impl model_ci::PerPeEntries for PerPe {
    #[entry]
    fn new(cx: &Cx<Self>, points: BTreeMap<String, Point>) -> Self {
        assert_eq!((cx.index(), &points["p"]), (cx.pe(), &Point(0.5, Some(-1))));
        assert_eq!(cx.process(), cx.pe() * cx.process_count() / cx.pe_count());
        assert_eq!((model_ci::ANSWER.get(), &*model_ci::WORDS.get()[49_999]), (42, "word"));
        let reply = cx.proxy().callbacks().replied();
        cx.collection().mixed(cx.pe(), &[1.0, 2.0, 3.0, 4.0, 5.0], "from", 2, reply);
        Self { replies: BTreeSet::new() }
    }

    #[entry]
    fn mixed(
        &mut self,
        cx: &Cx<Self>,
        from: usize,
        weights: &[f64],
        name: String,
        _n: i32,
        reply: Callback<(usize, String)>,
    ) {
        assert_eq!(weights, [1.0, 2.0, 3.0, 4.0]);
        reply.send((cx.pe(), format!("{name} {from}")));
    }

    #[entry]
    fn replied(&mut self, cx: &Cx<Self>, pe: usize, name: String) {
        assert!(self.replies.insert(pe) && name == format!("from {}", cx.pe()));
        if self.replies.len() == cx.pe_count() {
            // The last process's PEs call the first's branch, and so on.
            let branch = model_ci::PER_NODE.get().at(cx.process_count() - 1 - cx.process());
            (0..cx.pe_count() / cx.process_count()).for_each(|_| branch.visit());
        }
    }
}

/// One branch serves all of its process's PEs.
pub struct PerNode {
    visits: Mutex<Vec<usize>>,
}

impl model_ci::PerNodeEntries for PerNode {
    #[entry]
    fn new(cx: &Cx<Self>) -> Self {
        assert_eq!(cx.index(), cx.process());
        Self { visits: Mutex::default() }
    }

    #[entry]
    fn visit(&self, cx: &Cx<Self>) {
        let (mut visits, each) = (self.visits.lock().unwrap(), cx.pe_count() / cx.process_count());
        visits.push(cx.pe());
        if visits.len() == each * each {
            assert!(
                BTreeSet::from_iter(visits.drain(..))
                    .into_iter()
                    .eq((0..each).map(|pe| cx.index() * each + pe))
            );
            cx.barrier(passed());
        }
    }
}

const IN_FLIGHT: i64 = 50;

/// Many reductions at once: sums to one element, and then a maximum to all.
pub struct Reducer {
    sums: BTreeSet<i64>,
    largest: Option<f64>,
}

impl Reducer {
    fn finish_if_done(&self, cx: &Cx<Self>) {
        let count = 3 * cx.pe_count() as i64 + 1;
        let expected = if cx.index() == 2 { IN_FLIGHT } else { 0 };
        if let (Some(largest), true) = (self.largest, self.sums.len() == expected as usize) {
            assert_eq!(largest, -0.5);
            assert!(
                self.sums
                    .iter()
                    .copied()
                    .eq((0..expected).map(|round| round * count * (count + 1) / 2))
            );
            cx.barrier(passed());
        }
    }
}

impl model_ci::ReducerEntries for Reducer {
    #[entry]
    fn new(cx: &Cx<Self>) -> Self {
        for round in 0..IN_FLIGHT {
            let summed = cx.collection().at(2).callbacks().summed();
            cx.contribute(round * (cx.index() as i64 + 1), reduce::Sum, summed);
        }
        let value = -0.5 - cx.index().abs_diff(2 * cx.pe_count()) as f64;
        cx.contribute(value, reduce::Max, cx.collection().callbacks().largest());
        Self { sums: BTreeSet::new(), largest: None }
    }

    #[entry]
    fn summed(&mut self, cx: &Cx<Self>, sum: i64) {
        assert!(self.sums.insert(sum));
        self.finish_if_done(cx);
    }

    #[entry]
    fn largest(&mut self, cx: &Cx<Self>, value: f64) {
        assert!(self.largest.replace(value).is_none());
        self.finish_if_done(cx);
    }
}

/// Singletons that create others and destroy themselves.
pub struct Fib {
    parent: Option<model_ci::FibProxy>,
    first: Option<i64>,
}

impl Fib {
    fn answer(&self, cx: &Cx<Self>, value: i64) {
        cx.destroy();
        match self.parent {
            Some(parent) => parent.result(value),
            None if value == 610 => passed().send(()),
            None => cx.abort(value),
        }
    }
}

impl model_ci::FibEntries for Fib {
    #[entry]
    fn new(cx: &Cx<Self>, n: i32, parent: Option<model_ci::FibProxy>) -> Self {
        let fib = Self { parent, first: None };
        if n < 2 {
            fib.answer(cx, n.into());
        } else {
            [n - 1, n - 2]
                .into_iter()
                .for_each(|n| _ = model_ci::FibProxy::create(n, Some(cx.proxy())));
        }
        fib
    }

    #[entry]
    fn result(&mut self, cx: &Cx<Self>, value: i64) {
        if let Some(first) = self.first.replace(value) {
            self.answer(cx, first + value);
        }
    }
}

/// A marshalled array bounces at every length that brings its frame near a limit: a lane's slot,
/// a whole lane, and an eager active message.
pub struct Frames;

fn frame_bytes(turn: usize) -> Option<Vec<u8>> {
    let len =
        [64, 32 << 10, 72 << 10].into_iter().flat_map(|limit| limit - 64..limit + 2).nth(turn)?;
    Some((0..len).map(|at| (at + turn) as u8).collect())
}

impl model_ci::FramesEntries for Frames {
    #[entry]
    fn new(cx: &Cx<Self>) -> Self {
        if cx.index() == 0 {
            cx.collection().at(1).take(0, &[]);
        }
        Self
    }

    #[entry]
    fn take(&mut self, cx: &Cx<Self>, turn: usize, bytes: &[u8]) {
        assert!(frame_bytes(turn).unwrap() == bytes);
        match frame_bytes(turn + 1) {
            Some(bytes) => cx.collection().at(1 - cx.index()).take(turn + 1, &bytes),
            None => passed().send(()),
        }
    }
}

const FLOOD: usize = 6000;

/// Every PE sends every PE more than any ring or lane holds, from one entry, in frames of all sizes.
pub struct Flood {
    seen: BTreeSet<(usize, usize)>,
}

fn flood_values(number: usize) -> Vec<i32> {
    pattern(if number % 1000 == 7 { 40_000 } else { number % 30 }, number)
}

impl model_ci::FloodEntries for Flood {
    #[entry]
    fn new(cx: &Cx<Self>) -> Self {
        for number in 0..FLOOD {
            let values = flood_values(number);
            (0..cx.pe_count()).for_each(|to| cx.collection().at(to).take(cx.pe(), number, &values));
        }
        Self { seen: BTreeSet::new() }
    }

    #[entry]
    fn take(&mut self, cx: &Cx<Self>, from: usize, number: usize, values: &[i32]) {
        assert!(self.seen.insert((from, number)) && values == flood_values(number));
        if self.seen.len() == FLOOD * cx.pe_count() {
            cx.barrier(passed());
        }
    }
}

pub struct Unserialisable([u64; 4]);

impl Clone for Unserialisable {
    fn clone(&self) -> Self {
        panic!("this value must move")
    }
}

impl Serialize for Unserialisable {
    fn serialize<S: Serializer>(&self, _: S) -> Result<S::Ok, S::Error> {
        Err(serde::ser::Error::custom("this value must move"))
    }
}

impl<'de> Deserialize<'de> for Unserialisable {
    fn deserialize<D: Deserializer<'de>>(_: D) -> Result<Self, D::Error> {
        Err(serde::de::Error::custom("this value must move"))
    }
}

/// Within a process, a message of 96 bytes, posted buffer included, is not serialised,
/// cloned or allocated.
pub struct Lean {
    source: SendBuffer<i32>,
    first_allocations: Option<usize>,
}

const ROUNDS: i32 = 10_000;

impl model_ci::LeanEntries for Lean {
    #[entry]
    fn new(cx: &Cx<Self>) -> Self {
        let source = SendBuffer::from(pattern(50, 0));
        cx.post_buffer(Buffer::<i32>::zeroed(50), 0);
        if cx.index() == 0 {
            cx.collection().at(1).bounce(0, Unserialisable([9; 4]), cx.proxy(), &source);
        }
        Self { source, first_allocations: None }
    }

    #[entry(tag(values = 0))]
    fn bounce(
        &mut self,
        cx: &Cx<Self>,
        round: i32,
        value: Unserialisable,
        back: model_ci::LeanProxy<One>,
        values: Buffer<i32>,
    ) {
        // Not none at all: a PE that is idle for a moment may be asked whether the job has stalled.
        let allocations =
            heap::allocations() - *self.first_allocations.get_or_insert(heap::allocations());
        assert!(allocations < ROUNDS as usize / 4, "{allocations} allocations by round {round}");
        assert_eq!((value.0, &*values), ([9; 4], &*self.source));
        cx.post_buffer(values, 0);
        if round < ROUNDS {
            back.bounce(round + 1, value, cx.proxy(), &self.source)
        } else {
            passed().send(())
        }
    }
}

/// A token goes round the PEs, from threads of the program's own. Their pauses only make it likely
/// that the PEs are asleep; the result does not depend on them.
pub struct Sleeper;

impl model_ci::SleeperEntries for Sleeper {
    #[entry]
    fn new(cx: &Cx<Self>) -> Self {
        if cx.index() == 0 {
            cx.proxy().pass(0);
        }
        Self
    }

    #[entry]
    fn pass(&mut self, cx: &Cx<Self>, hops: usize) {
        let (external, next) = (cx.external(), cx.collection().at((cx.pe() + 1) % cx.pe_count()));
        std::thread::spawn(move || {
            std::thread::sleep(Duration::from_micros(50 * hops as u64));
            external
                .run(move || if hops < 60 { next.pass(hops + 1) } else { passed().send(()) })
                .unwrap();
        });
    }
}
