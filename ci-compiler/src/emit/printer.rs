//! Formats items, and marks the lines that rustc may quote with the `.ci` lines behind them.
//!
//! Tokens cannot carry comments, so the marking works on the formatted text.

use std::collections::HashMap;

use proc_macro2::TokenStream;

use crate::model::{Origin, Type, Use};

pub struct Printer<'a> {
    /// How many namespaces the items are in.
    depth: usize,
    /// Where each type of the user's is first named, by its last word. Only rustc can tell that
    /// such a type is misspelt or unfit.
    users_types: HashMap<String, &'a Origin>,
}

impl<'a> Printer<'a> {
    pub fn new(depth: usize, uses: impl IntoIterator<Item = Use<'a>>) -> Self {
        let mut users_types = HashMap::new();
        for Use { ty, origin, .. } in uses {
            ty.visit(&mut |part| {
                if let Some(word) = last_word(part) {
                    users_types.entry(word).or_insert(origin);
                }
            });
        }
        Self { depth, users_types }
    }

    pub fn print(&self, items: TokenStream) -> String {
        let cite = |line: &str| {
            let mut words = line.split(|c: char| !c.is_alphanumeric() && c != '_' && c != '#');
            let found = words.find_map(|word| self.users_types.get_key_value(word));
            match found.filter(|_| !line.contains("//") && !line.contains("#[doc")) {
                Some((name, origin)) => format!("{line} // `{name}` is from {}\n", origin.short()),
                None => format!("{line}\n"),
            }
        };
        self.lines(items).iter().map(|line| cite(line)).collect()
    }

    /// Ends each line of the n-th statement that `begins` in the n-th comment: its first
    /// line in all of that, and the others in the part before `: `.
    pub fn commented(
        &self,
        items: TokenStream,
        begins: fn(&str) -> bool,
        comments: impl IntoIterator<Item = String>,
    ) -> String {
        let (mut comments, mut current) = (comments.into_iter(), None);
        let mut printed = String::new();
        for line in self.lines(items) {
            if begins(line.trim_start()) {
                current = comments.next();
            }
            printed += &match current.take() {
                Some(comment) => {
                    let short = comment.split(": ").next().unwrap_or_default();
                    current = (!line.ends_with(';')).then(|| short.to_owned());
                    format!("{line} // {comment}\n")
                }
                None => format!("{line}\n"),
            };
        }
        printed
    }

    pub fn indentation(&self) -> String {
        "    ".repeat(self.depth)
    }

    fn lines(&self, items: TokenStream) -> Vec<String> {
        let indentation = self.indentation();
        format(items).lines().map(|line| format!("{indentation}{line}")).collect()
    }
}

pub fn format(items: TokenStream) -> String {
    prettyplease::unparse(&syn::parse2(items).expect("emitters produce valid Rust"))
}

fn last_word(ty: &Type) -> Option<String> {
    let path = match ty {
        Type::User(path, _) | Type::Declared(path, _) => path,
        Type::Proxy(proxy) if !proxy.is_seen => &proxy.path,
        Type::Verbatim(text, _) => {
            let name = text.split('<').next()?.rsplit("::").next()?.trim();
            return Some(name.to_owned());
        }
        _ => return None,
    };
    path.segments.last().map(ToString::to_string)
}
