//! Finds a chare's ancestors, and what their templates' parameters stand for in it.

use std::rc::Rc;

use super::Checker;
use super::program::ItemId;
use super::scope::Scope;
use super::types::Budget;
use crate::diagnostic::Diagnostic;
use crate::model::{Argument, ChareKind, Destination, Generic, Proxy};
use crate::names;
use crate::syntax::tree::{self, Chare, Index};

/// Each ancestor costs every entry a line of generated code.
const MAX_ANCESTORS: usize = 64;

/// Charm++'s groups that place the elements of arrays.
const MAPS: [&str; 4] = ["CkArrayMap", "DefaultArrayMap", "RRMap", "BlockMap"];
/// The classes that Charm++ derives chares from, whether they say so or not.
const ROOTS: [&str; 14] = [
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

pub struct Lineage<'a> {
    pub generics: Vec<Generic>,
    /// The chare itself, and then each ancestor once.
    pub members: Vec<Ancestor<'a>>,
    pub parents: Vec<ItemId>,
    pub is_array_map: bool,
}

pub struct Ancestor<'a> {
    pub item: ItemId,
    pub chare: &'a Chare,
    pub scope: Rc<Scope<'a>>,
    pub arguments: Vec<Argument>,
}

impl<'a> Lineage<'a> {
    pub fn get(&self, item: ItemId) -> Option<&Ancestor<'a>> {
        self.members.iter().find(|it| it.item == item)
    }
}

impl<'a> Checker<'a> {
    /// After a mistake, it has no ancestors.
    pub(super) fn lineage(&mut self, item: ItemId, chare: &'a Chare) -> Lineage<'a> {
        let outside = Rc::new(Scope::new(self.program[item].place));
        let (scope, generics) = self.within(&outside, |this| this.declare(&chare.generics, &[]));
        let arguments = generics.iter().map(Generic::argument).collect();
        let members = vec![Ancestor { item, chare, scope: scope.clone(), arguments }];
        let mut lineage = Lineage { generics, members, parents: Vec::new(), is_array_map: false };
        let climbed = self.within(&scope, |this| this.climb(chare, &mut vec![item], &mut lineage));
        if self.diagnostics.report(climbed).is_none() {
            lineage.members.truncate(1);
            lineage.parents.clear();
        }
        lineage
    }

    /// `descent` leads from the first chare up to this one.
    fn climb(
        &mut self,
        chare: &'a Chare,
        descent: &mut Vec<ItemId>,
        lineage: &mut Lineage<'a>,
    ) -> Result<(), Diagnostic> {
        for base in &chare.bases {
            let name = base.path.split().1;
            let Some((item, tree)) = self.find_chare(&base.path, name)? else {
                lineage.is_array_map |= self.is_array_map(chare, base)?;
                continue;
            };
            let error = |message| Err(Diagnostic::error(base.span, message));
            if descent.contains(&item) {
                return error(format!("`{name}` inherits from itself"));
            }
            if descent.len() == 1 && !lineage.parents.contains(&item) {
                lineage.parents.push(item);
            }
            self.budget = Budget::FULL;
            let (arguments, scope) = self.bind(item, base)?;
            match lineage.get(item) {
                Some(known) if known.arguments == arguments => continue,
                Some(_) => {
                    return error(format!("`{name}` is inherited twice, with different arguments"));
                }
                None if lineage.members.len() > MAX_ANCESTORS => {
                    let first = &lineage.members[0].chare.name;
                    let message = format!("a chare has at most {MAX_ANCESTORS} ancestors");
                    return Err(Diagnostic::error(first.span, message));
                }
                None => {}
            }
            let scope = Rc::new(scope);
            lineage.members.push(Ancestor { item, chare: tree, scope: scope.clone(), arguments });
            descent.push(item);
            self.within(&scope, |this| this.climb(tree, descent, lineage))?;
            descent.pop();
        }
        Ok(())
    }

    /// Deals with a base that no file in sight declares.
    fn is_array_map(&mut self, chare: &Chare, base: &tree::Type) -> Result<bool, Diagnostic> {
        let name = base.path.split().1;
        let is_map = MAPS.contains(&name);
        if is_map && chare.kind != ChareKind::Group {
            return Err(Diagnostic::error(base.span, format!("only a `group` can be a `{name}`")));
        }
        if !is_map && !ROOTS.contains(&name) {
            self.warn_of_missing(&base.path, name, "so nothing is inherited from it");
        }
        Ok(is_map)
    }

    /// The ancestors whose proxies can address the chare, each with its proxy.
    pub(super) fn bases(&mut self, lineage: &Lineage<'a>) -> Vec<(ItemId, Proxy)> {
        let (own, ancestors) = lineage.members.split_first().expect("a lineage has its chare");
        let mut bases = Vec::new();
        for Ancestor { item, chare, arguments, .. } in ancestors {
            if is_addressed_alike(own.chare, chare) {
                bases.push((*item, self.proxy_of(*item, arguments.clone(), Destination::Whole)));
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
        item: ItemId,
        arguments: Vec<Argument>,
        destination: Destination,
    ) -> Proxy {
        let item = &self.program[item];
        let path = self.generated(item.place, names::proxy(&item.name));
        Proxy { path, arguments, destination, is_seen: true }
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
