//! The impls that make the user's type a chare of its kind.

use proc_macro2::TokenStream;
use quote::quote;

use super::dispatch;
use crate::model::{Chare, ChareKind, Declared};
use crate::names;

pub fn emit(chare: &Chare) -> TokenStream {
    let Declared { ci_name, name, .. } = &chare.declared;
    let proxy = names::proxy(name);
    let member = quote! {
        impl __rt::Member for super::#name {
            type Collection = #proxy<::charmeuse::All>;
        }
    };
    let (kind, role) = match chare.kind {
        ChareKind::Main => (quote!(Main), main_chare(chare)),
        ChareKind::Singleton => {
            (quote!(Singleton), quote!(impl __rt::Singleton for super::#name {}))
        }
        ChareKind::Array => (quote!(Array), member),
        ChareKind::Group => (quote!(Group), member),
        ChareKind::NodeGroup => (quote!(NodeGroup), member),
    };
    let state = state(chare, quote!(Self));
    quote! {
        impl ::charmeuse::Chare for super::#name {
            const NAME: &'static str = #ci_name;
            const KIND: __rt::Kind = __rt::Kind::#kind;
            type Proxy = #proxy<::charmeuse::One>;
            type State = #state;
        }
        #role
    }
}

/// What a PE holds of a chare of type `ty`. The PEs of a process share a nodegroup's member.
pub fn state(chare: &Chare, ty: TokenStream) -> TokenStream {
    match chare.kind {
        ChareKind::NodeGroup => quote!(::std::sync::Arc<#ty>),
        _ => ty,
    }
}

fn main_chare(chare: &Chare) -> TokenStream {
    let name = &chare.declared.name;
    let entries = names::entries_trait(name);
    let info = dispatch::info(chare, &chare.constructor);
    let (pattern, args) = if chare.constructor.parameters.is_empty() {
        (quote!(_), quote!())
    } else {
        (quote!(args), quote!(args))
    };
    quote! {
        impl __rt::MainChare for super::#name {
            const CONSTRUCTOR: &'static __rt::MethodInfo = #info;
            fn register(registry: &mut __rt::Registry) {
                __register(registry);
            }
            fn construct(
                cx: &::charmeuse::Cx<Self>,
                #pattern: ::charmeuse::Args,
            ) -> __rt::Result<Self> {
                ::charmeuse::Constructed::into_result(<Self as #entries>::new(cx, #args))
            }
        }
    }
}
