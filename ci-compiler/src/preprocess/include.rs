//! Executes `#include`, with `#pragma once` and with limits on depth and size.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::directive::Directive;
use super::expand::ExpansionContext;
use super::header::HeaderName;
use super::limits::{MAX_INCLUDE_DEPTH, MAX_INCLUDED_MIB, MAX_INCLUDES};
use super::{Preprocessor, continuations};
use crate::diagnostic::Diagnostic;
use crate::source::{self, ENCODING_HELP, SourceFile, Span};

/// A canonical path, which is the same however its file is reached.
#[derive(Clone, PartialEq, Eq, Hash)]
struct CanonicalPath(PathBuf);

impl CanonicalPath {
    fn of(path: &Path) -> Self {
        Self(path.canonicalize().unwrap_or_else(|_| path.to_owned()))
    }
}

/// The state of file inclusion for one top-level file.
#[derive(Default)]
pub struct Includes {
    /// The files that are being preprocessed, innermost last.
    open: Vec<CanonicalPath>,
    /// The files that have `#pragma once`.
    once_only: HashSet<CanonicalPath>,
    loaded: HashMap<CanonicalPath, Rc<SourceFile>>,
    /// The path of every file that an `#include` has named.
    included: BTreeSet<PathBuf>,
    /// How many times any file has been included.
    count: usize,
    /// The total size of all those inclusions.
    bytes: usize,
}

impl Includes {
    pub fn new(root: &Path) -> Self {
        Self { open: vec![CanonicalPath::of(root)], ..Self::default() }
    }

    /// Keeps the current file from being included again.
    pub fn mark_once(&mut self) {
        self.once_only.extend(self.open.last().cloned());
    }

    pub fn finish(self) -> Vec<PathBuf> {
        self.included.into_iter().collect()
    }

    /// Pushes an included file, within the limits. A file may include itself if a conditional ends
    /// the recursion, so a cycle is reported only when it reaches a limit.
    fn enter(
        &mut self,
        canonical: CanonicalPath,
        len: usize,
        header: &HeaderName,
    ) -> Result<(), Diagnostic> {
        self.count += 1;
        self.bytes += len;
        let excess = if self.open.len() > MAX_INCLUDE_DEPTH {
            format!("includes are nested more than {MAX_INCLUDE_DEPTH} deep")
        } else if self.count > MAX_INCLUDES {
            format!("there are more than {MAX_INCLUDES} includes")
        } else if self.bytes > MAX_INCLUDED_MIB << 20 {
            format!("the included files come to more than {MAX_INCLUDED_MIB} MiB")
        } else {
            self.open.push(canonical);
            return Ok(());
        };
        if !self.open.contains(&canonical) {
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
        let header = match HeaderName::parse(name, operands) {
            Ok(header) => Ok(header),
            Err(_) => {
                let expanded = self.expand_use(operands.to_vec(), ExpansionContext::Isolated)?;
                HeaderName::parse(name, &expanded)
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

        self.includes.included.insert(path.clone());
        let canonical = CanonicalPath::of(&path);
        if self.includes.once_only.contains(&canonical) {
            return Ok(());
        }
        let file = self.load(&path, &canonical, header.span)?;
        self.includes.enter(canonical, file.text.len(), &header)?;
        self.output.keep_docs();
        self.file(&file)?;
        self.output.drop_docs();
        self.includes.open.pop();
        Ok(())
    }

    fn load(
        &mut self,
        path: &Path,
        canonical: &CanonicalPath,
        span: Span,
    ) -> Result<Rc<SourceFile>, Diagnostic> {
        if let Some(file) = self.includes.loaded.get(canonical) {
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
        self.includes.loaded.insert(canonical.clone(), Rc::clone(&file));
        Ok(file)
    }
}
