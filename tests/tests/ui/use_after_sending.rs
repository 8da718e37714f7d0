use charmeuse::prelude::*;

charmeuse::include_ci!("posting");

struct Tile;

impl posting::TileEntries for Tile {
    #[entry]
    fn new(_cx: &Cx<Self>) -> Self {
        Self
    }

    #[entry(tag(cells = step))]
    fn halo(&mut self, cx: &Cx<Self>, mut cells: Buffer<f64>, n: usize, step: i32) {
        cx.proxy().halo(cells, n, step + 1);
        cells[0] = 1.0;
    }
}

fn main() {}
