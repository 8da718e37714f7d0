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

mod fixture;
mod messages;
mod segments;
mod tagged;
mod tasks;
mod transfers;

use crate::error::{Error, Result};
use crate::interfaces::{Messages, Registrations, Segments, Tagged, Tasks, Transfers};
use crate::provider::Provider;
use crate::table::{Interface, Table};
use fixture::{Check, Fixture};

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
        let outcome = Fixture::new(provider).and_then(|mut fixture| {
            check(&mut fixture, operations, table.flags())?;
            fixture.close()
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
