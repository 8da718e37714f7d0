//! Resolves the types of parameters and readonlies.

use std::collections::HashMap;

use quote::ToTokens;
use syn::parse_quote;

use super::proxies::Proxies;
use super::std_types::{self, Template};
use crate::diagnostic::Diagnostic;
use crate::model::{Argument, Primitive, Type, UserType};
use crate::names;
use crate::source::{SourceMap, Span};
use crate::syntax::tree;

/// serde implements its traits for arrays up to this length.
const MAX_MARSHALLED_LEN: i64 = 32;

const MAP_TYPE_HELP: &str = "choose a Rust type for it with `charmeuse_ci::Builder::map_type`";

/// The user's own translations. Spacing does not matter in a key.
#[derive(Default)]
pub struct TypeMap(HashMap<String, syn::Type>);

impl TypeMap {
    pub fn insert(&mut self, ci_name: &str, rust_type: syn::Type) {
        self.0.insert(ci_name.split_whitespace().collect(), rust_type);
    }

    fn get(&self, ci_name: &str) -> Option<&syn::Type> {
        self.0.get(&ci_name.split_whitespace().collect::<String>())
    }
}

pub struct Types<'a> {
    pub sources: &'a SourceMap,
    pub type_map: &'a TypeMap,
    pub proxies: Proxies<'a>,
}

/// Whether values of a type go through serde, whose limits then apply.
#[derive(Clone, Copy, PartialEq)]
enum Encoding {
    Serde,
    Raw,
}

impl Types<'_> {
    pub fn marshalled(&self, ty: &tree::Type) -> Result<Type, Diagnostic> {
        self.resolve(ty, Encoding::Serde)
    }

    pub fn unmarshalled(&self, ty: &tree::Type) -> Result<Type, Diagnostic> {
        self.resolve(ty, Encoding::Raw)
    }

    /// Resolves what is left of a type without its stars.
    pub fn pointee(&self, ty: &tree::Type) -> Result<Type, Diagnostic> {
        self.resolve_pointee(ty, Encoding::Raw)
    }

    /// Resolves the element type of a buffer.
    pub fn plain_data(&self, ty: &tree::Type) -> Result<Type, Diagnostic> {
        let resolved = self.unmarshalled(ty)?;
        if may_be_plain_data(&resolved) {
            return Ok(resolved);
        }
        let written: Vec<_> = self.sources.text(ty.span).split_whitespace().collect();
        let message =
            format!("`{}` is not plain data, so a buffer cannot hold it", written.join(" "));
        Err(Diagnostic::error(ty.span, message)
            .help("use numbers or a `bytemuck::Pod` struct, or send it as an ordinary parameter"))
    }

    fn resolve(&self, ty: &tree::Type, encoding: Encoding) -> Result<Type, Diagnostic> {
        if ty.pointers > 0 {
            return Err(pointer(ty));
        }
        self.resolve_pointee(ty, encoding)
    }

    fn resolve_pointee(&self, ty: &tree::Type, encoding: Encoding) -> Result<Type, Diagnostic> {
        if let Some(mapped) = self.type_map.get(&spelling(ty)) {
            let primitive = Primitive::named(&mapped.to_token_stream().to_string());
            let opaque = || Type::User(UserType(Box::new(mapped.clone())), Vec::new());
            return Ok(primitive.map_or_else(opaque, Type::Primitive));
        }
        if let Some(mapped) = self.type_map.get(&ty.name) {
            return self.mapped_template(ty, mapped);
        }
        if let Some(template) = Template::named(&ty.name) {
            return self.template(ty, template, encoding);
        }

        let resolved = if let Some(primitive) = std_types::primitive(&ty.name) {
            Type::Primitive(primitive)
        } else if let Some(proxy) = self.proxies.resolve(&ty.name, ty.span) {
            Type::Proxy(proxy?)
        } else if matches!(ty.name.as_str(), "std::string" | "String") {
            Type::String
        } else if ty.name == "SectionHandle" {
            Type::SectionHandle
        } else if ty.name == "CkSectionInfo" {
            let message =
                "`CkSectionInfo` can only be the first parameter of an entry that is sent";
            return Err(Diagnostic::error(ty.span, message)
                .help("to pass a handle on as an ordinary value, write `SectionHandle`"));
        } else {
            return Ok(Type::User(UserType(Box::new(user_path(ty)?)), self.arguments(ty)?));
        };
        check_arity(ty, 0)?;
        Ok(resolved)
    }

    fn template(
        &self,
        ty: &tree::Type,
        template: Template,
        encoding: Encoding,
    ) -> Result<Type, Diagnostic> {
        if let Some(arity) = template.arity() {
            check_arity(ty, arity)?;
        }
        let argument = |index| match &ty.arguments[index] {
            tree::Argument::Type(argument) => Ok(argument),
            tree::Argument::Number(number) => {
                let message = format!("`{}` takes a type in place of `{number}`", ty.name);
                Err(Diagnostic::error(ty.span, message))
            }
        };
        let all = |encoding| -> Result<Vec<Type>, Diagnostic> {
            (0..ty.arguments.len()).map(|index| self.resolve(argument(index)?, encoding)).collect()
        };
        Ok(match template {
            Template::Container(container) => Type::Container(container, all(encoding)?),
            Template::Pair | Template::Tuple => Type::Tuple(all(encoding)?),
            Template::Callback => match &ty.arguments[..] {
                [tree::Argument::Type(only)] if only.is_void() => Type::Callback(Vec::new()),
                _ => Type::Callback(all(Encoding::Serde)?),
            },
            Template::SendBuffer => Type::SendBuffer(Box::new(self.plain_data(argument(0)?)?)),
            Template::Array => {
                let element = self.resolve(argument(0)?, encoding)?;
                Type::Array(Box::new(element), Box::new(self.array_len(ty, encoding)?))
            }
        })
    }

    fn array_len(&self, array: &tree::Type, encoding: Encoding) -> Result<Argument, Diagnostic> {
        let len = self.argument(&array.arguments[1])?;
        match &len {
            &Argument::Number(len @ 0..) if encoding == Encoding::Serde => {
                check_marshalled_len(len, array.span)?;
            }
            Argument::Number(0..) => {}
            Argument::Type(Type::User(path, arguments))
                if arguments.is_empty() && matches!(*path.0, syn::Type::Path(_)) => {}
            _ => {
                let message = "the size of a `std::array` is a count or the name of a constant";
                return Err(Diagnostic::error(array.span, message));
            }
        }
        Ok(len)
    }

    fn mapped_template(&self, ty: &tree::Type, mapped: &syn::Type) -> Result<Type, Diagnostic> {
        let takes_arguments = matches!(mapped, syn::Type::Path(mapped)
            if mapped.path.segments.last().is_some_and(|last| last.arguments.is_none()));
        if !takes_arguments {
            let message = format!("the type that `{}` is mapped to takes no arguments", ty.name);
            return Err(Diagnostic::error(ty.span, message)
                .help(format!("map `{}` as a whole", spelling(ty))));
        }
        Ok(Type::User(UserType(Box::new(mapped.clone())), self.arguments(ty)?))
    }

    fn arguments(&self, ty: &tree::Type) -> Result<Vec<Argument>, Diagnostic> {
        ty.arguments.iter().map(|argument| self.argument(argument)).collect()
    }

    /// What a user's template does with an argument is unknown, so serde's limits do not apply.
    fn argument(&self, argument: &tree::Argument) -> Result<Argument, Diagnostic> {
        match argument {
            tree::Argument::Type(ty) if matches!(ty.name.as_str(), "true" | "false") => {
                Ok(Argument::Bool(ty.name == "true"))
            }
            tree::Argument::Type(ty) => self.resolve(ty, Encoding::Raw).map(Argument::Type),
            tree::Argument::Number(number) => Ok(Argument::Number(*number)),
        }
    }
}

pub fn check_marshalled_len(len: i64, span: Span) -> Result<(), Diagnostic> {
    if len <= MAX_MARSHALLED_LEN {
        return Ok(());
    }
    let constructs = format!("marshalled arrays with a fixed size over {MAX_MARSHALLED_LEN}");
    Err(Diagnostic::unsupported(span, &constructs).help("use a `std::vector`"))
}

fn check_arity(ty: &tree::Type, arity: usize) -> Result<(), Diagnostic> {
    if ty.arguments.len() == arity {
        return Ok(());
    }
    let wanted =
        ["no template arguments", "one template argument", "two template arguments"][arity];
    Err(Diagnostic::error(ty.span, format!("`{}` takes {wanted}", ty.name)))
}

/// The user's types pass here; rustc checks those.
fn may_be_plain_data(ty: &Type) -> bool {
    match ty {
        Type::Primitive(primitive) => primitive.is_number(),
        Type::Array(element, _) => may_be_plain_data(element),
        other => matches!(other, Type::User(..)),
    }
}

fn user_path(ty: &tree::Type) -> Result<syn::Type, Diagnostic> {
    let segments: Vec<_> = ty.name.split("::").collect();
    if ty.is_void() {
        return Err(Diagnostic::error(ty.span, "`void` is not the type of any value"));
    }
    // Rust's own `std` has its types one level further down, as in `std::time::Duration`.
    if ty.name.contains(' ') || matches!(segments[..], ["std", _]) {
        let message = format!("`{}` has no counterpart in Rust", ty.name);
        return Err(Diagnostic::error(ty.span, message).help(MAP_TYPE_HELP));
    }
    let path = names::path(&segments);
    Ok(parse_quote!(#path))
}

fn pointer(ty: &tree::Type) -> Diagnostic {
    if ty.is_pointer_to("CkArgMsg") {
        let message = "`CkArgMsg *` can only be the one parameter of a mainchare's constructor";
        Diagnostic::error(ty.span, message)
    } else if ty.is_pointer_to("CkReductionMsg") {
        Diagnostic::unsupported(ty.span, "messages (`CkReductionMsg *`)")
            .help("take the reduced value itself, as in `entry void done(double sum);`")
    } else if ty.pointers == 1 && ty.name != "void" && std_types::primitive(&ty.name).is_none() {
        Diagnostic::unsupported(ty.span, "messages and other pointers")
            .help("pass the value itself, without `*`")
    } else {
        Diagnostic::error(ty.span, "a pointer cannot be sent")
            .help("declare an array with its length, as in `int values[n]`")
    }
}

/// The type as a key for the [`TypeMap`].
fn spelling(ty: &tree::Type) -> String {
    if ty.arguments.is_empty() {
        return ty.name.clone();
    }
    let arguments = ty.arguments.iter().map(|argument| match argument {
        tree::Argument::Type(ty) => spelling(ty) + &"*".repeat(ty.pointers),
        tree::Argument::Number(number) => number.to_string(),
    });
    format!("{}<{}>", ty.name, arguments.collect::<Vec<_>>().join(", "))
}
