//! Classifies a method's parameters by their tokens alone, since a macro cannot resolve types.

use charmeuse_ci::rust_syntax::ungrouped;
use proc_macro2::Ident;
use syn::{FnArg, GenericArgument, Pat, PatType, PathArguments, Signature, Type};

/// Types that nobody would use as the name of an alias for `Buffer`.
const NOT_BUFFERS: &[&str] = &[
    "bool",
    "char",
    "f32",
    "f64",
    "i8",
    "i16",
    "i32",
    "i64",
    "i128",
    "isize",
    "u8",
    "u16",
    "u32",
    "u64",
    "u128",
    "usize",
    "Box",
    "Callback",
    "DeviceSendBuffer",
    "Option",
    "SendBuffer",
    "String",
    "Vec",
];

/// A parameter of the annotated method, other than `self`.
#[derive(Clone, Copy)]
pub struct Parameter<'a>(pub &'a PatType);

/// The parameters after `self`.
pub fn all(signature: &Signature) -> impl Iterator<Item = Parameter<'_>> {
    signature.inputs.iter().filter_map(|input| match input {
        FnArg::Typed(typed) => Some(Parameter(typed)),
        FnArg::Receiver(_) => None,
    })
}

pub fn has_buffer(signature: &Signature) -> bool {
    all(signature).any(|it| it.is_buffer())
}

/// Whether a parameter is taken by value, by `&` or by `&mut`.
#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    Owned,
    Shared,
    Mutable,
}

impl<'a> Parameter<'a> {
    pub fn name(self) -> Option<&'a Ident> {
        match &*self.0.pat {
            Pat::Ident(pattern) => Some(&pattern.ident),
            _ => None,
        }
    }

    /// The last segment of a type that is a path, or a reference to one.
    pub fn named_type(self) -> Option<(Access, &'a Ident)> {
        let (access, ty) = match ungrouped(&self.0.ty) {
            Type::Reference(to) if to.mutability.is_some() => {
                (Access::Mutable, ungrouped(&to.elem))
            }
            Type::Reference(to) => (Access::Shared, ungrouped(&to.elem)),
            ty => (Access::Owned, ty),
        };
        let Type::Path(ty) = ty else { return None };
        Some((access, &ty.path.segments.last()?.ident))
    }

    pub fn is_cx(&self) -> bool {
        self.named_type().is_some_and(|(_, name)| name == "Cx" || name == "AsyncCx")
    }

    pub fn is_async_cx(&self) -> bool {
        self.named_type().is_some_and(|(_, name)| name == "AsyncCx")
    }

    pub fn is_post(&self) -> bool {
        matches!(self.named_type(), Some((Access::Mutable, name)) if name == "Post")
    }

    pub fn is_buffer(&self) -> bool {
        matches!(self.named_type(), Some((Access::Owned, name)) if name == "Buffer" || name == "DeviceBuffer")
    }

    /// Whether the type is `Buffer` or could be an alias for it.
    pub fn may_be_buffer(&self) -> bool {
        matches!(ungrouped(&self.0.ty), Type::Macro(_))
            || matches!(self.named_type(), Some((Access::Owned, name))
                if !NOT_BUFFERS.iter().any(|other| name == other))
    }

    /// Whether the type is a reference, or by its lifetime an alias for one.
    pub fn is_reference(&self) -> bool {
        let borrows = |argument: &GenericArgument| match argument {
            GenericArgument::Lifetime(lifetime) => lifetime.ident != "static",
            _ => false,
        };
        match ungrouped(&self.0.ty) {
            Type::Path(ty) => ty.path.segments.iter().any(|segment| match &segment.arguments {
                PathArguments::AngleBracketed(list) => list.args.iter().any(borrows),
                _ => false,
            }),
            ty => matches!(ty, Type::Reference(_)),
        }
    }

    pub fn is_impl_trait(&self) -> bool {
        matches!(ungrouped(&self.0.ty), Type::ImplTrait(_))
    }
}
