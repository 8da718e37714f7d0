//! [`Channel`]: ordered sends and receives between two chares.
//!
//! Between processes, a channel's data goes by the provider's own tag matching, so that a receive is
//! with the network before its message is sent. Within a process, and where the provider has no such
//! table, it goes in numbered letters.

mod end;
mod ends;
mod opening;
mod receives;

use std::any::type_name;
use std::fmt;
use std::marker::PhantomData;
use std::rc::Rc;

use end::{End, Label};
pub(super) use ends::Channels;
use opening::Greeting;

use super::completion::{Notify, running_site};
use super::error::TransferError;
use super::{Services, freight};
use crate::buffer::{Buffer, Plain, SendBuffer};
use crate::matching::{Integer, in_64_bits};
use crate::model::call::proxy::Proxy;
use crate::model::chare::{Chare, Cx, Unshared};
use crate::model::letter::registry::Registry;
use crate::model::letter::type_hash::TypeHash;
use crate::model::place::address::One;
use crate::model::place::index::show_index;

pub(super) fn register(registry: &mut Registry) {
    registry.letter::<opening::Opening>();
    registry.letter::<end::Delivery>();
}

/// One end of a two-way channel for `T`s between two chares. [`Cx::channel`] opens it.
///
/// On each tag, the n-th send meets the n-th receive, and receives complete in the order that they
/// were made. Tags are from 0 to 2<sup>32</sup> - 1. No entry runs unless a completion asks for one.
///
/// ```
/// # use charmeuse::{Buffer, Channel, TransferError, completion::AsFuture};
/// async fn exchange(left: &Channel<f64>, edge: &[f64], ghosts: Buffer<f64>, step: u32)
/// -> Result<Buffer<f64>, TransferError> {
///     let received = left.recv(ghosts, step, AsFuture);
///     left.send(edge, step, ());
///     Ok(received.await?)
/// }
/// ```
///
/// What is under way when it is dropped still completes. Destroying its chare frees the receives. A
/// message that is then left with no receive fails the job at the next quiescence.
#[doc(alias = "CkChannel")]
pub struct Channel<T> {
    end: Rc<End>,
    element: PhantomData<T>,
}

impl<C: Unshared> Cx<C> {
    /// Opens a channel to `peer`, which must open it too, with the same `number` and type. The number
    /// tells the channels of one pair apart. The end can be used at once.
    ///
    /// A chare that opens one number to itself twice gets the two ends of one channel.
    #[track_caller]
    pub fn channel<T: Plain, D: Unshared>(
        &self,
        peer: impl Proxy<D, To = One>,
        number: impl Integer,
    ) -> Channel<T> {
        let (peer, number) = (*peer.address(), in_64_bits(number, "a channel's number"));
        Services::with_pe(|services, pe| {
            pe.check_job(peer.job, D::NAME);
            // So that the services hear of its destruction.
            self.seat.extras();
            let label = Label {
                site: self.seat.site(),
                peer: peer.key.index,
                name_peer: name::<D>,
                number,
            };
            let pairing = opening::Pairing { me: self.seat.key, peer: peer.key, number };
            let end = services.channels.add(pe, label, pairing.me, type_name::<T>());
            let greeting = Greeting { pairing, address: end.address, element: TypeHash::of::<T>() };
            services.channels.openings.open(pe, greeting);
            Channel { end, element: PhantomData }
        })
    }
}

fn name<C: Chare>(index: crate::scheduler::Code) -> String {
    format!("{}{}", C::NAME, show_index::<C>(index))
}

#[track_caller]
fn checked(tag: impl Integer) -> u32 {
    match freight::tag(tag) {
        Ok(tag) => tag,
        Err(mistake) => panic!("{mistake}"),
    }
}

impl<T: Plain> Channel<T> {
    /// Sends `buffer`, and completes when it can be used again. Up to 8 KiB are copied, so that is at
    /// once. With more, it is when they have been received.
    ///
    /// # Panics
    ///
    /// If the tag is out of range.
    #[track_caller]
    pub fn send<N: Notify<SendBuffer<T>>>(
        &self,
        buffer: impl Into<SendBuffer<T>>,
        tag: impl Integer,
        notify: N,
    ) -> N::Output {
        let tag = checked(tag);
        Services::with_pe(|_, pe| {
            freight::send(buffer.into(), notify, self.end.copied(pe), |payload| {
                self.end.send(pe, tag, payload)
            })
        })
    }

    /// Receives the next message with `tag` into `buffer`, and completes with that, at the message's
    /// length. This is never signalled within the call.
    ///
    /// A message that is longer than the buffer's capacity is an error, even if it is
    /// [truncating](Buffer::truncating). A callback's entry takes the `Buffer<T>` alone.
    ///
    /// # Panics
    ///
    /// If the tag is out of range.
    #[track_caller]
    pub fn recv<N: Notify<Result<Buffer<T>, TransferError<Buffer<T>>>>>(
        &self,
        buffer: impl Into<Buffer<T>>,
        tag: impl Integer,
        notify: N,
    ) -> N::Output {
        let (tag, (output, signal)) = (checked(tag), notify.arm());
        let site = running_site().unwrap_or(self.end.label.site);
        let then = Box::new(move |sink, sent| signal(freight::outcome(sink, sent)));
        Services::with_pe(|_, pe| self.end.receive(pe, site, tag, buffer.into().sink, then));
        output
    }
}

impl<T> Drop for Channel<T> {
    fn drop(&mut self) {
        self.end.abandon();
    }
}

impl<T> fmt::Debug for Channel<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Channel({})", self.end.label)
    }
}
