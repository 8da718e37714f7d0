use charmeuse::prelude::*;

charmeuse::include_ci!("posting");

struct Tile;

impl posting::TileEntries for Tile {
    #[entry]
    fn new(_cx: &Cx<Self>) -> Self {
        Self
    }

    #[entry(tag(cells = step))]
    fn halo(&mut self, cx: &Cx<Self>, cells: Buffer<f64>, n: usize, step: i32) {
        let sent = SendBuffer::from(cells);
        cx.proxy().halo(&sent, n, step + 1);
        sent[0] = 1.0;
    }
}

fn main() {}
