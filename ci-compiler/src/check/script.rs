//! Checks SDAG bodies, and resolves the variables that their code mentions.

use std::collections::HashSet;

use proc_macro2::Ident;

use super::claims::Claims;
use super::code::{self, Syntax};
use super::cpp::{self, Stem, StubNames};
use super::lineage::Lineage;
use super::members::Member;
use super::triggers::Triggers;
use super::unique::Unique;
use super::{Checker, Fragments};
use crate::diagnostic::Diagnostic;
use crate::model::sdag::{
    Code, Line, LoopVariable, Mention, Pasted, Scope, Script, Slot, Source, Statement, Stub,
    Variable, Wanted, When,
};
use crate::names;
use crate::source::Span;
use crate::syntax::tree::{self, Name, Start};

impl<'a> Checker<'a> {
    pub(super) fn script(
        &mut self,
        members: &[Member<'a>],
        lineage: &Lineage<'a>,
        triggers: &Triggers,
        claims: &mut Claims,
    ) -> Option<Script> {
        let mut script = Script { bodies: Vec::new(), loop_variables: Vec::new() };
        for (place, member @ Member { entry, .. }) in members.iter().enumerate() {
            let Some(body) = &entry.body else { continue };
            self.diagnostics.extend(triggers.cause(place).map(|cause| {
                Diagnostic::error(entry.name.span, "an entry with an SDAG body cannot be a trigger")
                    .related(cause, "this makes it a trigger")
            }));
            let (scope, _) = self.entry_scope(member, lineage);
            self.within(&scope, |checker| {
                checker.open_namespaces();
                let mut resolver = Resolver {
                    checker,
                    triggers,
                    claims,
                    stubs: StubNames::new(&member.name),
                    scopes: Vec::new(),
                    loop_variables: &mut script.loop_variables,
                };
                let parameters = entry.parameters.iter().map(|it| it.name.as_ref());
                resolver.open(Scope::Entry(script.bodies.len()), parameters);
                script.bodies.push(resolver.statements(body));
            });
        }
        (!script.bodies.is_empty() || !triggers.is_empty()).then_some(script)
    }
}

/// Checks one entry's body.
struct Resolver<'a, 'm> {
    checker: &'a mut Checker<'m>,
    triggers: &'a Triggers,
    claims: &'a mut Claims,
    stubs: StubNames,
    /// The variables of each open scope, with their names in the `.ci` file.
    scopes: Vec<Vec<(&'a Name, Variable)>>,
    loop_variables: &'a mut Vec<LoopVariable>,
}

impl<'a> Resolver<'a, '_> {
    fn statements(&mut self, statements: &'a [tree::Statement]) -> Vec<Statement> {
        statements.iter().flat_map(|statement| self.statement(statement)).collect()
    }

    fn statement(&mut self, statement: &'a tree::Statement) -> Vec<Statement> {
        vec![match statement {
            tree::Statement::Serial { label, block } => {
                let stem = self.stubs.serial(label.map(|label| self.checker.sources.text(label)));
                Statement::Run(self.code(*block, Syntax::Block, &stem, ""))
            }
            tree::Statement::List(statements) => return self.statements(statements),
            tree::Statement::Case(arms) => {
                Statement::Case(arms.iter().map(|when| self.when(when)).collect())
            }
            tree::Statement::If { condition, then, otherwise } => {
                let stem = self.stubs.numbered("if");
                Statement::If {
                    condition: self.expression(*condition, &stem, ""),
                    then: self.statements(then),
                    otherwise: self.statements(otherwise),
                }
            }
            tree::Statement::Loop { start, condition, step, body } => {
                let is_for = start.is_some() || step.is_some();
                let (stem, test) = match is_for {
                    true => (self.stubs.numbered("for"), "_test"),
                    false => (self.stubs.numbered("while"), ""),
                };
                return self.started(start.as_ref(), &stem, |this| {
                    let condition =
                        condition.map(|condition| this.expression(condition, &stem, test));
                    let mut body = this.statements(body);
                    body.extend(step.and_then(|step| this.for_part(step, &stem, "_step")));
                    Statement::Loop { condition, body }
                });
            }
            tree::Statement::Forall { index, low, high, stride, body } => {
                let stem = self.stubs.numbered("forall");
                let parts = [(low, "_low"), (high, "_high"), (stride, "_stride")];
                let [low, high, stride] =
                    parts.map(|(code, part)| self.expression(*code, &stem, part));
                self.open(Scope::Index, [Some(index)]);
                let body = self.statements(body);
                self.scopes.pop();
                Statement::Forall { low, high, stride, body }
            }
            tree::Statement::Overlap(branches) => {
                Statement::Overlap(branches.iter().map(|it| self.statement(it)).collect())
            }
        }]
    }

    /// A loop, with the first part of its `for` before or around it.
    fn started(
        &mut self,
        start: Option<&'a Start>,
        stem: &Stem,
        repetition: impl FnOnce(&mut Self) -> Statement,
    ) -> Vec<Statement> {
        match start {
            None => vec![repetition(self)],
            Some(Start::Code(code)) => {
                self.for_part(*code, stem, "_start").into_iter().chain([repetition(self)]).collect()
            }
            Some(Start::Variable { ty, name, value }) => {
                let resolved = match ty.path.plain() {
                    Some("let" | "auto") => Err(untyped_variable(ty.span)),
                    _ => self.checker.marshalled(ty),
                };
                let variable = self.loop_variables.len();
                let ty = self.checker.diagnostics.report(resolved);
                let (ci_name, origin) = (name.text.clone(), self.checker.origin(name.span));
                self.loop_variables.extend(ty.map(|ty| LoopVariable { ci_name, ty, origin }));
                let value = self.expression(*value, stem, "_start");
                self.open(Scope::For(variable), [Some(name)]);
                let body = vec![repetition(self)];
                self.scopes.pop();
                vec![Statement::Let { variable, value, body }]
            }
        }
    }

    /// The first or the third part of a `for`, where C's `++` and `--` are allowed.
    fn for_part(&mut self, span: Span, stem: &Stem, part: &str) -> Option<Statement> {
        if self.checker.options.fragments == Fragments::Cpp {
            return Some(Statement::Run(self.stub(span, stem, part)));
        }
        let text = self.checker.sources.text(span);
        let (before, after) =
            (span.part(0..text.len().saturating_sub(2)), span.part(2..text.len()));
        let (operand, ending) = match text {
            _ if text.ends_with("++") => (before, " += 1;"),
            _ if text.ends_with("--") => (before, " -= 1;"),
            _ if text.starts_with("++") => (after, " += 1;"),
            _ if text.starts_with("--") => (after, " -= 1;"),
            _ => (span, ";"),
        };
        if text.split_whitespace().next() == Some("let") {
            self.checker.diagnostics.push(untyped_variable(span.part(0.."let".len())));
            return None;
        }
        let (mut pasted, mentions) = self.pasted(operand, Syntax::Expression);
        pasted.lines.last_mut()?.text += ending;
        Some(Statement::Run(Code { source: Source::Pasted(pasted), mentions }))
    }

    fn when(&mut self, when: &'a tree::When) -> When {
        let outer = self.scopes.len();
        let mut refnum = |code| {
            let stem = self.stubs.numbered("refnum");
            self.expression(code, &stem, "")
        };
        let refnums: Vec<_> = when.triggers.iter().map(|it| it.refnum.map(&mut refnum)).collect();
        let mut wanted = Vec::new();
        for (written, refnum) in when.triggers.iter().zip(refnums) {
            let trigger = self.triggers.awaited(written).unwrap_or_default();
            self.open(
                Scope::Trigger(trigger),
                written.parameters.iter().map(|it| it.name.as_ref()),
            );
            wanted.push(Wanted { trigger, refnum });
        }
        let mut unique = Unique::new("parameter");
        for (written, variable) in self.scopes[outer..].iter().flatten() {
            let name = Name { text: variable.name.to_string(), span: written.span };
            self.checker.diagnostics.report(unique.claim(&name));
        }
        let body = self.statements(&when.body);
        self.scopes.truncate(outer);
        When { origin: self.checker.origin(when.keyword), wanted, body }
    }

    /// Opens a scope. A field without a name binds nothing.
    fn open(&mut self, scope: Scope, fields: impl IntoIterator<Item = Option<&'a Name>>) {
        let depth = self.scopes.len();
        let mut variables: Vec<(&Name, Variable)> = Vec::new();
        for (field, ci_name) in fields.into_iter().enumerate() {
            let Some(ci_name) = ci_name else { continue };
            // `N` and `n` become `n` and `n_`, as they do in a method.
            let is_cpp = self.checker.options.fragments == Fragments::Cpp;
            let is_ours = |name: &Ident| names::TAKEN_IN_SDAG.iter().any(|taken| name == taken);
            let name = names::variable(&ci_name.text, |name| {
                // Rust code means the innermost of a name, but C++ can tell `N` from `n`.
                let outer = self.scopes.iter().filter(|_| is_cpp).flatten();
                let mut others = outer.chain(&variables);
                is_cpp && is_ours(name)
                    || others.any(|(other, it)| it.name == *name && other.text != ci_name.text)
            });
            if is_ours(&name) {
                let message = format!("SDAG code already has a variable `{name}`");
                let error = Diagnostic::error(ci_name.span, message).help("rename this one");
                self.checker.diagnostics.push(error);
            }
            variables.push((ci_name, Variable { name, scope, slot: Slot { depth, field } }));
        }
        self.scopes.push(variables);
    }

    fn expression(&mut self, span: Span, stem: &Stem, part: &str) -> Code {
        self.code(span, Syntax::Expression, stem, part)
    }

    /// If the code is C++, `stem` and `part` name the method that stands for it.
    fn code(&mut self, span: Span, syntax: Syntax, stem: &Stem, part: &str) -> Code {
        if self.checker.options.fragments == Fragments::Cpp {
            return self.stub(span, stem, part);
        }
        let (pasted, mentions) = self.pasted(span, syntax);
        Code { source: Source::Pasted(pasted), mentions }
    }

    fn stub(&mut self, span: Span, stem: &Stem, part: &str) -> Code {
        let text = self.checker.sources.text(span);
        let mut words: HashSet<_> = cpp::free_words(text).collect();
        // The innermost variable of a name takes the word, and so hides the others.
        let mentioned =
            self.scopes.iter().flatten().rev().filter(|(name, _)| words.remove(&*name.text));
        let mention = |(_, variable): &(_, Variable)| Mention {
            variable: variable.clone(),
            origin: self.checker.origin(span),
        };
        let mut mentions: Vec<_> = mentioned.map(mention).collect();
        mentions.reverse();
        let (name, origin) = (stem.claim(part, self.claims), self.checker.origin(span));
        Code { source: Source::Method(Stub { name, cpp: text.to_owned(), origin }), mentions }
    }

    fn pasted(&mut self, span: Span, syntax: Syntax) -> (Pasted, Vec<Mention>) {
        let text = self.checker.sources.text(span);
        let words =
            self.checker.diagnostics.report(code::read(text, span, syntax)).unwrap_or_default();
        let lines = words.lines(text).into_iter().map(|(start, text)| Line {
            text: text.to_owned(),
            origin: self.checker.origin(span.part(start..start)),
        });
        let lines = lines.collect();
        let mut seen = HashSet::new();
        let distinct = words.free.iter().filter(|word| seen.insert(&word.text));
        let mentions = distinct.filter_map(|word| {
            Some(Mention { variable: self.variable(word)?, origin: self.checker.origin(word.span) })
        });
        let mentions_return = words.free.iter().any(|word| word.text == "return");
        (
            Pasted { lines, mentions_return, is_bare_integer: words.is_bare_integer },
            mentions.collect(),
        )
    }

    /// The innermost variable that `word` names.
    fn variable(&mut self, word: &Name) -> Option<Variable> {
        let innermost_first = || self.scopes.iter().rev().flatten();
        if let Some((_, variable)) = innermost_first().find(|(_, it)| it.name == word.text) {
            return Some(variable.clone());
        }
        let (ci_name, variable) = innermost_first().find(|(name, _)| name.text == word.text)?;
        // A keyword is spelt alike but for `r#` or `_`, and is meant as the keyword.
        if variable.name != names::escaped(&word.text) {
            let message =
                format!("in Rust code the variable `{}` is `{}`", word.text, variable.name);
            let warning = Diagnostic::warning(word.span, message);
            self.checker.diagnostics.push(warning.related(ci_name.span, "declared here"));
        }
        None
    }
}

fn untyped_variable(span: Span) -> Diagnostic {
    Diagnostic::error(span, "the variable of a `for` needs a `.ci` type")
        .help("write it as in `for (int i = 0; i < n; i += 1)`")
}
