//! Charm++'s Direct API: copies from one segment to another.

use charmeuse_memory::{Buffer, BufferExt, ElementType, Plain, SharedWords, Sink};
use serde::{Deserialize, Serialize};

use super::table::{beyond_segment, mapped};
use super::{GlobalPtr, rget_buffer, rput_buffer};
use crate::chare::waiting::callback::Callback;
use crate::services::completion::{AsCall, Eager, defer};
use crate::services::error::TransferError;

/// Part of a segment, and a callback that is sent whenever a transfer from or to that part has
/// completed. This is Charm++'s Direct API.
///
/// A descriptor can be copied, sent in messages, and used any number of times. Any PE may copy
/// between any two descriptors, even if they overlap. The transfer moves all of the source's
/// elements to the beginning of the destination, and then sends both callbacks.
///
/// ```
/// use charmeuse::Callback;
/// use charmeuse::rma::{Descriptor, Segment};
///
/// # charmeuse::Job::new().pes(2).call::<(), _>(async |_| {
/// let (from, to) = (Segment::from_slice(&[1_u8, 2]), Segment::<u8>::zeroed(3));
/// let (on_filled, filled) = Callback::future();
/// let source = Descriptor::new(from.ptr(), Callback::ignore());
/// Descriptor::new(to.ptr(), on_filled).get(&source)?;
/// filled.await;
/// assert_eq!(to.to_vec(), [1, 2, 0]);
/// # Ok::<(), charmeuse::TransferError>(()) }).unwrap().unwrap();
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(bound = "T: Plain")]
#[doc(alias = "CkNcpyBuffer")]
pub struct Descriptor<T> {
    ptr: GlobalPtr<T>,
    callback: Callback<()>,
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
        let (to, from) = (self.memory(len)?, source.memory(len)?);
        let callbacks = [source.callback, self.callback];
        let done = move || callbacks.iter().for_each(|callback| callback.send(()));
        let store = move |copy| rput_buffer(copy, destination, Eager(AsCall(move |()| done())));
        match (from, to) {
            (Some((source_words, from)), Some((words, to))) => {
                words.copy(to, &source_words, from, len * size_of::<T>());
                defer(done);
            }
            (Some((source_words, from)), None) => {
                let mut copy = scratch(len);
                source_words.read(from, copy.sink_mut().bytes_mut());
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

    /// Checks an access of `len` elements. If the segment is mapped here, returns that and the access's first byte.
    #[track_caller]
    fn memory(&self, len: usize) -> Result<Option<(SharedWords, usize)>, TransferError> {
        let (at, bytes) = (self.ptr.check(len, align_of::<T>())?, len * size_of::<T>());
        match mapped(self.ptr.segment)? {
            Some(words) if !words.holds(at, bytes) => Err(beyond_segment(&words, (at, bytes))),
            words => Ok(words.map(|words| (words, at))),
        }
    }
}

/// A buffer for a copy of `len` elements. The network is never given a segment itself as a slice, since other
/// PEs could be writing it.
fn scratch<T: Plain>(len: usize) -> Buffer<T> {
    Buffer::from_sink(Sink::scratch(ElementType::of::<T>(), len * size_of::<T>()))
}
