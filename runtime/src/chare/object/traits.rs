//! The traits that generated code implements for a user's chare type.

use serde::{Deserialize, Serialize};

use crate::chare::address::index::{ArrayIndex, Bits};
use crate::chare::address::layout::Layout;
use crate::chare::address::target::{All, One};
use crate::scheduler::PackedIndex;
use crate::world::{Reach, World};

/// A chare of any kind. [`include_ci!`](crate::include_ci) and [`#[chare]`](macro@crate::chare)
/// implement this trait.
///
/// A job has a number of *PEs*. Each is a thread that runs one entry at a time, to its end. Chares
/// live on PEs, and call each other through [proxies](crate::Proxy).
///
/// | kind | how many, and where | created by | [`Cx::index`](crate::Cx::index) |
/// |---|---|---|---|
/// | [main chare](crate::MainChare) | one of each type, on PE 0 | the start of the job | |
/// | [singleton](crate::ChareOptions) (`chare` in a `.ci` file) | one, on a PE that needs work | `XProxy::create(args)`, `create_on(pe, args)` or `create_with(options, args)` | |
/// | [array](crate::ArrayOptions) | any number of elements | `XProxy::create(shape, args)`, or insertion | the element's index |
/// | group | one *branch* on each PE | `XProxy::create(args)` | the PE's number |
/// | nodegroup | one branch in each process | `XProxy::create(args)` | the process's number |
///
/// Arrays, groups and nodegroups are *collections*. A chare lives until it is
/// [destroyed](crate::Destroy), or else is dropped on its PE when the job ends.
///
/// # Nodegroups
///
/// A nodegroup's ordinary entries run on any PE of its process, several at once. They therefore
/// take `&self`, and the type must be `Send + Sync`. No other kind of chare needs either trait.
///
/// A nodegroup's `[exclusive]`, `[threaded]` and SDAG entries run on the process's first PE, and no
/// other entry of the branch runs beside them. Messages that arrive meanwhile are queued again.
///
/// # The order of constructors
///
/// A chare's constructor always runs before its entries. It also runs after the constructors of all
/// collections that its creator's PE had created or constructed by then, so it can use their [local
/// branches](crate::Cx::local). The same is true of an entry that a broadcast calls. If two PEs
/// create collections at the same time, those are constructed in any order.
///
/// A [bound array](crate::ArrayOptions::bound_to) is the exception. It first waits for its
/// creator's earlier insertions and for the array that it is bound to, and other collections and
/// calls to single chares may overtake it meanwhile.
///
/// [`MainChare`](crate::MainChare) gives the order at the start of a job.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a chare",
    note = "a chare is declared by `#[chare]` or in a `.ci` file, whose chares have types of the same names in the module that calls `include_ci!`"
)]
pub trait Chare: Sized + 'static {
    /// The chare's name in the `.ci` file.
    const NAME: &'static str;
    #[doc(hidden)]
    const KIND: Kind;
    /// A proxy for one such chare.
    type Proxy: From<One> + 'static;
    /// What [`Cx::index`](crate::Cx::index) gives: `usize`, `[usize; N]`, or a [`UserIndex`](crate::UserIndex).
    type Index: ArrayIndex;
    #[doc(hidden)]
    type Bits: Bits;

    /// Asks an [`ArrayMap`](crate::ArrayMap) for a home.
    #[doc(hidden)]
    fn place(&self, _index: PackedIndex) -> Option<usize> {
        None
    }
}

/// How a chare is declared.
#[derive(Clone, Copy, PartialEq, Hash, Serialize, Deserialize)]
#[expect(missing_docs, reason = "these are the `.ci` keywords")]
pub enum Kind {
    Main,
    Singleton,
    Array,
    Group,
    NodeGroup,
}

impl Kind {
    pub(crate) const fn is_collection(self) -> bool {
        !matches!(self, Self::Main | Self::Singleton)
    }

    /// The layout of a nodegroup, or else of a group.
    #[inline]
    pub(crate) fn layout(self, world: &World) -> Layout {
        if self == Self::NodeGroup { Layout::of_node_group(world) } else { Layout::of_group(world) }
    }

    /// The PEs that a collection's creation and its broadcasts go to.
    pub(crate) fn reach(self) -> Reach {
        if self == Self::NodeGroup { Reach::Processes } else { Reach::Pes }
    }

    pub(crate) const fn keyword(self) -> &'static str {
        match self {
            Self::Main => "mainchare",
            Self::Singleton => "chare",
            Self::Array => "array",
            Self::Group => "group",
            Self::NodeGroup => "nodegroup",
        }
    }
}

/// An element of an array, or a branch of a group or nodegroup.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not part of an array, group or nodegroup",
    note = "only members of a collection have an index, a collection and reductions"
)]
pub trait Member: Chare {
    /// A proxy for the whole collection.
    type Collection: From<All>;
}

/// A singleton or an array element.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be destroyed by itself",
    note = "the main chare lives until the job ends, and a group or a nodegroup is destroyed as a whole, through its proxy"
)]
pub trait Destructible: Chare {}

/// An array element.
#[diagnostic::on_unimplemented(message = "`{Self}` is not declared with `array`")]
pub trait Array: Member {}

/// A branch of a group or nodegroup.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a group or nodegroup, so it has no local branch",
    note = "name one element with `.at(index)`"
)]
pub trait Branch: Member {}

/// Any chare but a nodegroup's branch.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is a nodegroup, whose branch other PEs may be using",
    note = "change it through atomics or locks, or in an `[exclusive]` entry"
)]
pub trait Unshared: Chare {}

/// The command line after the program's name, without the runtime's flags. It derefs to a slice.
#[doc(alias = "CkArgMsg")]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Args(pub(crate) Vec<String>);

impl std::ops::Deref for Args {
    type Target = [String];

    fn deref(&self) -> &[String] {
        &self.0
    }
}

/// How reports write an index of `C`.
pub fn show_index<C: Chare>(code: PackedIndex) -> String {
    if C::KIND.is_collection() { C::Index::unpack(code).show() } else { String::new() }
}
