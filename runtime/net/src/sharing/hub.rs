//! [`Hub`]: one endpoint of a network, and what it has brought for each of the PEs that share it.
//!
//! Whichever of them polls does the work for all. Each sleeps on an `epoll` of three things: its own doorbell, which
//! rings when another's poll has brought it something; the endpoint's descriptor; and a timer. A poll may undo the arming of
//! the endpoint, so it starts that timer, and the sleepers then arm the endpoint again unless another PE has.

use std::collections::VecDeque;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use charmeuse_memory::Buffer;
use rustc_hash::FxHashMap;
use rustix::event::epoll;

use crate::endpoint::{Activity, Endpoint};
use crate::error::{Error, ProtocolError, Result};
use crate::interfaces::{Frame, OfferId};
use crate::network_tables::NetworkTables;
use crate::topology::PeId;
use crate::trim::trim;
use crate::wait::{EventFd, TimerFd};

/// How long the sleepers rely on a PE that has polled to go on doing so.
const REARM_DELAY: Duration = Duration::from_millis(1);
/// The most frames that one poll sorts.
const FRAMES_PER_POLL: usize = 64;

/// What has come for one PE.
#[derive(Default)]
pub(super) struct Arrivals {
    pub(super) frames: VecDeque<Frame>,
    pub(super) fetched: VecDeque<(OfferId, Buffer<u8>)>,
    pub(super) taken: u64,
}

impl Arrivals {
    fn is_empty(&self) -> bool {
        self.frames.is_empty() && self.fetched.is_empty() && self.taken == 0
    }

    /// Gives back the room that a burst has left.
    pub(super) fn trim(&mut self) {
        trim!(self.frames, self.fetched);
    }
}

/// One of the PEs that share a hub.
struct Member {
    arrivals: Arrivals,
    doorbell: EventFd,
    is_asleep: bool,
}

/// An endpoint that consecutive PEs share.
pub(super) struct Hub {
    pub(super) endpoint: Box<dyn Endpoint>,
    pub(super) tables: NetworkTables,
    first: PeId,
    members: Vec<Member>,
    /// The fetches in flight. The key is the offer's id as the provider knows it, and the value has the fetching PE
    /// and the id that this PE has used.
    pub(super) fetches: FxHashMap<OfferId, (PeId, OfferId)>,
    /// The PE of each offer that is not taken yet. The network only counts those that are, so they are credited in
    /// this order. A PE's count is then right whenever no offer is left, and their sum always.
    pub(super) offerers: VecDeque<PeId>,
    taken: u64,
    is_armed: bool,
    timer: TimerFd,
}

impl Hub {
    pub(super) fn new(
        endpoint: Box<dyn Endpoint>,
        tables: NetworkTables,
        first: PeId,
    ) -> Result<Self> {
        let (members, fetches, offerers, taken, is_armed) = Default::default();
        Ok(Self {
            endpoint,
            tables,
            first,
            members,
            fetches,
            offerers,
            taken,
            is_armed,
            timer: TimerFd::new()?,
        })
    }

    /// Adds the next PE, and returns the `epoll` for it to sleep on.
    pub(super) fn add_member(&mut self) -> Result<OwnedFd> {
        let (doorbell, failed) = (EventFd::new()?, |cause| Error::system("open an epoll", cause));
        let epoll_fd = epoll::create(epoll::CreateFlags::CLOEXEC).map_err(failed)?;
        [doorbell.as_fd(), self.timer.as_fd()]
            .into_iter()
            .try_for_each(|it| watch(&epoll_fd, it))
            .map_err(failed)?;
        self.members.push(Member { arrivals: Arrivals::default(), doorbell, is_asleep: false });
        Ok(epoll_fd)
    }

    fn member(&mut self, pe: PeId) -> Result<&mut Member> {
        Ok(self
            .members
            .get_mut(pe.0.wrapping_sub(self.first.0) as usize)
            .ok_or(ProtocolError::Malformed)?)
    }

    /// The arrivals of `pe`, which is woken to see what the caller adds.
    fn arrivals_for(&mut self, pe: PeId) -> Result<&mut Arrivals> {
        let member = self.member(pe)?;
        if member.is_asleep && member.arrivals.is_empty() {
            member.doorbell.signal();
        }
        Ok(&mut member.arrivals)
    }

    /// Polls the endpoint for all, and adds the arrivals of `me` to `mine`.
    pub(super) fn poll(
        &mut self,
        me: PeId,
        caller: Activity,
        mine: &mut Arrivals,
    ) -> Result<Activity> {
        let member = self.member(me)?;
        if std::mem::take(&mut member.is_asleep) {
            member.doorbell.clear();
        }
        if std::mem::take(&mut self.is_armed) && self.members.iter().any(|it| it.is_asleep) {
            self.timer.set(REARM_DELAY)?;
        }
        let polled = self.endpoint.poll(caller)?;
        let has_frames = self.sort_frames()?;
        self.sort_completions()?;

        let arrivals = &mut self.member(me)?.arrivals;
        let has_arrivals = !arrivals.is_empty();
        mine.frames.append(&mut arrivals.frames);
        mine.fetched.append(&mut arrivals.fetched);
        mine.taken += std::mem::take(&mut arrivals.taken);
        Ok(Activity::busy_if(has_arrivals || has_frames || polled == Activity::Busy))
    }

    /// Gives frames to their PEs, and tells whether there were any. Each ends with its sender and its receiver.
    fn sort_frames(&mut self) -> Result<bool> {
        for count in 0..FRAMES_PER_POLL {
            let mut frame = Frame::default();
            if !self.tables.messages.receive(&mut *self.endpoint, &mut frame) {
                return Ok(count > 0);
            }
            let pair = frame.head.last_chunk::<8>().ok_or(ProtocolError::Malformed)?;
            let [from, to]: [PeId; 2] = bytemuck::pod_read_unaligned(pair);
            frame.head.truncate(frame.head.len() - size_of::<[PeId; 2]>());
            self.arrivals_for(to)?.frames.push_back(Frame::new(from, frame.head));
        }
        Ok(true)
    }

    fn sort_completions(&mut self) -> Result<()> {
        while let Some((offer, sink)) = self.tables.transfers.fetched(&mut *self.endpoint) {
            let (fetcher, offer) =
                self.fetches.remove(&offer).ok_or(ProtocolError::ForeignBuffer)?;
            self.arrivals_for(fetcher)?.fetched.push_back((offer, sink));
        }
        let taken = self.tables.transfers.taken(&mut *self.endpoint);
        for _ in std::mem::replace(&mut self.taken, taken)..taken {
            let offerer = self.offerers.pop_front().ok_or(ProtocolError::ForeignBuffer)?;
            self.arrivals_for(offerer)?.taken += 1;
        }
        Ok(())
    }

    /// Prepares for `me` to sleep on its `epoll_fd`, and tells whether it may.
    pub(super) fn arm(&mut self, me: PeId, epoll_fd: &OwnedFd) -> Result<bool> {
        trim!(self.fetches, self.offerers);
        // An endpoint is armed only once everything has been received.
        if self.sort_frames()? || !self.member(me)?.arrivals.is_empty() {
            return Ok(false);
        }
        let Some(descriptor) = self.endpoint.arm()? else { return Ok(false) };
        // This fails if the descriptor is in this `epoll` already. It also fails if it is in so many that the kernel
        // refuses another, and then the PEs that sleep on those poll for this one.
        _ = watch(epoll_fd, descriptor);
        self.is_armed = true;
        self.timer.set(Duration::ZERO)?;
        let member = self.member(me)?;
        member.is_asleep = true;
        member.arrivals.trim();
        Ok(true)
    }
}

fn watch(epoll_fd: &OwnedFd, descriptor: BorrowedFd<'_>) -> rustix::io::Result<()> {
    epoll::add(epoll_fd, descriptor, epoll::EventData::new_u64(0), epoll::EventFlags::IN)
}
