//! Memory that the other processes of a host can read, so that a transfer to them takes one copy.
//!
//! A process's [`SharedHeap`] is a sparse `memfd`, which has no name and so cannot be left behind.
//! Other processes map it read-only through `/proc`, as a [`PeerHeap`].
//!
//! ```text
//! lender                                  borrower
//! holds a Source ── loan, offset, len ──► HeapBorrower::borrow gives a Source of those bytes
//! drops it       ◄─ loan ──────────────── the last handle to that is dropped
//! ```
//!
//! The lender must keep the bytes unchanged until the loan returns. A heap begins with a `SharedCopy`,
//! through which the lender helps with a long copy. Only that help writes to another process's heap,
//! and it does so through a second mapping that no buffer points into.

mod file_key;
mod gaps;
mod mapping;
mod own;
mod peer;
mod segments;

pub use file_key::FileKey;
pub use mapping::HeapKey;
pub(crate) use own::HeapExtent;
pub use own::SharedHeap;
pub(crate) use peer::PeerLoan;
pub use peer::{HeapBorrower, LoanId, PeerHeap};
pub use segments::{SegmentKey, SharedSegment, SharedSegments};
