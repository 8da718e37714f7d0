//! Resolves the functions that `initnode` and `initproc` declarations name.

use super::Checker;
use super::types::SizeBudget;
use crate::diagnostic::Diagnostic;
use crate::model::{Init, Path, PathRoot, Type};
use crate::names;
use crate::syntax::ast::{self, Chare};

/// The chare that contains an `initnode` or `initproc` declaration, with its Rust type, if any
/// does.
pub type Owner<'o> = Option<(&'o Chare, &'o Type)>;

impl Checker<'_> {
    pub(super) fn init(&mut self, init: &ast::Init, inside: Owner) -> Option<Init> {
        let resolved = self.resolve_init(init, inside);
        self.diagnostics.report(resolved)
    }

    fn resolve_init(&mut self, init: &ast::Init, inside: Owner) -> Result<Init, Diagnostic> {
        self.budget = SizeBudget::FULL;
        let function = names::function(init.path.split().1);
        let mut ci_name = init.path.to_string();
        let owner = match (init.path.parent(), inside) {
            (None, Some((chare, ty))) => {
                ci_name = format!("{}::{ci_name}", chare.name.text);
                Some(ty.clone())
            }
            (Some(parent), Some((chare, ty))) if parent.as_ident() == Some(&chare.name.text) => {
                Some(ty.clone())
            }
            (Some(parent), _) => match self.lookup(&parent, parent.split().1)? {
                Some(_) => Some(self.resolve_marshalled(&ast::Type::named(parent, Vec::new()))?),
                None => None,
            },
            (None, None) => None,
        };
        let path = match (&owner, init.path.as_ident()) {
            (Some(_), _) => Path { root: PathRoot::Here, segments: vec![function] },
            (None, Some(_)) => self.user_path(self.scope.context.namespace, [function]),
            (None, None) => self.undeclared_path(&init.path, function),
        };
        let (arguments, origin) = (self.arguments(&init.arguments)?, self.origin(init.path.span));
        Ok(Init { scope: init.scope, ci_name, owner, path, arguments, origin })
    }
}
