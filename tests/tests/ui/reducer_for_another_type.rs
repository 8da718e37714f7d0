include!("cell.in");

impl Cell {
    fn mistake(&mut self, cx: &Cx<Self>) {
        cx.contribute(1.5_f64, reduce::Xor, Callback::ignore());
    }
}
