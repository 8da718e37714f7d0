use charmeuse::prelude::*;

charmeuse::include_ci!("typo");

struct Ticker {
    count: i32,
}

impl typo::TickerEntries for Ticker {
    #[entry]
    fn new(_cx: &Cx<Self>) -> Self {
        Ticker { count: 0 }
    }
}

fn main() {}
