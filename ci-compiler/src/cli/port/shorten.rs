//! Shortens the absolute paths of generated code to what a person would write, and collects the
//! imports that this needs.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use proc_macro2::{Ident, TokenStream};
use syn::parse_quote;
use syn::visit_mut::{self, VisitMut};

const PRELUDE: [&str; 4] = ["Box", "Option", "String", "Vec"];

/// A formatter that shortens paths, and remembers the `use` declarations that they need.
pub struct PathShortener {
    /// The names of the crate's own items, which no import may shadow.
    taken: HashSet<Ident>,
    /// The imported names, by the module that they come from.
    imports: BTreeMap<String, BTreeSet<String>>,
    /// The module that contains the code being printed.
    module: Vec<Ident>,
}

impl PathShortener {
    pub fn new(taken: HashSet<Ident>) -> Self {
        Self { taken, imports: BTreeMap::new(), module: Vec::new() }
    }

    /// Formats items that are to stand in `module`.
    pub fn print(&mut self, module: &[Ident], items: TokenStream) -> String {
        let mut file: syn::File = syn::parse2(items).expect("the skeleton is valid Rust");
        self.module = module.to_vec();
        self.visit_file_mut(&mut file);
        prettyplease::unparse(&file)
    }

    /// Returns the `use` declarations for all that has been printed.
    pub fn imports(&self) -> String {
        let line = |(module, names): (&String, &BTreeSet<String>)| match Vec::from_iter(
            names.iter().cloned(),
        )[..]
        {
            [ref only] => format!("use {module}::{only};\n"),
            ref all => format!("use {module}::{{{}}};\n", all.join(", ")),
        };
        self.imports.iter().map(line).collect()
    }

    /// Turns `::charmeuse::Cx` into `Cx` and records the import, unless the name is taken.
    fn import(&mut self, path: &mut syn::Path) {
        let mut words: Vec<_> = path.segments.iter().map(|it| it.ident.to_string()).collect();
        let (Some(name), Some(last)) = (words.pop(), path.segments.last()) else { return };
        if self.taken.contains(&last.ident) {
            return;
        }
        if !PRELUDE.contains(&&*name) {
            self.imports
                .entry(words.join("::").replacen("core::", "std::", 1))
                .or_default()
                .insert(name);
        }
        *path = parse_quote!(#last);
    }

    /// Turns `super::super::a::X` into `X` within the module `a`, and into `crate::a::X` elsewhere.
    fn localise(&self, path: &mut syn::Path) {
        let segments: Vec<_> = path.segments.iter().skip_while(|it| it.ident == "super").collect();
        let (outer, inner) = segments.split_at(self.module.len().min(segments.len() - 1));
        *path = match outer.iter().map(|it| &it.ident).eq(&self.module) {
            true => parse_quote!(#(#inner)::*),
            false => parse_quote!(crate #(::#segments)*),
        };
    }
}

impl VisitMut for PathShortener {
    fn visit_path_mut(&mut self, path: &mut syn::Path) {
        if path.leading_colon.is_some() {
            self.import(path);
        } else if path.segments.first().is_some_and(|first| first.ident == "super") {
            self.localise(path);
        }
        visit_mut::visit_path_mut(self, path);
    }
}
