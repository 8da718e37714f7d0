//! Creating arrays, groups and nodegroups. Every PE constructs them all in the same order.

use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use serde::{Deserialize, Serialize};

use super::array_options::{ArrayOptions, Plan};
use super::bound::Completion;
use super::insert::send_to_family;
use crate::model::call::method::{Constructor, Message};
use crate::model::chare::lodging::{Lodging, SharedBranch};
use crate::model::chare::{Chare, Cx, Seat};
use crate::model::collective::broadcast::spread;
use crate::model::collective::gathering::Enrolment;
use crate::model::collective::outbox::Sequence;
use crate::model::collective::total::Checksum;
use crate::model::collective::tree::Reach;
use crate::model::collective::{reduction, wave};
use crate::model::letter::parcel::{Load, Purpose};
use crate::model::letter::registry::membership::{check_chare, check_constructor};
use crate::model::letter::type_hash::TypeHash;
use crate::model::pe::Pe;
use crate::model::place::address::{All, CollectionId, Key};
use crate::model::place::collection::{Charter, Collection, Members};
use crate::model::place::layout::{Layout, Map, Share};
use crate::provider::PeId;
use crate::scheduler::{Code, MethodInfo};

/// Creates an array, with an element for each index of its shape.
#[track_caller]
pub fn create_array<K: Constructor>(
    options: ArrayOptions<<K::Chare as Chare>::Index>,
    message: Message<K>,
) -> All {
    check_constructor::<K>();
    create::<K::Chare, _, _>(options.plan(K::Chare::NAME), Reach::Pes, |build| build, message)
}

/// Creates an array without elements.
#[track_caller]
pub fn create_empty<C: Chare>(options: ArrayOptions<C::Index>) -> All {
    check_chare::<C>();
    create::<C, _, _>(options.plan(C::NAME), Reach::Pes, |build| build, ())
}

/// Creates a group.
#[track_caller]
pub fn create_group<K: Constructor>(message: Message<K>) -> All {
    check_constructor::<K>();
    let layout = Layout::of_group(Pe::with(Pe::topology));
    create::<K::Chare, _, _>(
        Plan { layout, map: None, anchor: None },
        Reach::Pes,
        |build| build,
        message,
    )
}

/// Creates a nodegroup.
#[track_caller]
pub fn create_node_group<K: Constructor<Chare: Send + Sync>>(message: Message<K>) -> All {
    check_constructor::<K>();
    let layout = Layout::of_node_group(Pe::with(Pe::topology));
    create::<K::Chare, _, _>(
        Plan { layout, map: None, anchor: None },
        Reach::Processes,
        BuildBranch,
        message,
    )
}

fn create<C: Chare, P: Purpose<L>, L: Load>(
    plan: Plan,
    reach: Reach,
    purpose: fn(Build) -> P,
    load: L,
) -> All {
    Pe::with(|pe| {
        let serial = pe.collections_made.get().checked_add(1);
        pe.collections_made.set(serial.expect("a PE creates under 2^32 collections"));
        let id = CollectionId { creator: pe.scheduler.id(), serial: pe.collections_made.get() };
        let Plan { layout, map, anchor } = plan;
        let all = All { job: pe.program.job, id, layout };
        let build = Build { all, chare: TypeHash::of::<C>(), number: 0, map, anchor };
        announce(pe, build, move |pe, build| spread(pe, reach, purpose(build), load));
        all
    })
}

/// Gives a creation its number, and has `send` spread it.
fn announce(pe: &Pe, build: Build, send: impl FnOnce(&Pe, Build) + 'static) {
    // Another PE may have passed on the proxy of a collection that has no number yet.
    let foreign = build.anchor.or(build.map).filter(|needed| needed.creator != pe.scheduler.id());
    foreign.into_iter().for_each(|needed| pe.outbox.await_creation(pe, needed));
    let send = move |pe: &Pe, number| send(pe, Build { number, ..build });
    if build.anchor.or(foreign).is_some() {
        pe.outbox.numbered(pe, Sequence::Creations, send);
    } else {
        pe.outbox.creation(pe, send);
    }
}

/// The creation of an array or group on one PE.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Build {
    #[serde(with = "crate::model::letter::checked")]
    all: All,
    chare: TypeHash,
    /// Among the job's creations.
    number: u64,
    map: Option<CollectionId>,
    /// The array that it is bound to.
    #[serde(with = "crate::model::letter::checked")]
    anchor: Option<CollectionId>,
}

impl Build {
    /// That of a collection from a checkpoint, which needs no number.
    pub(crate) fn again(
        all: All,
        chare: TypeHash,
        map: Option<CollectionId>,
        anchor: Option<CollectionId>,
    ) -> Self {
        Self { all, chare, number: 0, map, anchor }
    }

    /// Opens the collection here. If it begins full, that makes room for this PE's share.
    pub(crate) fn found(
        self,
        pe: &Pe,
        began_full: bool,
        contributions: Option<Arc<AtomicU64>>,
    ) -> Result<Rc<Collection>, String> {
        let Self { all, chare, mut map, anchor, .. } = self;
        let share = if began_full { all.layout.share(pe.scheduler.id()) } else { Share::default() };
        let mut family = Rc::default();
        if let Some(anchor) = anchor.map(|anchor| pe.directory.collection(anchor)) {
            (map, family) = (anchor.charter().map, anchor.charter().family.clone());
        }
        family.borrow_mut().push(all.id);
        let members = Members::with_room(all.layout.grid, share);
        let members =
            members.ok_or_else(|| format!("{} elements do not fit one PE's memory", share.len))?;
        let collection = pe.directory.collection(all.id);
        collection.found(
            pe,
            Charter { all, chare, began_full, map, family, branch_contributions: contributions },
            members,
        );
        Ok(collection)
    }

    /// The indices whose home this is.
    fn indices(self, pe: &Pe, collection: &Collection) -> Result<Vec<Code>, String> {
        let (Layout { grid, map, .. }, me) = (self.all.layout, pe.scheduler.id());
        if map != Map::Custom {
            return Ok(self.all.layout.share(me).positions().map(|at| grid.index(at)).collect());
        }
        let mut indices = Vec::new();
        for index in (0..grid.len).map(|at| grid.index(at)) {
            indices.extend((collection.home(pe, index)? == me).then_some(index));
        }
        Ok(indices)
    }

    fn construct<K: Constructor>(self, pe: &Pe, message: Message<K>) -> Result<(), String> {
        let collection = self.found(pe, true, None)?;
        let (indices, is_bound) = (self.indices(pe, &collection)?, self.anchor.is_some());
        if is_bound {
            pe.incomplete_arrays.add(collection.id, self.number);
        }
        for (&index, message) in indices.iter().zip(std::iter::repeat_n(message, indices.len())) {
            let enrolment = collection.gathering.borrow_mut().enrol(Checksum::of_original(index));
            // A home has no record of the elements that are with it.
            let is_family_away =
                || collection.find_relative(index, |key| pe.whereabouts.place(key)).is_some();
            if pe.scheduler.process().has_ended() {
                break;
            } else if is_bound && is_family_away() {
                send_to_family(pe, Key { collection: collection.id, index }, enrolment, message);
            } else {
                move_in(pe, &collection, index, enrolment, message, |_| {});
            }
        }
        reduction::allow(pe, &collection);
        if is_bound && pe.scheduler.id() == crate::provider::ROOT_PE {
            wave::start(pe, Completion(collection.id));
        }
        Ok(())
    }
}

/// Constructs a member here, and calls `then` before it can leave.
#[inline]
pub(super) fn move_in<K: Constructor>(
    pe: &Pe,
    collection: &Rc<Collection>,
    index: Code,
    enrolment: Enrolment,
    message: Message<K>,
    then: fn(&Seat),
) {
    let seat =
        Seat::new(Key { collection: collection.id, index }, Some(collection.clone()), K::INFO);
    collection.gathering.borrow_mut().admit(enrolment.first_reduction);
    Cx::move_in(
        pe,
        seat.enrolled(enrolment),
        |cx| K::construct(cx, message.params, &message.views),
        then,
    );
}

impl<K: Constructor> Purpose<Message<K>> for Build {
    fn fulfil(self, pe: &Pe, message: Message<K>) {
        pe.directory.creations.after(pe, self.number, move |pe| {
            // First, so that what the constructors create comes after this collection everywhere.
            pe.directory.creations.advance(pe);
            if let Err(cause) = self.construct(pe, message) {
                pe.scheduler.fail(format!("{}: an element cannot be created: {cause}", K::INFO));
            }
        });
    }
}

impl Purpose<()> for Build {
    fn fulfil(self, pe: &Pe, (): ()) {
        pe.directory.creations.after(pe, self.number, move |pe| {
            pe.directory.creations.advance(pe);
            match self.found(pe, false, None) {
                Ok(collection) => reduction::advance(pe, &collection),
                Err(cause) => pe.scheduler.fail(format!("an array cannot be created: {cause}")),
            }
        });
    }
}

/// The construction of a nodegroup's branch, which every PE of the process then gets a share of.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct BuildBranch(Build);

/// Opens a nodegroup on one of the PEs that share its branch.
pub(crate) fn branch_seat(
    pe: &Pe,
    build: Build,
    contributions: Arc<AtomicU64>,
    method: &'static MethodInfo,
) -> Seat {
    let collection = build.found(pe, false, Some(contributions));
    let collection = collection.expect("a nodegroup is not bound, and needs no room");
    let index = u64::from(pe.scheduler.process().id.0).into();
    Seat::new(Key { collection: collection.id, index }, Some(collection), method)
        .enrolled(Enrolment { first_reduction: 0, checksum: Checksum::of_original(index) })
        .of_branch()
}

impl BuildBranch {
    fn seat<K: Constructor>(self, pe: &Pe, contributions: Arc<AtomicU64>) -> Seat {
        pe.directory.creations.advance(pe);
        branch_seat(pe, self.0, contributions, K::INFO)
    }

    fn construct<K: Constructor<Chare: Send + Sync>>(self, pe: &Pe, message: Message<K>) {
        let contributions = Arc::new(AtomicU64::new(0));
        let seat = self.seat::<K>(pe, contributions.clone());

        let mut gathering = seat.member_of().gathering.borrow_mut();
        gathering.enrol(seat.checksum);
        gathering.admit(0);
        drop(gathering);
        reduction::allow(pe, seat.member_of());

        let mut cx = Cx { seat, lodging: Lodging::vacant() };
        let constructor = || K::construct(&cx, message.params, &message.views);
        let Some(branch) = cx.seat.run(pe, K::INFO, constructor).map(SharedBranch::new) else {
            return;
        };
        for neighbour in pe.scheduler.process().pes().skip(1) {
            let (lodging, contributions) = (Box::new(branch.clone()), contributions.clone());
            let share = move |pe: &Pe| {
                let seat = self.seat::<K>(pe, contributions);
                pe.directory
                    .insert(Rc::new(Cx::<K::Chare> { seat, lodging: Lodging::Branch(lodging) }));
            };
            pe.run_on(PeId(neighbour), move |pe| {
                pe.directory.creations.after(pe, self.0.number, share)
            });
        }
        cx.lodging = Lodging::Branch(Box::new(branch));
        pe.directory.insert(Rc::new(cx));
    }
}

impl<K: Constructor<Chare: Send + Sync>> Purpose<Message<K>> for BuildBranch {
    fn fulfil(self, pe: &Pe, message: Message<K>) {
        pe.directory.creations.after(pe, self.0.number, move |pe| self.construct(pe, message));
    }
}
