//! Creating arrays, groups and nodegroups, by a broadcast that each PE handles in
//! [its turn](crate::protocol::creation).

use std::cell::Cell;
use std::convert::identity;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use charmeuse_net::PeId;
use serde::{Deserialize, Serialize};

use super::array_options::{ArrayOptions, CollectionSpec};
use super::bound::BoundArrays;
use super::insertion::Insertions;
use crate::chare::address::ids::CollectionId;
use crate::chare::address::layout::{Layout, Map};
use crate::chare::address::target::{All, JobId};
use crate::chare::call::broadcast::Broadcasts;
use crate::chare::entry::method::{Constructor, Message};
use crate::chare::entry::table::{check_chare, check_constructor};
use crate::chare::location::Locations;
use crate::chare::migration::vtable::MigratableTypes;
use crate::chare::object::cell::{ChareCell, SharedBranch};
use crate::chare::object::collection::{Collection, Descriptor};
use crate::chare::object::cx::Cx;
use crate::chare::object::directory::{Directory, HomeError};
use crate::chare::object::members::TooLarge;
use crate::chare::object::record::ChareRecord;
use crate::chare::object::runner::Runner;
use crate::chare::object::traits::Chare;
use crate::chare::ordering::creations::Creations;
use crate::chare::ordering::outbox::Outbox;
use crate::chare::ordering::tree_broadcast::{Broadcast, broadcast};
use crate::chare::reduction::collection::{ContributorState, Reductions, checksum_of_original};
use crate::matching::{Body, Header};
use crate::message::{Handlers, Messenger};
use crate::protocol::creation::Creation;
use crate::scheduler::{MethodInfo, PackedIndex, PeLocal, Scheduler, part};

/// Creates an array, with an element for each index of its shape.
#[track_caller]
pub fn create_array<K: Constructor>(
    options: ArrayOptions<<K::Chare as Chare>::Index>,
    message: Message<K>,
) -> All {
    check_constructor::<K>();
    create(options.resolve::<K::Chare>(), identity, message)
}

/// Creates an array without elements.
#[track_caller]
pub fn create_empty<C: Chare>(options: ArrayOptions<C::Index>) -> All {
    check_chare::<C>();
    create(options.resolve::<C>(), identity, ())
}

/// Creates a group.
#[track_caller]
pub fn create_group<K: Constructor>(message: Message<K>) -> All {
    check_constructor::<K>();
    create(CollectionSpec::of_branches::<K::Chare>(), identity, message)
}

/// Creates a nodegroup.
#[track_caller]
pub fn create_node_group<K: Constructor<Chare: Send + Sync>>(message: Message<K>) -> All {
    check_constructor::<K>();
    create(CollectionSpec::of_branches::<K::Chare>(), CreateNodeGroup, message)
}

#[track_caller]
fn create<H: Header<B>, B: Body>(
    spec: CollectionSpec,
    header: fn(CreateCollection) -> H,
    body: B,
) -> All {
    let send: SendCreation = Box::new(move |messenger, create| {
        broadcast(messenger, spec.kind.reach(), header(create), body)
    });
    Collections::with(|collections| collections.announce(spec, send))
}

/// The header of the broadcast that creates an array or a group. Its body is the constructor's arguments, or
/// nothing for an array that begins empty.
#[derive(Clone, Serialize, Deserialize)]
struct CreateCollection {
    #[serde(with = "crate::encoding::checked")]
    collection: (CollectionId, CollectionSpec),
    creation: Creation,
    /// The last array for which the creator had called `done_inserting`, if that fence has yet to be delivered.
    after_fence: Option<CollectionId>,
}

/// The header of the broadcast that creates a nodegroup, whose branch the PEs of each process then share.
#[derive(Clone, Serialize, Deserialize)]
struct CreateNodeGroup(CreateCollection);

/// Broadcasts a creation with its constructor's arguments, whose type this hides.
type SendCreation = Box<dyn FnOnce(&Messenger, CreateCollection)>;

/// Why a collection cannot be created on a PE.
#[derive(Debug, thiserror::Error)]
pub(crate) enum CreateError {
    #[error(transparent)]
    TooLarge(#[from] TooLarge),
    #[error(transparent)]
    NoHome(#[from] HomeError),
}

part! {
    /// The part of a PE that creates collections, and constructs its share of each.
    pub(crate) struct Collections {
        uses(
            scheduler: Scheduler,
            messenger: Messenger,
            runner: Runner,
            directory: Directory,
            creations: Creations,
            outbox: Outbox,
            locations: Locations,
            reductions: Reductions,
            broadcasts: Broadcasts,
            types: MigratableTypes,
            bound_arrays: BoundArrays,
            insertions: Insertions,
        );
        /// How many collections this PE has created. A restart goes on from that.
        pub(crate) created: Cell<u32>,
    }
}

impl Collections {
    /// Adds the message that creates an empty array.
    pub(crate) fn register(handlers: &mut Handlers) {
        handlers.add::<Broadcast<CreateCollection>>();
    }

    /// Adds the message of constructor `K` of an array or a group.
    pub(crate) fn register_constructor<K: Constructor>(handlers: &mut Handlers) {
        handlers.add::<Broadcast<CreateCollection, Message<K>>>();
    }

    /// Adds the message of constructor `K` of a nodegroup.
    pub(crate) fn register_node_constructor<K: Constructor<Chare: Send + Sync>>(
        handlers: &mut Handlers,
    ) {
        handlers.add::<Broadcast<CreateNodeGroup, Message<K>>>();
    }

    /// Names a new collection, and has `send` broadcast its creation when that may go.
    fn announce(&self, spec: CollectionSpec, send: SendCreation) -> All {
        let serial =
            self.created.get().checked_add(1).expect("a PE creates under 2^32 collections");
        self.created.set(serial);
        let id = CollectionId { creator: self.scheduler.me(), serial };
        let all = All { job: JobId::of(&self.scheduler.world), id, indices: spec.layout.indices };
        let may_use = |(needed, role): (Option<_>, &str)| {
            let refusal = || format!("an array cannot be created: {role}");
            needed.is_none_or(|it| {
                self.directory.check_alive(&self.directory.collection(it), refusal)
            })
        };
        if ![(spec.anchor, "the array that it is bound to"), (spec.map, "its map")]
            .into_iter()
            .all(may_use)
        {
            return all;
        }
        if let Some(layout) = self.layout_of(&spec) {
            _ = self.directory.collection(id).layout.set(layout);
        }

        // Another PE may have passed on the proxy of a collection that is not in this PE's frontier yet.
        let foreign = spec.anchor.or(spec.map).filter(|needed| needed.creator != id.creator);
        if let Some(foreign) = foreign {
            self.directory.when_created(foreign, self.outbox.wait_for_task());
        }
        let send = move |this: &Self, after_fence| {
            let (collection, creation) = ((id, spec), this.creations.create());
            send(&this.messenger, CreateCollection { collection, creation, after_fence });
        };
        // What the main chares create has to be sent by the time that their constructors return.
        let may_go = self.outbox.is_clear_for_creations() || self.creations.is_main_running.get();
        if may_go && spec.anchor.or(foreign).is_none() {
            send(self, self.broadcasts.pending_fence());
        } else {
            self.outbox.creation(move |this| send(this, None));
        }
        all
    }

    /// The layout of a new collection. That of a bound array needs the array that it is bound to.
    fn layout_of(&self, &CollectionSpec { layout, anchor, .. }: &CollectionSpec) -> Option<Layout> {
        let Some(anchor) = anchor else { return Some(layout) };
        self.directory.with_layout(anchor, |anchors| Layout { indices: layout.indices, ..*anchors })
    }

    /// Opens a collection on this PE, for its members to be constructed or restored.
    pub(crate) fn open(
        &self,
        id: CollectionId,
        spec: CollectionSpec,
        began_full: bool,
        branch_contributions: Option<Arc<AtomicU64>>,
    ) -> Result<Rc<Collection>, CreateError> {
        let CollectionSpec { layout, kind, chare, map, anchor } = spec;
        let uses_at_sync = self.types.get(chare).is_some_and(|it| it.uses_at_sync);
        let mut descriptor = Descriptor {
            layout,
            kind,
            chare,
            began_full,
            map,
            family: id,
            uses_at_sync,
            branch_contributions,
        };
        if let Some(anchor) = anchor.map(|anchor| self.directory.collection(anchor)) {
            let &Descriptor { layout: anchors, map, family, .. } = anchor.descriptor();
            descriptor.layout = Layout { indices: layout.indices, ..anchors };
            (descriptor.map, descriptor.family) = (map, family);
        }
        if let Some(map) = descriptor.map {
            self.directory.collection(map).mapped_arrays.update(|count| count + 1);
        }
        let collection = self.directory.create(id, descriptor)?;
        self.reductions.join(&collection);
        Ok(collection)
    }

    /// Opens a nodegroup on one of the PEs that share its branch, and returns that PE's record of the branch.
    pub(crate) fn open_branch(
        &self,
        id: CollectionId,
        spec: CollectionSpec,
        contributions: Arc<AtomicU64>,
        method: &'static MethodInfo,
    ) -> ChareRecord {
        let collection =
            self.open(id, spec, false, Some(contributions)).expect("a nodegroup needs no room");
        let index = u64::from(self.scheduler.world.process().0).into();
        let record = ChareRecord::new(collection.member(index), Some(collection), method);
        ContributorState::new(0, checksum_of_original(index)).apply(record).of_branch()
    }

    /// Calls `construct` in the creation's turn.
    fn in_turn(
        &self,
        create: CreateCollection,
        construct: impl FnOnce(&Self, CreateCollection) + Send + 'static,
    ) {
        self.creations.after(&create.creation.after.clone(), self, move |this| {
            this.creations.construct(&create.creation);
            // The constructors' broadcasts must not overtake the creator's `done_inserting`.
            if let Some(array) = create.after_fence {
                this.broadcasts.wait_for_fence(&this.directory.collection(array));
            }
            construct(this, create);
        });
    }

    /// The indices whose home this PE is.
    fn own_indices(&self, collection: &Collection) -> Result<Vec<PackedIndex>, HomeError> {
        let (layout, me) = (collection.descriptor().layout, self.scheduler.me());
        let grid = layout.indices.grid;
        if layout.map != Map::Custom {
            return Ok(layout.share(me).positions().map(|at| grid.index(at)).collect());
        }
        let mut indices = Vec::new();
        for index in (0..grid.len).map(|at| grid.index(at)) {
            if self.directory.home(collection.member(index))? == me {
                indices.push(index);
            }
        }
        Ok(indices)
    }

    fn construct_members<K: Constructor>(
        &self,
        create: CreateCollection,
        message: Message<K>,
    ) -> Result<(), CreateError> {
        let (id, spec) = create.collection;
        let (collection, is_bound) = (self.open(id, spec, true, None)?, spec.anchor.is_some());
        let indices = self.own_indices(&collection)?;
        if is_bound {
            self.creations.set_incomplete(id, create.creation.id);
        }
        let messages = std::iter::repeat_n(message, indices.len());
        for (index, message) in
            indices.into_iter().zip(messages).take_while(|_| !self.scheduler.has_ended())
        {
            let contributor =
                self.reductions.enrol_at_home(&collection, checksum_of_original(index));
            if is_bound && self.locations.are_bound_away(collection.member(index)) {
                self.bound_arrays.count_sent_away(id);
                self.insertions.send_to_bound(collection.member(index), contributor, message);
            } else {
                let record = self.reductions.new_member(&collection, index, contributor, K::INFO);
                self.directory.construct(record, |cx| message.construct(cx), |_| {});
            }
        }
        self.reductions.allow(&collection);
        if is_bound {
            self.bound_arrays.on_constructed(&collection);
        }
        Ok(())
    }

    fn construct_branch<K: Constructor<Chare: Send + Sync>>(
        &self,
        create: CreateCollection,
        message: Message<K>,
    ) {
        let ((id, spec), contributions) = (create.collection, Arc::new(AtomicU64::new(0)));
        let record = self.open_branch(id, spec, contributions.clone(), K::INFO);
        self.reductions.enrol_at_home(record.member_of(), record.checksum);
        self.reductions.admit(&record);
        self.reductions.allow(record.member_of());

        let mut cx = Cx { record, cell: ChareCell::vacant() };
        let constructor = || message.construct(&cx);
        let Some(branch) = self.runner.run(&cx.record, K::INFO, constructor).map(SharedBranch::new)
        else {
            return;
        };
        for neighbour in self.scheduler.world.local_pes().skip(1).map(PeId) {
            let (branch, contributions, create) =
                (Box::new(branch.clone()), contributions.clone(), create.clone());
            let share = move |this: &Self, _| {
                let record = this.open_branch(id, spec, contributions, K::INFO);
                this.directory
                    .insert(Rc::new(Cx::<K::Chare> { record, cell: ChareCell::Branch(branch) }));
            };
            self.scheduler.run_system_on(neighbour, Self::task(|this| this.in_turn(create, share)));
        }
        cx.cell = ChareCell::Branch(Box::new(branch));
        self.directory.insert(Rc::new(cx));
    }
}

impl<K: Constructor> Header<Message<K>> for CreateCollection {
    type Handler = Collections;
    const IS_SYSTEM: bool = true;

    fn handle(self, collections: &Collections, message: Message<K>) {
        collections.in_turn(self, move |this, create| {
            if let Err(cause) = this.construct_members(create, message) {
                this.scheduler.fail(format!("{}: an element cannot be created: {cause}", K::INFO));
            }
        });
    }
}

impl Header<()> for CreateCollection {
    type Handler = Collections;
    const IS_SYSTEM: bool = true;

    fn handle(self, collections: &Collections, (): ()) {
        collections.in_turn(self, |this, Self { collection: (id, spec), .. }| {
            match this.open(id, spec, false, None) {
                Ok(array) => this.reductions.advance(&array),
                Err(cause) => this.scheduler.fail(format!("an array cannot be created: {cause}")),
            }
        });
    }
}

impl<K: Constructor<Chare: Send + Sync>> Header<Message<K>> for CreateNodeGroup {
    type Handler = Collections;
    const IS_SYSTEM: bool = true;

    fn handle(self, collections: &Collections, message: Message<K>) {
        collections.in_turn(self.0, move |this, create| this.construct_branch(create, message));
    }
}
