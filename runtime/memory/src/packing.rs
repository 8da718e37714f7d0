//! Serialising all of a chare's buffers and regions, so that they come back related as they were.
//!
//! While a [`PackContext`] is current, a region lists the parts that it has lent for writing, and a
//! buffer that is one of those says which. If the chare is migrating, long memory is not serialised
//! but collected as *bulk*, which travels beside the bytes without a copy. Serde has no way to pass a
//! context, so both contexts are thread-local.

use std::borrow::Cow;
use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::{Ordering, fence};
use std::sync::{Arc, Weak};

use serde::de::DeserializeSeed;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

use crate::element::ElementType;
use crate::handles::{Sink, Source};
use crate::pooled::PooledArc;
use crate::scoped::Scoped;
use crate::storage::{LoanToken, Storage};

const SHORTEST_BULK: usize = 8 << 10;

const ON_DEVICE: &str = "a buffer that is posted or on its way to it is on a device";
const FOREIGN_LOAN: &str = "it has a buffer from a region that is not among its earlier fields";
const LOAN_LEFT_OUT: &str =
    "one of its regions or fields has lent a buffer that does not go with it";

/// What a chare is serialised for.
#[derive(Clone, Copy, PartialEq)]
pub enum PackMode {
    /// The chare migrates, and is dropped right afterwards.
    Move,
    /// The chare is saved, and goes on running.
    Checkpoint,
    /// The value is no part of a chare: see [`PackContext::detached`].
    Detached,
}

/// The serialised form of some memory. Checkpoints store it under its serde name.
#[derive(Serialize, Deserialize)]
#[serde(rename = "Stowed")]
pub(crate) enum PackedBytes<'a> {
    Inline(#[serde(borrow, with = "serde_bytes")] Cow<'a, [u8]>),
    /// The bytes are the next item of the bulk.
    Bulk,
}

/// Memory that travels beside a migrating chare, and may be read once its writers are gone.
pub(crate) enum Bulk {
    Shared(Source),
    Sink(PooledArc<Storage>),
    /// A region's storage, and the count that the region and its writable loans keep above zero.
    Region(PooledArc<Storage>, Weak<()>),
}

/// The state of serialising one chare.
pub struct PackContext {
    mode: PackMode,
    /// The types of the values that enclose the one being serialised, the outermost first.
    owners: RefCell<Vec<&'static str>>,
    /// The regions' writable loans whose buffers have yet to be seen, by their addresses and their numbers.
    loans: RefCell<BTreeMap<(usize, usize), Arc<LoanToken>>>,
    loans_expected: Cell<usize>,
    bulk: RefCell<Vec<Bulk>>,
    /// Why the runtime has refused a value. It is reported in place of serde's error.
    refusal: Cell<Option<String>>,
}

/// The state of deserialising one chare: its bulk, and the loans that await their buffers.
#[derive(Default)]
pub struct UnpackContext {
    loans: RefCell<Vec<Option<Sink>>>,
    bulk: RefCell<VecDeque<Source>>,
    is_version_1: bool,
}

thread_local! {
    static PACKING: Scoped<PackContext> = const { Scoped::new() };
    static UNPACKING: Scoped<UnpackContext> = const { Scoped::new() };
}

impl PackContext {
    /// An empty context.
    pub fn new(mode: PackMode) -> Self {
        let (owners, loans, loans_expected, bulk, refusal) = Default::default();
        Self { mode, owners, loans, loans_expected, bulk, refusal }
    }

    /// Has `work` serialise a chare. If the runtime refuses one of its values, or a buffer that a region has
    /// lent is left out, the error is made from the reason for that.
    pub fn pack<T, E: From<String>>(&self, work: impl FnOnce() -> Result<T, E>) -> Result<T, E> {
        let packed = Scoped::lend(&PACKING, self, work);
        let packed = packed.map_err(|error| self.refusal.take().map_or(error, E::from))?;
        let is_whole = self.loans.borrow().is_empty();
        if is_whole { Ok(packed) } else { Err(LOAN_LEFT_OUT.to_owned().into()) }
    }

    /// The bulk of a chare that has been dropped. `None` if something still may write it.
    pub fn into_bulk(self) -> Option<Vec<Source>> {
        self.loans.take();
        let source = |bulk| match bulk {
            Bulk::Shared(source) => Some(source),
            Bulk::Sink(storage) => storage.into_inner().map(Source::new),
            Bulk::Region(storage, writers) => {
                let is_alone = writers.strong_count() == 0;
                fence(Ordering::Acquire);
                is_alone.then(|| Source::new(storage))
            }
        };
        self.bulk.take().into_iter().map(source).collect()
    }

    #[inline]
    pub(crate) fn with<R>(work: impl FnOnce(Option<&Self>) -> R) -> R {
        Scoped::with(&PACKING, |it| work(it.filter(|it| it.mode != PackMode::Detached)))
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

    pub(crate) fn refuse<E: ser::Error>(&self, cause: &str) -> E {
        self.refusal.set(Some(cause.into()));
        E::custom(cause)
    }

    /// Fails within a checkpoint, for a value that would mean nothing after a restart.
    pub fn refuse_checkpoint<E: ser::Error>(cause: &str) -> Result<(), E> {
        Scoped::with(&PACKING, |packing| match packing.map(|it| (it, it.mode)) {
            Some((packing, PackMode::Checkpoint)) => Err(packing.refuse(cause)),
            Some((packing, PackMode::Detached)) => {
                packing.refusal.set(Some(cause.into()));
                Ok(())
            }
            Some((_, PackMode::Move)) | None => Ok(()),
        })
    }

    /// Whether writable memory can travel as bulk, for which its handle must be dropped with the
    /// chare. That is not certain behind a counted pointer, or behind a hand-written `Serialize` that
    /// may hide one.
    pub(crate) fn can_take_over(&self, bytes: usize) -> bool {
        let owners = self.owners.borrow();
        let mentions = |owner: &str, types: &[&str]| types.iter().any(|it| owner.contains(it));
        (self.mode == PackMode::Move && bytes >= SHORTEST_BULK)
            && !owners.iter().any(|it| mentions(it, &["Arc<", "Rc<", "Weak<"]))
            && owners.last().is_none_or(|it| mentions(it, &["Buffer<", "Region<"]))
    }

    pub(crate) fn add_bulk(&self, bulk: Bulk) -> PackedBytes<'static> {
        self.bulk.borrow_mut().push(bulk);
        PackedBytes::Bulk
    }

    /// Notes writable loans whose buffers must follow, and tells whether a chare is being serialised.
    pub(crate) fn expect_loans(loans: Vec<Arc<LoanToken>>) -> bool {
        let expect = |packing: &Self| {
            for loan in loans {
                let number = packing.loans_expected.replace(packing.loans_expected.get() + 1);
                packing.loans.borrow_mut().insert((Arc::as_ptr(&loan).addr(), number), loan);
            }
        };
        Self::with(|packing| packing.map(expect).is_some())
    }

    fn claim(&self, loan: &Arc<LoanToken>) -> Option<usize> {
        let (mut loans, address) = (self.loans.borrow_mut(), Arc::as_ptr(loan).addr());
        let ((_, number), _) =
            loans.extract_if((address, 0)..=(address, usize::MAX), |_, _| true).next()?;
        Some(number)
    }
}

impl UnpackContext {
    /// Runs `work`, which deserialises a chare that came with this bulk.
    pub fn run<R>(bulk: impl IntoIterator<Item = Source>, work: impl FnOnce() -> R) -> R {
        let bulk = RefCell::new(bulk.into_iter().collect());
        Scoped::lend(&UNPACKING, &Self { bulk, ..Self::default() }, work)
    }

    /// As [`run`](Self::run), for what version 1 of the checkpoint format holds.
    pub fn run_version_1<R>(work: impl FnOnce() -> R) -> R {
        Scoped::lend(&UNPACKING, &Self { is_version_1: true, ..Self::default() }, work)
    }

    /// Whether a serialised `Buffer` begins with its overflow policy.
    pub(crate) fn has_overflow_policy() -> bool {
        Self::with(|it| it.is_some_and(|it| !it.is_version_1))
    }

    #[inline]
    pub(crate) fn with<R>(work: impl FnOnce(Option<&Self>) -> R) -> R {
        Scoped::with(&UNPACKING, work)
    }

    /// Keeps a loan for its buffer, which is deserialised later.
    pub(crate) fn offer_loan(loan: Sink) {
        Self::with(|unpacking| unpacking.map(|it| it.loans.borrow_mut().push(Some(loan))));
    }
}

impl PackedBytes<'_> {
    pub(crate) fn into_source<E: de::Error>(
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

    pub(crate) fn into_sink<E: de::Error>(self, element: &'static ElementType) -> Result<Sink, E> {
        let sink = self.into_source(element)?.into_sink();
        Ok(sink.unwrap_or_else(|shared| Sink::copy_of(element, &shared)))
    }
}

/// Outside a [`PackContext`], a source is serialised as just its bytes.
impl Serialize for Source {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        PackContext::with(|packing| {
            let Some(packing) = packing else { return serializer.serialize_bytes(self.bytes()) };
            let is_moving = packing.mode == PackMode::Move;
            if self.home_queue().is_some() {
                Err(packing.refuse(ON_DEVICE))
            } else if self.has_release_hook() && !is_moving {
                Err(packing.refuse("it has a buffer whose sender waits for a source callback"))
            } else if self.has_release_hook() || (is_moving && self.byte_len() >= SHORTEST_BULK) {
                // A release hook must run when the chare is done with the memory, on whichever PE that is.
                packing.add_bulk(Bulk::Shared(self.clone())).serialize(serializer)
            } else {
                PackedBytes::Inline(self.bytes().into()).serialize(serializer)
            }
        })
    }
}

/// Within a [`PackContext`], a sink is serialised as its loan's number, its length and all of its capacity.
impl Serialize for Sink {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        PackContext::with(|packing| {
            let Some(packing) = packing else { return serializer.serialize_bytes(self.bytes()) };
            if self.home_queue().is_some() {
                return Err(packing.refuse(ON_DEVICE));
            }
            let foreign = || packing.refuse(FOREIGN_LOAN);
            let loan = self.token().map(|it| packing.claim(it).ok_or_else(foreign)).transpose()?;
            let packed_bytes = match loan.is_none() && packing.can_take_over(self.byte_capacity()) {
                true => packing.add_bulk(Bulk::Sink(self.0.storage.clone())),
                false => PackedBytes::Inline(self.all_bytes().into()),
            };
            (loan, self.byte_len(), packed_bytes).serialize(serializer)
        })
    }
}

/// Deserialises a [`Source`] of these elements.
pub struct SourceSeed(pub &'static ElementType);

impl<'de> DeserializeSeed<'de> for SourceSeed {
    type Value = Source;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Source, D::Error> {
        match UnpackContext::with(|it| it.is_some()) {
            true => PackedBytes::deserialize(deserializer)?,
            false => PackedBytes::Inline(serde_bytes::deserialize(deserializer)?),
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
            return PackedBytes::Inline(serde_bytes::deserialize(deserializer)?).into_sink(element);
        }
        let (loan, len, packed_bytes): (Option<usize>, usize, PackedBytes<'de>) =
            Deserialize::deserialize(deserializer)?;
        let sink = match (loan, packed_bytes) {
            (None, packed_bytes) => Some(packed_bytes.into_sink(element)?),
            (Some(loan), PackedBytes::Inline(bytes)) => {
                let mut sink =
                    UnpackContext::with(|it| it?.loans.borrow_mut().get_mut(loan)?.take());
                sink.iter_mut().for_each(|sink| sink.fill_with(&bytes));
                sink
            }
            (Some(_), PackedBytes::Bulk) => None,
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
