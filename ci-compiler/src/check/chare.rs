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
            let declarer = lineage.get(member.declarer).map_or(written, |it| it.chare);
            let attributes = Attributes::of_entry(member.entry, declarer, self.diagnostics);
            let role = match &member.entry.body {
                Some(_) => sdag_numbers.next().map(Role::Sdag),
                None => triggers.number(place).map(Role::Trigger),
            };
            self.diagnostics
                .extend(attributes.refuse_in_script(member.entry, triggers.cause(place)));
            self.diagnostics.extend(attributes.refuse_inherited(written, declarer));
            let (scope, generics) = self.entry_scope(member, &lineage);
            self.within(&scope, |this| {
                let mut method = this.method(member, &attributes, &mut claims);
                method.generics.parameters = generics;
                if attributes.has(Attribute::Local) {
                    return chare.local_entries.extend(this.local_entry(
                        member.entry,
                        written,
                        method,
                    ));
                }
                this.diagnostics.extend(attributes.refuse_demand_creation(&chare));
                let mut entry = this.entry(member.entry, written, &attributes, method, role);
                // The runtime tells the instances of an entry apart by the types that they take.
                let bases = if shows_generics(&entry) { &member.bases[..] } else { &[] };
                entry.inherits.extend(bases.iter().filter_map(|(base, label)| {
                    Some((ancestors.iter().position(|it| it == base)?, label.clone()))
                }));
                entry.method.generics.bounds = match entry.method.generics.is_empty() {
                    true => Vec::new(),
                    false => templates::bounds(entry.method.uses(entry.returns())),
                };
                chare.entries.push(entry);
            });
        }
        chare.script = self.script(&members.entries, &lineage, &triggers, &mut claims);

        if !lineage.generics.is_empty() {
            let owner = Type::Declared(chare.path.clone(), lineage.members[0].arguments.clone());
            let inits = written.inits.iter();
            chare.inits = self.within(&own, |this| {
                inits.filter_map(|it| this.init(it, Some((written, &owner)))).collect()
            });
            let uses =
                chare.uses().filter(|(method, _)| method.is_none_or(|it| it.generics.is_empty()));
            let bounds = templates::bounds(uses.map(|(_, it)| it));
            for Entry { method, .. } in &mut chare.entries {
                method.generics.bounds.retain(|own| !bounds.contains(own));
            }
            chare.generics = Generics {
                parameters: lineage.generics,
                bounds,
                given: self.given_bounds(&written.name),
            };
        }
        chare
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
            Index::Type(ref ty) => self.marshalled(ty),
        }
    }
}

/// Whether each parameter of the entry's own template is in its signature.
fn shows_generics(entry: &Entry) -> bool {
    let is_shown = |Generic { name, .. }: &Generic| {
        entry.method.uses(entry.returns()).any(|it| it.ty.has_generic(|other| other == name))
    };
    entry.method.generics.parameters.iter().all(is_shown)
}
