//! [`Cx`]: what a chare can ask of the runtime.

use std::fmt::{self, Display};
use std::rc::Rc;

use charmeuse_memory::{FastAny, downcast_rc, downcast_ref};

use super::cell::{ChareCell, ChareGuard};
use super::external::{External, ExternalWork};
use super::record::{ChareRecord, Life};
use super::runner::Runner;
use super::traits::{Chare, Kind, Member};
use crate::chare::address::index::ArrayIndex;
use crate::chare::address::target::{All, JobId, One};
use crate::encoding::type_hash::TypeHash;
use crate::message::Wire;
use crate::scheduler::blame::blame_chare;
use crate::scheduler::{PackedIndex, PeLocal, Scheduler};
use crate::world::World;

/// A chare's place in the job, passed to its constructor and entries.
///
/// | to | see |
/// |---|---|
/// | find out who and where the chare is | [`index`](Self::index), [`proxy`](Self::proxy), [`collection`](Self::collection), [`pe`](Self::pe) |
/// | take part in a reduction | [`contribute`](Self::contribute), [`barrier`](Self::barrier), [`contribute_to`](Self::contribute_to) |
/// | receive into its own memory | [`post_buffer`](Self::post_buffer) |
/// | borrow another chare of this PE | [`local`](Self::local) |
/// | be called later | [`after`](Self::after), [`on_quiescence`](Self::on_quiescence), [`on_drained`](Self::on_drained) |
/// | move or be saved | [`migrate_to`](Self::migrate_to), [`at_sync`](Self::at_sync), [`checkpoint`](Self::checkpoint) |
/// | end the chare or the job | [`destroy`](Self::destroy), [`exit`](Self::exit), [`abort`](Self::abort) |
///
/// # Example
///
/// Each element adds its index to a token, and passes that on to the next.
///
/// ```
/// use charmeuse::{Job, prelude::*};
///
/// struct Link;
///
/// #[chare(array)]
/// impl Link {
/// #     #[entry]
/// #     fn new(_cx: &Cx<Self>) -> Self { Link }
///     #[entry]
///     fn pass(&mut self, cx: &Cx<Self>, token: usize, done: Callback<usize>) {
///         let token = token + cx.index();
///         match cx.index() {
///             3 => done.send(token),
///             index => cx.collection().at(index + 1).pass(token, done),
///         }
///     }
/// }
///
/// let token = Job::new().pes(2).call::<Link, _>(async |_| {
///     Callback::ask(|done| LinkProxy::create(4).at(0).pass(100, done)).await
/// });
/// assert_eq!(token, Ok(106));
/// ```
pub struct Cx<C> {
    pub(crate) record: ChareRecord,
    pub(crate) cell: ChareCell<C>,
}

#[inline(always)]
pub(crate) fn world() -> World {
    Scheduler::with(|scheduler| scheduler.world)
}

impl<C: Chare> Cx<C> {
    /// A proxy for this chare alone. In a collection that is Charm++'s `thisProxy[thisIndex]`, and
    /// `thisProxy` is [`collection`](Self::collection).
    #[doc(alias = "thisProxy")]
    pub fn proxy(&self) -> C::Proxy {
        self.address().into()
    }

    #[inline]
    pub(crate) fn address(&self) -> One {
        let world = world();
        let hint = if C::KIND == Kind::NodeGroup { world.first_local_pe() } else { world.me() };
        One { job: JobId::of(&world), hint, chare: self.record.id }
    }

    /// The reference number that the running entry's message was
    /// [sent with](crate::Proxy::with_refnum). Within a `when`, that of the innermost one's message.
    #[doc(alias = "CkGetRefNum")]
    pub fn refnum(&self) -> Option<i64> {
        Wire::with(|wire| wire.options.get().refnum).map(|refnum| refnum.0)
    }

    /// Ends the job with exit status `code`. The call returns, and takes effect when this entry
    /// does.
    ///
    /// Other PEs finish the entries that they are running. Messages, posts and source callbacks
    /// that are still pending are dropped. If several chares exit, a status other than 0 wins over
    /// 0.
    ///
    /// The job fails in spite of this call in these cases:
    ///
    /// - Something fails while the job ends, such as a destructor.
    /// - The status is 0, and a message waits for an array element that was destroyed, unless that
    ///   element is being inserted again just then.
    /// - This is the callback of a [quiescence](Self::on_quiescence) at which a message was waiting
    ///   for a post, a `when` or an element, and a message still waits. A post that is left unused
    ///   is no error.
    ///
    /// [`run`](crate::run) lists the other ways in which a job ends.
    #[doc(alias = "CkExit")]
    pub fn exit(&self, code: u8) {
        Runner::with(|runner| runner.ask_to_exit(code));
    }

    /// Ends the job as a failure, reporting this chare, this entry and `cause`.
    #[doc(alias = "CkAbort")]
    pub fn abort(&self, cause: impl Display) -> ! {
        Scheduler::with(|scheduler| scheduler.fail_at(self.record.site(), cause));
        // Unlike a panic, this prints nothing of its own.
        std::panic::resume_unwind(Box::new(()))
    }

    /// The number of the PE that is running this entry.
    #[doc(alias = "CkMyPe")]
    pub fn pe(&self) -> usize {
        world().me().0 as usize
    }

    /// How many PEs the job has.
    #[doc(alias = "CkNumPes")]
    pub fn pe_count(&self) -> usize {
        world().pe_count() as usize
    }

    /// The number of this process. Each has an equal run of the PEs.
    #[doc(alias = "CkMyNode")]
    pub fn process(&self) -> usize {
        world().process().0 as usize
    }

    /// How many processes the job has.
    #[doc(alias = "CkNumNodes")]
    pub fn process_count(&self) -> usize {
        world().process_count() as usize
    }

    /// A handle through which other threads can send.
    pub fn external(&self) -> External {
        ExternalWork::with(ExternalWork::handle)
    }

    /// This chare's index: for a group its PE's number, for a nodegroup its process's.
    #[doc(alias = "thisIndex")]
    pub fn index(&self) -> C::Index
    where
        C: Member,
    {
        C::Index::unpack(self.record.id.index)
    }

    /// A proxy for the collection that this chare is in.
    #[doc(alias = "thisProxy")]
    pub fn collection(&self) -> C::Collection
    where
        C: Member,
    {
        let collection = self.record.member_of();
        let indices = collection.descriptor().layout.indices;
        All { job: collection.job, id: collection.id, indices }.into()
    }
}

impl<C> fmt::Debug for Cx<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Cx({})", self.record.site())
    }
}

/// A [`Cx`] of any type, and with it the chare.
pub(crate) trait AnyChare: FastAny {
    fn record(&self) -> &ChareRecord;

    /// The chare's type.
    fn type_hash(&self) -> TypeHash;

    fn type_name(&self) -> &'static str;

    /// As [`ChareCell::is_idle`].
    fn is_idle(&self) -> bool;

    /// Asks a map for the home of `index`. `None` if the chare is no map, or is in use.
    fn place(&self, index: PackedIndex) -> Option<usize>;

    /// Drops the chare's own value, whoever else still has its `Cx`.
    fn drop_value(&self);
}

impl<C: Chare> AnyChare for Cx<C> {
    #[inline]
    fn record(&self) -> &ChareRecord {
        &self.record
    }

    fn type_hash(&self) -> TypeHash {
        TypeHash::of::<C>()
    }

    fn type_name(&self) -> &'static str {
        std::any::type_name::<C>()
    }

    #[inline]
    fn is_idle(&self) -> bool {
        self.cell.is_idle()
    }

    fn place(&self, index: PackedIndex) -> Option<usize> {
        let map = self.cell.borrow()?;
        let home = map.get().place(index);
        self.cell.put_back(map);
        home
    }

    fn drop_value(&self) {
        if let ChareCell::Own(chare) = &self.cell {
            blame_chare(self.record.site(), "dropped", || drop(chare.take()));
        }
    }
}

impl<C: Chare> Cx<C> {
    /// The context of `chare`, if that is a `C`.
    #[inline(always)]
    pub(crate) fn of(chare: Rc<dyn AnyChare>) -> Option<Rc<Self>> {
        downcast_rc(chare)
    }

    /// The context of a chare that is known to be a `C`.
    #[inline]
    pub(crate) fn known(chare: &dyn AnyChare) -> &Self {
        downcast_ref(chare).expect("the chare's type has been checked")
    }

    /// Puts the chare back after a method, and moves or destroys it if that has asked for it.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn release(&self, chare: ChareGuard<C>) {
        self.cell.put_back(chare);
        if let Life::Migrating(then) | Life::Destroying(then) = self.record.life.get() {
            then(&self.record);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// With `malloc`'s word, a slot in a table and the box of a small chare, this keeps an element's
    /// overhead under 200 bytes. One more word would take the next size of allocation.
    #[test]
    fn a_context_fits_an_allocation_of_128_bytes() {
        let counts = 2 * size_of::<usize>();
        assert!(counts + size_of::<Cx<()>>() <= 120, "{}", size_of::<Cx<()>>());
    }
}
