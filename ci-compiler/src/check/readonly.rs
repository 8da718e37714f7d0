//! Checks the `readonly` declarations of one namespace, and gives each its Rust name.

use super::Checker;
use super::duplicates::DuplicateChecker;
use super::name_allocator;
use super::std_types::marshalled_array;
use crate::diagnostic::Diagnostic;
use crate::model::{Readonly, Type};
use crate::names;
use crate::syntax::ast::{self, Expression, Name};

/// Bounds the depth of a readonly's type, which is emitted recursively.
const MAX_DIMENSIONS: usize = 8;

impl Checker<'_> {
    pub(super) fn readonlies(&mut self, parsed: &[&ast::Readonly]) -> Vec<Readonly> {
        let mut unique = DuplicateChecker::new("readonly");
        let mut named: Vec<_> = parsed
            .iter()
            .map(|it| (*it, Name { text: it.path.to_string(), span: it.path.span }))
            .collect();
        named.retain(|(_, name)| self.diagnostics.report(unique.declare(name)).is_some());
        let wanted =
            named.iter().map(|(it, name)| (name, names::readonly(&it.path.segments.join("_"))));
        let given = name_allocator::allocate_all(&wanted.collect::<Vec<_>>(), self.diagnostics);
        let check = |((readonly, parsed), name): ((&ast::Readonly, _), _)| {
            let ty = self.readonly_type(readonly);
            let ty = self.diagnostics.report(ty)?;
            let declared = self.declared(&parsed, name, &readonly.docs);
            Some(Readonly { declared, is_copied: ty.is_copy(), ty })
        };
        named.into_iter().zip(given).filter_map(check).collect()
    }

    fn readonly_type(&mut self, readonly: &ast::Readonly) -> Result<Type, Diagnostic> {
        if let Some(extra) = readonly.dimensions.get(MAX_DIMENSIONS) {
            let message = format!("a readonly has at most {MAX_DIMENSIONS} dimensions");
            return Err(Diagnostic::error(extra.span, message));
        }
        let element = self.resolve_marshalled_or_message(&readonly.ty)?;
        Ok(readonly.dimensions.iter().rev().fold(element, |element, dimension| {
            match dimension.length {
                Some(Expression::Number(len)) => marshalled_array(element, len),
                _ => Type::vec(element),
            }
        }))
    }
}
