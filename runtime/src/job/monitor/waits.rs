//! [`Waits`]: finds everything that waits on a PE, and says what each thing waits for.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;

use super::collectives::{Collective, OpenCollectives, Recipient};
use super::report::{Heading, StallReport};
use super::wait::{Absence, ChareState, Kind, Label, Wait};
use crate::chare::address::ids::CollectionId;
use crate::chare::address::target::Target;
use crate::chare::entry::table::Entries;
use crate::chare::lifecycle::destroy::DestroyRequests;
use crate::chare::location::Locations;
use crate::chare::migration::vtable::MigratableTypes;
use crate::chare::object::collection::Collection;
use crate::chare::object::cx::AnyChare;
use crate::chare::object::directory::Directory;
use crate::chare::object::population::Population;
use crate::chare::object::record::{ChareRecord, SdagWait, SdagWaiter};
use crate::chare::object::traits;
use crate::chare::ordering::outbox::Outbox;
use crate::chare::reduction::collection::{CollectionReductions, Reductions};
use crate::chare::reduction::section::Sections;
use crate::chare::sdag::driver::SdagDriver;
use crate::chare::waiting::executor::Executor;
use crate::chare::waiting::reply::Replies;
use crate::job::services::Services;
use crate::matching::{ListedPost, Matcher, PendingMessages};
use crate::protocol::quiescence::Unmatched;
use crate::scheduler::{PackedIndex, Scheduler, Site, part};
use crate::services::wait::{ServiceWait, Waiter};
use crate::world::MAIN_PE;

/// Waits by their chare's type and index, which is all that the parts of a PE know of it.
type WaitsByChare = FxHashMap<(&'static str, PackedIndex), Vec<Wait>>;

/// For a chare, or with no index for all of a collection: the entries that reductions will call, each with the
/// first of those.
type Expected = FxHashMap<(CollectionId, Option<PackedIndex>), BTreeMap<&'static str, Collective>>;

part! {
    /// The part of a PE that looks into all the others in which something can wait.
    pub(crate) struct Waits {
        uses(
            scheduler: Scheduler, pending: PendingMessages, matcher: Matcher, directory: Directory, outbox: Outbox,
            locations: Locations, executor: Executor, replies: Replies, reductions: Reductions, sections: Sections,
            sdag: SdagDriver, services: Services, entries: Entries, types: MigratableTypes, population: Population,
            destroy_requests: DestroyRequests,
        );
    }
}

impl Waits {
    pub(super) fn unmatched(&self) -> Unmatched {
        if self.locations.holds_any_for_destroyed()
            || !self.outbox.is_clear()
            || self.mistake().is_some()
        {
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

    /// Describes something that waits on this PE, and that is a mistake if the job is quiescent.
    pub(super) fn mistake(&self) -> Option<String> {
        self.destroy_requests.unmet_request()
    }

    /// This PE's part of a report's first round.
    pub(crate) fn open_collectives(&self) -> OpenCollectives {
        let mut open = OpenCollectives::default();
        for collection in self.directory.collections() {
            let state = self.reductions.state(&collection);
            open.note_begun(
                collection.id,
                state.manager.begun(),
                state.latest.map(|it| it.to_string()),
            );
            for (number, partial) in state.manager.partial_results() {
                open.note_reduction(
                    Collective::Reduction(collection.id, number),
                    partial.recipient(),
                );
            }
        }
        self.sections
            .visit(|id, number, _, partial| open.note_section(id, number, partial.recipient()));
        self.directory.visit(|chare| {
            if chare.record().balancing().is_at_sync() {
                let whens = own_waits(chare.record()).into_iter().filter_map(|it| it.declared);
                open.at_sync.get_or_insert_default().extend(whens.map(String::from));
            }
        });
        open
    }

    /// This PE's part of a report's second round.
    pub(crate) fn report(&self, open: &OpenCollectives) -> StallReport {
        let (world, mut report) = (&self.scheduler.world, StallReport::default());
        self.note_insertions(&mut report);
        // Every PE knows of every array, so one speaks for all.
        if open.at_sync.is_some() && world.me() == MAIN_PE {
            self.note_unfilled_arrays(&mut report);
        }
        let mut contributors = FxHashMap::<_, Vec<_>>::default();
        self.sections.visit(|id, _, site, _| {
            let predicate = "a reduction over its section waits for members other than these";
            let wait =
                Wait::new(site, Kind::SectionContributor(id.entry), predicate, Label::OnUnknownPe);
            contributors.entry((id.entry, site.index)).or_default().push(wait);
        });
        let in_parts = self.waits_in_parts();
        in_parts.values().chain(contributors.values()).for_each(|waits| report.note(waits, world));

        let expected = self.expected(open);
        self.directory.visit(|chare| {
            let (site, mut waits) = (chare.record().site(), own_waits(chare.record()));
            report.note(&waits, world);
            waits.extend(
                in_parts.get(&(site.method.chare, site.index)).into_iter().flatten().cloned(),
            );
            let state = self.state_of(chare, waits, open, &expected);
            self.note_absences(&state, open, &mut report);
            report.suspects.note(&state, world.me());
        });
        if report.has_unmatched() {
            in_parts.values().flatten().for_each(|wait| report.note_near_miss(wait, world));
            self.directory.visit(|chare| {
                own_waits(chare.record()).iter().for_each(|wait| report.note_near_miss(wait, world))
            });
        }
        if !self.outbox.is_clear() {
            report.note_blocked(world.me());
        }
        report
    }

    /// Notes what waits for an element's insertion, or for `done_inserting`.
    fn note_insertions(&self, report: &mut StallReport) {
        let (world, mut held) = (&self.scheduler.world, FxHashMap::<_, (_, Vec<_>)>::default());
        self.locations.visit_held(|element, site, was_destroyed| {
            let fate = if was_destroyed { "was destroyed" } else { "has not been inserted" };
            let predicate = format!("a message came for an element that {fate}");
            let wait = Wait::new(site, Kind::MissingElement, predicate, Label::None);
            held.entry(element).or_insert((fate, Vec::new())).1.push(wait);
        });
        for (fate, waits) in held.values() {
            report.note(waits, world);
            let finding = format!("is sent a message, but {fate}");
            report.suspects.note_insertion(waits[0].site, finding, world.me());
        }
        for collection in self.directory.collections() {
            let state = self.reductions.state(&collection);
            if let Some(site) = state.latest.filter(|_| !state.manager.is_allowed()) {
                let predicate = "a reduction waits for `done_inserting`";
                report.note(&[Wait::new(site, Kind::Other, predicate, Label::None)], world);
                let finding = "has contributed, but `done_inserting` was never called on its array";
                report.suspects.note_insertion(site, finding.into(), world.me());
            }
        }
    }

    /// Notes the arrays that hold up `at_sync` because they have had no `done_inserting`, even if they have no element.
    fn note_unfilled_arrays(&self, report: &mut StallReport) {
        let mut note = |array: &Collection, state: &CollectionReductions| {
            if array.descriptor().uses_at_sync && !state.manager.is_allowed() {
                let chare = self.directory.name_of(array.descriptor().chare);
                report.suspects.note_unfilled_array(chare, self.scheduler.me());
            }
        };
        for array in
            self.directory.collections().iter().filter(|it| it.is_created() && it.is_alive())
        {
            note(array, &self.reductions.state(array));
        }
        self.directory.visit_dormant(|array| note(array, &array.unpack().unwrap_or_default()));
    }

    /// The waits that are not in their chares' records.
    fn waits_in_parts(&self) -> WaitsByChare {
        let mut all = WaitsByChare::default();
        let mut add = |wait: Wait| {
            let one = || Vec::with_capacity(1);
            all.entry((wait.site.method.chare, wait.site.index)).or_insert_with(one).push(wait)
        };
        self.pending.visit_matches(|site, buffer, tag| {
            add(Wait::new(
                site,
                Kind::Match,
                format!("`{buffer}` waits for a post"),
                Label::Tag(tag),
            ))
        });
        self.matcher.visit_posts(|post| add(wait_of_post(post)));
        self.replies.visit(|site, source| {
            let source =
                source.map_or("to a future's callback".into(), |entry| format!("from {entry}"));
            add(Wait::new(site, Kind::Other, format!("waits for a reply {source}"), Label::None))
        });
        self.executor.visit_unexplained(|site| {
            add(Wait::new(
                site,
                Kind::Other,
                "awaits a future from outside the runtime",
                Label::None,
            ))
        });
        for ServiceWait { site, waiter, predicate, detail } in self.services.waits() {
            let kind = if waiter == Waiter::Message { Kind::Unclaimed } else { Kind::Other };
            add(Wait::new(site, kind, predicate, Label::Text(detail)));
        }
        all
    }

    fn expected(&self, open: &OpenCollectives) -> Expected {
        let mut expected = Expected::default();
        for (collective, (target, entry)) in open.recipients() {
            let chares = match target {
                Target::One(one) => (one.chare.collection, Some(one.chare.index)),
                Target::All(_, collection) => (collection, None),
                Target::Section(section) => (section.collection, None),
            };
            if let Some(entry) = self.entries.get(entry) {
                expected.entry(chares).or_default().entry(entry.info.name).or_insert(collective);
            }
        }
        expected
    }

    /// Works out which collectives a chare waits for, and which wait for it.
    fn state_of(
        &self,
        chare: &dyn AnyChare,
        mut waits: Vec<Wait>,
        open: &OpenCollectives,
        expected: &Expected,
    ) -> ChareState {
        let record = chare.record();
        let (id, site, is_at_sync) = (record.id, record.site(), record.balancing().is_at_sync());
        let order = |it: &Wait| (it.kind != Kind::When, it.kind.is_message(), it.site.method.name);
        waits.sort_by(|a, b| {
            (order(a), &a.progress, &a.predicate).cmp(&(order(b), &b.progress, &b.predicate))
        });

        let next =
            self.reductions.next_of(record).filter(|&next| open.has_begun(id.collection, next));
        let needs_it = |collective: &Collective| matches!(*collective, Collective::Reduction(of, number) if of == id.collection && next.is_some_and(|next| next <= number));
        // A chare with a `when` waits for that alone. Any other may wait for whatever a reduction will call.
        let has_when = waits.first().is_some_and(|it| it.kind == Kind::When);
        let is_wanted = |name: &str| !has_when || waits.iter().any(|it| it.trigger() == Some(name));
        let coming = [Some(id.index), None].map(|index| expected.get(&(id.collection, index)));
        let coming = coming.into_iter().flatten().flatten().filter(|(name, _)| is_wanted(name));
        let (own, others): (Vec<_>, Vec<_>) =
            coming.map(|(_, &collective)| collective).partition(needs_it);
        let awaited = if is_at_sync { Some(Collective::AtSync) } else { others.first().copied() };

        let (is_element, uses_at_sync) = (
            record
                .collection
                .as_ref()
                .is_some_and(|it| it.descriptor().kind == traits::Kind::Array),
            self.types.get(chare.type_hash()).is_some_and(|it| it.uses_at_sync),
        );
        let unused_sync = (uses_at_sync && open.at_sync.is_none()).then(|| match self.population.steps.get() {
            0 => "its type sets `USES_AT_SYNC`, but no element has called `at_sync`",
            _ => "no element waits in `at_sync`: all that have called it have had their `resume_from_sync`",
        });
        let sdag = record.sdag().filter(|_| !has_when);
        let ended = sdag.map(|it| it.history()).unwrap_or_default();
        let (is_member, absences) = (record.collection.is_some(), Vec::new());
        let mut state = ChareState {
            site,
            is_member,
            is_element,
            ended,
            waits,
            absences,
            awaited,
            unused_sync,
        };

        state.absences = self.absences_from_sections(record, &state, open);
        if let Some(number) = next {
            let name = format!("reduction {number} of {}", site.method.chare);
            let omission = if has_when && awaited.is_none() && !own.is_empty() {
                Some(format!(
                    "waits for the result of {name}, but has not called `contribute` for it"
                ))
            } else {
                omission_if_idle(&state, format_args!("`contribute` for {name}"))
            };
            let from = Collective::Reduction(id.collection, number);
            let callback = self.callback(open.recipient(from)).map(|(entry, _)| entry);
            state.absences.push(Absence { callback, ..Absence::new(from, name, omission) });
        }
        if let Some(whens) = open.at_sync.as_ref().filter(|_| uses_at_sync && !is_at_sync) {
            let is_past = |it: &Wait| it.declared.is_some_and(|line| whens.contains(line));
            let omission = if awaited.is_none() && state.waits.first().is_some_and(is_past) {
                Some("has not called `at_sync`, though it waits in the same `when` as the elements that have".into())
            } else {
                omission_if_idle(&state, format_args!("`at_sync`"))
            };
            state.absences.push(Absence::new(Collective::AtSync, "`at_sync`".into(), omission));
        }
        state
    }

    /// Names the entry that a reduction will call, and its chare if that is a single one.
    fn callback(&self, recipient: Recipient) -> Option<(String, Option<String>)> {
        let (target, entry) = recipient?;
        let method = self.entries.get(entry)?.info;
        let chare = match target {
            Target::One(one) => Some(Site { method, index: one.chare.index }.chare()),
            Target::All(..) | Target::Section(_) => None,
        };
        Some((format!("{}::{}", method.chare, method.name), chare))
    }

    /// The reductions over sections that lack a member, with one for each entry at most.
    fn absences_from_sections(
        &self,
        record: &ChareRecord,
        state: &ChareState,
        open: &OpenCollectives,
    ) -> Vec<Absence> {
        let Some(memberships) = record.extras_if_any().map(|it| it.sections.borrow()) else {
            return Vec::new();
        };
        let absence = |entry_id| {
            let entry = self.entries.get(entry_id)?.info;
            let multicasts =
                || memberships.newest_first(record.id).filter(|(id, _)| id.entry == entry_id);
            // The messages that still wait for a `when` or a post are taken to be those of the newest multicasts.
            let unread = state
                .waits
                .iter()
                .filter(|it| it.kind.is_message() && it.site.method.name == entry.name)
                .count();
            let lacking = multicasts().enumerate().filter_map(|(age, (id, number))| {
                Some((number > 0 || age >= unread, number, open.section(id, number)?))
            });
            let (is_taken, number, recipient) = lacking.max_by_key(|&(is_taken, ..)| is_taken)?;
            // A member may keep a handle for later, but hardly while it waits for the next one.
            let has_moved_on = state
                .waits
                .first()
                .map_or(state.awaited.is_none(), |it| it.trigger() == Some(entry.name));
            let omission = (is_taken && has_moved_on).then(|| {
            format!("has taken a multicast to `{}` ({}), but has not called `contribute_to` with its handle", entry.name, entry.declared)
        });

            let (callback, chare) = self.callback(recipient).unzip();
            let used = multicasts().filter(|&(_, number)| number > 0).count();
            let history = match (number, used) {
                (0, 0) => None,
                (0, _) if memberships.has_forgotten() => {
                    Some(format!("it has contributed for other multicasts to `{}`", entry.name))
                }
                (0, _) => {
                    let taken = multicasts().count().saturating_sub(unread).max(used);
                    Some(format!(
                        "it has taken {taken} multicasts to `{}`, and contributed for {used}",
                        entry.name
                    ))
                }
                _ => Some(format!(
                    "another member has contributed {} times for that multicast, and this one {number}",
                    number + 1
                )),
            };
            let recipient =
                chare.flatten().map(|chare| format!("the result that it holds up is for {chare}"));
            let name =
                format!("a reduction over a section of {} after `{}`", entry.chare, entry.name);
            let remarks = history.into_iter().chain(recipient).collect();
            Some(Absence { from: Collective::Section(entry_id), name, omission, callback, remarks })
        };
        let entries =
            BTreeSet::from_iter(memberships.newest_first(record.id).map(|(id, _)| id.entry));
        entries.into_iter().filter_map(absence).collect()
    }

    /// Adds a line for each collective that lacks a chare, with what the chare itself waits for.
    fn note_absences(&self, state: &ChareState, open: &OpenCollectives, report: &mut StallReport) {
        for Absence { from, name, omission, callback, .. } in &state.absences {
            let (Site { method, .. }, mut remarks) = (state.site, vec![state.summary()]);
            let is_held_up = state.awaited.is_some() && omission.is_none();
            if is_held_up {
                remarks[0] += match state.awaited {
                    Some(Collective::AtSync) => "; it has called `at_sync`",
                    _ => "; a reduction that has begun will call it",
                };
            }
            let purpose = callback.as_ref().map(|it| format!(", for `{it}`,")).unwrap_or_default();
            let predicate = match *from {
                Collective::Reduction(id, number) => {
                    remarks.extend(
                        open.contributor(id).map(|by| format!("one that has contributed: {by}")),
                    );
                    format!("reduction {number}{purpose} waits for its contribution")
                }
                Collective::Section(_) if omission.is_some() => {
                    format!(
                        "{name}{purpose} waits for its contribution, though it has taken the multicast"
                    )
                }
                Collective::Section(_) => format!("{name}{purpose} waits for its contribution"),
                Collective::AtSync => "`at_sync` waits for its call".into(),
            };
            let kind = Kind::Missing { is_held_up, from: *from };
            let progress = state.waits.first().map(|it| it.progress.clone()).unwrap_or_default();
            let wait = Wait { progress, ..Wait::new(state.site, kind, "", Label::None) };
            let headline = format!("chare {}: {predicate}", method.chare);
            report.note_under(Heading { kind, headline, remarks }, &wait, 1, &self.scheduler.world);
        }
    }
}

/// Says that a chare has left out a call, if it waits for nothing that could bring it to that call.
fn omission_if_idle(state: &ChareState, call: std::fmt::Arguments<'_>) -> Option<String> {
    (state.waits.is_empty() && state.awaited.is_none())
        .then(|| format!("has not called {call}: {}", state.summary()))
}

/// The waits in a chare's record: its private posts, its `at_sync`, its `when`s and the messages for those.
fn own_waits(record: &ChareRecord) -> Vec<Wait> {
    let mut waits = Vec::new();
    record.tags.visit_posts(|post| waits.push(wait_of_post(post)));
    if record.balancing().is_at_sync() {
        let predicate = "`at_sync` waits for the other elements to call it";
        waits.push(Wait::new(record.site(), Kind::AtSync, predicate, Label::None));
    }
    let Some(sdag) = record.sdag() else {
        return waits;
    };
    sdag.visit(record, &mut |SdagWait { trigger, refnum, waiter }| {
        let label = Label::Trigger(trigger.name.into(), refnum);
        let when = |line: String| format!("`when {}`{line} waits for a message", trigger.name);
        waits.push(match waiter {
            SdagWaiter::Message { taker } => {
                let predicate = "a message waits for a `when`";
                Wait {
                    taker,
                    ..Wait::new(record.site_of(trigger), Kind::Unclaimed, predicate, label)
                }
            }
            SdagWaiter::Async(site) => Wait::new(site, Kind::When, when(String::new()), label),
            SdagWaiter::Script(at) => Wait {
                progress: (&at).into(),
                turn: at.turn,
                declared: Some(at.declared),
                ..Wait::new(
                    record.site_of(at.entry),
                    Kind::When,
                    when(format!(" ({})", at.declared)),
                    label,
                )
            },
        });
    });
    waits
}

fn wait_of_post(post: &ListedPost) -> Wait {
    Wait::new(post.site, Kind::Post, "a posted buffer waits for a message", Label::Tag(post.tag))
}
