//! TransportTables of operations, and how a caller finds one.

use std::any::Any;
use std::fmt::{self, Display};
use std::ops::BitOr;

use super::{Error, Provider, Result, sim, threads, ucx};

/// One version of a set of operations. Implement it for `dyn YourTrait`.
///
/// A released interface never changes. New operations go in a subtrait, of the same name and the
/// next version:
///
/// ```
/// # use charmeuse_net::{Endpoint, Flags, Interface, Table};
/// trait Counters: Sync {
///     fn sent(&self, endpoint: &mut dyn Endpoint) -> u64;
/// }
///
/// impl Interface for dyn Counters {
///     const NAME: &str = "counters";
///     const VERSION: u32 = 1;
/// }
///
/// trait Counters2: Counters {
///     fn reset(&self, endpoint: &mut dyn Endpoint);
/// }
///
/// impl Interface for dyn Counters2 {
///     const NAME: &str = "counters";
///     const VERSION: u32 = 2;
///
///     fn older(&'static self, flags: Flags) -> Option<Table> {
///         Some(Table::new::<dyn Counters>(self, flags))
///     }
/// }
/// ```
pub trait Interface: Sync + 'static {
    /// What all versions are called.
    const NAME: &str;
    /// From 1.
    const VERSION: u32;

    /// The same operations as a table of the version before, unless this is the first.
    fn older(&'static self, _flags: Flags) -> Option<Table> {
        None
    }
}

/// What a table promises beyond its interface. Each promise may cost time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Flags(u32);

impl Flags {
    /// No promise, so the provider's fastest table.
    pub const NONE: Self = Self(0);
    /// What one PE sends another is received in the order that it was sent.
    pub const ORDERED: Self = Self(1);

    /// Whether these make all the promises of `other`.
    pub fn contains(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }
}

impl BitOr for Flags {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// A provider's implementation of an interface, as it lists it.
pub struct Table {
    label: Label,
    /// A `&'static dyn` of the interface.
    operations: Box<dyn Any + Send + Sync>,
    older: Option<Box<Self>>,
}

#[derive(Clone, Copy, Debug)]
struct Label {
    name: &'static str,
    version: u32,
    flags: Flags,
}

impl Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let order = if self.flags.contains(Flags::ORDERED) { " (ordered)" } else { "" };
        write!(f, "{} v{}{order}", self.name, self.version)
    }
}

impl Table {
    /// Lists `operations`, which make the promises in `flags`.
    pub fn new<I: Interface + ?Sized>(operations: &'static I, flags: Flags) -> Self {
        Self {
            label: Label { name: I::NAME, version: I::VERSION, flags },
            operations: Box::new(operations),
            older: operations.older(flags).map(Box::new),
        }
    }

    /// Its promises.
    pub fn flags(&self) -> Flags {
        self.label.flags
    }

    /// Its operations, if it is of the interface `I` or of a later version of that.
    pub fn get<I: Interface + ?Sized>(&self) -> Option<&'static I> {
        self.operations.downcast_ref().copied().or_else(|| self.older.as_ref()?.get())
    }
}

/// As in `messages v1 (ordered)`.
impl Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.label.fmt(f)
    }
}

impl fmt::Debug for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Table({self})")
    }
}

/// Of the tables that keep the promises in `flags`, the one that makes the fewest others.
pub(super) fn find<I: Interface + ?Sized>(
    provider: &dyn Provider,
    flags: Flags,
) -> Option<&'static I> {
    let mut tables = provider.tables();
    tables.retain(|table| table.flags().contains(flags));
    tables.sort_by_key(|table| table.flags().0.count_ones());
    tables.iter().find_map(Table::get)
}

/// A list of providers.
#[derive(Clone, Debug)]
pub struct Providers(Vec<&'static dyn Provider>);

impl Providers {
    /// `threads`, `ucx` and `sim`. Listing them loads no library.
    pub fn built_in() -> Self {
        Self(vec![&threads::Threads, &ucx::Ucx, &sim::Sim])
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
        self.iter().find(|provider| provider.name() == name).ok_or_else(|| {
            let names = Vec::from_iter(self.iter().map(Provider::name)).join(", ");
            Error::new(format!("there is no provider `{name}`; there are {names}"))
        })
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
    pub(super) fn table_of<I: Interface + ?Sized>(
        &self,
        provider: &dyn Provider,
        flags: Flags,
    ) -> Result<&'static I> {
        find(provider, flags).ok_or_else(|| {
            let provider = provider.name();
            let wanted = Label { name: I::NAME, version: I::VERSION, flags };
            let others = self.iter().filter(|other| find::<I>(*other, flags).is_some());
            let others = match Vec::from_iter(others.map(Provider::name)).join(", ") {
                names if names.is_empty() => "nor has any other".into(),
                names => format!("these have: {names}"),
            };
            Error::new(format!("the provider `{provider}` has no table for {wanted}; {others}"))
        })
    }
}

/// The [built-in](Self::built_in) ones.
impl Default for Providers {
    fn default() -> Self {
        Self::built_in()
    }
}

/// By their names.
impl PartialEq for Providers {
    fn eq(&self, other: &Self) -> bool {
        self.iter().map(Provider::name).eq(other.iter().map(Provider::name))
    }
}
