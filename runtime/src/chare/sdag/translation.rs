//! [`Translation`]: what the numbers in a chare's saved SDAG state are in the program that restarts from it.

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::branch::ScriptPosition;
use super::outline::{NamedWait, Outline};
use super::pairing::{Places, Unpaired, pair};
use super::script::Script;
use super::trigger::Key;
use super::wait::{Construct, Wait};
use crate::encoding::PackError;
use crate::encoding::schema::ScopeVariants;

/// Why a chare's saved SDAG state cannot go on in this program.
#[derive(Debug, thiserror::Error)]
pub(super) enum Refusal {
    #[error("{wait}, and {cause}")]
    Unpaired { wait: String, cause: Unpaired },
    #[error(
        "{wait}, and the code after that now uses the variable `{variable}`, which was not saved as nothing needed it"
    )]
    Unsaved { wait: String, variable: &'static str },
    #[error("a message waits for `{0}`, which is no longer a trigger")]
    NoTrigger(String),
    #[error("a call waits for `{0}`, which is no longer an SDAG entry")]
    NoEntry(String),
    #[error("it does not fit its own outline")]
    Corrupt,
}

impl From<Refusal> for PackError {
    fn from(refusal: Refusal) -> Self {
        refusal.to_string().into()
    }
}

/// What a chare's SDAG state refers to. A checkpoint has this ahead of the state, so that a wait which is gone is reported
/// as that, and not as a variable that cannot be read.
#[derive(Serialize, Deserialize)]
pub(super) struct References {
    /// The steps at which branches wait.
    steps: Vec<u32>,
    /// The numbers of the buffered messages' triggers, and of the signals.
    triggers: Vec<u32>,
}

impl References {
    pub(super) fn new(
        steps: &mut dyn Iterator<Item = u32>,
        keys: &mut dyn Iterator<Item = Key>,
    ) -> Self {
        let distinct = |mut all: Vec<u32>| {
            all.sort_unstable();
            all.dedup();
            all
        };
        Self {
            steps: distinct(steps.collect()),
            triggers: distinct(keys.map(|it| it.trigger).collect()),
        }
    }
}

/// Maps the saved SDAG state of one type of chare to this program's script.
pub(crate) struct Translation {
    old: Outline,
    /// This is `None` if the chare no longer has SDAG. No wait is paired then.
    script: Option<&'static Script>,
    places: Places,
    /// By its step, the place of each saved wait in the old outline, and its counterpart's in the script.
    waits: FxHashMap<u32, (usize, Result<usize, Unpaired>)>,
    /// The new number of each variant of the chare's `HasSdag::Scope`, by its old one.
    pub(super) scope_variants: ScopeVariants,
}

impl Translation {
    /// The translation from `old` to `new`, which is the outline of `script`. `new_id` gives an entry's number in this
    /// program, by its number in the saved one.
    pub(crate) fn new(
        [old, new]: [&Outline; 2],
        script: Option<&'static Script>,
        new_id: impl Fn(u32) -> Option<u32>,
    ) -> Self {
        let places = Places::new(old, new, new_id);
        let pairs = pair(old, new, &places);
        let scope_variants = scope_variants([old, new], &places, &pairs).into();
        let waits = old.waits.iter().map(|it| it.step).zip(pairs.into_iter().enumerate()).collect();
        Self { old: old.clone(), script, places, waits, scope_variants }
    }

    /// Fails unless all that a saved state refers to is in this program.
    pub(super) fn check(&self, References { steps, triggers }: &References) -> Result<(), Refusal> {
        steps.iter().try_for_each(|&step| self.wait(step).map(drop))?;
        triggers.iter().try_for_each(|&number| self.trigger(number).map(drop))
    }

    /// The saved wait at a step, and its counterpart with that one's script.
    fn wait(&self, step: u32) -> Result<(&NamedWait, &'static Wait, &'static Script), Refusal> {
        let (place, pair) = self.waits.get(&step).ok_or(Refusal::Corrupt)?;
        let old = &self.old.waits[*place];
        let new =
            pair.clone().map_err(|cause| Refusal::Unpaired { wait: self.show(old), cause })?;
        let script = self.script.expect("a wait is paired with one of a script");
        Ok((old, &script.waits[new], script))
    }

    fn show(&self, wait: &NamedWait) -> String {
        let entry = &self.old.entries[wait.entry as usize].name;
        format!("`{entry}` waits at `{}`", self.old.path(wait))
    }

    /// The new number of a trigger, or of a signal that starts an SDAG entry.
    fn trigger(&self, number: u32) -> Result<u32, Refusal> {
        let (old, places, number) = (&self.old, &self.places, number as usize);
        let Some(entry) = number.checked_sub(old.triggers.len()) else {
            return places.triggers[number]
                .ok_or_else(|| Refusal::NoTrigger(old.triggers[number].name.clone()));
        };
        let place = places.entries.get(entry).ok_or(Refusal::Corrupt)?;
        let signal =
            place.zip(self.script).map(|(place, script)| script.triggers.len() as u32 + place);
        signal.ok_or_else(|| Refusal::NoEntry(old.entries[entry].name.clone()))
    }

    pub(super) fn renumber(&self, key: &mut Key) -> Result<(), Refusal> {
        self.trigger(key.trigger).map(|number| key.trigger = number)
    }

    /// The new position of a branch that was saved at a wait, and then those of its ancestors, which wait for it to end.
    pub(super) fn positions(&self, step: u32) -> Result<Vec<ScriptPosition>, Refusal> {
        let (old, new, script) = self.wait(step)?;
        let entry = self.places.entries[old.entry as usize].expect("the entry has a paired wait");
        let joins =
            new.within.iter().rev().filter_map(|&it| match script.constructs[it as usize] {
                Construct::Forall { join, .. } | Construct::Overlap { join } => Some(join),
                _ => None,
            });
        Ok([new.step].into_iter().chain(joins).map(|step| ScriptPosition { entry, step }).collect())
    }

    /// Fails unless a branch that was saved at a wait `holds` each of the script's variables that it may use from there on.
    pub(super) fn check_variables(
        &self,
        step: u32,
        holds: &mut dyn FnMut(u32) -> bool,
    ) -> Result<(), Refusal> {
        let (old, new, script) = self.wait(step)?;
        let Some(&lost) = new.needs.iter().find(|&&variable| !holds(variable)) else {
            return Ok(());
        };
        Err(Refusal::Unsaved { wait: self.show(old), variable: script.variables[lost as usize] })
    }
}

/// Pairs the variants of the old and the new `HasSdag::Scope`, whose order that type's documentation gives.
fn scope_variants(
    [old, new]: [&Outline; 2],
    places: &Places,
    pairs: &[Result<usize, Unpaired>],
) -> FxHashMap<u32, u32> {
    let listed = |places: &[Option<u32>]| {
        Vec::from_iter((0..).zip(places).filter_map(|(old, new)| Some((old, (*new)?))))
    };
    let paired = old.waits.iter().zip(pairs).filter_map(|(wait, pair)| {
        Some(wait.within.iter().zip(&new.waits[*pair.as_ref().ok()?].within))
    });
    let loops = paired.flatten().filter_map(|(&before, &now)| {
        old.constructs[before as usize].1.zip(new.constructs[now as usize].1)
    });
    let kinds = [vec![(0, 0)], listed(&places.entries), listed(&places.triggers), loops.collect()];
    let [old_firsts, new_firsts] = [old, new].map(|it| {
        let (entries, triggers) = (it.entries.len() as u32, it.triggers.len() as u32);
        [0, 1, 1 + entries, 1 + entries + triggers]
    });
    let variants = kinds.into_iter().enumerate().flat_map(|(kind, pairs)| {
        pairs.into_iter().map(move |(old, new)| (old_firsts[kind] + old, new_firsts[kind] + new))
    });
    variants.collect()
}
