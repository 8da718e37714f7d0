//! Emits the enum that holds a chare's SDAG variables, with one variant for each kind of scope. A
//! field is `None` while a fragment has taken the variable, and after its last use.
//!
//! Variants and fields are serialised under names from the `.ci` file, which checkpoints store.

use std::collections::BTreeMap;

use proc_macro2::{Ident, TokenStream};
use quote::{ToTokens, format_ident, quote};

use super::literal;
use crate::emit::generics::{self, SplitGenerics};
use crate::emit::types;
use crate::model::sdag::{Scope, SdagProgram, StackSlot, Variable};
use crate::model::{Chare, Method, Parameter, Primitive, Type};
use crate::names;

/// What declares an SDAG variable.
#[derive(Clone, Copy)]
pub enum Field<'a> {
    Parameter(&'a Parameter),
    /// A `for` or a `forall`.
    Loop(&'a Type),
}

impl Field<'_> {
    /// Emits the type that the user's code sees.
    pub fn variable_type(self) -> TokenStream {
        match self {
            Self::Parameter(parameter) => types::owned(parameter),
            Self::Loop(ty) => quote!(#ty),
        }
    }

    /// Emits the type that the scope holds.
    fn stored_type(self) -> TokenStream {
        match self {
            Self::Parameter(parameter) => types::carried(parameter),
            Self::Loop(ty) => quote!(#ty),
        }
    }
}

/// The variables in each of a chare's SDAG scopes.
pub struct ScopeFields<'a>(BTreeMap<Scope, Vec<Field<'a>>>);

impl<'a> ScopeFields<'a> {
    pub fn new(chare: &'a Chare, sdag: &'a SdagProgram) -> Self {
        let fields = |method: &'a Method| method.parameters.iter().map(Field::Parameter).collect();
        let entries = chare.sdag_entries().map(|(number, it)| (Scope::Entry(number), fields(it)));
        let triggers = chare.triggers().map(|(number, it)| (Scope::Trigger(number), fields(it)));
        let loops = (sdag.loop_variables.iter().enumerate())
            .map(|(number, it)| (Scope::For(number), vec![Field::Loop(&it.ty)]));
        let index = (Scope::Index, vec![Field::Loop(&Type::Primitive(Primitive::I64))]);
        Self(entries.chain(triggers).chain(loops).chain([index]).collect())
    }

    pub fn of(&self, variable: &Variable) -> Field<'a> {
        self.0[&variable.scope][variable.slot.field]
    }
}

pub fn emit(chare: &Chare, sdag: &SdagProgram) -> TokenStream {
    let stored_types =
        |fields: Vec<Field>| Vec::from_iter(fields.into_iter().map(Field::stored_type));
    let ScopeFields(scopes) = ScopeFields::new(chare, sdag);
    let scopes = BTreeMap::from_iter(scopes.into_iter().map(|(it, all)| (it, stored_types(all))));
    let variants = scopes.iter().map(|(scope, types)| {
        let (variant, fields) = (variant(*scope), field_names(types.len()));
        let (name, variables) = saved_names(chare, sdag, *scope);
        quote! {
            #[serde(rename = #name)]
            #variant { #(#[serde(rename = #variables)] #fields: ::core::option::Option<#types>),* }
        }
    });
    let with_fields = scopes.iter().filter(|(_, types)| !types.is_empty());
    let accessors = with_fields.map(|(scope, types)| {
        let (accessor, variant) = (accessor(*scope), variant(*scope));
        let fields = field_names(types.len());
        quote! {
            #[inline]
            fn #accessor(&mut self) -> (#(&mut ::core::option::Option<#types>,)*) {
                let Self::#variant { #(#fields),* } = self else { ::core::unreachable!() };
                (#(#fields,)*)
            }
        }
    });
    let name = names::scope(&chare.declared.name);
    let SplitGenerics { declared, used, bounds } = SplitGenerics::assuming(chare);
    let unused = (!chare.generics.is_empty()).then(|| {
        let phantom = generics::phantom(&chare.generics.parameters);
        quote!(Unused(#phantom))
    });
    quote! {
        #[doc(hidden)]
        #[allow(clippy::large_enum_variant)]
        #[derive(__rt::serde::Serialize, __rt::serde::Deserialize)]
        #[serde(crate = "::charmeuse::__private::serde", rename = "charmeuse::SdagScope", bound = "")]
        pub enum #name<#declared> where #bounds {
            #(#variants,)*
            #unused
        }
        impl<#declared> #name<#used> where #bounds {
            #(#accessors)*
        }
    }
}

/// Returns the names under which a checkpoint stores a scope and each of its variables.
fn saved_names(chare: &Chare, sdag: &SdagProgram, scope: Scope) -> (String, Vec<String>) {
    let of_method = |found: Option<(usize, &Method)>| {
        let (_, Method { declared, parameters, .. }) = found.expect("each scope has its method");
        // If two parameters share a `.ci` name, only their Rust names tell them apart.
        let name = |parameter: &Parameter| {
            let is_shared =
                parameters.iter().filter(|it| it.ci_name == parameter.ci_name).count() > 1;
            if is_shared { parameter.name.to_string() } else { parameter.ci_name.clone() }
        };
        (declared.name.to_string(), parameters.iter().map(name).collect())
    };
    match scope {
        Scope::Entry(number) => of_method(chare.sdag_entries().find(|(it, _)| *it == number)),
        Scope::Trigger(number) => of_method(chare.triggers().find(|(it, _)| *it == number)),
        Scope::For(number) => {
            (format!("for#{number}"), vec![sdag.loop_variables[number].ci_name.clone()])
        }
        Scope::Index => ("forall#".into(), vec!["index".into()]),
    }
}

/// Emits a scope whose fields are all `Some`, as an expression or a pattern.
pub fn value(
    chare: &Chare,
    scope: Scope,
    fields: impl IntoIterator<Item: ToTokens>,
) -> TokenStream {
    let (name, variant) = (names::scope(&chare.declared.name), variant(scope));
    let values = Vec::from_iter(fields);
    let fields = field_names(values.len());
    quote!(#name::#variant { #(#fields: ::core::option::Option::Some(#values)),* })
}

/// Emits a mutable reference to the field that holds a variable.
pub fn field_ref(scope: Scope, slot: StackSlot) -> TokenStream {
    let (depth, accessor, field) = (literal(slot.depth), accessor(scope), literal(slot.field));
    quote!(__scopes.at(#depth).#accessor().#field)
}

pub fn field_names(count: usize) -> Vec<Ident> {
    (0..count).map(|index| format_ident!("field{index}")).collect()
}

fn variant(scope: Scope) -> Ident {
    match scope {
        Scope::Entry(number) => format_ident!("Entry{number}"),
        Scope::Trigger(number) => format_ident!("Trigger{number}"),
        Scope::For(number) => format_ident!("For{number}"),
        Scope::Index => format_ident!("Index"),
    }
}

/// The name of the method that gives the fields of a scope.
pub fn accessor(scope: Scope) -> Ident {
    format_ident!("{}", variant(scope).to_string().to_lowercase())
}
