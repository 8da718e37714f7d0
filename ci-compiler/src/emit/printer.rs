//! Formats generated items, and ends the lines that rustc may quote with a comment that gives their
//! `.ci` line.
//!
//! Tokens cannot carry comments, so these are added to the formatted text.

use std::collections::HashMap;

use proc_macro2::TokenStream;

use crate::model::{SourceLine, Type, TypeUse};

/// A formatter for the items of one namespace or chare.
pub struct Printer<'a> {
    /// How many namespaces the items are in.
    depth: usize,
    /// The first use of each user type, by the last segment of its path. Only rustc can tell that
    /// such a type is misspelt or lacks a trait, so the lines that name it say where it comes from.
    user_types: HashMap<String, &'a SourceLine>,
    /// Whether anyone may read the text. Formatting takes most of the time of emitting.
    is_formatted: bool,
}

impl<'a> Printer<'a> {
    pub fn new(depth: usize, uses: impl IntoIterator<Item = TypeUse<'a>>) -> Self {
        let mut user_types = HashMap::new();
        for TypeUse { ty, origin, .. } in uses {
            ty.visit(&mut |part| {
                if let Some(word) = last_word(part) {
                    user_types.entry(word).or_insert(origin);
                }
            });
        }
        Self { depth, user_types, is_formatted: true }
    }

    /// A printer for a macro's expansion, which has no lines.
    pub fn unformatted() -> Self {
        Self { is_formatted: false, ..Self::new(0, []) }
    }

    pub fn print(&self, items: TokenStream) -> String {
        if !self.is_formatted {
            return items.to_string();
        }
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
                self.user_type_comment(code).or(method.map(str::to_owned))
            };
            printed += &match comment {
                Some(comment) => format!("{line} // {comment}\n"),
                None => format!("{line}\n"),
            };
        }
        printed
    }

    /// Returns a comment that says where the first user type in the line `code` comes from.
    fn user_type_comment(&self, code: &str) -> Option<String> {
        let mut words = code.split(|c: char| !c.is_alphanumeric() && c != '_' && c != '#');
        let (name, origin) = words.find_map(|word| self.user_types.get_key_value(word))?;
        (!code.contains("//") && !code.contains("#[doc"))
            .then(|| format!("`{name}` is from {}", origin.short()))
    }

    /// Formats `items`, and attaches the n-th comment to the n-th statement whose first line
    /// satisfies `begins`. That line gets the whole comment, and the statement's other lines get
    /// the part before `: `.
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

/// Extracts a location such as `post.ci:12`, if `line` is the last line of an item's
/// [`docs`](super::docs).
fn declaration(line: &str) -> Option<&str> {
    let (_, origin) = line.strip_suffix("`.")?.rsplit_once(" Declared at `")?;
    origin.rsplit(std::path::is_separator).next()
}

fn last_word(ty: &Type) -> Option<String> {
    let path = match ty {
        Type::User(path, _) | Type::Declared(path, _) => path,
        Type::Proxy(proxy) if !proxy.is_resolved => &proxy.path,
        Type::Verbatim(text, _) => {
            let name = text.split('<').next()?.rsplit("::").next()?.trim();
            return Some(name.to_owned());
        }
        _ => return None,
    };
    path.segments.last().map(ToString::to_string)
}
