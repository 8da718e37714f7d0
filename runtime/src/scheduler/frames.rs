//! The scheduler's side of the [`Network`]: sending frames, and reaching the provider. A failure ends the job.

use std::cell::{Cell, RefMut};

use charmeuse_memory::Task;
use charmeuse_memory::device::Backend;
use charmeuse_net::{self as provider, Endpoint, PeId, Transport};

use super::network::{Network, TrafficClass, recycle};
use super::tasks::Scheduler;

impl Scheduler {
    pub(super) fn send_bundles(&self) {
        let sent = self.network.borrow_mut().as_mut().map_or(Ok(()), Network::send_bundles);
        sent.unwrap_or_else(|error| self.fail_network(error));
    }

    pub(crate) fn has_network(&self) -> bool {
        self.network.borrow().is_some()
    }

    /// How many frames wait here for their receivers' credit.
    pub(crate) fn remote_backlog(&self) -> usize {
        self.network.borrow().as_ref().map_or(0, Network::backlog)
    }

    /// Runs `task` once as many frames have left the remote backlog as it has now.
    pub(crate) fn after_remote_backlog(&self, task: Task) {
        if self.remote_backlog() > 0 {
            self.network().after_backlog(task)
        } else {
            self.enqueue(task)
        }
    }

    /// Sends a frame to another process, or holds it for credit. The memory of `head` becomes the spare frame. A failure ends the job.
    #[inline]
    pub(crate) fn transmit(
        &self,
        to: PeId,
        class: Option<TrafficClass>,
        head: &mut Vec<u8>,
        tail: &[u8],
    ) {
        let mut network = self.network();
        if let Err(error) = network.send(to, class, self.tasks_run(), head, tail) {
            self.fail_network(error);
        } else if network.has_bundles() {
            self.is_alert.set(true);
        }
        recycle(head);
        self.spare_frame.swap(Cell::from_mut(head));
    }

    /// Whether a destructor, which may run in the middle of anything, can [transmit](Self::transmit) now.
    #[inline]
    pub(crate) fn can_transmit(&self) -> bool {
        let network = self.network.try_borrow_mut();
        network.is_ok_and(|it| it.as_ref().is_some_and(Network::is_between_frames))
            && !self.has_ended()
    }

    #[inline]
    pub(crate) fn network(&self) -> RefMut<'_, Network> {
        RefMut::map(self.network.borrow_mut(), |network| {
            network.as_mut().expect("another process means a network")
        })
    }

    /// Uses the network. A failure ends the job.
    #[inline]
    pub(crate) fn with_network<T>(
        &self,
        work: impl FnOnce(&mut Network) -> provider::Result<T>,
    ) -> Option<T> {
        work(&mut self.network()).map_err(|error| self.fail_network(error)).ok()
    }

    /// Uses the provider directly, if the job has one. A failure ends the job.
    #[inline]
    pub(crate) fn with_transport<T>(
        &self,
        work: impl FnOnce(&mut Transport) -> provider::Result<T>,
    ) -> Option<T> {
        let outcome = work(&mut self.network.borrow_mut().as_mut()?.transport);
        outcome.map_err(|error| self.fail_network(error)).ok()
    }

    /// Whether the network moves the memory of this back end's devices itself.
    pub(crate) fn network_reaches(&self, backend: Backend) -> bool {
        match self.with_transport(|transport| Ok(transport.most_devices(backend))) {
            None | Some(0) => false,
            Some(usize::MAX) => true,
            Some(most) => {
                backend.device_count().is_ok_and(|it| self.process().devices_used(it) <= most)
            }
        }
    }

    /// Hands the endpoints over for closing.
    pub(crate) fn take_endpoints(&self) -> Vec<Box<dyn Endpoint>> {
        self.network.take().map(|it| it.transport.into_endpoints()).unwrap_or_default()
    }
}
