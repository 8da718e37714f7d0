//! What all proxies have in common, and the kinds of destination that they address.

use super::any_message::AnyMessage;
use super::invoke;
use super::method::{Entry, Message};
use crate::matching::Integer;
use crate::model::chare::{Array, Chare};
use crate::model::collective::section::Section;
use crate::model::collective::{broadcast, fence};
use crate::model::letter::options::{Options, Refnum, priority};
use crate::model::place::address::{All, One, Target};
use crate::model::place::index::IntoIndex;

/// What a proxy addresses: [`One`], [`All`], a [`Section`], or one of those [`WithOptions`].
pub trait Destination: Sized {
    /// The same without options.
    type Plain: Plain;

    #[doc(hidden)]
    fn split(&self) -> (&Self::Plain, Options);
}

/// A destination without options.
pub trait Plain: Clone {
    /// Calls entry `E` there.
    #[track_caller]
    fn call<E: Entry>(&self, options: Options, message: Message<E>);
}

impl Plain for One {
    #[inline(always)]
    fn call<E: Entry>(&self, options: Options, message: Message<E>) {
        invoke::send_to_one(self, options, message);
    }
}

impl Plain for All {
    fn call<E: Entry>(&self, options: Options, message: Message<E>) {
        broadcast::send(self.job, self.id, options, AnyMessage::new(message));
    }
}

macro_rules! plain_destinations {
    ($($destination:ty)*) => {$(
        impl Destination for $destination {
            type Plain = Self;

            #[inline(always)]
            fn split(&self) -> (&Self, Options) {
                (self, Options::default())
            }
        }
    )*};
}

plain_destinations!(One All Section);

/// Marks a proxy whose calls have a [priority](Proxy::with_priority) or a
/// [reference number](Proxy::with_refnum).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub struct WithOptions<To> {
    to: To,
    options: Options,
}

impl<To: Plain> Destination for WithOptions<To> {
    type Plain = To;

    #[inline]
    fn split(&self) -> (&To, Options) {
        (&self.to, self.options)
    }
}

/// Calls entry `E` of one chare, of a section, or of a whole collection.
#[inline(always)]
#[track_caller]
pub fn send<E: Entry>(to: &impl Destination, message: Message<E>) {
    let (to, options) = to.split();
    to.call(options, message);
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
    /// Its address.
    fn all(&self) -> &All;
}

impl Whole for All {
    fn all(&self) -> &All {
        self
    }
}

/// A destination that a callback can have.
#[diagnostic::on_unimplemented(
    message = "a callback goes to one chare or to a whole collection",
    note = "a reference number is given to the callback itself, by its `with_refnum`"
)]
pub trait Addressable {
    /// Forgets which of the two it is.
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

/// What the callbacks of `to` invoke.
#[inline]
pub fn target(to: &impl Addressable) -> Target {
    to.target()
}

type Optioned<P, C> =
    <P as Proxy<C>>::Via<WithOptions<<<P as Proxy<C>>::To as Destination>::Plain>>;

/// What every proxy for chares of type `C` can do beside calling entries. If an entry has the name
/// of one of these methods, write `Proxy::section(&proxy, ..)`.
///
/// ```
/// # use charmeuse::prelude::*;
/// # charmeuse_test_library::sample::in_four_workers(async |cx| {
/// // entry void total(long value);
/// let workers = cx.collection();
/// if cx.index() == 0 {
///     workers.at(3).with_priority(-1).total(7);
///     workers.section([1, 2]).total(7);
/// }
/// # if cx.index() > 0 { assert_eq!(cx.when().total().await, 7); }
/// # Ok(()) });
/// ```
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
    /// The same proxy for another destination.
    type Via<To>;

    /// Whether the crate that declares the chare has debug assertions.
    #[doc(hidden)]
    const IS_DEBUG_BUILD: bool;

    #[doc(hidden)]
    fn address(&self) -> &Self::To;
    #[doc(hidden)]
    fn via<To>(to: To) -> Self::Via<To>;

    /// A proxy whose calls have a priority. Of the messages that wait on a PE, that with the
    /// smallest runs first; the default is 0.
    #[doc(alias = "setPriority")]
    #[track_caller]
    fn with_priority(&self, value: impl Integer) -> Optioned<Self, C> {
        let (to, options) = self.address().split();
        let options = Options { priority: priority(value), ..options };
        Self::via(WithOptions { to: to.clone(), options })
    }

    /// A proxy whose calls have a reference number, which a `when` then goes by instead of the
    /// first argument.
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
        Self::via(Section::new::<C>(self.address().all(), indices))
    }

    /// Says that an array that was created empty has had its first elements inserted, on whichever
    /// PEs. Until then its reductions wait. This PE's next broadcast reaches all those elements.
    #[doc(alias = "doneInserting")]
    #[track_caller]
    fn done_inserting(&self)
    where
        Self::To: Whole,
        C: Array,
    {
        fence::done_inserting::<C>(self.address().all());
    }
}
