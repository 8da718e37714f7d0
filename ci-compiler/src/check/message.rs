//! Checks a `message` declaration and resolves the types of its fields.

use proc_macro2::Ident;

use super::Checker;
use super::duplicates::DuplicateChecker;
use super::encoding::Encoding;
use super::name_allocator;
use super::templates;
use crate::diagnostic::Diagnostic;
use crate::model::{Bound, Field, Generics, Message, Type, TypeUse};
use crate::names;
use crate::syntax::ast;

impl<'a> Checker<'a> {
    pub(super) fn message(&mut self, parsed: &'a ast::Message) -> Message {
        let (scope, parameters) = self.declare(&parsed.generics, &[]);
        let mut unique = DuplicateChecker::new("field");
        let mut fields: Vec<_> = parsed.fields.iter().collect();
        fields.retain(|field| self.diagnostics.report(unique.declare(&field.name)).is_some());
        let wanted: Vec<_> =
            fields.iter().map(|it| (&it.name, names::function(&it.name.text))).collect();
        let named = fields.iter().zip(name_allocator::allocate_all(&wanted, self.diagnostics));
        let fields: Vec<_> = self.with_scope(&scope, |this| {
            named.filter_map(|(field, name)| this.field(field, name)).collect()
        });
        let uses = fields.iter().map(|Field { ty, origin, .. }| TypeUse {
            ty,
            bound: Some(Bound::Param),
            origin,
        });
        Message {
            origin: self.origin(parsed.name.span),
            path: self.user_path(self.context.namespace, [names::escaped(&parsed.name.text)]),
            generics: Generics {
                parameters,
                bounds: templates::bounds(uses),
                user_bounds: self.user_bounds(&parsed.name),
            },
            fields,
        }
    }

    /// Resolves one field. A pointer becomes a `Box`, since what it points to is sent with the
    /// message.
    fn field(&mut self, parsed: &ast::Field, name: Ident) -> Option<Field> {
        if parsed.ty.pointers > 0 && parsed.ty.path.as_ident() == Some("void") {
            let message = "a `void *` cannot be sent, so this field is not checked";
            let warning = Diagnostic::warning(parsed.ty.span, message);
            self.diagnostics.push(warning.help("give the struct a field for what it points to"));
            return None;
        }
        let pointee = self.resolve_pointee(&parsed.ty, Encoding::Serde);
        let pointee = self.diagnostics.report(pointee)?;
        let ty = if parsed.ty.pointers == 0 { pointee } else { Type::boxed(pointee) };
        Some(Field { name, origin: self.origin(parsed.name.span), ty, is_array: parsed.is_array })
    }
}
