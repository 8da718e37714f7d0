//! Holds the items of a ported crate by module, and prints them with blank lines between.

use std::collections::BTreeMap;

use proc_macro2::{Ident, TokenStream};
use quote::quote;

use super::shorten::PathShortener;

/// One module of the ported crate, with its items and its child modules.
#[derive(Default)]
pub struct ModuleTree {
    /// The `use` declarations, which are printed without blank lines.
    pub imports: TokenStream,
    items: Vec<Item>,
    children: BTreeMap<Ident, Self>,
}

/// An item of a module. An `impl` is kept in parts, so that blank lines can go between its members.
enum Item {
    Plain(TokenStream),
    /// The head of an `impl` up to its brace, and its members.
    Impl(TokenStream, Vec<TokenStream>),
}

impl ModuleTree {
    pub fn module(&mut self, path: &[Ident]) -> &mut Self {
        path.iter().fold(self, |outer, name| outer.children.entry(name.clone()).or_default())
    }

    pub fn add(&mut self, item: TokenStream) {
        self.items.push(Item::Plain(item));
    }

    pub fn add_impl(&mut self, head: TokenStream, members: impl IntoIterator<Item = TokenStream>) {
        self.items.push(Item::Impl(head, members.into_iter().collect()));
    }

    /// Formats this module, which is at `path`, with blank lines between its items.
    pub fn print(self, path: &[Ident], shortener: &mut PathShortener) -> String {
        let mut parts = vec![shortener.print(path, self.imports)];
        parts.extend(self.items.into_iter().map(|item| item.print(path, shortener)));
        for (name, mut child) in self.children {
            let imports = child.imports;
            child.imports = quote!(use super::*; #imports);
            let inside = child.print(&[path, std::slice::from_ref(&name)].concat(), shortener);
            let indent = |line: &str| format!("    {line}").trim_end().to_owned() + "\n";
            parts.push(format!(
                "pub mod {name} {{\n{}}}\n",
                inside.lines().map(indent).collect::<String>()
            ));
        }
        parts.retain(|part| !part.is_empty());
        parts.join("\n")
    }
}

impl Item {
    fn print(self, module: &[Ident], shortener: &mut PathShortener) -> String {
        let (head, members) = match self {
            Self::Plain(item) => return shortener.print(module, item),
            Self::Impl(head, members) if members.is_empty() => {
                return shortener.print(module, quote!(#head {}));
            }
            Self::Impl(head, members) => (head, members),
        };
        let inside = |member| {
            let whole = shortener.print(module, quote!(impl Any { #member }));
            whole["impl Any {\n".len()..whole.len() - "}\n".len()].to_owned()
        };
        let members: Vec<_> = members.into_iter().map(inside).collect();
        let empty = shortener.print(module, quote!(#head {}));
        format!("{}\n{}}}\n", empty.trim_end().trim_end_matches('}'), members.join("\n"))
    }
}
