//! Emits what a chare's generated code assumes of the user's types, such as that `Particle` can be sent.
//!
//! If an assumption is false, rustc would report that at each use, in code that the user has never seen. So those items
//! have it in their `where` clauses, and compile either way. The `…Entries` trait has it as a supertrait, and the one error is then at
//! the user's `impl` of that. The clauses are written with `for<'__a>`, as rustc refuses one that is plainly false.

use std::collections::HashSet;

use proc_macro2::{Ident, TokenStream};
use quote::{format_ident, quote};

use crate::model::{Bound, Chare, Container, Type, TypeUse};

/// The user's types that `chare` sends, each with the trait that this takes. A template has bounds of its own.
fn assumed(chare: &Chare) -> Vec<(&Type, Bound)> {
    let mut all = Vec::new();
    let uses = chare.uses().filter(|(method, _)| {
        chare.generics.is_empty() && method.is_none_or(|it| it.generics.is_empty())
    });
    for (_, TypeUse { ty, bound, .. }) in uses {
        if let Some(bound @ (Bound::Param | Bound::Plain)) = bound {
            collect(ty, bound, &mut all);
        }
    }
    let mut seen = HashSet::new();
    all.retain(|it| seen.insert(*it));
    all
}

fn collect<'a>(ty: &'a Type, bound: Bound, all: &mut Vec<(&'a Type, Bound)>) {
    match ty {
        // A clause for one instance of a generic type would mislead inference about the others, in SDAG code.
        Type::User(_, arguments) | Type::Declared(_, arguments) if arguments.is_empty() => {
            all.push((ty, bound))
        }
        // These can be sent though their contents cannot be cloned, or have no size.
        Type::Container(Container::Arc | Container::Box, _) => {}
        Type::Container(..) | Type::Tuple(_) | Type::Array(..) => {
            ty.parts().iter().for_each(|part| collect(part, bound, all))
        }
        Type::SendBuffer(element) => collect(element, Bound::Plain, all),
        _ => {}
    }
}

fn alias(chare: &Chare, number: usize) -> Ident {
    format_ident!("__{}Sent{number}", chare.declared.name)
}

/// Emits the aliases by which the clauses name the types, so that a misspelt one is not reported for each clause.
pub fn aliases(chare: &Chare) -> TokenStream {
    let define = |(number, (ty, _)): (usize, (&Type, _))| {
        let alias = alias(chare, number);
        quote!(type #alias = #ty;)
    };
    assumed(chare).into_iter().enumerate().map(define).collect()
}

/// Emits the predicates, each with a comma after it.
pub fn predicates(chare: &Chare) -> TokenStream {
    let predicate = |(number, (_, bound)): (usize, (_, Bound))| {
        let alias = alias(chare, number);
        quote!(for<'__a> #alias: #bound,)
    };
    assumed(chare).into_iter().enumerate().map(predicate).collect()
}

/// Emits the supertraits, each with a `+` before it.
pub fn supertraits(chare: &Chare) -> TokenStream {
    let supertrait = |(number, (_, bound))| {
        let alias = alias(chare, number);
        if bound == Bound::Plain {
            quote!(+ __rt::SendsPlain<#alias>)
        } else {
            quote!(+ __rt::Sends<#alias>)
        }
    };
    assumed(chare).into_iter().enumerate().map(supertrait).collect()
}

/// Emits `statements`, which use `registry`, so that they are left out if an assumption is false. They are the body of
/// an inherent method that exists only under the assumptions. Without it, the call goes to `UnmetAssumption`'s empty one.
pub fn guarded(chare: &Chare, statements: TokenStream) -> TokenStream {
    let predicates = predicates(chare);
    if predicates.is_empty() {
        return statements;
    }
    quote!({
        use __rt::UnmetAssumption as _;
        struct __Assuming;
        impl __Assuming where #predicates {
            fn add_chare(&self, registry: &mut __rt::Registry) {
                #statements
            }
        }
        __Assuming.add_chare(registry);
    })
}
