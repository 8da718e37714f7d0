include!("cell.in");

impl Cell {
    fn mistake(&mut self, cx: &Cx<Self>) {
        self.run(cx);
    }
}
