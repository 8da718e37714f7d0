//! Builds the syntax tree from the parser's output.

use pest::Parser;

use super::grammar::{Grammar, Pair, Rule, children, optional, required};
use super::mistake;
use super::scan::Scanned;
use super::tree::{
    Argument, Chare, ChareKind, Dimension, Entry, Expression, Module, Name, Operator, Parameter,
    Readonly, Transfer, Type,
};
use crate::diagnostic::{Diagnostic, Diagnostics};
use crate::source::{SourceFile, Span};

/// Bounds the depth of an expression's tree, which later phases walk recursively.
const MAX_OPERATORS: usize = 64;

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
        let mut module = Module { name, imports: vec![], readonlies: vec![], chares: vec![] };
        for declaration in children(pair, Rule::declaration).flat_map(Pair::into_inner) {
            match declaration.as_rule() {
                Rule::import => module.imports.push(self.module_name(&declaration)),
                Rule::readonly => module.readonlies.push(self.readonly(&declaration)),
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

    fn chare(&mut self, pair: &Pair) -> Chare {
        self.refuse_unsupported(pair);
        for unparsed in children(pair, Rule::unparsed) {
            self.explain(&unparsed, Rule::entry);
        }
        Chare {
            docs: self.docs(pair),
            kind: self.chare_kind(pair),
            name: self.name(&required(pair, Rule::name)),
            entries: children(pair, Rule::entry).map(|entry| self.entry(&entry)).collect(),
        }
    }

    fn chare_kind(&mut self, chare: &Pair) -> ChareKind {
        let keyword = required(chare, Rule::chare_keyword);
        let kind = match keyword.as_str() {
            "mainchare" => ChareKind::Main,
            "chare" => ChareKind::Singleton,
            "array" => ChareKind::Array,
            "group" => ChareKind::Group,
            _ => ChareKind::NodeGroup,
        };
        let mut needs_index = kind == ChareKind::Array;
        for option in children(chare, Rule::chare_option) {
            let text: String = option.as_str().split_whitespace().collect();
            if needs_index && text != "[python]" {
                needs_index = false;
                if !text.eq_ignore_ascii_case("[1D]") {
                    self.refuse(&option, "array indices other than `[1D]`");
                }
            } else {
                self.refuse(&option, &format!("chare attributes (`{text}`)"));
            }
        }
        if needs_index {
            let error = Diagnostic::error(self.span(&keyword), "an array needs an index type");
            self.diagnostics.push(error.help("write `array [1D]`"));
        }
        kind
    }

    fn entry(&mut self, pair: &Pair) -> Entry {
        self.refuse_unsupported(pair);
        Entry {
            docs: self.docs(pair),
            attributes: children(pair, Rule::attribute)
                .map(|attribute| self.name(&required(&attribute, Rule::name)))
                .collect(),
            returns: optional(pair, Rule::ty).map(|ty| self.ty(&ty)),
            name: self.name(&required(pair, Rule::name)),
            parameters: children(pair, Rule::parameter).map(|pair| self.parameter(&pair)).collect(),
        }
    }

    fn parameter(&mut self, pair: &Pair) -> Parameter {
        self.refuse_unsupported(pair);
        let transfer = match optional(pair, Rule::transfer) {
            None => Transfer::Marshalled,
            Some(keyword) if keyword.as_str() == "nocopy" => Transfer::Viewed,
            Some(keyword) => {
                if keyword.as_str() == "nocopydevice" {
                    self.refuse(&keyword, "`nocopydevice` parameters");
                }
                Transfer::Posted
            }
        };
        Parameter {
            span: self.span(pair),
            transfer,
            ty: self.ty(&required(pair, Rule::ty)),
            name: optional(pair, Rule::name).map(|name| self.name(&name)),
            dimension: optional(pair, Rule::dimension).map(|pair| self.dimension(&pair)),
        }
    }

    fn ty(&mut self, pair: &Pair) -> Type {
        self.refuse_unsupported(pair);
        let words = |rule| children(pair, rule).map(|word| word.as_str()).collect::<Vec<_>>();
        let arguments = pair.clone().into_inner().filter_map(|child| match child.as_rule() {
            Rule::ty => Some(Argument::Type(self.ty(&child))),
            Rule::number => Some(Argument::Number(self.number(&child))),
            Rule::negative => Some(Argument::Number(-self.number(&required(&child, Rule::number)))),
            _ => None,
        });
        Type {
            arguments: arguments.collect(),
            span: self.span(pair),
            name: words(Rule::builtin).join(" ") + &words(Rule::name).join("::"),
            pointers: children(pair, Rule::star).count(),
        }
    }

    fn dimension(&mut self, pair: &Pair) -> Dimension {
        let span = self.span(pair);
        let mut sum = optional(pair, Rule::sum);
        if sum.is_some() && pair.as_str().matches(['+', '-', '*', '/', '%']).count() > MAX_OPERATORS
        {
            let message = format!("this length has more than {MAX_OPERATORS} operators");
            self.diagnostics.push(Diagnostic::error(span, message));
            sum = None;
        }
        Dimension { span, length: sum.map(|sum| self.expression(sum)) }
    }

    fn expression(&mut self, pair: Pair) -> Expression {
        match pair.as_rule() {
            Rule::number => return Expression::Number(self.number(&pair)),
            Rule::name => return Expression::Name(pair.as_str().to_owned()),
            _ => {}
        }
        let mut parts = pair.into_inner();
        let mut left = self.expression(parts.next().expect("a sum or a product has an operand"));
        while let (Some(operator), Some(right)) = (parts.next(), parts.next()) {
            let operator = match operator.as_str() {
                "+" => Operator::Add,
                "-" => Operator::Subtract,
                "*" => Operator::Multiply,
                "/" => Operator::Divide,
                _ => Operator::Remainder,
            };
            left = Expression::Binary(Box::new(left), operator, Box::new(self.expression(right)));
        }
        left
    }

    /// Reads an integer as C does, where a leading zero means octal.
    fn number(&mut self, pair: &Pair) -> i64 {
        let text = pair.as_str().to_ascii_lowercase();
        let text = text.trim_end_matches(['u', 'l']);
        let (digits, radix) = match text.strip_prefix("0x") {
            Some(digits) => (digits, 16),
            None if text.starts_with('0') => (text, 8),
            None => (text, 10),
        };
        let value = i64::from_str_radix(digits, radix).map_err(|_| {
            let message = format!("this is not a base-{radix} number that fits in 63 bits");
            Diagnostic::error(self.span(pair), message)
        });
        self.diagnostics.report(value).unwrap_or_default()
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
                Rule::bases => "base classes (inheritance)",
                Rule::stack_size => "stack sizes (`stacksize`)",
                Rule::accel_body => "`[accel]` entries",
                Rule::sdag => "SDAG bodies",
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

    /// Underlines one line at most, since an SDAG body can run for pages.
    fn refuse(&mut self, pair: &Pair, constructs: &str) {
        let range = self.file.range(self.span(pair));
        let line = self.file.text[range.clone()].lines().next().unwrap_or_default();
        let span = self.file.span(range.start..range.start + line.trim_end().len());
        self.diagnostics.push(Diagnostic::unsupported(span, constructs));
    }

    fn explain(&mut self, unparsed: &Pair, expected: Rule) {
        let start = unparsed.as_span().start();
        self.diagnostics.push(mistake::explain(self.file, &self.scanned.code, start, expected));
    }
}
