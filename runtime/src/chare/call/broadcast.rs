//! [`Broadcasts`]: calling an entry of every member of a collection.
//!
//! A group's members are fixed, so its broadcasts need no order. An array's come
//! [in one order](crate::protocol::broadcast) on every PE, and are [replayed](crate::protocol::replay) to the
//! elements that miss them on their way.
//!
//! `done_inserting` takes a place in that order too, as a *fence*. Nothing waits for a fence to end, so it cannot
//! be part of a deadlock.
//!
//! ```text
//! caller --the fence, as a broadcast--> each PE: keep the broadcasts from here on
//! caller --Fence--> each PE --answer--> caller: my earlier insertions are acknowledged
//! caller --Fence, as a header--> each PE: let the kept broadcasts go
//! ```

use std::cell::Cell;
use std::ops::Range;
use std::rc::Rc;

use charmeuse_memory::Task;
use charmeuse_net::PeId;
use serde::{Deserialize, Serialize};

use super::members::{DueBroadcast, MemberCalls};
use crate::chare::address::ids::{ChareId, CollectionId};
use crate::chare::address::target::JobId;
use crate::chare::entry::any_message::AnyMessage;
use crate::chare::object::collection::{Collection, CollectionState, PerCollection, StatefulPart};
use crate::chare::object::directory::Directory;
use crate::chare::object::dormant;
use crate::chare::object::traits::Kind;
use crate::chare::ordering::creations::Creations;
use crate::chare::ordering::outbox::Outbox;
use crate::chare::ordering::tree_broadcast::{Broadcast, broadcast};
use crate::chare::ordering::tree_query::{Query, QueryId, QueryMessage, TreeQueries};
use crate::chare::reduction::collection::Reductions;
use crate::matching::{Body, Header};
use crate::message::{ActiveMessage, Handlers, Messenger, Options, Stamped, encoded_by_serde};
use crate::protocol::broadcast::{BroadcastId, DeliveryQueue, Sequencer};
use crate::protocol::creation::Frontier;
use crate::protocol::reduction::Checksum;
use crate::protocol::replay::ReplayLog;
use crate::scheduler::{EventCount, PeLocal, Priority, Scheduler, part};
use crate::world::Reach;

/// A broadcast that has come to a PE. One without a message is a fence.
type Arrived = (CallMembers, Option<AnyMessage>);

/// Whether a broadcast is a fence or urgent, and so must not wait for the plain ones before it to run.
fn is_pressing((header, message): &Arrived) -> bool {
    message.is_none() || header.is_urgent()
}

/// One PE's state for the broadcasts of one collection. A group only counts those that are sent and delivered.
#[derive(Default)]
pub(crate) struct CollectionBroadcasts {
    sequencer: Sequencer,
    queue: DeliveryQueue<Arrived>,
    /// A system task that will deliver the queue's next broadcast has been queued, or waits for a creation.
    is_due: bool,
    /// How many tasks of [`Broadcasts::await_turn`] are queued. No plain broadcast may run before the last of them.
    turns_awaited: usize,
    /// How many in the queue are [pressing](is_pressing).
    pressing: usize,
    /// The broadcasts that are kept, each with its sender.
    log: ReplayLog<(PeId, DueBroadcast)>,
    delivered: EventCount,
    fences: EventCount,
    /// How many broadcasts this PE has sent, and how many of those it has delivered.
    sent: u64,
    own_delivered: EventCount,
    /// How many broadcasts of any sender had been delivered here with this PE's latest own one.
    after_own: u64,
}

impl CollectionBroadcasts {
    /// Whether something waits for the queue to go on that urgent calls must not hold off: a fence or an urgent
    /// broadcast in it, or a task of the runtime's, such as an insertion or an element that has moved here.
    fn holds_others_up(&self) -> bool {
        self.pressing > 0
            || self.delivered.unawaited().is_none()
            || self.own_delivered.unawaited().is_none()
    }
}

impl CollectionState for CollectionBroadcasts {
    const PART: StatefulPart = StatefulPart::Broadcasts;

    fn pack(&self) -> Option<Vec<u8>> {
        let counts = [
            self.delivered.unawaited()?,
            self.fences.unawaited()?,
            self.own_delivered.unawaited()?,
        ];
        let is_at_rest =
            self.queue.is_empty() && self.turns_awaited == 0 && !self.log.is_recording();
        is_at_rest.then(|| dormant::pack(&(&self.sequencer, counts, self.sent, self.after_own)))
    }

    fn unpack(bytes: &[u8]) -> Self {
        let (sequencer, counts, sent, after_own): (_, [u64; 3], _, _) = dormant::unpack(bytes);
        let [delivered, fences, own_delivered] = counts.map(EventCount::from);
        let queue = DeliveryQueue::after(delivered.get());
        Self {
            sequencer,
            queue,
            delivered,
            fences,
            sent,
            own_delivered,
            after_own,
            ..Self::default()
        }
    }
}

part! {
    /// The part of a PE that sends broadcasts, and decides when each is delivered.
    pub(crate) struct Broadcasts {
        uses(
            scheduler: Scheduler, messenger: Messenger, directory: Directory, queries: TreeQueries,
            creations: Creations, outbox: Outbox, reductions: Reductions, members: MemberCalls,
        );
        pub(crate) states: PerCollection<CollectionBroadcasts>,
        /// How many of this PE's own fences it has yet to deliver, and the array of the last one.
        pending_fences: Cell<(usize, CollectionId)>,
    }
}

impl Broadcasts {
    pub(crate) fn register(handlers: &mut Handlers) {
        handlers.add::<Broadcast<CallMembers, AnyMessage>>();
        handlers.add::<Broadcast<CallMembers>>();
        handlers.add::<NumberRequest>();
        handlers.add::<Broadcast<BroadcastNumber>>();
        handlers.add::<QueryMessage<Fence>>();
        handlers.add::<Broadcast<Fence>>();
    }

    /// Calls an entry of every member of a collection.
    pub(crate) fn send(
        &self,
        job: JobId,
        collection: CollectionId,
        options: Options,
        mut message: AnyMessage,
    ) {
        let entry = message.entry;
        job.check(&self.scheduler.world, entry.info.chare);
        let target = self.directory.collection(collection);
        if !entry.may_be_called(&self.directory, &target) {
            return;
        }
        let options = message.options_for_send(&self.scheduler, options);
        let options = (!options.is_plain()).then(|| Box::new(Stamped(options)));
        if entry.kind == Kind::Array {
            return self.send_ordered(target, options, message);
        }
        self.states.of(&target).sent += 1;

        self.outbox.after_insertions(self, move |this| {
            let header =
                CallMembers { collection, order: None, after: this.creations.frontier(), options };
            broadcast(&this.messenger, entry.kind.reach(), header, message);
        });
    }

    fn send_ordered<B: Body>(&self, array: Rc<Collection>, options: Option<Box<Stamped>>, body: B)
    where
        CallMembers: Header<B>,
    {
        let id = BroadcastId { sender: self.scheduler.me(), serial: self.states.of(&array).sent };
        self.states.of(&array).sent += 1;
        self.outbox.after_insertions(self, move |this| {
            let order = Some((id, this.request_number(&array, id, true)));
            let header = CallMembers {
                collection: array.id,
                order,
                after: this.creations.frontier(),
                options,
            };
            broadcast(&this.messenger, Reach::Pes, header, body);
        });
    }

    /// Asks an array's sequencer for a number. If this PE is that and `can_attach` it, it may be returned.
    fn request_number(&self, array: &Collection, id: BroadcastId, can_attach: bool) -> Option<u64> {
        let request = NumberRequest(array.id, id);
        match array.layout.get().map(|layout| layout.sequencer(array.id)) {
            Some(sequencer) if sequencer == self.scheduler.me() => {
                return self.assign_numbers(array, id, can_attach);
            }
            Some(sequencer) => self.messenger.send_urgent(sequencer, request),

            None => {
                let retry = Self::task(move |this| {
                    _ = this.request_number(&this.directory.collection(request.0), id, false)
                });
                array.when_created(&self.scheduler, retry);
            }
        }
        None
    }

    fn assign_numbers(&self, array: &Collection, id: BroadcastId, can_attach: bool) -> Option<u64> {
        let mut assigned = self.states.of(array).sequencer.on_request(id).into_iter();
        let attached = can_attach.then(|| assigned.next()).flatten();
        for (id, number) in assigned {
            let assigned = BroadcastNumber { array: array.id, id, number };
            broadcast(&self.messenger, Reach::Pes, assigned, ());
        }
        attached.map(|(_, number)| number)
    }

    /// Makes all that follows in the outbox wait until this PE has delivered its own broadcasts to `array`.
    pub(crate) fn wait_for_own(&self, array: &Collection) {
        let sent = self.states.of(array).sent;
        if self.states.of(array).own_delivered.get() < sent {
            let open = self.outbox.wait_for_task();
            self.states.of(array).own_delivered.after(&self.scheduler, sent, open);
            self.reconsider(array);
        }
    }

    /// The array of this PE's last fence, if that has yet to be delivered here. A fence is sent only once the earlier
    /// ones have their places.
    pub(crate) fn pending_fence(&self) -> Option<CollectionId> {
        let (count, last) = self.pending_fences.get();
        (count > 0).then_some(last)
    }

    /// Makes all that follows in the outbox wait until this PE has delivered a fence of `array`.
    pub(crate) fn wait_for_fence(&self, array: &Collection) {
        if !array.is_destroyed() {
            let open = self.outbox.wait_for_task();
            self.states.of(array).fences.after(&self.scheduler, 1, open);
        }
    }

    /// How many broadcasts this PE has sent to a collection.
    pub(crate) fn sent(&self, collection: &Collection) -> u64 {
        self.states.of(collection).sent
    }

    /// Whether this PE may yet have to replay one of an array's first `count` broadcasts.
    pub(crate) fn may_replay(&self, array: &Collection, count: u64) -> bool {
        self.states.of(array).log.is_read_before(count)
    }

    /// How many of an array's broadcasts this PE has delivered.
    pub(crate) fn delivered(&self, array: &Collection) -> u64 {
        self.states.of(array).delivered.get()
    }

    /// How many of an array's broadcasts had been delivered here with the last one that this PE has sent.
    pub(crate) fn delivered_with_own(&self, array: &Collection) -> u64 {
        self.states.of(array).after_own
    }

    /// Queues `task` once this PE has delivered `count` of an array's broadcasts.
    pub(crate) fn after(&self, array: &Collection, count: u64, task: Task) {
        self.states.of(array).delivered.after(&self.scheduler, count, task);
        self.reconsider(array);
    }

    /// Looks again at a queue that waits behind urgent tasks, as it may now
    /// [hold others up](CollectionBroadcasts::holds_others_up).
    fn reconsider(&self, array: &Collection) {
        if self.states.of(array).turns_awaited > 0 {
            self.scheduler.enqueue_system(Self::go_on(array.id, |_| {}));
        }
    }

    /// Puts up a fence. This PE's messages wait until it has its place, lest their receivers broadcast ahead of it.
    pub(crate) fn done_inserting(&self, array: CollectionId, chare: &str) {
        let array = self.directory.collection(array);
        if !self.directory.check_alive(&array, || {
            format!("`done_inserting` cannot be called: the array of {chare}")
        }) {
            return;
        }
        self.pending_fences.update(|(count, _)| (count + 1, array.id));
        self.send_ordered(array.clone(), None, ());
        self.wait_for_own(&array);
        self.outbox.hold_messages();
    }

    fn on_arrival(&self, header: CallMembers, message: Option<AnyMessage>) {
        if header.collection.is_singletons() {
            return self.scheduler.fail("a broadcast came for no collection");
        }
        let collection = self.directory.collection(header.collection);
        if let Some((id, number)) = header.order {
            let (mut state, arrived) = (self.states.of(&collection), (header, message));
            state.pressing += usize::from(is_pressing(&arrived));
            state.queue.on_data(id, number, arrived);
            drop(state);
            self.deliver_next(&collection);
        } else if !self.creations.admits_broadcast(&collection, &header.after) {
            let (after, is_urgent) = (header.after.clone(), header.is_urgent());
            let retry = Self::task(|this| this.on_arrival(header, message));
            self.creations.hold_broadcast(&collection, &after, once_released(is_urgent, retry));
        } else if let Some(message) = message {
            self.states.of(&collection).delivered.advance(&self.scheduler);
            self.members.call_all(
                &collection,
                DueBroadcast { options: header.options(), message },
                false,
            );
        }
    }

    /// A task that makes a `change` to an array's state, and then goes on with its queue.
    fn go_on(array: CollectionId, change: fn(&mut CollectionBroadcasts)) -> Task {
        Self::task(move |this| {
            let array = this.directory.collection(array);
            change(&mut this.states.of(&array));
            this.deliver_next(&array);
        })
    }

    /// Goes on with an array's queue after the normal tasks that are waiting.
    fn await_turn(&self, array: &Collection) {
        self.states.of(array).turns_awaited += 1;
        // The array may have been destroyed, and its state dropped, by then.
        self.scheduler.enqueue(Self::go_on(array.id, |it| {
            it.turns_awaited = it.turns_awaited.saturating_sub(1)
        }));
    }

    /// Delivers an array's next broadcast if it is here and may be, and sees to it that the others follow. This may be a
    /// system task that has overtaken urgent ones. A plain broadcast then stays in the queue, unless the queue
    /// holds others up, in which case it counts as delivered and its calls are queued as normal tasks.
    fn deliver_next(&self, array: &Collection) {
        let mut state = self.states.of(array);
        let go_on = || Self::go_on(array.id, |it| it.is_due = false);
        let Some(arrived @ (next, _)) = state.queue.peek().filter(|_| !state.is_due) else {
            return;
        };
        if !self.creations.admits_broadcast(array, &next.after) {
            self.creations.hold_broadcast(array, &next.after, go_on());
            return state.is_due = true;
        }
        let is_pressing = is_pressing(arrived);
        let must_wait = !is_pressing && (state.turns_awaited > 0 || self.scheduler.has_urgent());
        if must_wait && !state.holds_others_up() {
            if state.turns_awaited == 0 {
                drop(state);
                self.await_turn(array);
            }
            return;
        }
        let Some((number, BroadcastId { sender, .. }, (header, message))) = state.queue.pop()
        else {
            return;
        };
        state.pressing -= usize::from(is_pressing);
        state.delivered.advance(&self.scheduler);
        if sender == self.scheduler.me() {
            state.after_own = number + 1;
            state.own_delivered.advance(&self.scheduler);
        }
        if state.queue.peek().is_some() {
            state.is_due = true;
            self.scheduler.enqueue_system(go_on());
        }
        let (is_kept, options) = (state.log.is_recording(), header.options());
        drop(state);
        let Some(message) = message else { return self.begin_fence(array, number, sender) };
        let due = DueBroadcast { options, message };
        if is_kept {
            let kept = (sender, due.clone());
            self.states.of(array).log.record(number, kept);
        }
        self.members.call_all(array, due, must_wait);
        if must_wait {
            self.await_turn(array);
        }
    }

    /// Keeps an array's broadcasts for an element that leaves this PE now. Returns how many the element has had.
    pub(crate) fn keep_for_departure(&self, array: &Collection) -> u64 {
        let mut state = self.states.of(array);
        let had = state.delivered.get();
        state.log.keep_from(had);
        had
    }

    /// Sends an element that has left the broadcasts with these numbers, once this PE has had them.
    pub(crate) fn replay(&self, element: ChareId, checksum: Checksum, missed: Range<u64>) {
        let array = self.directory.collection(element.collection);
        if array.is_destroyed() {
            return;
        }
        if self.delivered(&array) < missed.end {
            let (count, retry) =
                (missed.end, Self::task(move |this| this.replay(element, checksum, missed)));
            return self.after(&array, count, retry);
        }
        let kept = Vec::from_iter(self.states.of(&array).log.between(missed.clone()).cloned());
        kept.into_iter().for_each(|(_, (_, due))| self.members.pass_on(element, checksum, due));
        let _dropped_outside_the_borrow = self.states.of(&array).log.release(missed.start);
        array.note_change(&self.scheduler);
    }

    /// The broadcasts that this PE has delivered, and that are due to an element whose insertion was on its way.
    /// The inserting PE had `received` so many by then. Of that PE's own, none before number `first_own` is due.
    pub(crate) fn missed_by_newcomer(
        &self,
        array: &Collection,
        inserter: PeId,
        received: u64,
        first_own: u64,
    ) -> Vec<DueBroadcast> {
        let state = self.states.of(array);
        let kept = state.log.behind_fence(received);
        let due = kept.filter(|(number, (sender, _))| *sender != inserter || *number >= first_own);
        due.map(|(_, (_, due))| due.clone()).collect()
    }

    fn begin_fence(&self, array: &Collection, number: u64, sender: PeId) {
        self.states.of(array).log.begin_fence(number);
        self.states.of(array).fences.advance(&self.scheduler);
        // A PE outside the array's tree may still be enrolling its elements, until the fence ends.
        if array.descriptor().layout.hosts.is_every_pe(&self.scheduler.world) {
            self.reductions.allow(array);
        }
        if sender == self.scheduler.me() {
            self.pending_fences.update(|(count, last)| (count - 1, last));
            self.queries.ask_all(Fence { array: array.id, number });
        }
    }
}

/// The header of a call for all of a collection's members on one PE.
#[derive(Clone, Serialize, Deserialize)]
struct CallMembers {
    collection: CollectionId,
    /// For an array, the broadcast's id, and its number if the sender is the sequencer.
    order: Option<(BroadcastId, Option<u64>)>,
    after: Frontier,
    options: Option<Box<Stamped>>,
}

/// The system task that goes on with a group's held broadcast. Delivering an urgent one only queues its calls, whereas a
/// normal one runs them, and so must wait for its turn.
fn once_released(is_urgent: bool, deliver: Task) -> Task {
    if is_urgent { deliver } else { Scheduler::requeued(deliver) }
}

impl CallMembers {
    fn is_urgent(&self) -> bool {
        self.options().priority.is_urgent()
    }

    fn options(&self) -> Options {
        self.options.as_ref().map(|it| it.0).unwrap_or_default()
    }
}

impl Header<AnyMessage> for CallMembers {
    type Handler = Broadcasts;

    /// An array's later broadcasts wait for this one.
    fn is_system_task(&self) -> bool {
        self.order.is_some()
    }

    fn priority(&self) -> Priority {
        self.options().priority
    }

    fn handle(self, broadcasts: &Broadcasts, message: AnyMessage) {
        broadcasts.on_arrival(self, Some(message));
    }
}

impl Header<()> for CallMembers {
    type Handler = Broadcasts;
    const IS_SYSTEM: bool = true;

    fn handle(self, broadcasts: &Broadcasts, (): ()) {
        broadcasts.on_arrival(self, None);
    }
}

/// Asks an array's sequencer for the number of a broadcast.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct NumberRequest(CollectionId, BroadcastId);

impl ActiveMessage for NumberRequest {
    type Handler = Broadcasts;
    const IS_SYSTEM: bool = true;

    fn handle(self, broadcasts: &Broadcasts) {
        broadcasts.assign_numbers(&broadcasts.directory.collection(self.0), self.1, false);
    }

    encoded_by_serde!();
}

/// Tells every PE the number that an array's sequencer has given a broadcast.
#[derive(Clone, Serialize, Deserialize)]
struct BroadcastNumber {
    array: CollectionId,
    id: BroadcastId,
    number: u64,
}

impl Header<()> for BroadcastNumber {
    type Handler = Broadcasts;

    const IS_SYSTEM: bool = true;

    fn priority(&self) -> Priority {
        Priority::EXPEDITED
    }

    fn handle(self, broadcasts: &Broadcasts, (): ()) {
        let array = broadcasts.directory.collection(self.array);
        broadcasts.states.of(&array).queue.on_number(self.id, self.number);
        broadcasts.deliver_next(&array);
    }
}

/// Asks each PE whether its insertions from before a fence are done, and then tells each that all are.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Fence {
    array: CollectionId,
    /// The fence's number among the array's broadcasts.
    number: u64,
}

impl Query for Fence {
    type Handler = Broadcasts;
    type Answer = ();

    fn ask(self, broadcasts: &Broadcasts, id: QueryId) {
        let answer = Broadcasts::task(move |it| {
            it.outbox.after_insertions(&*it.queries, move |it| it.answer::<Self>(id, ()))
        });
        let array = broadcasts.directory.collection(self.array);
        broadcasts.after(&array, self.number.saturating_add(1), answer);
    }

    fn merge((): &mut (), (): ()) {}

    fn conclude(self, broadcasts: &Broadcasts, (): ()) {
        broadcast(&broadcasts.messenger, Reach::Pes, self, ());
    }
}

impl Header<()> for Fence {
    type Handler = Broadcasts;
    const IS_SYSTEM: bool = true;

    fn handle(self, broadcasts: &Broadcasts, (): ()) {
        let array = broadcasts.directory.collection(self.array);
        let _dropped_outside_the_borrow = broadcasts.states.of(&array).log.end_fence(self.number);
        broadcasts.reductions.allow(&array);
        array.note_change(&broadcasts.scheduler);
    }
}
