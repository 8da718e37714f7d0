//! Checks SDAG bodies, and resolves the variables that their code mentions.

use std::collections::HashSet;

use proc_macro2::Ident;

use super::Checker;
use super::code::{self, Syntax};
use super::triggers::Triggers;
use super::unique::Unique;
use crate::diagnostic::Diagnostic;
use crate::model::sdag::{
    Code, Line, Mention, Scope, Script, Slot, Statement, Variable, Wanted, When,
};
use crate::model::{Origin, Type};
use crate::names;
use crate::source::Span;
use crate::syntax::tree::{self, Entry, Name, Start};

impl Checker<'_> {
    pub(super) fn script(&mut self, entries: &[&Entry], triggers: &Triggers) -> Option<Script> {
        let mut resolver =
            Resolver { checker: self, triggers, scopes: Vec::new(), loop_variables: Vec::new() };
        let mut bodies = Vec::new();
        for entry in entries {
            bodies.extend(resolver.entry(entry, bodies.len()));
        }
        let loop_variables = resolver.loop_variables;
        (!bodies.is_empty() || !triggers.is_empty()).then_some(Script { bodies, loop_variables })
    }
}

struct Resolver<'a, 'm> {
    checker: &'a mut Checker<'m>,
    triggers: &'a Triggers<'a>,
    /// The variables of each open scope, with their names in the `.ci` file.
    scopes: Vec<Vec<(&'a Name, Variable)>>,
    loop_variables: Vec<(Type, Origin)>,
}

impl<'a> Resolver<'a, '_> {
    fn entry(&mut self, entry: &'a Entry, number: usize) -> Option<Vec<Statement>> {
        let body = entry.body.as_ref()?;
        self.checker.diagnostics.extend(self.triggers.cause(entry).map(|cause| {
            Diagnostic::error(entry.name.span, "an entry with an SDAG body cannot be a trigger")
                .related(cause, "this makes it a trigger")
        }));
        self.open(Scope::Entry(number), entry.parameters.iter().map(|it| it.name.as_ref()));
        let body = self.statements(body);
        self.scopes.clear();
        Some(body)
    }

    fn statements(&mut self, statements: &'a [tree::Statement]) -> Vec<Statement> {
        statements.iter().flat_map(|statement| self.statement(statement)).collect()
    }

    fn statement(&mut self, statement: &'a tree::Statement) -> Vec<Statement> {
        vec![match statement {
            tree::Statement::Serial(block) => Statement::Run(self.code(*block, Syntax::Block)),
            tree::Statement::List(statements) => return self.statements(statements),
            tree::Statement::Case(arms) => {
                Statement::Case(arms.iter().map(|when| self.when(when)).collect())
            }
            tree::Statement::If { condition, then, otherwise } => Statement::If {
                condition: self.expression(*condition),
                then: self.statements(then),
                otherwise: self.statements(otherwise),
            },
            tree::Statement::Loop { start, condition, step, body } => {
                return self.started(start.as_ref(), |this| {
                    let condition = condition.map(|condition| this.expression(condition));
                    let mut body = this.statements(body);
                    body.extend(step.and_then(|step| this.for_part(step)));
                    Statement::Loop { condition, body }
                });
            }
            tree::Statement::Forall { index, low, high, stride, body } => {
                let [low, high, stride] = [low, high, stride].map(|code| self.expression(*code));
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
        repetition: impl FnOnce(&mut Self) -> Statement,
    ) -> Vec<Statement> {
        match start {
            None => vec![repetition(self)],
            Some(Start::Code(code)) => {
                self.for_part(*code).into_iter().chain([repetition(self)]).collect()
            }
            Some(Start::Variable { ty, name, value }) => {
                let resolved = match ty.name.as_str() {
                    "let" | "auto" => Err(untyped_variable(ty.span)),
                    _ => self.checker.types.marshalled(ty),
                };
                let variable = self.loop_variables.len();
                let ty = self.checker.diagnostics.report(resolved);
                self.loop_variables.extend(ty.map(|ty| (ty, self.checker.origin(name.span))));
                let value = self.expression(*value);
                self.open(Scope::For(variable), [Some(name)]);
                let body = vec![repetition(self)];
                self.scopes.pop();
                vec![Statement::Let { variable, value, body }]
            }
        }
    }

    /// The first or the third part of a `for`, where C's `++` and `--` are allowed.
    fn for_part(&mut self, span: Span) -> Option<Statement> {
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
        let mut code = self.expression(operand);
        code.lines.last_mut()?.text += ending;
        Some(Statement::Run(code))
    }

    fn when(&mut self, when: &'a tree::When) -> When {
        let outer = self.scopes.len();
        let refnums: Vec<_> =
            when.triggers.iter().map(|it| it.refnum.map(|code| self.expression(code))).collect();
        let mut wanted = Vec::new();
        for (written, refnum) in when.triggers.iter().zip(refnums) {
            let resolved = self.triggers.resolve(written, &self.checker.types);
            let trigger = self.checker.diagnostics.report(resolved).unwrap_or_default();
            self.open(
                Scope::Trigger(trigger),
                written.parameters.iter().map(|it| it.name.as_ref()),
            );
            wanted.push(Wanted { trigger, refnum });
        }
        let mut unique = Unique::new("parameter");
        for (name, variable) in self.scopes[outer..].iter().flatten() {
            self.checker.diagnostics.report(unique.claim(name, &variable.name));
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
            let is_taken = |name: &Ident| {
                variables.iter().any(|(other, it)| it.name == *name && other.text != ci_name.text)
            };
            let name = names::variable(&ci_name.text, is_taken);
            if names::TAKEN_IN_SDAG.iter().any(|taken| name == taken) {
                let message = format!("SDAG code already has a variable `{name}`");
                let error = Diagnostic::error(ci_name.span, message).help("rename this one");
                self.checker.diagnostics.push(error);
            }
            variables.push((ci_name, Variable { name, scope, slot: Slot { depth, field } }));
        }
        self.scopes.push(variables);
    }

    fn expression(&mut self, span: Span) -> Code {
        self.code(span, Syntax::Expression)
    }

    fn code(&mut self, span: Span, syntax: Syntax) -> Code {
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
        Code {
            lines,
            mentions: mentions.collect(),
            is_bare_integer: words.is_bare_integer,
            mentions_return: words.free.iter().any(|word| word.text == "return"),
        }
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
