//! What a provider is told when it opens its endpoints.

use std::fmt;
use std::ops::Range;

use crate::error::{Error, ProtocolError, Result};
use crate::topology::PeId;

/// Gives every process the items of all, in the order of the processes.
pub type Exchange<'a> = &'a mut dyn FnMut(Vec<Vec<u8>>) -> Result<Vec<Vec<u8>>>;

/// What an exchange of addresses is for. UCX trusts an address blindly, so it must get none that
/// another provider gave, even if the processes are out of step.
#[derive(Clone, Copy)]
pub(crate) enum Topic {
    Public,
    UcxInterfaces,
    UcxAddresses,
}

/// How far shared memory can connect this process with the job's others.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SharedMemoryUse {
    /// It reaches all of them, so no network is needed.
    Suffices,
    /// It may reach some, and a network must reach the rest.
    Partial,
    /// It reaches a process in another network namespace. UCX wakes a receiver through a socket, which
    /// cannot cross namespaces, so that process would never see its messages.
    Unreliable,
}

/// The job's description of this process's part in opening its endpoints.
pub struct OpenRequest<'a> {
    /// The PEs of this process.
    pub pes: Range<u32>,
    /// How many PEs the job has.
    pub pe_count: u32,
    /// The PEs on this host, in order, with those of this process.
    pub on_this_host: Vec<PeId>,
    /// Whether all processes share a loopback interface.
    pub loopback_suffices: bool,
    /// Which of the other processes shared memory reaches.
    pub shared_memory: SharedMemoryUse,
    /// Gives every process the items of all, in the order of the processes.
    pub exchange: Exchange<'a>,
}

/// What a provider is told, and how it exchanges addresses, while it opens its endpoints.
pub struct Opening<'a>(pub(crate) OpenRequest<'a>);

impl Opening<'_> {
    /// The PEs of this process.
    pub fn pes(&self) -> impl ExactSizeIterator<Item = PeId> + Clone + use<> {
        self.0.pes.clone().map(PeId)
    }

    /// How many PEs the job has.
    pub fn pe_count(&self) -> usize {
        self.0.pe_count as usize
    }

    /// The PEs on this host, in order, with those of this process.
    pub fn on_this_host(&self) -> &[PeId] {
        &self.0.on_this_host
    }

    /// Whether all processes share a loopback interface. Then a provider should listen on no other.
    pub fn loopback_suffices(&self) -> bool {
        self.0.loopback_suffices
    }

    /// Takes an address, or any other bytes, for each of [`pes`](Self::pes), and returns those of
    /// all the job's PEs. It waits until every process has called it.
    ///
    /// # Errors
    ///
    /// If another process has failed or is gone, or a PE has no address or several.
    pub fn exchange(&mut self, addresses: Vec<Vec<u8>>) -> Result<Vec<Vec<u8>>> {
        self.exchange_on(Topic::Public, addresses)
    }

    pub(crate) fn exchange_on(
        &mut self,
        topic: Topic,
        mut mine: Vec<Vec<u8>>,
    ) -> Result<Vec<Vec<u8>>> {
        let expect = |addresses, pes| {
            if addresses == pes {
                Ok(())
            } else {
                Err(ProtocolError::AddressCount { addresses, pes })
            }
        };
        expect(mine.len(), self.0.pes.len())?;
        mine.iter_mut().for_each(|bytes| bytes.push(topic as u8));
        let mut all = (self.0.exchange)(mine)?;
        expect(all.len(), self.pe_count())?;
        if !all.iter_mut().all(|bytes| bytes.pop() == Some(topic as u8)) {
            return Err(ProtocolError::OtherExchange.into());
        }
        Ok(all)
    }

    /// Fails with the message `otherwise` if the job has more than one process.
    pub(crate) fn require_one_process(&self, otherwise: &str) -> Result<()> {
        if self.0.pes.len() == self.pe_count() { Ok(()) } else { Err(Error::new(otherwise)) }
    }
}

impl fmt::Debug for Opening<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Opening(PEs {:?} of {})", self.0.pes, self.0.pe_count)
    }
}
