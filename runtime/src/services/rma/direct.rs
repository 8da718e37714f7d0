//! Charm++'s Direct API: copies from one segment to another.

use serde::{Deserialize, Serialize};

use super::reach::{Outcome, mapping};
use super::{GlobalPtr, rget_buffer, rput_buffer};
use crate::buffer::{Buffer, ElementType, Plain, Sink, Words};
use crate::model::call::callback::Callback;
use crate::services::completion::{AsCall, defer};
use crate::services::error::{TransferError, TransferErrorKind};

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
struct Place {
    words: Option<Words>,
    at: usize,
}

impl<T: Plain> Descriptor<T> {
    /// Describes all that `ptr` reaches.
    pub fn new(ptr: GlobalPtr<T>, callback: Callback<()>) -> Self {
        Self { ptr, callback }
    }

    /// What it describes.
    pub fn ptr(&self) -> GlobalPtr<T> {
        self.ptr
    }

    /// Fills this descriptor, which must be [local](GlobalPtr::is_local), from `source`.
    ///
    /// # Errors
    ///
    /// If it is not local or is too short, or either pointer is misaligned or dangling.
    #[track_caller]
    pub fn get(&self, source: &Self) -> Result<(), TransferError> {
        let (len, done) = (source.ptr.len(), self.completion(source));
        let ((words, at), from) = (self.local(len)?, source.place(len)?);
        let Some(theirs) = from.words else {
            let store = move |copy: Buffer<T>| {
                words.write(at, copy.sink.bytes());
                done();
            };
            return Ok(rget_buffer(source.ptr, scratch(len), AsCall(store))?);
        };
        words.copy(at, &theirs, from.at, len * size_of::<T>());
        defer(done);
        Ok(())
    }

    /// Fills `destination` from this descriptor, which must be local.
    ///
    /// # Errors
    ///
    /// As [`get`](Self::get).
    #[track_caller]
    pub fn put(&self, destination: &Self) -> Result<(), TransferError> {
        let (len, done) = (self.ptr.len(), destination.completion(self));
        let ((words, at), to) = (self.local(len)?, destination.place(len)?);
        if to.words.is_some() {
            return destination.get(self);
        }
        let mut copy = scratch(len);
        words.read(at, copy.sink.bytes_mut());
        Ok(rput_buffer(copy, destination.ptr, AsCall(move |()| done()))?)
    }

    fn completion(&self, source: &Self) -> impl FnOnce() + use<T> {
        let callbacks = [source.callback, self.callback];
        move || callbacks.iter().for_each(|callback| callback.send(()))
    }

    #[track_caller]
    fn place(&self, len: usize) -> Result<Place, TransferError> {
        let at = self.ptr.check(len, align_of::<T>())?;
        Ok(match mapping(self.ptr.segment)? {
            Outcome::Local(words) => Place { words: Some(words), at },
            Outcome::Far(_) => Place { words: None, at },
        })
    }

    #[track_caller]
    fn local(&self, len: usize) -> Result<(Words, usize), TransferError> {
        let Place { words, at } = self.place(len)?;
        Ok((words.ok_or(TransferErrorKind::NotLocal { pe: self.ptr.pe() })?, at))
    }
}

/// A network is never given a segment as a plain slice, which others could be writing.
fn scratch<T: Plain>(len: usize) -> Buffer<T> {
    Buffer::from_sink(Sink::scratch(ElementType::of::<T>(), len * size_of::<T>()))
}
