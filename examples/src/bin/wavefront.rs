//! A pipelined wavefront: each cell of a grid is the sum of those above it and to its left, so the last counts paths.

use charmeuse::prelude::*;

const STRIPS: usize = 8;
const WIDTH: usize = 4;
const ROWS: usize = 30;

/// Some columns of the grid. It keeps just their latest row.
struct Strip([u64; WIDTH]);

#[chare(array)]
impl Strip {
    #[entry]
    fn new(_cx: &Cx<Self>) -> Self {
        Strip([1; WIDTH])
    }

    #[entry(trigger)]
    fn edge(row: usize, value: u64);

    #[entry]
    async fn sweep(cx: &AsyncCx<Self>, done: Callback<u64>) {
        let (me, mut last) = (cx.index(), 0);
        for row in 1..ROWS {
            last = if me == 0 { 0 } else { cx.when().edge().with_refnum(row).await.1 };
            cx.with(|strip| {
                strip.0.iter_mut().for_each(|it| (*it, last) = (*it + last, *it + last))
            });
            if me + 1 < STRIPS {
                cx.collection().at(me + 1).edge(row, last);
            }
        }
        cx.contribute(last, reduce::Max, done);
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let paths =
        charmeuse::Job::new().flags(std::env::args_os().skip(1))?.call::<Strip, _>(async |_| {
            let (done, corner) = Callback::future();
            StripProxy::create(STRIPS).sweep(done);
            corner.await
        })?;
    let binomial = (1..ROWS as u128).fold(1, |it, k| it * (k + (STRIPS * WIDTH) as u128 - 1) / k);
    assert_eq!(u128::from(paths), binomial);
    println!("{paths} paths");
    Ok(())
}
