use charmeuse::prelude::*;

charmeuse::include_ci!("shared");

struct Cache(i32);

impl shared::CacheEntries for Cache {
    #[entry]
    fn new(_cx: &Cx<Self>) -> Self {
        Cache(0)
    }

    #[entry]
    fn clear(&self, cx: &Cx<Self>) {
        cx.local(cx.collection()).unwrap().0 = 0;
    }
}

fn main() {}
