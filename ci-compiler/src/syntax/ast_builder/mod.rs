//! Builds the AST from pest's parse tree, and reports the text that error recovery skipped.

mod chare;
mod leaf;
mod module;
mod parameter;
mod sdag;

use pest::Parser;

use super::ast::{Module, Name, Path};
use super::grammar::{Grammar, Pair, Rule, children, optional};
use super::parse_error;
use super::scan::Scanned;
use crate::diagnostic::{Diagnostic, Diagnostics};
use crate::source::{SourceFile, Span};

/// The state of converting one file's parse tree into an AST.
pub struct AstBuilder<'a> {
    file: &'a SourceFile,
    scanned: &'a Scanned,
    diagnostics: &'a mut Diagnostics,
    /// The modules that are complete.
    modules: Vec<Module>,
}

impl<'a> AstBuilder<'a> {
    pub fn new(
        file: &'a SourceFile,
        scanned: &'a Scanned,
        diagnostics: &'a mut Diagnostics,
    ) -> Self {
        Self { file, scanned, diagnostics, modules: Vec::new() }
    }

    pub fn modules(mut self) -> Vec<Module> {
        let pairs = Grammar::parse(Rule::file, &self.scanned.code)
            .expect("recovery skips any text whose brackets balance");
        for pair in pairs {
            match pair.as_rule() {
                Rule::module => self.module(&pair),
                Rule::unparsed => self.explain(&pair, Rule::module),
                _ => {}
            }
        }
        self.modules
    }

    fn path(&self, pair: &Pair) -> Path {
        Path {
            span: self.span(pair),
            is_global: optional(pair, Rule::global).is_some(),
            segments: children(pair, Rule::name).map(|name| name.as_str().to_owned()).collect(),
        }
    }

    /// Takes a declaration's name from the path that the grammar parsed, and reports any qualifier.
    fn declared_name(&mut self, path: Path) -> Name {
        if path.as_ident().is_none() {
            let error = Diagnostic::error(path.span, "a declaration's name cannot be qualified");
            self.diagnostics.push(error.help("put the declaration inside a `namespace`"));
        }
        Name { text: path.split().1.to_owned(), span: path.span }
    }

    fn name(&self, pair: &Pair) -> Name {
        Name { text: pair.as_str().to_owned(), span: self.span(pair) }
    }

    /// Collects the doc comments before `outer` and, if a `template` line comes between them,
    /// before `inner`.
    fn docs(&self, outer: &Pair, inner: &Pair) -> Vec<String> {
        let mut starts = vec![outer.as_span().start(), inner.as_span().start()];
        starts.dedup();
        starts.iter().filter_map(|start| self.scanned.docs.get(start)).flatten().cloned().collect()
    }

    /// Returns a node's span, without the trailing white space that pest includes when it looks for
    /// an optional part.
    fn span(&self, pair: &Pair) -> Span {
        let start = pair.as_span().start();
        self.file.span(start..start + pair.as_str().trim_end().len())
    }

    fn reject_unsupported(&mut self, parent: &Pair) {
        for child in parent.clone().into_inner() {
            let constructs = match child.as_rule() {
                Rule::accel => "attributes on `initnode` and `initproc`",
                Rule::accel_body => "`[accel]` entries",
                Rule::function_pointer => "function pointers",
                _ => continue,
            };
            self.reject(&child, constructs);
        }
    }

    /// Reports an unsupported construct. Only its first line is underlined, since it can run for
    /// pages.
    fn reject(&mut self, pair: &Pair, constructs: &str) {
        let range = self.file.range(self.span(pair));
        let line = self.file.text[range.clone()].lines().next().unwrap_or_default();
        let span = self.file.span(range.start..range.start + line.trim_end().len());
        self.diagnostics.push(Diagnostic::unsupported(span, constructs));
    }

    /// Reports what recovery has skipped inside `parent`.
    fn explain_all(&mut self, parent: &Pair, expected: Rule) {
        children(parent, Rule::unparsed).for_each(|unparsed| self.explain(&unparsed, expected));
    }

    fn explain(&mut self, unparsed: &Pair, expected: Rule) {
        self.diagnostics.push(self.explanation(unparsed, expected));
    }

    fn explanation(&self, unparsed: &Pair, expected: Rule) -> Diagnostic {
        let skipped = unparsed.as_span().start()..unparsed.as_span().end();
        parse_error::explain(self.file, &self.scanned.code, skipped, expected)
    }
}
