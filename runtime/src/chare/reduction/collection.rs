//! [`Reductions`]: drives the [protocol](crate::protocol::reduction) of reductions over a whole collection.

use std::cell::{Cell, RefCell, RefMut};
use std::rc::Rc;
use std::sync::atomic::Ordering;

use charmeuse_net::PeId;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::partial::{Contribution, PartialResult, PartialResults};
use super::reduce::Barrier;
use super::reducer::Reducer;
use crate::chare::address::ids::CollectionId;
use crate::chare::address::layout::Layout;
use crate::chare::object::collection::{Collection, CollectionState, PerCollection, StatefulPart};
use crate::chare::object::cx::Cx;
use crate::chare::object::directory::Directory;
use crate::chare::object::dormant;
use crate::chare::object::population::Population;
use crate::chare::object::record::ChareRecord;
use crate::chare::object::traits::{Kind, Member};
use crate::chare::ordering::outbox::{Gate, Outbox};
use crate::chare::waiting::callback::Callback;
use crate::integer::next_serial;
use crate::message::{ActiveMessage, Handlers, Messenger, encoded_by_serde};
pub(crate) use crate::protocol::reduction::ContributorState;
use crate::protocol::reduction::{
    Checksum, ReductionAction, ReductionManager, ReductionMessage, ReductionRole,
};
use crate::scheduler::{MethodInfo, PackedIndex, PeLocal, Scheduler, Site, part};

/// The checksum of a member that its collection began with.
#[inline]
pub(crate) fn checksum_of_original(index: PackedIndex) -> Checksum {
    Checksum(index.scrambled())
}

impl ContributorState {
    /// Takes this out of a member's record, which forgets its offspring.
    #[inline]
    fn take(member: &ChareRecord) -> Self {
        let offspring =
            member.extras_if_any().map(|extras| extras.offspring.take()).unwrap_or_default();
        Self { next_reduction: member.next_reduction.get(), checksum: member.checksum, offspring }
    }

    /// Puts this in the member's new record.
    #[inline]
    pub(crate) fn apply(self, mut member: ChareRecord) -> ChareRecord {
        if self.offspring != Checksum::default() {
            member.extras().offspring.set(self.offspring);
        }
        (member.next_reduction, member.checksum) = (Cell::new(self.next_reduction), self.checksum);
        member
    }
}

/// How an element that is being inserted takes part in reductions.
pub(crate) enum NewContributor {
    Known(ContributorState),
    /// The root has been asked for its first reduction. The outbox waits for the answer.
    Asked(Checksum, Rc<Cell<u64>>),
}

impl NewContributor {
    /// The element's state, for its insertion once that leaves the outbox.
    pub(crate) fn state(self) -> ContributorState {
        match self {
            Self::Known(state) => state,
            Self::Asked(checksum, first) => ContributorState::new(first.get(), checksum),
        }
    }
}

/// One PE's state for the reductions of one collection.
#[derive(Default)]
pub(crate) struct CollectionReductions {
    pub(crate) manager: ReductionManager<PartialResult>,
    /// The first contributor here to the latest reduction that has had one, for stall reports.
    pub(crate) latest: Option<Site>,
    /// A task that polls the manager is queued.
    is_due: bool,
    /// Outside the tree: the elements that the running task has inserted, and room for their first reduction.
    unenrolled: Option<(Checksum, Rc<Cell<u64>>)>,
    /// The enrolments that came before this PE knew the array's layout, each with the gate that waits for it.
    awaiting_layout: Vec<(Gate, Checksum)>,
}

impl CollectionState for CollectionReductions {
    const PART: StatefulPart = StatefulPart::Reductions;

    fn pack(&self) -> Option<Vec<u8>> {
        let is_enrolling = self.unenrolled.is_some() || !self.awaiting_layout.is_empty();
        let is_busy = self.is_due || is_enrolling || self.manager.is_under_way();
        (!is_busy).then(|| dormant::pack(&self.manager))
    }

    fn unpack(bytes: &[u8]) -> Self {
        Self { manager: dormant::unpack(bytes), ..Self::default() }
    }
}

part! {
    /// The part of a PE that takes its members' contributions up the tree of their collection.
    pub(crate) struct Reductions {
        uses(
            scheduler: Scheduler,
            messenger: Messenger,
            directory: Directory,
            population: Population,
            outbox: Outbox,
            results: PartialResults,
        );
        pub(crate) states: PerCollection<CollectionReductions>,
        elements_inserted: Cell<u64>,
        /// The room for each answer to an [`NewContributors::Ask`], by the gate that waits for it.
        enrolling: RefCell<FxHashMap<Gate, Rc<Cell<u64>>>>,
    }
}

impl Reductions {
    pub(crate) fn register(handlers: &mut Handlers) {
        handlers.add::<ReductionUpdate>();
        handlers.add::<NewContributors>();
    }

    /// The state for one collection. No other can be had while this is held.
    #[inline(always)]
    pub(crate) fn state(&self, collection: &Collection) -> RefMut<'_, CollectionReductions> {
        self.states.of(collection)
    }

    /// The reduction that a member here would contribute to next. `None` on all but one of the PEs
    /// that share a nodegroup's branch.
    pub(crate) fn next_of(&self, member: &ChareRecord) -> Option<u64> {
        let collection = member.collection.as_ref()?;
        match &collection.descriptor().branch_contributions {
            Some(count) => (self.state(collection).manager.members() > 0)
                .then(|| count.load(Ordering::Relaxed)),
            None => Some(member.next_reduction.get()),
        }
    }

    /// Takes this PE's place in the tree of a collection that has just been created here.
    pub(crate) fn join(&self, collection: &Collection) {
        let (me, tree) = (self.scheduler.me(), collection.descriptor().layout.tree(collection.id));
        let role =
            tree.neighbours(&self.scheduler.world).map_or(ReductionRole::Outside, |neighbours| {
                ReductionRole::InTree {
                    parent: neighbours.parent,
                    children: neighbours.children(me).count(),
                }
            });
        self.state(collection).manager.join(me, tree.root, role);
        if collection.descriptor().uses_at_sync {
            self.population.arrays_opened.update(|count| count + 1);
        }
        let early = std::mem::take(&mut self.state(collection).awaiting_layout);
        early.into_iter().for_each(|(gate, newcomers)| self.ask_root(collection, gate, newcomers));
    }

    /// Lets a collection's reductions finish, as its first members are known.
    pub(crate) fn allow(&self, collection: &Collection) {
        if self.state(collection).manager.allow() && collection.descriptor().uses_at_sync {
            self.population.arrays_filled.update(|count| count + 1);
        }
        self.population.note_change();
        self.advance_soon(collection);
    }

    /// Makes an element a member, at its home.
    #[inline]
    pub(crate) fn enrol_at_home(
        &self,
        collection: &Collection,
        checksum: Checksum,
    ) -> ContributorState {
        ContributorState::new(self.state(collection).manager.enrol(checksum), checksum)
    }

    /// The checksum of the next element that this PE inserts. It differs from that of an earlier element
    /// of the same index.
    pub(crate) fn new_checksum(&self) -> Checksum {
        let serial = next_serial(&self.elements_inserted);
        let me = self.scheduler.me().0.into();
        Checksum(PackedIndex::hash_pair(PackedIndex::from(serial).scrambled(), me))
    }

    /// Makes an element that this PE is inserting a member. If the inserter is an element of the same array,
    /// the new one begins with the inserter's next reduction.
    pub(crate) fn enrol(&self, array: &Collection) -> NewContributor {
        let checksum = self.new_checksum();
        let of_parent = ChareRecord::with_running(|running| {
            let parent = running.filter(|it| it.id.collection == array.id)?;
            let mut offspring = parent.extras().offspring.get();
            offspring += checksum;
            parent.extras().offspring.set(offspring);
            Some(ContributorState::new(parent.next_reduction.get(), checksum))
        });
        let is_home = |layout: &Layout| layout.hosts.contains(self.scheduler.me());
        match of_parent {
            Some(state) => NewContributor::Known(state),
            None if array.layout.get().is_some_and(is_home) => {
                NewContributor::Known(self.enrol_at_home(array, checksum))
            }
            None => NewContributor::Asked(checksum, self.enrol_later(array, checksum)),
        }
    }

    /// Enrols an element from a PE that reductions may not wait for. All that one task inserts begin with the
    /// same reduction. This PE's messages wait, lest they start that reduction before it has its newcomers.
    fn enrol_later(&self, array: &Collection, checksum: Checksum) -> Rc<Cell<u64>> {
        if let Some((newcomers, first)) = &mut self.state(array).unenrolled {
            *newcomers += checksum;
            return first.clone();
        }
        let (id, gate, first) = (array.id, self.outbox.add_gate(), Rc::<Cell<u64>>::default());
        self.outbox.hold_messages();
        self.state(array).unenrolled = Some((checksum, first.clone()));
        self.enrolling.borrow_mut().insert(gate, first.clone());
        self.scheduler.enqueue_system_first(Self::task(move |this| {
            let array = this.directory.collection(id);
            let (newcomers, _) =
                this.state(&array).unenrolled.take().expect("this task was queued with it");
            this.ask_root(&array, gate, newcomers);
        }));
        first
    }

    fn ask_root(&self, array: &Collection, gate: Gate, newcomers: Checksum) {
        let from = self.scheduler.me();
        let ask = NewContributors::Ask { array: array.id, from, gate, newcomers };
        match array.layout.get() {
            // Reductions wait for a home, and this one has closed none, as it has only just learnt of the array.
            Some(layout) if layout.hosts.contains(from) => ask.handle(self),
            Some(layout) => self.messenger.send_urgent(layout.root(array.id), ask),
            None => self.state(array).awaiting_layout.push((gate, newcomers)),
        }
    }

    /// Has this PE wait for a member that is about to be constructed here, or has come.
    #[inline]
    pub(crate) fn admit(&self, member: &ChareRecord) {
        self.state(member.member_of()).manager.admit(member.next_reduction.get());
    }

    /// Has a member that has been admitted after a restart contribute nothing to its first `count` reductions, whose
    /// saved results have its values.
    pub(crate) fn skip(&self, member: &ChareRecord, count: u64) {
        for _ in 0..count {
            self.state(member.member_of()).manager.contribute(ContributorState::take(member));
            member.next_reduction.update(|next| next + 1);
        }
    }

    /// The record of a member that `constructor` is about to construct here, and that this PE then waits for.
    #[inline]
    pub(crate) fn new_member(
        &self,
        collection: &Rc<Collection>,
        index: PackedIndex,
        contributor: ContributorState,
        constructor: &'static MethodInfo,
    ) -> ChareRecord {
        let record =
            ChareRecord::new(collection.member(index), Some(collection.clone()), constructor);
        self.state(collection).manager.admit(contributor.next_reduction);
        contributor.apply(record)
    }

    /// Has this PE stop waiting for a member that moves. It stays a member.
    pub(crate) fn withdraw(&self, member: &ChareRecord) -> ContributorState {
        self.state(member.member_of()).manager.withdraw(member.next_reduction.get());
        self.advance_soon(member.member_of());
        let offspring = member.extras_if_any().map(|it| it.offspring.get()).unwrap_or_default();
        ContributorState {
            next_reduction: member.next_reduction.get(),
            checksum: member.checksum,
            offspring,
        }
    }

    /// Takes a member that is being destroyed out of the reductions that it has not contributed to.
    pub(crate) fn remove(&self, member: &ChareRecord) {
        self.state(member.member_of()).manager.remove(ContributorState::take(member));
        self.advance_soon(member.member_of());
    }

    #[inline]
    fn add<T: 'static, R: Reducer<T>>(
        &self,
        collection: &Collection,
        member: ContributorState,
        site: Site,
        contribution: impl FnOnce() -> Contribution<T, R>,
    ) {
        let mut state = self.state(collection);
        let (partial, is_due) = state.manager.contribute(member);
        partial.add(site, contribution);
        if is_due {
            state.latest = Some(site);
            drop(state);
            self.advance_soon(collection);
        }
    }

    /// Advances after the running entry, so that the report covers what that goes on to insert.
    pub(crate) fn advance_soon(&self, collection: &Collection) {
        if !std::mem::replace(&mut self.state(collection).is_due, true) {
            let id = collection.id;
            self.scheduler.enqueue_system_first(Self::task(move |this| {
                let collection = this.directory.collection(id);
                this.state(&collection).is_due = false;
                this.advance(&collection);
            }));
        }
    }

    /// Does all that has become possible.
    pub(crate) fn advance(&self, collection: &Collection) {
        let poll = || self.state(collection).manager.poll();
        // A result waits for this PE's insertions, so that a broadcast from its callback reaches them.
        while let Some(action) = poll() {
            match action {
                ReductionAction::Send(to, message) => {
                    self.send(to, ReductionUpdate(collection.id, message))
                }
                ReductionAction::Finish(whole) => {
                    collection.note_change(&self.scheduler);
                    self.outbox.after_insertions(self, |this| this.results.finish(whole))
                }
            }
        }
    }

    /// Sends a message of the protocol. One with contributions waits for this PE's insertions, as a result does.
    fn send(&self, to: PeId, mut update: ReductionUpdate) {
        if update.1.value_mut().is_none() {
            return self.messenger.send(to, update);
        }
        self.outbox.after_insertions(self, move |this| {
            if let Some(value) = update.1.value_mut() {
                this.results.prepare(value, to);
            }
            this.messenger.send(to, update);
        });
    }
}

/// A message of the reduction protocol, for one collection.
#[derive(Serialize, Deserialize)]
struct ReductionUpdate(CollectionId, ReductionMessage<PartialResult>);

impl ActiveMessage for ReductionUpdate {
    type Handler = Reductions;
    const IS_SYSTEM: bool = true;

    fn handle(self, reductions: &Reductions) {
        let collection = reductions.directory.collection(self.0);
        let outcome = reductions.state(&collection).manager.on_message(self.1);
        match outcome {
            Ok(()) => reductions.advance(&collection),
            Err(error) => reductions.scheduler.fail(error),
        }
    }

    encoded_by_serde!();
}

/// Enrols the elements that a PE outside an array's tree inserts.
#[derive(Serialize, Deserialize)]
enum NewContributors {
    Ask { array: CollectionId, from: PeId, gate: Gate, newcomers: Checksum },
    Answer { gate: Gate, first_reduction: u64 },
}

impl ActiveMessage for NewContributors {
    type Handler = Reductions;
    const IS_SYSTEM: bool = true;

    fn handle(self, reductions: &Reductions) {
        match self {
            Self::Ask { array, from, gate, newcomers } => {
                let array = reductions.directory.collection(array);
                let first_reduction = reductions.state(&array).manager.enrol(newcomers);
                reductions.messenger.send_urgent(from, Self::Answer { gate, first_reduction });
            }
            Self::Answer { gate, first_reduction } => {
                if let Some(first) = reductions.enrolling.borrow_mut().remove(&gate) {
                    first.set(first_reduction);
                }
                reductions.outbox.open(gate);
            }
        }
    }

    encoded_by_serde!();
}

impl<C: Member> Cx<C> {
    /// Adds `value` to a reduction over the collection, whose result goes to `callback`.
    /// [`reduce`](crate::reduce) has the reducers, and an example.
    ///
    /// Each member's n-th contribution belongs to the collection's n-th reduction, and up to 2²⁴
    /// reductions can be under way. All contributions to one must have the same type, reducer and
    /// callback, or the job ends.
    ///
    /// # Elements that come and go
    ///
    /// An element that another element of its array inserts takes part in the reductions that the
    /// inserter has yet to contribute to. So a block that refines itself contributes first, and
    /// inserts its children afterwards, if they are to begin with the next step.
    ///
    /// An element that any other chare inserts begins with the next reduction, so do that only when
    /// none is under way. A destroyed element drops out of the reductions that it has not
    /// contributed to.
    #[inline]
    pub fn contribute<T: 'static, R: Reducer<T>>(
        &self,
        value: T,
        reducer: R,
        callback: Callback<R::Output>,
    ) {
        let (member, site) = (&self.record, self.record.site());
        let contribution = move || Contribution {
            value: reducer.start::<C::Index>(value, site.index),
            reducer,
            callback,
            site,
        };
        let (collection, checksum) = (member.member_of(), member.checksum);
        Reductions::with(|reductions| {
            if const { !matches!(C::KIND, Kind::NodeGroup) } {
                let contributor = ContributorState::take(member);
                member.next_reduction.set(contributor.next_reduction + 1);
                return reductions.add(collection, contributor, site, contribution);
            }
            // Any PE of the process may run a branch's entry, but only the first is in the tree.
            let count = collection.descriptor().branch_contributions.as_ref();
            let number = count.expect("a nodegroup counts them").fetch_add(1, Ordering::Relaxed);
            let (id, contributor, contribution) =
                (collection.id, ContributorState::new(number, checksum), contribution());
            let add = Reductions::task(move |it| {
                it.add(&it.directory.collection(id), contributor, site, || contribution)
            });
            let send = |scheduler: &Scheduler| {
                scheduler.run_on(scheduler.world.first_local_pe(), || add.run())
            };
            reductions.outbox.after_insertions(&*reductions.scheduler, send);
        });
    }

    /// Contributes to a reduction without a value: `callback` is sent once all members have.
    pub fn barrier(&self, callback: Callback<()>) {
        self.contribute((), Barrier, callback);
    }
}
