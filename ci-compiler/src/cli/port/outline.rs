//! The modules of a ported crate, and the laying out of their items.

use std::collections::BTreeMap;

use proc_macro2::{Ident, TokenStream};
use quote::quote;

use super::tidy::Tidier;

#[derive(Default)]
pub struct Outline {
    /// `use` declarations, which are printed without gaps.
    pub imports: TokenStream,
    items: Vec<Item>,
    children: BTreeMap<Ident, Self>,
}

enum Item {
    Plain(TokenStream),
    /// An `impl` up to its brace, and what is in it.
    Impl(TokenStream, Vec<TokenStream>),
}

impl Outline {
    pub fn module(&mut self, path: &[Ident]) -> &mut Self {
        path.iter().fold(self, |outer, name| outer.children.entry(name.clone()).or_default())
    }

    pub fn add(&mut self, item: TokenStream) {
        self.items.push(Item::Plain(item));
    }

    pub fn add_impl(&mut self, head: TokenStream, members: impl IntoIterator<Item = TokenStream>) {
        self.items.push(Item::Impl(head, members.into_iter().collect()));
    }

    /// The module at `path`, with blank lines between its items.
    pub fn print(self, path: &[Ident], tidier: &mut Tidier) -> String {
        let mut parts = vec![tidier.print(path, self.imports)];
        parts.extend(self.items.into_iter().map(|item| item.print(path, tidier)));
        for (name, mut child) in self.children {
            let imports = child.imports;
            child.imports = quote!(use super::*; #imports);
            let inside = child.print(&[path, std::slice::from_ref(&name)].concat(), tidier);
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
    fn print(self, module: &[Ident], tidier: &mut Tidier) -> String {
        let (head, members) = match self {
            Self::Plain(item) => return tidier.print(module, item),
            Self::Impl(head, members) if members.is_empty() => {
                return tidier.print(module, quote!(#head {}));
            }
            Self::Impl(head, members) => (head, members),
        };
        let inside = |member| {
            let whole = tidier.print(module, quote!(impl Any { #member }));
            whole["impl Any {\n".len()..whole.len() - "}\n".len()].to_owned()
        };
        let members: Vec<_> = members.into_iter().map(inside).collect();
        let empty = tidier.print(module, quote!(#head {}));
        format!("{}\n{}}}\n", empty.trim_end().trim_end_matches('}'), members.join("\n"))
    }
}
