//! How `.ci` names become Rust names.
//!
//! `charmeuse-macros` repeats two of these rules, [`escaped`] for modules and [`post_entry`].

use heck::{ToShoutySnakeCase, ToSnakeCase};
use proc_macro2::{Ident, Span};
use quote::format_ident;
use syn::parse_quote;

/// What the generated trait and proxy already call their own methods.
const TAKEN_METHODS: &[&str] = &[
    "new",
    "create",
    "create_on",
    "create_with",
    "create_empty",
    "insert",
    "insert_on",
    "at",
    "callbacks",
];

/// What the code around an SDAG block calls its own variables.
pub const TAKEN_IN_SDAG: [&str; 3] = ["cx", "__scopes", "__value"];

/// Makes any C identifier a Rust one, changing it only if it is a keyword.
pub fn escaped(name: &str) -> Ident {
    match name {
        "self" | "Self" | "crate" | "super" | "_" => format_ident!("{name}_"),
        // syn does not know that the 2024 edition reserves `gen`.
        _ if name == "gen" || syn::parse_str::<Ident>(name).is_err() => {
            Ident::new_raw(name, Span::call_site())
        }
        _ => Ident::new(name, Span::call_site()),
    }
}

/// The user's type for a chare. Capitals are kept, so that `FFT` and `Jacobi2D` stay as they are.
pub fn chare(name: &str) -> Ident {
    let capitalised = |word: &str| word[..1].to_uppercase() + &word[1..];
    let name: String = name.split('_').filter(|word| !word.is_empty()).map(capitalised).collect();
    if name.starts_with(char::is_alphabetic) {
        escaped(&name)
    } else {
        escaped(&format!("_{name}"))
    }
}

pub fn entries_trait(chare: &Ident) -> Ident {
    format_ident!("{chare}Entries")
}

pub fn proxy(chare: &Ident) -> Ident {
    format_ident!("{chare}Proxy")
}

pub fn callbacks(chare: &Ident) -> Ident {
    format_ident!("{chare}Callbacks")
}

pub fn whens(chare: &Ident) -> Ident {
    format_ident!("{chare}Whens")
}

pub fn signals(chare: &Ident) -> Ident {
    format_ident!("{chare}Signals")
}

/// The enum that holds a chare's SDAG variables.
pub fn scope(chare: &Ident) -> Ident {
    format_ident!("__{chare}Scope")
}

/// The private type that stands for one method. No underscore is left inside a chare's name, so
/// two methods cannot share a marker.
pub fn marker(chare: &Ident, method: &Ident) -> Ident {
    format_ident!("__{}_{}", chare, method)
}

pub fn entry(name: &str) -> Ident {
    let name = recased(name, str::to_snake_case);
    if TAKEN_METHODS.contains(&name.as_str()) { format_ident!("{name}_") } else { escaped(&name) }
}

pub fn post_entry(entry: &Ident) -> Ident {
    format_ident!("{}_post_entry", entry)
}

pub fn function(name: &str) -> Ident {
    escaped(&recased(name, str::to_snake_case))
}

/// A path of the user's, which may begin with `crate`.
pub fn path(segments: &[&str]) -> syn::Path {
    let escaped = segments.iter().map(|segment| escaped(segment));
    match segments {
        ["crate", _, ..] => {
            let rest = escaped.skip(1);
            parse_quote!(crate #(::#rest)*)
        }
        _ => parse_quote!(#(#escaped)::*),
    }
}

pub fn readonly(name: &str) -> Ident {
    escaped(&recased(name, str::to_shouty_snake_case))
}

/// A variable's name, lengthened until it is free. Lower case also keeps a parameter `N` from
/// being read as a pattern that matches the user's constant `N`.
pub fn variable(name: &str, is_taken: impl Fn(&Ident) -> bool) -> Ident {
    let mut name = function(name);
    while is_taken(&name) {
        name = format_ident!("{}_", name);
    }
    name
}

/// heck drops leading underscores, which would merge `_x` with `x` and leave `_1` no identifier.
fn recased(name: &str, convert: fn(&str) -> String) -> String {
    let rest = name.trim_start_matches('_');
    format!("{}{}", &name[..name.len() - rest.len()], convert(rest))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn chares_are_capitalised_and_keep_their_capitals() {
        let names = ["main", "my_chare", "FFT", "jacobi2D", "self", "_1", "_"].map(chare);
        assert_eq!(names, ["Main", "MyChare", "FFT", "Jacobi2D", "Self_", "_1", "__"]);
    }

    #[test]
    fn entries_avoid_keywords_and_generated_methods() {
        let names = ["recvLate", "type", "gen", "Self", "createOn", "_1"].map(entry);
        assert_eq!(names, ["recv_late", "r#type", "r#gen", "self_", "create_on_", "_1"]);
    }

    #[test]
    fn a_post_entry_is_never_raw() {
        assert_eq!(post_entry(&entry("move")), "move_post_entry");
    }

    #[test]
    fn a_variable_grows_until_it_is_free() {
        assert_eq!(variable("Type", |name| name == "r#type" || name == "type_"), "type__");
    }
}
