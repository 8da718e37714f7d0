//! From a path to syntax trees.

use std::io;
use std::path::Path;

use super::{Input, Role};
use crate::diagnostic::{Diagnostic, Diagnostics};
use crate::preprocess::{self, Inclusion, Preprocessed};
use crate::source::{self, SourceMap};
use crate::syntax::{self, tree};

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
        role: Role,
        diagnostics: &mut Diagnostics,
    ) -> io::Result<Vec<tree::Module>> {
        self.files.push(Input { path: path.to_owned(), role });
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
        let Preprocessed { text, inclusions } =
            preprocess::run(file, self.options, &mut self.sources, diagnostics);
        self.files.extend(inclusions.into_iter().map(|Inclusion { path, spelling, by }| Input {
            path,
            role: Role::Included { spelling, by },
        }));
        Ok(text.map_or_else(Vec::new, |text| syntax::parse(&text, diagnostics)))
    }
}
