//! Reads, preprocesses and parses files into ASTs.

use std::io;
use std::path::Path;

use super::{Input, InputKind};
use crate::diagnostic::{Diagnostic, Diagnostics};
use crate::preprocess::{self, Preprocessed};
use crate::source::{self, SourceMap};
use crate::syntax::{self, ast};

/// The front end of one compilation, which keeps the text and the path of every file that it reads.
pub struct Loader<'a> {
    pub options: &'a preprocess::Options,
    pub sources: SourceMap,
    pub files: Vec<Input>,
}

impl<'a> Loader<'a> {
    pub fn new(options: &'a preprocess::Options) -> Self {
        Self { options, sources: SourceMap::default(), files: Vec::new() }
    }

    pub fn load(
        &mut self,
        path: &Path,
        diagnostics: &mut Diagnostics,
    ) -> io::Result<Vec<ast::Module>> {
        self.files.push(Input { path: path.to_owned(), kind: InputKind::Compiled });
        let file = match source::read(path) {
            Ok(bytes) => self.sources.add(path, &bytes),
            Err(error) if error.kind() == io::ErrorKind::FileTooLarge => {
                let start = self.sources.add(path, &[]).whole();
                diagnostics.push(Diagnostic::error(start, error.to_string()));
                return Ok(Vec::new());
            }
            Err(error) => return Err(error),
        };
        if file.text.trim().is_empty() {
            diagnostics.push(Diagnostic::warning(
                file.span(0..0),
                "this file is empty, so it declares no module",
            ));
        }
        let Preprocessed { text, included } =
            preprocess::run(file, self.options, &mut self.sources, diagnostics);
        self.files
            .extend(included.into_iter().map(|path| Input { path, kind: InputKind::Included }));
        Ok(text.map_or_else(Vec::new, |text| syntax::parse(&text, diagnostics)))
    }
}
