use charmeuse::prelude::*;

charmeuse::include_ci!("pair");

struct Pair;

impl pair::PairEntries for Pair {
    #[entry]
    fn new(_cx: &Cx<Self>) -> Self {
        Self
    }

    #[entry(tag(left = 1))]
    fn both(&mut self, _cx: &Cx<Self>, left: Buffer<i32>, right: Buffer<i32>) {
        drop((left, right));
    }
}

fn main() {}
