//! Finds a chare's triggers, the entries that a `when` can wait for, and matches each `when` to its
//! entry.

use std::collections::{BTreeMap, HashMap};

use super::Checker;
use super::encoding::Encoding;
use super::hierarchy::Hierarchy;
use super::members::Member;
use super::signature::{self, Overloads, Signature};
use crate::diagnostic::Diagnostic;
use crate::model::Transfer;
use crate::source::Span;
use crate::syntax::ast::{Entry, Statement, Trigger};

/// The triggers of one chare. An entry is identified by its position among the chare's members.
#[derive(Default)]
pub struct Triggers {
    /// The attribute, or else the first `when`, that makes each entry a trigger.
    causes: BTreeMap<usize, Span>,
    /// The number of each trigger, counted from 0 in the order of the members.
    numbers: HashMap<usize, usize>,
    /// The entry that each `when` clause names, by the address of the clause's AST node.
    awaited: HashMap<*const Trigger, usize>,
}

impl Triggers {
    pub(super) fn find<'a>(
        checker: &mut Checker<'a>,
        members: &[Member<'a>],
        hierarchy: &Hierarchy<'a>,
    ) -> Self {
        let mut triggers = Self::default();
        let mut candidates = None;
        for (position, member) in members.iter().enumerate() {
            let attribute = member.entry.attributes.iter().find(|it| it.name.text == "trigger");
            triggers.causes.extend(attribute.map(|it| (position, it.name.span)));
            let Some(body) = &member.entry.body else { continue };
            let candidates =
                candidates.get_or_insert_with(|| Candidates::new(checker, members, hierarchy));
            let (scope, _) = checker.entry_scope(member, hierarchy);
            for trigger in Statement::all(body).into_iter().flat_map(Statement::triggers) {
                let found =
                    checker.with_scope(&scope, |checker| candidates.resolve(checker, trigger));
                if let Some(position) = checker.diagnostics.report(found) {
                    triggers.awaited.insert(trigger, position);
                    triggers.causes.entry(position).or_insert(trigger.entry.span);
                }
            }
        }
        triggers.numbers = triggers.causes.keys().copied().zip(0..).collect();
        triggers
    }

    pub fn is_empty(&self) -> bool {
        self.causes.is_empty()
    }

    pub fn number(&self, position: usize) -> Option<usize> {
        self.numbers.get(&position).copied()
    }

    pub fn cause(&self, position: usize) -> Option<Span> {
        self.causes.get(&position).copied()
    }

    /// Returns the number of the trigger that a `when` clause waits for, or `None` after an error.
    pub fn awaited(&self, trigger: &Trigger) -> Option<usize> {
        self.number(*self.awaited.get(&std::ptr::from_ref(trigger))?)
    }
}

/// The entries that a `when` could name, indexed for overload resolution.
struct Candidates<'a> {
    all: Vec<(&'a Entry, Signature)>,
    by_name: HashMap<&'a str, Vec<usize>>,
    overloads: Overloads<'a>,
}

impl<'a> Candidates<'a> {
    fn new(checker: &mut Checker<'a>, members: &[Member<'a>], hierarchy: &Hierarchy<'a>) -> Self {
        let mut this =
            Self { all: Vec::new(), by_name: HashMap::new(), overloads: Overloads::default() };
        for (position, member @ Member { entry, .. }) in members.iter().enumerate() {
            let (name, signature) = (&entry.name.text, checker.signature_of(member, hierarchy));
            this.overloads.insert(
                name,
                signature.clone(),
                signature::spelling(&entry.parameters),
                position,
            );
            this.by_name.entry(name).or_default().push(position);
            this.all.push((entry, signature));
        }
        this
    }

    fn resolve(&self, checker: &mut Checker, trigger: &Trigger) -> Result<usize, Diagnostic> {
        let Trigger { entry: name, parameters, .. } = trigger;
        let Some(positions) = self.by_name.get(name.text.as_str()) else {
            let error = Diagnostic::error(
                name.span,
                format!("this chare has no entry `{}` to wait for", name.text),
            );
            let count = if checker.may_suggest() { self.all.len() } else { 0 };
            return Err(
                error.suggest(&name.text, self.all[..count].iter().map(|(it, _)| &it.name.text))
            );
        };
        for parameter in parameters {
            checker.resolve_pointee(&parameter.ty, Encoding::Raw)?;
        }
        let signature = checker.signature(parameters);
        let position = match positions[..] {
            [only] => only,
            _ => self
                .overloads
                .get(&name.text, signature.clone(), &signature::spelling(parameters))
                .ok_or_else(|| {
                    let message = format!("no overload of `{}` has these parameters", name.text);
                    Diagnostic::error(name.span, message)
                        .related(self.all[positions[0]].0.name.span, "the first is here")
                })?,
        };
        compare(trigger, &signature, &self.all[position]).map(|()| position)
    }
}

/// Checks that the parameters of a `when` clause are those that its entry declares.
fn compare(
    Trigger { entry: name, parameters, .. }: &Trigger,
    Signature(given): &Signature,
    (entry, Signature(declared)): &(&Entry, Signature),
) -> Result<(), Diagnostic> {
    if given.len() != declared.len() {
        let (given, declared) = (given.len(), declared.len());
        let plural = if declared == 1 { "" } else { "s" };
        let message = format!("`{}` has {declared} parameter{plural}, not {given}", name.text);
        return Err(Diagnostic::error(name.span, message).related(entry.name.span, "declared here"));
    }
    for (index, (parsed, other)) in parameters.iter().zip(&entry.parameters).enumerate() {
        let is_alike = given[index] == declared[index]
            && (parsed.transfer == Transfer::Marshalled
                || (parsed.transfer, parsed.memory) == (other.transfer, other.memory));
        // A type that failed to resolve has been reported at the entry's declaration.
        if !is_alike && declared[index].0.is_some() {
            let message = format!("this is not the type that `{}` declares", name.text);
            return Err(
                Diagnostic::error(parsed.span, message).related(other.span, "declared here")
            );
        }
    }
    Ok(())
}
