//! Finds the waits of a saved [`Outline`] in that of a changed program.
//!
//! A wait is paired with the one that has its name. *Twins*, which share a name, are told apart by the text of their
//! conditions and reference numbers, and failing that by their order, if no twin has been added, removed or moved. The
//! text of a wait's own code never makes a pair, since it may be edited. It only breaks one, by turning up at another wait.
//!
//! A pair also needs the constructs around it to hold the same waits as they did, but for those that have come or gone.
//! Otherwise the turns of a loop or the branches of an `overlap` would skip a wait, or reach it twice.

use std::hash::Hash;

use rustc_hash::{FxHashMap, FxHashSet};

use super::outline::{Awaited, ConstructName, NamedWait, Outline};

/// Why a saved wait has no counterpart. "It" is the wait.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub(super) enum Unpaired {
    #[error("the chare no longer has that SDAG entry")]
    NoEntry,
    #[error("the entry no longer has that wait")]
    Gone,
    #[error("that wait is now at `{0}`")]
    Moved(String),
    #[error("that wait is ambiguous: the entry has or had several like it, and they have changed")]
    Ambiguous,
    #[error("the `{0}` around it has been split, or joined with another")]
    Regrouped(String),
    #[error("the `overlap` around it has a new branch, which would never reach `{0}`")]
    NewBranch(String),
}

/// Where the triggers and the SDAG entries of a saved outline are in the new one, by their old places.
pub(super) struct Places {
    pub(super) triggers: Vec<Option<u32>>,
    pub(super) entries: Vec<Option<u32>>,
}

impl Places {
    /// `new_id` gives an entry's number in the new program, by its number in the saved one.
    pub(super) fn new(old: &Outline, new: &Outline, new_id: impl Fn(u32) -> Option<u32>) -> Self {
        let [triggers, entries] = [(&old.triggers, &new.triggers), (&old.entries, &new.entries)]
            .map(|(old, new)| {
                let place = |id| new.iter().position(|it| it.id == id).map(|it| it as u32);
                old.iter().map(|it| new_id(it.id).and_then(place)).collect()
            });
        Self { triggers, entries }
    }
}

/// A wait's name within its entry, with the triggers numbered as in the new outline.
#[derive(PartialEq, Eq, Hash)]
struct Name {
    around: Vec<ConstructName>,
    arms: Vec<Vec<Awaited>>,
}

/// A wait of the saved or the new version of an entry.
struct Candidate<'a> {
    /// The wait's place in its outline.
    place: usize,
    wait: &'a NamedWait,
    name: Name,
}

/// The waits of one entry, in order.
fn candidates(outline: &Outline, entry: u32, renumber: impl Fn(u32) -> u32) -> Vec<Candidate<'_>> {
    let awaited = |all: &Vec<Awaited>| {
        all.iter().map(|&it| Awaited { trigger: renumber(it.trigger), ..it }).collect()
    };
    let construct = |construct: &ConstructName| match construct {
        ConstructName::When(all) => ConstructName::When(awaited(all)),
        other => other.clone(),
    };
    let candidate = |(place, wait)| {
        let around = outline.around(wait).map(construct).collect();
        Candidate {
            place,
            wait,
            name: Name { around, arms: wait.arms.iter().map(awaited).collect() },
        }
    };
    outline.waits.iter().enumerate().filter(|(_, it)| it.entry == entry).map(candidate).collect()
}

/// For each wait of `old`, the place of its counterpart among those of `new`.
pub(super) fn pair(old: &Outline, new: &Outline, places: &Places) -> Vec<Result<usize, Unpaired>> {
    let mut pairs = vec![Err(Unpaired::NoEntry); old.waits.len()];
    // A trigger that is gone gets a number that no other has.
    let renumber =
        |old: u32| places.triggers[old as usize].unwrap_or(new.triggers.len() as u32 + old);
    for (old_entry, &new_entry) in (0..).zip(&places.entries) {
        let Some(new_entry) = new_entry else { continue };
        let (olds, news) =
            (candidates(old, old_entry, renumber), candidates(new, new_entry, |it| it));
        let found = by_name(&olds, &news);
        for (candidate, &counterpart) in olds.iter().zip(&found) {
            pairs[candidate.place] = counterpart.map(|it| news[it].place).ok_or_else(|| {
                let is_taken = |place| found.contains(&Some(place));
                why_unpaired(candidate, &news, is_taken, new)
            });
        }
    }
    check_constructs(old, new, &pairs)
}

fn why_unpaired(
    old: &Candidate<'_>,
    news: &[Candidate<'_>],
    is_taken: impl Fn(usize) -> bool,
    new: &Outline,
) -> Unpaired {
    let mut free = news.iter().enumerate().filter(|&(place, _)| !is_taken(place)).map(|(_, it)| it);
    if free.clone().any(|it| it.name == old.name) {
        return Unpaired::Ambiguous;
    }
    let elsewhere = free.find(|it| it.name.arms == old.name.arms);
    elsewhere.map_or(Unpaired::Gone, |it| Unpaired::Moved(new.path(it.wait)))
}

/// For each saved wait of an entry, the place of its counterpart in `news`.
fn by_name(olds: &[Candidate<'_>], news: &[Candidate<'_>]) -> Vec<Option<usize>> {
    let by_heads = in_order([olds, news].map(|all| all.iter().map(|it| (&it.name, it.wait.heads))));
    let by_order = in_order([olds, news].map(|all| all.iter().map(|it| &it.name)));
    let is_reordered =
        |&place: &usize| by_heads[place].is_some() && by_heads[place] != by_order[place];
    let reordered =
        FxHashSet::from_iter((0..olds.len()).filter(is_reordered).map(|it| &olds[it].name));
    let found = Vec::from_iter(olds.iter().enumerate().map(|(place, old)| {
        by_heads[place].or(by_order[place].filter(|_| !reordered.contains(&old.name)))
    }));

    let kept_code =
        FxHashSet::from_iter(olds.iter().zip(&found).filter_map(|(old, &found)| {
            found.filter(|&place| news[place].wait.body == old.wait.body)
        }));
    let is_elsewhere = |old: &Candidate<'_>| {
        let has_its_code =
            |it: &Candidate<'_>| it.wait.body == old.wait.body && it.name.arms == old.name.arms;
        news.iter().enumerate().any(|(place, it)| has_its_code(it) && !kept_code.contains(&place))
    };
    let confirm = |(old, found): (_, Option<usize>)| {
        found.filter(|place| kept_code.contains(place) || !is_elsewhere(old))
    };
    olds.iter().zip(found).map(confirm).collect()
}

/// For each old key, the place of the new one that is equal to it. Keys that repeat are paired in order, if there are as
/// many as there were, and each still comes after the same others.
fn in_order<K: Eq + Hash>([olds, news]: [impl Iterator<Item = K>; 2]) -> Vec<Option<usize>> {
    let mut groups = FxHashMap::<K, [Vec<usize>; 2]>::default();
    let mut pairs = Vec::new();
    for (place, key) in olds.enumerate() {
        groups.entry(key).or_default()[0].push(place);
        pairs.push(None);
    }
    news.enumerate().for_each(|(place, key)| groups.entry(key).or_default()[1].push(place));
    groups.retain(|_, [olds, news]| olds.len() == news.len());
    for [olds, news] in groups.values() {
        olds.iter().zip(news).for_each(|(&old, &new)| pairs[old] = Some(new));
    }
    let has_moved = |&old: &usize| {
        let crosses = |(other, new): (usize, &Option<usize>)| (other < old) != (*new < pairs[old]);
        pairs.iter().enumerate().filter(|(_, new)| new.is_some()).any(crosses)
    };
    let twins = groups.values().map(|[olds, _]| olds).filter(|olds| olds.len() > 1);
    let moved = Vec::from_iter(twins.filter(|olds| olds.iter().any(has_moved)).flatten());
    moved.into_iter().for_each(|&old| pairs[old] = None);
    pairs
}

/// Breaks the pairs whose enclosing constructs do not correspond one to one.
fn check_constructs(
    old: &Outline,
    new: &Outline,
    pairs: &[Result<usize, Unpaired>],
) -> Vec<Result<usize, Unpaired>> {
    // The counterparts of each old construct, and those of each new one.
    let [mut forth, mut back] =
        [old, new].map(|it| vec![FxHashSet::default(); it.constructs.len()]);
    for (wait, pair) in old.waits.iter().zip(pairs) {
        let Ok(place) = *pair else { continue };
        for (&before, &now) in wait.within.iter().zip(&new.waits[place].within) {
            forth[before as usize].insert(now);
            back[now as usize].insert(before);
        }
    }
    let check = |wait: &NamedWait, place: usize| {
        let constructs = wait.within.iter().zip(&new.waits[place].within).zip(old.around(wait));
        for (depth, ((&before, &now), name)) in constructs.enumerate() {
            // An `if` has no state: it has been decided, and is left at its end.
            let has_state = !matches!(name, ConstructName::If | ConstructName::Else);
            if has_state && (forth[before as usize].len(), back[now as usize].len()) != (1, 1) {
                return Err(Unpaired::Regrouped(old.show(name)));
            }
            let is_in_new_branch = |it: &&NamedWait| {
                it.within.get(depth) == Some(&now) && back[it.within[depth + 1] as usize].is_empty()
            };
            if *name == ConstructName::Overlap
                && let Some(unreached) = new.waits.iter().find(is_in_new_branch)
            {
                return Err(Unpaired::NewBranch(new.path(unreached)));
            }
        }
        Ok(place)
    };
    old.waits.iter().zip(pairs).map(|(wait, pair)| check(wait, pair.clone()?)).collect()
}

#[cfg(test)]
mod tests;
