//! Destroying one chare on its PE.

use std::rc::Rc;

use crate::chare::entry::parking::Parking;
use crate::chare::location::Locations;
use crate::chare::object::cx::{AnyChare, Cx};
use crate::chare::object::directory::Directory;
use crate::chare::object::population::Population;
use crate::chare::object::record::{ChareRecord, Gone, Life};
use crate::chare::object::section_handle::Memberships;
use crate::chare::object::traits::{Destructible, Kind};
use crate::chare::reduction::collection::Reductions;
use crate::chare::reduction::section::Sections;
use crate::chare::waiting::executor::Executor;
use crate::matching::Matcher;
use crate::protocol::location::LocationEvent;
use crate::scheduler::blame::blame_chare;
use crate::scheduler::{PeLocal, Scheduler, part};

part! {
    /// The part of a PE that takes a destroyed chare out of all that knows of it.
    pub(crate) struct Destructions {
        uses(
            scheduler: Scheduler,
            directory: Directory,
            population: Population,
            matcher: Matcher,
            locations: Locations,
            parking: Parking,
            executor: Executor,
            reductions: Reductions,
            sections: Sections,
        );
    }
}

impl Destructions {
    pub(super) fn destroy(&self, record: &ChareRecord) {
        record.life.set(&Life::Gone);
        let Some(chare) = self.directory.remove(record.id) else { return };
        if record.collection.is_none() {
            self.locations.announce(record, LocationEvent::Destroyed);
            return self.drop_state(&*chare);
        }
        self.destroy_element(&*chare);
    }

    /// Has an element that has left the directory drop out of its reductions, and drops it.
    #[inline(never)]
    fn destroy_element(&self, chare: &dyn AnyChare) {
        let record = chare.record();
        self.reductions.remove(record);
        self.population.count(record.balancing(), -1);
        self.locations.announce(record, LocationEvent::Destroyed);
        // When a PE's last element is destroyed, the whole array is usually ending, and its cached locations are useless.
        if !self.directory.has_members(record.member_of()) {
            self.locations.forget_cached(record.id.collection);
        }
        let drop_state = || {
            self.drop_state(chare);
            record.extras_if_any().map(|extras| extras.sections.take()).unwrap_or_default()
        };
        for membership in Memberships::at_destruction(record.id, drop_state) {
            self.sections.drop_out(membership);
        }
    }

    /// Destroys a member along with its whole collection. It drops out of no reduction, as all of those are to be whole.
    pub(super) fn destroy_member(&self, member: Rc<dyn AnyChare>) {
        let (record, site) = (member.record(), member.record().site());
        record.life.set(&Life::Gone);
        self.directory.remove(record.id);
        self.population.count(record.balancing(), -1);
        if record.member_of().descriptor().kind == Kind::Array {
            self.locations.announce(record, LocationEvent::Destroyed);
        }
        self.drop_state(&*member);
        self.matcher.retire_branch(&record.tags);
        if let Some(&waiting) = self.parking.of(record.id).first() {
            let entry = self.parking.with_message(waiting, |parked| parked.message.entry.info);
            let cause = "a message waits for its buffers, but its collection has been destroyed";
            self.scheduler.fail_at(record.site_of(entry), cause);
        }
        // The last PE to let go of a nodegroup's branch drops it.
        blame_chare(site, "dropped", || drop(member));
    }

    /// Drops a destroyed chare, and all that waits in it.
    #[inline(always)]
    fn drop_state(&self, chare: &dyn AnyChare) {
        let record = chare.record();
        self.matcher.retire(&record.tags);
        if let Some(extras) = record.extras_if_any() {
            extras.async_entries.take().into_iter().for_each(|entry| self.executor.cancel(entry));
            record.sdag().inspect(|sdag| sdag.retire(record));
            record.release_attachments(Gone::Destroyed);
        }
        chare.drop_value();
    }
}

impl<C: Destructible> Cx<C> {
    /// Drops this chare when this entry returns, with its SDAG and async entries and the buffers
    /// posted on its private tags. A message for it after that is an error.
    #[doc(alias = "ckDestroy")]
    pub fn destroy(&self) {
        if self.record.is_alive() {
            self.record.life.set(&Life::Destroying(destroy));
        }
    }
}

fn destroy(record: &ChareRecord) {
    Destructions::with(|destructions| destructions.destroy(record));
}
