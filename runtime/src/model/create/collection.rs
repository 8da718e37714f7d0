//! Creating arrays, groups and nodegroups. Every PE constructs them all in the same order.

use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use serde::{Deserialize, Serialize};

use super::array_options::{ArrayOptions, Plan};
use super::insert::host_of_family;
use crate::model::call::method::{Constructor, Message};
use crate::model::chare::lodging::{Lodging, SharedBranch};
use crate::model::chare::{Chare, Cx, Seat};
use crate::model::collective::broadcast::{Spread, spread};
use crate::model::collective::outbox::Sequence;
use crate::model::collective::reduction;
use crate::model::collective::tree::Reach;
use crate::model::letter::parcel::{Load, Parcel, Purpose};
use crate::model::pe::Pe;
use crate::model::place::address::{All, CollectionId, Key};
use crate::model::place::collection::{Charter, Collection, Members};
use crate::model::place::layout::{Layout, Map, Share};
use crate::model::place::whereabouts::Event;
use crate::provider::PeId;
use crate::scheduler::{Code, Site};

/// Creates an array, with an element for each index of its shape.
#[track_caller]
pub fn create_array<K: Constructor>(
    options: ArrayOptions<<K::Chare as Chare>::Index>,
    message: Message<K>,
) -> All {
    create(options.plan(K::Chare::NAME), Reach::Pes, |build| build, message)
}

/// Creates an array without elements.
#[track_caller]
pub fn create_empty<C: Chare>(options: ArrayOptions<C::Index>) -> All {
    create(options.plan(C::NAME), Reach::Pes, |build| build, ())
}

/// Creates a group.
#[track_caller]
pub fn create_group<K: Constructor>(message: Message<K>) -> All {
    let layout = Layout::of_group(Pe::with(Pe::topology));
    create(Plan { layout, map: None, anchor: None }, Reach::Pes, |build| build, message)
}

/// Creates a nodegroup.
#[track_caller]
pub fn create_node_group<K: Constructor<Chare: Send + Sync>>(message: Message<K>) -> All {
    let layout = Layout::of_node_group(Pe::with(Pe::topology));
    create(Plan { layout, map: None, anchor: None }, Reach::Processes, BuildBranch, message)
}

fn create<P: Purpose<L>, L: Load>(
    plan: Plan,
    reach: Reach,
    purpose: fn(Build) -> P,
    load: L,
) -> All {
    Pe::with(|pe| {
        // An unregistered chare would work until it met another process, so it is refused anywhere.
        pe.program.registry.id_of::<Parcel<Spread<P>, L>>();
        let serial = pe.collections_made.get().checked_add(1);
        pe.collections_made.set(serial.expect("a PE creates under 2^32 collections"));
        let id = CollectionId { creator: pe.scheduler.id(), serial: pe.collections_made.get() };
        let Plan { layout, map, anchor } = plan;
        let all = All { job: pe.program.job, id, layout };
        let start = move |pe: &Pe, number| {
            spread(pe, reach, purpose(Build { all, number, map, anchor }), load)
        };
        if anchor.is_some() {
            pe.outbox.numbered(pe, Sequence::Creations, start);
        } else {
            pe.outbox.creation(pe, start);
        }
        all
    })
}

/// The creation of an array or group on one PE.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Build {
    all: All,
    /// Among the job's creations.
    number: u64,
    map: Option<CollectionId>,
    /// The array that it is bound to.
    anchor: Option<CollectionId>,
}

impl Build {
    /// Opens the collection here, with room for `share`.
    fn found(
        self,
        pe: &Pe,
        share: Share,
        contributions: Option<Arc<AtomicU64>>,
    ) -> Result<Rc<Collection>, String> {
        let Self { all, mut map, anchor, .. } = self;
        let mut family = Rc::default();
        if let Some(anchor) = anchor.map(|anchor| pe.directory.collection(anchor)) {
            if !anchor.is_created() {
                return Err("the array that it is bound to has not been created yet".into());
            }
            (map, family) = (anchor.charter().map, anchor.charter().family.clone());
        }
        family.borrow_mut().push(all.id);
        let members = Members::with_room(all.layout.grid, share);
        let members =
            members.ok_or_else(|| format!("{} elements do not fit one PE's memory", share.len))?;
        let collection = pe.directory.collection(all.id);
        collection.found(
            pe,
            Charter { all, map, family, branch_contributions: contributions },
            members,
        );
        Ok(collection)
    }

    /// The indices to construct here. A bound element goes where its family is, whatever its home.
    fn indices(self, pe: &Pe, collection: &Collection) -> Result<Vec<Code>, String> {
        let (Layout { grid, map, .. }, me) = (self.all.layout, pe.scheduler.id());
        let mut indices =
            Vec::from_iter(self.all.layout.share(me).positions().map(|at| grid.index(at)));
        for index in (0..if map == Map::Custom { grid.len } else { 0 }).map(|at| grid.index(at)) {
            indices.extend((collection.home(pe, index)? == me).then_some(index));
        }
        if self.anchor.is_none() {
            return Ok(indices);
        }
        indices.retain(|&index| {
            let host = host_of_family(pe, collection, index).filter(|&host| host != me);
            host.inspect(|_| pe.whereabouts.expect(Key { collection: collection.id, index }, host))
                .is_none()
        });
        let mut guests = Vec::new();
        for &relative in &*collection.charter().family.borrow() {
            let relative = pe.directory.collection(relative);
            for index in relative.members.borrow().iter().map(|member| member.seat().key.index) {
                let is_guest = grid.position(index).is_some() && collection.home(pe, index)? != me;
                guests.extend(is_guest.then_some(index));
            }
        }
        guests.sort_unstable();
        guests.dedup();
        Ok([indices, guests].concat())
    }

    fn construct<K: Constructor>(self, pe: &Pe, message: Message<K>) -> Result<(), String> {
        let collection = self.found(pe, self.all.layout.share(pe.scheduler.id()), None)?;
        let indices = self.indices(pe, &collection)?;
        for (&index, message) in indices.iter().zip(std::iter::repeat_n(message, indices.len())) {
            if pe.scheduler.process().has_ended() {
                break;
            }
            collection.gathering.borrow_mut().enrol(index);
            move_in(pe, &collection, index, 0, message, self.anchor.is_some());
        }
        reduction::allow(pe, &collection);
        Ok(())
    }
}

/// Constructs a member here, and if it may have a home elsewhere, tells that.
#[inline]
pub(super) fn move_in<K: Constructor>(
    pe: &Pe,
    collection: &Rc<Collection>,
    index: Code,
    first_reduction: u64,
    message: Message<K>,
    tell_home: bool,
) {
    let seat =
        Seat::new(Key { collection: collection.id, index }, Some(collection.clone()), K::INFO);
    seat.next_reduction.set(first_reduction);
    collection.gathering.borrow_mut().admit(first_reduction);
    let announce = |seat: &Seat| {
        if tell_home && seat.is_staying() {
            pe.whereabouts.announce(pe, seat.site(), seat.key, Event::Constructed);
        }
    };
    Cx::move_in(pe, seat, |cx| K::construct(cx, message.params, &message.views), announce);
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
            match self.found(pe, Share::default(), None) {
                Ok(collection) => reduction::advance(pe, &collection),
                Err(cause) => pe.scheduler.fail(format!("an array cannot be created: {cause}")),
            }
        });
    }
}

/// The construction of a nodegroup's branch, which every PE of the process then gets a share of.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct BuildBranch(Build);

impl BuildBranch {
    fn seat<K: Constructor>(self, pe: &Pe, contributions: Arc<AtomicU64>) -> Seat {
        pe.directory.creations.advance(pe);
        let collection = self.0.found(pe, Share::default(), Some(contributions));
        let collection = collection.expect("a nodegroup is not bound, and needs no room");
        let index = u64::from(pe.scheduler.process().id.0).into();
        Seat::new(Key { collection: collection.id, index }, Some(collection), K::INFO).of_branch()
    }

    fn construct<K: Constructor<Chare: Send + Sync>>(self, pe: &Pe, message: Message<K>) {
        let contributions = Arc::new(AtomicU64::new(0));
        let seat = self.seat::<K>(pe, contributions.clone());
        let Site { index, .. } = seat.site();
        let mut gathering = seat.member_of().gathering.borrow_mut();
        gathering.enrol(index);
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
