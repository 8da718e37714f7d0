//! Using a chare of the same PE directly, without a message.

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::rc::Rc;

use super::proxy::Proxy;
use crate::chare::address::ids::ChareId;
use crate::chare::address::target::{All, One};
use crate::chare::object::cell::ChareGuard;
use crate::chare::object::cx::Cx;
use crate::chare::object::directory::Directory;
use crate::chare::object::outcome;
use crate::chare::object::runner::Runner;
use crate::chare::object::traits::{Branch, Chare, Kind, Unshared, show_index};
use crate::scheduler::{MethodInfo, PeLocal, Scheduler};

/// Why a chare cannot be borrowed. Each variant names the chare.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum LocalError {
    /// The chare is on another PE, was destroyed, or has yet to be constructed. Nothing that the
    /// running entry has just created is constructed yet.
    #[error("chare {0} is not on this PE")]
    NotHere(String),
    /// The chare is the borrower itself, is running further up the stack, or is borrowed already.
    #[error("chare {0} cannot be re-entered: it is in use on this PE")]
    Reentered(String),
    /// The chare is here, but the proxy was converted to that of its base. Only a proxy of the chare's own
    /// type can borrow it.
    #[error("chare {0} cannot be borrowed through a proxy of its base")]
    OtherType(String),
}

/// An address that can name a chare of type `C` on this PE: one chare's, or a whole group's.
#[diagnostic::on_unimplemented(
    message = "this proxy does not name one local chare",
    note = "use a plain proxy for one chare, or for a group or nodegroup"
)]
pub trait Near<C> {
    /// The chare's address, if it is here.
    fn near(&self) -> One;
}

impl<C: Chare> Near<C> for One {
    #[inline]
    fn near(&self) -> One {
        *self
    }
}

impl<C: Branch> Near<C> for All {
    #[inline]
    fn near(&self) -> One {
        let world = Scheduler::with(|scheduler| scheduler.world);
        let index = if C::KIND == Kind::NodeGroup { world.process().0 } else { world.me().0 };
        let chare = ChareId { collection: self.id, index: u64::from(index).into() };
        One { job: self.job, hint: world.me(), chare }
    }
}

/// A borrowed chare, which it derefs to. [`Cx::local`] makes it, and dropping it gives the chare
/// back.
///
/// An async entry must drop it before its next `await`. A nodegroup's branch is lent for reading
/// only, and only once any exclusive entry that another PE is running has returned.
///
/// A `[local]` entry borrows its chare in the same way for one call, as in `cells.at(7).mass()?`.
///
/// # Example
///
/// ```
/// use charmeuse::{Job, Local, prelude::*};
///
/// struct Tally(usize);
///
/// #[chare(group)]
/// impl Tally {
/// #     #[entry]
/// #     fn new(_cx: &Cx<Self>) -> Self { Tally(0) }
///     fn add_pe_count(&mut self, cx: &Cx<Self>) {
///         self.0 += cx.pe_count();
///     }
/// }
///
/// let total = Job::new().pes(2).call::<Tally, _>(async |cx| {
///     let tallies = TallyProxy::create();
///     // The branch is constructed only once this entry has paused.
///     assert!(cx.local(tallies).is_err());
///     cx.quiescence().await;
///
///     let mut tally = cx.local(tallies).unwrap();
///     tally.0 += 40;
///     let (tally, tally_cx) = Local::split(&mut tally);
///     tally.add_pe_count(tally_cx);
///     tally.0
/// });
/// assert_eq!(total, Ok(42));
/// ```
pub struct Local<'a, C: Chare> {
    cx: Rc<Cx<C>>,
    /// Present until this is dropped.
    chare: Option<ChareGuard<C>>,
    borrower: PhantomData<&'a ()>,
}

impl<C: Chare> Local<'_, C> {
    #[track_caller]
    fn new(address: One) -> Result<Self, LocalError> {
        let name = || format!("{}{}", C::NAME, show_index::<C>(address.chare.index));
        Scheduler::with(|scheduler| address.job.check(&scheduler.world, C::NAME));
        let chare = Directory::with(|directory| directory.get(address.chare))
            .ok_or_else(|| LocalError::NotHere(name()))?;
        let derived = || {
            Directory::with(|it| it.get(address.chare))
                .map_or_else(name, |it| it.record().site().chare())
        };
        let cx = Cx::<C>::of(chare).ok_or_else(|| LocalError::OtherType(derived()))?;
        let chare = cx.cell.borrow().ok_or_else(|| LocalError::Reentered(name()))?;
        Runner::with(|runner| runner.borrowed.update(|count| count + 1));
        Ok(Self { cx, chare: Some(chare), borrower: PhantomData })
    }

    /// The borrowed chare's own context. Like the next, this is no method, so that it hides none of
    /// the chare's.
    pub fn cx(this: &Self) -> &Cx<C> {
        &this.cx
    }

    /// The chare and its context at once, as its entries take them.
    pub fn split(this: &mut Self) -> (&mut C, &Cx<C>)
    where
        C: Unshared,
    {
        (this.chare.as_mut().expect("present until dropped").this().exclusive(), &this.cx)
    }
}

impl<C: Chare> Deref for Local<'_, C> {
    type Target = C;

    fn deref(&self) -> &C {
        self.chare.as_ref().expect("present until dropped").get()
    }
}

impl<C: Unshared> DerefMut for Local<'_, C> {
    fn deref_mut(&mut self) -> &mut C {
        Self::split(self).0
    }
}

impl<C: Chare> Drop for Local<'_, C> {
    fn drop(&mut self) {
        Runner::with(|runner| runner.borrowed.update(|count| count - 1));
        self.cx.release(self.chare.take().expect("present until dropped"));
    }
}

impl<C: Chare> fmt::Debug for Local<'_, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Local({})", self.cx.record.site().chare())
    }
}

/// Calls a `[local]` entry.
#[track_caller]
pub fn call_local<C: Unshared, R>(
    address: &impl Near<C>,
    method: &'static MethodInfo,
    entry: impl FnOnce(&mut C, &Cx<C>) -> outcome::Result<R>,
) -> Result<R, LocalError> {
    let mut local = Local::new(address.near())?;
    let (chare, cx) = Local::split(&mut local);
    match Runner::with(|runner| runner.run(&cx.record, method, || entry(chare, cx))) {
        Some(value) => Ok(value),
        // The job has failed with the entry's report, and the caller has no value to go on with.
        None => std::panic::resume_unwind(Box::new(())),
    }
}

impl<C: Chare> Cx<C> {
    /// Borrows another chare of this PE, or the local branch of a group or nodegroup. Any number
    /// can be borrowed at once.
    ///
    /// # Errors
    ///
    /// If the chare is not here, or is this one, or is running or borrowed already.
    #[doc(alias = "ckLocal", alias = "ckLocalBranch")]
    #[track_caller]
    pub fn local<D: Chare>(
        &self,
        proxy: impl Proxy<D, To: Near<D>>,
    ) -> Result<Local<'_, D>, LocalError> {
        Local::new(proxy.address().near())
    }
}
