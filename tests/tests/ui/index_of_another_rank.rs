include!("cell.in");

impl Cell {
    fn mistake(&mut self, cx: &Cx<Self>) {
        cx.collection().at(3).step();
    }
}
