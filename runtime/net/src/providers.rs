//! The list of providers, in which a caller looks up a provider or a table.

use charmeuse_memory::downcast_ref;

use crate::error::{Error, Result};
use crate::ofi::Ofi;
use crate::provider::{Provider, find_table};
use crate::shm::Shm;
use crate::sim::Sim;
use crate::table::{Flags, Interface, TableLabel};
use crate::threads::Threads;
use crate::ucx::Ucx;

/// A list of providers.
#[derive(Clone, Debug)]
pub struct Providers(Vec<&'static dyn Provider>);

impl Providers {
    /// `threads`, `shm`, `ucx`, `ofi` and `sim`. Listing them loads no library.
    pub fn built_in() -> Self {
        Self(vec![&Threads, &Shm, &Ucx, &Ofi, &Sim])
    }

    /// Whether `provider` is one of this crate's that join processes. Those are trusted with memory that no other may
    /// see. The type decides, as any provider can take a name.
    #[doc(hidden)]
    pub fn is_built_in(provider: &dyn Provider) -> bool {
        downcast_ref::<Shm>(provider).is_some()
            || downcast_ref::<Ucx>(provider).is_some()
            || downcast_ref::<Ofi>(provider).is_some()
    }

    /// Adds a provider, in place of any of its name.
    #[must_use]
    pub fn with(mut self, provider: &'static dyn Provider) -> Self {
        self.0.retain(|other| other.name() != provider.name());
        self.0.push(provider);
        self
    }

    /// All of them.
    pub fn iter(&self) -> impl Iterator<Item = &'static dyn Provider> {
        self.0.iter().copied()
    }

    /// The one called `name`.
    ///
    /// # Errors
    ///
    /// If there is none. The error lists those that there are.
    pub fn get(&self, name: &str) -> Result<&'static dyn Provider> {
        let unknown = || Error::UnknownProvider {
            name: name.into(),
            known: self.iter().map(Provider::name).collect(),
        };
        self.iter().find(|provider| provider.name() == name).ok_or_else(unknown)
    }

    /// The operations of interface `I` that `provider` has, with at least the promises in `flags`.
    ///
    /// # Errors
    ///
    /// If it has no such table. The error names the providers that have.
    pub fn table<I: Interface + ?Sized>(&self, provider: &str, flags: Flags) -> Result<&'static I> {
        self.table_of(self.get(provider)?, flags)
    }

    /// As [`table`](Self::table), for a provider that has been looked up already.
    pub(crate) fn table_of<I: Interface + ?Sized>(
        &self,
        provider: &dyn Provider,
        flags: Flags,
    ) -> Result<&'static I> {
        let has_it = |other: &&dyn Provider| find_table::<I>(*other, flags).is_some();
        find_table(provider, flags).ok_or_else(|| Error::MissingTable {
            provider: provider.name(),
            table: TableLabel { name: I::NAME, version: I::VERSION, flags }.to_string().into(),
            others: self.iter().filter(has_it).map(Provider::name).collect(),
        })
    }
}

/// The [built-in](Self::built_in) providers.
impl Default for Providers {
    fn default() -> Self {
        Self::built_in()
    }
}

/// Compares the providers' names.
impl PartialEq for Providers {
    fn eq(&self, other: &Self) -> bool {
        self.iter().map(Provider::name).eq(other.iter().map(Provider::name))
    }
}
