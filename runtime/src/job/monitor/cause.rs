//! [`Suspects`]: finds the chare that a stall has most likely spread from, and the chain of its effects.
//!
//! A chare that waits for a collective is no suspect, since that collective's missing members come before it.
//! The others are grouped by what can be said of them, and each group keeps one example. So the size of this
//! depends on the program's text, and not on its number of chares.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Write};

use charmeuse_net::PeId;
use serde::{Deserialize, Serialize};

use super::collectives::Collective;
use super::wait::{ChareState, Kind, Progress, Wait, turns_done};
use crate::scheduler::{PackedIndex, Site};

/// How many of a suspect's waits are shown: of those that differ only in their labels, and in all.
const ALIKE_SHOWN: usize = 6;
const WAITS_SHOWN: usize = 9;
const LONGEST_CHAIN: usize = 6;
/// Begins the finding for a chare of which only its first wait can be said.
const STUCK: &str = "is stuck: ";

/// Why a chare is suspected, the strongest reason first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) enum Reason {
    /// An element was not inserted, or `done_inserting` was not called.
    Insertion,
    /// The chare has gone past the place for a call that a collective needs.
    Omission,
    /// The chare has a message for a `when`, and runs no entry that could take it.
    NotRunning,
    /// The chare is further behind than any other suspect in its SDAG entry. No group is given this reason: it is
    /// worked out from the groups of all PEs, when the report is shown.
    Behind,
    /// The chare waits for one thing while it holds a message for another.
    Holding,
    /// No element of the chare's type has had a call.
    Uncalled,
    /// The chare waits for a message, and a collective waits for it.
    Missing,
    WaitingMember,
    WaitingSingleton,
}

/// The suspects of which the same can be said, by the one that has come least far.
#[derive(Clone, Serialize, Deserialize)]
struct Group {
    rank: Rank,
    /// How many have come just as far as the example.
    count: u64,
    chare: String,
    /// The SDAG entry that the example waits in.
    entry: Option<String>,
    /// What is said of the example first, and the lines that follow.
    headline: String,
    details: Vec<String>,
    /// A collective that lacks the example, and what that prevents.
    blocks: Option<(Collective, String)>,
}

/// Orders the suspects of a group.
type Rank = (Progress, Reason, PackedIndex, PeId);

/// Some chares that wait alike for one collective.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Link {
    awaited: Collective,
    /// Another collective that lacks them, and what that prevents.
    blocks: Option<(Collective, String)>,
    chare: String,
    summary: String,
}

/// What some PEs know about the cause of a stall.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Suspects {
    /// The groups, by the type of their chares and by what can be said of them.
    groups: BTreeMap<(String, String), Group>,
    /// For each SDAG entry, the furthest that a chare has come in it.
    furthest: BTreeMap<String, Progress>,
    /// The types of which an element has had a call.
    called: BTreeSet<String>,
    links: BTreeMap<Link, u64>,
    /// How many members each collective lacks.
    missing: BTreeMap<Collective, u64>,
}

impl Suspects {
    /// Adds a suspect that need not be a chare of this PE.
    pub(super) fn note_insertion(&mut self, site: Site, finding: String, pe: PeId) {
        self.add_uninserted((site.method.chare.into(), finding), site.chare(), site.index, pe);
    }

    /// Adds an array of `chare`s that holds up `at_sync`, since it may still get its first elements.
    pub(super) fn note_unfilled_array(&mut self, chare: &str, pe: PeId) {
        let finding = "was created empty, and `at_sync` waits for its `done_inserting`, which was never called";
        let name = format!("an array of {chare}");
        self.add_uninserted((chare.into(), finding.into()), name, PackedIndex::from(0), pe);
    }

    fn add_uninserted(
        &mut self,
        key: (String, String),
        chare: String,
        index: PackedIndex,
        pe: PeId,
    ) {
        let (rank, headline) = ((Progress::default(), Reason::Insertion, index, pe), key.1.clone());
        let (entry, details, blocks) = Default::default();
        self.add(key, Group { rank, count: 1, chare, entry, headline, details, blocks });
    }

    pub(super) fn note(&mut self, chare: &ChareState, pe: PeId) {
        let ChareState { site, waits, absences, awaited, .. } = chare;
        let name = site.method.chare;
        if chare.is_element && !chare.is_uncalled() && !self.called.contains(name) {
            self.called.insert(name.into());
        }
        let when = waits.first().filter(|it| it.declared.is_some());
        let entry = when.map(|it| it.site.method.to_string());
        let progress = when.map(|it| it.progress.clone()).unwrap_or_default();
        entry.iter().for_each(|entry| self.note_progress(entry.clone(), &progress));

        absences.iter().for_each(|it| *self.missing.entry(it.from).or_default() += 1);
        let omitted = absences.iter().find(|it| it.omission.is_some());
        let blocks = omitted.or(absences.first()).map(|it| (it.from, it.effect()));
        let (reason, finding) = match (omitted.and_then(|it| it.omission.clone()), awaited) {
            (Some(omission), _) => (Reason::Omission, omission),
            (None, &Some(awaited)) => {
                let link = Link { awaited, blocks, chare: name.into(), summary: chare.summary() };
                return *self.links.entry(link).or_default() += 1;
            }
            (None, None) => match suspicion(chare) {
                Some(found) => found,
                None => return,
            },
        };
        let (key, rank) = ((name.into(), finding), (progress, reason, site.index, pe));
        let (mut headline, mut details) = (key.1.clone(), Vec::new());
        if self.groups.get(&key).is_none_or(|known| rank < known.rank) {
            details.extend(omitted.into_iter().flat_map(|it| it.remarks.clone()));
            details.extend(describe_waits(chare));
            if headline.starts_with(STUCK) {
                headline = format!("{STUCK}{}", details.remove(0));
            }
            details.extend(explanations(chare, reason));
        }
        self.add(
            key,
            Group { rank, count: 1, chare: site.chare(), entry, headline, details, blocks },
        );
    }

    fn note_progress(&mut self, entry: String, progress: &Progress) {
        let furthest = self.furthest.entry(entry).or_default();
        if *furthest < *progress {
            furthest.clone_from(progress);
        }
    }

    fn add(&mut self, key: (String, String), mut group: Group) {
        if let Some(mut other) = self.groups.remove(&key) {
            if other.rank <= group.rank {
                std::mem::swap(&mut group, &mut other);
            }
            group.count += if group.rank.0 == other.rank.0 { other.count } else { 0 };
        }
        self.groups.insert(key, group);
    }

    pub(super) fn merge(&mut self, other: Self) {
        other.groups.into_iter().for_each(|(key, group)| self.add(key, group));
        other.furthest.into_iter().for_each(|(entry, it)| self.note_progress(entry, &it));
        self.called.extend(other.called);
        other
            .missing
            .into_iter()
            .for_each(|(it, count)| *self.missing.entry(it).or_default() += count);
        other
            .links
            .into_iter()
            .for_each(|(link, count)| *self.links.entry(link).or_default() += count);
    }

    /// If others have come further in a group's entry, and no suspect there is behind it, how far they are.
    fn lead_over(&self, Group { rank: (progress, ..), entry, .. }: &Group) -> Option<&Progress> {
        let furthest = self.furthest.get(entry.as_ref()?)?;
        let is_last = self.groups.values().all(|it| it.entry != *entry || it.rank.0 >= *progress);
        (is_last && progress < furthest).then_some(furthest)
    }

    fn reason(&self, group: &Group) -> Reason {
        self.lead_over(group).map_or(group.rank.1, |_| group.rank.1.min(Reason::Behind))
    }

    /// Writes the chares that wait for `first`, then those that wait for a collective which lacks these, and so on.
    fn write_chain(&self, f: &mut impl Write, first: &(Collective, String)) -> fmt::Result {
        let (mut next, mut seen) = (Some(first), Vec::new());
        while let Some((collective, effect)) = next.filter(|_| seen.len() < LONGEST_CHAIN) {
            seen.push(*collective);
            write!(f, "\n      so {effect}")?;
            let is_new = |link: &Link| link.blocks.as_ref().is_some_and(|it| !seen.contains(&it.0));
            let links = self.links.iter().filter(|(link, _)| link.awaited == *collective);
            let Some((link, count)) = links.max_by_key(|&(link, count)| (is_new(link), count))
            else {
                break;
            };
            write!(f, ", which holds up {count} x {}: {}", link.chare, link.summary)?;
            next = link.blocks.as_ref().filter(|_| is_new(link));
        }
        Ok(())
    }
}

/// Shows the likely cause between line breaks and a heading for the rest of the report, or nothing if there is none.
impl fmt::Display for Suspects {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let groups = self.groups.iter().filter(|((chare, _), group)| {
            group.rank.1 != Reason::Uncalled || !self.called.contains(chare)
        });
        // A stall spreads, so of two groups the smaller is nearer to where it began.
        let Some(((kind, finding), group)) =
            groups.min_by_key(|(_, it)| (self.reason(it), it.count))
        else {
            return Ok(());
        };
        let Group {
            rank: (progress, reason, _, pe), count, chare, headline, details, blocks, ..
        } = group;
        write!(f, "\n  likely cause: {chare}")?;
        if *reason != Reason::Insertion {
            write!(f, " on {pe}")?;
        }
        if *count > 1 {
            write!(f, ", like {} more,", count - 1)?;
        }
        write!(f, " {headline}")?;
        let lead = self
            .lead_over(group)
            .filter(|it| *reason > Reason::Behind && it.variables != progress.variables);
        if let Some(furthest) = lead {
            write!(f, "\n      it is furthest behind{progress}")?;
            if !furthest.variables.is_empty() {
                write!(f, ", and others have reached {}", furthest.variables)?;
            }
        }
        details.iter().try_for_each(|detail| write!(f, "\n      {detail}"))?;
        if *reason == Reason::Omission
            && blocks.as_ref().is_some_and(|it| self.missing.get(&it.0) == Some(&1))
        {
            write!(f, "\n      all other members have made that call")?;
        }
        let waits_alike = |it: &Link| {
            it.awaited != Collective::AtSync && it.chare == *kind && finding.ends_with(&it.summary)
        };
        if *reason > Reason::Behind && self.links.keys().any(waits_alike) {
            write!(
                f,
                "\n      others wait there for a reduction that has begun, but none has begun for this chare"
            )?;
        }
        blocks.iter().try_for_each(|first| self.write_chain(f, first))?;
        write!(f, "\n  all that waits:")
    }
}

/// Why a chare that waits for no collective may be the cause, and what can be said of it.
fn suspicion(chare: &ChareState) -> Option<(Reason, String)> {
    let Some(first) = chare.waits.first() else {
        let finding = "has had no call since its constructor";
        return (chare.is_element && chare.is_uncalled())
            .then(|| (Reason::Uncalled, finding.into()));
    };
    let unclaimed = || chare.waits.iter().find_map(|it| Some((it.site.method.name, it.taker?)));
    if let Some((name, taker)) = unclaimed().filter(|_| first.kind != Kind::When) {
        let fate = match chare.has_ended(taker) {
            true => "has run to its end",
            false if chare.ended.has_gaps => "is not running",
            false => "was never called",
        };
        let finding = format!(
            "has a message for `{name}`, but its SDAG entry {} ({}), which has the `when` for that, {fate}",
            taker.name, taker.declared
        );
        return Some((Reason::NotRunning, finding));
    }
    let is_holding = chare.waits.iter().any(|it| it.kind == Kind::Match || it.taker.is_some());
    let reason = match first.kind {
        _ if is_holding => Reason::Holding,
        _ if !chare.absences.is_empty() => Reason::Missing,
        Kind::When if chare.is_member => Reason::WaitingMember,
        Kind::When => Reason::WaitingSingleton,
        _ => return None,
    };
    Some((reason, format!("{STUCK}{}", chare.summary())))
}

/// Lists a suspect's own waits, with a line for those that are alike.
fn describe_waits(chare: &ChareState) -> impl Iterator<Item = String> {
    let are_alike =
        |a: &Wait, b: &Wait| a.predicate == b.predicate && a.site.method.name == b.site.method.name;
    chare.waits.chunk_by(are_alike).take(WAITS_SHOWN).map(|alike| {
        let first @ Wait { kind, progress, turn, .. } = &alike[0];
        let labels = BTreeSet::from_iter(alike.iter().map(|it| it.label.to_string()));
        let mut line = format!("{}{}{progress}", first.summary(), some_of(labels, ","));
        if let Some(turn) = turn {
            line += &format!(", in a `forall` with {}", turns_done(*turn));
            let indices = BTreeSet::from_iter(alike.iter().filter_map(|it| it.turn?.index));
            if !indices.is_empty() {
                line += &format!(", missing {} = {}", turn.name, some_of(indices, ", "));
            }
        } else if alike.len() > 1 {
            line += &format!(" ({} {})", alike.len(), kind.plural());
        }
        line
    })
}

fn some_of(all: BTreeSet<impl ToString>, separator: &str) -> String {
    let more = if all.len() > ALIKE_SHOWN { ", ..." } else { "" };
    Vec::from_iter(all.iter().take(ALIKE_SHOWN).map(ToString::to_string)).join(separator) + more
}

/// Says where a chare has both messages and posts or `when`s for them, which only their numbers keep apart.
fn near_misses(chare: &ChareState) -> Vec<String> {
    let mut families = BTreeMap::<_, [BTreeSet<_>; 2]>::new();
    for wait in &chare.waits {
        if let Some((family, step)) = wait.label.family_and_step() {
            families.entry(family).or_default()[usize::from(wait.kind.is_message())].insert(step);
        }
    }
    let near_miss = |(family, [wanted, held]): (Option<&str>, [BTreeSet<Option<i64>>; 2])| {
        let (latest, earliest) = ((*wanted.last()?)?, *held.first()?);
        match family {
            // A message for the next step has only come early.
            _ if earliest == Some(latest.wrapping_add(1)) => None,
            None => Some("near miss: its messages and its posts have different tags".into()),
            // A `when` may need several messages of one number.
            Some(_) if wanted.contains(&earliest) => None,
            Some(name) => Some(format!(
                "near miss: its messages and its `when`s for `{name}` have different reference numbers"
            )),
        }
    };
    families.into_iter().filter_map(near_miss).collect()
}

/// Lists what else may explain a suspect's waits.
fn explanations(chare: &ChareState, reason: Reason) -> Vec<String> {
    let mut lines = near_misses(chare);
    if reason == Reason::Holding {
        let has = |kind| chare.waits.iter().any(|it| it.kind == kind);
        lines.extend(
            (has(Kind::Match) && !has(Kind::Post)).then(|| "it has no buffer posted".into()),
        );
        let ended = chare.ended.started.iter();
        lines.extend(
            ended.map(|it| {
                format!("its SDAG entry {} ({}) has run to its end", it.name, it.declared)
            }),
        );
    }
    // Within a counted loop, an element is more likely on its way to `at_sync` than waiting to be resumed.
    let is_outside_loops = chare.waits.first().is_some_and(|it| it.progress.variables.is_empty());
    let may_lack_sync = reason > Reason::Behind && is_outside_loops;
    lines.extend(chare.unused_sync.filter(|_| may_lack_sync).map(String::from));
    lines
}
