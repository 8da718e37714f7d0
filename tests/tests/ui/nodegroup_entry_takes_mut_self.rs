use charmeuse::prelude::*;

charmeuse::include_ci!("shared");

struct Cache;

impl shared::CacheEntries for Cache {
    #[entry]
    fn new(_cx: &Cx<Self>) -> Self {
        Self
    }

    #[entry]
    fn clear(&mut self, _cx: &Cx<Self>) {}
}

fn main() {}
