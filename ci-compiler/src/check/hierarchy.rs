//! Resolves a chare's base classes, and binds the template parameters of each ancestor.

use std::rc::Rc;

use super::Checker;
use super::scope::Scope;
use super::symbols::SymbolId;
use super::types::SizeBudget;
use crate::diagnostic::Diagnostic;
use crate::model::{Argument, ChareKind, Destination, Generic, Proxy};
use crate::names;
use crate::syntax::ast::{self, Chare, Index};

/// Limits the size of the generated code, which has a line for each entry and each ancestor.
const MAX_ANCESTORS: usize = 64;

/// Charm++'s groups that place the elements of arrays.
pub const ARRAY_MAPS: [&str; 4] = ["CkArrayMap", "DefaultArrayMap", "RRMap", "BlockMap"];
/// Charm++'s implicit base classes. Naming one as a base has no effect.
const IMPLICIT_BASES: [&str; 14] = [
    "Chare",
    "Group",
    "IrrGroup",
    "NodeGroup",
    "CkMigratable",
    "ArrayElement",
    "ArrayElementT",
    "ArrayElementMax",
    "ArrayElement1D",
    "ArrayElement2D",
    "ArrayElement3D",
    "ArrayElement4D",
    "ArrayElement5D",
    "ArrayElement6D",
];

/// A chare together with all the chares that it inherits from.
pub struct Hierarchy<'a> {
    /// The chare's own template parameters.
    pub generics: Vec<Generic>,
    /// The chare itself, and then each ancestor once.
    pub chares: Vec<Ancestor<'a>>,
    /// The direct bases.
    pub parents: Vec<SymbolId>,
    pub is_array_map: bool,
}

/// One chare of a [`Hierarchy`], with the template arguments that it is inherited with.
pub struct Ancestor<'a> {
    pub symbol: SymbolId,
    pub chare: &'a Chare,
    pub scope: Rc<Scope<'a>>,
    pub arguments: Vec<Argument>,
}

impl<'a> Hierarchy<'a> {
    pub fn get(&self, symbol: SymbolId) -> Option<&Ancestor<'a>> {
        self.chares.iter().find(|it| it.symbol == symbol)
    }
}

impl<'a> Checker<'a> {
    /// Resolves a chare's hierarchy. After an error, the result has no ancestors.
    pub(super) fn hierarchy(&mut self, symbol: SymbolId, chare: &'a Chare) -> Hierarchy<'a> {
        let outside = Rc::new(Scope::new(self.symbols[symbol].context));
        let (scope, generics) =
            self.with_scope(&outside, |this| this.declare(&chare.generics, &[]));
        let arguments = generics.iter().map(Generic::argument).collect();
        let chares = vec![Ancestor { symbol, chare, scope: scope.clone(), arguments }];
        let mut hierarchy =
            Hierarchy { generics, chares, parents: Vec::new(), is_array_map: false };
        let added = self.with_scope(&scope, |this| {
            this.add_ancestors(chare, &mut vec![symbol], &mut hierarchy)
        });
        if self.diagnostics.report(added).is_none() {
            hierarchy.chares.truncate(1);
            hierarchy.parents.clear();
        }
        hierarchy
    }

    /// Adds the ancestors of `chare`, depth first. `chain` leads from the most derived chare up to
    /// `chare`, and serves to detect cycles.
    fn add_ancestors(
        &mut self,
        chare: &'a Chare,
        chain: &mut Vec<SymbolId>,
        hierarchy: &mut Hierarchy<'a>,
    ) -> Result<(), Diagnostic> {
        for base in &chare.bases {
            let name = base.path.split().1;
            let Some((symbol, ast)) = self.find_chare(&base.path, name)? else {
                hierarchy.is_array_map |= self.is_array_map(chare, base)?;
                continue;
            };
            let error = |message| Err(Diagnostic::error(base.span, message));
            if chain.contains(&symbol) {
                return error(format!("`{name}` inherits from itself"));
            }
            if chain.len() == 1 && !hierarchy.parents.contains(&symbol) {
                hierarchy.parents.push(symbol);
            }
            self.budget = SizeBudget::FULL;
            let (arguments, scope) = self.bind(symbol, base)?;
            match hierarchy.get(symbol) {
                Some(known) if known.arguments == arguments => continue,
                Some(_) => {
                    return error(format!("`{name}` is inherited twice, with different arguments"));
                }
                None if hierarchy.chares.len() > MAX_ANCESTORS => {
                    let first = &hierarchy.chares[0].chare.name;
                    let message = format!("a chare has at most {MAX_ANCESTORS} ancestors");
                    return Err(Diagnostic::error(first.span, message));
                }
                None => {}
            }
            let scope = Rc::new(scope);
            hierarchy.chares.push(Ancestor { symbol, chare: ast, scope: scope.clone(), arguments });
            chain.push(symbol);
            self.with_scope(&scope, |this| this.add_ancestors(ast, chain, hierarchy))?;
            chain.pop();
        }
        Ok(())
    }

    /// Whether an undeclared `base` is one of Charm++'s array maps. Any other unknown base gets a
    /// warning.
    fn is_array_map(&mut self, chare: &Chare, base: &ast::Type) -> Result<bool, Diagnostic> {
        let name = base.path.split().1;
        let is_map = ARRAY_MAPS.contains(&name);
        if is_map && chare.kind != ChareKind::Group {
            return Err(Diagnostic::error(base.span, format!("only a `group` can be a `{name}`")));
        }
        if !is_map && !IMPLICIT_BASES.contains(&name) {
            self.warn_of_missing(&base.path, name, "so nothing is inherited from it");
        }
        Ok(is_map)
    }

    /// Lists the ancestors whose proxies can address the chare, each with its proxy type.
    pub(super) fn bases(&mut self, hierarchy: &Hierarchy<'a>) -> Vec<(SymbolId, Proxy)> {
        let (own, ancestors) = hierarchy.chares.split_first().expect("a hierarchy has its chare");
        let mut bases = Vec::new();
        for Ancestor { symbol, chare, arguments, .. } in ancestors {
            if is_addressed_alike(own.chare, chare) {
                bases
                    .push((*symbol, self.proxy_of(*symbol, arguments.clone(), Destination::Whole)));
                continue;
            }
            let (derived, base) = (&own.chare.name, &chare.name);
            let message = format!(
                "a proxy for `{}` does not convert to one for `{}`",
                derived.text, base.text
            );
            let warning = Diagnostic::warning(derived.span, message);
            self.diagnostics.push(warning.related(base.span, "this is of another kind or index"));
        }
        bases
    }

    pub(super) fn proxy_of(
        &self,
        symbol: SymbolId,
        arguments: Vec<Argument>,
        destination: Destination,
    ) -> Proxy {
        let symbol = &self.symbols[symbol];
        let path = self.generated_path(symbol.context, names::proxy(&symbol.name));
        Proxy { path, arguments, destination, is_resolved: true }
    }
}

fn is_addressed_alike(derived: &Chare, base: &Chare) -> bool {
    let is_same_index = match (&derived.index, &base.index) {
        (Index::Rank(left), Index::Rank(right)) => left == right,
        (Index::Type(left), Index::Type(right)) => left.to_string() == right.to_string(),
        _ => false,
    };
    let is_same_kind = derived.kind == base.kind
        || (derived.kind, base.kind) == (ChareKind::Main, ChareKind::Singleton);
    is_same_kind && is_same_index
}
