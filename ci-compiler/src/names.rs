//! The rules by which `.ci` names become Rust names, and by which generated items are named.
//!
//! `charmeuse-macros` repeats two of these rules, [`escaped`] for modules and [`post_entry`].

use heck::{ToShoutySnakeCase, ToSnakeCase, ToUpperCamelCase};
use proc_macro2::{Ident, Span};
use quote::format_ident;

/// The words that Rust reserves in the 2024 edition, and that can be raw identifiers.
const KEYWORDS: [&str; 48] = [
    "abstract", "as", "async", "await", "become", "box", "break", "const", "continue", "do", "dyn",
    "else", "enum", "extern", "false", "final", "fn", "for", "gen", "if", "impl", "in", "let",
    "loop", "macro", "match", "mod", "move", "mut", "override", "priv", "pub", "ref", "return",
    "static", "struct", "trait", "true", "try", "type", "typeof", "unsafe", "unsized", "use",
    "virtual", "where", "while", "yield",
];

/// The methods that a constructor gives the trait and the proxy, before its suffix.
pub const CONSTRUCTOR_METHODS: [&str; 6] =
    ["new", "create", "create_on", "create_with", "insert", "insert_on"];

/// The proxy's other methods, and those of `std`'s traits that an entry must not hide.
const PROXY_METHODS: [&str; 6] = ["create_empty", "at", "callbacks", "from", "into", "clone"];

/// The variables that generated code declares around an SDAG fragment.
pub const RESERVED_IN_SDAG: [&str; 4] = ["cx", "__own", "__scopes", "__value"];

/// Makes any C identifier a Rust one, changing it only if it is a keyword.
pub fn escaped(name: &str) -> Ident {
    match name {
        "self" | "Self" | "crate" | "super" | "_" => format_ident!("{name}_"),
        _ if KEYWORDS.contains(&name) => Ident::new_raw(name, Span::call_site()),
        _ => Ident::new(name, Span::call_site()),
    }
}

/// Names the user's type for a chare. Capitals are kept, so that `FFT` and `Jacobi2D` stay as they
/// are.
pub fn chare(name: &str) -> Ident {
    let capitalised = |word: &str| word[..1].to_uppercase() + &word[1..];
    let name: String = name.split('_').filter(|word| !word.is_empty()).map(capitalised).collect();
    if name.starts_with(char::is_alphabetic) {
        escaped(&name)
    } else {
        escaped(&format!("_{name}"))
    }
}

/// Names a module whose own name is also that of a chare, a message or a namespace.
pub fn renamed_module(name: &str) -> String {
    format!("{}_ci", recased(name, str::to_snake_case))
}

pub fn entries_trait(chare: &Ident) -> Ident {
    format_ident!("{}Entries", chare)
}

/// Names the trait of one entry template, which the user can implement with bounds of their own.
pub fn entry_trait(chare: &Ident, entry: &Ident) -> Ident {
    let entry = format_ident!("_{}", entry).to_string().to_upper_camel_case();
    format_ident!("{}{entry}Entry", chare)
}

/// Names the function that registers an instance of a template chare.
pub fn register_chare(chare: &Ident) -> Ident {
    format_ident!("__register_{}", chare)
}

/// Names the function that registers an instance of an entry template.
pub fn register_entry(chare: &Ident, entry: &Ident) -> Ident {
    format_ident!("__register_{}_{}", chare, entry)
}

pub fn proxy(chare: &Ident) -> Ident {
    format_ident!("{}Proxy", chare)
}

pub fn callbacks(chare: &Ident) -> Ident {
    format_ident!("{}Callbacks", chare)
}

pub fn whens(chare: &Ident) -> Ident {
    format_ident!("{}Whens", chare)
}

pub fn signals(chare: &Ident) -> Ident {
    format_ident!("{}Signals", chare)
}

/// Names the enum that holds a chare's SDAG variables.
pub fn scope(chare: &Ident) -> Ident {
    format_ident!("__{chare}Scope")
}

/// Names a method's marker type. A chare's Rust name has no inner underscore, so two methods cannot
/// share a marker.
pub fn marker(chare: &Ident, method: &Ident) -> Ident {
    format_ident!("__{}_{}", chare, method)
}

pub fn entry(name: &str) -> Ident {
    let name = recased(name, str::to_snake_case);
    let mut taken = CONSTRUCTOR_METHODS.iter().chain(&PROXY_METHODS);
    if taken.any(|taken| *taken == name) { format_ident!("{name}_") } else { escaped(&name) }
}

/// Makes the suffix that tells an overload from the first entry of its name, from the words of its
/// parameter types.
pub fn suffix(words: &[String]) -> String {
    match words.join("_").to_snake_case() {
        words if words.is_empty() => "_void".to_owned(),
        words => format!("_{words}"),
    }
}

/// Names the proxy method that fills in the default arguments of `method`.
pub fn defaulted(method: &Ident) -> Ident {
    format_ident!("{}_default", method)
}

/// Joins a path that Rust cannot have into one type name, such as `StdComplex` or `LongDouble`.
pub fn joined(segments: &[String]) -> Ident {
    chare(&segments.join("_").replace(' ', "_"))
}

/// Whether an entry's `.ci` name is Charm++'s `ResumeFromSync`, in any spelling that is the same in Rust.
pub fn is_resume_entry(name: &str) -> bool {
    function(name) == "resume_from_sync"
}

pub fn post_entry(entry: &Ident) -> Ident {
    format_ident!("{}_post_entry", entry)
}

pub fn function(name: &str) -> Ident {
    escaped(&recased(name, str::to_snake_case))
}

pub fn readonly(name: &str) -> Ident {
    escaped(&recased(name, str::to_shouty_snake_case))
}

/// Names a variable, adding underscores until the name is free. Lower case also keeps a parameter
/// `N` from being read as a pattern that matches the user's constant `N`.
pub fn variable(name: &str, is_taken: impl Fn(&Ident) -> bool) -> Ident {
    let mut name = function(name);
    while is_taken(&name) {
        name = format_ident!("{}_", name);
    }
    name
}

/// Changes a name's case but keeps its leading underscores. heck drops them, which would merge `_x`
/// with `x`, and make `_1` an invalid identifier.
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
        let names = ["recvLate", "type", "gen", "Self", "createOn", "_1", "clone"].map(entry);
        assert_eq!(names, ["recv_late", "r#type", "r#gen", "self_", "create_on_", "_1", "clone_"]);
    }

    #[test]
    fn every_keyword_is_one_to_syn() {
        let is_keyword = |word: &&str| syn::parse_str::<Ident>(word).is_err();
        // syn does not know that the 2024 edition reserves `gen`.
        assert_eq!(KEYWORDS.into_iter().filter(|it| !is_keyword(it)).collect::<Vec<_>>(), ["gen"]);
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
