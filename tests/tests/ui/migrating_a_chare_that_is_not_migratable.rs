include!("cell.in");

impl Cell {
    fn mistake(&mut self, cx: &Cx<Self>) {
        cx.migrate_to(1).unwrap();
    }
}
