use charmeuse::prelude::*;

charmeuse::include_ci!("moved");

struct Keeper;

impl moved::KeeperEntries for Keeper {
    #[entry]
    fn new(_cx: &Cx<Self>) -> Self {
        Keeper
    }
}

fn main() {}
