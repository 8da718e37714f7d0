//! Charm++'s Direct API: copies from one segment to another.

use charmeuse_memory::{Buffer, BufferExt, ElementType, Plain, SharedWords, Sink};
use serde::{Deserialize, Serialize};

use super::table::{Locality, beyond_segment, locality_of};
use super::{GlobalPtr, rget_buffer, rput_buffer};
use crate::chare::waiting::callback::Callback;
use crate::services::completion::{AsCall, Eager, defer};
use crate::services::error::TransferError;

/// Part of a segment, and a callback that is sent whenever a transfer from or to it has completed.
/// It can be copied, sent in messages, and used any number of times.
///
/// A transfer moves all of the source's elements to the beginning of the destination. They may
/// overlap.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(bound = "T: Plain")]
#[doc(alias = "CkNcpyBuffer")]
pub struct Descriptor<T> {
    ptr: GlobalPtr<T>,
    callback: Callback<()>,
}

/// A checked run of bytes, with its memory if that is mapped here.
struct CheckedRange {
    words: Option<SharedWords>,
    at: usize,
}

impl<T: Plain> Descriptor<T> {
    /// Describes all that `ptr` reaches.
    pub fn new(ptr: GlobalPtr<T>, callback: Callback<()>) -> Self {
        Self { ptr, callback }
    }

    /// The pointer that this describes.
    pub fn ptr(&self) -> GlobalPtr<T> {
        self.ptr
    }

    /// Fills this descriptor from `source`. If neither is [local](GlobalPtr::is_local), the data
    /// passes through this PE.
    ///
    /// # Errors
    ///
    /// If this one is too short, or either pointer is misaligned or dangling.
    #[track_caller]
    pub fn get(&self, source: &Self) -> Result<(), TransferError> {
        let (len, destination) = (source.ptr.len(), self.ptr);
        let (to, from) = (self.place(len)?, source.place(len)?);
        let callbacks = [source.callback, self.callback];
        let done = move || callbacks.iter().for_each(|callback| callback.send(()));
        let store = move |copy| rput_buffer(copy, destination, Eager(AsCall(move |()| done())));
        match (from.words, to.words) {
            (Some(source_words), Some(words)) => {
                words.copy(to.at, &source_words, from.at, len * size_of::<T>());
                defer(done);
            }
            (Some(source_words), None) => {
                let mut copy = scratch(len);
                source_words.read(from.at, copy.sink_mut().bytes_mut());
                store(copy)?;
            }
            (None, _) => {
                // The destination may be freed meanwhile, and then nobody can miss the data.
                let pass_on = move |copy| store(copy).unwrap_or_else(|_| done());
                rget_buffer(source.ptr, scratch(len), AsCall(pass_on))?;
            }
        }
        Ok(())
    }

    /// Fills `destination` from this descriptor.
    ///
    /// # Errors
    ///
    /// As the destination's [`get`](Self::get).
    #[track_caller]
    pub fn put(&self, destination: &Self) -> Result<(), TransferError> {
        destination.get(self)
    }

    #[track_caller]
    fn place(&self, len: usize) -> Result<CheckedRange, TransferError> {
        let at = self.ptr.check(len, align_of::<T>())?;
        let bytes = len * size_of::<T>();
        Ok(match locality_of(self.ptr.segment)? {
            Locality::Local(words) if !words.holds(at, bytes) => {
                return Err(beyond_segment(&words, (at, bytes)));
            }
            Locality::Local(words) => CheckedRange { words: Some(words), at },
            Locality::Remote(_) => CheckedRange { words: None, at },
        })
    }
}

/// A buffer for a copy of `len` elements. The network is never given a segment itself as a slice, since other
/// PEs could be writing it.
fn scratch<T: Plain>(len: usize) -> Buffer<T> {
    Buffer::from_sink(Sink::scratch(ElementType::of::<T>(), len * size_of::<T>()))
}
