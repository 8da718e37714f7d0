//! Chares and their entries.

use super::Reader;
use crate::diagnostic::Diagnostic;
use crate::syntax::grammar::{Pair, Rule, children, optional, required};
use crate::syntax::tree::{Attribute, Chare, ChareKind, Entry, Index, Setting};

const MAX_RANK: u8 = 6;

const INDEX_HELP: &str = "write `[1D]` to `[6D]`, or a type of your own such as `[Key]`";

impl Reader<'_> {
    pub(super) fn chare(&mut self, pair: &Pair) -> Chare {
        self.refuse_unsupported(pair);
        for unparsed in children(pair, Rule::unparsed) {
            self.explain(&unparsed, Rule::member);
        }
        let kind = match required(pair, Rule::chare_keyword).as_str() {
            "mainchare" => ChareKind::Main,
            "chare" => ChareKind::Singleton,
            "array" => ChareKind::Array,
            "group" => ChareKind::Group,
            _ => ChareKind::NodeGroup,
        };
        let members = |rule| children(pair, Rule::member).filter_map(move |it| optional(&it, rule));
        Chare {
            docs: self.docs(pair),
            kind,
            index: self.options(pair, kind).unwrap_or(Index::Rank(1)),
            name: self.name(&required(pair, Rule::name)),
            is_array_map: self.bases(pair, kind),
            inits: members(Rule::init).map(|init| self.init(&init)).collect(),
            entries: members(Rule::entry).map(|entry| self.entry(&entry)).collect(),
        }
    }

    /// Reads the brackets after a chare's keyword, and returns an array's index.
    fn options(&mut self, chare: &Pair, kind: ChareKind) -> Option<Index> {
        let mut index = None;
        for option in children(chare, Rule::chare_option) {
            let text: String = option.as_str().split_whitespace().collect();
            let is_attribute = text.starts_with("[python") || text.starts_with("[migratable");
            if kind == ChareKind::Array && index.is_none() && !is_attribute {
                index = Some(option);
            } else {
                self.refuse(&option, &format!("chare attributes (`{text}`)"));
            }
        }
        if kind == ChareKind::Array && index.is_none() {
            let keyword = self.span(&required(chare, Rule::chare_keyword));
            let error = Diagnostic::error(keyword, "an array needs an index type");
            self.diagnostics.push(error.help("write `array [1D]`"));
        }
        let index = self.index(&index?);
        self.diagnostics.report(index)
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

    /// Whether the chare has the one base that is supported.
    fn bases(&mut self, chare: &Pair, kind: ChareKind) -> bool {
        let Some(bases) = optional(chare, Rule::bases) else { return false };
        if bases.as_str()[1..].trim() != "CkArrayMap" {
            self.refuse(&bases, "base classes (inheritance)");
        } else if kind != ChareKind::Group {
            let message = "only a `group` can be a `CkArrayMap`";
            self.diagnostics.push(Diagnostic::error(self.span(&bases), message));
        }
        true
    }

    fn entry(&mut self, pair: &Pair) -> Entry {
        self.refuse_unsupported(pair);
        Entry {
            docs: self.docs(pair),
            attributes: children(pair, Rule::attribute).map(|it| self.attribute(&it)).collect(),
            returns: optional(pair, Rule::ty).map(|ty| self.ty(&ty)),
            name: self.name(&required(pair, Rule::name)),
            parameters: self.parameters(pair),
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
    let digits = amount.trim_end_matches(char::is_alphabetic);
    let unit = match &amount[digits.len()..] {
        "k" | "K" => 1 << 10,
        "m" | "M" => 1 << 20,
        _ => 1,
    };
    digits.parse::<u32>().ok()?.checked_mul(unit).filter(|&count| count > 0)
}
