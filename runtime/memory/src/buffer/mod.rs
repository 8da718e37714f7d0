//! The typed buffers that programs use. A [`Buffer`] wraps a `Sink`, and a [`SendBuffer`] a `Source`.
//!
//! Slices are made by checked casts, so a handle with the wrong element type panics and is never misread.

mod as_slices;
mod device;
mod markers;
mod owned;
mod shared;

pub use device::{DeviceBuffer, DeviceSendBuffer};
pub use markers::{Anywhere, Memory, OnHost};
pub use owned::{Buffer, BufferExt, OverflowPolicy};
pub use shared::{SendBuffer, SendBufferExt, SourceCallback};
