//! Times a parallel loop, and a shared file against a plain one: `chores FOLDER [MIB]`.

use std::error::Error;
use std::fs::{self, File};
use std::hint::black_box;
use std::io::Write;
use std::time::Instant;

use charmeuse::files::{Format, Output};
use charmeuse::prelude::*;
use charmeuse::{Job, parallel};

/// The array is a square of this many tiles to a side.
const TILES: usize = 8;

struct Tile(Vec<f64>);

#[chare(array([usize; 2]))]
impl Tile {
    #[entry]
    fn new(_cx: &Cx<Self>, side: usize) -> Self {
        Self(vec![1.5; side * side])
    }

    #[entry]
    fn save(&self, cx: &Cx<Self>, file: Output<f64, 2>) {
        let side = self.0.len().isqrt();
        file.write(cx.index().map(|it| it * side), [side; 2], &self.0);
    }
}

/// The median of eleven times, in seconds.
async fn median(mut work: impl AsyncFnMut() -> Result<f64, Box<dyn Error>>) -> f64 {
    let mut times = Vec::new();
    for _ in 0..11 {
        times.push(work().await.unwrap_or_else(|error| panic!("{error}")));
    }
    times.sort_by(f64::total_cmp);
    times[5]
}

async fn time_loops() {
    for (count, repeats) in [(64, 10_000), (10_000, 1000), (1_000_000, 10)] {
        let (term, mut micros) = (|it: usize| black_box(it as f64).sqrt(), [0.0; 2]);
        let sums: [&dyn Fn() -> Option<f64>; 2] =
            [&|| (0..count).map(term).reduce(|a, b| a + b), &|| {
                parallel::map_reduce(0..count, term, |a, b| a + b)
            }];
        for (micros, sum) in micros.iter_mut().zip(sums) {
            let time = async || {
                let began = Instant::now();
                (0..repeats).for_each(|_| _ = black_box(sum()));
                Ok(began.elapsed().as_secs_f64())
            };
            *micros = median(time).await / f64::from(repeats) * 1e6;
        }
        println!(
            "a sum of {count} roots: {:.2} us alone, {:.2} us as a parallel loop",
            micros[0], micros[1]
        );
    }
}

async fn time_files(cx: &AsyncCx<Caller>, path: &str, mebibytes: usize) {
    let side = (mebibytes << 17).isqrt() / TILES;
    let (tiles, bytes) = (TileProxy::create([TILES; 2], side), vec![1; 8 * (TILES * side).pow(2)]);
    cx.quiescence().await;
    let plain = median(async || {
        let (began, mut file) = (Instant::now(), File::create(path)?);
        file.write_all(&bytes).and_then(|()| file.sync_all())?;
        Ok((began.elapsed().as_secs_f64(), fs::remove_file(path)?).0)
    });
    let shared = median(async || {
        let began = Instant::now();
        let file =
            Callback::ask(|opened| Output::create(path, Format::Npy, [TILES * side; 2], opened))
                .await?;
        tiles.save(file.clone());
        Callback::ask(|done| file.close(done)).await?;
        Ok((began.elapsed().as_secs_f64(), fs::remove_file(path)?).0)
    });
    let [plain, shared] =
        [plain.await, shared.await].map(|seconds| bytes.len() as f64 / seconds / 1e6);
    println!(
        "{mebibytes} MiB: {plain:.0} MB/s to a plain file, {shared:.0} MB/s to a shared one, {:.2} of that",
        shared / plain
    );
}

fn main() -> Result<(), Box<dyn Error>> {
    let mut words = std::env::args().skip(1).peekable();
    let path = words.next().ok_or("usage: chores FOLDER [MIB]")? + "/chores.npy";
    let mebibytes = words.next_if(|it| !it.starts_with('+')).map_or(Ok(512), |it| it.parse())?;
    Ok(Job::new().flags(words)?.call::<Tile, _>(async move |cx| {
        time_loops().await;
        time_files(cx, &path, mebibytes).await;
    })?)
}
