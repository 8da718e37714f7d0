//! Finds in a program's C++ what its `.ci` files do not say: which groups are maps, which messages carry a section's
//! cookie, which entries a checkpoint calls back, and which arrays call `AtSync`.
//!
//! The C++ is that inside SDAG, and that of the [`files`] which include a module's generated header.

mod definition;
mod files;

use std::path::Path;

pub use self::definition::Token;
use self::definition::{Definition, position, starts_with};
use crate::check::ARRAY_MAPS;
use crate::compilation::Compilation;
use crate::source::{SourceMap, Span};
use crate::syntax::ast::{self, Declaration, Statement};

/// The C++ of the program that is being ported.
pub struct CppCode {
    definitions: Vec<Definition>,
    /// Whether any of it is from a C++ file, and not from SDAG.
    pub has_files: bool,
}

/// A call in the C++, and what has been found out about one of its arguments.
pub struct Call<'a, T> {
    /// The name of the function that is called.
    pub function: &'a Token,
    /// The class whose code has the call.
    pub class: Option<&'a str>,
    /// This is `None` if the argument is written in a way that cannot be followed.
    pub argument: Option<T>,
}

/// The names of a chare and of one of its entries.
pub type EntryName<'a> = (&'a str, &'a str);

impl CppCode {
    /// Reads the C++ beside the compilation's files, and in `include_dirs`.
    pub fn read(compilation: &Compilation, include_dirs: &[impl AsRef<Path>]) -> Self {
        let Compilation { files, asts, sources, .. } = compilation;
        let dirs = files.iter().filter_map(|input| input.path.parent());
        let dirs: Vec<_> = dirs.chain(include_dirs.iter().map(AsRef::as_ref)).collect();
        let files = files::find(&dirs, asts.iter().map(|module| &*module.name.text));
        let split = |file: &files::CppFile| {
            Definition::split(definition::tokens(&file.text, &file.name, 1))
        };
        let mut definitions: Vec<_> = files.iter().flat_map(split).collect();
        for chare in chares(asts) {
            definitions
                .extend(chare.entries.iter().filter_map(|entry| in_sdag(chare, entry, sources)));
        }
        Self { definitions, has_files: !files.is_empty() }
    }

    fn of_class(&self, class: &str) -> impl Iterator<Item = &Definition> {
        self.definitions.iter().filter(move |it| it.class.as_deref() == Some(class))
    }

    /// Returns the name and the bases of a class, if its own definition has been read.
    fn class_head(&self, class: &str) -> Option<&[Token]> {
        let is_class = |head: &&[Token]| {
            ["class", "struct"].iter().any(|keyword| position(head, &[keyword, class]).is_some())
        };
        self.of_class(class).map(Definition::head).find(is_class)
    }

    pub fn has_class(&self, class: &str) -> bool {
        self.class_head(class).is_some()
    }

    /// Finds what makes a class a map: one of Charm++'s maps as its base or, if its bases are not known, its `procNum`.
    pub fn map_evidence(&self, class: &str) -> Option<&Token> {
        match self.class_head(class) {
            Some(head) => head.iter().find(|token| ARRAY_MAPS.contains(&&*token.text)),
            None => self.of_class(class).flat_map(Definition::head).find(|it| it.text == "procNum"),
        }
    }

    /// Whether an entry is sent, called or made into a callback other than by the `checkpoints` that call it back.
    pub fn has_other_use(&self, entry: EntryName, checkpoints: usize) -> bool {
        let (mut callbacks, (class, name)) = (0, entry);
        for definition @ Definition { tokens, .. } in &self.definitions {
            callbacks +=
                (0..tokens.len()).filter(|&at| entry_at(&tokens[at..]) == Some(entry)).count();
            let is_call = |(at, _): (usize, _)| match tokens[..at].last().map(|it| &*it.text) {
                Some("." | "->") => true,
                Some(";" | "{" | "}" | ")" | "else") => definition.class.as_deref() == Some(class),
                _ => false,
            };
            if definition.calls(name).any(is_call) {
                return true;
            }
        }
        callbacks > checkpoints
    }

    /// Whether the class calls `AtSync`, or sets `usesAtSync` to anything but `false`.
    pub fn uses_at_sync(&self, class: &str) -> bool {
        self.of_class(class).any(|it| {
            let set = position(&it.tokens, &["usesAtSync", "="]).map(|at| &it.tokens[at + 2..]);
            let is_set = set.is_some_and(|value| {
                !starts_with(value, &["false"]) && !starts_with(value, &["0"])
            });
            is_set || it.calls("AtSync").next().is_some()
        })
    }

    /// Lists the calls of `CkGetSectionInfo`, each with the type of its message.
    pub fn section_reads(&self) -> Vec<Call<'_, &str>> {
        self.calls(&["CkGetSectionInfo"], |arguments, before| {
            let variable = &*arguments.last()?.text;
            before.iter().find_map(|tokens| {
                let declared =
                    tokens.windows(3).rfind(|it| starts_with(&it[1..], &["*", variable]));
                Some(&*declared?[0].text)
            })
        })
    }

    /// Lists the calls that start a checkpoint, each with the entry that it calls back.
    pub fn checkpoints(&self) -> Vec<Call<'_, EntryName<'_>>> {
        self.calls(&["CkStartCheckpoint", "CkStartMemCheckpoint"], |arguments, before| {
            // The callback is the only argument of one function, and the second of the other.
            let callback = position(arguments, &[","]).map_or(0, |comma| comma + 1);
            let in_variable = || {
                let variable = &*arguments.get(callback)?.text;
                let statements =
                    before.iter().flat_map(|tokens| tokens.rsplit(|it| it.text == ";"));
                let mut values =
                    statements.filter_map(|it| Some(&it[position(it, &[variable])?..]));
                values.find_map(named_entry)
            };
            named_entry(arguments).or_else(in_variable)
        })
    }

    /// Lists the calls of some functions. `resolve` gets a call's arguments, and the code that may declare their variables:
    /// first what precedes the call, and then the rest of its class.
    fn calls<'a, T>(
        &'a self,
        functions: &[&'static str],
        resolve: impl Fn(&'a [Token], &[&'a [Token]]) -> Option<T>,
    ) -> Vec<Call<'a, T>> {
        let mut calls = Vec::new();
        for definition @ Definition { class, tokens } in &self.definitions {
            for (at, arguments) in functions.iter().flat_map(|it| definition.calls(it)) {
                let members =
                    class.iter().flat_map(|it| self.of_class(it)).map(|it| &it.tokens[..]);
                let before: Vec<_> = [&tokens[..at]].into_iter().chain(members).collect();
                let argument = resolve(arguments, &before);
                calls.push(Call { function: &tokens[at], class: class.as_deref(), argument });
            }
        }
        calls
    }
}

/// Lists the chares that the modules declare in full.
pub fn chares(modules: &[ast::Module]) -> impl Iterator<Item = &ast::Chare> {
    modules.iter().flat_map(|module| &module.declarations).filter_map(|(_, it)| match it {
        Declaration::Chare(chare) => Some(chare),
        _ => None,
    })
}

/// Finds the first `CkIndex_X::f` or `CkReductionTarget(X, f)`.
fn named_entry(tokens: &[Token]) -> Option<EntryName<'_>> {
    (0..tokens.len()).find_map(|at| entry_at(&tokens[at..]))
}

/// Reads a `CkIndex_X::f` or a `CkReductionTarget(X, f)` at the start of `tokens`.
fn entry_at(tokens: &[Token]) -> Option<EntryName<'_>> {
    match std::array::from_fn(|at| tokens.get(at).map_or("", |token| &*token.text)) {
        ["CkReductionTarget", "(", chare, ",", entry] => Some((chare, entry)),
        [class, "::", entry, ..] => Some((class.strip_prefix("CkIndex_")?, entry)),
        _ => None,
    }
}

/// Gathers the blocks of an SDAG entry, and the parameters that declare their variables, in source order.
fn in_sdag(chare: &ast::Chare, entry: &ast::Entry, sources: &SourceMap) -> Option<Definition> {
    let statements = Statement::all(entry.body.as_ref()?);
    let awaited = statements.iter().flat_map(|it| it.triggers()).flat_map(|it| &it.parameters);
    let blocks = statements.iter().filter_map(|statement| match statement {
        Statement::Serial { block, .. } => Some(*block),
        _ => None,
    });
    let mut spans: Vec<Span> =
        entry.parameters.iter().chain(awaited).map(|it| it.span).chain(blocks).collect();
    spans.sort();
    let tokens = spans.into_iter().flat_map(|span| {
        let (path, line) = sources.locate(span);
        let file = path.rsplit(std::path::is_separator).next().unwrap_or(path);
        definition::tokens(sources.text(span), file, line)
    });
    Some(Definition { class: Some(chare.name.text.clone()), tokens: tokens.collect() })
}
