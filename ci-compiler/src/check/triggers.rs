//! Finds which entries are triggers, and matches a `when` with the entry that it names.

use std::collections::HashMap;

use super::parameter::is_section_info;
use super::types::Types;
use crate::diagnostic::Diagnostic;
use crate::model::{Transfer, Type};
use crate::source::Span;
use crate::syntax::tree::{Entry, Parameter, Statement, Trigger};

pub struct Triggers<'a> {
    /// All the chare's entries but the constructor.
    entries: &'a [&'a Entry],
    by_name: HashMap<&'a str, Found<'a>>,
}

struct Found<'a> {
    number: usize,
    entry: &'a Entry,
    /// The attribute, or else the first `when`, that makes the entry a trigger.
    cause: Span,
}

impl<'a> Triggers<'a> {
    pub fn find(entries: &'a [&'a Entry]) -> Self {
        let mut awaited = HashMap::new();
        for body in entries.iter().filter_map(|entry| entry.body.as_ref()) {
            collect_awaited(body, &mut awaited);
        }
        let mut by_name = HashMap::new();
        for &entry in entries {
            let (name, number) = (entry.name.text.as_str(), by_name.len());
            let attribute = entry.attributes.iter().find(|it| it.name.text == "trigger");
            if let Some(cause) = attribute.map(|it| it.name.span).or(awaited.get(name).copied()) {
                by_name.entry(name).or_insert(Found { number, entry, cause });
            }
        }
        Self { entries, by_name }
    }

    pub fn is_empty(&self) -> bool {
        self.by_name.is_empty()
    }

    pub fn number(&self, entry: &Entry) -> Option<usize> {
        self.by_name.get(entry.name.text.as_str()).map(|found| found.number)
    }

    pub fn cause(&self, entry: &Entry) -> Option<Span> {
        self.by_name.get(entry.name.text.as_str()).map(|found| found.cause)
    }

    /// The number of the trigger that a `when` waits for.
    pub fn resolve(&self, trigger: &Trigger, types: &Types) -> Result<usize, Diagnostic> {
        let name = &trigger.entry;
        let Some(&Found { number, entry, .. }) = self.by_name.get(name.text.as_str()) else {
            let message = format!("this chare has no entry `{}` to wait for", name.text);
            let known = self.entries.iter().map(|entry| &entry.name.text);
            return Err(Diagnostic::error(name.span, message).suggest(&name.text, known));
        };
        let (given, declared) = (trigger.parameters.len(), entry.parameters.len());
        if given != declared {
            let plural = if declared == 1 { "" } else { "s" };
            let message = format!("`{}` has {declared} parameter{plural}, not {given}", name.text);
            return Err(
                Diagnostic::error(name.span, message).related(entry.name.span, "declared here")
            );
        }
        for (given, declared) in trigger.parameters.iter().zip(&entry.parameters) {
            if !matches(given, declared, types)? {
                let message = format!("this is not the type that `{}` declares", name.text);
                return Err(
                    Diagnostic::error(given.span, message).related(declared.span, "declared here")
                );
            }
        }
        Ok(number)
    }
}

fn matches(given: &Parameter, declared: &Parameter, types: &Types) -> Result<bool, Diagnostic> {
    let resolve = |parameter: &Parameter| {
        if is_section_info(parameter) {
            Ok(Type::SectionInfo)
        } else {
            types.unmarshalled(&parameter.ty)
        }
    };
    // A mistake in the declaration has been reported there.
    let Ok(declared_type) = resolve(declared) else { return Ok(true) };
    Ok(resolve(given)? == declared_type
        && given.dimension.is_some() == declared.dimension.is_some()
        && [Transfer::Marshalled, declared.transfer].contains(&given.transfer))
}

fn collect_awaited<'a>(statements: &'a [Statement], awaited: &mut HashMap<&'a str, Span>) {
    for statement in statements {
        match statement {
            Statement::Serial(_) => {}
            Statement::Case(arms) => {
                for when in arms {
                    for Trigger { entry, .. } in &when.triggers {
                        awaited.entry(&entry.text).or_insert(entry.span);
                    }
                    collect_awaited(&when.body, awaited);
                }
            }
            Statement::If { then, otherwise, .. } => {
                collect_awaited(then, awaited);
                collect_awaited(otherwise, awaited);
            }
            Statement::Loop { body, .. }
            | Statement::Forall { body, .. }
            | Statement::List(body)
            | Statement::Overlap(body) => collect_awaited(body, awaited),
        }
    }
}
