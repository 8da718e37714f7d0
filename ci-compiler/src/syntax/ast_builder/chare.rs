//! Builds the AST of chares, their template parameters and their entries.

use super::AstBuilder;
use crate::diagnostic::Diagnostic;
use crate::syntax::ast::{
    Attribute, Chare, ChareKind, Declaration, Entry, EntryInstance, Generic, GenericKind, Index,
    Name, Setting, Type, without_unit,
};
use crate::syntax::grammar::{Pair, Rule, children, optional, required};

const MAX_RANK: u8 = 6;

const OPTIONS: [&str; 2] = ["migratable", "python"];

const INDEX_HELP: &str = "write `[1D]` to `[6D]`, or a type of your own such as `[Key]`";

impl AstBuilder<'_> {
    /// Builds a chare. `outer` is the declaration node that contains it. The chare's readonlies are
    /// returned as declarations of their own.
    pub(super) fn chare(&mut self, outer: &Pair, pair: &Pair) -> Vec<Declaration> {
        let Some(members) = optional(pair, Rule::members) else {
            return vec![self.bodiless_chare(pair)];
        };
        if let Some(arguments) = optional(pair, Rule::arguments) {
            self.reject(&arguments, "template specialisations");
        }
        let kind = match required(pair, Rule::chare_keyword).as_str() {
            "mainchare" => ChareKind::Main,
            "chare" => ChareKind::Singleton,
            "array" => ChareKind::Array,
            "group" => ChareKind::Group,
            _ => ChareKind::NodeGroup,
        };
        let bases = children(pair, Rule::bases).flat_map(|bases| children(&bases, Rule::ty));
        let mut chare = Chare {
            docs: self.docs(outer, pair),
            generics: self.generics(outer),
            kind,
            index: Index::Rank(1),
            is_python: false,
            name: self.declared_name(self.path(&required(pair, Rule::path))),
            bases: bases.map(|base| self.ty(&base)).collect(),
            inits: Vec::new(),
            entries: Vec::new(),
        };
        self.options(pair, &mut chare);
        self.explain_all(&members, Rule::member);

        let mut declarations = Vec::new();
        for member in children(&members, Rule::member) {
            let inner = member.clone().into_inner().next_back().expect("a member has a kind");
            if inner.as_rule() == Rule::entry {
                chare.entries.push(self.entry(&member, &inner));
                continue;
            }
            match self.leaf(&member, &inner) {
                Some(Declaration::Init(init)) => chare.inits.push(init),
                Some(Declaration::Readonly(mut readonly)) => {
                    if readonly.path.as_ident().is_some() {
                        readonly.path.segments.insert(0, chare.name.text.clone());
                    }
                    declarations.push(Declaration::Readonly(readonly));
                }
                _ => {}
            }
        }
        declarations.push(Declaration::Chare(chare));
        declarations
    }

    /// Builds a chare declaration that has no body: a forward declaration or a template
    /// instantiation.
    fn bodiless_chare(&mut self, pair: &Pair) -> Declaration {
        let path = self.path(&required(pair, Rule::path));
        match optional(pair, Rule::arguments) {
            Some(_) => Declaration::Instance(Type::named(path, self.arguments(pair))),
            None => Declaration::Forward(path.split().1.to_owned()),
        }
    }

    /// Reads the brackets after a chare's keyword.
    fn options(&mut self, pair: &Pair, chare: &mut Chare) {
        let mut needs_index = chare.kind == ChareKind::Array;
        for option in children(pair, Rule::chare_option) {
            let (span, text) = (self.span(&option), option.as_str().trim_end());
            let words: Vec<_> = text[1..text.len() - 1].split(',').map(str::trim).collect();
            if needs_index && !OPTIONS.contains(&words[0]) {
                let index = self.index(&option);
                chare.index = self.diagnostics.report(index).unwrap_or(Index::Rank(1));
                needs_index = false;
                continue;
            }
            chare.is_python |= words.contains(&"python");
            self.diagnostics.extend(words.into_iter().map(|word| {
                if OPTIONS.contains(&word) {
                    return Diagnostic::warning(span, format!("`[{word}]` has no effect"));
                }
                Diagnostic::error(span, "expected `[migratable]` or `[python]`")
                    .suggest(word, OPTIONS)
            }));
        }
        if needs_index {
            let keyword = self.span(&required(pair, Rule::chare_keyword));
            let error = Diagnostic::error(keyword, "an array needs an index type");
            self.diagnostics.push(error.help("write `array [1D]`"));
        }
    }

    fn index(&mut self, option: &Pair) -> Result<Index, Diagnostic> {
        if let Some(ty) = optional(option, Rule::ty) {
            return Ok(Index::Type(self.ty(&ty)));
        }
        let rank = optional(option, Rule::rank);
        let message = match rank.map(|rank| required(&rank, Rule::digits).as_str().parse()) {
            Some(Ok(rank @ 1..=MAX_RANK)) => return Ok(Index::Rank(rank)),
            Some(_) => format!("an array has from 1 to {MAX_RANK} dimensions"),
            None => "expected an index type".to_owned(),
        };
        Err(Diagnostic::error(self.span(option), message).help(INDEX_HELP))
    }

    /// Builds the parameters of the `template` line in `outer`, if it has one.
    pub(super) fn generics(&mut self, outer: &Pair) -> Vec<Generic> {
        let all = children(outer, Rule::template).flat_map(|it| children(&it, Rule::generic));
        all.map(|generic| self.generic(&generic)).collect()
    }

    fn generic(&mut self, pair: &Pair) -> Generic {
        let default = optional(pair, Rule::argument).and_then(|default| self.argument(&default));
        if let Some(pointer) = optional(pair, Rule::function_pointer) {
            let span = self.span(&pointer);
            let message = "a function pointer is left out of a template's parameters";
            let help = "make the function a method of a trait that a type parameter implements";
            self.diagnostics.push(Diagnostic::warning(span, message).help(help));
            let mut words = pointer.as_str().split(|c: char| !c.is_alphanumeric() && c != '_');
            let text = words.find(|word| !word.is_empty()).unwrap_or_default().to_owned();
            return Generic {
                name: Name { text, span },
                kind: GenericKind::FunctionPointer,
                default,
            };
        }
        let kind = match optional(pair, Rule::ty).map(|ty| self.ty(&ty)) {
            Some(ty) => {
                if ty.is_pack {
                    self.diagnostics.push(Diagnostic::unsupported(ty.span, "packs of constants"));
                }
                GenericKind::Constant(ty)
            }
            None if optional(pair, Rule::pack).is_some() => GenericKind::Pack,
            None => GenericKind::Type,
        };
        Generic { name: self.name(&required(pair, Rule::name)), kind, default }
    }

    pub(super) fn entry_instance(&mut self, pair: &Pair) -> EntryInstance {
        let chare = children(pair, Rule::ty).last().expect("it follows the return type");
        EntryInstance {
            chare: self.ty(&chare),
            name: self.name(&required(pair, Rule::name)),
            arguments: self.arguments(pair),
            parameters: self.parameters(pair),
        }
    }

    fn entry(&mut self, member: &Pair, pair: &Pair) -> Entry {
        self.reject_unsupported(pair);
        Entry {
            docs: self.docs(member, pair),
            generics: self.generics(member),
            attributes: children(pair, Rule::attribute).map(|it| self.attribute(&it)).collect(),
            returns: optional(pair, Rule::ty).map(|ty| self.ty(&ty)),
            name: self.name(&required(pair, Rule::name)),
            parameters: self.parameters(pair),
            is_named_in_rust: false,
            stack_size: optional(pair, Rule::stack_size).map(|size| self.span(&size)),
            body: optional(pair, Rule::sdag).map(|body| self.sdag(&body)),
        }
    }

    fn attribute(&self, pair: &Pair) -> Attribute {
        let settings = children(pair, Rule::setting).map(|setting| Setting {
            key: self.name(&required(&setting, Rule::name)),
            count: count(required(&setting, Rule::amount).as_str()),
        });
        Attribute { name: self.name(&required(pair, Rule::name)), settings: settings.collect() }
    }
}

/// Reads a positive number, which may end in `K` or `M`.
fn count(amount: &str) -> Option<u32> {
    let (digits, unit) = without_unit(amount);
    digits.parse::<u32>().ok()?.checked_mul(unit).filter(|&count| count > 0)
}
