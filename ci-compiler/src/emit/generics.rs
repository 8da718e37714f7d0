//! Emits the generic parameters and `where` clauses that every item of a template repeats.

use proc_macro2::{Ident, TokenStream};
use quote::{ToTokens, quote};

use super::assumptions;
use crate::model::{Bound, Chare, Generic, Generics, Method, Type};
use crate::names;

/// An item's generics as three token lists, like the result of syn's `split_for_impl`.
///
/// Every element ends in a comma, so lists can be concatenated. The formatter drops an empty `<>`
/// or `where`.
pub struct SplitGenerics {
    /// The parameters as an `impl` declares them: `T, const N: i32,`.
    pub declared: TokenStream,
    /// The parameters as arguments: `T, N,`.
    pub used: TokenStream,
    /// The predicates of the `where` clause.
    pub bounds: TokenStream,
}

impl SplitGenerics {
    pub fn new(Generics { parameters, bounds, user_bounds }: &Generics) -> Self {
        let names = parameters.iter().map(|it| &it.name);
        // A type parameter needs `'static`, unless it has an inferred bound, which implies that.
        let is_bounded = |name: &Ident| {
            bounds.iter().any(|(ty, _)| matches!(ty, Type::Generic(it) if it == name))
        };
        let types = types(parameters).filter(|name| !is_bounded(name));
        let bounds = bounds.iter().map(|(ty, bound)| quote!(#ty: #bound,));
        Self {
            declared: quote!(#(#parameters,)*),
            used: quote!(#(#names,)*),
            bounds: quote!(#(#types: 'static,)* #(#bounds)* #(#user_bounds,)*),
        }
    }

    /// The chare's generics, plus the bound that it implements its entries trait. Items that call
    /// the user's methods need this, since the user's `impl` may have bounds that the compiler does
    /// not know.
    pub fn with_entries_bound(chare: &Chare) -> Self {
        Self::assuming(chare).requiring(chare, &entries_trait(chare))
    }

    /// As [`with_entries_bound`](Self::with_entries_bound), but with no assumptions. Under a clause `f32: Param`, rustc
    /// would take the `0.1` in a user's `AnyValue::new(0.1)` for an `f32`.
    pub fn around_users_code(chare: &Chare) -> Self {
        Self::new(&chare.generics).requiring(chare, &entries_trait(chare))
    }

    /// The chare's generics, plus its [`assumptions`] of the user's types.
    pub fn assuming(chare: &Chare) -> Self {
        let mut all = Self::new(&chare.generics);
        all.bounds.extend(assumptions::predicates(chare));
        all
    }

    /// The generics that an entry template adds to those of its chare.
    pub fn of_entry_template(chare: &Chare, method: &Method) -> Self {
        Self::new(&method.generics).requiring(chare, &trait_of(chare, method))
    }

    /// The generics of the chare followed by those of the method.
    pub fn of_method(chare: &Chare, method: &Method) -> Self {
        let (mut all, own) =
            (Self::with_entries_bound(chare), Self::of_entry_template(chare, method));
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

/// Lists the names of the type parameters, leaving out the constants.
pub fn types<'a>(all: impl IntoIterator<Item = &'a Generic>) -> impl Iterator<Item = &'a Ident> {
    all.into_iter().filter(|it| it.constant.is_none()).map(|it| &it.name)
}

/// Emits a `PhantomData` type that uses every type parameter without putting any bound on it.
pub fn phantom<'a>(all: impl IntoIterator<Item = &'a Generic>) -> TokenStream {
    let types = types(all);
    quote!(::core::marker::PhantomData<fn() -> (#(#types,)*)>)
}

/// Emits `name<T, N>`. Empty brackets are left out, because the formatter keeps them inside a macro
/// call.
pub fn applied<'a>(name: impl ToTokens, all: impl IntoIterator<Item = &'a Generic>) -> TokenStream {
    let names: Vec<_> = all.into_iter().map(|it| &it.name).collect();
    if names.is_empty() { quote!(#name) } else { quote!(#name<#(#names),*>) }
}

/// Emits the user's type for the chare, with its generic arguments.
pub fn ty(chare: &Chare) -> TokenStream {
    applied(&chare.path, &chare.generics.parameters)
}

pub fn entries_trait(chare: &Chare) -> TokenStream {
    applied(names::entries_trait(&chare.declared.name), &chare.generics.parameters)
}

/// Emits the trait that declares `method`, with its generic arguments.
pub fn trait_of(chare: &Chare, method: &Method) -> TokenStream {
    if method.generics.is_empty() {
        return entries_trait(chare);
    }
    applied(
        names::entry_trait(&chare.declared.name, &method.declared.name),
        all_parameters(chare, method),
    )
}

/// Lists the chare's generic parameters, and then the method's.
pub fn all_parameters<'a>(
    chare: &'a Chare,
    method: &'a Method,
) -> impl Iterator<Item = &'a Generic> {
    chare.generics.parameters.iter().chain(&method.generics.parameters)
}
