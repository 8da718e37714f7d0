//! Checks a chare as a whole, and its constructor.

use std::collections::HashMap;

use proc_macro2::Ident;
use quote::format_ident;

use super::Checker;
use super::attributes::{Attribute, Attributes};
use super::parameter::is_section_info;
use super::triggers::Triggers;
use super::unique::Unique;
use crate::diagnostic::Diagnostic;
use crate::model::{Argument, Chare, ChareKind, Method, Role, Transfer, Type};
use crate::names;
use crate::syntax::tree::{self, Entry, Index};

impl Checker<'_> {
    pub(super) fn chare(&mut self, chare: &tree::Chare, name: Ident) -> Option<Chare> {
        let (constructors, written): (Vec<_>, Vec<_>) =
            chare.entries.iter().partition(|entry| entry.name.text == chare.name.text);
        let constructor = self.constructor(chare, &constructors);
        self.claim_names(&written);

        let triggers = Triggers::find(&written);
        let (mut entries, mut local_entries) = (Vec::new(), Vec::new());
        let mut sdag_numbers = 0..;
        for entry in &written {
            let attributes = Attributes::of_entry(entry, chare, self.diagnostics);
            let role = match &entry.body {
                Some(_) => sdag_numbers.next().map(Role::Sdag),
                None => triggers.number(entry).map(Role::Trigger),
            };
            self.diagnostics.extend(attributes.refuse_in_script(entry, &triggers));
            if attributes.has(Attribute::Local) {
                local_entries.extend(self.local_entry(entry, chare));
            } else {
                self.diagnostics.extend(attributes.refuse_demand_creation(constructor.as_ref()));
                entries.push(self.entry(entry, chare, &attributes, role));
            }
        }
        let script = self.script(&written, &triggers);
        let index = self.diagnostics.report(self.index(&chare.index));
        Some(Chare {
            declared: self.declared(&chare.name, name, &chare.docs),
            kind: chare.kind,
            index: index?,
            is_array_map: chare.is_array_map,
            constructor: constructor?,
            entries,
            local_entries,
            script,
        })
    }

    fn index(&self, index: &Index) -> Result<Type, Diagnostic> {
        match *index {
            Index::Rank(1) => Ok(Type::USIZE),
            Index::Rank(rank) => {
                Ok(Type::Array(Box::new(Type::USIZE), Box::new(Argument::Number(rank.into()))))
            }
            Index::Type(ref ty) => self.types.marshalled(ty),
        }
    }

    fn constructor(&mut self, chare: &tree::Chare, declared: &[&Entry]) -> Option<Method> {
        for constructor in declared {
            Attributes::check_constructor(constructor, self.diagnostics);
            self.diagnostics.extend(refuse_in_constructor(constructor));
        }
        let (migrating, ordinary): (Vec<&Entry>, Vec<_>) = declared.iter().partition(|entry| {
            matches!(&entry.parameters[..], [only] if only.ty.is_pointer_to("CkMigrateMessage"))
        });
        self.diagnostics.extend(migrating.iter().map(|entry| {
            Diagnostic::warning(entry.name.span, "a `CkMigrateMessage *` constructor is ignored")
        }));

        let name = &chare.name;
        let Some((constructor, others)) = ordinary.split_first() else {
            let error = Diagnostic::error(name.span, format!("`{}` has no constructor", name.text));
            self.diagnostics.push(error.help(format!("add `entry {}();`", name.text)));
            return None;
        };
        self.diagnostics.extend(others.iter().map(|other| {
            Diagnostic::unsupported(other.name.span, "chares with several constructors")
                .related(constructor.name.span, "the first is here")
        }));

        let parameters = match chare.kind {
            ChareKind::Main => self.main_parameters(constructor),
            _ => self.parameters(constructor),
        };
        let declared = self.declared(&constructor.name, format_ident!("new"), &constructor.docs);
        Some(Method { declared, parameters })
    }

    fn claim_names(&mut self, entries: &[&Entry]) {
        let mut first_named = HashMap::new();
        let mut unique = Unique::new("entry");
        for entry in entries {
            let name = names::entry(&entry.name.text);
            let first = *first_named.entry(&entry.name.text).or_insert(entry.name.span);
            let mut claimed = if first == entry.name.span {
                unique.claim(&entry.name, &name)
            } else {
                Err(Diagnostic::unsupported(entry.name.span, "overloaded entries")
                    .related(first, "the first with this name is here"))
            };
            if entry.parameters.iter().any(|it| it.transfer == Transfer::Posted) {
                claimed =
                    claimed.and_then(|()| unique.claim(&entry.name, &names::post_entry(&name)));
            }
            self.diagnostics.report(claimed);
        }
    }
}

/// What an entry may have, but a constructor may not.
fn refuse_in_constructor(constructor: &Entry) -> impl Iterator<Item = Diagnostic> {
    let Entry { name, returns, parameters, body, .. } = constructor;
    let returns =
        returns.iter().map(|ty| Diagnostic::error(ty.span, "a constructor has no return type"));
    let body = body.iter().map(|_| {
        Diagnostic::unsupported(name.span, "SDAG bodies on constructors")
            .help("give the body to an entry, and send that from the constructor")
    });
    let section = parameters.first().filter(|first| is_section_info(first)).map(|first| {
        Diagnostic::error(first.span, "a constructor cannot be multicast to a section")
            .help("to pass a handle on as an ordinary value, write `SectionHandle`")
    });
    let posted = parameters.iter().filter(|it| it.transfer == Transfer::Posted).map(|posted| {
        Diagnostic::error(posted.span, "a constructor cannot take a `nocopypost` parameter")
            .help("no chare exists yet to post a buffer; use `nocopy`")
    });
    returns.chain(body).chain(section).chain(posted)
}
