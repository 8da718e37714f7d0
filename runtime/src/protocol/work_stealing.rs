//! Work stealing, for the singletons that have yet to be constructed: the *seeds*.
//!
//! ```text
//! idle PE --StealRequest--> each neighbour, once
//! idle PE <--half of its seeds, each with a StolenBatch-- a neighbour, as soon as it has some to spare
//! ```
//!
//! PEs are joined as the corners of a hypercube. A request stands until a seed next passes between the
//! two PEs, so an idle job sends nothing. A job starts as if all PEs had asked. Each request counts the
//! seeds that have gone each way, which shows whether a seed has crossed it on the way.

use charmeuse_net::PeId;
use serde::{Deserialize, Serialize};

use crate::world::World;

/// How many seeds have gone each way between two PEs, as one of them sees it.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
struct Exchanged {
    given: u64,
    taken: u64,
}

/// Tells a neighbour that a PE has run out of work.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct StealRequest {
    from: PeId,
    exchanged: Exchanged,
}

/// Goes with each of the seeds that one PE gives another at one time.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct StolenBatch {
    from: PeId,
    /// How many seeds the sender has given the receiver, this batch included.
    given: u64,
}

/// The error for a message from a PE that is not adjacent in the hypercube.
#[derive(Debug, thiserror::Error)]
#[error("a message about seeds came from {0}, which is no neighbour")]
pub(crate) struct NoNeighbour(PeId);

/// What a PE knows of one of the PEs that it exchanges seeds with.
#[derive(Clone)]
struct Neighbour<S> {
    pe: PeId,
    exchanged: Exchanged,
    /// The counts at the neighbour's latest request, and at this PE's latest request to it.
    its_request: Exchanged,
    own_request: Exchanged,
    /// A batch is used only when it is whole, so that it can be divided again before any of it runs.
    arriving: Vec<S>,
    announced: u64,
}

impl<S> Neighbour<S> {
    fn wants_work(&self) -> bool {
        self.its_request.given == self.exchanged.given
            && self.its_request.taken >= self.exchanged.taken
    }
}

/// One PE's dealings with its neighbours, over seeds of type `S`.
#[derive(Clone)]
pub(crate) struct WorkStealing<S> {
    me: PeId,
    /// The farthest is first, since it has the most others to pass seeds on to.
    neighbours: Vec<Neighbour<S>>,
}

impl<S> WorkStealing<S> {
    pub(crate) fn new(world: &World) -> Self {
        let corners = (0..u32::BITS).rev().map(|axis| world.me().0 ^ 1 << axis);
        let neighbours = corners.filter(|&pe| pe < world.pe_count()).map(|pe| {
            let (exchanged, its_request, own_request, arriving, announced) = Default::default();
            Neighbour { pe: PeId(pe), exchanged, its_request, own_request, arriving, announced }
        });
        Self { me: world.me(), neighbours: neighbours.collect() }
    }

    fn neighbour(&mut self, pe: PeId) -> Result<&mut Neighbour<S>, NoNeighbour> {
        self.neighbours.iter_mut().find(|it| it.pe == pe).ok_or(NoNeighbour(pe))
    }

    /// Whether a neighbour's request stands.
    #[inline]
    pub(crate) fn is_work_wanted(&self) -> bool {
        self.neighbours.iter().any(Neighbour::wants_work)
    }

    /// Has `take_half` find seeds for each neighbour that wants work, and returns the batches to send.
    pub(crate) fn share(
        &mut self,
        mut take_half: impl FnMut() -> Vec<S>,
    ) -> Vec<(PeId, StolenBatch, Vec<S>)> {
        let batch = |thief: &mut Neighbour<S>| {
            let seeds = take_half();
            thief.exchanged.given += seeds.len() as u64;
            (thief.pe, StolenBatch { from: self.me, given: thief.exchanged.given }, seeds)
        };
        self.neighbours.iter_mut().filter(|it| it.wants_work()).map(batch).collect()
    }

    /// Takes a seed from a neighbour. Returns the seeds that are now this PE's to run or share.
    pub(crate) fn on_seed(&mut self, batch: StolenBatch, seed: S) -> Result<Vec<S>, NoNeighbour> {
        let victim = self.neighbour(batch.from)?;
        victim.arriving.push(seed);
        victim.exchanged.taken += 1;
        victim.announced = victim.announced.max(batch.given);
        let is_whole = victim.exchanged.taken == victim.announced;
        Ok(if is_whole { std::mem::take(&mut victim.arriving) } else { Vec::new() })
    }

    /// Whether [`on_idle`](Self::on_idle) has a request to send.
    pub(crate) fn must_ask_again(&self) -> bool {
        self.neighbours.iter().any(|it| it.own_request != it.exchanged)
    }

    /// Returns the requests to send, now that this PE has run out of work.
    pub(crate) fn on_idle(&mut self) -> Vec<(PeId, StealRequest)> {
        let request = |victim: &mut Neighbour<S>| {
            victim.own_request = victim.exchanged;
            (victim.pe, StealRequest { from: self.me, exchanged: victim.exchanged })
        };
        let victims = self.neighbours.iter_mut().filter(|it| it.own_request != it.exchanged);
        victims.map(request).collect()
    }

    /// Takes a request, after which the caller should [`share`](Self::share).
    pub(crate) fn on_request(&mut self, request: StealRequest) -> Result<(), NoNeighbour> {
        // An older request may come after a newer one.
        let latest = &mut self.neighbour(request.from)?.its_request;
        latest.given = latest.given.max(request.exchanged.taken);
        latest.taken = latest.taken.max(request.exchanged.given);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use charmeuse_net::Topology;

    use super::super::orderings::{Model, explore};
    use super::*;

    #[derive(Clone)]
    struct Pair {
        machines: [WorkStealing<char>; 2],
        seeds: [Vec<char>; 2],
        is_running: [bool; 2],
        constructed: Vec<char>,
    }

    #[derive(Clone)]
    enum Event {
        /// The PE constructs a seed, or finds that it has none.
        Run(usize),
        Seed(usize, StolenBatch, char),
        Request(usize, StealRequest),
    }

    impl Pair {
        fn share(&mut self, pe: usize, pending: &mut Vec<Event>) {
            let seeds = &mut self.seeds[pe];
            for (to, batch, half) in
                self.machines[pe].share(|| seeds.split_off(seeds.len().div_ceil(2)))
            {
                pending
                    .extend(half.into_iter().map(|seed| Event::Seed(to.0 as usize, batch, seed)));
            }
            let has_work = !seeds.is_empty() || self.machines[pe].must_ask_again();
            if has_work && !std::mem::replace(&mut self.is_running[pe], true) {
                pending.push(Event::Run(pe));
            }
        }
    }

    impl Model for Pair {
        type Event = Event;

        fn apply(&mut self, event: Event, pending: &mut Vec<Event>) {
            let (Event::Run(pe) | Event::Seed(pe, ..) | Event::Request(pe, _)) = event;
            match event {
                Event::Run(_) => {
                    self.is_running[pe] = false;
                    match self.seeds[pe].pop() {
                        Some(seed) => self.constructed.push(seed),
                        None => {
                            let requests = self.machines[pe].on_idle().into_iter();
                            pending
                                .extend(requests.map(|(to, it)| Event::Request(to.0 as usize, it)));
                        }
                    }
                }
                Event::Seed(_, batch, seed) => {
                    self.seeds[pe].extend(self.machines[pe].on_seed(batch, seed).unwrap())
                }
                Event::Request(_, request) => self.machines[pe].on_request(request).unwrap(),
            }
            self.share(pe, pending);
        }

        fn check(&self) {
            let mut constructed = self.constructed.clone();
            constructed.sort_unstable();
            assert_eq!(constructed, ['a', 'b', 'c', 'd', 'e']);
            assert!(
                self.machines.iter().all(WorkStealing::is_work_wanted),
                "an idle PE is forgotten"
            );
        }
    }

    #[test]
    fn each_seed_runs_once_and_each_idle_pe_ends_up_known_as_such() {
        let world = |pe| World::new(0, Topology { processes: 2, per_process: 1 }, PeId(pe));
        let mut pair = Pair {
            machines: [0, 1].map(|pe| WorkStealing::new(&world(pe))),
            seeds: [vec!['a', 'b', 'c', 'd', 'e'], Vec::new()],
            is_running: [false; 2],
            constructed: Vec::new(),
        };
        let mut pending = Vec::new();
        pair.share(0, &mut pending);
        assert!(explore(&pair, &pending) > 1000);
    }
}
