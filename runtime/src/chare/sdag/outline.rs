//! [`Outline`]: the waits of a chare's SDAG, as a checkpoint names them.
//!
//! A wait's name is its entry, the constructs that enclose it and its triggers. Checkpoints hold these types, so they
//! must stay as they are.

use serde::{Deserialize, Serialize};

use super::script::{Arm, Script, Step};
use super::wait::{Construct, Wait};
use crate::scheduler::MethodInfo;

/// What the numbers in the saved SDAG state of one type of chare stand for. Each list is in the order of its script.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Outline {
    pub(super) triggers: Vec<NamedEntry>,
    pub(super) entries: Vec<NamedEntry>,
    /// Each construct, with the number of its loop variable if it declares one.
    pub(super) constructs: Vec<(ConstructName, Option<u32>)>,
    pub(super) waits: Vec<NamedWait>,
}

/// A trigger or an SDAG entry.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct NamedEntry {
    /// Its number among all the entries of the program.
    pub(super) id: u32,
    pub(super) name: String,
}

/// One trigger of a `when`.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Awaited {
    /// The trigger's place in [`Outline::triggers`].
    pub(super) trigger: u32,
    pub(super) has_refnum: bool,
}

/// What a [`Construct`] adds to the names of the waits within it.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) enum ConstructName {
    When(Vec<Awaited>),
    If,
    Else,
    Loop,
    For(String),
    Forall(String),
    Overlap,
    Branch,
}

/// A [`Wait`], which explains the fields that it also has.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct NamedWait {
    /// The place of the wait's entry in [`Outline::entries`].
    pub(super) entry: u32,
    pub(super) step: u32,
    pub(super) within: Vec<u32>,
    /// The triggers of a `when`, or those of each arm of a `case`.
    pub(super) arms: Vec<Vec<Awaited>>,
    pub(super) heads: u32,
    pub(super) body: u32,
}

impl Outline {
    /// The outline of a script. `id_of` gives an entry's number in the program.
    pub(crate) fn of(script: &Script, id_of: impl Fn(&MethodInfo) -> u32) -> Self {
        let named = |info: &MethodInfo| NamedEntry { id: id_of(info), name: info.name.into() };
        let arms = |step: u32| match script.steps[step as usize] {
            Step::Case(arms) => arms,
            _ => unreachable!("a wait is a `Case`"),
        };
        let awaited = |arm: &Arm| {
            let wanted = arm.wanted.iter();
            wanted
                .map(|it| Awaited { trigger: it.trigger, has_refnum: it.refnum.is_some() })
                .collect()
        };
        let construct = |construct: &Construct| match *construct {
            Construct::When { step, arm } => (ConstructName::When(awaited(&arms(step)[arm])), None),
            Construct::If => (ConstructName::If, None),
            Construct::Else => (ConstructName::Else, None),
            Construct::Loop => (ConstructName::Loop, None),
            Construct::For { variable, number } => {
                (ConstructName::For(variable.into()), Some(number))
            }
            Construct::Forall { index, .. } => (ConstructName::Forall(index.into()), None),
            Construct::Overlap { .. } => (ConstructName::Overlap, None),
            Construct::Branch => (ConstructName::Branch, None),
        };
        let wait = |&Wait { step, within, heads, body, .. }: &Wait| NamedWait {
            entry: script.entries.partition_point(|&(_, first)| first <= step) as u32 - 1,
            step,
            within: within.into(),
            arms: arms(step).iter().map(awaited).collect(),
            heads,
            body,
        };
        Self {
            triggers: script.triggers.iter().copied().map(named).collect(),
            entries: script.entries.iter().map(|&(info, _)| named(info)).collect(),
            constructs: script.constructs.iter().map(construct).collect(),
            waits: script.waits.iter().map(wait).collect(),
        }
    }

    /// The names of the constructs around a wait, from the outermost inwards.
    pub(super) fn around(&self, wait: &NamedWait) -> impl Iterator<Item = &ConstructName> {
        wait.within.iter().map(|&place| &self.constructs[place as usize].0)
    }

    /// A wait's name within its entry, as in `for step > overlap > when edge[]`.
    pub(super) fn path(&self, wait: &NamedWait) -> String {
        let whens = Vec::from_iter(wait.arms.iter().map(|arm| self.show_when(arm)));
        let own = match &whens[..] {
            [when] => when.clone(),
            _ => format!("case {{ {} }}", whens.join("; ")),
        };
        let around = self.around(wait).filter(|it| **it != ConstructName::Branch);
        Vec::from_iter(around.map(|it| self.show(it)).chain([own])).join(" > ")
    }

    pub(super) fn show(&self, construct: &ConstructName) -> String {
        match construct {
            ConstructName::When(awaited) => self.show_when(awaited),
            ConstructName::If => "if".into(),
            ConstructName::Else => "else".into(),
            ConstructName::Loop => "while".into(),
            ConstructName::For(variable) => format!("for {variable}"),
            ConstructName::Forall(index) => format!("forall {index}"),
            ConstructName::Overlap | ConstructName::Branch => "overlap".into(),
        }
    }

    fn show_when(&self, awaited: &[Awaited]) -> String {
        let show = |&Awaited { trigger, has_refnum }: &Awaited| {
            self.triggers[trigger as usize].name.clone() + if has_refnum { "[]" } else { "" }
        };
        format!("when {}", Vec::from_iter(awaited.iter().map(show)).join(", "))
    }
}
