//! An endpoint together with the tables that a job uses on it.

use std::sync::Arc;

use super::direct::Direct;
use super::heaps::Heaps;
use super::table::find;
use super::ucx::Ucx;
use super::{
    Endpoint, Flags, Messages, PeId, Providers, Registrar, Registrations, Result, Segments, Tagged,
    Transfers,
};
use crate::backend::Backend;
use crate::buffer::{ForeignHeap, Heap, downcast_ref};

/// What a job asks of its network's provider, once.
#[derive(Clone, Copy)]
pub(crate) struct Tables {
    pub(crate) messages: &'static dyn Messages,
    pub(crate) transfers: &'static dyn Transfers,
    /// Without these two, channels and one-sided access go by messages.
    pub(crate) tagged: Option<&'static dyn Tagged>,
    pub(crate) segments: Option<&'static dyn Segments>,
    registrations: Option<&'static dyn Registrations>,
    direct: Option<&'static dyn Direct>,
    heaps: Option<&'static dyn Heaps>,
}

impl Tables {
    pub(crate) fn of(providers: &Providers, name: &str) -> Result<Self> {
        // Another provider can pass these tables on, but must not see what they let through.
        let trusted = Some(providers.get(name)?).filter(|it| downcast_ref::<Ucx>(*it).is_some());
        Ok(Self {
            // Entries' messages have no promised order.
            messages: providers.table(name, Flags::NONE)?,
            transfers: providers.table(name, Flags::NONE)?,
            tagged: find(providers.get(name)?, Flags::NONE),
            segments: find(providers.get(name)?, Flags::NONE),
            registrations: find(providers.get(name)?, Flags::NONE),
            direct: trusted.and_then(|it| find(it, Flags::NONE)),
            heaps: trusted.and_then(|it| find(it, Flags::NONE)),
        })
    }
}

/// One PE's connection to the PEs of other processes.
pub(crate) struct Link {
    pub(crate) endpoint: Box<dyn Endpoint>,
    pub(crate) tables: Tables,
}

impl Link {
    pub(crate) fn reaches(&mut self, backend: Backend) -> bool {
        self.tables.direct.is_some_and(|table| table.reaches(&mut *self.endpoint, backend))
    }

    pub(crate) fn own_heap(&mut self) -> Option<Arc<Heap>> {
        self.tables.heaps?.own(&mut *self.endpoint)
    }

    #[inline]
    pub(crate) fn heap_is_read_by(&mut self, pe: PeId) -> bool {
        self.tables.heaps.is_some_and(|table| table.is_read_by(&mut *self.endpoint, pe))
    }

    pub(crate) fn heap_of(&mut self, pe: PeId) -> Option<Arc<ForeignHeap>> {
        self.tables.heaps?.of(&mut *self.endpoint, pe)
    }

    pub(crate) fn registrar(&mut self) -> Option<Box<dyn Registrar>> {
        Some(self.tables.registrations?.registrar(&mut *self.endpoint))
    }
}

/// The steps of an orderly close. All processes finish one before any starts the next.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Closing {
    Drain,
    Disconnect,
}

impl Closing {
    pub(crate) const STEPS: [Self; 2] = [Self::Drain, Self::Disconnect];

    /// Whether all of `endpoints` have done their part.
    pub(crate) fn work_on(self, endpoints: &mut [Box<dyn Endpoint>]) -> Result<bool> {
        endpoints.iter_mut().try_fold(true, |others_done, endpoint| {
            let done = match self {
                Self::Drain => endpoint.drain()?,
                Self::Disconnect => endpoint.disconnect()?,
            };
            Ok(done && others_done)
        })
    }
}
