//! A field's queued copies.
//!
//! An owner's go straight between its two stores. Nothing may outlive a wrapper's borrow, so its data
//! is packed into pinned memory at the call, and unpacked from there after the wait.

use std::collections::VecDeque;
use std::ops::Range;

use charmeuse_memory::device::{CopyNumber, PinnedReuse, Queue, QueueEvent, QueueExt};
use charmeuse_memory::{AccessMode, FieldStore, PendingCopies, Plain};
use ndarray::Dimension;

use super::host::{self, PROVIDED};
use super::status::Side;
use super::{Field, FieldError, HostData, Result};

/// A wrapper with so many pieces on one queue waits for the first before it stages another.
const MOST_STAGED: usize = 8;

#[derive(Default)]
pub(super) struct Lanes {
    all: Vec<Lane>,
    /// For a wrapper, what a store on the host would know.
    borrowed: PendingCopies,
}

/// The pending copies on one queue.
struct Lane {
    queue: Queue,
    last: CopyNumber,
    /// Those that have yet to be timed, or unpacked.
    flights: VecDeque<Flight>,
}

struct Flight {
    to: Side,
    marks: [QueueEvent; 2],
    staged: Option<(Range<usize>, FieldStore)>,
}

impl Lanes {
    pub(super) fn check_borrowed(
        &self,
        bytes: &Range<usize>,
        usage: AccessMode,
        on: Option<&Queue>,
    ) -> Result<()> {
        if self.borrowed.conflict(bytes, usage, on) { Err(FieldError::CopyPending) } else { Ok(()) }
    }

    fn find(&mut self, queue: &Queue) -> Option<&mut Lane> {
        self.all.iter_mut().find(|lane| lane.queue == *queue)
    }

    fn extend(&mut self, queue: &Queue, last: CopyNumber) -> &mut Lane {
        if self.find(queue).is_none() {
            self.all.push(Lane { queue: queue.clone(), last, flights: VecDeque::new() });
        }
        let lane = self.find(queue).expect("added above");
        lane.last = last;
        lane
    }
}

impl<T: Plain, D: Dimension, H: HostData<T, D>> Field<T, D, H> {
    /// Blocks until each queue that has a pending copy of this field has done all its work.
    ///
    /// [`Queue::finish`] and [`Queue::when_done`] also end the copies that they cover. A copy that is
    /// merely done stays pending, so that no outcome depends on the device's speed.
    ///
    /// # Errors
    ///
    /// If any of that work has failed.
    pub fn wait(&mut self) -> Result<()> {
        let finished = Vec::from_iter(self.lanes.all.iter().map(|lane| lane.queue.finish()));
        self.settle()?;
        Ok(finished.into_iter().collect::<std::result::Result<(), _>>()?)
    }

    /// Fails if a copy is pending or a part is out.
    pub(super) fn check_idle(&mut self) -> Result<()> {
        self.settle()?;
        if !self.lanes.all.is_empty() {
            return Err(FieldError::CopyPending);
        }
        self.check_loans(&self.all_blocks(), AccessMode::Write)
    }

    /// Ends the copies of each queue that the program has waited for.
    pub(super) fn settle(&mut self) -> Result<()> {
        let is_over = |lane: &Lane| lane.queue.has_awaited(lane.last);
        while let Some(place) = self.lanes.all.iter().position(is_over) {
            let Lane { queue, flights, .. } = self.lanes.all.swap_remove(place);
            self.lanes.borrowed.release(&queue);
            let stores = host::store(&mut self.host).into_iter().chain(&mut self.device);
            let released = Vec::from_iter(stores.map(|store| store.release(&queue)));
            flights.into_iter().try_for_each(|flight| self.land(flight))?;
            released.into_iter().collect::<std::result::Result<(), _>>()?;
        }
        Ok(())
    }

    /// Waits for one copy, times it, and unpacks what it has brought.
    fn land(&mut self, Flight { to, marks: [began, ended], staged }: Flight) -> Result<()> {
        if staged.is_some() { ended.finish() } else { ended.wait() }?;
        if let Some((blocks, mut staging)) = staged {
            staging.release(ended.queue())?;
            if to == Side::Host {
                let span = self.span(blocks);
                self.host.elements_mut(span.clone())?.assign(&span.packed(&mut staging)?);
            }
        }
        self.statistics.towards(to).time += ended.since(&began)?;
        Ok(())
    }

    /// Lands a queue's oldest flights for as long as `is_due` says so.
    fn land_while(
        &mut self,
        queue: &Queue,
        is_due: impl Fn(&VecDeque<Flight>) -> Result<bool>,
    ) -> Result<()> {
        while let Some(Lane { flights, .. }) = self.lanes.find(queue)
            && !flights.is_empty()
            && is_due(flights)?
        {
            let flight = flights.pop_front().expect("it is not empty");
            self.land(flight)?;
        }
        Ok(())
    }

    /// Queues a copy of blocks to a side. They begin at byte `at` of the device.
    pub(super) fn copy_on(
        &mut self,
        queue: &Queue,
        to: Side,
        blocks: Range<usize>,
        at: usize,
    ) -> Result<()> {
        let bytes = self.bytes(&blocks);
        if H::IS_BORROWED {
            // What this queue is bringing back has to be there before it is packed again.
            if to == Side::Device && self.lanes.borrowed.conflict(&bytes, AccessMode::Read, None) {
                self.land_while(queue, |_| Ok(true))?;
            }
            for piece in self.pieces(blocks) {
                self.land_while(queue, |flights| Ok(flights.len() >= MOST_STAGED))?;
                let span = self.span(piece.clone());
                let mut staging =
                    FieldStore::pinned::<T>(queue.device(), span.bytes.len(), PinnedReuse::Pooled)?;
                if to == Side::Device {
                    span.packed(&mut staging)?.assign(&self.host.elements(span.clone())?);
                }
                self.launch(
                    queue,
                    to,
                    piece,
                    at + (span.bytes.start - bytes.start),
                    Some(staging),
                )?;
            }
        } else {
            self.land_while(queue, |flights| Ok(flights[0].marks[1].is_complete()?))?;
            self.launch(queue, to, blocks, at, None)?;
        }
        self.statistics.towards(to).count(bytes.len());
        Ok(())
    }

    fn launch(
        &mut self,
        queue: &Queue,
        to: Side,
        blocks: Range<usize>,
        at: usize,
        mut staging: Option<FieldStore>,
    ) -> Result<()> {
        let bytes = self.bytes(&blocks);
        let (host, here) = match &mut staging {
            Some(staging) => (staging, 0..bytes.len()),
            None => (host::store(&mut self.host).expect(PROVIDED), bytes.clone()),
        };
        queue.wait_for_queue(&self.home)?;
        let (began, device) = (queue.record_event()?, self.device.as_mut().expect(PROVIDED));
        let (copy, usage) = match to {
            Side::Host => {
                (device.copy_on(queue, at..at + here.len(), host, here.start)?, AccessMode::Write)
            }
            Side::Device => (host.copy_on(queue, here, device, at)?, AccessMode::Read),
        };
        if staging.is_some() {
            self.lanes.borrowed.add(queue, copy, bytes, usage);
        }
        let lane = self.lanes.extend(queue, copy);
        let staged = staging.map(|staging| (blocks, staging));
        lane.flights.push_back(Flight { to, marks: [began, queue.record_event()?], staged });
        Ok(())
    }
}
