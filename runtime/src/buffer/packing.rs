//! Serialising a whole chare's buffers and regions, so that they come back as they were related.
//!
//! While a [`Packing`] is current, a region lists the parts that it has lent, and a buffer that is one
//! of those says which. If the chare is moving, long memory is set aside as *bulk*, to travel without
//! being copied.

use std::borrow::Cow;
use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::sync::atomic::{Ordering, fence};
use std::sync::{Arc, Weak};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

use super::element::ElementType;
use super::scoped::Scoped;
use super::storage::{Sink, Source, Storage, Ticket};

const SHORTEST_BULK: usize = 8 << 10;

/// What a chare is serialised for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Errand {
    /// It is dropped next.
    Move,
    /// It stays.
    Checkpoint,
}

/// Where some memory's bytes are.
#[derive(Serialize, Deserialize)]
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

pub(crate) struct Packing {
    errand: Cell<Option<Errand>>,
    /// The writable loans of the regions so far, and whether their buffers have been seen.
    leases: RefCell<Vec<(Arc<Ticket>, bool)>>,
    bulk: RefCell<Vec<Bulk>>,
    /// Serde's own errors may keep no text.
    refusal: Cell<Option<&'static str>>,
}

#[derive(Default)]
pub(crate) struct Unpacking {
    leases: RefCell<Vec<Option<Sink>>>,
    bulk: RefCell<VecDeque<Source>>,
}

thread_local! {
    static PACKING: Scoped<Packing> = const { Scoped::new() };
    static UNPACKING: Scoped<Unpacking> = const { Scoped::new() };
}

impl Packing {
    pub(crate) fn new(errand: Errand) -> Self {
        let (leases, bulk, refusal) = Default::default();
        Self { errand: Cell::new(Some(errand)), leases, bulk, refusal }
    }

    /// Has `work` serialise a chare. Fails too if that leaves out a buffer that a region has lent.
    pub(crate) fn pack(&self, work: impl FnOnce() -> Result<(), String>) -> Result<(), String> {
        let packed = Scoped::lend(&PACKING, self, work);
        packed.map_err(|cause| self.refusal.take().map_or(cause, Into::into))?;
        match self.leases.borrow().iter().all(|&(_, is_seen)| is_seen) {
            true => Ok(()),
            false => Err("a region of its has lent a buffer that does not go with it".into()),
        }
    }

    /// The bulk of a chare that has been dropped. `None` if something still may write it.
    pub(crate) fn into_bulk(self) -> Option<Vec<Source>> {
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
        Scoped::with(&PACKING, |it| work(it.filter(|it| it.errand.get().is_some())))
    }

    /// Runs `work` as if no chare were being serialised, for bytes that are read apart from it.
    pub(crate) fn apart<R>(work: impl FnOnce() -> R) -> R {
        Scoped::with(&PACKING, |packing| {
            let errand = packing.and_then(|it| it.errand.take());
            let result = work();
            packing.inspect(|it| it.errand.set(errand));
            result
        })
    }

    pub(super) fn refuse<E: ser::Error>(&self, cause: &'static str) -> E {
        self.refusal.set(Some(cause));
        E::custom(cause)
    }

    /// Fails within a checkpoint, for a value that would mean nothing after a restart.
    pub(crate) fn refuse_checkpoint<E: ser::Error>(cause: &'static str) -> Result<(), E> {
        Self::with(|it| match it.filter(|it| it.errand.get() == Some(Errand::Checkpoint)) {
            Some(packing) => Err(packing.refuse(cause)),
            None => Ok(()),
        })
    }

    /// Whether memory of this length travels as bulk.
    pub(super) fn sets_aside(&self, bytes: usize) -> bool {
        self.errand.get() == Some(Errand::Move) && bytes >= SHORTEST_BULK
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

impl Unpacking {
    pub(crate) fn run<R>(bulk: impl IntoIterator<Item = Source>, work: impl FnOnce() -> R) -> R {
        let bulk = RefCell::new(bulk.into_iter().collect());
        Scoped::lend(&UNPACKING, &Self { bulk, ..Self::default() }, work)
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
            Self::Bulk => Unpacking::with(|it| it?.bulk.borrow_mut().pop_front()),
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

/// Outside a [`Packing`], just the bytes.
impl Serialize for Source {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Packing::with(|packing| match packing {
            None => serializer.serialize_bytes(self.bytes()),
            Some(packing) if self.home().is_some() => Err(packing.refuse(ON_DEVICE)),
            Some(packing)
                if self.is_watched() && packing.errand.get() == Some(Errand::Checkpoint) =>
            {
                Err(packing.refuse("it has a buffer whose sender waits for a source callback"))
            }
            // Its sender is told when the chare has done with it, wherever that is.
            Some(packing)
                if packing.sets_aside(if self.is_watched() {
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

/// Within a [`Packing`] all of its capacity, after its number among the leases and its length.
impl Serialize for Sink {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Packing::with(|packing| {
            let Some(packing) = packing else { return serializer.serialize_bytes(self.bytes()) };
            if self.home().is_some() {
                return Err(packing.refuse(ON_DEVICE));
            }
            let foreign = || {
                packing.refuse(
                    "it has a buffer from a region that is not its own, or is a later field",
                )
            };
            let lease =
                self.ticket().map(|it| packing.claim(it).ok_or_else(foreign)).transpose()?;
            let stowed = match lease.is_none() && packing.sets_aside(self.byte_capacity()) {
                true => packing.set_aside(Bulk::Sink(self.0.storage.clone())),
                false => Stowed::Inline(self.all_bytes().into()),
            };
            (lease, self.byte_len(), stowed).serialize(serializer)
        })
    }
}

impl Source {
    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(
        deserializer: D,
        element: &'static ElementType,
    ) -> Result<Self, D::Error> {
        match Unpacking::with(|it| it.is_some()) {
            true => Stowed::deserialize(deserializer)?,
            false => Stowed::Inline(serde_bytes::deserialize(deserializer)?),
        }
        .into_source(element)
    }
}

impl Sink {
    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(
        deserializer: D,
        element: &'static ElementType,
    ) -> Result<Self, D::Error> {
        if Unpacking::with(|it| it.is_none()) {
            return Stowed::Inline(serde_bytes::deserialize(deserializer)?).into_sink(element);
        }
        let (lease, len, stowed): (Option<usize>, usize, Stowed<'de>) =
            Deserialize::deserialize(deserializer)?;
        let sink = match (lease, stowed) {
            (None, stowed) => Some(stowed.into_sink(element)?),
            (Some(lease), Stowed::Inline(bytes)) => {
                let mut sink = Unpacking::with(|it| it?.leases.borrow_mut().get_mut(lease)?.take());
                sink.iter_mut().for_each(|sink| sink.fill_with(&bytes));
                sink
            }
            (Some(_), Stowed::Bulk) => None,
        };
        let fits = |it: &Self| {
            it.element() == element && len <= it.byte_capacity() && len.is_multiple_of(element.size)
        };
        let mut sink =
            sink.filter(fits).ok_or_else(|| de::Error::custom("a buffer does not fit"))?;
        sink.set_byte_len(len);
        Ok(sink)
    }
}
