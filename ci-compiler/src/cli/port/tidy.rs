//! Respells the paths of generated code as a person would write them in their own crate.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use proc_macro2::{Ident, TokenStream};
use syn::parse_quote;
use syn::visit_mut::{self, VisitMut};

const PRELUDE: [&str; 4] = ["Box", "Option", "String", "Vec"];

pub struct Tidier {
    /// The names that the crate gives to things of its own, which no import may take.
    taken: HashSet<Ident>,
    /// By the module that they come from.
    imports: BTreeMap<String, BTreeSet<String>>,
    /// The module that the code being tidied is in.
    module: Vec<Ident>,
}

impl Tidier {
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

    /// The `use` declarations for all that has been printed.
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

    /// `::charmeuse::Cx` becomes `Cx`.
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

    /// `super::super::a::X` becomes `X` in the module `a`, and `crate::a::X` elsewhere.
    fn localise(&self, path: &mut syn::Path) {
        let segments: Vec<_> = path.segments.iter().skip_while(|it| it.ident == "super").collect();
        let (outer, inner) = segments.split_at(self.module.len().min(segments.len() - 1));
        *path = match outer.iter().map(|it| &it.ident).eq(&self.module) {
            true => parse_quote!(#(#inner)::*),
            false => parse_quote!(crate #(::#segments)*),
        };
    }
}

impl VisitMut for Tidier {
    fn visit_path_mut(&mut self, path: &mut syn::Path) {
        if path.leading_colon.is_some() {
            self.import(path);
        } else if path.segments.first().is_some_and(|first| first.ident == "super") {
            self.localise(path);
        }
        visit_mut::visit_path_mut(self, path);
    }
}
