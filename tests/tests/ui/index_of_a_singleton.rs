use charmeuse::prelude::*;

charmeuse::include_ci!("plain");

struct Counter;

impl plain::CounterEntries for Counter {
    #[entry]
    fn new(_cx: &Cx<Self>) -> Self {
        Self
    }

    #[entry]
    fn add(&mut self, cx: &Cx<Self>, count: i32, weight: f64) {
        println!("{} {count} {weight}", cx.index());
    }
}

fn main() {}
