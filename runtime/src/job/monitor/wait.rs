//! What a report knows of one chare: the things that wait in it, and the collectives that wait for it.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::collectives::Collective;
use crate::chare::address::target::EntryId;
use crate::chare::object::record::{ForallTurn, SdagHistory, SdagPosition};
use crate::matching::Tag;
use crate::message::Refnum;
use crate::scheduler::{MethodInfo, Site};

/// The kinds of wait, in the order that they are shown.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) enum Kind {
    MissingElement,
    Match,
    Unclaimed,
    Post,
    When,
    /// The chare has called `at_sync`, in an entry that is not known.
    AtSync,
    Other,
    /// A member that a collective lacks. Those that wait for another collective come last.
    Missing {
        is_held_up: bool,
        from: Collective,
    },
    /// A contributor to a reduction over a section, which is shown only if no missing member is known.
    SectionContributor(EntryId),
}

impl Kind {
    pub(super) fn is_message(self) -> bool {
        self <= Self::Unclaimed
    }

    /// The word for several waits of this kind.
    pub(super) fn plural(self) -> &'static str {
        match self {
            _ if self.is_message() => "messages",
            Self::Post => "buffers",
            _ => "waits",
        }
    }
}

/// What a report shows beside a chare that waits, and what two waits must agree on to meet.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) enum Label {
    None,
    /// The chare is seen only by its contribution.
    OnUnknownPe,
    Text(String),
    Tag(Tag),
    Trigger(String, Option<Refnum>),
}

impl Label {
    /// What a message and the post or `when` for it have in common, and the number in which programs count steps.
    pub(super) fn family_and_step(&self) -> Option<(Option<&str>, Option<i64>)> {
        match self {
            Self::Tag(tag) => Some((None, Some(tag.first_field() as i64))),
            Self::Trigger(name, number) => Some((Some(name), number.map(|it| it.0))),
            _ => None,
        }
    }
}

/// Shows a label after a space, or nothing.
impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Text(text) if !text.is_empty() => write!(f, " {text}"),
            Self::Tag(tag) => write!(f, " with {tag}"),
            Self::Trigger(_, Some(Refnum(number))) => write!(f, " with reference number {number}"),
            _ => Ok(()),
        }
    }
}

/// How far an instance of an SDAG entry has come. Of two instances of one entry, the lesser is behind.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Progress {
    /// The first step and the turn of each loop around the `when`, outermost first, and then the `when`'s own step.
    order: Vec<(u32, i64)>,
    /// As in `phase = 2, step = 17`.
    pub(super) variables: String,
}

impl From<&SdagPosition> for Progress {
    fn from(SdagPosition { step, loops, .. }: &SdagPosition) -> Self {
        let turns =
            loops.iter().map(|it| (it.step, if it.descends { !it.value } else { it.value }));
        let variables =
            Vec::from_iter(loops.iter().map(|it| format!("{} = {}", it.name, it.value)));
        Self { order: turns.chain([(*step, 0)]).collect(), variables: variables.join(", ") }
    }
}

/// Shows the loop variables after a space, or nothing.
impl fmt::Display for Progress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.variables.is_empty() { Ok(()) } else { write!(f, " at {}", self.variables) }
    }
}

/// Says how far the `forall` of a turn has come.
pub(super) fn turns_done(ForallTurn { left, all, .. }: ForallTurn) -> String {
    match all {
        Some(all) => format!("{} of {all} turns done", all - left),
        None => format!("{left} of its turns left"),
    }
}

/// One thing that waits.
#[derive(Clone)]
pub(super) struct Wait {
    pub(super) site: Site,
    pub(super) kind: Kind,
    /// Says what waits for what.
    pub(super) predicate: String,
    pub(super) label: Label,
    pub(super) progress: Progress,
    pub(super) turn: Option<ForallTurn>,
    /// For a `when` of SDAG, its file and line.
    pub(super) declared: Option<&'static str>,
    /// For a message, an SDAG entry that has a `when` for it.
    pub(super) taker: Option<&'static MethodInfo>,
}

impl Wait {
    pub(super) fn new(site: Site, kind: Kind, predicate: impl Into<String>, label: Label) -> Self {
        let (progress, turn, declared, taker) = Default::default();
        Self { site, kind, predicate: predicate.into(), label, progress, turn, declared, taker }
    }

    /// Says what waits for what, and in which entry.
    pub(super) fn summary(&self) -> String {
        match self.kind {
            Kind::AtSync => self.predicate.clone(),
            _ => format!("in entry {}, {}", self.site.method.name, self.predicate),
        }
    }

    /// The name of the entry whose message a `when` wants.
    pub(super) fn trigger(&self) -> Option<&str> {
        match &self.label {
            Label::Trigger(name, _) if self.kind == Kind::When => Some(name),
            _ => None,
        }
    }
}

/// A collective that lacks a call of one chare.
pub(super) struct Absence {
    pub(super) from: Collective,
    /// As in `reduction 3 of Tile`.
    pub(super) name: String,
    /// If the chare has gone past the place for that call, says what shows this.
    pub(super) omission: Option<String>,
    /// The entry that the result is for, as in `Main::total`.
    pub(super) callback: Option<String>,
    /// What else is known of the call that is missing.
    pub(super) remarks: Vec<String>,
}

impl Absence {
    pub(super) fn new(from: Collective, name: String, omission: Option<String>) -> Self {
        Self { from, name, omission, callback: None, remarks: Vec::new() }
    }

    /// Says what the absence prevents.
    pub(super) fn effect(&self) -> String {
        let call = self.callback.as_ref().map(|it| format!(" and call `{it}`"));
        format!("{} cannot finish{}", self.name, call.unwrap_or_default())
    }
}

/// All that a report knows of one chare.
pub(super) struct ChareState {
    /// The chare, with the last method that it has run.
    pub(super) site: Site,
    pub(super) is_member: bool,
    pub(super) is_element: bool,
    /// If no `when` waits in the chare, the SDAG entries that it has run. They have all ended.
    pub(super) ended: SdagHistory,
    /// The chare's waits. The first is the one that holds it up, as far as that can be told.
    pub(super) waits: Vec<Wait>,
    pub(super) absences: Vec<Absence>,
    /// The collective whose end it waits for.
    pub(super) awaited: Option<Collective>,
    /// Says so if the chare uses `at_sync`, and no element waits in that.
    pub(super) unused_sync: Option<&'static str>,
}

impl ChareState {
    /// Whether the chare has run nothing but its constructor, which has the chare's own name.
    pub(super) fn is_uncalled(&self) -> bool {
        let MethodInfo { chare, name, .. } = self.site.method;
        self.waits.is_empty() && name.split('(').next() == Some(chare)
    }

    pub(super) fn has_ended(&self, entry: &MethodInfo) -> bool {
        self.ended.started.iter().any(|it| (it.name, it.declared) == (entry.name, entry.declared))
    }

    /// Says what the chare waits for, in words that are the same for all that wait alike.
    pub(super) fn summary(&self) -> String {
        let MethodInfo { name, declared, .. } = self.site.method;
        match self.waits.first() {
            Some(wait) => wait.summary(),
            None if self.is_uncalled() => "it has had no call since its constructor".into(),
            None if self.has_ended(self.site.method) => {
                format!("it has run its SDAG entry {name} ({declared}) to the end, and is idle")
            }
            None => format!("it is idle, and the last entry that it ran was {name} ({declared})"),
        }
    }
}
