//! `#include`

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::directive::Directive;
use super::expand::Place;
use super::header::Header;
use super::limits::{MAX_INCLUDE_DEPTH, MAX_INCLUDED_MIB, MAX_INCLUDES};
use super::{Preprocessor, continuations};
use crate::diagnostic::Diagnostic;
use crate::source::{self, SourceFile, Span};

pub const ENCODING_HELP: &str = "save it as UTF-8, or as UTF-16 with a byte-order mark";

/// The file `by` named the file `path` as `spelling`.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Inclusion {
    pub by: PathBuf,
    pub spelling: String,
    pub path: PathBuf,
}

/// A path that is the same however its file is reached.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Identity(PathBuf);

impl Identity {
    fn of(path: &Path) -> Self {
        Self(path.canonicalize().unwrap_or_else(|_| path.to_owned()))
    }
}

#[derive(Default)]
pub struct Includes {
    /// The files that are being preprocessed, innermost last.
    open: Vec<Identity>,
    /// Those with `#pragma once`.
    sealed: HashSet<Identity>,
    loaded: HashMap<Identity, Rc<SourceFile>>,
    inclusions: BTreeSet<Inclusion>,
    count: usize,
    bytes: usize,
}

impl Includes {
    pub fn new(root: &Path) -> Self {
        Self { open: vec![Identity::of(root)], ..Self::default() }
    }

    /// Keeps the current file from being included again.
    pub fn seal(&mut self) {
        self.sealed.extend(self.open.last().cloned());
    }

    pub fn finish(self) -> Vec<Inclusion> {
        self.inclusions.into_iter().collect()
    }

    /// A file may include itself if a conditional ends that, so only a limit shows up a cycle.
    fn enter(&mut self, identity: Identity, len: usize, header: &Header) -> Result<(), Diagnostic> {
        self.count += 1;
        self.bytes += len;
        let excess = if self.open.len() > MAX_INCLUDE_DEPTH {
            format!("includes are nested more than {MAX_INCLUDE_DEPTH} deep")
        } else if self.count > MAX_INCLUDES {
            format!("there are more than {MAX_INCLUDES} includes")
        } else if self.bytes > MAX_INCLUDED_MIB << 20 {
            format!("the included files come to more than {MAX_INCLUDED_MIB} MiB")
        } else {
            self.open.push(identity);
            return Ok(());
        };
        if !self.open.contains(&identity) {
            return Err(Diagnostic::error(header.span, excess));
        }
        let message = format!("`{}` is included in a cycle, until {excess}", header.spelling);
        Err(Diagnostic::error(header.span, message).help("begin that file with `#pragma once`"))
    }
}

impl Preprocessor<'_> {
    pub(super) fn include(
        &mut self,
        &Directive { name, operands, .. }: &Directive,
        includer: &SourceFile,
    ) -> Result<(), Diagnostic> {
        let header = match Header::parse(name, operands) {
            Ok(header) => Ok(header),
            Err(_) => {
                let expanded = self.expand_use(operands.to_vec(), Place::Isolated)?;
                Header::parse(name, &expanded)
            }
        };
        let Some((header, _)) = self.diagnostics.report(header) else { return Ok(()) };
        let Some(path) = header.search(includer, self.options) else {
            self.diagnostics.push(header.not_found());
            return Ok(());
        };
        // Opening a pipe or a device could wait for ever.
        if !path.is_file() {
            let what = if path.is_dir() { "a directory" } else { "not a regular file" };
            return Err(Diagnostic::error(header.span, format!("`{}` is {what}", path.display())));
        }

        let (by, spelling) = (includer.location.clone(), header.spelling.clone());
        self.includes.inclusions.insert(Inclusion { by, spelling, path: path.clone() });
        let identity = Identity::of(&path);
        if self.includes.sealed.contains(&identity) {
            return Ok(());
        }
        let file = self.load(&path, &identity, header.span)?;
        self.includes.enter(identity, file.text.len(), &header)?;
        self.output.keep_docs();
        self.file(&file)?;
        self.output.drop_docs();
        self.includes.open.pop();
        Ok(())
    }

    fn load(
        &mut self,
        path: &Path,
        identity: &Identity,
        span: Span,
    ) -> Result<Rc<SourceFile>, Diagnostic> {
        if let Some(file) = self.includes.loaded.get(identity) {
            return Ok(Rc::clone(file));
        }
        let bytes = source::read(path).map_err(|error| {
            Diagnostic::error(span, format!("cannot read `{}`: {error}", path.display()))
        })?;
        let file = self.sources.add(path, &bytes);
        if file.text.contains('\0') {
            let error = Diagnostic::error(span, format!("`{}` is not a text file", file.path));
            return Err(error.help(ENCODING_HELP));
        }
        let file = continuations::join(file, self.sources);
        self.includes.loaded.insert(identity.clone(), Rc::clone(&file));
        Ok(file)
    }
}
