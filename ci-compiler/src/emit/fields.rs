//! Emits a function that makes rustc check that a message's struct has the fields that the `.ci`
//! file lists.

use quote::quote;

use super::generics::{self, SplitGenerics};
use super::printer::Printer;
use crate::model::{Field, Message};

pub fn emit(Message { path, generics, fields, .. }: &Message, printer: &Printer) -> String {
    let SplitGenerics { declared, bounds, .. } = SplitGenerics::new(generics);
    let ty = generics::applied(path, &generics.parameters);
    // A `Vec`, a boxed slice and a `SendBuffer` all coerce to a slice.
    let checks = fields.iter().map(|Field { name, ty, is_array, .. }| match is_array {
        true => quote!(let _: &[#ty] = &message.#name;),
        false => quote!(let _: &#ty = &message.#name;),
    });
    let check = quote! {
        const _: () = {
            fn has_fields<#declared>(message: &#ty) where #bounds {
                #(#checks)*
            }
        };
    };
    printer.commented(
        check,
        |line| line.starts_with("let _"),
        fields.iter().map(|field| field.origin.short()),
    )
}
