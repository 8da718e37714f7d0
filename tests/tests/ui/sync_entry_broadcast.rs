include!("cell.in");

impl Cell {
    fn mistake(&mut self, cx: &Cx<Self>) {
        _ = cx.collection().value();
    }
}
