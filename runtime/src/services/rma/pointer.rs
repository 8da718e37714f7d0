//! [`GlobalPtr`]: a place in a segment.

use std::fmt;
use std::marker::PhantomData;

use charmeuse_memory::{ElementType, Plain};
use charmeuse_net::SignedKey;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::key_cache::{SegmentName, SegmentOffset};
use super::table::{SegmentTable, mapped};
use crate::chare::address::target::JobId;
use crate::chare::object::cx::Cx;
use crate::chare::waiting::caller::Caller;
use crate::chare::waiting::reply::Reply;
use crate::encoding::Param;
use crate::scheduler::{PeLocal, Scheduler};
use crate::services::error::{TransferError, TransferErrorKind};
use crate::services::rpc::rpc;

/// Points to a run of `T`s in a [`Segment`](super::Segment) on any PE. It can be copied, and sent
/// in messages.
///
/// [`at`](Self::at), [`take`](Self::take) and [`cast`](Self::cast) never fail. Each access is
/// checked instead, and returns a [`TransferError`](crate::TransferError) if it is out of bounds,
/// misaligned or dangling.
///
/// ```
/// use charmeuse::completion::AsFuture;
/// use charmeuse::rma::{Segment, rget};
///
/// # charmeuse::Job::new().pes(2).call::<(), _>(async |_| {
/// let table = Segment::from_slice(&[10_u32, 11, 12, 13]);
/// let middle = table.ptr().at(1).take(2);
/// assert_eq!((middle.len(), middle.pe()), (2, 0));
/// assert_eq!(rget(middle.at(1), AsFuture)?.await, 12);
/// assert!(rget(middle.at(2), AsFuture).is_err());
/// # Ok::<(), charmeuse::TransferError>(()) }).unwrap().unwrap();
/// ```
///
/// Serialise and deserialise a pointer on a PE's thread, as the runtime does. On any other thread
/// it cannot carry the key to its segment, so an access [may fail](crate::TransferErrorKind::NoKey)
/// in a process that has had no other pointer to that segment.
#[doc(alias = "global_ptr")]
pub struct GlobalPtr<T> {
    pub(super) segment: SegmentName,
    /// The offset in the segment, in bytes. It may be beyond `end`.
    start: usize,
    end: usize,
    element: PhantomData<fn() -> T>,
}

impl<T: Plain> GlobalPtr<T> {
    #[inline]
    pub(super) fn new(segment: SegmentName, start: usize, end: usize) -> Self {
        const { _ = ElementType::of::<T>() };
        Self { segment, start, end, element: PhantomData }
    }

    /// The pointer `index` elements further on.
    #[inline]
    #[must_use]
    pub fn at(self, index: usize) -> Self {
        Self { start: self.after(index), ..self }
    }

    /// A pointer that reaches only the first `len` elements, or as many as this one does.
    #[inline]
    #[must_use]
    pub fn take(self, len: usize) -> Self {
        Self { end: self.end.min(self.after(len)), ..self }
    }

    #[inline]
    fn after(self, len: usize) -> usize {
        self.start.saturating_add(len.saturating_mul(size_of::<T>()))
    }

    /// A pointer to the same bytes as another type.
    #[inline]
    #[must_use]
    pub fn cast<U: Plain>(self) -> GlobalPtr<U> {
        GlobalPtr::new(self.segment, self.start, self.end)
    }

    /// How many elements it reaches.
    #[inline]
    pub fn len(self) -> usize {
        self.end.saturating_sub(self.start) / size_of::<T>()
    }

    /// Whether it reaches no element.
    pub fn is_empty(self) -> bool {
        self.len() == 0
    }

    /// The PE that owns its segment.
    #[doc(alias = "where")]
    pub fn pe(self) -> usize {
        self.segment.owner.0 as usize
    }

    /// Whether this PE reaches the segment with loads and stores.
    ///
    /// That is always so within a process. It is so across a whole host if the job uses the
    /// provider [`shm`](crate::provider#shared-memory), as it does by default, and is not
    /// simulated.
    #[track_caller]
    pub fn is_local(self) -> bool {
        matches!(mapped(self.segment), Ok(Some(_)))
    }

    /// As [`rpc`], on the PE that owns the memory. The closure is given this pointer, which is local there.
    #[track_caller]
    pub fn rpc<A: Param, R: Param>(
        self,
        arguments: A,
        closure: fn(&Cx<Caller>, (Self, A)) -> R,
    ) -> Reply<R> {
        rpc(self.pe(), (self, arguments), closure)
    }

    #[inline]
    pub(super) fn offset(self) -> SegmentOffset {
        SegmentOffset { segment: self.segment, at: self.start }
    }

    /// Checks an access of `len` elements, and returns the offset in the segment at which it begins.
    #[inline(always)]
    pub(super) fn check(self, len: usize, align: usize) -> Result<usize, TransferError> {
        if self.after(len) > self.end {
            return Err(TransferErrorKind::OutOfBounds { len, available: self.len() }.into());
        }
        if !self.start.is_multiple_of(align) {
            return Err(TransferErrorKind::Misaligned { offset: self.start, align }.into());
        }
        Ok(self.start)
    }
}

/// The serialised form of a [`GlobalPtr`], which carries its segment's key.
#[derive(Serialize, Deserialize)]
struct SerialisedPtr {
    segment: SegmentName,
    start: usize,
    end: usize,
    key: Option<SignedKey>,
}

impl<T> Serialize for GlobalPtr<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        charmeuse_memory::PackContext::refuse_checkpoint(
            "it has a `GlobalPtr`, whose segment is not saved",
        )?;
        let Self { segment, start, end, .. } = *self;
        let cached = SegmentTable::try_with(|it| it?.key_cache.find(segment));
        SerialisedPtr { segment, start, end, key: cached.map(|it| it.key.signed().clone()) }
            .serialize(serializer)
    }
}

impl<'de, T: Plain> Deserialize<'de> for GlobalPtr<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let SerialisedPtr { segment, start, end, key } = SerialisedPtr::deserialize(deserializer)?;
        if end > isize::MAX as usize {
            return Err(serde::de::Error::custom("a pointer reaches beyond any segment"));
        }
        // The signature does not cover the job, which the provider knows nothing of, so that is checked here.
        let key = key.filter(|_| {
            Scheduler::try_with(|it| it.is_some_and(|it| JobId::of(&it.world) == segment.job))
        });
        key.into_iter().for_each(|key| SegmentTable::with(|it| it.key_cache.learn(segment, key)));
        Ok(Self::new(segment, start, end))
    }
}

impl<T> Clone for GlobalPtr<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for GlobalPtr<T> {}

/// Equal pointers begin at the same byte, however far they reach.
impl<T> PartialEq for GlobalPtr<T> {
    fn eq(&self, other: &Self) -> bool {
        (self.segment, self.start) == (other.segment, other.start)
    }
}

impl<T> Eq for GlobalPtr<T> {}

impl<T> std::hash::Hash for GlobalPtr<T> {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        (self.segment, self.start).hash(state);
    }
}

impl<T> fmt::Debug for GlobalPtr<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (SegmentName { owner, slot, .. }, Self { start, end, .. }) = (self.segment, self);
        write!(f, "GlobalPtr({owner}, segment {slot}, bytes {start}..{end})")
    }
}
