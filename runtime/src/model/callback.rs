//! [`Callback`]: an entry as a value.

use std::fmt;
use std::marker::PhantomData;

use serde::{Deserialize, Serialize};

use super::address::Target;
use super::invoke::Call;
use super::method::{Entry, Param};
use super::pe::Pe;
use super::registry::LetterId;
use crate::buffer::{Plain, SendBuffer, Task};

/// A callback without its type.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Addressee {
    target: Target,
    entry: LetterId,
}

/// An entry of a chare or collection that takes a `T`. It can be copied, and sent in messages.
///
/// `proxy.callbacks().entry_name()` makes one. `T` is the entry's parameter, `()` if it has none,
/// and a tuple if it has several.
#[doc(alias = "CkCallback")]
#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
pub struct Callback<T> {
    pub(super) addressee: Addressee,
    value: PhantomData<fn(T)>,
}

/// A callback for entry `E` of `target`.
#[track_caller]
pub fn callback<E: Entry>(target: Target) -> Callback<E::Params> {
    let entry = Pe::with(|pe| pe.program.registry.id_of::<Call<E>>());
    Callback { addressee: Addressee { target, entry }, value: PhantomData }
}

impl<T: Param> Callback<T> {
    /// Calls the entry, as its proxy would.
    #[track_caller]
    pub fn send(&self, value: T) {
        let Addressee { target, entry } = self.addressee;
        let Some(invoke) = Pe::with(|pe| pe.program.registry.invoker(entry)) else {
            panic!("this callback's entry does not take {}", std::any::type_name::<T>())
        };
        invoke(target, value);
    }
}

impl<T: Plain> SendBuffer<T> {
    /// Asks for the buffer back through a source callback. Pass the result as a `nocopy` or
    /// `nocopypost` argument.
    ///
    /// The callback is sent once: when the receiver's buffer is filled, or the entry that reads a
    /// `nocopy` parameter has returned. In a broadcast, that is when this is so for every receiver.
    pub fn when_sent(self, callback: Callback<Self>) -> WhenSent<T> {
        WhenSent { buffer: self, callback }
    }
}

/// A buffer and its source callback, for one send. [`SendBuffer::when_sent`] makes it.
#[must_use = "nothing is sent, and no callback comes, unless this is passed to a proxy"]
pub struct WhenSent<T> {
    buffer: SendBuffer<T>,
    callback: Callback<SendBuffer<T>>,
}

/// What a proxy does with it. The callback is sent when the result and all its clones are gone, so
/// one callback can also cover several sends.
impl<T: Plain> From<WhenSent<T>> for SendBuffer<T> {
    #[track_caller]
    fn from(WhenSent { buffer, callback }: WhenSent<T>) -> Self {
        let mailbox = Pe::with(|pe| pe.scheduler.mailbox());
        Self::from_source(buffer.source.watched(move |source| {
            // Once the job is over, the buffer is just freed.
            _ = mailbox.submit(Task::new(move || callback.send(Self::from_source(source))));
        }))
    }
}

impl<T> fmt::Debug for WhenSent<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WhenSent").field("callback", &self.callback).finish_non_exhaustive()
    }
}

impl<T> Clone for Callback<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Callback<T> {}

impl<T> PartialEq for Callback<T> {
    fn eq(&self, other: &Self) -> bool {
        self.addressee == other.addressee
    }
}

impl<T> Eq for Callback<T> {}

impl<T> fmt::Debug for Callback<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Callback").field(&self.addressee).finish()
    }
}
