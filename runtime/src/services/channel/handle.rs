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
/// A channel suits chares that both know what comes next. No entry announces a message, and none
/// runs unless a [completion](crate::completion) asks for one. Over a network, a receive is posted
/// with the provider before anything is sent. Processes that share memory use that instead.
///
/// ```
/// # use charmeuse::prelude::*;
/// # charmeuse_test_library::sample::in_four_workers(async |cx| {
/// // In each of four elements, which pair up.
/// let partner = cx.collection().at(cx.index() ^ 1);
/// let channel: Channel<f64> = cx.channel(partner, 0);
/// let ghosts = channel.recv(Buffer::zeroed(2), 9, AsFuture);
/// channel.send(&[1.0, 2.0], 9, ());
/// assert_eq!(*ghosts.await?, [1.0, 2.0]);
/// # Ok(()) });
/// ```
///
/// On each tag, the n-th send meets the n-th receive, and receives complete in the order that they
/// were made. Tags are from 0 to 2<sup>32</sup> - 1.
///
/// # Moving and saving
///
/// A [`Migratable`](crate::Migratable) chare can keep a channel in its state. The channel then
/// moves and is saved with the chare, together with the messages that wait in it, and the other end
/// need not know.
///
/// - The chare stays where it is until the other end has been opened, and while one of its receives
///   has yet to complete.
/// - A message of over 8 KiB that waits for its receive can be saved only if it was sent with `()`
///   as its completion.
/// - A device channel, or the channel of a group's branch, always pins its chare.
///
/// A provider cannot forward a message, so the channel of a `Migratable` chare does not post its
/// receives with the network. Its data crosses between hosts as that of a `nocopypost` parameter
/// does.
///
/// # Dropping
///
/// What is under way when a channel is dropped still completes. Destroying its chare frees the
/// receives, but the sends still go. A message that is then left with no receive fails the job at
/// the next quiescence.
///
/// The stall report lists the receives, messages and unconnected ends that wait.
#[doc(alias = "CkChannel")]
pub struct Channel<T, M = OnHost> {
    pub(super) end: Rc<ChannelEnd>,
    pub(super) element: PhantomData<(T, M)>,
}

impl<C: Unshared> Cx<C> {
    /// Opens a [`Channel`] to `peer`, which must open it too, with the same `number` and type. The
    /// number tells the channels of one pair of chares apart. The end can be used at once.
    ///
    /// A chare that opens one number to itself twice gets the two ends of one channel. A nodegroup
    /// cannot have a channel.
    ///
    /// A provider's tag has 32 bits that number the receiving end. A PE can therefore open
    /// 2<sup>32</sup> - 1 channels in all, counting those that move to it.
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
    /// Sends `buffer`, and completes with it when it can be used again.
    ///
    /// A send of up to 8 KiB completes at once, except on a device channel. A longer one completes
    /// when it has been received. That is so on every path, so two chares that both wait for long
    /// sends deadlock on a laptop just as they would on a cluster. Sends over a network do not
    /// count in [`Cx::backlog`].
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

    /// Receives the next message with `tag` into `buffer`, and completes with a `Result` of that
    /// buffer, at the message's length. A receive is never signalled within the call, even if it is
    /// [eager](crate::completion::Eager).
    ///
    /// A message that is longer than the buffer's capacity is an error that returns the buffer,
    /// even if the buffer is [truncating](Buffer::truncating).
    ///
    /// If `notify` is a callback, its entry takes the `Buffer<T>` alone, and a failure ends the
    /// job. With a reference number, such a callback can wake a `when` in SDAG:
    ///
    /// ```text
    /// entry void filled(Buffer<double> halo);
    /// entry void receive(int step, Buffer<double> buffer) {
    ///   serial {
    ///     self.left.recv(buffer, step, cx.proxy().callbacks().filled().with_refnum(step));
    ///   }
    ///   when filled[step](Buffer<double> halo) serial { self.absorb(&halo); }
    /// };
    /// ```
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
