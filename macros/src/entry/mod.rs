//! Expands `#[entry]`, `#[entry(post)]` and `#[entry(tag(...))]`.
//!
//! The methods are emitted even after a mistake. Otherwise rustc would bury the real error under
//! complaints that the trait's methods are missing.

mod borrowing;
mod form;
mod fragments;
mod parameter;
mod signature;
mod tagged;
#[cfg(test)]
mod tests;
mod variables;

use std::fmt::Display;

use proc_macro2::{Group, Ident, Span, TokenStream};
use quote::{ToTokens, format_ident, quote};
use syn::{Error, ImplItemFn, Signature, parse_quote};

use self::form::EntryForm;
pub use self::form::is_constructor;
pub use self::parameter::has_buffer;

pub fn expand(arguments: TokenStream, item: TokenStream) -> TokenStream {
    let Ok((mut method, body)) = fragments::split_off_body(item.clone()) else {
        return not_a_method(item);
    };
    let mut errors = Errors::default();
    let form = EntryForm::choose(fragments::parenthesise(arguments), &method.sig, &mut errors);
    signature::check(&method.sig, &form, &mut errors);

    // The trait returns `impl Outcome` or `impl Constructed`; the method names its own type.
    method.attrs.push(parse_quote!(#[allow(refining_impl_trait)]));
    let post_entry = match form {
        EntryForm::Regular => None,
        EntryForm::Post => {
            signature::check_post_entry(&method.sig, &mut errors);
            method.sig.ident = post_entry_name(&method.sig.ident);
            borrowing::borrow_parameters(&mut method, |_| true);
            None
        }
        EntryForm::Tagged(tags) => {
            Some(tagged::post_entry(&mut method, tags.as_deref(), &mut errors))
        }
    };
    let errors = errors.0.iter().map(Error::to_compile_error);
    let method = with_body(method, &body);
    quote!(#(#errors)* #post_entry #method)
}

/// Emits the post entry of a trigger, which has `tag(...)` as its `arguments` and only its parameters in its `signature`.
pub fn trigger_post_entry(arguments: TokenStream, mut signature: Signature) -> TokenStream {
    signature.inputs.insert(0, parse_quote!(cx: &::charmeuse::Cx<Self>));
    signature.inputs.insert(0, parse_quote!(&self));
    let (mut method, mut errors): (ImplItemFn, _) =
        (parse_quote!(#signature {}), Errors::default());
    let post_entry =
        match EntryForm::choose(fragments::parenthesise(arguments), &signature, &mut errors) {
            EntryForm::Tagged(tags) => {
                Some(tagged::post_entry(&mut method, tags.as_deref(), &mut errors))
            }
            EntryForm::Regular | EntryForm::Post => None,
        };
    let errors = errors.0.iter().map(Error::to_compile_error);
    quote!(#(#errors)* #post_entry)
}

/// Emits the method with its original body, after any statements that the macro has put in its
/// block.
fn with_body(method: ImplItemFn, body: &Group) -> TokenStream {
    let ImplItemFn { attrs, vis, sig, block, .. } = method;
    let prelude = block.stmts;
    if prelude.is_empty() {
        quote!(#(#attrs)* #vis #sig #body)
    } else {
        let mut outer = Group::new(body.delimiter(), quote!(#(#prelude)* #body));
        outer.set_span(body.span());
        quote!(#(#attrs)* #[allow(unused_braces)] #vis #sig #outer)
    }
}

fn not_a_method(item: TokenStream) -> TokenStream {
    let message = "`#[entry]` belongs on a method in the `impl` of a generated `…Entries` trait";
    let error = Error::new(Span::call_site(), message).into_compile_error();
    quote!(#error #item)
}

/// Names an entry's post entry, by the same rule as `charmeuse-ci`. `format_ident!` drops `r#` and
/// keeps the span.
fn post_entry_name(entry: &Ident) -> Ident {
    format_ident!("{}_post_entry", entry)
}

/// The errors found in one method, which are emitted together with it.
#[derive(Default)]
struct Errors(Vec<Error>);

impl Errors {
    fn add(&mut self, tokens: impl ToTokens, message: impl Display) {
        self.0.push(Error::new_spanned(tokens, message));
    }
}
