//! Emits the way from a fragment to the fields that hold its variables.
//!
//! The scopes of the fragment's own branch are at known places, and are borrowed once for all of it. Those of the branch's ancestors
//! are looked up at each use.

use std::collections::BTreeMap;

use proc_macro2::TokenStream;
use quote::{ToTokens, format_ident, quote};

use super::{literal, scope};
use crate::lower::CodeFragment;
use crate::model::sdag::{Scope, Variable};

/// Where one fragment's variables are. As tokens, it is the statement that borrows its own scopes, as the tuple `__own`.
pub struct Places {
    outer_scopes: usize,
    /// The scopes of its own branch that it uses, by their depths.
    own: BTreeMap<usize, Scope>,
}

impl Places {
    pub fn of(&CodeFragment { code, outer_scopes, .. }: &CodeFragment) -> Self {
        let scopes =
            code.variable_uses.iter().map(|it| (it.variable.slot.depth, it.variable.scope));
        Self { outer_scopes, own: scopes.filter(|&(depth, _)| depth >= outer_scopes).collect() }
    }

    /// Emits a mutable reference to the field that holds a variable.
    pub fn field_ref(&self, Variable { scope, slot, .. }: &Variable) -> TokenStream {
        let field = literal(slot.field);
        match self.own.keys().position(|&depth| depth == slot.depth).map(literal) {
            Some(place) => quote!(__own.#place.#field),
            None => {
                let (depth, accessor) = (literal(slot.depth), scope::accessor(*scope));
                quote!(__scopes.outer.at(#depth).#accessor().#field)
            }
        }
    }
}

impl ToTokens for Places {
    fn to_tokens(&self, tokens: &mut TokenStream) {
        let Some(&deepest) = self.own.keys().last() else { return };
        let name = |depth: usize| format_ident!("__scope{depth}");
        let patterns =
            (self.outer_scopes..=deepest).map(|depth| match self.own.contains_key(&depth) {
                true => name(depth).into_token_stream(),
                false => quote!(_),
            });
        let names = self.own.keys().map(|&depth| name(depth));
        let accessors = self.own.values().map(|&it| scope::accessor(it));
        tokens.extend(quote! {
            let __own = { let [#(#patterns),*] = __scopes.own.first(); (#(#names.#accessors(),)*) };
        });
    }
}
