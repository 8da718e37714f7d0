//! A ring of nodes and bonds that leaves out one call, so that a stall spreads from there to all the others.
//!
//! In each step a node exchanges halos with its neighbours, and has a reduction over the section of its two bonds.

use charmeuse::SectionHandle;
use charmeuse::prelude::*;
use serde::{Deserialize, Serialize};

charmeuse::include_ci!("culprits_ci");
use culprits_ci::*;

const COUNT: usize = 12;
/// The index of the chare that leaves a call out, and the step in which it does.
const CULPRIT: usize = 7;
const STEP: i32 = 2;

fn omits(call: &str, index: usize) -> bool {
    let mistake = MISTAKE.get();
    mistake.strip_prefix("every_") == Some(call) || (*mistake == call && index == CULPRIT)
}

pub struct Main;

impl MainEntries for Main {
    #[entry]
    fn new(_cx: &Cx<Self>, args: Args) -> Self {
        MISTAKE.set(args[1].clone());
        if args[1] == "while" {
            let clocks = ClockProxy::create(COUNT);
            clocks.run(9, 1.0);
            clocks.tick();
            let others = clocks.section((0..COUNT).filter(|&index| index != CULPRIT));
            (0..3).for_each(|_| others.tick());
            return Main;
        }
        let bonds = BondProxy::create(COUNT);
        if args[1] == "moved" {
            bonds.at(0).gather_away();
            return Main;
        }
        let nodes = NodeProxy::create(COUNT, bonds);
        if args[1] == "countdown" {
            nodes.count_down();
            (0..COUNT).for_each(|index| {
                (0..if index == CULPRIT { 1 } else { 4 }).for_each(|_| nodes.at(index).done())
            });
        } else {
            bonds.run();
            (0..COUNT)
                .filter(|&index| !omits("run", index))
                .for_each(|index| nodes.at(index).run());
        }
        Main
    }
}

pub struct Node(BondProxy);

impl NodeEntries for Node {
    #[entry]
    fn new(_cx: &Cx<Self>, bonds: BondProxy) -> Self {
        Node(bonds)
    }
}

impl Node {
    fn send_halos(&self, cx: &Cx<Self>, step: i32) {
        cx.collection().at((cx.index() + COUNT - 1) % COUNT).halo(step);
        if step != STEP || !omits("halo", cx.index()) {
            cx.collection().at((cx.index() + 1) % COUNT).halo(step);
        }
    }

    fn multicast(&self, cx: &Cx<Self>, step: i32) {
        if step != STEP || !omits("multicast", cx.index()) {
            self.0
                .section([cx.index(), (cx.index() + 1) % COUNT])
                .pull(cx.proxy().callbacks().pushed());
        }
    }

    fn conclude(&self, cx: &Cx<Self>) {
        if !omits("contribute", cx.index()) {
            cx.barrier(cx.collection().callbacks().done());
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Bond;

impl Migratable for Bond {
    const USES_AT_SYNC: bool = true;

    fn resume_from_sync(&mut self, cx: &Cx<Self>) {
        if !omits("signal", cx.index()) {
            cx.signal().balanced();
        }
    }
}

impl BondEntries for Bond {
    #[entry]
    fn new(_cx: &Cx<Self>) -> Self {
        Bond
    }
}

impl Bond {
    fn push(&self, cx: &Cx<Self>, step: i32, pulls: [(SectionHandle, Callback<()>); 2]) {
        let omitted = usize::from(step == STEP && omits("contribute_to", cx.index()));
        pulls
            .into_iter()
            .skip(omitted)
            .for_each(|(mut section, to)| cx.barrier_in(&mut section, to));
    }

    fn sync(&self, cx: &Cx<Self>) {
        if !omits("at_sync", cx.index()) {
            cx.at_sync();
        }
    }
}

pub struct Clock {
    ticks: u8,
}

impl ClockEntries for Clock {
    #[entry]
    fn new(_cx: &Cx<Self>) -> Self {
        Clock { ticks: 0 }
    }
}
