//! Elements that come and go, and the order in which things are constructed.

use charmeuse::One;
use charmeuse::prelude::*;
use serde::{Deserialize, Serialize};

use crate::{noise, result};

charmeuse::include_ci!("dynamic_ci");
use dynamic_ci::*;

crate::scenarios!(dynamic_ci: filled_from_all_pes, reinsertion, on_demand, bound, refined_in_step, refined_freely, creation_order);

const EACH: usize = 20;

pub struct Item;

impl ItemEntries for Item {
    #[entry]
    fn new(cx: &Cx<Self>, counted: Option<Callback<usize>>) -> Self {
        counted.into_iter().for_each(|to| cx.contribute(1, reduce::Sum, to));
        Item
    }

    #[entry]
    fn count(&mut self, cx: &Cx<Self>, to: Callback<usize>) {
        cx.contribute(1, reduce::Sum, to);
    }

    #[entry]
    fn leave(&mut self, cx: &Cx<Self>) -> usize {
        cx.destroy();
        cx.pe()
    }

    #[entry(post)]
    fn add(&mut self, _cx: &Cx<Self>, post: &mut Post) {
        post.receive_into(0, Buffer::<i32>::zeroed(post.sent_len(0)));
    }

    #[entry]
    fn add(&mut self, _cx: &Cx<Self>, values: Buffer<i32>) -> i64 {
        values.iter().map(|&value| i64::from(value)).sum()
    }
}

pub struct Filler;

impl FillerEntries for Filler {
    #[entry]
    fn new(_cx: &Cx<Self>) -> Self {
        Filler
    }

    #[entry]
    fn fill(&mut self, cx: &Cx<Self>, items: ItemProxy, counted: Option<Callback<usize>>) {
        for index in cx.index() * EACH..(cx.index() + 1) * EACH {
            items.at(index).insert_on(noise(index) % cx.pe_count(), counted);
        }
    }

    #[entry]
    fn summon(&mut self, _cx: &Cx<Self>, lazy: LazyProxy<One>) {
        lazy.here();
    }

    #[entry]
    fn build(&mut self, cx: &Cx<Self>, followers: FollowerProxy, to: Callback<usize>) {
        let bases = (BaseProxy::create(), NodeBaseProxy::create());
        for pe in 0..cx.pe_count() {
            LonerProxy::create_on(pe, bases);
            followers.at(cx.index() * cx.pe_count() + pe).insert_on(pe, bases, Callback::ignore());
        }
        FollowerProxy::create(cx.pe_count(), bases, to);
    }
}

async fn filled_from_all_pes(cx: &AsyncCx<Main>) {
    let (fillers, all) = (FillerProxy::create(), EACH * cx.pe_count());
    for round in 0..10 {
        let (items, (counted, constructed)) = (ItemProxy::create_empty(all), Callback::future());
        // One after another, so that the first elements contribute long before the last exist.
        for pe in 0..cx.pe_count() {
            fillers.at(pe).fill(items, Some(counted).filter(|_| round % 2 == 0)).await;
        }
        items.done_inserting();
        assert_eq!(result(|to| items.count(to)).await, all);
        if round % 2 == 0 {
            assert_eq!(constructed.await, all);
        }
    }
}

async fn reinsertion(cx: &AsyncCx<Main>) {
    let items = ItemProxy::create(5, None);
    for round in 0..100 {
        let (item, pe) = (items.at(round % 5), noise(round) % cx.pe_count());
        item.leave().await;
        if round % 3 == 0 {
            assert_eq!(result(|to| items.count(to)).await, 4);
        }
        // It may overtake the insertion, and its data may have to follow it from the home.
        let sum = item.add(vec![2; 5000]);
        item.insert_on(pe, None);
        assert_eq!(sum.await, 10_000);
        assert_eq!(item.leave().await, pe);
        item.insert_on(pe, None);
        assert_eq!(result(|to| items.count(to)).await, 5);
    }
}

pub struct Lazy(i32);

impl LazyEntries for Lazy {
    #[entry]
    fn new(_cx: &Cx<Self>) -> Self {
        Self(0)
    }

    #[entry]
    fn at_home(&mut self, _cx: &Cx<Self>) {
        self.0 += 1;
    }

    #[entry]
    fn here(&mut self, _cx: &Cx<Self>) {
        self.0 += 1;
    }

    #[entry]
    fn state(&mut self, cx: &Cx<Self>) -> (usize, i32) {
        (cx.pe(), self.0)
    }
}

async fn on_demand(cx: &AsyncCx<Main>) {
    let (fillers, pes) = (FillerProxy::create(), cx.pe_count());
    let lazy = LazyProxy::create_empty(ArrayOptions::new((3, pes)).round_robin());
    for pe in 0..pes {
        (0..3).for_each(|_| lazy.at((0, pe)).at_home());
        fillers.at(pes - 1 - pe).summon(lazy.at((1, pe))).await;
        _ = fillers.at(pe).summon(lazy.at((2, 0)));
    }
    cx.quiescence().await;
    for pe in 0..pes {
        assert_eq!(lazy.at((0, pe)).state().await, (pe, 3));
        assert_eq!(lazy.at((1, pe)).state().await, (pes - 1 - pe, 1));
    }
    assert_eq!(lazy.at((2, 0)).state().await.1, pes as i32);
}

pub struct Shadow;

impl ShadowEntries for Shadow {
    #[entry]
    fn new(cx: &Cx<Self>, items: ItemProxy) -> Result<Self, charmeuse::LocalError> {
        cx.local(items.at(cx.index())).map(|_| Shadow)
    }

    #[entry]
    fn count(&mut self, cx: &Cx<Self>, to: Callback<usize>) {
        cx.contribute(1, reduce::Sum, to);
    }
}

/// Each shadow's constructor finds its item beside it.
async fn bound(cx: &AsyncCx<Main>) {
    let items = ItemProxy::create_empty(100);
    let inserted = ShadowProxy::create_empty(ArrayOptions::bound_to(items));
    for index in 0..100 {
        items.at(index).insert_on(noise(index) % cx.pe_count(), None);
        inserted.at(index).insert(items);
    }
    let in_bulk = ShadowProxy::create(ArrayOptions::bound_to(inserted), items);
    inserted.done_inserting();
    assert_eq!(result(|to| inserted.count(to)).await, 100);
    assert_eq!(result(|to| in_bulk.count(to)).await, 100);
    let one_by_one = result(|to| (0..100).for_each(|index| in_bulk.at(index).count(to)));
    assert_eq!(one_by_one.await, 100);
}

const STEPS: usize = 40;
const MASS: usize = 32;

/// How cells go from step to step, and where each step's total mass goes.
#[derive(Clone, Serialize, Deserialize)]
pub struct Pace {
    is_free: bool,
    totals: Vec<Callback<usize>>,
}

/// At each step a cell may hand its mass to one or two new ones on any PEs, and destroy itself.
pub struct Cell {
    next: usize,
    mass: usize,
    pace: Pace,
}

impl CellEntries for Cell {
    #[entry]
    fn new(cx: &Cx<Self>, step: usize, mass: usize, pace: Pace) -> Self {
        if pace.is_free && step < STEPS {
            cx.proxy().step(step);
        }
        Self { next: step, mass, pace }
    }

    #[entry]
    fn step(&mut self, cx: &Cx<Self>, step: usize) {
        assert_eq!(std::mem::replace(&mut self.next, step + 1), step);
        cx.contribute(self.mass, reduce::Sum, self.pace.totals[step]);
        if noise(cx.index() + step).is_multiple_of(3) {
            // A cell is a range of the mass, and its index tells its first step and its start.
            let start = if cx.index() < 1000 { cx.index() * MASS } else { cx.index() % 1000 };
            let halves = [(start, self.mass / 2), (start + self.mass / 2, self.mass.div_ceil(2))];
            for (start, mass) in halves.into_iter().filter(|(_, mass)| *mass > 0) {
                let index = (step + 1) * 1000 + start;
                cx.collection().at(index).insert_on(
                    noise(index) % cx.pe_count(),
                    step + 1,
                    mass,
                    &self.pace,
                );
            }
            cx.destroy();
        } else if self.pace.is_free && self.next < STEPS {
            cx.proxy().step(self.next);
        }
    }
}

async fn refine(is_free: bool) {
    let (totals, replies): (Vec<_>, Vec<_>) = (0..STEPS).map(|_| Callback::future()).unzip();
    let cells =
        CellProxy::create(ArrayOptions::new(3).growing(), 0, MASS, Pace { is_free, totals });
    for (step, total) in replies.into_iter().enumerate() {
        if !is_free {
            cells.step(step);
        }
        assert_eq!(total.await, 3 * MASS, "at step {step}");
    }
}

/// Each broadcast reaches the cells made in the step before, and none made in its own.
async fn refined_in_step(_cx: &AsyncCx<Main>) {
    refine(false).await;
}

/// Cells run ahead of each other, so they are inserted on PEs that are many reductions further on.
async fn refined_freely(_cx: &AsyncCx<Main>) {
    refine(true).await;
}

type Bases = (BaseProxy, NodeBaseProxy);

pub struct Base;
pub struct NodeBase;
pub struct Follower;
pub struct Loner;

impl BaseEntries for Base {
    #[entry]
    fn new(_cx: &Cx<Self>) -> Self {
        Base
    }
}

impl NodeBaseEntries for NodeBase {
    #[entry]
    fn new(_cx: &Cx<Self>) -> Self {
        NodeBase
    }
}

impl FollowerEntries for Follower {
    #[entry]
    fn new(
        cx: &Cx<Self>,
        bases: Bases,
        to: Callback<usize>,
    ) -> Result<Self, charmeuse::LocalError> {
        cx.local(bases.0).and(cx.local(bases.1))?;
        cx.contribute(1, reduce::Sum, to);
        LonerProxy::create(bases);
        Ok(Follower)
    }
}

impl LonerEntries for Loner {
    #[entry]
    fn new(cx: &Cx<Self>, bases: Bases) -> Result<Self, charmeuse::LocalError> {
        cx.local(bases.0).and(cx.local(bases.1)).map(|_| Loner)
    }
}

/// All PEs at once create groups, and then chares of each kind whose constructors need them.
async fn creation_order(cx: &AsyncCx<Main>) {
    let fillers = FillerProxy::create();
    for _ in 0..10 {
        let followers = FollowerProxy::create_empty(ArrayOptions::sparse());
        let start = |pe| {
            let (to, count) = Callback::future();
            _ = fillers.at(pe).build(followers, to);
            count
        };
        for count in Vec::from_iter((0..cx.pe_count()).map(start)) {
            assert_eq!(count.await, cx.pe_count());
        }
    }
    cx.quiescence().await;
}
