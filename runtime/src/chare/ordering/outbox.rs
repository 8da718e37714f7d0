//! The order of one PE's insertions, creations, broadcasts and contributions.
//!
//! Messages overtake each other, yet a broadcast must reach the elements inserted before it and not
//! those inserted after. So insertions are acknowledged, and what follows them waits here for that.
//! A *gate* holds up all that follows it until something else has happened.
//!
//! An item waits only for things that were started before it was queued, on this PE or another.
//! That is why outboxes cannot wait for each other in a cycle.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::collections::hash_map::Entry;

use charmeuse_memory::Task;
use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};

use crate::chare::address::ids::ChareId;
use crate::integer::next_serial;
use crate::message::{ActiveMessage, Handlers, encoded_by_serde};
use crate::protocol::location::MigrationId;
use crate::scheduler::{PackedIndex, PeLocal, part};
use crate::trim::Trim;

type Work = Box<dyn FnOnce()>;

/// An insertion that this PE has yet to send.
struct QueuedInsertion {
    element: ChareId,
    /// Sends the insertion, which the element's PE must answer with an [`InsertionDone`].
    send: Work,
}

/// Names something that all later items of an outbox wait for.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Gate {
    /// A gate that the outbox has numbered, for [`Outbox::add_gate`].
    Local(u64),
    /// The PE that some elements have left has finished what was in its outbox then.
    Migration(MigrationId),
}

/// Something that waits in an [`Outbox`].
enum Item {
    Insertion(QueuedInsertion),
    Gate(Gate),
    /// Work that waits until all earlier insertions are acknowledged.
    Other(Work),
}

part! {
    /// The part of a PE in which what must not overtake its insertions waits.
    pub(crate) struct Outbox {
        uses();
        queue: RefCell<VecDeque<Item>>,
        /// The gates that have opened and are still in the queue, or have yet to be put there.
        open_gates: RefCell<FxHashSet<Gate>>,
        gates_made: Cell<u64>,
        /// For each index, the element that is being inserted and the later insertions of that index.
        /// The later ones are in other arrays, which may be bound to the first one's.
        unacknowledged: RefCell<FxHashMap<PackedIndex, (ChareId, VecDeque<QueuedInsertion>)>>,
        queued_creations: Cell<usize>,
        /// While this is above 0, ordinary messages queue too. Every call looks at it.
        message_holds: Cell<usize>,
    }
}

impl Outbox {
    pub(crate) fn register(handlers: &mut Handlers) {
        handlers.add::<InsertionDone>();
    }

    #[inline]
    pub(crate) fn is_clear(&self) -> bool {
        self.queue.borrow().is_empty() && self.unacknowledged.borrow().is_empty()
    }

    /// The elements that this PE is inserting, and that are not known to be constructed.
    pub(crate) fn unfinished_insertions(&self) -> Vec<ChareId> {
        let (queue, unacknowledged) = (self.queue.borrow(), self.unacknowledged.borrow());
        let queued = queue.iter().filter_map(|item| match item {
            Item::Insertion(insertion) => Some(insertion.element),
            Item::Gate(_) | Item::Other(_) => None,
        });
        let lined_up = unacknowledged
            .values()
            .flat_map(|(sent, later)| later.iter().map(|it| it.element).chain([*sent]));
        queued.chain(lined_up).collect()
    }

    /// Calls `work` once this PE's earlier insertions are done: at once, if they are.
    #[inline]
    pub(crate) fn after_insertions<P: PeLocal>(&self, part: &P, work: impl FnOnce(&P) + 'static) {
        if self.is_clear() { work(part) } else { self.push(Item::Other(Box::new(P::bind(work)))) }
    }

    /// Has ordinary messages wait until all that is in the outbox now is done, lest their receivers act
    /// ahead of it.
    pub(crate) fn hold_messages(&self) {
        self.message_holds.update(|count| count + 1);
        self.after_insertions(self, |this| this.message_holds.update(|count| count - 1));
    }

    /// Whether ordinary messages must go [after the insertions](Self::after_insertions).
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn holds_messages(&self) -> bool {
        self.message_holds.get() > 0
    }

    /// Has `send` send an ordinary message, once that is allowed.
    pub(crate) fn message<P: PeLocal>(&self, part: &P, send: impl FnOnce(&P) + 'static) {
        if self.holds_messages() { self.after_insertions(part, send) } else { send(part) }
    }

    /// Whether a collection that this PE has created is still in the queue, and so not in its frontier.
    #[inline]
    pub(crate) fn has_queued_creations(&self) -> bool {
        self.queued_creations.get() > 0
    }

    /// Whether a creation may be sent at once.
    #[inline]
    pub(crate) fn is_clear_for_creations(&self) -> bool {
        !self.has_queued_creations() && !self.holds_messages()
    }

    /// Has `send` send a collection's creation, after this PE's earlier insertions.
    pub(crate) fn creation<P: PeLocal>(&self, send: impl FnOnce(&P) + 'static) {
        self.queued_creations.update(|count| count + 1);
        self.after_insertions(self, |this| {
            this.queued_creations.update(|count| count - 1);
            P::with(send);
        });
    }

    /// Has `send` send an insertion.
    pub(crate) fn insertion<P: PeLocal>(&self, element: ChareId, send: impl FnOnce(&P) + 'static) {
        self.push(Item::Insertion(QueuedInsertion { element, send: Box::new(P::bind(send)) }));
    }

    /// Makes all that follows wait until the gate that this returns is [opened](Self::open).
    pub(crate) fn add_gate(&self) -> Gate {
        let gate = Gate::Local(next_serial(&self.gates_made));
        self.wait_at(gate);
        gate
    }

    /// Makes all that follows wait until the task that this returns has run.
    pub(crate) fn wait_for_task(&self) -> Task {
        let gate = self.add_gate();
        Self::task(move |this| this.open(gate))
    }

    /// Makes all that follows wait for `gate`, which may have opened already.
    pub(crate) fn wait_at(&self, gate: Gate) {
        self.push(Item::Gate(gate));
    }

    pub(crate) fn open(&self, gate: Gate) {
        self.open_gates.borrow_mut().insert(gate);
        self.pump();
    }

    fn push(&self, item: Item) {
        self.queue.borrow_mut().push_back(item);
        self.pump();
    }

    fn pop_ready(&self) -> Option<Item> {
        let mut queue = self.queue.borrow_mut();
        let is_ready = match queue.front()? {
            Item::Insertion(_) => true,
            Item::Gate(gate) => self.open_gates.borrow_mut().remove(gate),
            Item::Other(_) => self.unacknowledged.borrow().is_empty(),
        };
        if is_ready { queue.pop_front() } else { None }
    }

    fn pump(&self) {
        while let Some(item) = self.pop_ready() {
            match item {
                Item::Insertion(insertion) => self.line_up(insertion),
                Item::Gate(_) => {}
                Item::Other(work) => work(),
            }
        }
    }

    fn line_up(&self, insertion: QueuedInsertion) {
        match self.unacknowledged.borrow_mut().entry(insertion.element.index) {
            Entry::Occupied(line) => return line.into_mut().1.push_back(insertion),
            Entry::Vacant(first) => _ = first.insert((insertion.element, VecDeque::new())),
        }
        (insertion.send)();
    }

    /// Ends the insertion at `index`, and returns the next of that index.
    fn acknowledge(&self, index: PackedIndex) -> Option<QueuedInsertion> {
        let mut unacknowledged = self.unacknowledged.borrow_mut();
        let Entry::Occupied(mut line) = unacknowledged.entry(index) else { return None };
        let next = line.get_mut().1.pop_front();
        match &next {
            Some(next) => line.get_mut().0 = next.element,
            None => _ = line.remove(),
        }
        next
    }

    pub(crate) fn trim(&self) {
        self.queue.borrow_mut().trim();
        self.open_gates.borrow_mut().trim();
        self.unacknowledged.borrow_mut().trim();
    }
}

/// Tells a PE that the element which it is inserting at this index has been constructed.
#[derive(Serialize, Deserialize)]
pub(crate) struct InsertionDone(pub(crate) PackedIndex);

impl ActiveMessage for InsertionDone {
    type Handler = Outbox;
    const IS_SYSTEM: bool = true;

    fn handle(self, outbox: &Outbox) {
        outbox.acknowledge(self.0).into_iter().for_each(|next| (next.send)());
        outbox.pump();
    }

    encoded_by_serde!();
}
