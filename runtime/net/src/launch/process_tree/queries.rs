//! The tree's side of the [`Directory`]: publishing, and passing queries and answers on.

use std::collections::hash_map::Entry;
use std::os::fd::AsFd;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Arc, mpsc};

use super::{ControlMessage, ProcessTree};
use crate::error::{Error, Result};
use crate::launch::directory::{Directory, Listing, ListingId, Round, Topic};
use crate::topology::ProcessId;
use crate::wait::EventFd;

impl ProcessTree {
    /// Lets the other processes look `listing` up. Returns the directory, and the round by which it has the listing.
    pub(crate) fn publish(
        &mut self,
        topic: Topic,
        listing: Listing,
    ) -> Result<(Arc<Directory>, Round)> {
        let directory = self.directory.take().map_or_else(Directory::new, Ok)?;
        self.directory = Some(directory.clone());
        let round = Round(topic, self.published.iter().filter(|&&it| it == topic).count());
        self.published.push(topic);
        self.learn(ListingId { round, process: self.me }, listing);
        Ok((directory, round))
    }

    /// Waits until all processes have opened their endpoints. From now on, a query for what this one has not
    /// published gets an empty listing.
    pub fn finish_publishing(&mut self) -> Result<()> {
        self.has_published_all = true;
        let unpublished =
            Vec::from_iter(self.askers.keys().copied().filter(|it| it.process == self.me));
        unpublished.into_iter().for_each(|id| self.learn(id, Listing::default()));
        self.barrier()
    }

    /// Brings a listing into the directory while the job starts, when no other thread serves the tree.
    pub(crate) fn fetch(&mut self, id: ListingId) -> Result<()> {
        self.on_query(None, id);
        while self.known(id).is_none() {
            self.serve(None)?;
        }
        Ok(())
    }

    /// Runs `work` on a thread of its own while the job starts, so that it can look addresses up.
    pub fn while_serving<T: Send>(&mut self, work: impl FnOnce() -> T + Send) -> Result<T> {
        let done = EventFd::new()?;
        std::thread::scope(|scope| {
            let (sender, outcome) = mpsc::channel();
            let done = &done;
            let worker = std::thread::Builder::new().spawn_scoped(scope, move || {
                _ = sender.send(catch_unwind(AssertUnwindSafe(work)));
                done.signal();
            });
            worker.map_err(|cause| Error::system("start a thread", cause))?;
            loop {
                self.serve(Some(done)).inspect_err(|_| self.close_directory())?;
                if let Ok(outcome) = outcome.try_recv() {
                    return Ok(outcome.unwrap_or_else(|panic| resume_unwind(panic)));
                }
            }
        })
    }

    /// Waits for one message or for `wake`. The values of a process that is a step ahead are kept for that step.
    fn serve(&mut self, wake: Option<&EventFd>) -> Result<()> {
        let received = self.receive(wake.map(AsFd::as_fd), None);
        let early = self.at_start(received)?;
        self.deferred.extend(early.map(|(from, values)| (from, ControlMessage::Values(values))));
        Ok(())
    }

    /// Asks for what this process's threads have begun to wait for.
    pub(super) fn forward_requests(&mut self) {
        let requests = self.directory.as_deref().map(Directory::take_requests);
        requests.into_iter().flatten().for_each(|id| self.on_query(None, id));
    }

    /// Answers a query of the neighbour `asker` or of this process, or passes it on unless that has been done.
    pub(super) fn on_query(&mut self, asker: Option<ProcessId>, id: ListingId) {
        if let Some(listing) = self.known(id) {
            return self.post_to(asker, &ControlMessage::Answer(id, listing.to_vec()));
        }
        match self.askers.entry(id) {
            Entry::Occupied(mut askers) => askers.get_mut().extend(asker),
            Entry::Vacant(askers) => {
                askers.insert(Vec::from_iter(asker));
                // A query for this process's own listing waits here until that is published.
                self.post_to(self.shape.next_hop(self.me, id.process), &ControlMessage::Query(id));
            }
        }
    }

    /// Keeps a listing, and gives it to all who wait for it.
    pub(super) fn learn(&mut self, id: ListingId, listing: Listing) {
        let answer = ControlMessage::Answer(id, listing.to_vec());
        for asker in self.askers.remove(&id).into_iter().flatten() {
            self.post_to(Some(asker), &answer);
        }
        self.directory.as_ref().inspect(|directory| directory.insert(id, listing));
    }

    pub(super) fn close_directory(&self) {
        self.directory.as_ref().inspect(|directory| directory.close());
    }

    fn known(&self, id: ListingId) -> Option<Listing> {
        let is_final = self.has_published_all && id.process == self.me;
        self.directory
            .as_ref()
            .and_then(|it| it.get(id))
            .or_else(|| is_final.then(Listing::default))
    }

    fn post_to(&mut self, neighbour: Option<ProcessId>, message: &ControlMessage) {
        if let Some(socket) = self.sockets.iter_mut().find(|it| Some(it.peer) == neighbour) {
            socket.post(message);
        }
    }
}
