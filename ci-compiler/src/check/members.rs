//! Lists a chare's entries, the inherited ones first, and gives each its Rust name.
//!
//! The first entry of a name keeps it, and the later ones get a suffix from their types. So adding
//! an overload, a constructor or a derived chare renames nothing.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::rc::Rc;

use proc_macro2::Ident;
use quote::format_ident;

use super::Checker;
use super::claims::{self, Claims};
use super::lineage::Lineage;
use super::program::ItemId;
use super::signature::{self, Overloads, Signature};
use crate::diagnostic::Diagnostic;
use crate::names;
use crate::syntax::tree::{Chare, Entry, Transfer};

/// Flattening multiplies entries by chares, so the product is bounded.
const MAX_INHERITED: usize = 200_000;

#[derive(Clone)]
pub struct Member<'a> {
    pub entry: &'a Entry,
    pub declarer: ItemId,
    pub name: Ident,
    /// Its name in reports, which is unique in its chare: `recv`, or `recv(int)` for an overload.
    pub label: String,
    /// The ancestors that have the entry too, each with its label there.
    pub bases: Vec<(ItemId, String)>,
}

#[derive(Default)]
pub struct Members<'a> {
    pub entries: Vec<Member<'a>>,
    /// The names of the trait's and the proxy's methods.
    pub claims: Claims,
    /// The places of the entry templates, by their names.
    pub templates: BTreeMap<&'a str, Vec<usize>>,
}

/// The lists that have been made, since a base's is needed for each chare derived from it.
#[derive(Default)]
pub struct MemberLists<'a> {
    by_chare: HashMap<ItemId, Rc<Members<'a>>>,
    inherited: usize,
}

impl<'a> Checker<'a> {
    pub(super) fn members(&mut self, item: ItemId, chare: &'a Chare) -> Rc<Members<'a>> {
        if let Some(known) = self.member_lists.by_chare.get(&item) {
            return known.clone();
        }
        let lineage = self.lineage(item, chare);
        let mut candidates = self.inherited(chare, &lineage);
        candidates.extend(
            self.distinct(chare.entries.iter().filter(|it| !chare.is_constructor(it)))
                .into_iter()
                .map(|entry| Member {
                    entry,
                    declarer: item,
                    name: names::entry(&entry.name.text),
                    label: entry.name.text.clone(),
                    bases: Vec::new(),
                }),
        );
        let merged = self.merge(candidates, &lineage);
        let members = Rc::new(self.name_all(merged));
        self.member_lists.by_chare.insert(item, members.clone());
        members
    }

    fn inherited(&mut self, chare: &Chare, lineage: &Lineage<'a>) -> Vec<Member<'a>> {
        let mut inherited = Vec::new();
        for parent in lineage.parents.iter().filter_map(|&parent| lineage.get(parent)) {
            let members = self.members(parent.item, parent.chare);
            let count = &mut self.member_lists.inherited;
            *count += members.entries.len();
            if *count > MAX_INHERITED {
                let message =
                    format!("the chares inherit more than {MAX_INHERITED} entries in all");
                self.diagnostics.push(Diagnostic::error(chare.name.span, message));
                break;
            }
            let known = members.entries.iter().filter(|it| lineage.get(it.declarer).is_some());
            inherited.extend(known.cloned().map(|mut member| {
                member.bases.push((parent.item, member.label.clone()));
                member
            }));
        }
        inherited
    }

    /// Leaves out each declaration that repeats another, as Charm++ lets it.
    pub(super) fn distinct(&mut self, entries: impl Iterator<Item = &'a Entry>) -> Vec<&'a Entry> {
        let mut counts = HashMap::<_, usize>::new();
        let mut entries: Vec<_> =
            entries.inspect(|it| *counts.entry(&it.name.text).or_default() += 1).collect();
        let mut firsts = HashMap::new();
        entries.retain(|&entry @ Entry { name, .. }| {
            if counts[&name.text] == 1 {
                return true;
            }
            let key = (&name.text, signature::spelling(&entry.parameters));
            let first: &Entry = firsts.entry(key).or_insert(entry);
            if std::ptr::eq(first, entry) {
                return true;
            }
            let message = format!("`{}` is declared twice with these parameters", name.text);
            let diagnostic = match entry.body {
                Some(_) => Diagnostic::error(name.span, message),
                None => Diagnostic::warning(name.span, message).help("this one is ignored"),
            };
            self.diagnostics.push(diagnostic.related(first.name.span, "the first is here"));
            false
        });
        entries
    }

    /// The signature of a member, as the chare of `lineage` has it.
    pub(super) fn signature_of(&mut self, member: &Member<'a>, lineage: &Lineage<'a>) -> Signature {
        let (scope, _) = self.entry_scope(member, lineage);
        self.within(&scope, |this| this.signature(&member.entry.parameters))
    }

    /// Makes one member of an entry and those that override it, or bring it in a second time.
    fn merge(&mut self, candidates: Vec<Member<'a>>, lineage: &Lineage<'a>) -> Vec<Member<'a>> {
        if lineage.parents.is_empty() {
            return candidates;
        }
        let (mut merged, mut overloads) = (Vec::<Member>::new(), Overloads::default());
        for member in candidates {
            let entry = member.entry;
            let (signature, spelling) =
                (self.signature_of(&member, lineage), signature::spelling(&entry.parameters));
            let found = overloads.get(&entry.name.text, signature.clone(), &spelling);
            // Two entries of one chare are two, however alike Rust finds their types.
            let is_same = |other: &Member| {
                other.declarer != member.declarer || std::ptr::eq(other.entry, entry)
            };
            let Some(earlier) = found.filter(|&it| is_same(&merged[it])).map(|it| &mut merged[it])
            else {
                overloads.insert(&entry.name.text, signature, spelling, merged.len());
                merged.push(member);
                continue;
            };
            let is_own = member.declarer == lineage.members[0].item;
            if is_own || member.bases.iter().any(|(base, _)| *base == earlier.declarer) {
                if !is_called_alike(earlier.entry, entry) {
                    self.diagnostics.push(unlike(earlier.entry, entry));
                    earlier.bases.clear();
                }
                (earlier.entry, earlier.declarer) = (entry, member.declarer);
            }
            let new: Vec<_> =
                member.bases.into_iter().filter(|it| !earlier.bases.contains(it)).collect();
            earlier.bases.extend(new);
        }
        merged
    }

    fn name_all(&mut self, mut entries: Vec<Member<'a>>) -> Members<'a> {
        let (mut claims, mut labels) = (Claims::default(), HashSet::new());
        let mut order = Vec::new();
        for (place, member) in entries.iter_mut().enumerate() {
            let Entry { name, parameters, .. } = member.entry;
            let is_overload = !labels.insert(member.label.clone());
            if is_overload {
                let suffix = names::suffix(&signature::words(parameters));
                member.name = format_ident!("{}{suffix}", names::function(&name.text));
                member.label = format!("{}({})", name.text, signature::spelling(parameters));
            }
            // What a base has named stays so. Next comes a name that is spelt as Rust spells it.
            order.push((member.bases.is_empty(), is_overload, member.name != name.text, place));
        }
        order.sort_unstable();
        for (.., place) in order {
            let Member { entry, name, .. } = &mut entries[place];
            let is_posted = entry.parameters.iter().any(|it| it.transfer == Transfer::Posted);
            let given = claims.claim_with(name, "_", |name| {
                let post_entry = is_posted.then(|| names::post_entry(name));
                [name.clone()].into_iter().chain(post_entry).collect()
            });
            self.diagnostics.extend(claims::renamed(&entry.name, name, &given));
            *name = given;
        }
        let mut templates = BTreeMap::<_, Vec<_>>::new();
        for (place, Member { entry, .. }) in
            entries.iter().enumerate().filter(|(_, it)| !it.entry.generics.is_empty())
        {
            templates.entry(entry.name.text.as_str()).or_default().push(place);
        }
        Members { entries, claims, templates }
    }
}

/// Whether a message for one of two entries with the same signature would do for the other.
fn is_called_alike(base: &Entry, derived: &Entry) -> bool {
    let manner = |entry: &'_ Entry| {
        let has =
            |names: &[&str]| entry.attributes.iter().any(|it| names.contains(&&*it.name.text));
        let transfers: Vec<_> =
            entry.parameters.iter().map(|it| (it.transfer, it.memory)).collect();
        (transfers, has(&["sync", "iget"]), has(&["local"]))
    };
    manner(base) == manner(derived)
}

fn unlike(base: &Entry, derived: &Entry) -> Diagnostic {
    Diagnostic::warning(derived.name.span, "a base's proxy cannot call this entry")
        .related(base.name.span, "it overrides this one")
        .help(
            "make the two agree on `[sync]`, `[local]`, `nocopy`, `nocopypost` and `nocopydevice`",
        )
}
