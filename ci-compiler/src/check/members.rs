//! Lists a chare's entries, the inherited ones first, and gives each its Rust name.
//!
//! The first entry of a name keeps it, and the later ones get a suffix from their types. So adding
//! an overload, a constructor or a derived chare renames nothing.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::rc::Rc;

use proc_macro2::Ident;
use quote::format_ident;

use super::Checker;
use super::hierarchy::Hierarchy;
use super::name_allocator::{self, NameAllocator};
use super::signature::{self, Overloads, Signature};
use super::symbols::SymbolId;
use crate::diagnostic::Diagnostic;
use crate::names;
use crate::syntax::ast::{Chare, Entry, Transfer};

/// Limits the total of inherited entries, because each derived chare gets a copy of every one.
const MAX_INHERITED: usize = 200_000;

/// One entry of a chare, declared by it or inherited, with its Rust name.
#[derive(Clone)]
pub struct Member<'a> {
    pub entry: &'a Entry,
    /// The chare whose declaration of the entry is in effect.
    pub declarer: SymbolId,
    pub name: Ident,
    /// The entry's name in run-time reports, unique in its chare: `recv`, or `recv(int)` for an
    /// overload.
    pub label: String,
    /// The ancestors that have the entry too, each with its label there.
    pub bases: Vec<(SymbolId, String)>,
}

/// All the entries of one chare, other than its constructors.
#[derive(Default)]
pub struct Members<'a> {
    pub entries: Vec<Member<'a>>,
    /// The method names that are taken in the chare's trait and proxy.
    pub allocator: NameAllocator,
    /// The positions in `entries` of the entry templates, by name.
    pub templates: BTreeMap<&'a str, Vec<usize>>,
}

/// A cache of each chare's [`Members`], since every derived chare needs those of its bases.
#[derive(Default)]
pub struct MemberCache<'a> {
    by_chare: HashMap<SymbolId, Rc<Members<'a>>>,
    /// How many entries all chares have inherited so far.
    inherited: usize,
}

impl<'a> Checker<'a> {
    pub(super) fn members(&mut self, symbol: SymbolId, chare: &'a Chare) -> Rc<Members<'a>> {
        if let Some(known) = self.member_cache.by_chare.get(&symbol) {
            return known.clone();
        }
        let hierarchy = self.hierarchy(symbol, chare);
        let mut candidates = self.inherited(chare, &hierarchy);
        candidates.extend(
            self.deduplicate(chare.entries.iter().filter(|it| !chare.is_constructor(it)))
                .into_iter()
                .map(|entry| Member {
                    entry,
                    declarer: symbol,
                    name: names::entry(&entry.name.text),
                    label: entry.name.text.clone(),
                    bases: Vec::new(),
                }),
        );
        let merged = self.merge(candidates, &hierarchy);
        let members = Rc::new(self.name_all(merged));
        self.member_cache.by_chare.insert(symbol, members.clone());
        members
    }

    fn inherited(&mut self, chare: &Chare, hierarchy: &Hierarchy<'a>) -> Vec<Member<'a>> {
        let mut inherited = Vec::new();
        for parent in hierarchy.parents.iter().filter_map(|&parent| hierarchy.get(parent)) {
            let members = self.members(parent.symbol, parent.chare);
            let count = &mut self.member_cache.inherited;
            *count += members.entries.len();
            if *count > MAX_INHERITED {
                let message =
                    format!("the chares inherit more than {MAX_INHERITED} entries in all");
                self.diagnostics.push(Diagnostic::error(chare.name.span, message));
                break;
            }
            let known = members.entries.iter().filter(|it| hierarchy.get(it.declarer).is_some());
            inherited.extend(known.cloned().map(|mut member| {
                member.bases.push((parent.symbol, member.label.clone()));
                member
            }));
        }
        inherited
    }

    /// Drops each declaration that repeats an earlier one, which Charm++ allows.
    pub(super) fn deduplicate(
        &mut self,
        entries: impl Iterator<Item = &'a Entry>,
    ) -> Vec<&'a Entry> {
        let mut counts = HashMap::<_, usize>::new();
        let mut entries: Vec<_> =
            entries.inspect(|it| *counts.entry(&it.name.text).or_default() += 1).collect();
        let mut firsts = HashMap::new();
        entries.retain(|&entry @ Entry { name, .. }| {
            if counts[&name.text] == 1 || entry.is_named_in_rust {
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

    /// Resolves a member's signature with the template arguments that `hierarchy` gives its
    /// declarer.
    pub(super) fn signature_of(
        &mut self,
        member: &Member<'a>,
        hierarchy: &Hierarchy<'a>,
    ) -> Signature {
        let (scope, _) = self.entry_scope(member, hierarchy);
        self.with_scope(&scope, |this| this.signature(&member.entry.parameters))
    }

    /// Merges each entry with those that override it, and with copies inherited through other
    /// bases.
    fn merge(&mut self, candidates: Vec<Member<'a>>, hierarchy: &Hierarchy<'a>) -> Vec<Member<'a>> {
        if hierarchy.parents.is_empty() {
            return candidates;
        }
        let (mut merged, mut overloads) = (Vec::<Member>::new(), Overloads::default());
        for member in candidates {
            let entry = member.entry;
            let (signature, spelling) =
                (self.signature_of(&member, hierarchy), signature::spelling(&entry.parameters));
            let found = overloads.get(&entry.name.text, signature.clone(), &spelling);
            // Overloads within one chare stay separate, even if their Rust types are equal.
            let is_same = |other: &Member| {
                other.declarer != member.declarer || std::ptr::eq(other.entry, entry)
            };
            let Some(earlier) = found.filter(|&it| is_same(&merged[it])).map(|it| &mut merged[it])
            else {
                overloads.insert(&entry.name.text, signature, spelling, merged.len());
                merged.push(member);
                continue;
            };
            let is_own = member.declarer == hierarchy.chares[0].symbol;
            if is_own || member.bases.iter().any(|(base, _)| *base == earlier.declarer) {
                if !is_called_alike(earlier.entry, entry) {
                    self.diagnostics.push(override_mismatch(earlier.entry, entry));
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
        let (mut allocator, mut labels) = (NameAllocator::default(), HashSet::new());
        let mut order = Vec::new();
        for (position, member) in entries.iter_mut().enumerate() {
            let Entry { name, parameters, .. } = member.entry;
            let is_overload = !labels.insert(member.label.clone());
            if is_overload {
                let suffix = names::suffix(&signature::words(parameters));
                member.name = format_ident!("{}{suffix}", names::function(&name.text));
                member.label = format!("{}({})", name.text, signature::spelling(parameters));
            }
            // Inherited members keep their names. Then come first declarations, and among those the
            // names that are already in Rust's style.
            order.push((member.bases.is_empty(), is_overload, member.name != name.text, position));
        }
        order.sort_unstable();
        for (.., position) in order {
            let Member { entry, name, .. } = &mut entries[position];
            let is_posted = entry.parameters.iter().any(|it| it.transfer == Transfer::Posted);
            let given = allocator.allocate_with(name, "_", |name| {
                let post_entry = is_posted.then(|| names::post_entry(name));
                [name.clone()].into_iter().chain(post_entry).collect()
            });
            self.diagnostics.extend(name_allocator::rename_warning(&entry.name, name, &given));
            *name = given;
        }
        let mut templates = BTreeMap::<_, Vec<_>>::new();
        for (position, Member { entry, .. }) in
            entries.iter().enumerate().filter(|(_, it)| !it.entry.generics.is_empty())
        {
            templates.entry(entry.name.text.as_str()).or_default().push(position);
        }
        Members { entries, allocator, templates }
    }
}

/// Whether an override takes the same message as the entry that it overrides, given equal
/// signatures.
fn is_called_alike(base: &Entry, derived: &Entry) -> bool {
    let convention = |entry: &'_ Entry| {
        let has =
            |names: &[&str]| entry.attributes.iter().any(|it| names.contains(&&*it.name.text));
        let transfers: Vec<_> =
            entry.parameters.iter().map(|it| (it.transfer, it.memory)).collect();
        (transfers, has(&["sync", "iget"]), has(&["local"]))
    };
    convention(base) == convention(derived)
}

fn override_mismatch(base: &Entry, derived: &Entry) -> Diagnostic {
    Diagnostic::warning(derived.name.span, "a base's proxy cannot call this entry")
        .related(base.name.span, "it overrides this one")
        .help(
            "make the two agree on `[sync]`, `[local]`, `nocopy`, `nocopypost` and `nocopydevice`",
        )
}
