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
        let lines = self.lines(items);
        let (mut printed, mut declared) = (String::new(), None);
        for line in &lines {
            let code = line.trim_start();
            let comment = if code.starts_with("///") || code.starts_with("#[") {
                declared = declaration(code).or(declared);
                None
            } else {
                // rustc quotes this line of a method that is called with the wrong arguments.
                let method = declared.take().filter(|_| code.starts_with("pub fn "));
                self.users_type(code).or(method.map(str::to_owned))
            };
            printed += &match comment {
                Some(comment) => format!("{line} // {comment}\n"),
                None => format!("{line}\n"),
            };
        }
        printed
    }

    /// Says where the first type of the user's in `code` comes from.
    fn users_type(&self, code: &str) -> Option<String> {
        let mut words = code.split(|c: char| !c.is_alphanumeric() && c != '_' && c != '#');
        let (name, origin) = words.find_map(|word| self.users_types.get_key_value(word))?;
        (!code.contains("//") && !code.contains("#[doc"))
            .then(|| format!("`{name}` is from {}", origin.short()))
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

/// `post.ci:12`, if the line is the last of an item's [`docs`](super::docs).
fn declaration(line: &str) -> Option<&str> {
    let (_, origin) = line.strip_suffix("`.")?.rsplit_once(" Declared at `")?;
    origin.rsplit(std::path::is_separator).next()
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
