//! The proxy's methods that create chares, and that pick one member of a collection.

use proc_macro2::{Ident, TokenStream};
use quote::quote;

use super::message::Sent;
use super::{docs, marker};
use crate::model::{Chare, ChareKind};
use crate::names;

pub fn emit(chare: &Chare) -> TokenStream {
    let constructor = &chare.constructor;
    let creation = Creation {
        chare,
        proxy: names::proxy(&chare.declared.name),
        marker: marker::name(chare, constructor),
        sent: Sent::new(constructor),
        pe: constructor.local("pe"),
        options: constructor.local("options"),
    };
    match chare.kind {
        ChareKind::Main => quote!(),
        ChareKind::Singleton => creation.singleton(),
        ChareKind::Array => creation.array(),
        ChareKind::Group => creation.group("Creates one member on each PE.", quote!(create_group)),
        ChareKind::NodeGroup => {
            creation.group("Creates one member in each process.", quote!(create_node_group))
        }
    }
}

struct Creation<'a> {
    chare: &'a Chare,
    proxy: Ident,
    marker: Ident,
    sent: Sent,
    pe: Ident,
    options: Ident,
}

impl Creation<'_> {
    fn singleton(&self) -> TokenStream {
        let Self {
            proxy, marker, sent: Sent { parameters, prelude, message }, pe, options, ..
        } = self;
        let [anywhere, on_pe, with_options] = [
            "Creates the chare on a PE of the runtime's choice.",
            "Creates the chare on the given PE.",
            "Creates the chare with the given options.",
        ]
        .map(|summary| self.attributes(summary));
        quote! {
            impl #proxy<::charmeuse::One> {
                #anywhere
                pub fn create(#parameters) -> Self {
                    #prelude
                    Self::from(__rt::create_chare::<#marker>(::charmeuse::ChareOptions::new(), #message))
                }
                #on_pe
                pub fn create_on(#pe: impl ::charmeuse::Integer, #parameters) -> Self {
                    #prelude
                    let #options = ::charmeuse::ChareOptions::new().on_pe(#pe);
                    Self::from(__rt::create_chare::<#marker>(#options, #message))
                }
                #with_options
                pub fn create_with(#options: ::charmeuse::ChareOptions, #parameters) -> Self {
                    #prelude
                    Self::from(__rt::create_chare::<#marker>(#options, #message))
                }
            }
        }
    }

    fn array(&self) -> TokenStream {
        let Self { chare, proxy, marker, sent: Sent { parameters, prelude, message }, pe, options } =
            self;
        let (name, index, at) = (&chare.declared.name, &chare.index, self.at());
        let into_options = quote!(impl ::core::convert::Into<::charmeuse::ArrayOptions<#index>>);
        let [full, empty, at_home, on_pe] = [
            "Creates the array and its elements, from their number or from `ArrayOptions`.",
            "Creates the array with no elements yet.",
            "Creates this element where the array's map puts it.",
            "Creates this element on the given PE.",
        ]
        .map(|summary| self.attributes(summary));
        quote! {
            impl #proxy<::charmeuse::All> {
                #full
                pub fn create(#options: #into_options, #parameters) -> Self {
                    #prelude
                    Self::from(__rt::create_array::<#marker>(#options.into(), #message))
                }
                #empty
                pub fn create_empty(options: #into_options) -> Self {
                    Self::from(__rt::create_empty::<super::#name>(options.into()))
                }
                #at
            }
            impl #proxy<::charmeuse::One> {
                #at_home
                pub fn insert(&self, #parameters) {
                    #prelude
                    __rt::insert::<#marker>(&self.0, #message);
                }
                #on_pe
                pub fn insert_on(&self, #pe: impl ::charmeuse::Integer, #parameters) {
                    #prelude
                    __rt::insert_on::<#marker>(&self.0, #pe, #message);
                }
            }
        }
    }

    fn group(&self, summary: &str, create: TokenStream) -> TokenStream {
        let Self { proxy, marker, sent: Sent { parameters, prelude, message }, .. } = self;
        let (attributes, at) = (self.attributes(summary), self.at());
        quote! {
            impl #proxy<::charmeuse::All> {
                #attributes
                pub fn create(#parameters) -> Self {
                    #prelude
                    Self::from(__rt::#create::<#marker>(#message))
                }
                #at
            }
        }
    }

    fn at(&self) -> TokenStream {
        let (name, index, proxy) = (&self.chare.declared.name, &self.chare.index, &self.proxy);
        quote! {
            /// A proxy to one member.
            #[inline]
            #[track_caller]
            pub fn at(&self, index: impl ::charmeuse::IntoIndex<#index>) -> #proxy<::charmeuse::One> {
                #proxy::from(__rt::at::<super::#name>(&self.0, index))
            }
        }
    }

    fn attributes(&self, summary: &str) -> TokenStream {
        let docs = docs(&self.chare.constructor.declared, summary);
        quote!(#docs #[inline] #[track_caller])
    }
}
