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
//! | `pool`, `small_blocks`, `heap`, [`device`] | where memory comes from |
//!
//! # Invariants
//!
//! - A storage is written only through a [`Sink`], which is its only handle.
//! - No safety rests on a destructor: a forgotten handle just keeps its memory for ever.
//! - The job's other processes are trusted to keep what they have lent unchanged until it returns.
//!
//! The crate also has the other `unsafe` building blocks of the runtime: [`Task`], [`TaskQueue`],
//! [`Parcel`], [`SharedWords`], [`Scoped`], [`WorkOffer`] and `FastAny`.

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
mod in_place;
mod labelled;
mod loans;
mod lockfree;
mod packed_vec;
mod packing;
mod pages;
mod parallel_copy;
mod parcel;
#[cfg(feature = "fields")]
mod pending_copies;
mod pool;
mod pooled;
mod prefetch;
mod raw_numbers;
mod region;
mod registration;
mod repack;
mod scoped;
mod selection;
mod size_class;
mod small_blocks;
mod spares;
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
pub use in_place::push_in_place;
pub use labelled::{Labelled, is_element_label, with_element_labels};
pub use lockfree::words::{AtomicOp, AtomicWidth, SharedMemory, SharedWords, WordAccess};
pub use packed_vec::ToThread;
pub use packing::{PackContext, PackMode, SinkSeed, SourceSeed, UnpackContext};
pub use parallel_copy::ParallelCopier;
pub use parcel::Parcel;
#[cfg(feature = "fields")]
pub use pending_copies::PendingCopies;
pub use pool::BufferPool;
pub use prefetch::{BlockHint, Leaving, prefetch};
pub use raw_numbers::{RawReader, as_raw_numbers, raw_reader};
pub use region::Region;
pub use registration::Registrar;
pub use repack::{Recycle, RepackFallback, Repacker};
pub use scoped::Scoped;
pub use selection::{RegionError, Selection};
pub use spares::spare_vec;
pub use storage::AccessMode;
pub use task::{Task, read_task, write_task};
pub use task_queue::TaskQueue;
pub use view::{DeviceView, DeviceViewMut};
pub use words_cache::WordsCache;
pub use work_offer::WorkOffer;

/// Frees the small allocations that this thread, and the process, keep for later messages.
pub fn trim_caches() {
    small_blocks::trim();
    spares::trim();
}

/// The settings of a property test that does the same on every run.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    let cases = if cfg!(miri) { 10 } else { cases };
    Config { cases, rng_seed: RngSeed::Fixed(23), failure_persistence: None, ..Config::default() }
}
