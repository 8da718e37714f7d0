include!("cell.in");

impl Cell {
    fn mistake(&mut self, cx: &Cx<Self>) {
        self.0 = cx.collection().at((0, 0)).value();
    }
}
