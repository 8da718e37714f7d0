use charmeuse::prelude::*;

charmeuse::include_ci!("posting");

struct Tile;

impl posting::TileEntries for Tile {
    #[entry]
    fn new(_cx: &Cx<Self>) -> Self {
        Self
    }

    #[entry(post)]
    fn halo(&mut self, _cx: &Cx<Self>, post: &mut Post, _n: usize, step: i32) {
        post.match_buffer(0, step);
    }
}

fn main() {}
