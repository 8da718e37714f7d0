//! [`Operation`]: one call to libfabric, with all the memory that the provider may use until it completes.

use std::ops::Range;
use std::sync::Arc;

use charmeuse_memory::{Buffer, BufferExt, SendBuffer, SendBufferExt};
use ofi_sys::*;

use super::memory::Region;
use crate::interfaces::OperationId;
use crate::packets::{Header, Held, Target};
use crate::topology::PeId;

/// A byte of another PE's segment.
#[derive(Clone, Copy)]
pub(super) struct RemotePlace {
    pub(super) owner: PeId,
    pub(super) address: u64,
    pub(super) key: u64,
}

/// What an operation does, and its buffer.
pub(super) enum Work {
    SendPacket(Vec<u8>),
    /// Receives a packet into the capacity of a buffer.
    ReceivePacket(Vec<u8>),
    /// Sends a piece of a rendezvous, under the tag that the receiver has posted.
    Push(Arc<Held>, u64),
    /// Receives the rendezvous that this header has announced.
    Pull(Header, Target),
    Put(OperationId, SendBuffer<u8>, RemotePlace),
    Get(OperationId, Buffer<u8>, RemotePlace),
}

impl Work {
    /// All of the buffer. It may be written only if the work receives.
    pub(super) fn memory(&mut self) -> *mut [u8] {
        match self {
            Self::SendPacket(bytes) => &mut bytes[..],
            Self::ReceivePacket(room) => {
                std::ptr::slice_from_raw_parts_mut(room.as_mut_ptr(), room.capacity())
            }
            Self::Push(data, _) => data.data().cast_mut(),
            Self::Pull(_, target) => target.room(),
            Self::Put(_, source, _) => source.source().raw().cast_mut(),
            Self::Get(_, sink, _) => sink.sink_mut().raw(),
        }
    }

    /// Whether it takes a place in the endpoint's queue of receives, and not in that of transmissions.
    pub(super) fn is_receive(&self) -> bool {
        matches!(self, Self::ReceivePacket(_) | Self::Pull(..))
    }
}

/// What the provider may read or write of an operation itself while that is in flight.
#[derive(Default)]
#[repr(C)]
pub(super) struct Scratch {
    context: fi_context2,
    pub(super) local: iovec,
    pub(super) descriptor: Pointer,
    pub(super) remote: fi_rma_iov,
}

/// An operation. Its address is the context of its call, so it stays in one box until its completion is read.
#[repr(C)]
pub(super) struct Operation {
    pub(super) scratch: Scratch,
    /// The operation's key in its worker's table while it is in flight.
    pub(super) slot: usize,
    /// The peer, or `FI_ADDR_UNSPEC` for a receive.
    pub(super) peer: fi_addr_t,
    /// The part of the buffer that has yet to be moved. One call moves as much of it as the provider allows.
    pub(super) left: Range<usize>,
    // Fields drop in this order, and a region must go before its memory.
    pub(super) region: Option<Arc<Region>>,
    pub(super) work: Work,
}

// SAFETY: the pointers in `scratch` mean something only to the provider, and only while the operation is in flight.
unsafe impl Send for Operation {}

impl Operation {
    /// # Panics
    ///
    /// If `part` is not within the work's buffer.
    pub(super) fn new(peer: fi_addr_t, mut work: Work, part: Range<usize>) -> Box<Self> {
        assert!(part.start <= part.end && part.end <= work.memory().len());
        Box::new(Self {
            scratch: Scratch::default(),
            slot: 0,
            peer,
            left: part,
            region: None,
            work,
        })
    }

    /// An operation on all of the work's buffer.
    pub(super) fn whole(peer: fi_addr_t, mut work: Work) -> Box<Self> {
        let len = work.memory().len();
        Self::new(peer, work, 0..len)
    }
}
