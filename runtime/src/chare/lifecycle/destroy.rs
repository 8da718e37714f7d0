//! [`Destroy`]: destroying chares through a proxy.

use std::cell::RefCell;
use std::collections::BTreeMap;

use charmeuse_net::PeId;
use serde::{Deserialize, Serialize};

use super::destruction::Destructions;
use super::teardown::Teardowns;
use crate::chare::address::ids::ChareId;
use crate::chare::address::target::{All, JobId, One};
use crate::chare::call::held::HeldCalls;
use crate::chare::call::multicast::Section;
use crate::chare::call::proxy::Proxy;
use crate::chare::location::Locations;
use crate::chare::object::cx::world;
use crate::chare::object::directory::Directory;
use crate::chare::object::traits::{Chare, Destructible, Member, show_index};
use crate::chare::ordering::creations::Creations;
use crate::chare::ordering::outbox::Outbox;
use crate::message::{ActiveMessage, Handlers, Messenger, encoded_by_serde};
use crate::protocol::location::Route;
use crate::scheduler::{PeLocal, Scheduler, part};

/// Destroying the chares that a proxy addresses. If an entry is named `destroy`, write
/// `Destroy::destroy(&proxy)`.
///
/// # Example
///
/// ```
/// use charmeuse::{Job, prelude::*};
/// use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
///
/// static DROPPED: AtomicUsize = AtomicUsize::new(0);
///
/// /// The element of an array.
/// struct Helper;
/// # #[chare(array)]
/// # impl Helper {
/// #     #[entry]
/// #     fn new(_cx: &Cx<Self>) -> Self { Helper }
/// # }
///
/// impl Drop for Helper {
///     fn drop(&mut self) {
///         DROPPED.fetch_add(1, Relaxed);
///     }
/// }
///
/// let dropped = Job::new().pes(2).call::<Helper, _>(async |cx| {
///     let helpers = HelperProxy::create(10);
///     helpers.destroy();
///     cx.quiescence().await;
///     DROPPED.load(Relaxed)
/// });
/// assert_eq!(dropped, Ok(10));
/// ```
pub trait Destroy<C: Chare>: Proxy<C> {
    /// Destroys the chares that this proxy addresses. The call returns at once.
    ///
    /// # A whole collection
    ///
    /// The members of an array, group or nodegroup are dropped, and all that the collection holds
    /// on every PE is freed. [Quiescence](crate::Cx::on_quiescence) comes only after that.
    ///
    /// - Broadcasts that were sent earlier are delivered first, and a reduction that all members
    ///   have contributed to gets its result.
    /// - An SDAG or async entry that still waits is dropped with its member, but a timer still
    ///   fires.
    /// - A group's destruction waits for the arrays that its PE has destroyed before, so that their
    ///   elements can use its branches to the last.
    /// - An array that was bound to the destroyed one lives on.
    ///
    /// Calls to single members and multicasts have no order, so wait for those before you destroy
    /// their collection. Each of these mistakes ends the job with a report:
    ///
    /// - A call, an insertion or a second `destroy` comes afterwards, even after a restart.
    /// - Only some members have contributed to a reduction, over the collection or a section.
    /// - A message waits in a member for a post or a `when`.
    /// - The group is the map of an array that has not been destroyed.
    ///
    /// # Single chares
    ///
    /// Through the proxy of a singleton, of one element, or of a section of an array, this is a
    /// message that has each chare call [`Cx::destroy`](crate::Cx::destroy). If it arrives before
    /// its element it waits, and the job fails if it still waits at the next quiescence.
    #[doc(alias = "ckDestroy")]
    #[track_caller]
    fn destroy(&self)
    where
        Self::To: Destroyable<C>,
    {
        self.address().destroy();
    }
}

impl<C: Chare, P: Proxy<C>> Destroy<C> for P {}

/// A destination whose chares, of type `C`, can be destroyed.
#[diagnostic::on_unimplemented(
    message = "`destroy` needs a plain proxy for a whole collection, a singleton, or elements of an array"
)]
pub trait Destroyable<C> {
    /// Sends the destruction on its way.
    #[track_caller]
    fn destroy(&self);
}

impl<C: Member> Destroyable<C> for All {
    fn destroy(&self) {
        self.job.check(&world(), C::NAME);
        Teardowns::with(|teardowns| teardowns.request(self.id, C::KIND, C::NAME));
    }
}

impl<C: Destructible> Destroyable<C> for One {
    fn destroy(&self) {
        request::<C>(self.job, self.chare);
    }
}

impl<C: Destructible> Destroyable<C> for Section {
    fn destroy(&self) {
        self.members.iter().for_each(|&index| {
            request::<C>(self.job, ChareId { collection: self.collection, index })
        });
    }
}

/// Sends a request after this PE's insertions, so that it does not meet an earlier element of the same index.
fn request<C: Chare>(job: JobId, chare: ChareId) {
    job.check(&world(), C::NAME);
    let request =
        DestroyRequest { chare, name: format!("{}{}", C::NAME, show_index::<C>(chare.index)) };
    DestroyRequests::with(|it| {
        it.outbox.after_insertions(it, |it| it.send(it.scheduler.me(), request))
    });
}

/// Finds one chare as a call does, and destroys it.
#[derive(Serialize, Deserialize)]
struct DestroyRequest {
    chare: ChareId,
    name: String,
}

part! {
    /// The part of a PE that takes a request for a chare's destruction to that chare.
    pub(crate) struct DestroyRequests {
        uses(
            scheduler: Scheduler, messenger: Messenger, directory: Directory, creations: Creations, outbox: Outbox,
            locations: Locations, destructions: Destructions, held: HeldCalls,
        );
        /// The names of the elements for which a request waits at this PE, their home, as it may have overtaken their insertion.
        awaiting_insertion: RefCell<BTreeMap<ChareId, String>>,
    }
}

impl DestroyRequests {
    pub(crate) fn register(handlers: &mut Handlers) {
        handlers.add::<DestroyRequest>();
    }

    fn send(&self, to: PeId, request: DestroyRequest) {
        self.messenger.send(to, request);
    }

    /// Describes a request that waits here for an element that does not exist. At quiescence that is a mistake.
    pub(crate) fn unmet_request(&self) -> Option<String> {
        self.awaiting_insertion.borrow().values().next().map(|name| does_not_exist(name))
    }
}

fn does_not_exist(name: &str) -> String {
    format!("{name} cannot be destroyed: it does not exist")
}

impl ActiveMessage for DestroyRequest {
    type Handler = DestroyRequests;

    fn handle(self, it: &DestroyRequests) {
        let chare = self.chare;
        let retry = |request| {
            DestroyRequests::task(move |it| {
                it.awaiting_insertion.borrow_mut().remove(&chare);
                it.send(it.scheduler.me(), request)
            })
        };
        it.held.run_before_destruction(chare..=chare);
        if let Some(found) = it.directory.find(chare) {
            return it.destructions.destroy(found.record());
        }
        if !it.creations.is_open_for(chare.collection) {
            return it.creations.wait_until_open(chare.collection, retry(self));
        }
        match it.locations.route(chare) {
            Ok(Route::Forward(to)) => it.send(to, self),
            Ok(Route::Expected) => it.locations.hold(chare, None, retry(self)),
            Ok(Route::Vacant) if chare.collection.is_singletons() => {
                it.scheduler.fail(does_not_exist(&self.name))
            }
            Ok(Route::Vacant) => {
                it.awaiting_insertion.borrow_mut().insert(chare, self.name.clone());
                it.locations.hold(chare, None, retry(self))
            }
            Err(cause) => it.scheduler.fail(format!("{} cannot be destroyed: {cause}", self.name)),
        }
    }

    encoded_by_serde!();
}
