use charmeuse::prelude::*;

charmeuse::include_ci!("plain");

struct Counter;

impl plain::CounterEntries for Counter {
    #[entry]
    fn new(_cx: &Cx<Self>) -> Self {
        Self
    }
}

fn main() {}
