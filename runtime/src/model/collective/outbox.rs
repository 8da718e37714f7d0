//! The order of one PE's insertions, creations, broadcasts and contributions.
//!
//! Messages overtake each other, yet a broadcast must reach the elements inserted before it and not
//! those inserted after. So insertions are acknowledged, and what follows them waits here for that.
//! Creations, and each array's broadcasts, get numbers from PE 0, by which every PE orders them. An
//! insertion says how many of each must have come before it.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::reduction;
use super::wave::{self, Question, WaveId};
use crate::model::chare::Chare;
use crate::model::letter::{Letter, encoded_by_serde};
use crate::model::pe::Pe;
use crate::model::place::address::{CollectionId, JobId};
use crate::provider::PeId;
use crate::scheduler::Code;

/// Events that PE 0 numbers.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Sequence {
    Creations,
    Broadcasts(CollectionId),
}

type Work = Box<dyn FnOnce(&Pe)>;
type NumberedWork = Box<dyn FnOnce(&Pe, u64)>;

enum Item {
    Insertion(Code, Work),
    Numbered(Sequence, NumberedWork),
    Other(Work),
    DoneInserting(CollectionId),
}

/// What holds up the whole queue.
#[derive(Default)]
enum Awaiting {
    #[default]
    Nothing,
    Numbers(Vec<(Sequence, NumberedWork)>),
    AllInsertions,
}

#[derive(Default)]
struct State {
    queue: VecDeque<Item>,
    awaiting: Awaiting,
    /// The indices being inserted, each with the later insertions of that index. Those are in other
    /// arrays, which may be bound to the first.
    unacknowledged: FxHashMap<Code, VecDeque<Work>>,
    unnumbered_creations: usize,
    /// One more than the last number that this PE got. On PE 0, than the last that any got.
    counts: FxHashMap<Sequence, u64>,
    /// The waves that wait for this PE's insertions.
    asked: Vec<WaveId>,
}

impl State {
    fn is_clear(&self) -> bool {
        self.queue.is_empty()
            && self.unacknowledged.is_empty()
            && matches!(self.awaiting, Awaiting::Nothing)
    }

    fn next_number(&mut self, sequence: Sequence) -> u64 {
        let count = self.counts.entry(sequence).or_default();
        std::mem::replace(count, *count + 1)
    }

    fn pop_ready(&mut self) -> Option<Item> {
        let is_free = matches!(self.awaiting, Awaiting::Nothing)
            && (self.unacknowledged.is_empty()
                || matches!(self.queue.front()?, Item::Insertion(..)));
        if is_free { self.queue.pop_front() } else { None }
    }
}

#[derive(Default)]
pub(crate) struct Outbox(RefCell<State>);

impl Outbox {
    /// How many of `sequence` come before what this PE sends next, as far as it has sent them.
    pub(crate) fn count(&self, sequence: Sequence) -> u64 {
        self.0.borrow().counts.get(&sequence).copied().unwrap_or(0)
    }

    /// How many creations come before what this PE creates next.
    #[inline]
    pub(crate) fn creations(&self, pe: &Pe) -> u64 {
        self.count(Sequence::Creations).max(pe.directory.creations.count())
    }

    /// Calls `work` once this PE's earlier insertions are done: at once, if they are.
    #[inline]
    pub(crate) fn after_insertions(&self, pe: &Pe, work: impl FnOnce(&Pe) + 'static) {
        if self.0.borrow().is_clear() {
            work(pe)
        } else {
            self.push(pe, Item::Other(Box::new(work)))
        }
    }

    /// Calls `work` once [`creations`](Self::creations) counts all of this PE's.
    #[inline]
    pub(crate) fn after_creations(&self, pe: &Pe, work: impl FnOnce(&Pe) + 'static) {
        let is_known = self.0.borrow().unnumbered_creations == 0;
        if is_known { work(pe) } else { self.push(pe, Item::Other(Box::new(work))) }
    }

    /// Gives `work` the next number of `sequence`, after this PE's earlier insertions.
    pub(crate) fn numbered(
        &self,
        pe: &Pe,
        sequence: Sequence,
        work: impl FnOnce(&Pe, u64) + 'static,
    ) {
        self.0.borrow_mut().unnumbered_creations += usize::from(sequence == Sequence::Creations);
        self.push(pe, Item::Numbered(sequence, Box::new(work)));
    }

    /// Numbers a creation that needs no earlier insertion. PE 0 does not make it wait for those,
    /// so that what the main chare's constructor creates is numbered when that returns.
    pub(crate) fn creation(&self, pe: &Pe, work: impl FnOnce(&Pe, u64) + 'static) {
        if pe.scheduler.id() == PeId::ROOT && self.0.borrow().unnumbered_creations == 0 {
            let number = self.0.borrow_mut().next_number(Sequence::Creations);
            return work(pe, number);
        }
        self.numbered(pe, Sequence::Creations, work);
    }

    /// Has `work` send an insertion, whose element's PE must then send [`Notice::Inserted`].
    pub(crate) fn insertion(&self, pe: &Pe, index: Code, work: impl FnOnce(&Pe) + 'static) {
        self.push(pe, Item::Insertion(index, Box::new(work)));
    }

    fn push(&self, pe: &Pe, item: Item) {
        self.0.borrow_mut().queue.push_back(item);
        self.pump(pe);
    }

    fn pump(&self, pe: &Pe) {
        loop {
            let Some(item) = self.0.borrow_mut().pop_ready() else { break };
            match item {
                Item::Insertion(index, work) => self.start_insertion(pe, index, work),
                Item::Numbered(sequence, work) => self.ask_for_numbers(pe, sequence, work),
                Item::Other(work) => work(pe),
                Item::DoneInserting(array) => {
                    self.0.borrow_mut().awaiting = Awaiting::AllInsertions;
                    let question = InsertionsDone { array, caller: pe.scheduler.id() };
                    Notice::DoneInserting(question).send_first(pe, PeId::ROOT);
                }
            }
        }
        let mut state = self.0.borrow_mut();
        if state.is_clear() || matches!(state.awaiting, Awaiting::AllInsertions) {
            let asked = std::mem::take(&mut state.asked);
            drop(state);
            asked.into_iter().for_each(|id| wave::answer::<InsertionsDone>(pe, id, ()));
        }
    }

    fn start_insertion(&self, pe: &Pe, index: Code, work: Work) {
        match self.0.borrow_mut().unacknowledged.entry(index) {
            Entry::Occupied(later) => return later.into_mut().push_back(work),
            Entry::Vacant(first) => _ = first.insert(VecDeque::new()),
        }
        work(pe);
    }

    fn acknowledge(&self, pe: &Pe, index: Code) {
        let mut state = self.0.borrow_mut();
        let Some(next) = state.unacknowledged.get_mut(&index).and_then(VecDeque::pop_front) else {
            state.unacknowledged.remove(&index);
            return;
        };
        drop(state);
        next(pe);
    }

    /// One request covers all that is next in line, since PE 0 may be slow to answer.
    fn ask_for_numbers(&self, pe: &Pe, sequence: Sequence, work: NumberedWork) {
        if pe.scheduler.id() == PeId::ROOT {
            let number = self.0.borrow_mut().next_number(sequence);
            return self.give_number(pe, sequence, work, number);
        }
        let (mut state, mut waiting) = (self.0.borrow_mut(), vec![(sequence, work)]);
        let run = state.queue.iter().take_while(|item| matches!(item, Item::Numbered(..))).count();
        for item in state.queue.drain(..run) {
            if let Item::Numbered(sequence, work) = item {
                waiting.push((sequence, work));
            }
        }
        let wanted = waiting.iter().map(|(sequence, _)| *sequence).collect();
        state.awaiting = Awaiting::Numbers(waiting);
        drop(state);
        Notice::Wanted(pe.scheduler.id(), wanted).send_first(pe, PeId::ROOT);
    }

    fn give_number(&self, pe: &Pe, sequence: Sequence, work: NumberedWork, number: u64) {
        let mut state = self.0.borrow_mut();
        state.counts.insert(sequence, number + 1);
        state.unnumbered_creations -= usize::from(sequence == Sequence::Creations);
        drop(state);
        work(pe, number);
    }

    pub(crate) fn take_leftovers(&self) -> impl Sized + use<> {
        self.0.take()
    }
}

/// What outboxes tell each other.
#[derive(Serialize, Deserialize)]
pub(crate) enum Notice {
    Inserted(Code),
    Wanted(PeId, Vec<Sequence>),
    /// Ends the receiver's wait, with the numbers that it wanted, if any.
    Granted(Vec<u64>),
    DoneInserting(InsertionsDone),
}

impl Letter for Notice {
    fn open(self, pe: &Pe) {
        let outbox = &pe.outbox;
        match self {
            Self::Inserted(index) => outbox.acknowledge(pe, index),
            Self::Wanted(by, wanted) => {
                let number = |sequence| outbox.0.borrow_mut().next_number(sequence);
                Self::Granted(wanted.into_iter().map(number).collect()).send_first(pe, by);
            }
            Self::Granted(numbers) => {
                let awaited = std::mem::take(&mut outbox.0.borrow_mut().awaiting);
                if let Awaiting::Numbers(waiting) = awaited {
                    for ((sequence, work), number) in waiting.into_iter().zip(numbers) {
                        outbox.give_number(pe, sequence, work, number);
                    }
                }
            }
            Self::DoneInserting(question) => wave::start(pe, question),
        }
        outbox.pump(pe);
    }

    encoded_by_serde!();
}

#[track_caller]
pub(crate) fn done_inserting<C: Chare>(job: JobId, array: CollectionId) {
    Pe::with(|pe| {
        pe.check_job(job, C::NAME);
        pe.outbox.push(pe, Item::DoneInserting(array));
    });
}

/// Lets an array's reductions go ahead, and its caller too once every PE's insertions are done.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct InsertionsDone {
    array: CollectionId,
    caller: PeId,
}

impl Question for InsertionsDone {
    type Answer = ();
    const IS_WORK: bool = true;

    fn ask(self, pe: &Pe, wave: WaveId) {
        reduction::allow(pe, &pe.directory.collection(self.array));
        pe.outbox.0.borrow_mut().asked.push(wave);
        pe.outbox.pump(pe);
    }

    fn merge((): &mut (), (): ()) {}

    fn conclude(self, pe: &Pe, (): ()) {
        Notice::Granted(Vec::new()).send_first(pe, self.caller);
    }
}
