use charmeuse::prelude::*;

#[derive(Clone)]
struct Settings;

struct Reader;

#[chare(array)]
impl Reader {
    #[entry]
    fn new(_cx: &Cx<Self>) -> Self {
        Self
    }

    #[entry]
    fn configure(&mut self, _cx: &Cx<Self>, _step: u32, _all: Vec<Settings>) {}
}

fn main() {}
