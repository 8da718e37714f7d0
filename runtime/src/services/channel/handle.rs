//! [`Channel`]: the program's handle to one end.

use std::any::type_name;
use std::fmt;
use std::marker::PhantomData;
use std::rc::Rc;

use charmeuse_memory::device::Device;
use charmeuse_memory::{Anywhere, Buffer, BufferExt, Memory, OnHost, Plain, SendBuffer, Source};

use super::address::ChannelName;
use super::attachment::NewEnd;
use super::connect::{ChannelKey, Connections, EndDescription};
use super::end::{ChannelEnd, EndOperation, OwnerState};
use super::receives::EndReceive;
use super::traffic::Channels;
use crate::chare::address::target::One;
use crate::chare::call::proxy::Proxy;
use crate::chare::migration::vtable::MigratableTypes;
use crate::chare::object::cx::Cx;
use crate::chare::object::traits::{Kind, Unshared, show_index};
use crate::encoding::type_hash::TypeHash;
use crate::integer::{Integer, in_64_bits};
use crate::message::Payload;
use crate::scheduler::PeLocal;
use crate::services::completion::{Notify, running_site};
use crate::services::error::TransferError;
use crate::services::two_sided;

/// One end of a two-way channel for `T`s between two chares. [`Cx::channel`] opens it.
///
/// On each tag, the n-th send meets the n-th receive, and receives complete in the order that they
/// were made. Tags are from 0 to 2<sup>32</sup> - 1. No entry runs unless a completion asks for one.
///
/// ```
/// # use charmeuse::prelude::*;
/// # use charmeuse::{Channel, completion::AsFuture};
/// # charmeuse_test_library::sample::in_four_workers(async |cx| {
/// let partner = cx.collection().at(cx.index() ^ 1);
/// let channel: Channel<f64> = cx.channel(partner, 0);
/// let ghosts = channel.recv(Buffer::zeroed(2), 9, AsFuture);
/// channel.send(&[1.0, 2.0], 9, ());
/// assert_eq!(*ghosts.await?, [1.0, 2.0]);
/// # Ok(()) });
/// ```
///
/// A [`Migratable`](crate::Migratable) chare can keep it in its state. It then moves and is saved with the chare, at any
/// time when it is connected and has no receive, and the messages that wait in it go along.
///
/// What is under way when it is dropped still completes. Destroying its chare frees the receives. A
/// message that is then left with no receive fails the job at the next quiescence.
#[doc(alias = "CkChannel")]
pub struct Channel<T, M = OnHost> {
    pub(super) end: Rc<ChannelEnd>,
    pub(super) element: PhantomData<(T, M)>,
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
        self.open_channel::<T, _, D>(peer.address(), number, None)
    }

    /// As [`channel`](Self::channel), for [buffers](crate::device::DeviceBuffer) on `device` or on the host.
    /// The peer must open it with this call too, for a device of its own.
    ///
    /// A buffer is used after the work that its home queue has at the call. A send completes when it has been
    /// received, whatever its length.
    #[track_caller]
    pub fn device_channel<T: Plain, D: Unshared>(
        &self,
        peer: impl Proxy<D, To = One>,
        number: impl Integer,
        device: &Device,
    ) -> Channel<T, Anywhere> {
        self.open_channel::<T, _, D>(peer.address(), number, Some(device))
    }

    #[track_caller]
    fn open_channel<T: Plain, M: Memory, D: Unshared>(
        &self,
        peer: &One,
        number: impl Integer,
        device: Option<&Device>,
    ) -> Channel<T, M> {
        let number = in_64_bits(number, "a channel's number");
        Channels::with(|channels| {
            let scheduler = &channels.scheduler;
            peer.job.check(&scheduler.world, D::NAME);
            let (site, peer) = (self.record.site(), peer.chare);
            let name = ChannelName {
                site,
                peer: format!("{}{}", D::NAME, show_index::<D>(peer.index)).into(),
                number,
            };
            let element_name = if device.is_some() { "a device buffer" } else { type_name::<T>() };
            let is_migratable = MigratableTypes::with(|it| it.get(TypeHash::of::<C>()).is_some());
            let can_move = is_migratable && C::KIND != Kind::Group && device.is_none();
            let end = channels.open(
                &self.record,
                NewEnd { name, element_name, device: device.cloned(), can_move, key: None },
            );
            let host = scheduler
                .with_transport(|it| Ok(it.shared_memory_host(device.is_some())))
                .flatten();
            let description = EndDescription {
                key: ChannelKey { me: self.record.id, peer, number },
                address: end.address,
                can_move,
                element: TypeHash::of::<(T, M)>(),
                is_direct: device.is_none_or(|device| scheduler.network_reaches(device.backend())),
                host,
            };
            Connections::with(|it| it.open(description));
            Channel { end, element: PhantomData }
        })
    }
}

#[track_caller]
fn checked(tag: impl Integer) -> u32 {
    match two_sided::tag(tag) {
        Ok(tag) => tag,
        Err(mistake) => panic!("{mistake}"),
    }
}

/// What a receive completes with.
type ChannelOutcome<T, M> = Result<Buffer<T, M>, TransferError<Buffer<T, M>>>;

impl<T: Plain, M: Memory> Channel<T, M> {
    /// Sends `buffer`, and completes when it can be used again. That is at once for up to 8 KiB, except
    /// on a device channel, and otherwise when it has been received.
    ///
    /// # Panics
    ///
    /// If the tag is out of range, or the buffer is on another device than the channel's.
    #[track_caller]
    pub fn send<N: Notify<SendBuffer<T, M>>>(
        &self,
        buffer: impl Into<SendBuffer<T, M>>,
        tag: impl Integer,
        notify: N,
    ) -> N::Output {
        let (tag, buffer) = (checked(tag), buffer.into());
        Channels::with(|channels| {
            let start = |payload: Payload| {
                let home =
                    payload.source().filter(|_| M::MAY_BE_DEVICE).and_then(Source::home_queue);
                channels.start(&self.end, home.cloned(), EndOperation::Send(tag, payload));
            };
            match M::MAY_BE_DEVICE {
                true => two_sided::send_uncopied(buffer, notify, start),
                false => two_sided::send(buffer, notify, channels.longest_copied(&self.end), start),
            }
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
    /// As [`send`](Self::send) does.
    #[track_caller]
    pub fn recv<N: Notify<ChannelOutcome<T, M>>>(
        &self,
        buffer: impl Into<Buffer<T, M>>,
        tag: impl Integer,
        notify: N,
    ) -> N::Output {
        let (tag, (output, signal)) = (checked(tag), notify.arm());
        let (end, sink) = (&self.end, buffer.into().into_sink());
        let (site, home) = (running_site().unwrap_or(end.name.site), sink.home_queue().cloned());
        let then = Box::new(move |sink, sent| signal(two_sided::outcome(sink, sent)));
        Channels::with(|channels| {
            if !end.has_owner() {
                return channels.refuse_use(end, site);
            }
            let receive = EndReceive { tag, site, sink: Some(sink), sent: None, then };
            let id = end.state.borrow_mut().receives.add(receive);
            channels.start(end, home, EndOperation::Receive(tag, id));
        });
        output
    }
}

impl<T, M> Drop for Channel<T, M> {
    fn drop(&mut self) {
        if self.end.has_owner() {
            self.end.owner.set(OwnerState::HandleDropped);
            Channels::try_with(|channels| channels.map(|it| it.close_if_done(&self.end)));
        }
    }
}

impl<T, M> fmt::Debug for Channel<T, M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Channel({})", self.end.name)
    }
}
