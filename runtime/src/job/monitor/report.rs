//! The list of what waits in a job: alike waits on one line, with a few examples and a near miss.

use std::collections::BTreeMap;
use std::fmt;

use charmeuse_net::PeId;
use serde::{Deserialize, Serialize};

use crate::chare::address::ids::CollectionId;
use crate::matching::Tag;
use crate::message::Refnum;
use crate::scheduler::{FrameCounts, PackedIndex, Site};
use crate::world::World;

const EXAMPLES: usize = 3;
const PAIRS_SHOWN: usize = 20;

/// The kinds of line, in the order that they are shown.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) enum Kind {
    MissingElement,
    Match,
    Unclaimed,
    Post,
    When,
    Other,
    /// A member's next contribution, which is missing only if that reduction has begun anywhere.
    Contribution(CollectionId, u64),
}

/// What a report shows beside a chare that waits, and what two waits must agree on to meet.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) enum Label {
    None,
    /// The chare is seen only by its contribution.
    OnUnknownPe,
    Text(String),
    Tag {
        bits: u64,
        text: String,
    },
    Trigger(String, Option<Refnum>),
}

impl From<Tag> for Label {
    fn from(tag: Tag) -> Self {
        Self::Tag { bits: tag.bits(), text: tag.to_string() }
    }
}

/// One of the chares that a line of a report is about.
#[derive(Clone, Serialize, Deserialize)]
struct Example {
    index: PackedIndex,
    chare: String,
    pe: PeId,
    process: u32,
    label: Label,
    /// The nearest miss, after how far it is from meeting.
    hint: Option<(u8, String)>,
}

impl fmt::Display for Example {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { chare, pe, .. } = self;
        match &self.label {
            Label::OnUnknownPe => write!(f, "{chare}"),
            Label::Text(text) => write!(f, "{chare} on {pe} {text}"),
            Label::Tag { text, .. } => write!(f, "{chare} on {pe} with {text}"),
            Label::Trigger(_, Some(Refnum(number))) => {
                write!(f, "{chare} on {pe} with reference number {number}")
            }
            Label::Trigger(_, None) | Label::None => write!(f, "{chare} on {pe}"),
        }
    }
}

impl Example {
    fn new(site: Site, label: Label, world: &World) -> Self {
        Self {
            index: site.index,
            chare: site.chare(),
            pe: world.me(),
            process: world.process().0,
            label,
            hint: None,
        }
    }

    /// Notes `other`, a post or a `when`, if this message nearly meets it.
    fn compare(&mut self, other: &Self) {
        let (chare, is_own) = (&other.chare, (&self.chare, self.pe) == (&other.chare, other.pe));
        let miss = match (&self.label, &other.label) {
            (Label::Tag { bits, .. }, Label::Tag { bits: theirs, .. }) if bits == theirs => {
                let (distance, advice) = if is_own {
                    (0, "give both the same scope, such as `Tag::pe`")
                } else if self.pe == other.pe {
                    (2, "chares of one PE share a tag made by `Tag::pe`")
                } else if self.process == other.process {
                    (3, "a post on another PE needs `Tag::node`, and on this one `Tag::pe`")
                } else {
                    (4, "no tag reaches another process, and on this PE it would need `Tag::pe`")
                };
                let hint =
                    format!("the same number is posted in another scope, by {other}; {advice}");
                (distance, hint)
            }
            (Label::Tag { .. }, Label::Tag { text, .. }) if is_own => {
                (1, format!("{chare} has posted {text} instead"))
            }
            (Label::Trigger(name, _), Label::Trigger(theirs, Some(Refnum(number))))
                if is_own && name == theirs =>
            {
                (1, format!("{chare} waits for `{name}` with reference number {number} instead"))
            }
            _ => return,
        };
        if self.hint.as_ref().is_none_or(|nearest| miss < *nearest) {
            self.hint = Some(miss);
        }
    }
}

/// The waits of one kind in one entry.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Line {
    count: u64,
    /// The examples are the chares of the lowest indices.
    examples: Vec<Example>,
}

impl Line {
    fn merge(&mut self, count: u64, examples: impl IntoIterator<Item = Example>) {
        self.count += count;
        self.examples.extend(examples);
        self.examples.sort_by_key(|example| (example.index, example.pe));
        self.examples.truncate(EXAMPLES);
    }
}

/// All that waits on some PEs.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct StallReport {
    lines: BTreeMap<(Kind, String), Line>,
    /// For each collection, how many of its reductions have begun, and who began the last.
    begun: BTreeMap<CollectionId, (u64, Option<String>)>,
    /// The first PE whose collectives wait for insertions.
    blocked: Option<PeId>,
    /// For each sender and receiver whose counts do not agree so far, what each has counted.
    traffic: BTreeMap<(PeId, PeId), (u64, u64)>,
}

impl StallReport {
    /// Adds one wait on this PE. `predicate` says what it waits for.
    pub(super) fn note(
        &mut self,
        site: Site,
        kind: Kind,
        predicate: &str,
        label: Label,
        world: &World,
    ) {
        let headline = match kind {
            Kind::Contribution(..) => format!("chare {}: {predicate}", site.method.chare),
            _ => format!("{}: {predicate}", site.method),
        };
        let line = self.lines.entry((kind, headline)).or_default();
        let is_shown = line.examples.get(EXAMPLES - 1).is_none_or(|last| site.index < last.index);
        line.merge(1, is_shown.then(|| Example::new(site, label, world)));
    }

    /// Compares a post or a `when` on this PE with the messages that have been noted.
    pub(super) fn note_near_miss(&mut self, site: Site, kind: Kind, label: Label, world: &World) {
        if matches!(kind, Kind::Post | Kind::When) {
            self.compare(&Example::new(site, label, world));
        }
    }

    pub(super) fn note_begun(&mut self, collection: CollectionId, count: u64, by: Option<String>) {
        let known = self.begun.entry(collection).or_default();
        *known = std::mem::take(known).max((count, by));
    }

    pub(super) fn note_blocked(&mut self, pe: PeId) {
        self.blocked = Some(self.blocked.map_or(pe, |other| other.min(pe)));
    }

    pub(super) fn note_traffic(
        &mut self,
        pe: PeId,
        peers: impl Iterator<Item = (PeId, FrameCounts)>,
    ) {
        for (peer, FrameCounts { sent, received }) in peers {
            self.count((pe, peer), (sent, 0));
            self.count((peer, pe), (0, received));
        }
    }

    fn count(&mut self, pair: (PeId, PeId), (sent, received): (u64, u64)) {
        let (more_sent, more_received) = self.traffic.remove(&pair).unwrap_or_default();
        let counts = (sent + more_sent, received + more_received);
        self.traffic.extend((counts.0 != counts.1).then_some((pair, counts)));
    }

    fn compare(&mut self, offer: &Example) {
        let messages = self.lines.iter_mut().filter(|((kind, _), _)| *kind <= Kind::Unclaimed);
        messages
            .flat_map(|(_, line)| &mut line.examples)
            .for_each(|example| example.compare(offer));
    }

    pub(crate) fn merge(&mut self, other: Self) {
        other.traffic.into_iter().for_each(|(pair, counts)| self.count(pair, counts));
        other.blocked.into_iter().for_each(|pe| self.note_blocked(pe));
        for (headline, line) in other.lines {
            self.lines.entry(headline).or_default().merge(line.count, line.examples);
        }
        for (collection, (count, by)) in other.begun {
            self.note_begun(collection, count, by);
        }
    }

    /// Completes the report of all PEs.
    pub(crate) fn finish(mut self) -> Self {
        self.lines.retain(|(kind, _), _| match kind {
            Kind::Contribution(id, number) => {
                self.begun.get(id).is_some_and(|(count, _)| number < count)
            }
            _ => true,
        });
        let offers =
            self.lines.iter().filter(|((kind, _), _)| matches!(kind, Kind::Post | Kind::When));
        let offers: Vec<_> = offers.flat_map(|(_, line)| line.examples.clone()).collect();
        offers.iter().for_each(|offer| self.compare(offer));
        self
    }

    /// Whether a message waits.
    pub(super) fn has_unmatched(&self) -> bool {
        self.lines.keys().next().is_some_and(|(kind, _)| *kind <= Kind::Unclaimed)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.lines.is_empty() && self.blocked.is_none()
    }
}

/// Each line of a report begins with a line break.
impl fmt::Display for StallReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for ((from, to), (sent, received)) in self.traffic.iter().take(PAIRS_SHOWN) {
            write!(f, "\n  {from} to {to}: {sent} sent, {received} received")?;
        }
        if self.traffic.len() > PAIRS_SHOWN {
            write!(f, "\n  and so for {} more pairs", self.traffic.len() - PAIRS_SHOWN)?;
        }
        for ((kind, headline), Line { count, examples }) in &self.lines {
            let mut shown: Vec<_> = examples.iter().map(Example::to_string).collect();
            // The turns of a `forall` can all wait alike.
            shown.dedup();
            let more = if *count > shown.len() as u64 { ", ..." } else { "" };
            write!(f, "\n  {count} x {headline}: {}{more}", shown.join(", "))?;
            if let Some((_, hint)) =
                examples.iter().filter_map(|example| example.hint.as_ref()).min()
            {
                write!(f, "\n      near miss: {hint}")?;
            }
            if let Kind::Contribution(id, _) = kind
                && let Some((_, Some(by))) = self.begun.get(id)
            {
                write!(f, "\n      one that has contributed: {by}")?;
            }
        }
        self.blocked.map_or(Ok(()), |pe| {
            write!(f, "\n  {pe} has insertions or collectives that have not finished")
        })
    }
}
