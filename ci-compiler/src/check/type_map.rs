//! The type translations that the user gives with `Builder::map_type`.

use std::collections::HashMap;
use std::rc::Rc;

use quote::ToTokens;

use crate::diagnostic::Diagnostic;
use crate::model::{Argument, Primitive, Type};
use crate::syntax::ast;

/// A map from `.ci` type names, without their white space, to the Rust types that the user chose.
#[derive(Default)]
pub struct TypeMap(HashMap<String, Mapped>);

/// The Rust type that one `.ci` type or template is mapped to.
pub struct Mapped {
    rust: Rc<str>,
    takes_arguments: bool,
}

impl TypeMap {
    pub fn insert(&mut self, ci_name: &str, rust_type: syn::Type) {
        let takes_arguments = matches!(&rust_type, syn::Type::Path(mapped)
            if mapped.path.segments.last().is_some_and(|last| last.arguments.is_none()));
        let rust = rust_type.to_token_stream().to_string().into();
        self.0.insert(ci_name.split_whitespace().collect(), Mapped { rust, takes_arguments });
    }

    fn get(&self, spelling: &impl ToString) -> Option<&Mapped> {
        if self.0.is_empty() {
            return None;
        }
        self.0.get(&spelling.to_string().split_whitespace().collect::<String>())
    }

    /// Looks up a mapping for the type together with its template arguments.
    pub(super) fn whole(&self, ty: &ast::Type) -> Option<Type> {
        let Mapped { rust, .. } = self.get(ty)?;
        let verbatim = || Type::Verbatim(rust.clone(), Vec::new());
        Some(Primitive::named(rust).map_or_else(verbatim, Type::Primitive))
    }

    /// Looks up a mapping for the template's name alone.
    pub(super) fn template(&self, ty: &ast::Type) -> Option<&Mapped> {
        self.get(&ty.path)
    }
}

impl Mapped {
    pub(super) fn with(
        &self,
        ty: &ast::Type,
        arguments: Vec<Argument>,
    ) -> Result<Type, Diagnostic> {
        if !self.takes_arguments {
            let message = format!("the type that `{}` is mapped to takes no arguments", ty.path);
            return Err(Diagnostic::error(ty.span, message).help(format!("map `{ty}` as a whole")));
        }
        Ok(Type::Verbatim(self.rust.clone(), arguments))
    }
}
