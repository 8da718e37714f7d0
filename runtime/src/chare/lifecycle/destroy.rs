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

/// Destroying the chares that a proxy addresses. If an entry is named `destroy`, write `Destroy::destroy(&proxy)`.
///
/// ```
/// # use charmeuse::prelude::*;
/// # use charmeuse_test_library::sample::WorkerProxy;
/// # charmeuse_test_library::sample::in_four_workers(async |cx| {
/// let helpers = WorkerProxy::create(10);
/// assert_eq!(helpers.at(9).square(2).await, 4);
/// helpers.destroy();
/// # Ok(()) });
/// ```
pub trait Destroy<C: Chare>: Proxy<C> {
    /// Destroys a whole array, group or nodegroup, and frees all that it holds on every PE. The broadcasts that have
    /// been sent are delivered first, and the reductions that all members have contributed to get their results. The job ends
    /// if only some have contributed to one, or if another call for a member comes later.
    ///
    /// Through a proxy for one chare, or for a section of an array, this is a message that has each call
    /// [`Cx::destroy`](crate::Cx::destroy).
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
