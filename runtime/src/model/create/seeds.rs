//! Work balancing for singletons that have yet to be constructed, the *seeds*.
//!
//! A seed stays with its creator, which takes the newest first so that a tree of chares needs
//! little memory. PEs are joined as the corners of a hypercube. One that runs out of work says so
//! once to each neighbour, and gets half of that neighbour's seeds as soon as there are some to
//! spare. A job starts as if all had said so.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::buffer::{Task, TaskQueue};
use crate::model::letter::{Letter, encoded_by_serde};
use crate::model::pe::Pe;
use crate::provider::{PeId, Topology};
use crate::scheduler::Priority;

/// One seed in this many is the oldest instead, so that none waits for ever.
const FAIRNESS: u64 = 1 << 16;

/// What becomes of a seed.
#[derive(Clone, Copy, Default)]
pub(super) enum Fate {
    #[default]
    Planted,
    Given(PeId, Gift),
}

/// Goes with each of the seeds that one PE gives another at one time.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Gift {
    from: PeId,
    /// How many it has given that PE, these included.
    given: u64,
}

/// How many seeds have gone each way between two PEs, as one of them sees it.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
struct Traffic {
    given: u64,
    taken: u64,
}

struct Neighbour {
    pe: PeId,
    traffic: Traffic,
    /// The traffic when it last said that it had no work, and when this PE did.
    hungry_at: Traffic,
    asked_at: Traffic,
    /// A gift is used only when whole, so that it can be divided again before any of it runs.
    arriving: Vec<(Priority, Task)>,
    announced: u64,
}

impl Neighbour {
    fn is_hungry(&self) -> bool {
        self.hungry_at.given == self.traffic.given && self.hungry_at.taken >= self.traffic.taken
    }
}

#[derive(Default)]
struct State {
    ranked: BTreeMap<(Priority, u64), Task>,
    added: u64,
    /// The farthest first, since it has the most others to pass seeds on to.
    neighbours: Vec<Neighbour>,
    will_share: bool,
    will_ask: bool,
}

impl State {
    /// Finds the neighbour that a letter names as its sender, or ends the job.
    fn neighbour(&mut self, pe: &Pe, sender: PeId) -> Option<&mut Neighbour> {
        let found = self.neighbours.iter_mut().find(|it| it.pe == sender);
        if found.is_none() {
            pe.scheduler
                .fail(format!("a message about seeds came from {sender}, which is no neighbour"));
        }
        found
    }
}

/// A seed is a task, so that it needs no allocation, and learns its [`Fate`] from here. Each also has a
/// task in the scheduler's queue, which finds nothing if it was given away.
#[derive(Default)]
pub(crate) struct Seeds {
    plain: TaskQueue,
    planted: Cell<u64>,
    fate: Cell<Fate>,
    state: RefCell<State>,
}

#[inline(always)]
fn seed(work: impl FnOnce(&Pe, Fate) + Send + 'static) -> impl FnOnce() + Send + 'static {
    Pe::bind(move |pe| work(pe, pe.seeds.fate.take()))
}

impl Seeds {
    pub(crate) fn new(me: PeId, topology: Topology) -> Self {
        let corners = (0..u32::BITS).rev().map(|axis| me.0 ^ 1 << axis);
        let neighbours = corners.filter(|&pe| pe < topology.pes()).map(|pe| Neighbour {
            pe: PeId(pe),
            traffic: Traffic::default(),
            hungry_at: Traffic::default(),
            asked_at: Traffic::default(),
            arriving: Vec::new(),
            announced: 0,
        });
        let state = RefCell::new(State { neighbours: neighbours.collect(), ..State::default() });
        Self { state, ..Self::default() }
    }

    #[inline(always)]
    pub(super) fn add(
        &self,
        pe: &Pe,
        priority: Priority,
        work: impl FnOnce(&Pe, Fate) + Send + 'static,
    ) {
        if priority == Priority::NORMAL {
            self.plain.push_work(seed(work));
            self.await_planting(pe);
        } else {
            self.add_task(pe, priority, Task::new(seed(work)));
        }
    }

    fn add_task(&self, pe: &Pe, priority: Priority, seed: Task) {
        if priority == Priority::NORMAL {
            self.plain.push_back(seed);
            return self.await_planting(pe);
        }
        let state = &mut *self.state.borrow_mut();
        state.added += 1;
        let key = (priority, state.added);
        state.ranked.insert(key, seed);
        let plant = move |pe: &Pe| {
            let seed = pe.seeds.state.borrow_mut().ranked.remove(&key);
            seed.into_iter().for_each(Task::run);
        };
        pe.scheduler.enqueue_with(priority, Pe::task(plant));
        Self::share_soon(pe, state);
    }

    /// Follows the addition of a plain seed.
    fn await_planting(&self, pe: &Pe) {
        pe.run_on(pe.scheduler.id(), |pe| {
            let Self { plain, planted, .. } = &pe.seeds;
            planted.update(|count| count + 1);
            let is_oldests_turn = planted.get().is_multiple_of(FAIRNESS);
            _ = if is_oldests_turn { plain.run_first() } else { plain.run_last() };
        });
        Self::share_soon(pe, &mut self.state.borrow_mut());
    }

    /// After the running entry, which may make more seeds, and before any of them is planted.
    #[inline]
    fn share_soon(pe: &Pe, state: &mut State) {
        if !state.will_share && state.neighbours.iter().any(Neighbour::is_hungry) {
            state.will_share = true;
            pe.submit(pe.scheduler.id(), |pe| pe.seeds.share(pe));
        }
    }

    /// Every other seed, so that both halves have old and urgent ones. An odd one stays unless the
    /// PE has other work.
    fn take_half(&self, state: &mut State, has_other_work: bool) -> Vec<Task> {
        let (mut half, mut stays) = (Vec::new(), has_other_work);
        let mut sort = |seed| {
            stays = !stays;
            if stays {
                return Some(seed);
            }
            half.push(seed);
            None
        };
        state.ranked = std::mem::take(&mut state.ranked)
            .into_iter()
            .filter_map(|(key, seed)| Some((key, sort(seed)?)))
            .collect();
        self.plain.take_all().into_iter().filter_map(sort).for_each(|it| self.plain.push_back(it));
        half
    }

    fn share(&self, pe: &Pe) {
        let mut state = self.state.borrow_mut();
        state.will_share = false;
        let has_other_work = pe.scheduler.queued() > self.plain.len() + state.ranked.len();
        let mut gifts = Vec::new();
        for place in 0..state.neighbours.len() {
            if state.neighbours[place].is_hungry() {
                let half = self.take_half(&mut state, has_other_work);
                let neighbour = &mut state.neighbours[place];
                neighbour.traffic.given += half.len() as u64;
                gifts.push((neighbour.pe, neighbour.traffic.given, half));
            }
        }
        Self::ask_when_idle(pe, &mut state);
        drop(state);
        for (to, given, half) in gifts {
            for seed in half {
                self.fate.set(Fate::Given(to, Gift { from: pe.scheduler.id(), given }));
                seed.run();
            }
        }
    }

    pub(super) fn accept(
        &self,
        pe: &Pe,
        gift: Gift,
        priority: Priority,
        work: impl FnOnce(&Pe, Fate) + Send + 'static,
    ) {
        self.accept_task(pe, gift, priority, Task::new(seed(work)));
    }

    fn accept_task(&self, pe: &Pe, gift: Gift, priority: Priority, seed: Task) {
        let mut state = self.state.borrow_mut();
        let Some(giver) = state.neighbour(pe, gift.from) else { return };
        giver.arriving.push((priority, seed));
        giver.traffic.taken += 1;
        giver.announced = giver.announced.max(gift.given);
        if giver.traffic.taken == giver.announced {
            let seeds = std::mem::take(&mut giver.arriving);
            Self::ask_when_idle(pe, &mut state);
            drop(state);
            seeds.into_iter().for_each(|(priority, seed)| self.add_task(pe, priority, seed));
        }
    }

    fn ask_when_idle(pe: &Pe, state: &mut State) {
        if state.will_ask || state.neighbours.iter().all(|it| it.asked_at == it.traffic) {
            return;
        }
        state.will_ask = true;
        pe.scheduler.when_idle(Pe::task(|pe| {
            let state = &mut *pe.seeds.state.borrow_mut();
            state.will_ask = false;
            for neighbour in state.neighbours.iter_mut().filter(|it| it.asked_at != it.traffic) {
                neighbour.asked_at = neighbour.traffic;
                Hungry { from: pe.scheduler.id(), traffic: neighbour.traffic }
                    .send_first(pe, neighbour.pe);
            }
        }));
    }

    pub(crate) fn take_leftovers(&self) -> impl Sized + use<> {
        (self.plain.take_all(), self.state.take())
    }
}

/// Says that a PE has no work, which holds until a seed next passes between the two.
#[derive(Serialize, Deserialize)]
pub(crate) struct Hungry {
    from: PeId,
    traffic: Traffic,
}

impl Letter for Hungry {
    fn open(self, pe: &Pe) {
        let mut state = pe.seeds.state.borrow_mut();
        // An older letter may come after a newer one.
        let Some(Neighbour { hungry_at, .. }) = state.neighbour(pe, self.from) else { return };
        hungry_at.given = hungry_at.given.max(self.traffic.taken);
        hungry_at.taken = hungry_at.taken.max(self.traffic.given);
        drop(state);
        pe.seeds.share(pe);
    }

    encoded_by_serde!();
}
