use charmeuse::prelude::*;

charmeuse::include_ci!("custom");

#[derive(Clone)]
struct Particle {
    name: String,
}

struct Mover;

impl custom::MoverEntries for Mover {
    #[entry]
    fn new(_cx: &Cx<Self>) -> Self {
        Self
    }

    #[entry]
    fn take(&mut self, _cx: &Cx<Self>, _particles: &[Particle]) {}
}

fn main() {}
