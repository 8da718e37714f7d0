//! Memory that moves through the runtime, behind safe types.
//!
//! `Storage` owns or borrows memory. [`Sink`] and [`Source`] are the untyped
//! exclusive and shared handles to it that the upper layers work with; [`Buffer`] and
//! [`SendBuffer`] are their typed faces. A `FieldStore` is one side of a field.

#![allow(unsafe_code, missing_docs)]

mod as_slices;
mod board;
#[cfg(feature = "fields")]
mod claims;
mod copying;
mod crew;
pub mod device;
mod device_buffer;
mod element;
mod heap;
mod labelled;
mod owned;
mod packing;
mod parts;
mod place;
mod pool;
mod recent;
mod region;
mod scoped;
mod section;
mod shared;
mod storage;
#[cfg(feature = "fields")]
mod store;
mod strides;
mod task;
mod typed;
mod view;
mod words;

#[cfg(feature = "fields")]
pub use claims::PendingCopies;
pub use copying::DeviceCopy;
pub use crew::ParallelCopier;
pub use device_buffer::{DeviceBuffer, DeviceSendBuffer};
pub use element::short_name;
pub use element::{ElementType, Plain};
pub use heap::{HeapBorrower, HeapKey, LoanId, PeerHeap, SharedHeap};
pub use labelled::{Labelled, is_element_label, with_element_labels};
pub use owned::OverflowPolicy;
pub use owned::{Buffer, BufferExt};
pub use packing::{PackContext, PackMode, SinkSeed, SourceSeed, UnpackContext};
pub use parts::SinkChunks;
pub use place::{Anywhere, Memory, OnHost};
pub use pool::BufferPool;
pub use pool::Registrar;
pub use recent::WordsCache;
pub use region::Region;
pub use scoped::Scoped;
pub use section::{RegionError, Selection};
pub use shared::{SendBuffer, SendBufferExt, SourceCallback};
pub use storage::{AccessMode, Sink, Source};
#[cfg(feature = "fields")]
pub use store::{FieldStore, FieldStoreError};
pub use task::TaskQueue;
pub use task::{Task, read_task, write_task};
pub use typed::{FastAny, downcast_mut, downcast_rc, downcast_ref};
pub use view::{DeviceView, DeviceViewMut};
pub use words::SharedMemory;
pub use words::{AtomicOp, AtomicWidth, SharedWords, WordAccess};

/// The settings of a property test that does the same on every run.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { cases, rng_seed: RngSeed::Fixed(23), failure_persistence: None, ..Config::default() }
}
