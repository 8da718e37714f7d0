//! [`SimulatedKeepers`]: the real [`Keeper`]s of a resilient job, with a simulated network between them.
//!
//! Each step delivers one of the events that are on their way, or gives the compute processes a turn. Those run only while all of them
//! can. Time passes only when nothing else can happen, so no keeper is suspected that could have answered.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use charmeuse_net::launch::keepers::{MemberId, MemoryFile};
use charmeuse_net::sim::SimRng;

use crate::protocol::recovery::{
    Action, Admission, Departure, Epoch, Event, Keeper, Launch, Member, Membership, Occasion,
    Outcome, Part, Piece, SILENT_TICKS, Settings, Verdict,
};
use crate::services::checkpoint::ToKeeper;

const TICK: Duration = Duration::from_secs(1);
/// Keepers that have done nothing but tick for this long will never do more.
const MOST_IDLE_TICKS: u32 = 100 * SILENT_TICKS;

/// All compute processes of a simulated job.
pub(super) trait ComputeProcesses {
    /// Starts one for each element of `given`, which has the files that it restarts from. Any earlier ones are gone.
    fn start(&mut self, occasion: Occasion, given: Vec<BTreeMap<Part, MemoryFile>>);
    /// Whether they can do anything now, without a word from their keepers.
    fn has_work(&mut self) -> bool;
    /// Lets them do a little, and returns what each has told its keeper.
    fn take_turn(&mut self) -> Vec<(usize, ToKeeper)>;
    fn confirm_cut(&mut self);
    fn pause(&mut self);
    /// Shows the user a line.
    fn announce(&mut self, line: String);
}

/// Where an event comes from. Those of one lane keep their order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Lane {
    Compute,
    Messages(MemberId),
    /// A piece from this keeper. Each piece has a connection of its own.
    Piece(MemberId, Piece),
}

/// An event, and the file that comes with it.
type Delivery = (Event, Option<MemoryFile>);

/// One keeper that lives.
struct Node {
    keeper: Keeper,
    member: Member,
    born: Duration,
    pieces: BTreeMap<Piece, MemoryFile>,
    /// What its compute process was started with, until that ends.
    compute: Option<(Launch, BTreeMap<Part, MemoryFile>)>,
    /// The keepers that it has a connection with.
    peers: BTreeSet<MemberId>,
    /// The keepers that have answered its greeting. Its messages to any other have not left it yet.
    greeted: BTreeSet<MemberId>,
}

/// A break in the network.
pub(super) struct Partition {
    /// The keepers on its far side.
    pub(super) far: BTreeSet<MemberId>,
    /// Whether those are suspended too.
    pub(super) is_frozen: bool,
    /// How long it has yet to last.
    pub(super) ticks: u32,
}

/// The keepers of one simulated job.
pub(super) struct SimulatedKeepers<C> {
    pub(super) compute: C,
    nodes: BTreeMap<MemberId, Node>,
    /// The events on their way, by their receivers.
    lanes: BTreeMap<(MemberId, Lane), VecDeque<Delivery>>,
    /// The keeper of each compute process, while all of those are alive.
    running: Option<Vec<MemberId>>,
    /// The keepers of the last epoch in which any compute process has been started.
    last_started: Vec<MemberId>,
    /// The last epoch in which all compute processes have been started.
    last_run: Epoch,
    pub(super) partition: Option<Partition>,
    /// Whether a cut has been committed since the last fault, and the last start.
    pub(super) has_fresh_cut: bool,
    settings: Settings,
    now: Duration,
    idle_ticks: u32,
    /// What the keepers have reported that have ended the job, or their side of a partition.
    verdicts: Vec<Verdict>,
    pub(super) rng: SimRng,
}

impl<C: ComputeProcesses> SimulatedKeepers<C> {
    /// Begins a job with each keeper on a host of its own.
    pub(super) fn new(compute: C, processes: u32, has_folder: bool, rng: SimRng) -> Self {
        let member = |host| Member { host, host_name: format!("host{host}"), ..Member::default() };
        let membership = Membership::of_founders((0..processes.into()).map(member));
        let mut this = Self {
            compute,
            nodes: BTreeMap::new(),
            lanes: BTreeMap::new(),
            running: None,
            last_started: (0..processes.into()).map(MemberId).collect(),
            last_run: Epoch::default(),
            partition: None,
            has_fresh_cut: false,
            settings: Settings { tick: TICK, has_folder, has_launcher: false },
            now: Duration::ZERO,
            idle_ticks: 0,
            verdicts: Vec::new(),
            rng,
        };
        for id in (0..processes.into()).map(MemberId) {
            this.add(Admission::of_founder(id, membership.clone()), member(id.0));
        }
        this
    }

    fn add(&mut self, admission: Admission, member: Member) {
        let (id, (pieces, compute, peers, greeted)) = (admission.id, Default::default());
        let (keeper, born) = (Keeper::new(admission, self.settings), self.now);
        self.nodes.insert(id, Node { keeper, member, born, pieces, compute, peers, greeted });
        self.post(id, Lane::Compute, Event::Tick, None);
    }

    pub(super) fn living(&self) -> Vec<MemberId> {
        self.nodes.keys().copied().collect()
    }

    /// Whether the job would still have a keeper after the loss of any one. One that has been given up, or has yet to join, is of no use.
    pub(super) fn can_lose_a_keeper(&self) -> bool {
        self.verdicts.is_empty()
            && self.last_started.iter().filter(|id| self.nodes.contains_key(id)).count() > 1
    }

    /// Whether the compute processes can take turns.
    pub(super) fn is_running(&self) -> bool {
        let is_whole = |all: &[_]| {
            all.iter().all(|&id| self.is_far(id) == self.is_far(all[0]) && !self.is_frozen(id))
        };
        self.running.as_deref().is_some_and(is_whole)
    }

    /// Takes one step. Once all keepers are gone, this returns how the job has ended.
    pub(super) fn step(&mut self) -> Option<Verdict> {
        if self.nodes.is_empty() {
            // A side of a partition that could not go on has not ended the job, and has only made its own report.
            self.verdicts.sort_by_key(Result::is_ok);
            let verdict = self.verdicts.pop().unwrap_or(Err("every process is lost".into()));
            let reports = self.verdicts.drain(..).filter_map(Result::err);
            reports.for_each(|report| self.compute.announce(format!("error: {report}")));
            return Some(verdict);
        }
        let is_still = self.open_lanes().next().is_none();
        if self.is_running() && (is_still || (self.rng.below(2) == 0 && self.compute.has_work())) {
            self.run_compute();
        } else if !self.deliver_any() {
            if self.idle_ticks >= MOST_IDLE_TICKS {
                return Some(Err("the job's keepers wait for each other for ever".into()));
            }
            self.tick();
        }
        None
    }

    fn open_lanes(&self) -> impl Iterator<Item = (MemberId, Lane)> {
        self.lanes.keys().copied().filter(|&lane| self.is_open(lane))
    }

    /// Delivers one of the events that can arrive, and tells whether there was one.
    fn deliver_any(&mut self) -> bool {
        let open = Vec::from_iter(self.open_lanes());
        if open.is_empty() {
            return false;
        }
        let key = open[self.rng.below(open.len() as u32) as usize];
        let lane = self.lanes.get_mut(&key).expect("it is open");
        let (event, file) = lane.pop_front().expect("no lane is empty");
        if lane.is_empty() {
            self.lanes.remove(&key);
        }
        if let Lane::Messages(from) = key.1 {
            self.nodes.entry(from).and_modify(|sender| _ = sender.greeted.insert(key.0));
        }
        self.handle(key.0, event, file);
        true
    }

    /// Whether this keeper has the first of the running compute processes. A leader that was given up has not.
    fn runs_first(&self, id: MemberId) -> bool {
        self.running.as_ref().is_some_and(|all| all[0] == id)
    }

    fn is_far(&self, id: MemberId) -> bool {
        self.partition.as_ref().is_some_and(|it| it.far.contains(&id))
    }

    fn is_frozen(&self, id: MemberId) -> bool {
        self.is_far(id) && self.partition.as_ref().is_some_and(|it| it.is_frozen)
    }

    fn is_open(&self, (to, lane): (MemberId, Lane)) -> bool {
        let is_near = match lane {
            Lane::Compute => true,
            Lane::Messages(from) | Lane::Piece(from, _) => self.is_far(from) == self.is_far(to),
        };
        is_near && !self.is_frozen(to)
    }

    fn tick(&mut self) {
        (self.now, self.idle_ticks) = (self.now + TICK, self.idle_ticks + 1);
        self.partition.take_if(|it| it.ticks.checked_sub(1).map(|left| it.ticks = left).is_none());
        for id in self.living() {
            if !self.is_frozen(id) {
                self.post(id, Lane::Compute, Event::Tick, None);
            }
        }
    }

    fn run_compute(&mut self) {
        self.idle_ticks = 0;
        let keepers = self.running.clone().expect("they are running");
        for (rank, told) in self.compute.take_turn() {
            let (event, file) = match told {
                ToKeeper::Packed { serial, part, file } => {
                    (Event::Packed { serial, part }, Some(file))
                }
                ToKeeper::Paused(processes) => (Event::Paused(processes), None),
                ToKeeper::CannotPause(cause) => (Event::CannotPause(cause), None),
                ToKeeper::Ending(outcome) => {
                    self.end_compute(keepers[rank], outcome);
                    continue;
                }
            };
            self.post(keepers[rank], Lane::Compute, event, file);
        }
    }

    /// Ends a keeper's compute process, if it has one.
    pub(super) fn end_compute(&mut self, id: MemberId, outcome: Outcome) {
        if self.nodes.get_mut(&id).and_then(|node| node.compute.take()).is_some() {
            self.running.take_if(|all| all.contains(&id));
            self.post(id, Lane::Compute, Event::Ended(outcome), None);
        }
    }

    /// Ends a keeper at once. Of what it has sent, the latest may be lost.
    pub(super) fn kill(&mut self, id: MemberId) {
        for ((_, lane), events) in &mut self.lanes {
            if matches!(lane, Lane::Messages(from) | Lane::Piece(from, _) if *from == id) {
                events.truncate(self.rng.below(events.len() as u32 + 1) as usize);
            }
        }
        self.remove(id);
    }

    fn remove(&mut self, id: MemberId) {
        self.running.take_if(|all| all.contains(&id));
        self.lanes.retain(|&(to, _), events| to != id && !events.is_empty());
        let Some(Node { peers, greeted, .. }) = self.nodes.remove(&id) else { return };
        for peer in peers {
            let lane = (peer, Lane::Messages(id));
            if !greeted.contains(&peer) && !self.is_open(lane) {
                self.lanes.remove(&lane);
            }
            self.post(peer, Lane::Messages(id), Event::Closed(id), None);
        }
    }

    fn post(&mut self, to: MemberId, lane: Lane, event: Event, file: Option<MemoryFile>) {
        if self.nodes.contains_key(&to) {
            self.lanes.entry((to, lane)).or_default().push_back((event, file));
        }
    }

    /// Gives a keeper an event, and does what it decides.
    pub(super) fn handle(&mut self, id: MemberId, event: Event, mut file: Option<MemoryFile>) {
        let node = self.nodes.get_mut(&id).expect("only a living keeper has events");
        for action in node.keeper.handle(self.now - node.born, event) {
            let node = self.nodes.get_mut(&id).expect("departing is the last action");
            match action {
                Action::Send(to, message) => {
                    let is_new = node.peers.insert(to);
                    match self.nodes.get_mut(&to) {
                        Some(receiver) => _ = receiver.peers.insert(id),
                        None if is_new => {
                            self.post(id, Lane::Messages(to), Event::Closed(to), None)
                        }
                        None => {}
                    }
                    self.post(to, Lane::Messages(id), Event::Message(id, message), None);
                }
                Action::Keep(piece) => node.pieces.extend(file.take().map(|file| (piece, file))),
                Action::Discard(piece) => drop(node.pieces.remove(&piece)),
                Action::Transfer(_, piece, to) => {
                    let file = node.pieces[&piece].clone();
                    self.post(to, Lane::Piece(id, piece), Event::Received(piece), Some(file));
                }
                Action::StartCompute(launch) => {
                    let given = launch.pieces.iter().map(|it| (it.part, node.pieces[it].clone()));
                    node.compute = Some((launch.clone(), given.collect()));
                    self.start_if_all_have(launch);
                }
                Action::StopCompute { .. } => self.end_compute(id, Outcome::Stopped),
                Action::ConfirmCut if self.runs_first(id) => {
                    self.has_fresh_cut = true;
                    self.compute.confirm_cut();
                }
                Action::PauseCompute if self.runs_first(id) => self.compute.pause(),
                // A simulation has no owner, and its signals go straight to its compute processes.
                Action::ConfirmCut
                | Action::PauseCompute
                | Action::SaveAndStop
                | Action::Resized(_) => {}
                Action::Spawn(leader) => {
                    let member = self.nodes[&id].member.clone();
                    let admission =
                        self.nodes.get_mut(&leader).map(|it| it.keeper.admit(member.clone()));
                    if let Some(Ok(admission)) = admission {
                        self.add(admission, member);
                    }
                }
                Action::Announce(line) => self.compute.announce(line),
                Action::Depart(departure) => {
                    if let Departure::Concluded(verdict) = departure {
                        self.verdicts.push(verdict);
                    }
                    self.remove(id);
                }
            }
        }
    }

    /// Starts the compute processes of an epoch, if `launch` was the last that they lacked.
    fn start_if_all_have(&mut self, Launch { epoch, keepers, occasion, .. }: Launch) {
        self.last_started.clone_from(&keepers);
        let given = |id| {
            let (launch, given) = self.nodes.get(id)?.compute.as_ref()?;
            (launch.epoch == epoch).then(|| given.clone())
        };
        if let Some(given) = keepers.iter().map(given).collect() {
            assert!(self.running.is_none(), "two epochs of the job run at once");
            assert!(epoch > self.last_run, "an epoch of the job runs after a later one");
            self.last_run = epoch;
            self.compute.start(occasion, given);
            (self.running, self.has_fresh_cut) = (Some(keepers), false);
        }
    }
}

#[cfg(test)]
mod tests;
