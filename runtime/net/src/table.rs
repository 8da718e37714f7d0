//! Tables of operations, and how a caller finds one.

use std::any::Any;
use std::fmt::{self, Display};
use std::ops::BitOr;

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
///
/// # struct Mine;
/// # impl Counters for Mine { fn sent(&self, _: &mut dyn Endpoint) -> u64 { 0 } }
/// # impl Counters2 for Mine { fn reset(&self, _: &mut dyn Endpoint) {} }
/// // A provider lists only the newest version, which also serves callers of the first.
/// let table = Table::new::<dyn Counters2>(&Mine, Flags::NONE);
/// assert!(table.get::<dyn Counters>().is_some());
/// ```
pub trait Interface: Sync + 'static {
    /// The name that all versions of the interface share.
    const NAME: &str;
    /// The version, from 1.
    const VERSION: u32;

    /// These operations as a table of the version before, unless this is the first.
    fn older(&'static self, _flags: Flags) -> Option<Table> {
        None
    }
}

/// What a table promises beyond its interface. Each promise may cost time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Flags(pub(crate) u32);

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
    label: TableLabel,
    /// A `&'static dyn` of the interface.
    operations: Box<dyn Any + Send + Sync>,
    older: Option<Box<Self>>,
}

/// A table's name, version and flags, as reports show them.
#[derive(Clone, Copy, Debug)]
pub(crate) struct TableLabel {
    pub(crate) name: &'static str,
    pub(crate) version: u32,
    pub(crate) flags: Flags,
}

impl Display for TableLabel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let order = if self.flags.contains(Flags::ORDERED) { " (ordered)" } else { "" };
        write!(f, "{} v{}{order}", self.name, self.version)
    }
}

impl Table {
    /// Lists `operations`, which make the promises in `flags`.
    pub fn new<I: Interface + ?Sized>(operations: &'static I, flags: Flags) -> Self {
        Self {
            label: TableLabel { name: I::NAME, version: I::VERSION, flags },
            operations: Box::new(operations),
            older: operations.older(flags).map(Box::new),
        }
    }

    /// What the table promises.
    pub fn flags(&self) -> Flags {
        self.label.flags
    }

    /// The table's operations, if it is of the interface `I` or of a later version of that.
    pub fn get<I: Interface + ?Sized>(&self) -> Option<&'static I> {
        self.operations.downcast_ref().copied().or_else(|| self.older.as_ref()?.get())
    }
}

/// Shows as in `messages v1 (ordered)`.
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
