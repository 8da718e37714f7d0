//! Finds the functions that `initnode` and `initproc` name.

use super::Checker;
use super::types::Budget;
use crate::diagnostic::Diagnostic;
use crate::model::{Init, Path, Root, Type};
use crate::names;
use crate::syntax::tree::{self, Chare};

/// The chare that a declaration stands in, and its type.
pub type Owner<'o> = Option<(&'o Chare, &'o Type)>;

impl Checker<'_> {
    pub(super) fn init(&mut self, init: &tree::Init, inside: Owner) -> Option<Init> {
        let resolved = self.resolve_init(init, inside);
        self.diagnostics.report(resolved)
    }

    fn resolve_init(&mut self, init: &tree::Init, inside: Owner) -> Result<Init, Diagnostic> {
        self.budget = Budget::FULL;
        let function = names::function(init.path.split().1);
        let mut ci_name = init.path.to_string();
        let owner = match (init.path.parent(), inside) {
            (None, Some((chare, ty))) => {
                ci_name = format!("{}::{ci_name}", chare.name.text);
                Some(ty.clone())
            }
            (Some(parent), Some((chare, ty))) if parent.plain() == Some(&chare.name.text) => {
                Some(ty.clone())
            }
            (Some(parent), _) => match self.item(&parent, parent.split().1)? {
                Some(_) => Some(self.marshalled(&tree::Type::named(parent, Vec::new()))?),
                None => None,
            },
            (None, None) => None,
        };
        let path = match (&owner, init.path.plain()) {
            (Some(_), _) => Path { root: Root::Here, segments: vec![function] },
            (None, Some(_)) => self.users(self.scope.place.namespace, [function]),
            (None, None) => self.undeclared(&init.path, function),
        };
        let (arguments, origin) = (self.arguments(&init.arguments)?, self.origin(init.path.span));
        Ok(Init { per: init.per, ci_name, owner, path, arguments, origin })
    }
}
