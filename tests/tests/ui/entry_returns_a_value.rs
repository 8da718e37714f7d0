use charmeuse::prelude::*;

charmeuse::include_ci!("plain");

struct Counter;

impl plain::CounterEntries for Counter {
    #[entry]
    fn new(_cx: &Cx<Self>) -> Self {
        Self
    }

    #[entry]
    fn add(&mut self, cx: &Cx<Self>, count: i32, weight: f64) -> f64 {
        cx.exit(0);
        f64::from(count) * weight
    }
}

fn main() {}
