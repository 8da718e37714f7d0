//! [`Teardowns`]: destroying a whole array, group or nodegroup.
//!
//! The PE that is asked to coordinates. It takes all PEs through the [steps](Step), each of which is a query that a PE
//! answers once it can, so nothing polls.
//!
//! ```text
//! coordinator <--Seal---> every PE    how many broadcasts it has sent
//! coordinator <--Drain--> every PE    how many of the members' calls are still detached
//! coordinator <--Delivered-- any PE   until none is
//! coordinator <--Clear--> every PE    no element whose home it is exists
//! coordinator <--Count--> every PE    how many reductions its members had contributed to; repeated while a
//!                                     message of a section's reduction may be on its way
//! coordinator <--Finish-> every PE    the root has sent their results
//! coordinator <--Free---> every PE
//! ```
//!
//! A *detached* call is one member's part of a broadcast that did not run at the broadcast's turn: it has been queued
//! with a priority, or sent after a member that has moved.
//!
//! So no broadcast and no reduction that was under way is lost. Calls to single members and multicasts are not counted, as
//! that would slow every call. One that comes too late is reported.

use std::cell::{Cell, RefCell, RefMut};
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::atomic::Ordering;

use charmeuse_memory::Task;
use charmeuse_net::PeId;
use serde::{Deserialize, Serialize};

use super::destruction::Destructions;
use crate::chare::address::ids::CollectionId;
use crate::chare::call::broadcast::Broadcasts;
use crate::chare::call::held::HeldCalls;
use crate::chare::call::section_callbacks::SectionCallbacks;
use crate::chare::call::send::Calls;
use crate::chare::entry::parking::Parking;
use crate::chare::location::Locations;
use crate::chare::object::collection::{Collection, CollectionLife, MessageCounts};
use crate::chare::object::directory::Directory;
use crate::chare::object::traits::Kind;
use crate::chare::ordering::creations::Creations;
use crate::chare::ordering::outbox::Outbox;
use crate::chare::ordering::tree_query::{Query, QueryId, QueryMessage, TreeQueries};
use crate::chare::reduction::collection::Reductions;
use crate::chare::reduction::section::Sections;
use crate::integer::next_serial;
use crate::message::{ActiveMessage, Handlers, Messenger, encoded_by_serde};
use crate::protocol::creation::Frontier;
use crate::scheduler::{PeLocal, Scheduler, Site, part};
use crate::trim::Trim;

/// The steps of a teardown, in their order.
#[derive(Clone, Serialize, Deserialize)]
enum Step {
    /// The PE sends the collection no more broadcasts and insertions, and answers once its earlier insertions are done.
    Seal { coordinator: PeId },
    /// The PE answers once it has constructed these creations, which may need the collection as their anchor or map,
    /// and has delivered and replayed all the broadcasts. From then on it can detach no more calls.
    Drain { broadcasts: u64, creations: Frontier },
    /// The PE destroys its members, and those that come later, once they have run the calls that have reached them.
    Clear,
    /// The PE says how many reductions its members had contributed to, at the most and at the least. It also
    /// gives its counts of the sections' messages. None is on its way once as many have been sent as the step before
    /// found `received`, since then only a message can cause another.
    Count { received: u64 },
    /// The root answers once so many reductions have had their results.
    Finish { reductions: u64 },
    /// The PE forgets the collection, but for the fact that it is destroyed.
    Free,
}

/// One step of the teardown of one collection.
#[derive(Clone, Serialize, Deserialize)]
struct Teardown {
    collection: CollectionId,
    /// The collection as reports name it, as in "the array of Tile".
    name: String,
    step: Step,
}

/// What some PEs have found in a step. Each step uses only what the next one needs.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Findings {
    broadcasts: u64,
    creations: Frontier,
    detached_calls: i64,
    section_messages: MessageCounts,
    reductions: u64,
    /// The fewest reductions that a member has contributed to, and that member's name.
    laggard: Option<(u64, String)>,
}

/// Any PE's state for one teardown.
struct Participant {
    coordinator: PeId,
    unanswered: Option<(QueryId, Teardown)>,
    /// The count of detached calls that the coordinator was last told.
    told: Option<i64>,
    /// [`Step::Clear`] has come.
    is_clearing: bool,
    /// The most reductions that a member which this PE has cleared had contributed to.
    reductions: u64,
    /// The fewest such reductions, and the member that had contributed to just those.
    laggard: Option<(u64, Site)>,
}

/// The coordinator's state for one teardown.
struct Coordinator {
    /// The teardown's place among those that this PE has been asked for.
    serial: u64,
    /// The sum of the detached calls that the PEs have told of. Once all have answered `Drain` it only falls.
    detached_calls: i64,
    /// The `Clear` step, from when all have answered `Drain` until no call is detached.
    clear: Option<Teardown>,
}

part! {
    /// The part of a PE that destroys whole collections.
    pub(crate) struct Teardowns {
        uses(
            scheduler: Scheduler, messenger: Messenger, directory: Directory, queries: TreeQueries,
            creations: Creations, outbox: Outbox, locations: Locations, reductions: Reductions, calls: Calls,
            parking: Parking, sections: Sections, broadcasts: Broadcasts, destructions: Destructions,
            section_callbacks: SectionCallbacks, held: HeldCalls,
        );
        participants: RefCell<BTreeMap<CollectionId, Participant>>,
        coordinators: RefCell<BTreeMap<CollectionId, Coordinator>>,
        requested: Cell<u64>,
        /// The serial numbers of this PE's teardowns of arrays that are under way. A group's waits for those before it,
        /// as their elements may use its branches to the last.
        arrays: RefCell<BTreeSet<u64>>,
        /// The teardowns of groups and nodegroups that wait so, with their serial numbers.
        groups: RefCell<VecDeque<(u64, Teardown)>>,
        /// The collections that cannot be cleared here until a message whose buffers are posted has run.
        awaiting_parked: RefCell<BTreeSet<CollectionId>>,
    }
}

impl Teardowns {
    pub(crate) fn register(handlers: &mut Handlers) {
        handlers.add::<QueryMessage<Teardown>>();
        handlers.add::<Delivered>();
    }

    /// Destroys a collection of `chare`s.
    pub(super) fn request(&self, collection: CollectionId, kind: Kind, chare: &str) {
        let (name, serial) =
            (format!("the {} of {chare}", kind.keyword()), next_serial(&self.requested));
        let teardown =
            Teardown { collection, name, step: Step::Seal { coordinator: self.scheduler.me() } };
        if kind == Kind::Array {
            self.arrays.borrow_mut().insert(serial);
            self.begin(serial, teardown);
        } else {
            self.groups.borrow_mut().push_back((serial, teardown));
            self.begin_groups();
        }
    }

    fn begin_groups(&self) {
        let oldest_array = self.arrays.borrow().first().copied().unwrap_or(u64::MAX);
        let due = self.groups.borrow().partition_point(|&(serial, _)| serial < oldest_array);
        let due = Vec::from_iter(self.groups.borrow_mut().drain(..due));
        self.groups.borrow_mut().trim();
        due.into_iter().for_each(|(serial, teardown)| self.begin(serial, teardown));
    }

    fn begin(&self, serial: u64, teardown: Teardown) {
        let collection = self.directory.collection(teardown.collection);
        if self
            .directory
            .check_alive(&collection, || format!("`destroy` cannot be called: {}", teardown.name))
        {
            collection.life.set(CollectionLife::Sealed);
            self.calls.observers.update(|count| count + 1);
            self.coordinators
                .borrow_mut()
                .insert(collection.id, Coordinator { serial, detached_calls: 0, clear: None });
            self.queries.ask_all(teardown);
        }
    }

    fn participant(&self, id: CollectionId) -> RefMut<'_, Participant> {
        RefMut::map(self.participants.borrow_mut(), |all| {
            all.get_mut(&id).expect("it has been sealed")
        })
    }

    fn take_step(&self, query: QueryId, teardown: Teardown) {
        let (id, collection) =
            (teardown.collection, self.directory.collection(teardown.collection));
        match teardown.step.clone() {
            Step::Seal { coordinator } => self.seal(query, &collection, coordinator, &teardown.name),
            Step::Drain { broadcasts, creations } => {
                let wait = Self::task(move |this| this.wait(query, teardown));
                self.creations.after(&creations, self, move |this| this.after_broadcasts(id, broadcasts, wait));
            }
            Step::Clear if collection.mapped_arrays.get() > 0 => self.scheduler.fail(format!(
                "{} cannot be destroyed: it is the map of an array, which has to be destroyed first",
                teardown.name
            )),
            Step::Clear => {
                self.participant(id).is_clearing = true;
                self.reductions.allow(&collection);
                self.wait(query, teardown);
            }
            Step::Count { .. } | Step::Finish { .. } => self.wait(query, teardown),
            Step::Free => {
                self.free(&collection, &teardown.name);
                self.queries.answer::<Teardown>(query, Findings::default());
            }
        }
    }

    fn seal(&self, query: QueryId, collection: &Collection, coordinator: PeId, name: &str) {
        let (unanswered, told, is_clearing, reductions, laggard) = Default::default();
        let participant =
            Participant { coordinator, unanswered, told, is_clearing, reductions, laggard };
        if collection.is_destroyed()
            || self.participants.borrow_mut().insert(collection.id, participant).is_some()
        {
            return self
                .scheduler
                .fail(format!("{name} is destroyed twice, the second time by {coordinator}"));
        }
        collection.life.set(CollectionLife::Sealed);
        let broadcasts = self.broadcasts.sent(collection);
        self.outbox.after_insertions(self, move |this| {
            let creations = this.creations.frontier();
            this.queries.answer::<Teardown>(
                query,
                Findings { broadcasts, creations, ..Findings::default() },
            );
        });
    }

    /// Queues `task` once this PE has created a collection, and delivered those of its broadcasts that come here.
    fn after_broadcasts(&self, id: CollectionId, count: u64, task: Task) {
        let collection = self.directory.collection(id);
        if !collection.is_created() {
            let retry = Self::task(move |this| this.after_broadcasts(id, count, task));
            return collection.when_created(&self.scheduler, retry);
        }
        let is_reached = collection.descriptor().kind != Kind::NodeGroup
            || self.scheduler.me() == self.scheduler.world.first_local_pe();
        self.broadcasts.after(&collection, if is_reached { count } else { 0 }, task);
    }

    fn wait(&self, query: QueryId, teardown: Teardown) {
        let id = teardown.collection;
        self.participant(id).unanswered = Some((query, teardown));
        self.advance(id);
    }

    /// Does what has become possible for a sealed collection, now and whenever it changes.
    fn advance(&self, id: CollectionId) {
        let collection = self.directory.collection(id);
        if collection.is_destroyed() {
            return;
        }
        self.tell_delivered(&collection);
        if self.participant(id).is_clearing && !self.has_calls_to_run(&collection) {
            self.clear(&collection);
        }
        collection.changed.subscribe(Self::task(move |this| this.advance(id)));
        let Some((query, teardown)) = self.participant(id).unanswered.take() else { return };
        match self.findings(&collection, &teardown.step) {
            Some(findings) => self.queries.answer::<Teardown>(query, findings),
            None => self.participant(id).unanswered = Some((query, teardown)),
        }
    }

    /// Whether a call that has reached a member here has yet to run its entry, as its branch was in use or its posted
    /// buffers were being filled. If so, [`advance`](Self::advance) is called again later.
    fn has_calls_to_run(&self, collection: &Collection) -> bool {
        let mut awaiting = self.awaiting_parked.borrow_mut();
        if !awaiting.contains(&collection.id) && self.parking.will_run_any(collection.id.members())
        {
            awaiting.insert(collection.id);
            // A search of the parked messages after each one that runs would take quadratic time.
            self.parking.unparked.subscribe(Self::task(|this| {
                this.scheduler.postpone(Self::task(|this| {
                    this.awaiting_parked.take().into_iter().for_each(|id| this.advance(id))
                }))
            }));
        }
        awaiting.contains(&collection.id) || collection.put_off_calls.get() > 0
    }

    /// After `Drain`, tells the coordinator of the detached calls that have been delivered here since it was last told.
    fn tell_delivered(&self, collection: &Collection) {
        let (Participant { coordinator, told, .. }, now) =
            (&mut *self.participant(collection.id), collection.detached_calls.get());
        if let Some(told) = told.as_mut().filter(|told| **told != now) {
            let count = std::mem::replace(told, now) - now;
            self.messenger.send(*coordinator, Delivered(collection.id, count));
        }
    }

    fn clear(&self, collection: &Collection) {
        self.held.run_before_destruction(collection.id.members());
        for member in
            self.directory.members(collection.id).take_while(|_| !self.scheduler.has_ended())
        {
            if let Some(next) = self.reductions.next_of(member.record()) {
                let Participant { reductions, laggard, .. } = &mut *self.participant(collection.id);
                *reductions = next.max(*reductions);
                if laggard.is_none_or(|(fewest, _)| next < fewest) {
                    *laggard = Some((next, member.record().site()));
                }
            }
            self.destructions.destroy_member(member);
        }
    }

    /// This PE's answer to a step, unless it has to wait.
    fn findings(&self, collection: &Collection, step: &Step) -> Option<Findings> {
        let (mut findings, mut participant) =
            (Findings::default(), self.participant(collection.id));
        let is_ready = match *step {
            Step::Drain { broadcasts, .. }
                if self.broadcasts.may_replay(collection, broadcasts) =>
            {
                false
            }
            Step::Drain { .. } => {
                findings.detached_calls = *participant.told.insert(collection.detached_calls.get());
                true
            }
            Step::Clear => {
                !self.directory.has_members(collection) && !self.locations.tracks_any(collection.id)
            }
            Step::Count { .. } => {
                findings.section_messages = collection.section_messages.get();
                // Other PEs may have contributed for a nodegroup's branch since this one let go of it.
                let of_branch = collection
                    .descriptor()
                    .branch_contributions
                    .as_ref()
                    .map(|it| it.load(Ordering::Relaxed));
                let begun = self.reductions.state(collection).manager.begun();
                findings.reductions = of_branch.unwrap_or(participant.reductions).max(begun);
                findings.laggard = participant
                    .laggard
                    .map(|(next, site)| (of_branch.unwrap_or(next), site.chare()));
                true
            }
            Step::Finish { reductions } => {
                collection.descriptor().layout.root(collection.id) != self.scheduler.me()
                    || self.reductions.state(collection).manager.finished() >= reductions
            }
            Step::Seal { .. } | Step::Free => true,
        };
        is_ready.then_some(findings)
    }

    fn free(&self, collection: &Collection, name: &str) {
        self.participants.borrow_mut().remove(&collection.id);
        self.directory.set_destroyed(collection);
        self.locations.forget(collection.id);
        self.section_callbacks.forget(collection.id);
        if let Some(site) = self.sections.forget(collection.id) {
            self.scheduler.fail(format!(
                "{name} was destroyed in the middle of a reduction over a section: after a multicast to `{}` ({}), \
                 {} had contributed and another member had not",
                site.method.name,
                site.method.declared,
                site.chare()
            ));
        }
        if let Some(map) = collection.descriptor().map {
            self.directory.collection(map).mapped_arrays.update(|count| count - 1);
        }
    }

    /// On the coordinator, adds to the count of detached calls. It begins the `clear` step once it has been
    /// given that and the count is 0.
    fn count_detached(&self, id: CollectionId, change: i64, clear: Option<Teardown>) {
        let mut all = self.coordinators.borrow_mut();
        let Some(coordinator) = all.get_mut(&id) else { return };
        coordinator.detached_calls += change;
        coordinator.clear = coordinator.clear.take().or(clear);
        if let Some(clear) = coordinator.clear.take_if(|_| coordinator.detached_calls == 0) {
            self.queries.ask_all(clear);
        }
    }

    fn finish(&self, id: CollectionId) {
        let coordinator = self.coordinators.borrow_mut().remove(&id).expect("this PE has begun it");
        self.calls.observers.update(|count| count - 1);
        self.arrays.borrow_mut().remove(&coordinator.serial);
        self.begin_groups();
    }
}

impl Query for Teardown {
    type Handler = Teardowns;
    type Answer = Findings;

    fn ask(self, teardowns: &Teardowns, query: QueryId) {
        teardowns.scheduler.enqueue_system(Teardowns::task(move |it| it.take_step(query, self)));
    }

    fn merge(all: &mut Findings, more: Findings) {
        all.broadcasts += more.broadcasts;
        all.creations.merge(&more.creations);
        all.detached_calls += more.detached_calls;
        all.section_messages = all.section_messages + more.section_messages;
        all.reductions = all.reductions.max(more.reductions);
        all.laggard = all.laggard.take().into_iter().chain(more.laggard).min();
    }

    fn conclude(self, teardowns: &Teardowns, findings: Findings) {
        let Findings {
            broadcasts,
            creations,
            detached_calls,
            section_messages,
            reductions,
            laggard,
        } = findings;
        let step = match (&self.step, laggard) {
            (Step::Seal { .. }, _) => Step::Drain { broadcasts, creations },
            (Step::Drain { .. }, _) => {
                return teardowns.count_detached(
                    self.collection,
                    detached_calls,
                    Some(Self { step: Step::Clear, ..self }),
                );
            }
            (Step::Clear, _) => Step::Count { received: 0 },
            (Step::Count { .. }, Some((next, member))) if next < reductions => {
                return teardowns.scheduler.fail(format!(
                    "{} was destroyed in the middle of a reduction, which {member} had not contributed to",
                    self.name
                ));
            }
            (&Step::Count { received }, _) if received < section_messages.sent => {
                Step::Count { received: section_messages.received }
            }
            (Step::Count { .. }, _) => Step::Finish { reductions },
            (Step::Finish { .. }, _) => Step::Free,
            (Step::Free, _) => return teardowns.finish(self.collection),
        };
        teardowns.queries.ask_all(Self { step, ..self });
    }
}

/// Tells a teardown's coordinator that a PE has delivered so many more detached calls.
#[derive(Serialize, Deserialize)]
struct Delivered(CollectionId, i64);

impl ActiveMessage for Delivered {
    type Handler = Teardowns;
    const IS_SYSTEM: bool = true;

    fn handle(self, teardowns: &Teardowns) {
        teardowns.count_detached(self.0, -self.1, None);
    }

    encoded_by_serde!();
}
