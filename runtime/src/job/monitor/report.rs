//! The list of what waits in a job: alike waits on one line, with a few examples and a near miss.

use std::collections::BTreeMap;
use std::fmt;

use charmeuse_net::PeId;
use serde::{Deserialize, Serialize};

use super::cause::Suspects;
use super::collectives::Collective;
use super::wait::{Kind, Label, Progress, Wait};
use crate::message::Refnum;
use crate::scheduler::{FrameCounts, PackedIndex};
use crate::world::World;

const EXAMPLES: usize = 3;
const PAIRS_SHOWN: usize = 20;
const LINES_SHOWN: usize = 40;

/// One of the chares that a line of a report is about.
#[derive(Clone, Serialize, Deserialize)]
struct Example {
    progress: Progress,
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
        let Self { chare, pe, label, progress, .. } = self;
        match label {
            Label::OnUnknownPe => write!(f, "{chare}"),
            _ => write!(f, "{chare} on {pe}{label}{progress}"),
        }
    }
}

impl Example {
    fn new(Wait { site, label, progress, .. }: &Wait, world: &World) -> Self {
        Self {
            progress: progress.clone(),
            index: site.index,
            chare: site.chare(),
            pe: world.me(),
            process: world.process().0,
            label: label.clone(),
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

/// What is common to the waits on one line of a report.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Heading {
    pub(super) kind: Kind,
    pub(super) headline: String,
    /// The lines that follow the examples.
    pub(super) remarks: Vec<String>,
}

/// The waits that have one [`Heading`].
#[derive(Clone, Default, Serialize, Deserialize)]
struct Line {
    chares: u64,
    waits: u64,
    /// The examples are the chares that are furthest behind, and of those the ones with the lowest indices.
    examples: Vec<Example>,
}

impl Line {
    fn merge(&mut self, chares: u64, waits: u64, examples: impl IntoIterator<Item = Example>) {
        self.chares += chares;
        self.waits += waits;
        self.examples.extend(examples);
        self.examples
            .sort_by(|a, b| (&a.progress, a.index, a.pe).cmp(&(&b.progress, b.index, b.pe)));
        self.examples.truncate(EXAMPLES);
    }
}

/// All that waits on some PEs.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct StallReport {
    lines: BTreeMap<Heading, Line>,
    pub(super) suspects: Suspects,
    /// The first PE whose collectives wait for insertions.
    blocked: Option<PeId>,
    /// For each sender and receiver whose counts do not agree so far, what each has counted.
    traffic: BTreeMap<(PeId, PeId), (u64, u64)>,
}

impl StallReport {
    /// Adds all the waits of one chare on this PE.
    pub(super) fn note(&mut self, waits: &[Wait], world: &World) {
        let mut alike = BTreeMap::new();
        for wait in waits {
            let headline = format!("{}: {}", wait.site.method, wait.predicate);
            alike.entry((wait.kind, headline)).or_insert((wait, 0)).1 += 1;
        }
        for ((kind, headline), (first, count)) in alike {
            self.note_under(Heading { kind, headline, remarks: Vec::new() }, first, count, world);
        }
    }

    /// Adds one chare on this PE to a line. It has `count` waits like `first`.
    pub(super) fn note_under(&mut self, heading: Heading, first: &Wait, count: u64, world: &World) {
        let line = self.lines.entry(heading).or_default();
        let is_before =
            |last: &Example| (&first.progress, first.site.index) < (&last.progress, last.index);
        let is_shown = line.examples.get(EXAMPLES - 1).is_none_or(is_before);
        line.merge(1, count, is_shown.then(|| Example::new(first, world)));
    }

    /// Compares a post or a `when` on this PE with the messages that have been noted.
    pub(super) fn note_near_miss(&mut self, wait: &Wait, world: &World) {
        if matches!(wait.kind, Kind::Post | Kind::When) {
            self.compare(&Example::new(wait, world));
        }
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
        let messages = self.lines.iter_mut().take_while(|(it, _)| it.kind.is_message());
        messages
            .flat_map(|(_, line)| &mut line.examples)
            .for_each(|example| example.compare(offer));
    }

    pub(crate) fn merge(&mut self, other: Self) {
        other.traffic.into_iter().for_each(|(pair, counts)| self.count(pair, counts));
        other.blocked.into_iter().for_each(|pe| self.note_blocked(pe));
        for (heading, line) in other.lines {
            self.lines.entry(heading).or_default().merge(line.chares, line.waits, line.examples);
        }
        self.suspects.merge(other.suspects);
    }

    /// Completes the report of all PEs.
    pub(crate) fn finish(mut self) -> Self {
        let explained = Vec::from_iter(self.lines.keys().filter_map(|it| match it.kind {
            Kind::Missing { from: Collective::Section(entry), .. } => {
                Some(Kind::SectionContributor(entry))
            }
            _ => None,
        }));
        self.lines.retain(|it, _| !explained.contains(&it.kind));
        let offers = self.lines.iter().filter(|(it, _)| matches!(it.kind, Kind::Post | Kind::When));
        let offers: Vec<_> = offers.flat_map(|(_, line)| line.examples.clone()).collect();
        offers.iter().for_each(|offer| self.compare(offer));
        self
    }

    /// Whether a message waits.
    pub(super) fn has_unmatched(&self) -> bool {
        self.lines.keys().next().is_some_and(|it| it.kind.is_message())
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
        for (Heading { kind, headline, remarks }, Line { chares, waits, examples }) in
            self.lines.iter().take(LINES_SHOWN)
        {
            write!(f, "\n  {chares} x {headline}")?;
            if waits != chares {
                let things = match kind {
                    _ if kind.is_message() => "messages",
                    Kind::Post => "buffers",
                    _ => "waits",
                };
                write!(f, " ({waits} {things} in all)")?;
            }
            let shown = Vec::from_iter(examples.iter().map(Example::to_string));
            let more = if *chares > shown.len() as u64 { ", ..." } else { "" };
            write!(f, ": {}{more}", shown.join(", "))?;
            if let Some((_, hint)) =
                examples.iter().filter_map(|example| example.hint.as_ref()).min()
            {
                write!(f, "\n      near miss: {hint}")?;
            }
            remarks.iter().try_for_each(|remark| write!(f, "\n      {remark}"))?;
        }
        if self.lines.len() > LINES_SHOWN {
            write!(f, "\n  and {} more such lines", self.lines.len() - LINES_SHOWN)?;
        }
        self.blocked.map_or(Ok(()), |pe| {
            write!(f, "\n  {pe} has insertions or collectives that have not finished")
        })
    }
}
