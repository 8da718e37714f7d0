//! Checks a chare's constructors.

use quote::format_ident;

use super::attributes::Attributes;
use super::name_allocator::NameAllocator;
use super::parameter::is_section_info;
use super::{Checker, signature};
use crate::diagnostic::Diagnostic;
use crate::model::{ChareKind, Constructor, Generics, Memory, Method, Transfer};
use crate::names;
use crate::syntax::ast::{Chare, Entry};

impl<'a> Checker<'a> {
    pub(super) fn constructors(
        &mut self,
        chare: &'a Chare,
        allocator: &mut NameAllocator,
    ) -> Vec<Constructor> {
        let mut parsed = Vec::new();
        for entry in chare.entries.iter().filter(|entry| chare.is_constructor(entry)) {
            Attributes::check_constructor(entry, self.diagnostics);
            self.diagnostics.extend(reject_in_constructor(entry));
            match &entry.parameters[..] {
                [only] if only.ty.is_pointer_to("CkMigrateMessage") => {
                    let message = "a `CkMigrateMessage *` constructor is ignored";
                    self.diagnostics.push(Diagnostic::warning(entry.name.span, message));
                }
                _ => parsed.push(entry),
            }
        }
        if chare.kind == ChareKind::Main {
            return vec![self.main_constructor(chare, &parsed)];
        }
        let distinct = self.deduplicate(parsed.into_iter()).into_iter().enumerate();
        distinct
            .map(|(position, entry)| self.constructor(entry, position == 0, allocator))
            .collect()
    }

    fn constructor(
        &mut self,
        entry: &Entry,
        is_first: bool,
        allocator: &mut NameAllocator,
    ) -> Constructor {
        let mut declared = self.declared(&entry.name, format_ident!("new"), &entry.docs);
        let suffix = |name: &_| format!("{name}")["new".len()..].to_owned();
        if !is_first {
            let wanted =
                format_ident!("new{}", names::suffix(&signature::words(&entry.parameters)));
            declared.ci_name += &format!("({})", signature::spelling(&entry.parameters));
            declared.name = allocator.allocate_with(&wanted, "_", |name| {
                names::CONSTRUCTOR_METHODS
                    .map(|method| format_ident!("{method}{}", suffix(name)))
                    .into()
            });
            self.diagnostics.extend(super::name_allocator::rename_warning(
                &entry.name,
                &wanted,
                &declared.name,
            ));
        }
        let (suffix, parameters) = (suffix(&declared.name), self.parameters(entry));
        let defaulted =
            super::defaults::name(&format_ident!("create{suffix}"), &parameters, allocator);
        let method = Method {
            declared,
            generics: Generics::default(),
            parameters,
            defaulted,
            is_traced: Attributes::is_traced(entry),
        };
        Constructor { method, suffix }
    }

    /// Checks a main chare's constructor. The runtime calls it, so the model has exactly one, even
    /// if the file declares none or several.
    fn main_constructor(&mut self, chare: &Chare, parsed: &[&Entry]) -> Constructor {
        self.diagnostics.extend(parsed.iter().skip(1).map(|other| {
            Diagnostic::warning(other.name.span, "only a mainchare's first constructor is used")
        }));
        let (name, docs) = parsed.first().map_or((&chare.name, &[][..]), |it| (&it.name, &it.docs));
        let method = Method {
            declared: self.declared(name, format_ident!("new"), docs),
            generics: Generics::default(),
            parameters: parsed.first().map(|it| self.main_parameters(it)).unwrap_or_default(),
            defaulted: None,
            is_traced: parsed.first().is_none_or(|it| Attributes::is_traced(it)),
        };
        Constructor { method, suffix: String::new() }
    }
}

/// Reports the features that an entry may have but a constructor may not.
fn reject_in_constructor(constructor: &Entry) -> impl Iterator<Item = Diagnostic> {
    let Entry { name, generics, returns, parameters, body, .. } = constructor;
    let generics = generics.first().map(|generic| {
        Diagnostic::unsupported(generic.name.span, "constructors that are templates")
            .help("declare a constructor for each type")
    });
    let returns = returns.iter().filter(|ty| !ty.is("void"));
    let returns = returns.map(|ty| Diagnostic::error(ty.span, "a constructor returns nothing"));
    let body = body.iter().map(|_| {
        Diagnostic::unsupported(name.span, "SDAG bodies on constructors")
            .help("give the body to an entry, and send that from the constructor")
    });
    let section = parameters.first().filter(|first| is_section_info(first)).map(|first| {
        Diagnostic::error(first.span, "a constructor cannot be multicast to a section")
            .help("to pass a handle on as an ordinary value, write `SectionHandle`")
    });
    let posted = parameters.iter().filter(|it| it.transfer == Transfer::Posted).map(|posted| {
        let keyword = if posted.memory == Memory::Host { "nocopypost" } else { "nocopydevice" };
        Diagnostic::error(posted.span, format!("a constructor cannot take a `{keyword}` parameter"))
            .help("no chare exists yet to post a buffer; use `nocopy`")
    });
    returns.chain(generics).chain(body).chain(section).chain(posted)
}
