//! Builds the AST of the declarations that contain no others: readonlies, start-up functions and
//! messages. Those that only C++ needs get a warning.

use super::AstBuilder;
use crate::diagnostic::Diagnostic;
use crate::syntax::ast::{Declaration, Field, Init, InitScope, Message, Readonly};
use crate::syntax::grammar::{Pair, Rule, children, optional, required};

const LOOKUP_HELP: &str = "types are looked up in the Rust module that calls `include_ci!`";
const PUPABLE_HELP: &str = "send an enum of the types that a parameter can have";

impl AstBuilder<'_> {
    /// Builds one such declaration. `outer` is the declaration or member node that contains it.
    pub(super) fn leaf(&mut self, outer: &Pair, pair: &Pair) -> Option<Declaration> {
        let help = match pair.as_rule() {
            Rule::readonly => return Some(Declaration::Readonly(self.readonly(outer, pair))),
            Rule::init => return Some(Declaration::Init(self.init(pair))),
            Rule::message => return self.message(outer, pair).map(Declaration::Message),
            Rule::pupable => PUPABLE_HELP,
            _ => LOOKUP_HELP,
        };
        let keyword = pair.clone().into_inner().next().expect("it begins with a keyword");
        let message = format!("`{}` has no effect", keyword.as_str());
        self.diagnostics.push(Diagnostic::warning(self.span(&keyword), message).help(help));
        None
    }

    fn readonly(&mut self, outer: &Pair, pair: &Pair) -> Readonly {
        let mut ty = self.ty(&required(pair, Rule::ty));
        let dimensions: Vec<_> =
            children(pair, Rule::dimension).map(|pair| self.dimension(&pair)).collect();
        if optional(pair, Rule::message_keyword).is_some() {
            ty.pointers = ty.pointers.saturating_sub(1);
            self.diagnostics.extend(dimensions.first().map(|dimension| {
                Diagnostic::error(dimension.span, "a readonly message cannot be an array")
            }));
        }
        let path = self.path(&required(pair, Rule::path));
        Readonly { docs: self.docs(outer, pair), ty, path, dimensions }
    }

    fn init(&mut self, pair: &Pair) -> Init {
        self.reject_unsupported(pair);
        let keyword = required(pair, Rule::init_keyword);
        if keyword.as_str() == "initcall" {
            let warning = Diagnostic::warning(self.span(&keyword), "`initcall` is deprecated");
            self.diagnostics.push(warning.help("write `initnode`, which means the same"));
        }
        Init {
            scope: if keyword.as_str() == "initproc" { InitScope::Pe } else { InitScope::Process },
            path: self.path(&required(pair, Rule::path)),
            arguments: self.arguments(pair),
        }
    }

    /// Builds a message. Returns `None` for a template instantiation, which Rust does not need.
    fn message(&mut self, outer: &Pair, pair: &Pair) -> Option<Message> {
        let mut fields = Vec::new();
        if let Some(list) = optional(pair, Rule::fields) {
            self.explain_all(&list, Rule::field);
            fields.extend(children(&list, Rule::field).map(|field| Field {
                ty: self.ty(&required(&field, Rule::ty)),
                name: self.name(&required(&field, Rule::name)),
                is_array: optional(&field, Rule::dimension).is_some(),
            }));
        }
        let arguments = optional(pair, Rule::arguments);
        if let Some(arguments) = arguments.as_ref().filter(|_| !fields.is_empty()) {
            let message = "the fields of a template's instance have no effect";
            let warning = Diagnostic::warning(self.span(arguments), message);
            self.diagnostics.push(warning.help("list them where the template is declared"));
        }
        arguments.is_none().then(|| Message {
            generics: self.generics(outer),
            name: self.declared_name(self.path(&required(pair, Rule::path))),
            fields,
        })
    }
}
