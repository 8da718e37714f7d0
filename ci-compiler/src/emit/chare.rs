//! The impls that make the user's type a chare of its kind.

use proc_macro2::TokenStream;
use quote::quote;

use super::marker;
use crate::model::{Chare, ChareKind, Declared, Type};
use crate::names;

pub fn emit(chare: &Chare) -> TokenStream {
    let Declared { ci_name, name, .. } = &chare.declared;
    let proxy = names::proxy(name);
    let (kind, markers): (_, &[_]) = match chare.kind {
        ChareKind::Main => (quote!(Main), &[quote!(Unshared)]),
        ChareKind::Singleton => (quote!(Singleton), &[quote!(Unshared), quote!(Destructible)]),
        ChareKind::Array => {
            (quote!(Array), &[quote!(Unshared), quote!(Destructible), quote!(Array)])
        }
        ChareKind::Group => (quote!(Group), &[quote!(Unshared), quote!(Branch)]),
        ChareKind::NodeGroup => (quote!(NodeGroup), &[quote!(Branch)]),
    };
    let index = &chare.index;
    let bits = if *index == Type::USIZE { quote!(u64) } else { quote!(__rt::Code) };
    let place = chare.is_array_map.then(|| {
        quote! {
            fn place(&self, index: __rt::Code) -> ::core::option::Option<usize> {
                ::core::option::Option::Some(__rt::place(self, index))
            }
        }
    });
    let map_group = chare.is_array_map.then(|| quote!(impl __rt::MapGroup for super::#name {}));
    let member = chare.kind.is_collection().then(|| {
        quote! {
            impl __rt::Member for super::#name {
                type Collection = #proxy<::charmeuse::All>;
            }
        }
    });
    let main = (chare.kind == ChareKind::Main).then(|| main_chare(chare));
    quote! {
        impl ::charmeuse::Chare for super::#name {
            const NAME: &'static str = #ci_name;
            const KIND: __rt::Kind = __rt::Kind::#kind;
            type Proxy = #proxy<::charmeuse::One>;
            type Index = #index;
            type Bits = #bits;
            #place
        }
        #(impl __rt::#markers for super::#name {})*
        #map_group
        #member
        #main
    }
}

fn main_chare(chare: &Chare) -> TokenStream {
    let name = &chare.declared.name;
    let entries = names::entries_trait(name);
    let info = marker::info(chare, &chare.constructor);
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
