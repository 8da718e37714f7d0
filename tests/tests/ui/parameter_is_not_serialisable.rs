use charmeuse::prelude::*;

charmeuse::include_ci!("marshalled");

#[derive(Clone)]
struct Settings;

struct Reader;

impl marshalled::ReaderEntries for Reader {
    #[entry]
    fn new(_cx: &Cx<Self>, _settings: Settings) -> Self {
        Self
    }
}

fn main() {}
