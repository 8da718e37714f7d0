//! The elements that the cases send to.

use charmeuse::SectionHandle;
use charmeuse::prelude::*;
use serde::{Deserialize, Serialize};

use crate::growth;

#[derive(Serialize, Deserialize)]
pub struct Counter(pub usize);

impl Migratable for Counter {}

/// Checks how many messages an array has had, once all have come, and destroys it.
pub async fn finish(cx: &Cx<crate::Main>, counters: growth::CounterProxy, expected: usize) {
    cx.quiescence().await;
    let (callback, total) = Callback::future();
    counters.total(callback);
    assert_eq!(total.await, expected);
    counters.destroy();
}

impl growth::CounterEntries for Counter {
    #[entry]
    fn new(_cx: &Cx<Self>) -> Self {
        Counter(0)
    }

    #[entry]
    fn add(&mut self, _cx: &Cx<Self>) {
        self.0 += 1;
    }

    #[entry]
    fn count(&mut self, _cx: &Cx<Self>) -> usize {
        self.0
    }

    #[entry]
    fn total(&mut self, cx: &Cx<Self>, to: Callback<usize>) {
        cx.contribute(self.0, reduce::Sum, to);
    }

    #[entry]
    fn move_on(&mut self, cx: &Cx<Self>) -> Result<(), charmeuse::MigrateError> {
        cx.migrate_to((cx.pe() + 1) % cx.pe_count())
    }

    /// Moves after every tenth message.
    #[entry]
    fn add_and_roam(&mut self, cx: &Cx<Self>) -> Result<(), charmeuse::MigrateError> {
        self.0 += 1;
        if self.0.is_multiple_of(10) { self.move_on(cx) } else { Ok(()) }
    }

    /// The first element contributes, and the others are destroyed.
    #[entry]
    fn leave_section(&mut self, cx: &Cx<Self>, mut section: SectionHandle, to: Callback<usize>) {
        if cx.index() == 0 {
            cx.contribute_to(&mut section, 1, reduce::Sum, to)
        } else {
            cx.destroy()
        }
    }

    #[entry]
    fn retire(&mut self, cx: &Cx<Self>) {
        cx.destroy();
    }

    #[entry]
    fn post(&mut self, cx: &Cx<Self>, first: usize, count: usize) {
        for tag in first..first + count {
            cx.post_buffer(Buffer::<usize>::zeroed(1), tag);
        }
    }

    #[entry(tag(data = tag))]
    fn block(&mut self, _cx: &Cx<Self>, tag: usize, data: Buffer<usize>) {
        assert_eq!(*data, [tag]);
        self.0 += 1;
    }
}
