//! Finds which entries are triggers, and matches a `when` with the entry that it names.

use std::collections::{BTreeMap, HashMap};

use super::Checker;
use super::lineage::Lineage;
use super::members::Member;

use super::signature::{self, Overloads, Signature};
use super::types::Encoding;
use crate::diagnostic::Diagnostic;
use crate::model::Transfer;
use crate::source::Span;
use crate::syntax::tree::{Entry, Statement, Trigger};

/// Entries go by their places among the chare's members.
#[derive(Default)]
pub struct Triggers {
    /// The attribute, or else the first `when`, that makes each entry a trigger.
    causes: BTreeMap<usize, Span>,
    numbers: HashMap<usize, usize>,
    /// The entry that each `when` names.
    awaited: HashMap<*const Trigger, usize>,
}

impl Triggers {
    pub(super) fn find<'a>(
        checker: &mut Checker<'a>,
        members: &[Member<'a>],
        lineage: &Lineage<'a>,
    ) -> Self {
        let mut triggers = Self::default();
        let mut candidates = None;
        for (place, member) in members.iter().enumerate() {
            let attribute = member.entry.attributes.iter().find(|it| it.name.text == "trigger");
            triggers.causes.extend(attribute.map(|it| (place, it.name.span)));
            let Some(body) = &member.entry.body else { continue };
            let candidates =
                candidates.get_or_insert_with(|| Candidates::new(checker, members, lineage));
            let (scope, _) = checker.entry_scope(member, lineage);
            each_trigger(body, &mut |trigger| {
                let found = checker.within(&scope, |checker| candidates.resolve(checker, trigger));
                if let Some(place) = checker.diagnostics.report(found) {
                    triggers.awaited.insert(trigger, place);
                    triggers.causes.entry(place).or_insert(trigger.entry.span);
                }
            });
        }
        triggers.numbers = triggers.causes.keys().copied().zip(0..).collect();
        triggers
    }

    pub fn is_empty(&self) -> bool {
        self.causes.is_empty()
    }

    pub fn number(&self, place: usize) -> Option<usize> {
        self.numbers.get(&place).copied()
    }

    pub fn cause(&self, place: usize) -> Option<Span> {
        self.causes.get(&place).copied()
    }

    /// The number of the trigger that a `when` waits for, unless that is a mistake.
    pub fn awaited(&self, trigger: &Trigger) -> Option<usize> {
        self.number(*self.awaited.get(&std::ptr::from_ref(trigger))?)
    }
}

/// The entries that a `when` could name.
struct Candidates<'a> {
    all: Vec<(&'a Entry, Signature)>,
    by_name: HashMap<&'a str, Vec<usize>>,
    overloads: Overloads<'a>,
}

impl<'a> Candidates<'a> {
    fn new(checker: &mut Checker<'a>, members: &[Member<'a>], lineage: &Lineage<'a>) -> Self {
        let mut this =
            Self { all: Vec::new(), by_name: HashMap::new(), overloads: Overloads::default() };
        for (place, member @ Member { entry, .. }) in members.iter().enumerate() {
            let (name, signature) = (&entry.name.text, checker.signature_of(member, lineage));
            this.overloads.insert(
                name,
                signature.clone(),
                signature::spelling(&entry.parameters),
                place,
            );
            this.by_name.entry(name).or_default().push(place);
            this.all.push((entry, signature));
        }
        this
    }

    fn resolve(&self, checker: &mut Checker, trigger: &Trigger) -> Result<usize, Diagnostic> {
        let Trigger { entry: name, parameters, .. } = trigger;
        let Some(places) = self.by_name.get(name.text.as_str()) else {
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
            checker.pointee(&parameter.ty, Encoding::Raw)?;
        }
        let signature = checker.signature(parameters);
        let place = match places[..] {
            [only] => only,
            _ => self
                .overloads
                .get(&name.text, signature.clone(), &signature::spelling(parameters))
                .ok_or_else(|| {
                    let message = format!("no overload of `{}` has these parameters", name.text);
                    Diagnostic::error(name.span, message)
                        .related(self.all[places[0]].0.name.span, "the first is here")
                })?,
        };
        compare(trigger, &signature, &self.all[place]).map(|()| place)
    }
}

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
    for (index, (written, other)) in parameters.iter().zip(&entry.parameters).enumerate() {
        let is_alike = given[index] == declared[index]
            && (written.transfer == Transfer::Marshalled
                || (written.transfer, written.memory) == (other.transfer, other.memory));
        // A mistake in the declaration is reported there.
        if !is_alike && declared[index].0.is_some() {
            let message = format!("this is not the type that `{}` declares", name.text);
            return Err(
                Diagnostic::error(written.span, message).related(other.span, "declared here")
            );
        }
    }
    Ok(())
}

fn each_trigger(statements: &[Statement], visit: &mut impl FnMut(&Trigger)) {
    for statement in statements {
        match statement {
            Statement::Serial { .. } => {}
            Statement::Case(arms) => {
                for when in arms {
                    when.triggers.iter().for_each(&mut *visit);
                    each_trigger(&when.body, visit);
                }
            }
            Statement::If { then, otherwise, .. } => {
                each_trigger(then, visit);
                each_trigger(otherwise, visit);
            }
            Statement::Loop { body, .. }
            | Statement::Forall { body, .. }
            | Statement::List(body)
            | Statement::Overlap(body) => each_trigger(body, visit),
        }
    }
}
