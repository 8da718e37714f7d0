//! What all proxies have in common, and what their methods can ask of a destination.

use charmeuse_net::PeId;

use super::broadcast::Broadcasts;
use super::multicast::Section;
use super::section_callbacks::SectionCallbacks;
use super::send::{Destination, WithOptions};
use crate::chare::address::ids::ChareId;
use crate::chare::address::index::IntoIndex;
use crate::chare::address::layout::IndexSpace;
use crate::chare::address::target::{All, One, Target, UNKNOWN_PE};
use crate::chare::object::directory::Directory;
use crate::chare::object::traits::{Array, Chare, Kind, show_index};
use crate::integer::Integer;
use crate::message::{Options, Refnum, priority};
use crate::scheduler::{PackedIndex, PeLocal, Scheduler};

/// The address of one member of a collection of `C`. On a PE that knows the collection, it says where the
/// member's home is.
#[cfg_attr(not(debug_assertions), inline(always))]
#[track_caller]
pub fn at<C: Chare>(all: &All, index: impl IntoIndex<C::Index>) -> One {
    let index = match index.into_code() {
        Ok(index) => index,
        Err(mistake) => panic!("there is no {}{mistake}", C::NAME),
    };
    let home = match C::KIND {
        Kind::Group | Kind::NodeGroup => {
            Scheduler::try_with(|it| C::KIND.layout(&it?.world).typed_home::<usize>(index))
        }
        _ => Directory::try_with(
            #[inline(always)]
            |it| {
                it?.with_layout(
                    all.id,
                    #[inline(always)]
                    |layout| layout.typed_home::<C::Index>(index),
                )?
            },
        ),
    };
    let hint = match home {
        Some(home) => home,
        None => no_hint::<C>(all.indices, index),
    };
    One { job: all.job, hint, chare: ChareId { collection: all.id, index } }
}

/// Checks the index of a member whose home is not known here.
#[cfg_attr(not(debug_assertions), inline(always))]
#[track_caller]
fn no_hint<C: Chare>(of_array: IndexSpace, index: PackedIndex) -> PeId {
    let indices = match C::KIND {
        Kind::Group | Kind::NodeGroup => {
            Scheduler::try_with(|it| Some(C::KIND.layout(&it?.world).indices))
        }
        _ => Some(of_array),
    };
    if let Some(indices) = indices.filter(|indices| !indices.contains_typed::<C::Index>(index)) {
        refuse_index::<C>(index, indices.grid.extents);
    }
    UNKNOWN_PE
}

#[cold]
#[track_caller]
fn refuse_index<C: Chare>(index: PackedIndex, extents: PackedIndex) -> ! {
    let [index, shape] = [index, extents].map(show_index::<C>);
    panic!("there is no {}{index}: the collection's shape is {shape}", C::NAME)
}

/// A destination that gives one reply.
#[diagnostic::on_unimplemented(
    message = "a `[sync]` entry can only be called on one chare",
    note = "name a member with `.at(index)`, or gather all members' values in a reduction"
)]
pub trait Single {}

impl Single for One {}
impl Single for WithOptions<One> {}

/// A destination that multicasts.
#[diagnostic::on_unimplemented(
    message = "an entry that takes a `CkSectionInfo` can only be called on a section",
    note = "make one with `proxy.section(indices)`"
)]
pub trait Sectional {}

impl Sectional for Section {}
impl Sectional for WithOptions<Section> {}

/// A destination that is a whole collection.
#[diagnostic::on_unimplemented(message = "this needs a plain proxy for a whole collection")]
pub trait Whole {
    /// The address of the whole collection.
    fn all(&self) -> &All;
}

impl Whole for All {
    fn all(&self) -> &All {
        self
    }
}

/// A destination that a callback can have.
#[diagnostic::on_unimplemented(
    message = "a callback goes to one chare, a section or a whole collection",
    note = "a reference number is given to the callback itself, by its `with_refnum`"
)]
pub trait Addressable {
    /// The destination, without its type.
    fn target(&self) -> Target;
}

impl Addressable for One {
    #[inline]
    fn target(&self) -> Target {
        Target::One(*self)
    }
}

impl Addressable for All {
    #[inline]
    fn target(&self) -> Target {
        Target::All(self.job, self.id)
    }
}

impl Addressable for Section {
    #[track_caller]
    fn target(&self) -> Target {
        Target::Section(SectionCallbacks::with(|it| it.register_section(self)))
    }
}

/// What the callbacks of `to` invoke.
#[inline]
pub fn target(to: &impl Addressable) -> Target {
    to.target()
}

/// The proxy `P` for chares `C`, with options.
type Optioned<P, C> =
    <P as Proxy<C>>::Via<WithOptions<<<P as Proxy<C>>::To as Destination>::Plain>>;

#[doc = include_str!("proxy.md")]
#[doc(
    alias = "CProxy",
    alias = "CkArrayID",
    alias = "CkGroupID",
    alias = "CkChareID",
    alias = "ckNew"
)]
pub trait Proxy<C: Chare>: Sized {
    /// What it addresses.
    type To: Destination;
    /// The type of a proxy for this chare type and another destination.
    type Via<To>;

    #[doc(hidden)]
    fn address(&self) -> &Self::To;
    #[doc(hidden)]
    fn via<To>(to: To) -> Self::Via<To>;

    /// A proxy whose calls have a priority. Of the messages that wait on a PE, the one with the
    /// smallest priority runs first.
    ///
    /// A priority is any `i64`. The default is 0, and an `[expedited]` entry goes before all
    /// others. A message from another process competes from the moment that its PE has read it.
    ///
    /// The runtime's own work, such as a move, an insertion, a reduction or a step of the balancer,
    /// goes on between urgent messages. So a constructor or a hook may run ahead of them.
    #[doc(alias = "setPriority")]
    #[track_caller]
    fn with_priority(&self, value: impl Integer) -> Optioned<Self, C> {
        let (to, options) = self.address().split();
        let options = Options { priority: priority(value), ..options };
        Self::via(WithOptions { to: to.clone(), options })
    }

    /// A proxy whose calls have a reference number, which a `when` then goes by instead of the
    /// first argument.
    ///
    /// Any entry can read the number from [`Cx::refnum`](crate::Cx::refnum).
    #[doc(alias = "CkSetRefNum")]
    #[track_caller]
    fn with_refnum(&self, value: impl Integer) -> Optioned<Self, C> {
        let (to, options) = self.address().split();
        let options = Options { refnum: Some(Refnum::new(value)), ..options };
        Self::via(WithOptions { to: to.clone(), options })
    }

    /// A proxy whose calls go to these members.
    ///
    /// # Panics
    ///
    /// If an index is out of range, or is given twice.
    #[doc(alias = "CProxySection")]
    #[track_caller]
    fn section(&self, indices: impl IntoIterator<Item: IntoIndex<C::Index>>) -> Self::Via<Section>
    where
        Self::To: Whole,
    {
        let all = self.address().all();
        let members = indices.into_iter().map(|it| at::<C>(all, it).chare.index).collect();
        let section = Section::new(all.job, all.id, members);
        if let Some(index) = section.repeated() {
            panic!("{}{} is in a section twice", C::NAME, show_index::<C>(index));
        }
        Self::via(section)
    }

    /// Says that an array that was created empty has had its first elements inserted, by whichever
    /// PEs. This PE's next broadcast reaches all those elements.
    ///
    /// Call it once. Until then the array's reductions wait, and so does
    /// [`at_sync`](crate::Cx::at_sync) if the elements use that. Later insertions need no such
    /// call. It has to hear from every PE, so a long entry anywhere delays it.
    #[doc(alias = "doneInserting")]
    #[track_caller]
    fn done_inserting(&self)
    where
        Self::To: Whole,
        C: Array,
    {
        let &All { job, id, .. } = self.address().all();
        Scheduler::with(|scheduler| job.check(&scheduler.world, C::NAME));
        Broadcasts::with(|broadcasts| broadcasts.done_inserting(id, C::NAME));
    }
}
