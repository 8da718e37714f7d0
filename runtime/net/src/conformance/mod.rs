//! One suite of tests for every provider and table.
//!
//! ```
//! # mod charmeuse { pub use charmeuse_net as provider; }
//! use charmeuse::provider::{Providers, conformance};
//!
//! let passed = conformance::check(Providers::built_in().get("sim")?)?;
//! assert!(passed.contains(&"messages v1 (ordered): a burst from two senders".to_owned()));
//! # Ok::<(), charmeuse::provider::Error>(())
//! ```

mod messages;
mod segments;
mod tagged;
mod tasks;
mod transfers;

use std::time::{Duration, Instant};

use super::{
    Activity, CloseStep, Endpoint, Error, Flags, Interface, Messages, PeId, Provider,
    Registrations, Result, Segments, Table, Tagged, Tasks, Transfers, open_here, table, wait_for,
};

/// Only a provider that has lost something takes this long.
const PATIENCE: Duration = Duration::from_secs(60);

const A: PeId = PeId(0);
const B: PeId = PeId(1);
const C: PeId = PeId(2);

/// A check's name, and how to run it on a table with some flags.
type Check<I> = (&'static str, fn(&mut Bench, &I, Flags) -> Result<()>);

/// Tests each of the provider's tables whose interface this crate defines, on three endpoints in
/// this process. Returns the names of the checks, which have all passed.
///
/// # Errors
///
/// For the first check that fails, with its table and name. One that waits for something gives up
/// after a minute.
pub fn check(provider: &dyn Provider) -> Result<Vec<String>> {
    provider.probe()?;
    let mut passed = Vec::new();
    for table in provider.tables() {
        run::<dyn Tasks>(provider, &table, tasks::CHECKS, &mut passed)?;
        run::<dyn Messages>(provider, &table, messages::CHECKS, &mut passed)?;
        run::<dyn Transfers>(provider, &table, transfers::CHECKS, &mut passed)?;
        run::<dyn Tagged>(provider, &table, tagged::CHECKS, &mut passed)?;
        run::<dyn Segments>(provider, &table, segments::CHECKS, &mut passed)?;
        run::<dyn Registrations>(provider, &table, transfers::REGISTERED, &mut passed)?;
    }
    Ok(passed)
}

fn run<I: Interface + ?Sized>(
    provider: &dyn Provider,
    table: &Table,
    checks: &[Check<I>],
    passed: &mut Vec<String>,
) -> Result<()> {
    let Some(operations) = table.get::<I>() else { return Ok(()) };
    for (name, check) in checks {
        let outcome = Bench::new(provider).and_then(|mut bench| {
            check(&mut bench, operations, table.flags())?;
            bench.close()
        });
        let name = format!("{table}: {name}");
        outcome.map_err(|cause| Error::Conformance {
            provider: provider.name(),
            check: name.clone(),
            source: cause.into(),
        })?;
        passed.push(name);
    }
    Ok(())
}

fn ensure(holds: bool, otherwise: &str) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::new(otherwise)) }
}

/// `len` bytes that differ with their position and with `seed`.
fn pattern(len: usize, seed: usize) -> Vec<u8> {
    (0..len).map(|at| ((at + 13 * seed) % 251) as u8).collect()
}

/// Fresh endpoints for one check.
struct Bench {
    endpoints: Vec<Box<dyn Endpoint>>,
    /// For the checks of other tables.
    transfers: Option<&'static dyn Transfers>,
    deadline: Instant,
}

impl Bench {
    fn new(provider: &dyn Provider) -> Result<Self> {
        let (endpoints, transfers) = (open_here(provider, 3)?, table::find(provider, Flags::NONE));
        Ok(Self { endpoints, transfers, deadline: Instant::now() + PATIENCE })
    }

    fn at(&mut self, pe: PeId) -> &mut dyn Endpoint {
        &mut *self.endpoints[pe.0 as usize]
    }

    fn poll(&mut self) -> Result<()> {
        ensure(Instant::now() < self.deadline, "what was sent never came")?;
        self.endpoints.iter_mut().try_for_each(|endpoint| endpoint.poll(Activity::Idle).map(drop))
    }

    /// Polls all endpoints until `look` finds something.
    fn until<T>(&mut self, mut look: impl FnMut(&mut Self) -> Option<T>) -> Result<T> {
        loop {
            match look(self) {
                Some(found) => return Ok(found),
                None => self.poll()?,
            }
        }
    }

    /// Polls until `look` finds something at `pe`. As a scheduler does, it looks only after a busy poll.
    fn after_progress<T>(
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

    /// Gives what should not happen a chance to.
    fn linger(&mut self) -> Result<()> {
        (0..2000).try_for_each(|_| self.poll())
    }

    /// Checks that `send`, from `A`, wakes `B` if that has gone to sleep.
    fn wakes(&mut self, send: impl FnOnce(&mut dyn Endpoint) -> Result<()>) -> Result<()> {
        self.linger()?;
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

    fn close(mut self) -> Result<()> {
        for step in CloseStep::ALL {
            while !step.progress(&mut self.endpoints)? {
                ensure(Instant::now() < self.deadline, "the endpoints never closed")?;
            }
        }
        Ok(())
    }
}
