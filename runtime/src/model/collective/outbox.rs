//! The order of one PE's insertions, creations, broadcasts and contributions.
//!
//! Messages overtake each other, yet a broadcast must reach the elements inserted before it and not
//! those inserted after. So insertions are acknowledged, and what follows them waits here for that.
//! Creations, and each array's broadcasts, get numbers from PE 0, by which every PE orders them. An
//! insertion says how many of each must have come before it.
//!
//! An item waits only for things that were started before it was queued, on this PE or another.
//! That is why outboxes cannot wait for each other in a cycle.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::collections::hash_map::Entry;

use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};

use crate::model::letter::{Letter, encoded_by_serde};
use crate::model::moving::MoveId;
use crate::model::pe::Pe;
use crate::model::place::address::{CollectionId, Key};
use crate::provider::PeId;
use crate::scheduler::Code;

/// Events that PE 0 numbers.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Sequence {
    Creations,
    Broadcasts(CollectionId),
    /// Numbered among the array's broadcasts. This PE's messages wait until it has its number.
    Fences(CollectionId),
}

type Work = Box<dyn FnOnce(&Pe)>;
type NumberedWork = Box<dyn FnOnce(&Pe, u64)>;

struct Insertion {
    key: Key,
    /// Sends the insertion, which the element's PE must answer with [`Notice::Inserted`]. It is
    /// given one more than the number of this PE's last broadcast to the array.
    send: NumberedWork,
}

/// An event that everything behind it in the queue waits for.
#[derive(Clone, Copy, PartialEq)]
enum Gate {
    /// The collection is created on this PE.
    Creation(CollectionId),
    /// The PE that these elements left has finished what was in its outbox then.
    Move(MoveId),
}

enum Item {
    Insertion(Insertion),
    Numbered(Sequence, NumberedWork),
    Other(Work),
    Gate(Gate),
}

#[derive(Default)]
struct State {
    queue: VecDeque<Item>,
    /// What has asked PE 0 for its number. The queue waits for it.
    asking: Vec<(Sequence, NumberedWork)>,
    /// The gate that the queue has stopped at.
    gate: Option<Gate>,
    /// The moves whose gates have opened before the queue has reached them.
    opened_early: FxHashSet<MoveId>,
    /// For each index, the element that is being inserted and the later insertions of that index.
    /// The later ones are in other arrays, which may be bound to the first one's.
    unacknowledged: FxHashMap<Code, (Key, VecDeque<Insertion>)>,
    unnumbered_creations: usize,
    /// One more than the number of this PE's last creation. Every singleton's creation reads it.
    creations: u64,
    /// One more than the number of this PE's last broadcast, for each array.
    broadcasts: FxHashMap<CollectionId, u64>,
    /// The next number to issue for each sequence. Only PE 0 uses it.
    issued: FxHashMap<Sequence, u64>,
}

impl State {
    fn is_clear(&self) -> bool {
        self.queue.is_empty() && self.unacknowledged.is_empty() && !self.is_held_up()
    }

    fn is_held_up(&self) -> bool {
        self.gate.is_some() || !self.asking.is_empty()
    }

    fn note_number(&mut self, sequence: Sequence, number: u64) {
        match sequence {
            Sequence::Creations => self.creations = self.creations.max(number + 1),
            Sequence::Broadcasts(array) => _ = self.broadcasts.insert(array, number + 1),
            Sequence::Fences(_) => {}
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

    /// The elements that this PE is inserting, and that are not known to be constructed.
    pub(crate) fn unfinished_insertions(&self) -> Vec<Key> {
        let state = self.state.borrow();
        let queued = state.queue.iter().filter_map(|item| match item {
            Item::Insertion(insertion) => Some(insertion.key),
            _ => None,
        });
        let lines = state.unacknowledged.values();
        let lined_up = lines.flat_map(|(sent, later)| later.iter().map(|it| it.key).chain([*sent]));
        queued.chain(lined_up).collect()
    }

    /// Whether [`creations`](Self::creations) does not yet count one that this PE has asked for.
    #[inline]
    pub(crate) fn has_unnumbered_creations(&self) -> bool {
        self.state.borrow().unnumbered_creations > 0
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
        self.push(pe, Item::Gate(Gate::Creation(collection)));
    }

    /// Makes all that follows wait for the [`Notice::Drained`] of a move that has come here.
    pub(crate) fn await_old_host(&self, pe: &Pe, id: MoveId) {
        self.push(pe, Item::Gate(Gate::Move(id)));
    }

    /// Calls `work` once [`creations`](Self::creations) counts all of this PE's.
    #[inline]
    pub(crate) fn after_creations(&self, pe: &Pe, work: impl FnOnce(&Pe) + 'static) {
        let is_known = !self.has_unnumbered_creations() && !self.holds_messages();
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
        if pe.scheduler.id() != crate::provider::ROOT_PE {
            return self.numbered(pe, Sequence::Creations, work);
        }
        self.state.borrow_mut().unnumbered_creations += 1;
        self.ask_for_numbers(pe, Sequence::Creations, Box::new(work));
    }

    /// Has `send` send an insertion, and tells it how many of the array's broadcasts come before the
    /// end of this PE's own.
    pub(crate) fn insertion(&self, pe: &Pe, key: Key, send: impl FnOnce(&Pe, u64) + 'static) {
        self.push(pe, Item::Insertion(Insertion { key, send: Box::new(send) }));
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
                Item::Gate(gate) => self.stop_at(pe, gate),
            }
        }
    }

    fn stop_at(&self, pe: &Pe, gate: Gate) {
        let mut state = self.state.borrow_mut();
        match gate {
            Gate::Creation(id) if pe.directory.collection(id).is_created() => return,
            Gate::Creation(id) => pe.directory.collection(id).hold(Pe::task(|pe| {
                pe.outbox.state.borrow_mut().gate = None;
                pe.outbox.pump(pe);
            })),
            Gate::Move(id) if state.opened_early.remove(&id) => return,
            Gate::Move(_) => {}
        }
        state.gate = Some(gate);
    }

    fn line_up(&self, pe: &Pe, insertion: Insertion) {
        match self.state.borrow_mut().unacknowledged.entry(insertion.key.index) {
            Entry::Occupied(line) => return line.into_mut().1.push_back(insertion),
            Entry::Vacant(first) => _ = first.insert((insertion.key, VecDeque::new())),
        }
        self.start(pe, insertion);
    }

    fn start(&self, pe: &Pe, Insertion { key, send }: Insertion) {
        let sent = self.state.borrow().broadcasts.get(&key.collection).copied();
        send(pe, sent.unwrap_or(0));
    }

    fn acknowledge(&self, pe: &Pe, index: Code) {
        let mut state = self.state.borrow_mut();
        let Entry::Occupied(mut line) = state.unacknowledged.entry(index) else { return };
        let Some(next) = line.get_mut().1.pop_front() else {
            line.remove();
            return;
        };
        line.get_mut().0 = next.key;
        drop(state);
        self.start(pe, next);
    }

    /// One request covers all that is next in line, since PE 0 may be slow to answer.
    fn ask_for_numbers(&self, pe: &Pe, sequence: Sequence, work: NumberedWork) {
        if pe.scheduler.id() == crate::provider::ROOT_PE {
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
        Notice::Wanted(pe.scheduler.id(), wanted).send_first(pe, crate::provider::ROOT_PE);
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
    /// The element of this index that the receiver is inserting has been constructed.
    Inserted(Code),
    /// The sender has finished what was in its outbox when these elements left it. So many of the
    /// job's creations come before that.
    Drained(MoveId, u64),
    Wanted(PeId, Vec<Sequence>),
    Granted(Vec<u64>),
}

impl Letter for Notice {
    fn open(self, pe: &Pe) {
        let outbox = &pe.outbox;
        match self {
            Self::Inserted(index) => outbox.acknowledge(pe, index),
            Self::Drained(id, creations) => {
                let mut state = outbox.state.borrow_mut();
                state.creations = state.creations.max(creations);
                if state.gate.take_if(|gate| *gate == Gate::Move(id)).is_none() {
                    state.opened_early.insert(id);
                }
            }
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
