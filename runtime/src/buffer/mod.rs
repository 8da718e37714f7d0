//! Memory that moves through the runtime, behind safe types.
//!
//! [`Storage`](storage::Storage) owns or borrows memory. [`Sink`] and [`Source`] are the untyped
//! exclusive and shared handles to it that the upper layers work with; [`Buffer`] and
//! [`SendBuffer`] are their typed faces. A [`Store`] is one side of a field.

#![allow(unsafe_code)]

mod as_slices;
mod board;
mod claims;
mod copying;
mod crew;
mod device;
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
mod store;
mod strides;
mod task;
mod typed;
mod view;
mod words;

pub(crate) use claims::Claims;
pub(crate) use copying::Copying;
pub(crate) use crew::Crew;
pub use device::{DeviceBuffer, DeviceSendBuffer};
pub(crate) use element::short_name;
pub use element::{ElementType, Plain};
pub(crate) use heap::{ForeignHeap, Heap, HeapKey, Lender, LoanId};
pub(crate) use labelled::{Labelled, is_element_label, with_element_labels};
pub use owned::Buffer;
pub(crate) use owned::Excess;
pub(crate) use packing::{Errand, Packing, SinkOf, SourceOf, Unpacking};
pub(crate) use parts::Parts;
pub use place::{Anywhere, Memory, OnHost};
pub(crate) use pool::Pool;
pub use pool::Registrar;
pub(crate) use recent::Recent;
pub use region::Region;
pub(crate) use scoped::Scoped;
pub use section::{RegionError, Selection};
pub use shared::SendBuffer;
pub(crate) use storage::{Sink, Source, Usage};
pub(crate) use store::{Refusal, Store};
pub use task::Task;
pub(crate) use task::TaskQueue;
pub(crate) use typed::{Typed, downcast_mut, downcast_rc, downcast_ref};
pub use view::{DeviceView, DeviceViewMut};
pub use words::SharedMemory;
pub(crate) use words::{Access, Update, Width, Words};
