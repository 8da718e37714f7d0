//! Checks a chare and its methods.

use std::collections::HashMap;

use proc_macro2::Ident;
use quote::format_ident;

use super::Checker;
use super::unique::Unique;
use crate::diagnostic::Diagnostic;
use crate::model::{Chare, ChareKind, Method, Transfer};
use crate::names;
use crate::syntax::tree::{self, Entry, Name};

const UNSUPPORTED_ATTRIBUTES: &[&str] = &[
    "accel",
    "aggregate",
    "appwork",
    "createhere",
    "createhome",
    "exclusive",
    "expedited",
    "iget",
    "immediate",
    "inline",
    "local",
    "memcritical",
    "nokeep",
    "notrace",
    "python",
    "sync",
    "threaded",
    "whenidle",
];

impl Checker<'_> {
    pub(super) fn chare(&mut self, chare: &tree::Chare, name: Ident) -> Option<Chare> {
        for entry in &chare.entries {
            self.diagnostics.extend(entry.attributes.iter().filter_map(refuse_attribute));
            self.diagnostics.extend(refuse_return_type(entry, &chare.name));
        }
        let (constructors, entries): (Vec<_>, Vec<_>) =
            chare.entries.iter().partition(|entry| entry.name.text == chare.name.text);
        let entries = self.entries(&entries);
        let constructor = self.constructor(chare, &constructors)?;
        let declared = self.declared(&chare.name, name, &chare.docs);
        Some(Chare { declared, kind: chare.kind, constructor, entries })
    }

    fn constructor(&mut self, chare: &tree::Chare, declared: &[&Entry]) -> Option<Method> {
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

        let posted = constructor.parameters.iter().filter(|it| it.transfer == Transfer::Posted);
        self.diagnostics.extend(posted.map(|parameter| {
            Diagnostic::error(parameter.span, "a constructor cannot take a `nocopypost` parameter")
                .help("no chare exists yet to post a buffer; use `nocopy`")
        }));
        let parameters = match chare.kind {
            ChareKind::Main => self.main_parameters(constructor),
            _ => self.parameters(constructor),
        };
        let declared = self.declared(&constructor.name, format_ident!("new"), &constructor.docs);
        Some(Method { declared, parameters })
    }

    fn entries(&mut self, entries: &[&Entry]) -> Vec<Method> {
        let mut first_named = HashMap::new();
        let mut unique = Unique::new("entry");
        let mut methods = Vec::new();
        for entry in entries {
            let name = names::entry(&entry.name.text);
            let declared = self.declared(&entry.name, name.clone(), &entry.docs);
            let method = Method { declared, parameters: self.parameters(entry) };

            let first = *first_named.entry(&entry.name.text).or_insert(entry.name.span);
            let mut claimed = if first == entry.name.span {
                unique.claim(&entry.name, &name)
            } else {
                Err(Diagnostic::unsupported(entry.name.span, "overloaded entries")
                    .related(first, "the first with this name is here"))
            };
            if method.has_post_entry() {
                claimed =
                    claimed.and_then(|()| unique.claim(&entry.name, &names::post_entry(&name)));
            }
            self.diagnostics.report(claimed);
            methods.push(method);
        }
        methods
    }
}

fn refuse_attribute(attribute: &Name) -> Option<Diagnostic> {
    match attribute.text.as_str() {
        // Any entry without arrays can be a callback, so this one has nothing to change.
        "reductiontarget" => None,
        name if UNSUPPORTED_ATTRIBUTES.contains(&name) => {
            Some(Diagnostic::unsupported(attribute.span, &format!("`[{name}]` entries")))
        }
        name => Some(
            Diagnostic::error(attribute.span, format!("unknown attribute `{name}`"))
                .suggest(name, UNSUPPORTED_ATTRIBUTES.iter().chain(&["reductiontarget"])),
        ),
    }
}

fn refuse_return_type(entry: &Entry, chare: &Name) -> Option<Diagnostic> {
    let name = &entry.name;
    match (&entry.returns, name.text == chare.text) {
        (None, true) => None,
        (Some(ty), true) => Some(Diagnostic::error(ty.span, "a constructor has no return type")),
        (None, false) => {
            Some(Diagnostic::error(name.span, format!("`{}` needs a return type", name.text)).help(
                format!(
                    "write `void` before it, or name it `{}` if it is the constructor",
                    chare.text
                ),
            ))
        }
        (Some(ty), false) if ty.is_void() => None,
        (Some(ty), false) => Some(
            Diagnostic::unsupported(ty.span, "entries that return a value")
                .help("return `void`, and take a `CkCallback<T>` for the reply"),
        ),
    }
}
