//! Finds each `when ResumeFromSync` that the end of a step of the balancer cannot meet.

use super::members::Member;
use crate::diagnostic::Diagnostic;
use crate::model::{Chare, ChareKind};
use crate::names;
use crate::syntax::ast::{Statement, Trigger};

/// Warns of those `when`s. They are not errors, since a program may send the entry itself.
pub fn unmet_whens(chare: &Chare, members: &[Member]) -> Vec<Diagnostic> {
    let statements = members.iter().flat_map(|it| &it.entry.body).flat_map(|it| Statement::all(it));
    let triggers = statements.flat_map(Statement::triggers);
    let warning = |Trigger { entry, refnum, parameters }: &Trigger| {
        let cause = match () {
            _ if chare.kind != ChareKind::Array => "only an array's elements take part in one",
            _ if !parameters.is_empty() => "the runtime sends the entry without parameters",
            _ if refnum.is_some() => "the runtime sends the entry without a reference number",
            _ if chare.resume_entry().is_none() => {
                "the runtime sends the entry as an ordinary message"
            }
            _ => return None,
        };
        let message = format!("no step of the balancer meets this `when`: {cause}");
        let help = "it waits for ever unless the program sends the entry; if it does, give the entry another name";
        Some(Diagnostic::warning(entry.span, message).help(help))
    };
    triggers.filter(|it| names::is_resume_entry(&it.entry.text)).filter_map(warning).collect()
}
