//! The memory that moves through [Charmeuse](https://docs.rs/charmeuse), behind safe types.
//!
//! Programs depend on `charmeuse`, which re-exports the stable part of this crate. The rest is for
//! Charmeuse's other crates, and can change in any release.
//!
//! | layer, from the top | holds |
//! |---|---|
//! | `buffer`, `region`, `field_store` | [`Buffer`], [`SendBuffer`], [`Region`], and one side of a field |
//! | `handles` | [`Sink`] and [`Source`], the untyped exclusive and shared handles to a storage |
//! | `storage` | some initialised memory, and whatever owns it |
//! | `pool`, `heap`, [`device`] | where memory comes from |
//!
//! # Invariants
//!
//! - A storage is written only through a [`Sink`], which is its only handle.
//! - No safety rests on a destructor: a forgotten handle just keeps its memory for ever.
//! - The job's other processes are trusted to keep what they have lent unchanged until it returns.
//!
//! The crate also has the other `unsafe` building blocks of the runtime: [`Task`], [`TaskQueue`],
//! [`SharedWords`], [`Scoped`], [`WorkOffer`] and `FastAny`.

#![allow(unsafe_code)]

mod buffer;
mod chunks;
pub mod device;
mod device_copy;
mod element;
mod fast_any;
#[cfg(feature = "fields")]
mod field_store;
mod foreign;
mod handles;
mod heap;
mod idle_blocks;
mod labelled;
mod loans;
mod lockfree;
mod packing;
mod pages;
mod parallel_copy;
#[cfg(feature = "fields")]
mod pending_copies;
mod pool;
mod region;
mod registration;
mod scoped;
mod selection;
mod storage;
mod strides;
mod task;
mod task_queue;
mod view;
mod words_cache;
mod work_offer;

pub use buffer::*;
pub use chunks::SinkChunks;
pub use device_copy::DeviceCopy;
pub use element::{ElementType, Plain, short_name};
pub use fast_any::{FastAny, downcast_mut, downcast_rc, downcast_ref};
#[cfg(feature = "fields")]
pub use field_store::{FieldStore, FieldStoreError};
pub use foreign::ForeignArray;
pub use handles::{Sink, Source};
pub use heap::{
    FileKey, HeapBorrower, HeapKey, LoanId, PeerHeap, SegmentKey, SharedHeap, SharedSegment,
    SharedSegments,
};
pub use labelled::{Labelled, is_element_label, with_element_labels};
pub use lockfree::words::{AtomicOp, AtomicWidth, SharedMemory, SharedWords, WordAccess};
pub use packing::{PackContext, PackMode, SinkSeed, SourceSeed, UnpackContext};
pub use parallel_copy::ParallelCopier;
#[cfg(feature = "fields")]
pub use pending_copies::PendingCopies;
pub use pool::BufferPool;
pub use region::Region;
pub use registration::Registrar;
pub use scoped::Scoped;
pub use selection::{RegionError, Selection};
pub use storage::AccessMode;
pub use task::{Task, read_task, write_task};
pub use task_queue::TaskQueue;
pub use view::{DeviceView, DeviceViewMut};
pub use words_cache::WordsCache;
pub use work_offer::WorkOffer;

/// The settings of a property test that does the same on every run.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    let cases = if cfg!(miri) { 10 } else { cases };
    Config { cases, rng_seed: RngSeed::Fixed(23), failure_persistence: None, ..Config::default() }
}
