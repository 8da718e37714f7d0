//! Checks SDAG bodies, and resolves the variables that their fragments of code use.

use std::collections::HashSet;

use proc_macro2::Ident;
use quote::ToTokens;

use super::cpp_fragment::{self, StubNames, StubPrefix};
use super::duplicates::DuplicateChecker;
use super::hierarchy::Hierarchy;
use super::members::Member;
use super::name_allocator::NameAllocator;
use super::parameter::is_section_info;
use super::rust_fragment::{self, FragmentSyntax, Operand};
use super::triggers::Triggers;
use super::{Checker, FragmentLanguage};
use crate::diagnostic::Diagnostic;
use crate::model::sdag::{
    AwaitedTrigger, Code, CodeLine, CodeSource, Counter, CounterKind, CounterPlace, LoopVariable,
    RustCode, Scope, SdagProgram, StackSlot, Statement, Stub, Variable, VariableUse, When,
};
use crate::names;
use crate::source::Span;
use crate::syntax::ast::{self, ForInit, Name};

impl<'a> Checker<'a> {
    /// Checks all the SDAG bodies of a chare. Returns `None` if it has neither a body nor a
    /// trigger.
    pub(super) fn sdag(
        &mut self,
        members: &[Member<'a>],
        hierarchy: &Hierarchy<'a>,
        triggers: &Triggers,
        allocator: &mut NameAllocator,
    ) -> Option<SdagProgram> {
        let mut sdag = SdagProgram { bodies: Vec::new(), loop_variables: Vec::new() };
        for (position, member @ Member { entry, .. }) in members.iter().enumerate() {
            let Some(body) = &entry.body else { continue };
            self.diagnostics.extend(triggers.cause(position).map(|cause| {
                Diagnostic::error(entry.name.span, "an entry with an SDAG body cannot be a trigger")
                    .related(cause, "this makes it a trigger")
            }));
            let (scope, _) = self.entry_scope(member, hierarchy);
            self.with_scope(&scope, |checker| {
                checker.import_namespaces();
                let mut resolver = Resolver {
                    checker,
                    triggers,
                    allocator,
                    stubs: StubNames::new(&member.name),
                    scopes: Vec::new(),
                    implicit_parameters: HashSet::new(),
                    loop_variables: &mut sdag.loop_variables,
                };
                let parameters = entry.parameters.iter().map(|it| it.name.as_ref());
                resolver.open(Scope::Entry(sdag.bodies.len()), parameters);
                resolver.note_implicit_parameter(&entry.parameters);
                sdag.bodies.push(resolver.statements(body));
            });
        }
        (!sdag.bodies.is_empty() || !triggers.is_empty()).then_some(sdag)
    }
}

/// The state of name resolution within one entry's SDAG body.
struct Resolver<'a, 'm> {
    checker: &'a mut Checker<'m>,
    triggers: &'a Triggers,
    allocator: &'a mut NameAllocator,
    stubs: StubNames,
    /// The variables of each open scope, with their names in the `.ci` file.
    scopes: Vec<Vec<(&'a Name, Variable)>>,
    /// The names of the parameters that every C++ block in their scope gets.
    implicit_parameters: HashSet<Span>,
    loop_variables: &'a mut Vec<LoopVariable>,
}

impl<'a> Resolver<'a, '_> {
    fn statements(&mut self, statements: &'a [ast::Statement]) -> Vec<Statement> {
        statements.iter().flat_map(|statement| self.statement(statement)).collect()
    }

    fn statement(&mut self, statement: &'a ast::Statement) -> Vec<Statement> {
        vec![match statement {
            ast::Statement::Serial { label, block } => {
                let label = label.map(|label| self.checker.sources.text(label));
                let name = label.map_or_else(
                    || format!("({})", self.checker.origin(*block).short()),
                    String::from,
                );
                let prefix = self.stubs.serial(label);
                Statement::Serial(self.code(*block, FragmentSyntax::Block, &prefix, ""), name)
            }
            ast::Statement::List(statements) => return self.statements(statements),
            ast::Statement::Case(arms) => {
                Statement::Case(arms.iter().map(|when| self.when(when)).collect())
            }
            ast::Statement::If { condition, then, otherwise } => {
                let prefix = self.stubs.numbered("if");
                Statement::If {
                    condition: self.expression(*condition, &prefix, ""),
                    then: self.statements(then),
                    otherwise: self.statements(otherwise),
                }
            }
            ast::Statement::Loop { start, condition, step, body } => {
                let is_for = start.is_some() || step.is_some();
                let (prefix, test) = match is_for {
                    true => (self.stubs.numbered("for"), "_test"),
                    false => (self.stubs.numbered("while"), ""),
                };
                let step_text = step.map_or("", |step| self.checker.sources.text(step));
                let descends = ["--", "-="].iter().any(|operator| step_text.contains(operator));
                return self.loop_with_init(start.as_ref(), &prefix, |this| {
                    let counters = match start {
                        Some(ForInit::Variable { .. }) => vec![this.newest_variable(if descends {
                            CounterKind::Down
                        } else {
                            CounterKind::Up
                        })],
                        _ => condition.map_or(Vec::new(), |it| this.counters_in(it)),
                    };
                    let condition =
                        condition.map(|condition| this.expression(condition, &prefix, test));
                    let mut body = this.statements(body);
                    body.extend(step.and_then(|step| this.for_part(step, &prefix, "_step")));
                    Statement::Loop { condition, counters, body }
                });
            }
            ast::Statement::Forall { index, low, high, stride, body } => {
                let prefix = self.stubs.numbered("forall");
                let parts = [(low, "_low"), (high, "_high"), (stride, "_stride")];
                let [low, high, stride] =
                    parts.map(|(code, part)| self.expression(*code, &prefix, part));
                self.open(Scope::Index, [Some(index)]);
                let index = Box::new(self.newest_variable(CounterKind::Forall));
                let body = self.statements(body);
                self.scopes.pop();
                Statement::Forall { index, low, high, stride: stride.into(), body }
            }
            ast::Statement::Overlap(branches) => {
                Statement::Overlap(branches.iter().map(|it| self.statement(it)).collect())
            }
        }]
    }

    /// The variable of the scope that a `for` or a `forall` has just opened, as its counter.
    fn newest_variable(&self, kind: CounterKind) -> Counter {
        let (name, variable) =
            self.scopes.last().and_then(|it| it.first()).expect("the loop has declared it");
        Counter { name: name.text.clone(), place: CounterPlace::Variable(variable.clone()), kind }
    }

    /// The counters of a loop that declares no variable: the fields and variables that its condition compares.
    fn counters_in(&self, condition: Span) -> Vec<Counter> {
        if self.checker.options.fragments == FragmentLanguage::Cpp {
            return Vec::new();
        }
        let counter = |(operand, kind)| {
            let (name, place) = match operand {
                Operand::Field(field) => {
                    (format!("self.{}", field.to_token_stream()), CounterPlace::Field(field))
                }
                Operand::Word(word) => {
                    let (name, variable) =
                        self.scopes.iter().rev().flatten().find(|(_, it)| it.name == word)?;
                    (name.text.clone(), CounterPlace::Variable(variable.clone()))
                }
            };
            Some(Counter { name, place, kind })
        };
        let operands = rust_fragment::counted_operands(self.checker.sources.text(condition));
        operands.into_iter().filter_map(counter).collect()
    }

    /// Resolves a loop together with the initialiser of its `for`. A plain initialiser goes before
    /// the loop, and a variable's scope goes around it.
    fn loop_with_init(
        &mut self,
        start: Option<&'a ForInit>,
        prefix: &StubPrefix,
        build_loop: impl FnOnce(&mut Self) -> Statement,
    ) -> Vec<Statement> {
        match start {
            None => vec![build_loop(self)],
            Some(ForInit::Code(code)) => self
                .for_part(*code, prefix, "_start")
                .into_iter()
                .chain([build_loop(self)])
                .collect(),
            Some(ForInit::Variable { ty, name, value }) => {
                let resolved = match ty.path.as_ident() {
                    Some("let" | "auto") => Err(untyped_variable(ty.span)),
                    _ => self.checker.resolve_marshalled(ty),
                };
                let variable = self.loop_variables.len();
                let ty = self.checker.diagnostics.report(resolved);
                let (ci_name, origin) = (name.text.clone(), self.checker.origin(name.span));
                self.loop_variables.extend(ty.map(|ty| LoopVariable { ci_name, ty, origin }));
                let value = self.expression(*value, prefix, "_start");
                self.open(Scope::For(variable), [Some(name)]);
                let body = vec![build_loop(self)];
                self.scopes.pop();
                vec![Statement::Let { variable, value, body }]
            }
        }
    }

    /// Resolves the initialiser or the step of a `for`, where C's `++` and `--` are allowed.
    fn for_part(&mut self, span: Span, prefix: &StubPrefix, part: &str) -> Option<Statement> {
        if self.checker.options.fragments == FragmentLanguage::Cpp {
            return Some(Statement::Run(self.stub(span, FragmentSyntax::Expression, prefix, part)));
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
        let (mut rust, variable_uses) = self.rust_fragment(operand, FragmentSyntax::Expression);
        rust.lines.last_mut()?.text += ending;
        Some(Statement::Run(Code { source: CodeSource::Rust(rust), variable_uses }))
    }

    fn when(&mut self, when: &'a ast::When) -> When {
        let outer = self.scopes.len();
        let mut refnum = |code| {
            let prefix = self.stubs.numbered("refnum");
            self.expression(code, &prefix, "")
        };
        let refnums: Vec<_> = when.triggers.iter().map(|it| it.refnum.map(&mut refnum)).collect();
        let mut awaited = Vec::new();
        for (parsed, refnum) in when.triggers.iter().zip(refnums) {
            let trigger = self.triggers.awaited(parsed).unwrap_or_default();
            // As in Charm++, a name that several messages of one `when` have is that of the first.
            let earlier: HashSet<_> =
                self.scopes[outer..].iter().flatten().map(|it| &it.0.text).collect();
            let is_new = |name: &&Name| !earlier.contains(&name.text);
            let names: Vec<_> =
                parsed.parameters.iter().map(|it| it.name.as_ref().filter(is_new)).collect();
            self.open(Scope::Trigger(trigger), names);
            self.note_implicit_parameter(&parsed.parameters);
            awaited.push(AwaitedTrigger { trigger, refnum });
        }
        let mut unique = DuplicateChecker::new("parameter");
        for (parsed, variable) in self.scopes[outer..].iter().flatten() {
            let name = Name { text: variable.name.to_string(), span: parsed.span };
            self.checker.diagnostics.report(unique.declare(&name));
        }
        let body = self.statements(&when.body);
        self.scopes.truncate(outer);
        When { origin: self.checker.origin(when.keyword), awaited, body }
    }

    /// Notes a first parameter that Charm++ does not declare: a section's handle, or a checkpoint's outcome.
    fn note_implicit_parameter(&mut self, parameters: &[ast::Parameter]) {
        let is_implicit = |it: &&ast::Parameter| is_section_info(it) || it.ty.is("Checkpointed");
        let first = parameters.first().filter(|_| self.checker.options.passes_implicit_parameters);
        self.implicit_parameters
            .extend(first.filter(is_implicit).and_then(|it| Some(it.name.as_ref()?.span)));
    }

    /// Opens a scope with a variable for each of `fields` that has a name.
    fn open(&mut self, scope: Scope, fields: impl IntoIterator<Item = Option<&'a Name>>) {
        let depth = self.scopes.len();
        let mut variables: Vec<(&Name, Variable)> = Vec::new();
        for (field, ci_name) in fields.into_iter().enumerate() {
            let Some(ci_name) = ci_name else { continue };
            // `N` and `n` become `n` and `n_`, as they do in a method.
            let is_cpp = self.checker.options.fragments == FragmentLanguage::Cpp;
            let is_ours = |name: &Ident| names::RESERVED_IN_SDAG.iter().any(|taken| name == taken);
            let name = names::variable(&ci_name.text, |name| {
                // In Rust code an inner variable shadows an outer one. A C++ fragment can use both
                // `N` and `n`, so its stub needs different names for them.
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
            variables.push((ci_name, Variable { name, scope, slot: StackSlot { depth, field } }));
        }
        self.scopes.push(variables);
    }

    fn expression(&mut self, span: Span, prefix: &StubPrefix, part: &str) -> Code {
        self.code(span, FragmentSyntax::Expression, prefix, part)
    }

    /// Resolves a fragment. If it is C++, `prefix` and `part` make the name of its stub.
    fn code(
        &mut self,
        span: Span,
        syntax: FragmentSyntax,
        prefix: &StubPrefix,
        part: &str,
    ) -> Code {
        if self.checker.options.fragments == FragmentLanguage::Cpp {
            return self.stub(span, syntax, prefix, part);
        }
        let (rust, variable_uses) = self.rust_fragment(span, syntax);
        Code { source: CodeSource::Rust(rust), variable_uses }
    }

    fn stub(
        &mut self,
        span: Span,
        syntax: FragmentSyntax,
        prefix: &StubPrefix,
        part: &str,
    ) -> Code {
        let text = self.checker.sources.text(span);
        let mut words: HashSet<_> = cpp_fragment::free_words(text).collect();
        if let FragmentSyntax::Block = syntax {
            let names = self.scopes.iter().flatten().map(|(name, _)| name);
            words.extend(
                names.filter(|it| self.implicit_parameters.contains(&it.span)).map(|it| &*it.text),
            );
        }
        // The innermost variable of a name removes the word, so outer ones do not match it.
        let used = self.scopes.iter().flatten().rev().filter(|(name, _)| words.remove(&*name.text));
        let variable_use = |(_, variable): &(_, Variable)| VariableUse {
            variable: variable.clone(),
            origin: self.checker.origin(span),
            is_borrow: true,
        };
        let mut variable_uses: Vec<_> = used.map(variable_use).collect();
        variable_uses.reverse();
        let (name, origin) = (prefix.allocate(part, self.allocator), self.checker.origin(span));
        Code { source: CodeSource::Cpp(Stub { name, cpp: text.to_owned(), origin }), variable_uses }
    }

    fn rust_fragment(
        &mut self,
        span: Span,
        syntax: FragmentSyntax,
    ) -> (RustCode, Vec<VariableUse>) {
        let text = self.checker.sources.text(span);
        let words = self
            .checker
            .diagnostics
            .report(rust_fragment::analyse(text, span, syntax))
            .unwrap_or_default();
        let lines = words.lines(text).into_iter().map(|(start, text)| CodeLine {
            text: text.to_owned(),
            origin: self.checker.origin(span.part(start..start)),
        });
        let lines = lines.collect();
        let mut seen = HashSet::new();
        let distinct = words.free.iter().filter(|word| seen.insert(&word.text));
        let variable_uses = distinct.filter_map(|word| {
            Some(VariableUse {
                variable: self.variable(word)?,
                origin: self.checker.origin(word.span),
                is_borrow: words.moves.leaves(&word.text),
            })
        });
        let has_return = words.free.iter().any(|word| word.text == "return");
        (
            RustCode { lines, has_return, is_bare_integer: words.is_bare_integer },
            variable_uses.collect(),
        )
    }

    /// Finds the innermost variable that `word` names, and warns if `word` is a variable's `.ci`
    /// spelling instead.
    fn variable(&mut self, word: &Name) -> Option<Variable> {
        let innermost_first = || self.scopes.iter().rev().flatten();
        if let Some((_, variable)) = innermost_first().find(|(_, it)| it.name == word.text) {
            return Some(variable.clone());
        }
        let (ci_name, variable) = innermost_first().find(|(name, _)| name.text == word.text)?;
        // A variable named `type` is `r#type` in Rust, so a plain `type` is meant as the keyword.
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
