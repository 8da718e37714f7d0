use charmeuse::prelude::*;

charmeuse::include_ci!("plain");

struct Counter;

impl plain::CounterEntries for Counter {
    #[entry]
    fn new(_cx: &Cx<Self>) -> Self {
        Self
    }

    #[entry(post)]
    fn add(&mut self, _cx: &Cx<Self>, _post: &mut Post, _count: i32, _weight: f64) {}

    #[entry]
    fn add(&mut self, _cx: &Cx<Self>, _count: i32, _weight: f64) {}
}

fn main() {}
