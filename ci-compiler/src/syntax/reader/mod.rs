//! Builds the syntax tree from the parser's output.

mod chare;
mod parameter;
mod sdag;

use pest::Parser;

use super::grammar::{Grammar, Pair, Rule, children, required};
use super::mistake;
use super::scan::Scanned;
use super::tree::{Init, Module, Name, Per, Readonly};
use crate::diagnostic::{Diagnostic, Diagnostics};
use crate::source::{SourceFile, Span};

pub struct Reader<'a> {
    file: &'a SourceFile,
    scanned: &'a Scanned,
    diagnostics: &'a mut Diagnostics,
}

impl<'a> Reader<'a> {
    pub fn new(
        file: &'a SourceFile,
        scanned: &'a Scanned,
        diagnostics: &'a mut Diagnostics,
    ) -> Self {
        Self { file, scanned, diagnostics }
    }

    pub fn modules(mut self) -> Vec<Module> {
        let pairs = Grammar::parse(Rule::file, &self.scanned.code)
            .expect("recovery skips any text whose brackets balance");
        let mut modules = Vec::new();
        for pair in pairs {
            match pair.as_rule() {
                Rule::module => modules.push(self.module(&pair)),
                Rule::unparsed => self.explain(&pair, Rule::module),
                _ => {}
            }
        }
        modules
    }

    fn module(&mut self, pair: &Pair) -> Module {
        let name = self.module_name(pair);
        let mut module =
            Module { name, imports: vec![], readonlies: vec![], inits: vec![], chares: vec![] };
        for declaration in children(pair, Rule::declaration).flat_map(Pair::into_inner) {
            match declaration.as_rule() {
                Rule::import => module.imports.push(self.module_name(&declaration)),
                Rule::readonly => module.readonlies.push(self.readonly(&declaration)),
                Rule::init => module.inits.push(self.init(&declaration)),
                _ => module.chares.push(self.chare(&declaration)),
            }
        }
        for unparsed in children(pair, Rule::unparsed) {
            self.explain(&unparsed, Rule::declaration);
        }
        module
    }

    fn module_name(&mut self, parent: &Pair) -> Name {
        let name = self.name(&required(parent, Rule::module_name));
        if name.text.contains('-') {
            let error = Diagnostic::error(name.span, "a module's name cannot contain `-`");
            self.diagnostics.push(error.help(format!("write `{}`", name.text.replace('-', "_"))));
        }
        name
    }

    fn readonly(&mut self, pair: &Pair) -> Readonly {
        self.refuse_unsupported(pair);
        Readonly {
            docs: self.docs(pair),
            ty: self.ty(&required(pair, Rule::ty)),
            name: self.name(&required(pair, Rule::name)),
            dimensions: children(pair, Rule::dimension).map(|pair| self.dimension(&pair)).collect(),
        }
    }

    fn init(&mut self, pair: &Pair) -> Init {
        self.refuse_unsupported(pair);
        let keyword = required(pair, Rule::init_keyword);
        if keyword.as_str() == "initcall" {
            let warning = Diagnostic::warning(self.span(&keyword), "`initcall` is deprecated");
            self.diagnostics.push(warning.help("write `initnode`, which means the same"));
        }
        Init {
            per: if keyword.as_str() == "initproc" { Per::Pe } else { Per::Process },
            path: children(pair, Rule::name).map(|name| self.name(&name)).collect(),
        }
    }

    fn name(&self, pair: &Pair) -> Name {
        Name { text: pair.as_str().to_owned(), span: self.span(pair) }
    }

    fn docs(&self, pair: &Pair) -> Vec<String> {
        self.scanned.docs.get(&pair.as_span().start()).cloned().unwrap_or_default()
    }

    /// pest includes the white space that it skipped while looking for an optional part.
    fn span(&self, pair: &Pair) -> Span {
        let start = pair.as_span().start();
        self.file.span(start..start + pair.as_str().trim_end().len())
    }

    fn refuse_unsupported(&mut self, parent: &Pair) {
        for child in parent.clone().into_inner() {
            let constructs = match child.as_rule() {
                Rule::qualified => "readonlies with qualified names",
                Rule::instantiation => "template instantiations",
                Rule::accel => "attributes on `initnode` and `initproc`",
                Rule::accel_body => "`[accel]` entries",
                Rule::function_pointer => "function pointers",
                Rule::conditional => "`conditional` parameters",
                Rule::default => "default arguments",
                Rule::pack => "parameter packs",
                Rule::string => "strings as template arguments",
                _ => continue,
            };
            self.refuse(&child, constructs);
        }
    }

    /// Underlines one line at most, since a construct can run for pages.
    fn refuse(&mut self, pair: &Pair, constructs: &str) {
        let range = self.file.range(self.span(pair));
        let line = self.file.text[range.clone()].lines().next().unwrap_or_default();
        let span = self.file.span(range.start..range.start + line.trim_end().len());
        self.diagnostics.push(Diagnostic::unsupported(span, constructs));
    }

    fn explain(&mut self, unparsed: &Pair, expected: Rule) {
        self.diagnostics.push(self.explanation(unparsed, expected));
    }

    fn explanation(&self, unparsed: &Pair, expected: Rule) -> Diagnostic {
        mistake::explain(self.file, &self.scanned.code, unparsed.as_span().start(), expected)
    }
}
