//! Creating chares and collections. The creator makes up the address, so it can send at once.

use std::cell::{Cell, RefCell};
use std::marker::PhantomData;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use rustc_hash::FxHashMap;

use super::address::{All, CollectionId, Key, One};
use super::broadcast::{self, Broadcast, Fanout};
use super::chare::{Args, Chare, MainChare};
use super::cx::Cx;
use super::directory::{Household, Resident};
use super::invoke;
use super::method::{Constructor, Message, Needed};
use super::pe::Pe;
use super::seat::Seat;
use super::wire::{self, Decoder, Encoder, Letter};

use crate::matching::Integer;
use crate::provider::PeId;

/// The size and place of a new array. An integer converts to one, as in `TileProxy::create(16)`.
///
/// Elements are spread in equal blocks of consecutive indices. An array with fewer elements than
/// PEs has one on each of the first.
#[doc(alias = "CkArrayOptions")]
#[derive(Clone, Debug)]
pub struct ArrayOptions {
    len: u64,
    pes: Option<Range<usize>>,
}

impl ArrayOptions {
    /// `len` elements over all PEs.
    ///
    /// # Panics
    ///
    /// If `len` is negative.
    #[track_caller]
    pub fn new(len: impl Integer) -> Self {
        let Ok(len) = len.widen().try_into() else {
            panic!("an array cannot have {} elements", len.widen())
        };
        Self { len, pes: None }
    }

    /// Uses only these PEs.
    #[must_use]
    pub fn on_pes(self, pes: Range<usize>) -> Self {
        Self { pes: Some(pes), ..self }
    }
}

impl<I: Integer> From<I> for ArrayOptions {
    #[track_caller]
    fn from(len: I) -> Self {
        Self::new(len)
    }
}

/// The counters from which a PE makes addresses.
pub(super) struct Creator {
    collections: Cell<u32>,
    /// How many singletons it has put on each PE.
    singletons: RefCell<FxHashMap<PeId, u64>>,
    /// Where the last one went, if its creator did not choose.
    last_placed: Cell<u32>,
}

impl Creator {
    pub(super) fn new(me: PeId) -> Self {
        Self {
            collections: Cell::new(0),
            singletons: RefCell::default(),
            last_placed: Cell::new(me.0),
        }
    }
}

fn singleton_address(pe: &Pe, on: PeId) -> One {
    let mut counts = pe.creator.singletons.borrow_mut();
    let count = counts.entry(on).or_default();
    let key = Key { collection: CollectionId::singletons(pe.scheduler.id()), index: *count };
    *count += 1;
    One { job: pe.program.job, pe: on, key }
}

/// Creates a singleton on each PE in turn.
#[track_caller]
pub fn create_chare<K: Constructor<Chare: Chare<State = K::Chare>>>(message: Message<K>) -> One {
    let on = Pe::with(|pe| {
        pe.creator.last_placed.update(|last| (last + 1) % pe.topology().pes());
        pe.creator.last_placed.get()
    });
    create_chare_on(on, message)
}

/// Creates a singleton on PE `on`.
#[track_caller]
pub fn create_chare_on<K: Constructor<Chare: Chare<State = K::Chare>>>(
    on: impl Integer,
    message: Message<K>,
) -> One {
    let (on, pes) = (on.widen(), Pe::with(|pe| pe.topology().pes()));
    assert!((0..pes.into()).contains(&on), "there is no PE {on}: the job has {pes}");
    Pe::with(|pe| {
        // An unregistered chare would work until it met another process, so it is refused anywhere.
        pe.program.registry.id_of::<Create<K>>();
        let address = singleton_address(pe, PeId(on as u32));
        Create { key: address.key, message }.send(pe, address.pe);
        address
    })
}

/// Creates an array.
#[track_caller]
pub fn create_array<K: Constructor<Chare: Chare<State = K::Chare>>>(
    options: ArrayOptions,
    message: Message<K>,
) -> All {
    let count = Pe::with(|pe| pe.topology().pes()) as usize;
    let pes = options.pes.unwrap_or(0..count);
    assert!(!pes.is_empty() && pes.end <= count, "an array cannot be on PEs {pes:?} of {count}");
    create_collection::<CreateMembers<K>>(options.len, pes.start as u32..pes.end as u32, 1, message)
}

/// Creates a group: an array with one element on each PE.
#[track_caller]
pub fn create_group<K: Constructor<Chare: Chare<State = K::Chare>>>(message: Message<K>) -> All {
    create_array(Pe::with(|pe| pe.topology().pes()).into(), message)
}

/// Creates a nodegroup.
#[track_caller]
pub fn create_node_group<K: Constructor<Chare: Chare<State = Arc<K::Chare>> + Send + Sync>>(
    message: Message<K>,
) -> All {
    let topology = Pe::with(Pe::topology);
    let (len, pes) = (topology.processes.into(), 0..topology.pes());
    create_collection::<CreateBranch<K>>(len, pes, topology.per_process, message)
}

fn create_collection<F: Fanout>(
    len: u64,
    pes: Range<u32>,
    step: u32,
    message: Message<F::Method>,
) -> All {
    Pe::with(|pe| {
        pe.program.registry.id_of::<Broadcast<F>>();
        let counter = &pe.creator.collections;
        counter.set(counter.get().checked_add(1).expect("a PE creates under 2^32 collections"));
        let id = CollectionId { creator: pe.scheduler.id(), serial: counter.get() };
        let all = All::new(pe.program.job, id, len, pes, step);
        broadcast::start::<F>(pe, all, message);
        all
    })
}

pub(super) fn main_chare<M: MainChare>(pe: &Pe, args: Args) {
    let address = singleton_address(pe, pe.scheduler.id());
    let cx = Cx::new(Seat::new(address, None, M::CONSTRUCTOR));
    if let Some(main) = cx.seat.run(pe, M::CONSTRUCTOR, || M::construct(&cx, args)) {
        settle(pe, address.key, [Resident { cx, state: main.into() }].into());
    }
}

/// Runs a constructor. `None` means that the job has failed.
fn construct<K: Constructor>(
    pe: &Pe,
    seat: Seat,
    message: Message<K>,
) -> Option<(Cx<K::Chare>, K::Chare)> {
    let cx = Cx::new(seat);
    let chare = cx.seat.run(pe, K::INFO, || K::construct(&cx, message.params, &message.views))?;
    Some((cx, chare))
}

/// Files chares, of which the first is `key`'s, and lets their early messages in.
fn settle<C: Chare>(pe: &Pe, key: Key, residents: smallvec::SmallVec<[Resident<C>; 1]>) {
    let household = Rc::new(Household { first: key.index, residents });
    for early in pe.directory.insert(key, household.clone()) {
        pe.scheduler.enqueue(early);
    }
    household.residents[0].cx.leave_if_asked(pe);
}

/// The construction of a singleton.
pub(super) struct Create<K: Constructor> {
    key: Key,
    message: Message<K>,
}

impl<K: Constructor<Chare: Chare<State = K::Chare>>> Letter for Create<K> {
    fn open(self, pe: &Pe) {
        let key = self.key;
        self.message.staged(pe, Needed::Views, move |pe, message| {
            let address = One { job: pe.program.job, pe: pe.scheduler.id(), key };
            if let Some((cx, chare)) = construct(pe, Seat::new(address, None, K::INFO), message) {
                settle(pe, key, [Resident { cx, state: chare.into() }].into());
            }
        });
    }

    fn encode<'a>(&'a self, frame: &mut Encoder<'a>) {
        frame.plain(&self.key);
        self.message.encode(frame);
    }

    fn decode(frame: &mut Decoder<'_>) -> wire::Result<Self> {
        Ok(Self { key: frame.plain()?, message: Message::decode(frame)? })
    }

    fn describe() -> String {
        invoke::describe::<K>()
    }
}

/// The construction of an array's or group's members on one PE.
pub(super) struct CreateMembers<K>(PhantomData<fn() -> K>);

impl<K: Constructor<Chare: Chare<State = K::Chare>>> Fanout for CreateMembers<K> {
    type Method = K;

    fn on_holder(pe: &Pe, all: All, message: Message<K>) {
        let indices = all.indices_on(pe.scheduler.id());
        let (first, count) =
            (all.member(indices.start).key, (indices.end - indices.start) as usize);
        let mut residents = smallvec::SmallVec::with_capacity(count);
        for (index, message) in indices.zip(std::iter::repeat_n(message, count)) {
            let seat = Seat::new(all.member(index), Some(all), K::INFO);
            match construct(pe, seat, message) {
                Some((cx, chare)) if !pe.scheduler.process().has_ended() => {
                    residents.push(Resident { cx, state: chare.into() });
                }
                _ => return,
            }
        }
        settle(pe, first, residents);
    }
}

/// The construction of a nodegroup's branch, which every PE of the process then gets a share of.
pub(super) struct CreateBranch<K>(PhantomData<fn() -> K>);

impl<K: Constructor<Chare: Chare<State = Arc<K::Chare>> + Send + Sync>> Fanout for CreateBranch<K> {
    type Method = K;

    fn on_holder(pe: &Pe, all: All, message: Message<K>) {
        let (process, contributions) = (pe.scheduler.process(), Arc::new(AtomicU64::new(0)));
        let address = all.member(process.id.0.into());
        let seat = move || Seat::new(address, Some(all), K::INFO).of_branch(contributions.clone());
        let Some((_, branch)) = construct(pe, seat(), message) else { return };
        let branch = Arc::new(branch);
        for neighbour in process.pes() {
            let (seat, branch) = (seat.clone(), branch.clone());
            let share = move |pe: &Pe| {
                let resident = Resident::<K::Chare> { cx: Cx::new(seat()), state: branch.into() };
                settle(pe, address.key, [resident].into());
            };
            pe.run_on(PeId(neighbour), share);
        }
    }
}
