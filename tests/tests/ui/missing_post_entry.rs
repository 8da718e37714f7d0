use charmeuse::prelude::*;

charmeuse::include_ci!("posting");

struct Tile;

impl posting::TileEntries for Tile {
    #[entry]
    fn new(_cx: &Cx<Self>) -> Self {
        Self
    }

    #[entry]
    fn halo(&mut self, _cx: &Cx<Self>, _cells: Buffer<f64>, _n: usize, _step: i32) {}
}

fn main() {}
