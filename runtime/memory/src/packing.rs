//! Serialising a whole chare's buffers and regions, so that they come back as they were related.
//!
//! While a [`PackContext`] is current, a region lists the parts that it has lent, and a buffer that is one
//! of those says which. If the chare is moving, long memory is set aside as *bulk*, to travel without
//! being copied.

use std::borrow::Cow;
use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::sync::atomic::{Ordering, fence};
use std::sync::{Arc, Weak};

use serde::de::DeserializeSeed;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

use super::element::ElementType;
use super::scoped::Scoped;
use super::storage::{Sink, Source, Storage, Ticket};

const SHORTEST_BULK: usize = 8 << 10;

/// What a chare is serialised for.
#[derive(Clone, Copy, PartialEq)]
pub enum PackMode {
    /// It is dropped next.
    Move,
    /// It stays.
    Checkpoint,
    /// No chare is: the bytes are read [apart](PackContext::detached) from any that is being serialised.
    Detached,
}

/// Where some memory's bytes are.
#[derive(Serialize, Deserialize)]
#[serde(rename = "Stowed")]
pub(super) enum Stowed<'a> {
    Inline(#[serde(borrow, with = "serde_bytes")] Cow<'a, [u8]>),
    /// The next of the bulk.
    Bulk,
}

/// Memory that may be read once its writers are gone.
pub(super) enum Bulk {
    Shared(Source),
    Sink(Arc<Storage>),
    /// With what the region and its writable loans hold.
    Region(Arc<Storage>, Weak<()>),
}

pub struct PackContext {
    errand: PackMode,
    /// The types of the values that enclose the one being serialised, the outermost first.
    owners: RefCell<Vec<&'static str>>,
    /// The writable loans of the regions so far, and whether their buffers have been seen.
    leases: RefCell<Vec<(Arc<Ticket>, bool)>>,
    bulk: RefCell<Vec<Bulk>>,
    /// Why the runtime has refused a value. It is reported in place of serde's error.
    refusal: Cell<Option<String>>,
}

#[derive(Default)]
pub struct UnpackContext {
    leases: RefCell<Vec<Option<Sink>>>,
    bulk: RefCell<VecDeque<Source>>,
    is_version_1: bool,
}

thread_local! {
    static PACKING: Scoped<PackContext> = const { Scoped::new() };
    static UNPACKING: Scoped<UnpackContext> = const { Scoped::new() };
}

impl PackContext {
    pub fn new(errand: PackMode) -> Self {
        let (owners, leases, bulk, refusal) = Default::default();
        Self { errand, owners, leases, bulk, refusal }
    }

    /// Has `work` serialise a chare. Fails too if that leaves out a buffer that a region has lent.
    pub fn pack(&self, work: impl FnOnce() -> Result<(), String>) -> Result<(), String> {
        let packed = Scoped::lend(&PACKING, self, work);
        packed.map_err(|cause| self.refusal.take().unwrap_or(cause))?;
        match self.leases.borrow().iter().all(|&(_, is_seen)| is_seen) {
            true => Ok(()),
            false => {
                Err("a region or a field of its has lent a buffer that does not go with it".into())
            }
        }
    }

    /// The bulk of a chare that has been dropped. `None` if something still may write it.
    pub fn into_bulk(self) -> Option<Vec<Source>> {
        self.leases.take();
        let source = |bulk| match bulk {
            Bulk::Shared(source) => Some(source),
            Bulk::Sink(storage) => Arc::into_inner(storage).map(Source::new),
            Bulk::Region(storage, writers) => {
                let is_alone = writers.strong_count() == 0;
                fence(Ordering::Acquire);
                is_alone.then(|| Source::all_of(storage))
            }
        };
        self.bulk.take().into_iter().map(source).collect()
    }

    #[inline]
    pub(super) fn with<R>(work: impl FnOnce(Option<&Self>) -> R) -> R {
        Scoped::with(&PACKING, |it| work(it.filter(|it| it.errand != PackMode::Detached)))
    }

    /// Runs `work` as if no chare were being serialised, for bytes that are read apart from it. Also returns
    /// why a checkpoint would [refuse](Self::refuse_checkpoint) those bytes, if it would.
    pub fn detached<R>(work: impl FnOnce() -> R) -> (R, Option<String>) {
        let packing = Self::new(PackMode::Detached);
        (Scoped::lend(&PACKING, &packing, work), packing.refusal.take())
    }

    /// Notes that what `work` serialises is within a value of the type with this name.
    #[inline]
    pub fn within_type<R>(owner: &'static str, work: impl FnOnce() -> R) -> R {
        Self::with(|packing| {
            packing.inspect(|it| it.owners.borrow_mut().push(owner));
            let result = work();
            packing.inspect(|it| _ = it.owners.borrow_mut().pop());
            result
        })
    }

    pub(super) fn refuse<E: ser::Error>(&self, cause: &str) -> E {
        self.refusal.set(Some(cause.into()));
        E::custom(cause)
    }

    /// Fails within a checkpoint, for a value that would mean nothing after a restart.
    pub fn refuse_checkpoint<E: ser::Error>(cause: &str) -> Result<(), E> {
        Scoped::with(&PACKING, |packing| match packing.map(|it| (it, it.errand)) {
            Some((packing, PackMode::Checkpoint)) => Err(packing.refuse(cause)),
            Some((packing, PackMode::Detached)) => {
                packing.refusal.set(Some(cause.into()));
                Ok(())
            }
            Some((_, PackMode::Move)) | None => Ok(()),
        })
    }

    /// Whether read-only memory of this length travels as bulk.
    fn sets_aside(&self, bytes: usize) -> bool {
        self.errand == PackMode::Move && bytes >= SHORTEST_BULK
    }

    /// Packs writable memory, whose handle must be dropped with the chare. It is copied if
    /// the handle is behind a counted pointer, or behind a hand-written `Serialize` that may hide one.
    pub(super) fn takes_over(&self, bytes: usize) -> bool {
        let owners = self.owners.borrow();
        let mentions = |owner: &str, types: &[&str]| types.iter().any(|it| owner.contains(it));
        self.sets_aside(bytes)
            && !owners.iter().any(|it| mentions(it, &["Arc<", "Rc<", "Weak<"]))
            && owners.last().is_none_or(|it| mentions(it, &["Buffer<", "Region<"]))
    }

    pub(super) fn set_aside(&self, bulk: Bulk) -> Stowed<'static> {
        self.bulk.borrow_mut().push(bulk);
        Stowed::Bulk
    }

    pub(super) fn expect(&self, lease: &Arc<Ticket>) {
        self.leases.borrow_mut().push((lease.clone(), false));
    }

    fn claim(&self, lease: &Arc<Ticket>) -> Option<usize> {
        let mut leases = self.leases.borrow_mut();
        let number = leases.iter().position(|(it, is_seen)| Arc::ptr_eq(it, lease) && !is_seen)?;
        leases[number].1 = true;
        Some(number)
    }
}

impl UnpackContext {
    pub fn run<R>(bulk: impl IntoIterator<Item = Source>, work: impl FnOnce() -> R) -> R {
        let bulk = RefCell::new(bulk.into_iter().collect());
        Scoped::lend(&UNPACKING, &Self { bulk, ..Self::default() }, work)
    }

    /// As [`run`](Self::run), for what version 1 of the checkpoint format holds.
    pub fn run_version_1<R>(work: impl FnOnce() -> R) -> R {
        Scoped::lend(&UNPACKING, &Self { is_version_1: true, ..Self::default() }, work)
    }

    /// Whether a [`Buffer`](super::Buffer) is preceded by what it does with a message that is too long.
    pub(super) fn has_excess() -> bool {
        Self::with(|it| it.is_some_and(|it| !it.is_version_1))
    }

    #[inline]
    pub(super) fn with<R>(work: impl FnOnce(Option<&Self>) -> R) -> R {
        Scoped::with(&UNPACKING, work)
    }

    pub(super) fn offer(&self, lease: Sink) {
        self.leases.borrow_mut().push(Some(lease));
    }
}

impl Stowed<'_> {
    pub(super) fn into_source<E: de::Error>(
        self,
        element: &'static ElementType,
    ) -> Result<Source, E> {
        let source = match self {
            Self::Inline(bytes) => Some(Source::copy_of(element, &bytes)),
            Self::Bulk => UnpackContext::with(|it| it?.bulk.borrow_mut().pop_front()),
        };
        let whole = source.filter(|source| source.byte_len().is_multiple_of(element.size));
        whole
            .map(|it| it.in_own_memory().retyped(element))
            .ok_or_else(|| E::custom("a buffer's bytes are missing"))
    }

    pub(super) fn into_sink<E: de::Error>(self, element: &'static ElementType) -> Result<Sink, E> {
        let sink = self.into_source(element)?.into_sink();
        Ok(sink.unwrap_or_else(|shared| Sink::copy_of(element, &shared)))
    }
}

const ON_DEVICE: &str = "a buffer that is posted or on its way to it is on a device";

/// Outside a [`PackContext`], just the bytes.
impl Serialize for Source {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        PackContext::with(|packing| match packing {
            None => serializer.serialize_bytes(self.bytes()),
            Some(packing) if self.home_queue().is_some() => Err(packing.refuse(ON_DEVICE)),
            Some(packing) if self.has_release_hook() && packing.errand == PackMode::Checkpoint => {
                Err(packing.refuse("it has a buffer whose sender waits for a source callback"))
            }
            // Its sender is told when the chare has done with it, wherever that is.
            Some(packing)
                if packing.sets_aside(if self.has_release_hook() {
                    usize::MAX
                } else {
                    self.byte_len()
                }) =>
            {
                packing.set_aside(Bulk::Shared(self.clone())).serialize(serializer)
            }
            Some(_) => Stowed::Inline(self.bytes().into()).serialize(serializer),
        })
    }
}

/// Within a [`PackContext`] all of its capacity, after its number among the leases and its length.
impl Serialize for Sink {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        PackContext::with(|packing| {
            let Some(packing) = packing else { return serializer.serialize_bytes(self.bytes()) };
            if self.home_queue().is_some() {
                return Err(packing.refuse(ON_DEVICE));
            }
            let foreign = || {
                packing.refuse(
                    "it has a buffer from a region that is not its own, or is a later field",
                )
            };
            let lease =
                self.ticket().map(|it| packing.claim(it).ok_or_else(foreign)).transpose()?;
            let stowed = match lease.is_none() && packing.takes_over(self.byte_capacity()) {
                true => packing.set_aside(Bulk::Sink(self.0.storage.clone())),
                false => Stowed::Inline(self.all_bytes().into()),
            };
            (lease, self.byte_len(), stowed).serialize(serializer)
        })
    }
}

/// Deserialises a [`Source`] of these elements.
pub struct SourceSeed(pub &'static ElementType);

impl<'de> DeserializeSeed<'de> for SourceSeed {
    type Value = Source;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Source, D::Error> {
        match UnpackContext::with(|it| it.is_some()) {
            true => Stowed::deserialize(deserializer)?,
            false => Stowed::Inline(serde_bytes::deserialize(deserializer)?),
        }
        .into_source(self.0)
    }
}

/// Deserialises a [`Sink`] of these elements.
pub struct SinkSeed(pub &'static ElementType);

impl<'de> DeserializeSeed<'de> for SinkSeed {
    type Value = Sink;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Sink, D::Error> {
        let Self(element) = self;
        if UnpackContext::with(|it| it.is_none()) {
            return Stowed::Inline(serde_bytes::deserialize(deserializer)?).into_sink(element);
        }
        let (lease, len, stowed): (Option<usize>, usize, Stowed<'de>) =
            Deserialize::deserialize(deserializer)?;
        let sink = match (lease, stowed) {
            (None, stowed) => Some(stowed.into_sink(element)?),
            (Some(lease), Stowed::Inline(bytes)) => {
                let mut sink =
                    UnpackContext::with(|it| it?.leases.borrow_mut().get_mut(lease)?.take());
                sink.iter_mut().for_each(|sink| sink.fill_with(&bytes));
                sink
            }
            (Some(_), Stowed::Bulk) => None,
        };
        let fits = |it: &Sink| {
            it.element() == element && len <= it.byte_capacity() && len.is_multiple_of(element.size)
        };
        let mut sink =
            sink.filter(fits).ok_or_else(|| de::Error::custom("a buffer does not fit"))?;
        sink.set_byte_len(len);
        Ok(sink)
    }
}
