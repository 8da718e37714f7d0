//! The singletons of the `spawn` case: one for each call of the Fibonacci recursion.

use charmeuse::prelude::*;

use crate::workloads::{self, FibProxy};

pub fn value(n: i64) -> i64 {
    (0..n).fold((0, 1), |(a, b), _| (b, a + b)).0
}

/// How many chares compute [`value`].
pub fn chares(n: i64) -> i64 {
    2 * value(n + 1) - 1
}

pub struct Fib {
    /// The root has none.
    parent: Option<FibProxy>,
    waiting: u8,
    sum: i64,
}

impl workloads::FibEntries for Fib {
    #[entry]
    fn new(cx: &Cx<Self>, n: i64, parent: Option<FibProxy>) -> Self {
        let fib = Fib { parent, waiting: 2, sum: 0 };
        if n < 2 {
            fib.answer(cx, n);
        } else {
            let me = Some(cx.proxy());
            FibProxy::create(n - 1, me);
            FibProxy::create(n - 2, me);
        }
        fib
    }

    #[entry]
    fn result(&mut self, cx: &Cx<Self>, value: i64) {
        self.sum += value;
        self.waiting -= 1;
        if self.waiting == 0 {
            self.answer(cx, self.sum);
        }
    }
}

impl Fib {
    fn answer(&self, cx: &Cx<Self>, value: i64) {
        match self.parent {
            Some(parent) => parent.result(value),
            None => workloads::MAIN_PROXY.get().fib_done(value),
        }
        cx.destroy();
    }
}
