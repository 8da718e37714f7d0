//! Checks an entry's signature against its attributes.

use super::Checker;
use super::attributes::{Attribute, Attributes};
use super::claims::Claims;
use super::defaults;
use super::members::Member;
use super::parameter::is_section_info;
use super::types::Encoding;
use crate::diagnostic::Diagnostic;
use crate::model::{
    ChareKind, Declared, Entry, Generic, Generics, LocalEntry, Manner, Method, Returns, Role, Type,
};
use crate::syntax::tree::{self, Chare};

impl Checker<'_> {
    pub(super) fn method(
        &mut self,
        member: &Member,
        generics: Vec<Generic>,
        attributes: &Attributes,
        claims: &mut Claims,
    ) -> Method {
        let Member { entry, name, label, .. } = member;
        let parameters = match attributes.has(Attribute::Local) {
            true => self.local_parameters(entry),
            false => self.parameters(entry),
        };
        let declared = self.declared(&entry.name, name.clone(), &entry.docs);
        Method {
            declared: Declared { ci_name: label.clone(), ..declared },
            generics: Generics { parameters: generics, ..Generics::default() },
            defaulted: defaults::name(name, &parameters, claims),
            parameters,
        }
    }

    /// `scripted` is the entry's role if SDAG gives it one.
    pub(super) fn entry(
        &mut self,
        written: &tree::Entry,
        chare: &Chare,
        attributes: &Attributes,
        method: Method,
        scripted: Option<Role>,
    ) -> Entry {
        self.diagnostics.extend(scripted.and(written.generics.first()).map(|generic| {
            Diagnostic::unsupported(generic.name.span, "entry templates in SDAG")
                .help("declare an entry for each type, or make the chare a template")
        }));
        let role = match scripted {
            Some(role) => role,
            None if attributes.has(Attribute::Threaded) => Role::Threaded,
            None if attributes.has(Attribute::WhenIdle) => Role::WhenIdle,
            None => Role::Method,
        };
        let is_shared = chare.kind == ChareKind::NodeGroup
            && matches!(role, Role::Method | Role::WhenIdle)
            && !attributes.has(Attribute::Exclusive);
        let manners = is_shared.then_some(Manner::Shared).into_iter().chain(attributes.manners());

        let reply = self.reply(written, chare, attributes);
        let entry = Entry {
            method,
            role,
            inherits: Vec::new(),
            manners: manners.collect(),
            reply: self.diagnostics.report(reply).flatten(),
        };
        self.diagnostics.extend(refuse_section(written, chare, attributes));
        self.diagnostics.extend(refuse_parameters(&entry, attributes));
        entry
    }

    pub(super) fn local_entry(
        &mut self,
        written: &tree::Entry,
        chare: &Chare,
        method: Method,
    ) -> Option<LocalEntry> {
        let returns = return_type(written, chare).and_then(|ty| self.local_returns(ty));
        Some(LocalEntry { method, returns: self.diagnostics.report(returns)? })
    }

    /// The caller cannot go on borrowing the chare, so it gets a value of its own.
    fn local_returns(&mut self, ty: &tree::Type) -> Result<Returns, Diagnostic> {
        if ty.pointers > 0 || ty.is_reference {
            let message = "this entry returns a value, not a pointer or a reference";
            let help = "to borrow from a chare of the same PE, use `cx.local`";
            self.diagnostics.push(Diagnostic::warning(ty.span, message).help(help));
        }
        Ok(match ty.path.plain() {
            Some("void") if ty.pointers == 0 => Returns::Nothing,
            Some("void") => Returns::Value(Type::boxed(super::parameter::anything())),
            _ => Returns::Value(self.pointee(ty, Encoding::Raw)?),
        })
    }

    /// Checks the return type, and gives it if the caller gets the value.
    fn reply(
        &mut self,
        written: &tree::Entry,
        chare: &Chare,
        attributes: &Attributes,
    ) -> Result<Option<Returns>, Diagnostic> {
        let ty = return_type(written, chare)?;
        let returns = if ty.is("void") {
            Returns::Nothing
        } else {
            Returns::Value(self.marshalled_or_message(ty)?)
        };
        match returns {
            _ if attributes.has(Attribute::Sync) => Ok(Some(returns)),
            Returns::Value(Type::BOOL) if attributes.has(Attribute::WhenIdle) => Ok(None),
            _ if attributes.has(Attribute::WhenIdle) => {
                Err(Diagnostic::error(ty.span, "a `[whenidle]` entry returns `bool`")
                    .help("it runs again for as long as it returns `true`"))
            }
            Returns::Nothing => Ok(None),
            Returns::Value(_) => Err(Diagnostic::error(
                ty.span,
                "only a `[sync]` or `[local]` entry can return this",
            )
            .help("add one of those, or return `void` and take a `CkCallback<T>`")),
        }
    }
}

fn return_type<'a>(entry: &'a tree::Entry, chare: &Chare) -> Result<&'a tree::Type, Diagnostic> {
    entry.returns.as_ref().ok_or_else(|| {
        let (name, chare) = (&entry.name, &chare.name.text);
        Diagnostic::error(name.span, format!("`{}` needs a return type", name.text))
            .help(format!("write `void` before it, or name it `{chare}` if it is the constructor"))
    })
}

fn refuse_section(
    entry: &tree::Entry,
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

/// Refuses the attributes that cannot work with the entry's parameters.
fn refuse_parameters(entry: &Entry, attributes: &Attributes) -> impl Iterator<Item = Diagnostic> {
    let requirements = [
        (
            Attribute::WhenIdle,
            entry.method.parameters.is_empty(),
            "a `[whenidle]` entry takes no parameters",
        ),
        (
            Attribute::Aggregate,
            entry.method.is_plain(),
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
