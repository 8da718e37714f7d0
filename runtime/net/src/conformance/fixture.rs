//! The three endpoints that a check runs on, and ways to wait for them.

use std::time::{Duration, Instant};

use crate::endpoint::{Activity, CloseStep, Endpoint};
use crate::error::{Error, Result};
use crate::interfaces::Transfers;
use crate::provider::{Provider, find_table, open_here};
use crate::table::Flags;
use crate::topology::PeId;
use crate::wait::wait_for;

/// How long a check may take. Only a provider that has lost something takes this long.
const TIMEOUT: Duration = Duration::from_secs(60);

pub(super) const A: PeId = PeId(0);
pub(super) const B: PeId = PeId(1);
pub(super) const C: PeId = PeId(2);

/// A check's name, and how to run it on a table with some flags.
pub(super) type Check<I> = (&'static str, fn(&mut Fixture, &I, Flags) -> Result<()>);

pub(super) fn ensure(holds: bool, otherwise: &str) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::new(otherwise)) }
}

/// Test data: `len` bytes that differ with their position and with `seed`.
pub(super) fn pattern(len: usize, seed: usize) -> Vec<u8> {
    (0..len).map(|at| ((at + 13 * seed) % 251) as u8).collect()
}

/// The fresh endpoints of one check, for the PEs `A`, `B` and `C`.
pub(super) struct Fixture {
    endpoints: Vec<Box<dyn Endpoint>>,
    /// The provider's table of transfers, which the check of registrations needs.
    pub(super) transfers: Option<&'static dyn Transfers>,
    deadline: Instant,
}

impl Fixture {
    pub(super) fn new(provider: &dyn Provider) -> Result<Self> {
        let (endpoints, transfers) = (open_here(provider, 3)?, find_table(provider, Flags::NONE));
        Ok(Self { endpoints, transfers, deadline: Instant::now() + TIMEOUT })
    }

    pub(super) fn at(&mut self, pe: PeId) -> &mut dyn Endpoint {
        &mut *self.endpoints[pe.0 as usize]
    }

    pub(super) fn poll(&mut self) -> Result<()> {
        ensure(Instant::now() < self.deadline, "what was sent never came")?;
        self.endpoints.iter_mut().try_for_each(|endpoint| endpoint.poll(Activity::Idle).map(drop))
    }

    /// Polls all endpoints until `look` finds something.
    pub(super) fn until<T>(&mut self, mut look: impl FnMut(&mut Self) -> Option<T>) -> Result<T> {
        loop {
            match look(self) {
                Some(found) => return Ok(found),
                None => self.poll()?,
            }
        }
    }

    /// Polls until `look` finds something at `pe`. As a scheduler does, it looks only after a busy poll.
    pub(super) fn after_progress<T>(
        &mut self,
        pe: PeId,
        look: impl Fn(&mut dyn Endpoint) -> Option<T>,
    ) -> Result<Vec<T>> {
        loop {
            ensure(Instant::now() < self.deadline, "an operation never finished")?;
            let mut others = [A, B, C].into_iter().filter(|&other| other != pe);
            others.try_for_each(|other| self.at(other).poll(Activity::Idle).map(drop))?;
            if self.at(pe).poll(Activity::Idle)? == Activity::Busy {
                let found = Vec::from_iter(std::iter::from_fn(|| look(self.at(pe))));
                if !found.is_empty() {
                    return Ok(found);
                }
            }
        }
    }

    /// Polls for a while, so that what should not happen has a chance to.
    pub(super) fn poll_a_while(&mut self) -> Result<()> {
        (0..2000).try_for_each(|_| self.poll())
    }

    /// Checks that `send`, from `A`, wakes `B` if that has gone to sleep.
    pub(super) fn wakes(
        &mut self,
        send: impl FnOnce(&mut dyn Endpoint) -> Result<()>,
    ) -> Result<()> {
        self.poll_a_while()?;
        let [sender, sleeper, ..] = &mut self.endpoints[..] else {
            unreachable!("there are three")
        };
        let alarm = sleeper.arm()?;
        send(&mut **sender)?;
        while let Some(alarm) = alarm
            && wait_for([alarm], Some(Duration::from_millis(1)))?.is_none()
        {
            ensure(Instant::now() < self.deadline, "the receiver's descriptor stayed silent")?;
            sender.poll(Activity::Idle)?;
        }
        sleeper.poll(Activity::Idle).map(drop)
    }

    /// Checks that an operation has failed, and not by the time-out.
    pub(super) fn has_failed<T>(&mut self, outcome: Result<T>) -> Result<()> {
        // After an error, endpoints are only dropped.
        self.endpoints.clear();
        ensure(outcome.is_err() && Instant::now() < self.deadline, "it was no error")
    }

    /// Closes the endpoints, and drops them.
    pub(super) fn close(&mut self) -> Result<()> {
        let mut endpoints = std::mem::take(&mut self.endpoints);
        for step in CloseStep::ALL {
            while !step.progress(&mut endpoints)? {
                ensure(Instant::now() < self.deadline, "the endpoints never closed")?;
            }
        }
        Ok(())
    }
}
