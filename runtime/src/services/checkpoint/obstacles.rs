//! [`Obstacles`]: what keeps a PE from being saved.

use std::sync::Arc;

use super::error::Error;
use super::failures::Failures;
use crate::chare::entry::parking::Parking;
use crate::chare::location::Locations;
use crate::chare::migration::pack::ChareCodec;
use crate::chare::migration::vtable::{MigratableVTable, not_migratable};
use crate::chare::object::cx::AnyChare;
use crate::chare::object::directory::Directory;
use crate::chare::object::traits::{Chare, Kind};
use crate::chare::program::registry::Registry;
use crate::chare::reduction::collection::Reductions;
use crate::chare::reduction::section::Sections;
use crate::chare::waiting::caller::Caller;
use crate::chare::waiting::executor::Executor;
use crate::matching::Matcher;
use crate::scheduler::{Site, part};
use crate::services::balance::Balancing;
use crate::services::channel::Channels;
use crate::services::files::Outputs;

/// When a checkpoint is taken.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Moment {
    /// The program has nothing more to do.
    Quiescence,
    /// The program's calls are held.
    Cut,
}

part! {
    /// The part of a PE that finds what no checkpoint could hold now.
    pub(crate) struct Obstacles {
        uses(
            matcher: Matcher, directory: Directory, locations: Locations, parking: Parking, executor: Executor,
            reductions: Reductions, sections: Sections, codec: ChareCodec, outputs: Outputs, channels: Channels,
            balancing: Balancing,
        ) given(registry: Arc<Registry>);
    }
}

impl Obstacles {
    /// All that keeps this PE from being saved, as far as shows without packing anything.
    pub(super) fn all(&self, moment: Moment) -> Failures {
        let mut failures = self.pins();
        self.check_unowned(moment, &mut failures);
        if let Some(path) = self.outputs.any_open() {
            failures.add(
                "a file",
                format!("{} is being written; wait for the callback of `close`", path.display()),
            );
        }
        failures
    }

    /// For each type, the first of this PE's chares that something ties to the job.
    pub(super) fn pins(&self) -> Failures {
        let (mut pinned, mut failures) = (Vec::new(), Failures::default());
        self.directory.visit(|chare| {
            let cause = self.pin_reason(self.registry.vtable(chare.type_hash()), chare);
            pinned.extend(
                cause.map(|cause| {
                    (chare.record().id, chare.type_name(), chare.record().site(), cause)
                }),
            );
        });
        pinned.sort_unstable_by_key(|(id, ..)| *id);
        for (_, subject, site, cause) in pinned {
            if !failures.has(subject) {
                failures.add(subject, Error::Unsaveable(site.chare(), cause.into()).to_string());
            }
        }
        failures
    }

    /// Whether a chare here is of a type that no checkpoint can hold.
    pub(super) fn has_unmigratable(&self) -> bool {
        let mut found = false;
        self.directory.visit(|chare| found |= self.registry.vtable(chare.type_hash()).is_none());
        found
    }

    /// Reports what waits on this PE outside any chare, and that a checkpoint cannot hold.
    fn check_unowned(&self, moment: Moment, failures: &mut Failures) {
        let mut found = Vec::new();
        let mut note = |site: Option<Site>, what| {
            let place = site.map(|site| format!(": {site}")).unwrap_or_default();
            let subject = format!("{what} {}", site.map_or("", |it| it.method.chare));
            found.push((format!("{what} cannot be saved{place}"), subject));
        };
        self.matcher.visit_posts(|post| {
            note(Some(post.site), "a post on a tag of the PE, the process or a nodegroup")
        });
        self.locations.visit_held(|_, site, _| {
            note(Some(site), "a message for an element that does not exist")
        });
        match moment {
            Moment::Quiescence => self.sections.visit(|_, _, site, _| {
                note(Some(site), "a reduction of a section that is under way")
            }),
            // A closure of `Job::call` or `rpc` is an async entry too, but of no chare that `pins` finds.
            Moment::Cut => self
                .executor
                .any_live()
                .into_iter()
                .filter(|it| it.method.chare == Caller::NAME)
                .for_each(|site| note(Some(site), "a closure that is running")),
        }
        if self.balancing.has_requests() {
            note(None, "a call of `balance_now` that has yet to be answered");
        }
        for site in self.channels.unconnected() {
            note(Some(site), "a dropped channel whose other end is not open");
        }
        for collection in self.directory.collections() {
            let state = self.reductions.state(&collection);
            // A restart cannot have a nodegroup's branch skip reductions, since its PEs share one count of contributions.
            let is_saveable =
                || moment == Moment::Cut && collection.descriptor().kind != Kind::NodeGroup;
            if state.manager.is_under_way() && !is_saveable() {
                note(state.latest, "a reduction that is under way");
            }
        }
        found.sort_unstable();
        found.into_iter().for_each(|(report, subject)| failures.add(&subject, report));
    }

    /// What ties a chare to this job, as far as shows without packing it.
    fn pin_reason(
        &self,
        vtable: Option<&MigratableVTable>,
        chare: &dyn AnyChare,
    ) -> Option<&'static str> {
        let Some(vtable) = vtable else { return Some(not_migratable(chare.type_name())) };
        let record = chare.record();
        let messages = self.parking.of(record.id);
        if vtable.kind == Kind::NodeGroup && !messages.is_empty() {
            return Some("it is a nodegroup, and a message of its waits for a post");
        }
        self.codec.pin_reason(record, &messages)
    }
}
