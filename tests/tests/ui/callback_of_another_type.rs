use charmeuse::prelude::*;

charmeuse::include_ci!("posting");

struct Tile;

impl posting::TileEntries for Tile {
    #[entry]
    fn new(cx: &Cx<Self>) -> Self {
        cx.contribute(1.5, reduce::Sum, done());
        Self
    }

    #[entry(tag(cells = 1))]
    fn halo(&mut self, _cx: &Cx<Self>, _cells: Buffer<f64>, _n: usize, _step: i32) {}
}

fn done() -> Callback<i32> {
    panic!()
}

fn main() {}
