//! [`Waits`]: finds everything that waits on a PE, and says what each thing waits for.

use super::report::{Kind, Label, StallReport};
use crate::chare::location::Locations;
use crate::chare::object::directory::Directory;
use crate::chare::object::record::{ChareRecord, SdagWait};
use crate::chare::ordering::outbox::Outbox;
use crate::chare::reduction::collection::Reductions;
use crate::chare::reduction::section::Sections;
use crate::chare::sdag::driver::SdagDriver;
use crate::chare::waiting::executor::Executor;
use crate::chare::waiting::reply::Replies;
use crate::job::services::Services;
use crate::matching::{ListedPost, Matcher, PendingMessages};
use crate::protocol::quiescence::Unmatched;
use crate::scheduler::{Scheduler, Site, part};
use crate::services::wait::{ServiceWait, Waiter};

/// Adds one wait to a report, as [`StallReport::note`] does.
type Note<'a> = &'a mut dyn FnMut(Site, Kind, &str, Label);

part! {
    /// The part of a PE that looks into all the others in which something can wait.
    pub(crate) struct Waits {
        uses(
            scheduler: Scheduler, pending: PendingMessages, matcher: Matcher, directory: Directory, outbox: Outbox,
            locations: Locations, executor: Executor, replies: Replies, reductions: Reductions, sections: Sections,
            sdag: SdagDriver, services: Services,
        );
    }
}

impl Waits {
    pub(super) fn unmatched(&self) -> Unmatched {
        if self.locations.holds_any_for_destroyed() || !self.outbox.is_clear() {
            Unmatched::Undeliverable
        } else if !self.pending.is_empty()
            || self.sdag.unclaimed() > 0
            || self.locations.holds_any()
        {
            Unmatched::Waiting
        } else {
            Unmatched::None
        }
    }

    pub(crate) fn report(&self) -> StallReport {
        let (world, mut report) = (&self.scheduler.world, StallReport::default());
        self.visit(&mut |site, kind, predicate, label| {
            report.note(site, kind, predicate, label, world)
        });
        if report.has_unmatched() {
            self.visit(&mut |site, kind, _, label| report.note_near_miss(site, kind, label, world));
        }
        for collection in self.directory.collections() {
            let state = self.reductions.state(&collection);
            let latest = state.latest.map(|site| site.to_string());
            report.note_begun(collection.id, state.manager.begun(), latest);
        }
        if !self.outbox.is_clear() {
            report.note_blocked(world.me());
        }
        report
    }

    fn visit(&self, note: Note<'_>) {
        self.pending.visit_matches(|site, buffer, tag| {
            note(site, Kind::Match, &format!("`{buffer}` waits for a post"), tag.into())
        });
        self.matcher.visit_posts(|post| note_post(post, note));
        self.locations.visit_held(|_, site, was_destroyed| {
            let fate = if was_destroyed { "destroyed" } else { "destroyed or never inserted" };
            let predicate = format!("a message came for an element that was {fate}");
            note(site, Kind::MissingElement, &predicate, Label::None)
        });
        self.replies.visit(|site, source| {
            let source =
                source.map_or("to a future's callback".into(), |entry| format!("from {entry}"));
            note(site, Kind::Other, &format!("waits for a reply {source}"), Label::None)
        });
        self.executor.visit_unexplained(|site| {
            note(site, Kind::Other, "awaits a future from outside the runtime", Label::None)
        });
        let predicate = "a reduction over its section waits for members other than these";
        self.sections.visit(|site| note(site, Kind::Other, predicate, Label::OnUnknownPe));
        for collection in self.directory.collections() {
            let state = self.reductions.state(&collection);
            if let Some(site) = state.latest.filter(|_| !state.manager.is_allowed()) {
                note(site, Kind::Other, "a reduction waits for `done_inserting`", Label::None);
            }
        }
        self.directory.visit(|chare| self.visit_chare(chare.record(), note));
        for ServiceWait { site, waiter, predicate, detail } in self.services.waits() {
            let kind = if waiter == Waiter::Message { Kind::Unclaimed } else { Kind::Other };
            note(site, kind, predicate, Label::Text(detail));
        }
    }

    fn visit_chare(&self, record: &ChareRecord, note: Note<'_>) {
        record.tags.visit_posts(|post| note_post(post, note));
        if let Some(number) = self.reductions.next_of(record) {
            let kind = Kind::Contribution(record.id.collection, number);
            let predicate = format!("reduction {number} waits for its contribution");
            note(record.site(), kind, &predicate, Label::None);
        }
        let Some(sdag) = record.extras_if_any().and_then(|extras| extras.sdag.get()) else {
            return;
        };
        sdag.visit(record, &mut |SdagWait { trigger, refnum, when }| {
            let label = Label::Trigger(trigger.name.into(), refnum);
            let Some((site, declared)) = when else {
                let site = record.site_of(trigger);
                return note(site, Kind::Unclaimed, "a message waits for a `when`", label);
            };
            let line = declared.map(|line| format!(" ({line})")).unwrap_or_default();
            let predicate = format!("`when {}`{line} waits for a message", trigger.name);
            note(site, Kind::When, &predicate, label);
        });
    }
}

fn note_post(post: &ListedPost, note: Note<'_>) {
    note(post.site, Kind::Post, "a posted buffer waits for a message", post.tag.into());
}
