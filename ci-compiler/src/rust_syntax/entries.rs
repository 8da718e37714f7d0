//! What a method's Rust signature says of its entry.

use proc_macro2::Ident;
use syn::spanned::Spanned;
use syn::{Error, FnArg, Pat, PatType, Result, ReturnType, Signature, Type};

use super::combine;
use super::tokens::{UserTokens, last_segment, ungrouped};
use crate::syntax::ast::{self, Attribute, ChareKind, Dimension, Memory, Setting, Transfer};

/// A method under `#[entry]` in a `#[chare]` block.
pub struct EntryDeclaration {
    /// The lines of its doc comment.
    pub docs: Vec<String>,
    /// The attributes that `#[entry(...)]` names, each with its settings.
    pub attributes: Vec<(Ident, Vec<(Ident, u32)>)>,
    /// The signature, whose parameters still have their `#[nocopy]` and `#[section]`.
    pub signature: Signature,
    /// Whether it is `new` or `new_…`.
    pub is_constructor: bool,
}

impl EntryDeclaration {
    /// Whether `#[entry(...)]` names this attribute.
    pub fn has(&self, attribute: &str) -> bool {
        self.attributes.iter().any(|(name, _)| name == attribute)
    }

    pub(super) fn to_ast(
        &self,
        chare: &Ident,
        kind: ChareKind,
        tokens: &mut UserTokens,
    ) -> Result<ast::Entry> {
        let Signature { ident, inputs, asyncness, .. } = &self.signature;
        let typed =
            inputs.iter().filter_map(|it| if let FnArg::Typed(it) = it { Some(it) } else { None });
        // A trigger is never called, so it has no context.
        let declared = typed.skip(usize::from(!self.has("trigger")));
        let is_main = self.is_constructor && kind == ChareKind::Main;
        let parameters = combine(declared.map(|it| self.parameter(it, is_main, tokens)))?;

        let value = self.value().filter(|_| !self.is_constructor);
        let changes_self = self
            .signature
            .receiver()
            .is_some_and(|it| matches!(it.kind, syn::ReceiverKind::Reference(_, _, Some(_))));
        let implied = [
            ("threaded", asyncness.is_some()),
            ("sync", value.is_some() && !self.has("local") && !self.has("whenidle")),
            ("exclusive", kind == ChareKind::NodeGroup && changes_self),
        ];
        let implied = implied
            .into_iter()
            .filter(|it| it.1)
            .map(|it| (Ident::new(it.0, ident.span()), Vec::new()));
        let attribute = |(name, settings): (Ident, Vec<(Ident, u32)>)| {
            let setting = |(key, count): &(Ident, u32)| Setting {
                key: tokens.name(key),
                count: Some(*count).filter(|&it| it > 0),
            };
            Attribute { settings: settings.iter().map(setting).collect(), name: tokens.name(&name) }
        };
        let attributes = self.attributes.iter().cloned().chain(implied).map(attribute).collect();

        let (name, returns) = match value {
            _ if self.is_constructor => {
                (ast::Name { text: chare.to_string(), ..tokens.name(ident) }, None)
            }
            Some(ty) => (tokens.name(ident), Some(tokens.ty(ty))),
            None => (tokens.name(ident), Some(tokens.built_in("void", ident.span()))),
        };
        let (docs, generics) = (self.docs.clone(), Vec::new());
        Ok(ast::Entry {
            docs,
            generics,
            attributes,
            returns,
            name,
            parameters,
            stack_size: None,
            is_named_in_rust: true,
            body: None,
        })
    }

    /// The type that the method returns, by itself or in a `Result`, unless that is `()`.
    fn value(&self) -> Option<&Type> {
        let ReturnType::Type(_, ty) = &self.signature.output else { return None };
        let ty = match last_segment(ty) {
            Some((name, value)) if name == "Result" => value?,
            _ => ty,
        };
        Some(ty).filter(|ty| !matches!(ungrouped(ty), Type::Tuple(unit) if unit.elems.is_empty()))
    }

    fn parameter(
        &self,
        parameter: &PatType,
        is_main: bool,
        tokens: &mut UserTokens,
    ) -> Result<ast::Parameter> {
        let PatType { attrs, pat, ty, .. } = parameter;
        let is_marked = |mark| attrs.iter().any(|it| it.path().is_ident(mark));
        let span = tokens.span(ty.span());
        let value = |ty| (ty, None, Transfer::Marshalled, Memory::Host);
        let array =
            |ty, transfer, memory| (ty, Some(Dimension { span, length: None }), transfer, memory);
        let (ty, dimension, transfer, memory) = match (ungrouped(ty), last_segment(ty)) {
            _ if self.has("local") => value(tokens.ty(ty)),
            (Type::Reference(to), _) => match ungrouped(&to.elem) {
                Type::Slice(slice) if to.mutability.is_none() => {
                    let transfer =
                        if is_marked("nocopy") { Transfer::NoCopy } else { Transfer::Marshalled };
                    array(tokens.ty(&slice.elem), transfer, Memory::Host)
                }
                _ => {
                    return Err(Error::new_spanned(
                        ty,
                        "an entry takes a value, a slice `&[T]` or a `Buffer<T>`, and no other reference",
                    ));
                }
            },
            _ if is_marked("nocopy") => {
                return Err(Error::new_spanned(ty, "a `#[nocopy]` parameter is a slice `&[T]`"));
            }
            _ if is_marked("section") => value(tokens.built_in("CkSectionInfo", ty.span())),
            (_, Some((name, Some(element)))) if name == "Buffer" => {
                array(tokens.ty(element), Transfer::Posted, Memory::Host)
            }
            (_, Some((name, Some(element)))) if name == "DeviceBuffer" => {
                array(tokens.ty(element), Transfer::Posted, Memory::HostOrDevice)
            }
            (_, Some((name, None))) if is_main && name == "Args" => {
                value(ast::Type { pointers: 1, ..tokens.built_in("CkArgMsg", ty.span()) })
            }
            _ if is_main => {
                return Err(Error::new_spanned(
                    ty,
                    "a main chare's constructor takes `Args` or nothing",
                ));
            }
            _ => value(tokens.ty(ty)),
        };
        // An underscore says only that the body ignores the parameter, and a checkpoint stores it by name.
        let name =
            if let Pat::Ident(pattern) = &**pat { Some(tokens.name(&pattern.ident)) } else { None };
        let name = name.map(|it| ast::Name { text: it.text.trim_start_matches('_').into(), ..it });
        let name = name.filter(|it| it.text.starts_with(char::is_alphabetic));
        Ok(ast::Parameter { span, transfer, memory, ty, name, dimension, default: None })
    }
}
