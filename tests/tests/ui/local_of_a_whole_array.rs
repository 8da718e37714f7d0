use charmeuse::prelude::*;

charmeuse::include_ci!("waiting");

struct Cell(i32);

impl waiting::CellEntries for Cell {
    #[entry]
    fn new(_cx: &Cx<Self>) -> Self {
        Cell(0)
    }

    #[entry]
    fn value(&mut self, _cx: &Cx<Self>) -> i32 {
        self.0
    }

    #[entry]
    fn step(&mut self, cx: &Cx<Self>) {
        _ = cx.local(cx.collection());
    }
}

fn main() {}
