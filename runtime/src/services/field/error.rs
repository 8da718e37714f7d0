//! [`FieldError`]: why a field refuses a call.

use std::ops::Range;

use charmeuse_memory::FieldStoreError;
use charmeuse_memory::device::DeviceError;

/// The outcome of a call on a field.
pub(super) type Result<T> = std::result::Result<T, FieldError>;

/// Why a field cannot do something.
///
/// A call that is refused, or that runs out of memory, keeps the fresh copy of the elements. A
/// failed [`allocate_device`](super::Field::allocate_device) may have moved that copy to the host,
/// and a forced copy that fails after it has begun leaves the status
/// [`Undefined`](super::Status::Undefined).
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "the messages explain the fields")]
pub enum FieldError {
    /// A call that needs the status was made after a forced copy.
    #[error(
        "the field's status is undefined after a forced copy; `wait` for any that are queued, and \
         then call `set_host_fresh` or `set_device_fresh`"
    )]
    Undefined,
    /// The call could meet a queued copy that the program has not waited for.
    #[error("a queued copy may be using that part of the field; `wait` for it first")]
    CopyPending,
    /// The call could meet a buffer that the field has lent or shared.
    #[error(
        "part of the field is out as a buffer; it returns when that is dropped, and `when_sent` \
         tells when a send has ended"
    )]
    Lent,
    /// That side cannot be called fresh, since it has no memory for all of the field.
    #[error("the {side} does not hold the whole field, so it cannot be the fresh side")]
    NotHeld { side: &'static str },
    /// The shape has too few axes, too many, or more bytes than an address space.
    #[error("no field has the shape {shape:?}: it has 1 to 5 axes, and fits in the address space")]
    BadShape { shape: Vec<usize> },
    /// The blocks are not a range of the outermost axis.
    #[error("blocks {blocks:?} are not within the field, which has {count}")]
    BadRange { blocks: Range<usize>, count: usize },
    /// A forced copy reaches beyond the device's memory.
    #[error("{count} blocks at offset {offset} do not fit the device's memory, which has {room}")]
    BadOffset { offset: usize, count: usize, room: usize },
    /// A forced copy was given another device's queue.
    #[error("the queue was not made by the `Device` that the field is on")]
    WrongDevice,
    /// The device or the host is out of memory, or the driver has failed.
    #[error(transparent)]
    Device(#[from] DeviceError),
}

impl From<FieldStoreError> for FieldError {
    #[cold]
    fn from(refusal: FieldStoreError) -> Self {
        match refusal {
            FieldStoreError::Lent => Self::Lent,
            FieldStoreError::Queued => Self::CopyPending,
            FieldStoreError::Device(error) => Self::Device(error),
        }
    }
}
