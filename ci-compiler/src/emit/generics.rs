//! The parameters and bounds that the items of a template repeat.

use proc_macro2::{Ident, TokenStream};
use quote::{ToTokens, quote};

use crate::model::{Bound, Chare, Generic, Generics, Method, Type};
use crate::names;

/// Three lists with a comma after each item. Formatting drops the `<>` or `where` of an empty one.
pub struct Template {
    /// `T, const N: i32,`
    pub declared: TokenStream,
    /// `T, N,`
    pub used: TokenStream,
    pub bounds: TokenStream,
}

impl Template {
    pub fn new(Generics { parameters, bounds, given }: &Generics) -> Self {
        let names = parameters.iter().map(|it| &it.name);
        // Each of the other bounds implies `'static`.
        let is_bounded = |name: &Ident| {
            bounds.iter().any(|(ty, _)| matches!(ty, Type::Generic(it) if it == name))
        };
        let types = types(parameters).filter(|name| !is_bounded(name));
        let bounds = bounds.iter().map(|(ty, bound)| quote!(#ty: #bound,));
        Self {
            declared: quote!(#(#parameters,)*),
            used: quote!(#(#names,)*),
            bounds: quote!(#(#types: 'static,)* #(#bounds)* #(#given,)*),
        }
    }

    /// For items that call the user's methods, whose `impl` may have more bounds than are known.
    pub fn implemented(chare: &Chare) -> Self {
        Self::new(&chare.generics).requiring(chare, &entries_trait(chare))
    }

    /// What an entry template adds to its chare's.
    pub fn own(chare: &Chare, method: &Method) -> Self {
        Self::new(&method.generics).requiring(chare, &trait_of(chare, method))
    }

    /// For the items of one method.
    pub fn of_method(chare: &Chare, method: &Method) -> Self {
        let (mut all, own) = (Self::implemented(chare), Self::own(chare, method));
        all.declared.extend(own.declared);
        all.used.extend(own.used);
        all.bounds.extend(own.bounds);
        all
    }

    fn requiring(mut self, chare: &Chare, implemented: &TokenStream) -> Self {
        if !self.declared.is_empty() {
            let ty = ty(chare);
            self.bounds.extend(quote!(#ty: #implemented,));
        }
        self
    }
}

impl ToTokens for Generic {
    fn to_tokens(&self, tokens: &mut TokenStream) {
        let name = &self.name;
        tokens.extend(match self.constant {
            Some(ty) => quote!(const #name: #ty),
            None => quote!(#name),
        });
    }
}

impl ToTokens for Bound {
    fn to_tokens(&self, tokens: &mut TokenStream) {
        tokens.extend(match self {
            Self::Param => quote!(::charmeuse::Param),
            Self::Plain => quote!(::charmeuse::Plain),
            Self::UserIndex => quote!(::charmeuse::UserIndex),
        });
    }
}

/// The parameters that are types.
pub fn types<'a>(all: impl IntoIterator<Item = &'a Generic>) -> impl Iterator<Item = &'a Ident> {
    all.into_iter().filter(|it| it.constant.is_none()).map(|it| &it.name)
}

/// A field's type that uses them all, and asks nothing of them.
pub fn phantom<'a>(all: impl IntoIterator<Item = &'a Generic>) -> TokenStream {
    let types = types(all);
    quote!(::core::marker::PhantomData<fn() -> (#(#types,)*)>)
}

/// `name<T, N>`, without the brackets if they would be empty, which a macro's input would keep.
pub fn applied<'a>(name: impl ToTokens, all: impl IntoIterator<Item = &'a Generic>) -> TokenStream {
    let names: Vec<_> = all.into_iter().map(|it| &it.name).collect();
    if names.is_empty() { quote!(#name) } else { quote!(#name<#(#names),*>) }
}

/// The user's type.
pub fn ty(chare: &Chare) -> TokenStream {
    applied(&chare.path, &chare.generics.parameters)
}

pub fn entries_trait(chare: &Chare) -> TokenStream {
    applied(names::entries_trait(&chare.declared.name), &chare.generics.parameters)
}

/// The trait that has `method`.
pub fn trait_of(chare: &Chare, method: &Method) -> TokenStream {
    if method.generics.is_empty() {
        return entries_trait(chare);
    }
    applied(names::entry_trait(&chare.declared.name, &method.declared.name), both(chare, method))
}

/// The chare's parameters, and then the method's.
pub fn both<'a>(chare: &'a Chare, method: &'a Method) -> impl Iterator<Item = &'a Generic> {
    chare.generics.parameters.iter().chain(&method.generics.parameters)
}
