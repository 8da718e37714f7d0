//! A field's queued copies.
//!
//! A field that owns its memory copies straight between its two stores. Nothing may outlive a wrapper's borrow,
//! so its data is packed into pinned memory at the call, and unpacked from there after the wait.

use std::collections::VecDeque;
use std::ops::Range;

use charmeuse_memory::device::{Queue, QueueExt};
use charmeuse_memory::{AccessMode, FieldStore, Plain};
use ndarray::Dimension;

use super::error::Result;
use super::host::{self, PROVIDED};
use super::pending::{CopiesOnQueue, QueuedCopy};
use super::status::Side;
use super::{Field, FieldError, HostData};

/// A wrapper with this many pieces on one queue waits for the first before it stages another.
const MOST_STAGED: usize = 8;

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
        let finished =
            Vec::from_iter(self.queued.all.iter().map(|on_queue| on_queue.queue.finish()));
        self.settle()?;
        Ok(finished.into_iter().collect::<std::result::Result<(), _>>()?)
    }

    /// Fails if a copy is pending or a part is out.
    pub(super) fn check_idle(&mut self) -> Result<()> {
        self.settle()?;
        if !self.queued.all.is_empty() {
            return Err(FieldError::CopyPending);
        }
        self.check_loans(&self.all_blocks(), AccessMode::Write)
    }

    /// Ends the copies of each queue that the program has waited for.
    pub(super) fn settle(&mut self) -> Result<()> {
        let is_over = |on_queue: &CopiesOnQueue| on_queue.queue.has_awaited(on_queue.last);
        while let Some(place) = self.queued.all.iter().position(is_over) {
            let CopiesOnQueue { queue, copies, .. } = self.queued.all.swap_remove(place);
            self.queued.borrowed.release(&queue);
            let stores = host::store(&mut self.host).into_iter().chain(&mut self.device);
            let released = Vec::from_iter(stores.map(|store| store.release(&queue)));
            copies.into_iter().try_for_each(|copy| self.finish_copy(copy))?;
            released.into_iter().collect::<std::result::Result<(), _>>()?;
        }
        Ok(())
    }

    /// Waits for one copy, times it, and unpacks what it has brought.
    fn finish_copy(&mut self, copy: QueuedCopy) -> Result<()> {
        let QueuedCopy { to, events: [began, ended], staged } = copy;
        if staged.is_some() { ended.finish() } else { ended.wait() }?;
        if let Some((blocks, mut staging)) = staged {
            staging.release(ended.queue())?;
            if to == Side::Host {
                let piece = self.block_range(blocks);
                self.host.elements_mut(piece.clone())?.assign(&piece.packed(&mut staging)?);
            }
        }
        self.statistics.towards(to).time += ended.since(&began)?;
        Ok(())
    }

    /// Finishes a queue's oldest copies for as long as `is_due` says so.
    fn finish_copies_while(
        &mut self,
        queue: &Queue,
        is_due: impl Fn(&VecDeque<QueuedCopy>) -> Result<bool>,
    ) -> Result<()> {
        while let Some(CopiesOnQueue { copies, .. }) = self.queued.find(queue)
            && !copies.is_empty()
            && is_due(copies)?
        {
            let copy = copies.pop_front().expect("it is not empty");
            self.finish_copy(copy)?;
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
            if to == Side::Device && self.queued.borrowed.conflict(&bytes, AccessMode::Read, None) {
                self.finish_copies_while(queue, |_| Ok(true))?;
            }
            for piece in self.pieces(blocks) {
                self.finish_copies_while(queue, |copies| Ok(copies.len() >= MOST_STAGED))?;
                let piece = self.block_range(piece);
                let mut staging = self.staging(&piece)?;
                if to == Side::Device {
                    piece.packed(&mut staging)?.assign(&self.host.elements(piece.clone())?);
                }
                let at = at + (piece.bytes.start - bytes.start);
                self.launch(queue, to, piece.blocks, at, Some(staging))?;
            }
        } else {
            self.finish_copies_while(queue, |copies| Ok(copies[0].events[1].is_complete()?))?;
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
        let (began, device) = (queue.record_timed_event()?, self.device.as_mut().expect(PROVIDED));
        let (copy, usage) = match to {
            Side::Host => {
                (device.copy_on(queue, at..at + here.len(), host, here.start)?, AccessMode::Write)
            }
            Side::Device => (host.copy_on(queue, here, device, at)?, AccessMode::Read),
        };
        if staging.is_some() {
            self.queued.borrowed.add(queue, copy, bytes, usage);
        }
        let on_queue = self.queued.extend(queue, copy);
        let staged = staging.map(|staging| (blocks, staging));
        let events = [began, queue.record_timed_event()?];
        on_queue.copies.push_back(QueuedCopy { to, events, staged });
        Ok(())
    }
}
