fn main() {
    let factor = 2;
    _ = charmeuse::rpc(1, 21, move |_, number| number * factor);
}
