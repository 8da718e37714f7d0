use charmeuse::prelude::*;

charmeuse::include_ci!("plain");

struct Counter;

impl plain::CounterEntries for Counter {
    #[entry]
    fn new(_cx: &Cx<Self>) -> Self {
        Self
    }

    #[entry]
    fn add(&mut self, _cx: &Cx<Self>, _weight: f64, _count: i32) {}
}

fn main() {}
