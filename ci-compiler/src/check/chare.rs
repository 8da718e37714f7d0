//! Checks a chare as a whole.

use std::rc::Rc;

use super::Checker;
use super::attributes::{Attribute, Attributes};
use super::lineage::Lineage;
use super::members::Member;
use super::program::ItemId;
use super::scope::Scope;
use super::templates;
use super::triggers::Triggers;
use crate::diagnostic::Diagnostic;
use crate::model::{Argument, Chare, Entry, Generic, Generics, Role, Type};
use crate::source::Span;
use crate::syntax::tree::{self, Index};

impl<'a> Checker<'a> {
    pub(super) fn chare(&mut self, item: ItemId, written: &'a tree::Chare) -> Chare {
        let lineage = self.lineage(item, written);
        let own = lineage.members[0].scope.clone();
        let members = self.members(item, written);
        let mut claims = members.claims.clone();
        let (ancestors, bases): (Vec<_>, _) = self.bases(&lineage).into_iter().unzip();
        let index = self.within(&own, |this| this.index(&written.index));
        let mut chare = Chare {
            declared: self.declared(&written.name, self.program[item].name.clone(), &written.docs),
            path: self.struct_of(item),
            generics: Generics::default(),
            kind: written.kind,
            index: self.diagnostics.report(index).unwrap_or(Type::USIZE),
            is_array_map: lineage.is_array_map,
            bases,
            constructors: self.within(&own, |this| this.constructors(written, &mut claims)),
            entries: Vec::new(),
            local_entries: Vec::new(),
            script: None,
            inits: Vec::new(),
        };

        let triggers = Triggers::find(self, &members.entries, &lineage);
        let mut sdag_numbers = 0..;
        for (place, member) in members.entries.iter().enumerate() {
            let role = match &member.entry.body {
                Some(_) => sdag_numbers.next().map(Role::Sdag),
                None => triggers.number(place).map(Role::Trigger),
            };
            let attributes = self.attributes(member, &lineage, triggers.cause(place));
            self.diagnostics.extend(attributes.refuse_demand_creation(&chare));
            let (scope, generics) = self.entry_scope(member, &lineage);
            self.within(&scope, |this| {
                let method = this.method(member, generics, &attributes, &mut claims);
                if attributes.has(Attribute::Local) {
                    chare.local_entries.extend(this.local_entry(member.entry, written, method));
                } else {
                    let entry = this.entry(member.entry, written, &attributes, method, role);
                    chare
                        .entries
                        .push(Entry { inherits: inherits(&entry, member, &ancestors), ..entry });
                }
            });
        }
        chare.script = self.script(&members.entries, &lineage, &triggers, &mut claims);

        if !lineage.generics.is_empty() {
            let owner = Type::Declared(chare.path.clone(), lineage.members[0].arguments.clone());
            let init = |this: &mut Self, init| this.init(init, Some((written, &owner)));
            chare.inits = self.within(&own, |this| {
                written.inits.iter().filter_map(|it| init(this, it)).collect()
            });
            chare.generics.parameters = lineage.generics;
            chare.generics.given = self.given_bounds(&written.name);
        }
        add_bounds(&mut chare);
        chare
    }

    /// `cause` is what makes the entry a trigger, if anything does.
    fn attributes(
        &mut self,
        member: &Member<'a>,
        lineage: &Lineage<'a>,
        cause: Option<Span>,
    ) -> Attributes<'a> {
        let heir = lineage.members[0].chare;
        let declarer = lineage.get(member.declarer).map_or(heir, |it| it.chare);
        let attributes = Attributes::of_entry(member.entry, declarer, self.diagnostics);
        self.diagnostics.extend(attributes.refuse_in_script(member.entry, cause));
        self.diagnostics.extend(attributes.refuse_inherited(heir, declarer));
        attributes
    }

    /// The scope inside an entry, and its own template's parameters.
    pub(super) fn entry_scope(
        &mut self,
        member: &Member<'a>,
        lineage: &Lineage<'a>,
    ) -> (Rc<Scope<'a>>, Vec<Generic>) {
        let declarer = lineage.get(member.declarer).unwrap_or(&lineage.members[0]);
        self.within(&declarer.scope, |this| this.declare(&member.entry.generics, &lineage.generics))
    }

    fn index(&mut self, index: &Index) -> Result<Type, Diagnostic> {
        match *index {
            Index::Rank(1) => Ok(Type::USIZE),
            Index::Rank(rank) => {
                Ok(Type::Array(Box::new(Type::USIZE), Box::new(Argument::Number(rank.into()))))
            }
            Index::Type(ref ty) => match self.marshalled(ty)? {
                index if can_index(&index) => Ok(index),
                _ => Err(Diagnostic::error(ty.span, format!("`{ty}` cannot index an array"))
                    .help("write `[1D]` to `[6D]`, or a type of your own such as `[Key]`")),
            },
        }
    }
}

/// The user's types pass here; rustc checks those.
fn can_index(ty: &Type) -> bool {
    match ty {
        Type::Array(axis, _) => **axis == Type::USIZE,
        Type::Generic(_) | Type::Declared(..) | Type::User(..) | Type::Verbatim(..) => true,
        other => *other == Type::USIZE,
    }
}

/// The entries of the `ancestors` that calls reach this one through.
fn inherits(entry: &Entry, member: &Member, ancestors: &[ItemId]) -> Vec<(usize, String)> {
    let is_in_signature = |Generic { name, .. }: &Generic| {
        entry.method.uses(entry.returns()).any(|it| it.ty.has_generic(|other| other == name))
    };
    // The runtime tells the instances of an entry template apart by the types that they take.
    if !entry.method.generics.parameters.iter().all(is_in_signature) {
        return Vec::new();
    }
    let place = |base| ancestors.iter().position(|it| it == base);
    member.bases.iter().filter_map(|(base, label)| Some((place(base)?, label.clone()))).collect()
}

/// An entry template has the bounds that only it needs, and the chare has the rest.
fn add_bounds(chare: &mut Chare) {
    let uses = chare.uses().filter(|(method, _)| method.is_none_or(|it| it.generics.is_empty()));
    chare.generics.bounds = templates::bounds(uses.map(|(_, it)| it));
    for entry in chare.entries.iter_mut().filter(|it| !it.method.generics.is_empty()) {
        let mut own = templates::bounds(entry.method.uses(entry.returns()));
        own.retain(|bound| !chare.generics.bounds.contains(bound));
        entry.method.generics.bounds = own;
    }
}
