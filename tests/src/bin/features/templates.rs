//! Template chares, entries and messages.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::marker::PhantomData;
use std::sync::Mutex;

use charmeuse::prelude::*;
use charmeuse::{Init, Param, Plain};
use serde::{Deserialize, Serialize};

use crate::result;

charmeuse::include_ci!("templates_ci");
use templates_ci::*;

crate::scenarios!(templates_ci: chares, sdag, entries, unknown_chare, unknown_entry);

pub trait Operation<T>: 'static {
    fn apply(left: T, right: T) -> T;
}

pub struct Add;
pub struct Multiply;

impl<T: std::ops::Add<Output = T>> Operation<T> for Add {
    fn apply(left: T, right: T) -> T {
        left + right
    }
}

impl Operation<f64> for Multiply {
    fn apply(left: f64, right: f64) -> f64 {
        left * right
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Batch<T> {
    items: Vec<T>,
}

/// By PE.
static WARM_UPS: Mutex<BTreeMap<usize, i32>> = Mutex::new(BTreeMap::new());

pub struct Folder<T, Op: Operation<T>, const STEPS: i32>(T, PhantomData<Op>);

impl<T: Copy, Op: Operation<T>, const STEPS: i32> Folder<T, Op, STEPS> {
    fn absorb(&mut self, values: &[T]) {
        self.0 = values.iter().copied().fold(self.0, Op::apply);
    }

    fn warm_up(init: &Init) {
        *WARM_UPS.lock().unwrap().entry(init.pe()).or_default() += STEPS;
    }
}

impl<T: Param + Plain, Op: Operation<T>, const STEPS: i32> FolderEntries<T, Op, STEPS>
    for Folder<T, Op, STEPS>
{
    #[entry]
    fn new(cx: &Cx<Self>, start: T) -> Self {
        let warm_ups = WARM_UPS.lock().unwrap()[&cx.pe()];
        assert_eq!(warm_ups, 2 + 3, "once for each instance, however often it is named");
        Self(start, PhantomData)
    }

    #[entry]
    fn fold(&mut self, _cx: &Cx<Self>, batch: Batch<T>) -> T {
        self.absorb(&batch.items);
        self.0
    }

    #[entry(post)]
    fn take(&mut self, _cx: &Cx<Self>, post: &mut Post, _step: i32, n: i32) {
        post.receive_into(0, Buffer::<T>::zeroed(n as usize));
    }

    #[entry]
    fn total(&mut self, _cx: &Cx<Self>) -> T {
        self.0
    }
}

impl<T: Copy + 'static, Op: Operation<T>, const STEPS: i32, U> FolderTagEntry<T, Op, STEPS, U>
    for Folder<T, Op, STEPS>
{
    #[entry]
    fn tag(&mut self, _cx: &Cx<Self>, label: U) -> (T, U) {
        (self.0, label)
    }
}

type Sums = FolderProxy<i32, Add, 2>;
type Products = FolderProxy<f64, Multiply, 3>;

pub struct Counter;

impl CounterEntries for Counter {
    #[entry]
    fn new(_cx: &Cx<Self>, _folders: Sums) -> Self {
        Self
    }

    #[entry]
    async fn next(cx: &AsyncCx<Self>) -> String {
        cx.when().seen().await
    }
}

impl<Values> CounterSizeEntry<Values> for Counter {
    #[entry]
    fn size(&mut self, _cx: &Cx<Self>, values: Values) -> usize {
        size_of_val(&values)
    }
}

impl<T: Debug> CounterGotEntry<T> for Counter {
    #[entry]
    fn got(&mut self, cx: &Cx<Self>, value: T) {
        cx.signal().seen(format!("{value:?}"));
    }
}

async fn chares(cx: &AsyncCx<Main>) {
    let (count, last) = (cx.pe_count(), cx.pe_count() - 1);
    let (sums, products) = (Sums::create(count, 1), Products::create(count, 2.0));
    assert_eq!(sums.at(last).fold(Batch { items: vec![2, 3] }).await, 6);
    sums.at(0).fold(Batch { items: Vec::new() }).await;
    assert_eq!(sums.at(0).total(), Ok(if last == 0 { 6 } else { 1 }));
    assert_eq!(products.at(last).fold(Batch { items: vec![2.5, 3.0] }).await, 15.0);
}

async fn sdag(cx: &AsyncCx<Main>) {
    let folder = Products::create(cx.pe_count(), 1.0).at(cx.pe_count() - 1);
    for step in (0..3).rev() {
        folder.take(step, vec![2.0, f64::from(step + 1)], 2);
    }
    assert_eq!(result(|done| folder.iterate(done)).await, 48.0);
}

async fn entries(cx: &AsyncCx<Main>) {
    let (sums, last) = (Sums::create(cx.pe_count(), 5), cx.pe_count() - 1);
    assert_eq!(sums.at(last).tag::<String>("five").await, (5, "five".into()));
    let counter = CounterProxy::create_on(last, sums);
    assert_eq!(counter.size((1_i8, 2.0, 3_i64)).await, 24);
    counter.callbacks().got().send(42);
    assert_eq!(counter.next().await, "42");
}

async fn unknown_chare(_cx: &AsyncCx<Main>) {
    FolderProxy::<u8, Add, 2>::create(1, 0);
}

async fn unknown_entry(_cx: &AsyncCx<Main>) {
    CounterProxy::create_on(0, Sums::create(1, 0)).got(0.5);
}
