//! Destroying a singleton or an element.

use crate::chare::location::Locations;
use crate::chare::object::cx::{AnyChare, Cx};
use crate::chare::object::directory::Directory;
use crate::chare::object::population::Population;
use crate::chare::object::record::{ChareRecord, Life};
use crate::chare::object::section_handle::Memberships;
use crate::chare::object::traits::Destructible;
use crate::chare::reduction::collection::Reductions;
use crate::chare::reduction::section::Sections;
use crate::chare::waiting::executor::Executor;
use crate::matching::Matcher;
use crate::protocol::location::LocationEvent;
use crate::scheduler::{PeLocal, part};

part! {
    /// The part of a PE that takes a destroyed chare out of all that knows of it.
    pub(crate) struct Destructions {
        uses(
            directory: Directory,
            population: Population,
            matcher: Matcher,
            locations: Locations,
            executor: Executor,
            reductions: Reductions,
            sections: Sections,
        );
    }
}

impl Destructions {
    fn destroy(&self, record: &ChareRecord) {
        record.life.set(&Life::Gone);
        let Some(chare) = self.directory.remove(record.id) else { return };
        if record.collection.is_none() {
            self.locations.announce(record, LocationEvent::Destroyed);
            return self.drop_state(&*chare);
        }
        self.reductions.remove(record);
        self.population.count(record.balancing(), -1);
        self.locations.announce(record, LocationEvent::Destroyed);
        // The last element here to go is mostly one of the array's last.
        if !self.directory.has_members(record.member_of()) {
            self.locations.forget_cached(record.id.collection);
        }
        let drop_state = || {
            self.drop_state(&*chare);
            record.extras_if_any().map(|extras| extras.sections.take()).unwrap_or_default()
        };
        for membership in Memberships::at_destruction(record.id, drop_state) {
            self.sections.drop_out(membership);
        }
    }

    /// Drops a destroyed chare, and all that waits in it.
    #[inline(always)]
    fn drop_state(&self, chare: &dyn AnyChare) {
        let record = chare.record();
        self.matcher.retire(&record.tags);
        if let Some(extras) = record.extras_if_any() {
            extras.async_entries.take().into_iter().for_each(|entry| self.executor.cancel(entry));
            extras.sdag.get().inspect(|sdag| sdag.retire(record));
            record.release_resources();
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
