//! Checks an entry's signature against its attributes.

use super::attributes::{Attribute, Attributes};
use super::encoding::Encoding;
use super::members::Member;
use super::name_allocator::NameAllocator;
use super::parameter::is_section_info;
use super::{Checker, defaults};
use crate::diagnostic::Diagnostic;
use crate::model::{
    ChareKind, DeclarationInfo, DeliveryMode, Entry, EntryKind, Generic, Generics, LocalEntry,
    Method, ReturnType, Type,
};
use crate::syntax::ast::{self, Chare};

impl Checker<'_> {
    pub(super) fn method(
        &mut self,
        member: &Member,
        generics: Vec<Generic>,
        attributes: &Attributes,
        is_local_method: bool,
        allocator: &mut NameAllocator,
    ) -> Method {
        let Member { entry, name, label, .. } = member;
        let parameters = match attributes.has(Attribute::Local) {
            true if is_local_method => self.local_parameters(entry),
            true => self.local_sdag_parameters(entry),
            false => self.parameters(entry),
        };
        let declared = self.declared(&entry.name, name.clone(), &entry.docs);
        Method {
            declared: DeclarationInfo { ci_name: label.clone(), ..declared },
            generics: Generics { parameters: generics, ..Generics::default() },
            defaulted: defaults::name(name, &parameters, allocator),
            parameters,
            is_traced: !attributes.has(Attribute::NoTrace),
        }
    }

    /// Checks an entry that a message invokes. `sdag_kind` is `Some` for an SDAG entry or a
    /// trigger.
    pub(super) fn entry(
        &mut self,
        parsed: &ast::Entry,
        chare: &Chare,
        attributes: &Attributes,
        method: Method,
        sdag_kind: Option<EntryKind>,
    ) -> Entry {
        self.diagnostics.extend(sdag_kind.and(parsed.generics.first()).map(|generic| {
            Diagnostic::unsupported(generic.name.span, "entry templates in SDAG")
                .help("declare an entry for each type, or make the chare a template")
        }));
        let kind = match sdag_kind {
            Some(kind) => kind,
            None if attributes.has(Attribute::Threaded) => EntryKind::Threaded,
            None if attributes.has(Attribute::WhenIdle) => EntryKind::WhenIdle,
            None => EntryKind::Method,
        };
        let is_shared = chare.kind == ChareKind::NodeGroup
            && matches!(kind, EntryKind::Method | EntryKind::WhenIdle)
            && !attributes.has(Attribute::Exclusive);
        let delivery_modes = is_shared
            .then_some(DeliveryMode::Shared)
            .into_iter()
            .chain(attributes.delivery_modes());

        let reply = self.reply(parsed, chare, attributes);
        let entry = Entry {
            method,
            kind,
            is_local: attributes.has(Attribute::Local),
            inherits: Vec::new(),
            delivery_modes: delivery_modes.collect(),
            reply: self.diagnostics.report(reply).flatten(),
        };
        self.diagnostics.extend(reject_section(parsed, chare, attributes));
        self.diagnostics.extend(reject_parameters(&entry, attributes));
        entry
    }

    pub(super) fn local_entry(
        &mut self,
        parsed: &ast::Entry,
        chare: &Chare,
        method: Method,
    ) -> Option<LocalEntry> {
        let returns = return_type(parsed, chare).and_then(|ty| self.local_returns(ty));
        Some(LocalEntry { method, returns: self.diagnostics.report(returns)? })
    }

    /// Resolves the return type of a `[local]` entry. A pointer or a reference becomes an owned
    /// value, because the caller cannot go on borrowing the chare.
    fn local_returns(&mut self, ty: &ast::Type) -> Result<ReturnType, Diagnostic> {
        if ty.pointers > 0 || ty.is_reference {
            let message = "this entry returns a value, not a pointer or a reference";
            let help = "to borrow from a chare of the same PE, use `cx.local`";
            self.diagnostics.push(Diagnostic::warning(ty.span, message).help(help));
        }
        Ok(match ty.path.as_ident() {
            Some("void") if ty.pointers == 0 => ReturnType::Nothing,
            Some("void") => ReturnType::Value(Type::boxed(super::parameter::dyn_any())),
            _ => ReturnType::Value(self.resolve_pointee(ty, Encoding::Raw)?),
        })
    }

    /// Checks an entry's return type, and returns the type of the reply if the entry sends one.
    fn reply(
        &mut self,
        parsed: &ast::Entry,
        chare: &Chare,
        attributes: &Attributes,
    ) -> Result<Option<ReturnType>, Diagnostic> {
        let ty = return_type(parsed, chare)?;
        let returns = if ty.is("void") {
            ReturnType::Nothing
        } else {
            ReturnType::Value(self.resolve_marshalled_or_message(ty)?)
        };
        match returns {
            _ if attributes.has(Attribute::Sync) => Ok(Some(returns)),
            ReturnType::Value(Type::BOOL) if attributes.has(Attribute::WhenIdle) => Ok(None),
            _ if attributes.has(Attribute::WhenIdle) => {
                Err(Diagnostic::error(ty.span, "a `[whenidle]` entry returns `bool`")
                    .help("it runs again for as long as it returns `true`"))
            }
            ReturnType::Nothing => Ok(None),
            ReturnType::Value(_) if attributes.has(Attribute::Local) => {
                Err(Diagnostic::error(ty.span, "an SDAG entry or a trigger returns nothing")
                    .help("return `void` and take a `CkCallback<T>`"))
            }
            ReturnType::Value(_) => Err(Diagnostic::error(
                ty.span,
                "only a `[sync]` or `[local]` entry can return this",
            )
            .help("add one of those, or return `void` and take a `CkCallback<T>`")),
        }
    }
}

fn return_type<'a>(entry: &'a ast::Entry, chare: &Chare) -> Result<&'a ast::Type, Diagnostic> {
    entry.returns.as_ref().ok_or_else(|| {
        let (name, chare) = (&entry.name, &chare.name.text);
        Diagnostic::error(name.span, format!("`{}` needs a return type", name.text))
            .help(format!("write `void` before it, or name it `{chare}` if it is the constructor"))
    })
}

fn reject_section(
    entry: &ast::Entry,
    chare: &Chare,
    attributes: &Attributes,
) -> Option<Diagnostic> {
    let first = entry.parameters.first().filter(|first| is_section_info(first))?;
    let message = match attributes.get(Attribute::Sync) {
        _ if !chare.kind.is_collection() => "a single chare cannot be in a section".to_owned(),
        Some(sync) => format!("a `[{}]` entry cannot be multicast to a section", sync.text),
        None => return None,
    };
    Some(
        Diagnostic::error(first.span, message)
            .help("to pass a handle on as an ordinary value, write `SectionHandle`"),
    )
}

/// Reports the attributes that cannot work with the entry's parameters.
fn reject_parameters(entry: &Entry, attributes: &Attributes) -> impl Iterator<Item = Diagnostic> {
    let requirements = [
        (
            Attribute::WhenIdle,
            entry.method.parameters.is_empty(),
            "a `[whenidle]` entry takes no parameters",
        ),
        (
            Attribute::Aggregate,
            entry.method.is_all_marshalled(),
            "an `[aggregate]` entry takes no `nocopy`, `nocopypost` or `CkSectionInfo` parameter",
        ),
        (
            Attribute::ReductionTarget,
            entry.reply.is_none(),
            "a `[reductiontarget]` has no caller to reply to",
        ),
        (
            Attribute::ReductionTarget,
            entry.reply.is_some() || entry.callback().is_some(),
            "a `[reductiontarget]` takes only single values, or one marshalled array and its length",
        ),
    ];
    requirements.into_iter().filter(|(_, is_met, _)| !is_met).filter_map(
        |(attribute, _, message)| Some(Diagnostic::error(attributes.get(attribute)?.span, message)),
    )
}
