//! Emits the `Chare` impl for the user's type, and the marker traits of its kind.

use proc_macro2::TokenStream;
use quote::quote;

use super::generics::{self, SplitGenerics};
use super::{entries, marker};
use crate::model::{Chare, ChareKind, DeclarationInfo, Type};
use crate::names;

pub fn emit(chare: &Chare) -> TokenStream {
    let DeclarationInfo { ci_name, name, .. } = &chare.declared;
    let (ty, proxy) = (generics::ty(chare), names::proxy(name));
    let SplitGenerics { declared, used, bounds } = SplitGenerics::new(&chare.generics);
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
    let bits = if *index == Type::USIZE { quote!(u64) } else { quote!(__rt::PackedIndex) };
    let place = chare.is_array_map.then(|| {
        quote! {
            fn place(&self, index: __rt::PackedIndex) -> ::core::option::Option<usize> {
                ::core::option::Option::Some(__rt::place(self, index))
            }
        }
    });
    let map_group =
        chare.is_array_map.then(|| quote!(impl<#declared> __rt::MapGroup for #ty where #bounds {}));
    let member = chare.kind.is_collection().then(|| {
        quote! {
            impl<#declared> __rt::Member for #ty where #bounds {
                type Collection = #proxy<#used ::charmeuse::All>;
            }
        }
    });
    // `__register` must be the module's, not that of an enclosing namespace.
    let outwards = chare.path.segments.iter().skip(1).map(|_| quote!(super::));
    let main = (chare.kind == ChareKind::Main).then(|| main_chare(chare));
    // The instance of a template that a job is run with needs no line in a `.ci` file.
    let (program_bounds, instance) = match chare.kind {
        ChareKind::Main if !chare.generics.is_empty() => {
            let register = names::register_chare(name);
            (SplitGenerics::with_entries_bound(chare).bounds, quote!(#register::<#used>(registry);))
        }
        _ => (bounds.clone(), quote!()),
    };
    quote! {
        impl<#declared> ::charmeuse::Chare for #ty where #bounds {
            const NAME: &'static str = #ci_name;
            const KIND: __rt::Kind = __rt::Kind::#kind;
            type Proxy = #proxy<#used ::charmeuse::One>;
            type Index = #index;
            type Bits = #bits;
            #place
        }
        impl<#declared> ::charmeuse::Program for #ty where #program_bounds {
            fn register(registry: &mut __rt::Registry) {
                #(#outwards)* __register(registry);
                #instance
            }
        }
        #(impl<#declared> __rt::#markers for #ty where #bounds {})*
        #map_group
        #member
        #main
    }
}

fn main_chare(chare: &Chare) -> TokenStream {
    let (ty, constructor) = (generics::ty(chare), &chare.constructors[0].method);
    let new = entries::path(chare, constructor, &constructor.declared.name);
    let info = marker::info(chare, constructor);
    let SplitGenerics { declared, bounds, .. } = SplitGenerics::with_entries_bound(chare);
    let (pattern, args) = if constructor.parameters.is_empty() {
        (quote!(_), quote!())
    } else {
        (quote!(args), quote!(args))
    };
    quote! {
        impl<#declared> __rt::MainChare for #ty where #bounds {
            const CONSTRUCTOR: &'static __rt::MethodInfo = #info;
            fn construct(
                cx: &::charmeuse::Cx<Self>,
                #pattern: ::charmeuse::Args,
            ) -> __rt::Result<Self> {
                ::charmeuse::Constructed::into_result(#new(cx, #args))
            }
        }
    }
}
