//! Reducers, reduction targets, callbacks, and broadcasts from everywhere.

use charmeuse::prelude::*;
use charmeuse::reduce::{And, Concat, Max, Min, Or, Ordered, Product, Set, Sum, With, Xor};
use serde::{Deserialize, Serialize};

use crate::{noise, result};

charmeuse::include_ci!("collectives_ci");
use collectives_ci::*;

crate::scenarios!(collectives_ci: reducers, ordered, own_index, cancelling, overflowing, all_to_all, exit_callback);

const SOURCES: usize = 9;

type Scalars = (u64, i32, (bool, bool), u8, [u16; 2]);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Stats {
    count: u32,
    range: (f64, f64),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Balance {
    sums: Vec<i16>,
    product: i16,
}

/// The order of its serialised bytes is not the derived one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Slab {
    Sea { depth: i32, is_frozen: bool },
    Air(std::cmp::Reverse<u64>),
}

impl charmeuse::UserIndex for Slab {}

/// An index that has no `Ord`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Depth(i32);

impl charmeuse::UserIndex for Depth {}

/// Of very different sizes, so that each grouping rounds differently.
fn term(index: usize) -> f64 {
    (noise(index) % 1000) as f64 * 1.7_f64.powi((noise(index + 7) % 60) as i32 - 30)
}

fn keep_longer(longest: &mut String, other: String) {
    if other.len() > longest.len() {
        *longest = other;
    }
}

#[derive(Default)]
pub struct Source {
    heard: usize,
}

impl SourceEntries for Source {
    #[entry]
    fn new(_cx: &Cx<Self>) -> Self {
        Self::default()
    }

    /// All these are in flight at once.
    #[entry]
    fn give(&mut self, cx: &Cx<Self>, sink: SinkProxy) {
        let (i, to) = (cx.index(), sink.callbacks());
        cx.contribute(vec![i as f64, 0.5], Sum, to.vector());
        cx.contribute((i, i), (Sum, Max), to.pair());
        cx.barrier(to.numbered().with_refnum(u64::MAX - 1));
        let scalars = (i as u64 + 1, 3 - i as i32, (i > 0, true), 1 << (i % 3), [i as u16, 1]);
        cx.contribute(scalars, (Product, Min, And, Or, Xor), to.scalars());
        let stats = Stats { count: 1, range: (i as f64, i as f64) };
        cx.contribute(stats, reduce::fields!(Stats { count: Sum, range: (Min, Max) }), to.stats());
        cx.contribute("o".repeat(i % 5), With(keep_longer), to.longest());
        cx.contribute(vec![i; i % 3], Concat, to.joined());
        cx.contribute(i, Sum, Callback::ignore());
    }

    #[entry]
    fn sum(&mut self, cx: &Cx<Self>, to: Callback<f64>) {
        cx.contribute(term(cx.index()), Ordered(Sum), to);
    }

    /// Four members give `size`, four its negation, and the last 0.
    #[entry]
    fn cancel(&mut self, cx: &Cx<Self>, size: i16, to: Callback<Balance>) {
        let value = [size, -size, 0][cx.index() / 4];
        let balance = Balance { sums: vec![value, value.abs() / 4], product: value };
        cx.contribute(balance, reduce::fields!(Balance { sums: Sum, product: Product }), to);
    }

    #[entry]
    fn everyone(&mut self, cx: &Cx<Self>) {
        cx.contribute(cx.index(), Sum, cx.collection().callbacks().all_reduced());
    }

    #[entry]
    fn all_reduced(&mut self, cx: &Cx<Self>, total: usize) {
        assert_eq!(total, 36);
        cx.barrier(Callback::exit(7));
    }

    #[entry]
    fn shout(&mut self, cx: &Cx<Self>, to: Callback<usize>) {
        (0..10).for_each(|_| cx.collection().hear(to));
    }

    #[entry]
    fn hear(&mut self, cx: &Cx<Self>, to: Callback<usize>) {
        self.heard += 1;
        if self.heard == 10 * SOURCES {
            cx.contribute(self.heard, Sum, to);
        }
        assert!(self.heard <= 10 * SOURCES);
    }
}

pub struct Layer;

type Slabs = Callback<Vec<Slab>>;

impl LayerEntries for Layer {
    #[entry]
    fn new(cx: &Cx<Self>, set: Slabs, joined: Slabs, ordered: Slabs) -> Self {
        cx.contribute(cx.index(), Set, set);
        cx.contribute(vec![cx.index()], Concat, joined);
        let append = With(|left: &mut Vec<Slab>, right: Vec<Slab>| left.extend(right));
        cx.contribute(vec![cx.index()], Ordered(append), ordered);
        Layer
    }
}

pub struct Probe;

impl ProbeEntries for Probe {
    #[entry]
    fn new(cx: &Cx<Self>, to: Callback<Vec<i32>>) -> Self {
        cx.contribute(cx.index().0, Set, to);
        Probe
    }
}

pub struct Sink(Vec<String>);

impl SinkEntries for Sink {
    #[entry]
    fn new(_cx: &Cx<Self>) -> Self {
        Self(Vec::new())
    }

    #[entry]
    fn vector(&mut self, _cx: &Cx<Self>, n: i32, values: &[f64]) {
        self.0.push(format!("vector {n} {values:?}"));
    }

    #[entry]
    fn pair(&mut self, cx: &Cx<Self>, sum: usize, max: usize) {
        self.0.push(format!("pair {sum} {max} {:?}", cx.refnum()));
    }

    #[entry]
    fn numbered(&mut self, cx: &Cx<Self>) {
        self.0.push(format!("numbered {:?}", cx.refnum()));
    }

    #[entry]
    fn scalars(&mut self, _cx: &Cx<Self>, values: Scalars) {
        self.0.push(format!("scalars {values:?}"));
    }

    #[entry]
    fn stats(&mut self, _cx: &Cx<Self>, stats: Stats) {
        self.0.push(format!("stats {} {:?}", stats.count, stats.range));
    }

    #[entry]
    fn longest(&mut self, _cx: &Cx<Self>, word: String) {
        self.0.push(format!("longest {word}"));
    }

    #[entry]
    fn joined(&mut self, _cx: &Cx<Self>, values: Vec<usize>) {
        self.0.push(format!("joined {values:?}"));
    }

    #[entry]
    fn log(&mut self, _cx: &Cx<Self>) -> Vec<String> {
        self.0.sort();
        std::mem::take(&mut self.0)
    }
}

/// Spread in each way, of which the last two leave PE 0's process without a contribution.
fn placements(cx: &Cx<Main>, len: usize) -> [ArrayOptions; 4] {
    let (pes, options) = (cx.pe_count(), || ArrayOptions::new(len));
    [
        options(),
        options().round_robin(),
        options().on_pes(pes - 1..pes),
        options().on_pes(pes / 2..pes),
    ]
}

async fn reducers(cx: &AsyncCx<Main>) {
    let sink = SinkProxy::create_on(cx.pe_count() - 1);
    for placement in placements(cx, SOURCES) {
        SourceProxy::create(placement).give(sink);
        cx.quiescence().await;
        let expected = [
            "joined [1, 2, 2, 4, 5, 5, 7, 8, 8]",
            "longest oooo",
            "numbered Some(-2)",
            "pair 36 8 None",
            "scalars (362880, -5, (false, true), 7, [8, 1])",
            "stats 9 (0.0, 8.0)",
            "vector 2 [36.0, 4.5]",
        ];
        assert_eq!(sink.log().await, expected);
    }
}

async fn ordered(cx: &AsyncCx<Main>) {
    fn by_halves(terms: &[f64]) -> f64 {
        let (left, right) = terms.split_at(terms.len().next_power_of_two() / 2);
        if left.is_empty() { right[0] } else { by_halves(left) + by_halves(right) }
    }
    let terms: Vec<_> = (0..1000).map(term).collect();
    assert_ne!(by_halves(&terms), terms.iter().sum::<f64>());
    for placement in placements(cx, terms.len()) {
        assert_eq!(result(|to| SourceProxy::create(placement).sum(to)).await, by_halves(&terms));
    }
}

async fn own_index(_cx: &AsyncCx<Main>) {
    let sea =
        (-70..70).flat_map(|depth| [false, true].map(|is_frozen| Slab::Sea { depth, is_frozen }));
    let slabs = Vec::from_iter(
        sea.chain((100..300).rev().map(|height| Slab::Air(std::cmp::Reverse(height)))),
    );
    assert!(slabs.is_sorted());
    let (to, replies): (Vec<_>, Vec<_>) = (0..3).map(|_| Callback::future()).unzip();
    let layers = LayerProxy::create_empty(ArrayOptions::sparse());
    slabs.iter().rev().for_each(|&slab| layers.at(slab).insert(to[0], to[1], to[2]));
    layers.done_inserting();
    for reply in replies {
        assert_eq!(reply.await, slabs);
    }

    let (probes, (to, depths)) =
        (ProbeProxy::create_empty(ArrayOptions::sparse()), Callback::future());
    (-70..70).for_each(|depth| probes.at(Depth(depth)).insert(to));
    probes.done_inserting();
    assert_eq!(depths.await, Vec::from_iter(-70..70));
}

/// The results fit, though most partial results do not.
async fn cancelling(cx: &AsyncCx<Main>) {
    for placement in placements(cx, SOURCES) {
        let balance = result(|to| SourceProxy::create(placement).cancel(16_000, to)).await;
        assert_eq!(balance, Balance { sums: vec![0, 32_000], product: 0 });
    }
}

/// Fails, as the second sum is 34,000.
async fn overflowing(_cx: &AsyncCx<Main>) {
    result(|to| SourceProxy::create(SOURCES).cancel(17_000, to)).await;
}

async fn all_to_all(cx: &AsyncCx<Main>) {
    assert_eq!(result(|to| SourceProxy::create(SOURCES).shout(to)).await, 10 * SOURCES * SOURCES);
    cx.quiescence().await;
}

/// Ends with status 7.
async fn exit_callback(_cx: &AsyncCx<Main>) {
    SourceProxy::create(SOURCES).everyone();
    std::future::pending().await
}
