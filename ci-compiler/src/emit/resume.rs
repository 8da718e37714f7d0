//! Emits what joins an array's entry `ResumeFromSync` to the balancer.

use proc_macro2::TokenStream;
use quote::quote;

use super::generics::{self, SplitGenerics};
use super::marker;
use crate::model::{Chare, Entry, EntryKind};

/// Emits the statement that has the runtime send the entry at the end of each step.
pub fn register(chare: &Chare) -> TokenStream {
    let Some(Entry { method, .. }) = chare.resume_entry() else { return quote!() };
    let marker = marker::name(chare, method);
    quote!(registry.resume_entry::<#marker>();)
}

/// Emits an item on which rustc warns if a `when` waits for the entry, and the user's type takes no part in `at_sync`.
///
/// Only rustc can see the user's `impl Migratable`. It is a warning, since a program may send the entry itself.
pub fn check(chare: &Chare) -> TokenStream {
    let Some(Entry { method, kind: EntryKind::Trigger(_), .. }) = chare.resume_entry() else {
        return quote!();
    };
    let (name, declared) = (&chare.declared.name, &method.declared);
    let advice = format!(
        "{}: `when {}()` waits for ever, unless the program sends that entry itself. For the balancer to \
         send it, write `impl Migratable for {name} {{ const USES_AT_SYNC: bool = true; }}` and call `cx.at_sync()`",
        declared.origin.short(),
        declared.ci_name,
    );
    let SplitGenerics { declared: parameters, bounds, .. } = SplitGenerics::new(&chare.generics);
    let ty = generics::ty(chare);
    // A constant that depends on a template's parameters cannot choose an `impl`, so a template has only to be `Migratable`.
    let (resumed, probed) = match chare.generics.is_empty() {
        true => (
            quote!(impl __Resumed<[(); 1]>),
            quote!([(); <__rt::Probe<#ty>>::USES_AT_SYNC as usize]),
        ),
        false => (quote!(impl<__C: ::charmeuse::Migratable> __Resumed<__C>), ty),
    };
    quote! {
        const _: () = {
            use __rt::ProbeFallback as _;
            struct __Resumed<__C>(__C);
            #resumed {
                fn when_resume_from_sync() {}
            }
            trait __Unresumed {
                #[must_use = #advice]
                fn when_resume_from_sync() -> bool {
                    false
                }
            }
            impl<__C> __Unresumed for __Resumed<__C> {}
            fn __check<#parameters>() where #bounds {
                <__Resumed<#probed>>::when_resume_from_sync();
            }
        };
    }
}
