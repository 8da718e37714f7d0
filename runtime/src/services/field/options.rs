//! The options of a field, and of a forced copy.

use std::ops::{Bound, RangeBounds};

use charmeuse_memory::Plain;
use charmeuse_memory::device::{PinnedReuse, Queue};

/// When and how a field allocates its host side.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct HostAllocation {
    pub(super) is_delayed: bool,
    pub(super) pinning: Option<PinnedReuse>,
}

/// How [`Field::with_options`](super::Field::with_options) makes a field.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct FieldOptions<T> {
    pub(super) allocation: HostAllocation,
    pub(super) initial: T,
}

impl<T: Plain> FieldOptions<T> {
    /// The options of a field of zeros in ordinary memory, which is allocated at once.
    pub fn new() -> Self {
        Self { allocation: HostAllocation::default(), initial: T::zeroed() }
    }

    /// Allocates the host side on its first use, so a field that stays on the device has none.
    pub fn delayed(mut self) -> Self {
        self.allocation.is_delayed = true;
        self
    }

    /// Starts each element as `value`, on whichever side is used first.
    #[doc(alias = "INIT_VALUE")]
    pub fn initial(self, value: T) -> Self {
        Self { initial: value, ..self }
    }

    /// Has the host side page-locked. A GPU copies that faster, and beside its kernels.
    pub fn pinned(mut self) -> Self {
        self.allocation.pinning.get_or_insert(PinnedReuse::Never);
        self
    }

    /// Takes pinned memory from the device's pool, and gives it back there. Pinning is slow, so this
    /// suits fields that come and go. The pool keeps at most 256 MiB idle.
    pub fn pooled(mut self) -> Self {
        self.allocation.pinning = Some(PinnedReuse::Pooled);
        self
    }
}

impl<T: Plain> Default for FieldOptions<T> {
    fn default() -> Self {
        Self::new()
    }
}

/// What a forced copy takes, where it puts that, and on which queue.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct CopyOptions<'a> {
    pub(super) queue: Option<&'a Queue>,
    pub(super) blocks: (Bound<usize>, Bound<usize>),
    pub(super) offset: Option<usize>,
}

impl<'a> CopyOptions<'a> {
    /// The options of a copy of the whole field, which is done before the call returns.
    pub fn new() -> Self {
        Self { queue: None, blocks: (Bound::Unbounded, Bound::Unbounded), offset: None }
    }

    /// Puts the copy on `queue`. It follows the work so far of that queue and of the field's home, and is
    /// *pending* until the program has [waited](super::Field::wait) for it.
    pub fn queue(self, queue: &'a Queue) -> Self {
        Self { queue: Some(queue), ..self }
    }

    /// Copies only these blocks.
    #[doc(alias = "BLK_BOUNDS")]
    pub fn blocks(self, blocks: impl RangeBounds<usize>) -> Self {
        Self { blocks: (blocks.start_bound().cloned(), blocks.end_bound().cloned()), ..self }
    }

    /// Has the first copied block at this block of the device's memory, and not at its own place.
    pub fn offset(self, block: usize) -> Self {
        Self { offset: Some(block), ..self }
    }
}

impl Default for CopyOptions<'_> {
    fn default() -> Self {
        Self::new()
    }
}
