//! Checks an entry's signature against its attributes.

use super::Checker;
use super::attributes::{Attribute, Attributes};
use super::parameter::is_section_info;
use crate::diagnostic::Diagnostic;
use crate::model::{ChareKind, Entry, LocalEntry, Manner, Method, Parameter, Returns, Role, Type};
use crate::names;
use crate::syntax::tree::{self, Chare};

impl Checker<'_> {
    /// `scripted` is the entry's role if SDAG gives it one.
    pub(super) fn entry(
        &mut self,
        written: &tree::Entry,
        chare: &Chare,
        attributes: &Attributes,
        scripted: Option<Role>,
    ) -> Entry {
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
        let parameters = self.parameters(written);
        let reply = self.reply(written, chare, attributes);
        let entry = Entry {
            method: self.method(written, parameters),
            role,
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
    ) -> Option<LocalEntry> {
        let parameters = self.local_parameters(written);
        let returns = return_type(written, chare).and_then(|ty| match ty {
            _ if ty.is_void() => Ok(Returns::Nothing),
            _ if ty.pointers > 0 || ty.is_reference => {
                Err(Diagnostic::error(ty.span, "an entry cannot return a pointer or a reference")
                    .help("return the value itself"))
            }
            _ => self.types.unmarshalled(ty).map(Returns::Value),
        });
        let returns = self.diagnostics.report(returns)?;
        Some(LocalEntry { method: self.method(written, parameters), returns })
    }

    fn method(&self, written: &tree::Entry, parameters: Vec<Parameter>) -> Method {
        let name = names::entry(&written.name.text);
        Method { declared: self.declared(&written.name, name, &written.docs), parameters }
    }

    /// Checks the return type, and gives it if the caller gets the value.
    fn reply(
        &self,
        written: &tree::Entry,
        chare: &Chare,
        attributes: &Attributes,
    ) -> Result<Option<Returns>, Diagnostic> {
        let ty = return_type(written, chare)?;
        let returns = if ty.is_void() {
            Returns::Nothing
        } else {
            Returns::Value(self.types.marshalled(ty)?)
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
