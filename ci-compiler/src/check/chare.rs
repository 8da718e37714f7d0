//! Checks one chare declaration and builds its model, with the entries that it inherits.

use std::rc::Rc;

use super::Checker;
use super::attributes::{Attribute, Attributes};
use super::hierarchy::Hierarchy;
use super::members::Member;
use super::scope::Scope;
use super::symbols::SymbolId;
use super::triggers::Triggers;
use super::{resume, templates};
use crate::diagnostic::Diagnostic;
use crate::model::{Argument, Chare, Entry, EntryKind, Generic, Generics, Syntax, Type};
use crate::source::Span;
use crate::syntax::ast::{self, Index};

impl<'a> Checker<'a> {
    pub(super) fn chare(&mut self, symbol: SymbolId, parsed: &'a ast::Chare) -> Chare {
        let hierarchy = self.hierarchy(symbol, parsed);
        let own = hierarchy.chares[0].scope.clone();
        let members = self.members(symbol, parsed);
        let mut allocator = members.allocator.clone();
        let (ancestors, bases): (Vec<_>, _) = self.bases(&hierarchy).into_iter().unzip();
        let index = self.with_scope(&own, |this| this.index(&parsed.index));
        let mut chare = Chare {
            declared: self.declared(&parsed.name, self.symbols[symbol].name.clone(), &parsed.docs),
            path: self.struct_path(symbol),
            generics: Generics::default(),
            kind: parsed.kind,
            syntax: Syntax::Ci,
            index: self.diagnostics.report(index).unwrap_or(Type::USIZE),
            is_array_map: hierarchy.is_array_map,
            bases,
            constructors: self.with_scope(&own, |this| this.constructors(parsed, &mut allocator)),
            entries: Vec::new(),
            local_entries: Vec::new(),
            sdag: None,
            inits: Vec::new(),
        };

        let triggers = Triggers::find(self, &members.entries, &hierarchy);
        let mut sdag_numbers = 0..;
        for (position, member) in members.entries.iter().enumerate() {
            let kind = match &member.entry.body {
                Some(_) => sdag_numbers.next().map(EntryKind::Sdag),
                None => triggers.number(position).map(EntryKind::Trigger),
            };
            let attributes = self.attributes(member, &hierarchy, triggers.cause(position));
            self.diagnostics.extend(attributes.reject_demand_creation(&chare));
            let (scope, generics) = self.entry_scope(member, &hierarchy);
            self.with_scope(&scope, |this| {
                let is_local_method = attributes.has(Attribute::Local) && kind.is_none();
                let method =
                    this.method(member, generics, &attributes, is_local_method, &mut allocator);
                if is_local_method {
                    chare.local_entries.extend(this.local_entry(member.entry, parsed, method));
                } else {
                    let entry = this.entry(member.entry, parsed, &attributes, method, kind);
                    chare
                        .entries
                        .push(Entry { inherits: inherits(&entry, member, &ancestors), ..entry });
                }
            });
        }
        self.diagnostics.extend(resume::unmet_whens(&chare, &members.entries));
        chare.sdag = self.sdag(&members.entries, &hierarchy, &triggers, &mut allocator);

        if !hierarchy.generics.is_empty() {
            let owner = Type::Declared(chare.path.clone(), hierarchy.chares[0].arguments.clone());
            let init = |this: &mut Self, init| this.init(init, Some((parsed, &owner)));
            chare.inits = self.with_scope(&own, |this| {
                parsed.inits.iter().filter_map(|it| init(this, it)).collect()
            });
            chare.generics.parameters = hierarchy.generics;
            chare.generics.user_bounds = self.user_bounds(&parsed.name);
        }
        add_bounds(&mut chare);
        chare
    }

    /// Checks a member's attributes. `cause` is the code that makes the entry a trigger, if it is
    /// one.
    fn attributes(
        &mut self,
        member: &Member<'a>,
        hierarchy: &Hierarchy<'a>,
        cause: Option<Span>,
    ) -> Attributes<'a> {
        let derived = hierarchy.chares[0].chare;
        let declarer = hierarchy.get(member.declarer).map_or(derived, |it| it.chare);
        let attributes = Attributes::of_entry(member.entry, declarer, self.diagnostics);
        self.diagnostics.extend(attributes.reject_in_sdag(member.entry, cause));
        self.diagnostics.extend(attributes.reject_inherited(derived, declarer));
        attributes
    }

    /// Returns the scope inside an entry, and the entry's own template parameters.
    pub(super) fn entry_scope(
        &mut self,
        member: &Member<'a>,
        hierarchy: &Hierarchy<'a>,
    ) -> (Rc<Scope<'a>>, Vec<Generic>) {
        let declarer = hierarchy.get(member.declarer).unwrap_or(&hierarchy.chares[0]);
        self.with_scope(&declarer.scope, |this| {
            this.declare(&member.entry.generics, &hierarchy.generics)
        })
    }

    fn index(&mut self, index: &Index) -> Result<Type, Diagnostic> {
        match *index {
            Index::Rank(1) => Ok(Type::USIZE),
            Index::Rank(rank) => {
                Ok(Type::Array(Box::new(Type::USIZE), Box::new(Argument::Number(rank.into()))))
            }
            Index::Type(ref ty) => match self.resolve_marshalled(ty)? {
                index if can_index(&index) => Ok(index),
                _ => Err(Diagnostic::error(ty.span, format!("`{ty}` cannot index an array"))
                    .help("write `[1D]` to `[6D]`, or a type of your own such as `[Key]`")),
            },
        }
    }
}

/// Whether `ty` may index an array. Any user type passes, because only rustc can check it.
fn can_index(ty: &Type) -> bool {
    match ty {
        Type::Array(axis, _) => **axis == Type::USIZE,
        Type::Generic(_) | Type::Declared(..) | Type::User(..) | Type::Verbatim(..) => true,
        other => *other == Type::USIZE,
    }
}

/// Lists the entries of `ancestors` that this entry serves when it is called through a base's
/// proxy.
fn inherits(entry: &Entry, member: &Member, ancestors: &[SymbolId]) -> Vec<(usize, String)> {
    let is_in_signature = |Generic { name, .. }: &Generic| {
        entry.method.uses(entry.returns()).any(|it| it.ty.has_generic(|other| other == name))
    };
    // The runtime tells the instances of an entry template apart by the types that they take.
    if entry.is_local || !entry.method.generics.parameters.iter().all(is_in_signature) {
        return Vec::new();
    }
    let position = |base| ancestors.iter().position(|it| it == base);
    member.bases.iter().filter_map(|(base, label)| Some((position(base)?, label.clone()))).collect()
}

/// Infers trait bounds. An entry template gets those that only it needs, and the chare gets the
/// rest.
fn add_bounds(chare: &mut Chare) {
    let uses = chare.uses().filter(|(method, _)| method.is_none_or(|it| it.generics.is_empty()));
    chare.generics.bounds = templates::bounds(uses.map(|(_, it)| it));
    for entry in chare.entries.iter_mut().filter(|it| !it.method.generics.is_empty()) {
        let mut own = templates::bounds(entry.method.uses(entry.returns()));
        own.retain(|bound| !chare.generics.bounds.contains(bound));
        entry.method.generics.bounds = own;
    }
}
