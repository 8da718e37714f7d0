//! The order of one PE's insertions, creations, broadcasts and contributions.
//!
//! Messages overtake each other, yet a broadcast must reach the elements inserted before it and not
//! those inserted after. So insertions are acknowledged, and what follows them waits here for that.
//! Creations, and each array's broadcasts, get numbers from PE 0, by which every PE orders them. An
//! insertion says how many of each must have come before it.

use std::cell::{Cell, RefCell};
use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, VecDeque};

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::fence::Fence;
use super::wave::{self, WaveId};
use crate::model::letter::{Letter, encoded_by_serde};
use crate::model::pe::Pe;
use crate::model::place::address::{CollectionId, Key};
use crate::provider::PeId;
use crate::scheduler::Code;

/// Events that PE 0 numbers.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Sequence {
    Creations,
    Broadcasts(CollectionId),
    /// Numbered among the broadcasts, but no insertion waits for one.
    Fences(CollectionId),
}

type Work = Box<dyn FnOnce(&Pe)>;
type NumberedWork = Box<dyn FnOnce(&Pe, u64)>;

struct Insertion {
    key: Key,
    /// How many of the array's broadcasts come before it, unless that is all that this PE knows of.
    broadcasts: Option<u64>,
    /// Is told that count. The element's PE must answer with [`Notice::Inserted`].
    send: NumberedWork,
}

enum Item {
    Insertion(Insertion),
    Numbered(Sequence, NumberedWork),
    Other(Work),
    /// Holds up the queue until this collection has been created here.
    Gate(CollectionId),
}

#[derive(Default)]
struct State {
    queue: VecDeque<Item>,
    /// What has asked PE 0 for its number. The queue waits for it.
    asking: Vec<(Sequence, NumberedWork)>,
    is_at_gate: bool,
    /// The indices being inserted, each with the later insertions of that index. Those are in other
    /// arrays, which may be bound to the first.
    unacknowledged: FxHashMap<Code, VecDeque<Insertion>>,
    /// How many insertions are unfinished, by array and broadcasts before them, if that is fixed.
    unfinished: BTreeMap<(CollectionId, Option<u64>), usize>,
    fences: Vec<(Fence, WaveId)>,
    unnumbered_creations: usize,
    /// One more than the last number that this PE got. Every singleton's creation reads the first.
    creations: u64,
    counts: FxHashMap<Sequence, u64>,
    /// On PE 0, than the last that any got.
    issued: FxHashMap<Sequence, u64>,
}

impl State {
    fn is_clear(&self) -> bool {
        self.queue.is_empty() && self.unacknowledged.is_empty() && !self.is_held_up()
    }

    fn is_held_up(&self) -> bool {
        self.is_at_gate || !self.asking.is_empty()
    }

    fn count(&self, sequence: Sequence) -> u64 {
        self.counts.get(&sequence).copied().unwrap_or(0)
    }

    fn note_number(&mut self, sequence: Sequence, number: u64) {
        match sequence {
            Sequence::Creations => self.creations = number + 1,
            _ => _ = self.counts.insert(sequence, number + 1),
        }
    }

    fn issue(&mut self, sequence: Sequence) -> u64 {
        let sequence = match sequence {
            Sequence::Fences(array) => Sequence::Broadcasts(array),
            _ => sequence,
        };
        let count = self.issued.entry(sequence).or_default();
        std::mem::replace(count, *count + 1)
    }

    fn pop_ready(&mut self) -> Option<Item> {
        let may_go =
            matches!(self.queue.front()?, Item::Insertion(_)) || self.unacknowledged.is_empty();
        if may_go && !self.is_held_up() { self.queue.pop_front() } else { None }
    }

    fn begin(&mut self, array: CollectionId, broadcasts: Option<u64>) {
        *self.unfinished.entry((array, broadcasts)).or_default() += 1;
    }

    fn finish(&mut self, array: CollectionId, broadcasts: Option<u64>) {
        match self.unfinished.get_mut(&(array, broadcasts)) {
            Some(count @ 2..) => *count -= 1,
            _ => _ = self.unfinished.remove(&(array, broadcasts)),
        }
    }

    /// Whether no unfinished insertion is, or could yet be, before `fence`. Later ones wait for it.
    fn is_past(&self, Fence { array, number }: Fence) -> bool {
        let first = (self.count(Sequence::Broadcasts(array)) > number).then_some(0);
        self.unfinished.range((array, first)..=(array, Some(number))).next().is_none()
    }
}

#[derive(Default)]
pub(crate) struct Outbox {
    state: RefCell<State>,
    /// Every call looks at this.
    unnumbered_fences: Cell<usize>,
}

impl Outbox {
    pub(crate) fn is_clear(&self) -> bool {
        self.state.borrow().is_clear()
    }

    /// How many creations come before what this PE sends next.
    #[inline]
    pub(crate) fn creations(&self, pe: &Pe) -> u64 {
        self.state.borrow().creations.max(pe.directory.creations.count())
    }

    /// Calls `work` once this PE's earlier insertions are done: at once, if they are.
    #[inline]
    pub(crate) fn after_insertions(&self, pe: &Pe, work: impl FnOnce(&Pe) + 'static) {
        if self.is_clear() { work(pe) } else { self.push(pe, Item::Other(Box::new(work))) }
    }

    /// Whether messages must go [after the insertions](Self::after_insertions), lest their
    /// receivers broadcast ahead of a fence that this PE is putting up.
    #[inline(always)]
    pub(crate) fn holds_messages(&self) -> bool {
        self.unnumbered_fences.get() > 0
    }

    /// Has `send` send a message, once that is allowed.
    pub(crate) fn message(&self, pe: &Pe, send: impl FnOnce(&Pe) + 'static) {
        if self.holds_messages() { self.after_insertions(pe, send) } else { send(pe) }
    }

    /// Makes all that follows wait until `collection` has been created on this PE.
    pub(crate) fn await_creation(&self, pe: &Pe, collection: CollectionId) {
        self.push(pe, Item::Gate(collection));
    }

    /// Calls `work` once [`creations`](Self::creations) counts all of this PE's.
    #[inline]
    pub(crate) fn after_creations(&self, pe: &Pe, work: impl FnOnce(&Pe) + 'static) {
        let is_known = self.state.borrow().unnumbered_creations == 0 && !self.holds_messages();
        if is_known { work(pe) } else { self.push(pe, Item::Other(Box::new(work))) }
    }

    /// Gives `work` the next number of `sequence`, after this PE's earlier insertions.
    pub(crate) fn numbered(
        &self,
        pe: &Pe,
        sequence: Sequence,
        work: impl FnOnce(&Pe, u64) + 'static,
    ) {
        self.state.borrow_mut().unnumbered_creations +=
            usize::from(sequence == Sequence::Creations);
        self.unnumbered_fences
            .update(|count| count + usize::from(matches!(sequence, Sequence::Fences(_))));
        self.push(pe, Item::Numbered(sequence, Box::new(work)));
    }

    /// Numbers a creation that needs no earlier insertion. PE 0 does not make it wait for those,
    /// so that what the main chare's constructor creates is numbered when that returns.
    pub(crate) fn creation(&self, pe: &Pe, work: impl FnOnce(&Pe, u64) + 'static) {
        if pe.scheduler.id() != PeId::ROOT {
            return self.numbered(pe, Sequence::Creations, work);
        }
        self.state.borrow_mut().unnumbered_creations += 1;
        self.ask_for_numbers(pe, Sequence::Creations, Box::new(work));
    }

    /// Has `send` send an insertion, and tells it how many of the array's broadcasts come first.
    pub(crate) fn insertion(&self, pe: &Pe, key: Key, send: impl FnOnce(&Pe, u64) + 'static) {
        self.state.borrow_mut().begin(key.collection, None);
        self.push(pe, Item::Insertion(Insertion { key, broadcasts: None, send: Box::new(send) }));
    }

    /// The same for an element that a new array begins with, and so before all broadcasts.
    pub(crate) fn first_insertion(&self, pe: &Pe, key: Key, send: impl FnOnce(&Pe, u64) + 'static) {
        self.state.borrow_mut().begin(key.collection, Some(0));
        self.line_up(pe, Insertion { key, broadcasts: Some(0), send: Box::new(send) });
    }

    pub(super) fn answer_when_past(&self, pe: &Pe, fence: Fence, wave: WaveId) {
        self.state.borrow_mut().fences.push((fence, wave));
        self.pump(pe);
    }

    fn push(&self, pe: &Pe, item: Item) {
        self.state.borrow_mut().queue.push_back(item);
        self.pump(pe);
    }

    fn pump(&self, pe: &Pe) {
        let next = || self.state.borrow_mut().pop_ready();
        while let Some(item) = next() {
            match item {
                Item::Insertion(insertion) => self.line_up(pe, insertion),
                Item::Numbered(sequence, work) => self.ask_for_numbers(pe, sequence, work),
                Item::Other(work) => work(pe),
                Item::Gate(collection) => self.stop_at_gate(pe, collection),
            }
        }
        let next = || {
            let mut state = self.state.borrow_mut();
            let place = state.fences.iter().position(|&(fence, _)| state.is_past(fence))?;
            Some(state.fences.swap_remove(place).1)
        };
        std::iter::from_fn(next).for_each(|wave| wave::answer::<Fence>(pe, wave, ()));
    }

    fn stop_at_gate(&self, pe: &Pe, collection: CollectionId) {
        let collection = pe.directory.collection(collection);
        if !collection.is_created() {
            self.state.borrow_mut().is_at_gate = true;
            collection.hold(Pe::task(|pe| {
                pe.outbox.state.borrow_mut().is_at_gate = false;
                pe.outbox.pump(pe);
            }));
        }
    }

    fn line_up(&self, pe: &Pe, insertion: Insertion) {
        match self.state.borrow_mut().unacknowledged.entry(insertion.key.index) {
            Entry::Occupied(later) => return later.into_mut().push_back(insertion),
            Entry::Vacant(first) => _ = first.insert(VecDeque::new()),
        }
        self.start(pe, insertion);
    }

    fn start(&self, pe: &Pe, Insertion { key, broadcasts, send }: Insertion) {
        let (array, mut state) = (key.collection, self.state.borrow_mut());
        let received = pe.directory.collection(array).broadcasts.count();
        let count = broadcasts.unwrap_or(state.count(Sequence::Broadcasts(array)).max(received));
        state.finish(array, broadcasts);
        state.begin(array, Some(count));
        drop(state);
        send(pe, count);
    }

    fn acknowledge(&self, pe: &Pe, key: Key, broadcasts: u64) {
        let mut state = self.state.borrow_mut();
        state.finish(key.collection, Some(broadcasts));
        let Some(next) = state.unacknowledged.get_mut(&key.index).and_then(VecDeque::pop_front)
        else {
            state.unacknowledged.remove(&key.index);
            return;
        };
        drop(state);
        self.start(pe, next);
    }

    /// One request covers all that is next in line, since PE 0 may be slow to answer.
    fn ask_for_numbers(&self, pe: &Pe, sequence: Sequence, work: NumberedWork) {
        if pe.scheduler.id() == PeId::ROOT {
            let number = self.state.borrow_mut().issue(sequence);
            return self.give_number(pe, sequence, work, number);
        }
        let State { queue, asking, .. } = &mut *self.state.borrow_mut();
        asking.push((sequence, work));
        let run = queue.iter().take_while(|item| matches!(item, Item::Numbered(..))).count();
        for item in queue.drain(..run) {
            if let Item::Numbered(sequence, work) = item {
                asking.push((sequence, work));
            }
        }
        let wanted = asking.iter().map(|(sequence, _)| *sequence).collect();
        Notice::Wanted(pe.scheduler.id(), wanted).send_first(pe, PeId::ROOT);
    }

    fn give_number(&self, pe: &Pe, sequence: Sequence, work: NumberedWork, number: u64) {
        let mut state = self.state.borrow_mut();
        state.note_number(sequence, number);
        state.unnumbered_creations -= usize::from(sequence == Sequence::Creations);
        drop(state);
        self.unnumbered_fences
            .update(|count| count - usize::from(matches!(sequence, Sequence::Fences(_))));
        work(pe, number);
    }

    pub(crate) fn take_leftovers(&self) -> impl Sized + use<> {
        self.state.take()
    }
}

/// What outboxes tell each other.
#[derive(Serialize, Deserialize)]
pub(crate) enum Notice {
    /// With the broadcasts that came before it.
    Inserted(Key, u64),
    Wanted(PeId, Vec<Sequence>),
    Granted(Vec<u64>),
}

impl Letter for Notice {
    fn open(self, pe: &Pe) {
        let outbox = &pe.outbox;
        match self {
            Self::Inserted(key, broadcasts) => outbox.acknowledge(pe, key, broadcasts),
            Self::Wanted(by, wanted) => {
                let issue = |sequence| outbox.state.borrow_mut().issue(sequence);
                Self::Granted(wanted.into_iter().map(issue).collect()).send_first(pe, by);
            }
            Self::Granted(numbers) => {
                let asking = std::mem::take(&mut outbox.state.borrow_mut().asking);
                for ((sequence, work), number) in asking.into_iter().zip(numbers) {
                    outbox.give_number(pe, sequence, work, number);
                }
            }
        }
        outbox.pump(pe);
    }

    encoded_by_serde!();
}
