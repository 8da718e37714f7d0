//! Checks a message's fields.

use proc_macro2::Ident;

use super::Checker;
use super::claims;
use super::templates;
use super::types::Encoding;
use super::unique::Unique;
use crate::diagnostic::Diagnostic;
use crate::model::{Bound, Field, Generics, Message, Type, Use};
use crate::names;
use crate::syntax::tree;

impl<'a> Checker<'a> {
    pub(super) fn message(&mut self, written: &'a tree::Message) -> Message {
        let (scope, parameters) = self.declare(&written.generics, &[]);
        let mut unique = Unique::new("field");
        let mut fields: Vec<_> = written.fields.iter().collect();
        fields.retain(|field| self.diagnostics.report(unique.claim(&field.name)).is_some());
        let wanted: Vec<_> =
            fields.iter().map(|it| (&it.name, names::function(&it.name.text))).collect();
        let named = fields.iter().zip(claims::settle(&wanted, self.diagnostics));
        let fields: Vec<_> = self.within(&scope, |this| {
            named.filter_map(|(field, name)| this.field(field, name)).collect()
        });
        let uses = fields.iter().map(|Field { ty, origin, .. }| Use {
            ty,
            bound: Some(Bound::Param),
            origin,
        });
        Message {
            origin: self.origin(written.name.span),
            path: self.users(self.place.namespace, [names::escaped(&written.name.text)]),
            generics: Generics {
                parameters,
                bounds: templates::bounds(uses),
                given: self.given_bounds(&written.name),
            },
            fields,
        }
    }

    /// What a pointer leads to travels with the message.
    fn field(&mut self, written: &tree::Field, name: Ident) -> Option<Field> {
        if written.ty.pointers > 0 && written.ty.path.plain() == Some("void") {
            let message = "a `void *` cannot be sent, so this field is not checked";
            let warning = Diagnostic::warning(written.ty.span, message);
            self.diagnostics.push(warning.help("give the struct a field for what it points to"));
            return None;
        }
        let pointee = self.pointee(&written.ty, Encoding::Serde);
        let pointee = self.diagnostics.report(pointee)?;
        let ty = if written.ty.pointers == 0 { pointee } else { Type::boxed(pointee) };
        Some(Field { name, origin: self.origin(written.name.span), ty, is_array: written.is_array })
    }
}
