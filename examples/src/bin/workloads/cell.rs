//! The elements of the `reduce` case.

use charmeuse::prelude::*;

use crate::workloads;

pub const COUNT: usize = 1024;
/// Of their indices.
pub const SUM: i64 = (COUNT * (COUNT - 1) / 2) as i64;

pub struct Cell;

impl workloads::CellEntries for Cell {
    #[entry]
    fn new(_cx: &Cx<Self>) -> Self {
        Cell
    }

    #[entry]
    fn add(&mut self, cx: &Cx<Self>) {
        let summed = workloads::MAIN_PROXY.get().callbacks().summed();
        cx.contribute(cx.index() as i64, reduce::Sum, summed);
    }
}
