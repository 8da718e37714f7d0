//! A wavefront. The first strip needs nothing, so it sends all its rows from one entry, and the PEs are busy together only if the
//! strips after it take turns.

use charmeuse::prelude::*;

use crate::{patterns, timed};

const STRIPS: usize = 16;
const WIDTH: usize = 2048;

pub async fn per_sweep(is_async: bool, is_quick: bool) -> f64 {
    let (strips, rows) = (patterns::StripProxy::create(STRIPS), if is_quick { 40 } else { 1000 });
    let start =
        |done| if is_async { strips.by_await(rows, done) } else { strips.by_when(rows, done) };
    let (corner, time) = timed(start).await;
    assert_eq!(corner, (STRIPS * WIDTH + rows - 1) as f64);
    time
}

/// The latest row. Each cell is one more than the greater of those above it and to its left.
pub struct Strip(Vec<f64>);

impl patterns::StripEntries for Strip {
    #[entry]
    fn new(_cx: &Cx<Self>) -> Self {
        Strip(vec![0.0; WIDTH])
    }

    #[entry]
    async fn by_await(cx: &AsyncCx<Self>, rows: usize, done: Callback<f64>) {
        for row in 0..rows {
            let left =
                if cx.index() == 0 { 0.0 } else { cx.when().edge().with_refnum(row).await.1 };
            cx.with(|it| it.row(cx, row, left));
        }
        cx.with(|it| it.finish(cx, done));
    }
}

impl Strip {
    pub fn row(&mut self, cx: &Cx<Self>, row: usize, mut left: f64) {
        for cell in &mut self.0 {
            left = cell.max(left) + 1.0;
            *cell = left;
        }
        if cx.index() + 1 < STRIPS {
            cx.collection().at(cx.index() + 1).edge(row, left);
        }
    }

    pub fn finish(&self, cx: &Cx<Self>, done: Callback<f64>) {
        cx.contribute(self.0[WIDTH - 1], reduce::Max, done);
    }
}
