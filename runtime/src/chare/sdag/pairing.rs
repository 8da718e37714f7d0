//! Finds the waits of a saved [`Outline`] in that of a changed program.
//!
//! A wait is paired with the one that has its name. *Twins*, which share a name, are told apart by the text of their
//! conditions and reference numbers, and failing that by their order, if no twin has been added, removed or moved. The
//! text of a wait's own code never makes a pair, since it may be edited. It only breaks one, by turning up at another wait.
//!
//! A pair also needs the constructs around it to hold the same waits as they did, but for those that have come or gone,
//! and each other wait to be on the same side of it. Otherwise the entry would skip a wait, or reach it twice.

use std::cmp::Ordering;
use std::hash::Hash;

use rustc_hash::{FxHashMap, FxHashSet};

use super::outline::{Awaited, ConstructName, NamedWait, Outline};

/// The hash of a wait that has no code. So many have it that it says nothing of which is which.
const NO_CODE: u32 = 0x811c_9dc5;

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
    #[error(
        "the `overlap` around it has a branch with only new or moved waits, which would never reach `{0}`"
    )]
    NewBranch(String),
    #[error("it has changed places with `{0}`, which would be skipped or awaited twice")]
    Crossed(String),
    #[error(
        "it, or a `when` around it, names one trigger twice, and the reference numbers or conditions that tell those apart have changed"
    )]
    Renumbered,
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

impl Name {
    /// Whether the wait, or a `when` around it, names a trigger twice and with a reference number. What was saved for those two
    /// is known only by its position.
    fn repeats_a_trigger(&self) -> bool {
        let repeats = |all: &[Awaited]| {
            let count = |trigger| all.iter().filter(|it| it.trigger == trigger).count();
            all.iter().any(|it| it.has_refnum && count(it.trigger) > 1)
        };
        let repeats_around = |it: &_| matches!(it, ConstructName::When(all) if repeats(all));
        repeats(&self.arms.concat()) || self.around.iter().any(repeats_around)
    }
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
    // A pair that is refused still shows which constructs correspond, so these are kept apart until those are checked.
    let mut refusals = vec![None; old.waits.len()];
    // A trigger that is gone gets a number that no other has.
    let renumber =
        |old: u32| places.triggers[old as usize].unwrap_or(new.triggers.len() as u32 + old);
    for (old_entry, &new_entry) in (0..).zip(&places.entries) {
        let Some(new_entry) = new_entry else { continue };
        let (olds, news) =
            (candidates(old, old_entry, renumber), candidates(new, new_entry, |it| it));
        let found = without_moved_code(&olds, &news, by_name(&olds, &news));
        let is_free = |place: &usize| !found.contains(&Some(*place));
        let free = Vec::from_iter((0..news.len()).filter(is_free).map(|it| &news[it]));
        // For each saved wait, the new ones that it may have become.
        let successors = Vec::from_iter(olds.iter().zip(&found).map(|(old, found)| match *found {
            Some(place) => vec![&news[place]],
            None => free.iter().copied().filter(|it| it.name.arms == old.name.arms).collect(),
        }));
        for (before, found) in olds.iter().zip(&found) {
            let refuse = |now: &Candidate<'_>| {
                let is_crossed = |(other, successors): &(&Candidate<'_>, &Vec<&Candidate<'_>>)| {
                    let was = order(old, before.place, other.place);
                    let has_crossed = |it: &&Candidate<'_>| order(new, now.place, it.place) != was;
                    !successors.is_empty() && successors.iter().all(has_crossed)
                };
                let crossed = olds.iter().zip(&successors).find(is_crossed);
                let is_renumbered =
                    before.wait.heads != now.wait.heads && now.name.repeats_a_trigger();
                let crossed = crossed.map(|(other, _)| Unpaired::Crossed(old.path(other.wait)));
                crossed.or(is_renumbered.then_some(Unpaired::Renumbered))
            };
            pairs[before.place] =
                found.map(|it| news[it].place).ok_or_else(|| why_unpaired(before, &free, new));
            refusals[before.place] = found.and_then(|it| refuse(&news[it]));
        }
    }
    let checked = check_constructs(old, new, &pairs).into_iter().zip(refusals);
    checked.map(|(pair, refusal)| pair.and_then(|place| refusal.map_or(Ok(place), Err))).collect()
}

/// How two waits of an entry follow each other. `None` if they are in different branches of an `overlap`, or arms of a `case`.
fn order(outline: &Outline, one: usize, other: usize) -> Option<Ordering> {
    let [first, second] = [one.min(other), one.max(other)];
    let [around_first, around_second] = [first, second].map(|it| &outline.waits[it].within);
    let shared = around_first.iter().zip(around_second).take_while(|(a, b)| a == b).count();
    let parting = [around_first, around_second]
        .map(|within| within.get(shared).map(|&it| &outline.constructs[it as usize].0));
    let is_sequence = match parting {
        [Some(ConstructName::Branch), Some(ConstructName::Branch)] => false,
        // The bodies of two statements have the second statement's own wait between them.
        [Some(ConstructName::When(_)), Some(ConstructName::When(_))] => {
            outline.waits[first..second].iter().any(|it| it.within.len() == shared)
        }
        _ => true,
    };
    is_sequence.then(|| one.cmp(&other))
}

/// Why a saved wait is none of the `free` new ones, which no other is paired with.
fn why_unpaired(old: &Candidate<'_>, free: &[&Candidate<'_>], new: &Outline) -> Unpaired {
    if free.iter().any(|it| it.name == old.name) {
        return Unpaired::Ambiguous;
    }
    let elsewhere = free.iter().find(|it| it.name.arms == old.name.arms);
    elsewhere.map_or(Unpaired::Gone, |it| Unpaired::Moved(new.path(it.wait)))
}

/// For each saved wait of an entry, the place in `news` of the one that has its name. Twins go by their heads, or else by their order.
fn by_name(olds: &[Candidate<'_>], news: &[Candidate<'_>]) -> Vec<Option<usize>> {
    let by_heads = in_order([olds, news].map(|all| all.iter().map(|it| (&it.name, it.wait.heads))));
    let by_order = in_order([olds, news].map(|all| all.iter().map(|it| &it.name)));
    let mut twins = FxHashMap::<&Name, [Vec<usize>; 2]>::default();
    for (side, all) in [olds, news].into_iter().enumerate() {
        all.iter()
            .enumerate()
            .for_each(|(place, it)| twins.entry(&it.name).or_default()[side].push(place));
    }
    let pair = |(place, old): (usize, &Candidate<'_>)| {
        let [before, now] = &twins[&old.name];
        let is_out_of_order = |(&old, &new): (&usize, _)| by_heads[old].is_some_and(|it| it != new);
        // An edit can give one twin the heads that another had. So those overrule the order only if they account for every twin.
        let is_in_doubt = before.len() == now.len()
            && before.iter().zip(now).any(is_out_of_order)
            && before.iter().any(|&it| by_heads[it].is_none());
        by_heads[place].or(by_order[place]).filter(|_| !is_in_doubt)
    };
    olds.iter().enumerate().map(pair).collect()
}

/// Breaks each pair whose code has changed, if its old code has gone to another wait for the same triggers, or its new code has come from one.
fn without_moved_code(
    olds: &[Candidate<'_>],
    news: &[Candidate<'_>],
    found: Vec<Option<usize>>,
) -> Vec<Option<usize>> {
    let pairs = found.iter().enumerate().filter_map(|(old, &new)| Some((old, new?)));
    let (olds_unchanged, news_unchanged): (FxHashSet<_>, FxHashSet<_>) =
        pairs.filter(|&(old, new)| olds[old].wait.body == news[new].wait.body).unzip();
    let is_among = |wait: &Candidate<'_>,
                    others: &[Candidate<'_>],
                    unchanged: &FxHashSet<usize>| {
        let has_its_code =
            |it: &Candidate<'_>| it.wait.body == wait.wait.body && it.name.arms == wait.name.arms;
        let mut changed = others.iter().enumerate().filter(|(place, _)| !unchanged.contains(place));
        wait.wait.body != NO_CODE && changed.any(|(_, it)| has_its_code(it))
    };
    let has_moved = |old: &Candidate<'_>, new: usize| {
        !news_unchanged.contains(&new)
            && (is_among(old, news, &news_unchanged) || is_among(&news[new], olds, &olds_unchanged))
    };
    olds.iter().zip(found).map(|(old, found)| found.filter(|&new| !has_moved(old, new))).collect()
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
