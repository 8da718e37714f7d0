//! The list of what waits in a job: alike waits on one line, with a few examples and a near miss.

use std::collections::BTreeMap;
use std::fmt;

use charmeuse_net::PeId;
use serde::{Deserialize, Serialize};

use super::cause::Suspects;
use super::collectives::Collective;
use super::wait::{Kind, Label, Progress, Wait, turns_done};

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
    /// How far the `forall` has come that the chare waits in.
    turns: Option<String>,
    near_miss: Option<NearMiss>,
}

/// A post that has the number of a message's tag, in another scope. The nearest is the least.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct NearMiss {
    /// The two tags are private to two chares of one type, which may well use the same numbers.
    is_between_peers: bool,
    distance: u8,
    text: String,
}

impl fmt::Display for Example {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { chare, pe, label, progress, turns, .. } = self;
        match label {
            Label::OnUnknownPe => write!(f, "{chare}"),
            _ => write!(f, "{chare} on {pe}{label}{progress}"),
        }?;
        turns.iter().try_for_each(|turns| write!(f, " ({turns})"))
    }
}

impl Example {
    fn new(Wait { site, label, progress, turn, .. }: &Wait, world: &World) -> Self {
        Self {
            progress: progress.clone(),
            index: site.index,
            chare: site.chare(),
            pe: world.me(),
            process: world.process().0,
            label: label.clone(),
            turns: turn.map(turns_done),
            near_miss: None,
        }
    }

    fn chare_type(&self) -> Option<&str> {
        self.chare.split('[').next()
    }

    /// Notes `post` if this message's tag differs from it only in its scope.
    fn compare(&mut self, post: &Self) {
        let (Label::Tag(own), Label::Tag(theirs)) = (&self.label, &post.label) else { return };
        if own.bits() != theirs.bits() {
            return;
        }
        let (distance, advice) = if (&self.chare, self.pe) == (&post.chare, post.pe) {
            (0, "give both the same scope, such as `Tag::pe`")
        } else if self.pe == post.pe {
            (1, "chares of one PE share a tag made by `Tag::pe`")
        } else if self.process == post.process {
            (2, "a post on another PE needs `Tag::node`, and on this one `Tag::pe`")
        } else {
            (3, "no tag reaches another process, and on this PE it would need `Tag::pe`")
        };
        let miss = NearMiss {
            is_between_peers: own.is_private()
                && theirs.is_private()
                && self.chare_type() == post.chare_type(),
            distance,
            text: format!("the same number is posted in another scope, by {post}; {advice}"),
        };
        if self.near_miss.as_ref().is_none_or(|nearest| miss < *nearest) {
            self.near_miss = Some(miss);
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
            let headline = match wait.kind {
                Kind::AtSync => format!("chare {}: {}", wait.site.method.chare, wait.predicate),
                _ => format!("{}: {}", wait.site.method, wait.predicate),
            };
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

    /// Compares a post on this PE with the messages that have been noted.
    pub(super) fn note_near_miss(&mut self, wait: &Wait, world: &World) {
        if wait.kind == Kind::Post {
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

    fn compare(&mut self, post: &Example) {
        let messages = self.lines.iter_mut().take_while(|(it, _)| it.kind.is_message());
        messages.flat_map(|(_, line)| &mut line.examples).for_each(|example| example.compare(post));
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
        let posts = self.lines.iter().filter(|(it, _)| it.kind == Kind::Post);
        let posts = Vec::from_iter(posts.map(|(_, line)| line.clone()));
        posts.iter().flat_map(|line| &line.examples).for_each(|post| self.compare(post));
        // Where several chares of a type have posts, each is taken to wait for a message of its own.
        for example in self.lines.values_mut().flat_map(|line| &mut line.examples) {
            let of_peers =
                posts.iter().filter(|line| line.examples[0].chare_type() == example.chare_type());
            if of_peers.map(|line| line.chares).sum::<u64>() > 1 {
                example.near_miss.take_if(|it| it.is_between_peers);
            }
        }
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
                write!(f, " ({waits} {} in all)", kind.plural())?;
            }
            let shown = Vec::from_iter(examples.iter().map(Example::to_string));
            let more = if *chares > shown.len() as u64 { ", ..." } else { "" };
            write!(f, ": {}{more}", shown.join(", "))?;
            if let Some(NearMiss { text, .. }) =
                examples.iter().filter_map(|example| example.near_miss.as_ref()).min()
            {
                write!(f, "\n      near miss: {text}")?;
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
