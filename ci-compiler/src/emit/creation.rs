//! Emits the proxy methods that create chares (`create`, `insert`), and `at`, which selects one
//! member of a collection.

use proc_macro2::{Ident, TokenStream};
use quote::{format_ident, quote};

use super::generics::{self, SplitGenerics};
use super::message::{self, SenderParts};
use super::{docs, marker};
use crate::model::{Chare, ChareKind, Constructor};
use crate::names;

pub fn emit(chare: &Chare) -> TokenStream {
    let creations = chare.constructors.iter().map(|it| CreationMethods::new(chare, it));
    let creations: Vec<_> = creations.collect();
    let each =
        |methods: &dyn Fn(&CreationMethods) -> TokenStream| creations.iter().map(methods).collect();
    let (on_all, on_one): (TokenStream, TokenStream) = match chare.kind {
        ChareKind::Main => return quote!(),
        ChareKind::Singleton => (quote!(), each(&|it| it.singleton())),
        ChareKind::Array => (each(&|it| it.array()), each(&|it| it.element())),
        ChareKind::Group => {
            (each(&|it| it.group("Creates one member on each PE.", quote!(create_group))), quote!())
        }
        ChareKind::NodeGroup => {
            let summary = "Creates one member in each process.";
            (each(&|it| it.group(summary, quote!(create_node_group))), quote!())
        }
    };
    let (empty, at) = (
        (chare.kind == ChareKind::Array && !creations.is_empty()).then(|| create_empty(chare)),
        chare.kind.is_collection().then(|| at(chare)),
    );
    let SplitGenerics { declared, used, bounds } = SplitGenerics::with_entries_bound(chare);
    let proxy = names::proxy(&chare.declared.name);
    let blocks = [(quote!(All), quote!(#on_all #empty #at)), (quote!(One), on_one)];
    let blocks = blocks.into_iter().filter(|(_, methods)| !methods.is_empty()).map(|(to, methods)| {
        quote!(impl<#declared> #proxy<#used ::charmeuse::#to> where #bounds { #methods })
    });
    blocks.collect()
}

fn array_options(Chare { index, .. }: &Chare) -> TokenStream {
    quote!(impl ::core::convert::Into<::charmeuse::ArrayOptions<#index>>)
}

fn create_empty(chare: &Chare) -> TokenStream {
    let (ty, options) = (generics::ty(chare), array_options(chare));
    quote! {
        /// Creates the array with no elements yet.
        #[inline]
        #[track_caller]
        pub fn create_empty(options: #options) -> Self {
            Self::from(__rt::create_empty::<#ty>(options.into()))
        }
    }
}

fn at(chare: &Chare) -> TokenStream {
    let (ty, index, proxy) =
        (generics::ty(chare), &chare.index, names::proxy(&chare.declared.name));
    let used = SplitGenerics::new(&chare.generics).used;
    quote! {
        /// A proxy to one member.
        #[inline]
        #[track_caller]
        pub fn at(&self, index: impl ::charmeuse::IntoIndex<#index>) -> #proxy<#used ::charmeuse::One> {
            #proxy::from(__rt::at::<#ty>(&self.0, index))
        }
    }
}

/// The emitter of the proxy methods for one constructor.
struct CreationMethods<'a> {
    chare: &'a Chare,
    constructor: &'a Constructor,
    marker: TokenStream,
    sent: SenderParts,
    pe: Ident,
    options: Ident,
}

impl<'a> CreationMethods<'a> {
    fn new(chare: &'a Chare, constructor: &'a Constructor) -> Self {
        let method = &constructor.method;
        let (pe, options) = (method.fresh_local("pe"), method.fresh_local("options"));
        Self {
            chare,
            constructor,
            marker: marker::name(chare, method),
            sent: SenderParts::new(method),
            pe,
            options,
        }
    }

    fn singleton(&self) -> TokenStream {
        let Self {
            marker, sent: SenderParts { parameters, prelude, message }, pe, options, ..
        } = self;
        let [anywhere, on_pe, with_options] = [
            ("create", "Creates the chare on a PE of the runtime's choice."),
            ("create_on", "Creates the chare on the given PE."),
            ("create_with", "Creates the chare with the given options."),
        ]
        .map(|(verb, summary)| self.head(verb, summary));
        let defaulted = self.defaulted(quote!(), quote!());
        quote! {
            #anywhere(#parameters) -> Self {
                #prelude
                Self::from(__rt::create_chare::<#marker>(::charmeuse::ChareOptions::new(), #message))
            }
            #on_pe(#pe: impl ::charmeuse::Integer, #parameters) -> Self {
                #prelude
                let #options = ::charmeuse::ChareOptions::new().on_pe(#pe);
                Self::from(__rt::create_chare::<#marker>(#options, #message))
            }
            #with_options(#options: ::charmeuse::ChareOptions, #parameters) -> Self {
                #prelude
                Self::from(__rt::create_chare::<#marker>(#options, #message))
            }
            #defaulted
        }
    }

    fn array(&self) -> TokenStream {
        let Self { marker, sent: SenderParts { parameters, prelude, message }, options, .. } = self;
        let summary =
            "Creates the array and its elements, from their number or from `ArrayOptions`.";
        let (head, into_options) = (self.head("create", summary), array_options(self.chare));
        let defaulted = self.defaulted(quote!(#options: #into_options,), quote!(#options,));
        quote! {
            #head(#options: #into_options, #parameters) -> Self {
                #prelude
                Self::from(__rt::create_array::<#marker>(#options.into(), #message))
            }
            #defaulted
        }
    }

    fn element(&self) -> TokenStream {
        let Self { marker, sent: SenderParts { parameters, prelude, message }, pe, .. } = self;
        let at_home = self.head("insert", "Creates this element where the array's map puts it.");
        let on_pe = self.head("insert_on", "Creates this element on the given PE.");
        quote! {
            #at_home(&self, #parameters) {
                #prelude
                __rt::insert::<#marker>(&self.0, #message);
            }
            #on_pe(&self, #pe: impl ::charmeuse::Integer, #parameters) {
                #prelude
                __rt::insert_on::<#marker>(&self.0, #pe, #message);
            }
        }
    }

    fn group(&self, summary: &str, create: TokenStream) -> TokenStream {
        let Self { marker, sent: SenderParts { parameters, prelude, message }, .. } = self;
        let (head, defaulted) = (self.head("create", summary), self.defaulted(quote!(), quote!()));
        quote! {
            #head(#parameters) -> Self {
                #prelude
                Self::from(__rt::#create::<#marker>(#message))
            }
            #defaulted
        }
    }

    /// Emits the variant of `create` that fills in default arguments. `first` declares any leading
    /// parameters, and `passed` forwards them.
    fn defaulted(&self, first: TokenStream, passed: TokenStream) -> Option<TokenStream> {
        let Constructor { method, suffix } = self.constructor;
        let (name, create) = (method.defaulted.as_ref()?, format_ident!("create{suffix}"));
        let docs = docs(&method.declared, &format!("`{create}` with its default arguments."));
        let (parameters, arguments) =
            (method.required().map(message::parameter), message::defaulted(method));
        Some(quote! {
            #docs
            #[inline]
            #[track_caller]
            pub fn #name(#first #(#parameters),*) -> Self {
                Self::#create(#passed #arguments)
            }
        })
    }

    /// Emits a method's docs, attributes and name, up to its parameter list.
    fn head(&self, verb: &str, summary: &str) -> TokenStream {
        let Constructor { method, suffix } = self.constructor;
        let (docs, name) = (docs(&method.declared, summary), format_ident!("{verb}{suffix}"));
        quote!(#docs #[inline] #[track_caller] pub fn #name)
    }
}
