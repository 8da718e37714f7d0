//! From text to a syntax tree.

mod grammar;
mod mistake;
mod reader;
mod scan;
pub mod tree;

use crate::diagnostic::Diagnostics;
use crate::source::SourceFile;

/// Parses a file. What is reported as an error is left out of the tree.
pub fn parse(file: &SourceFile, diagnostics: &mut Diagnostics) -> Vec<tree::Module> {
    match scan::scan(file) {
        Ok(scanned) => reader::Reader::new(file, &scanned, diagnostics).modules(),
        Err(errors) => {
            diagnostics.extend(errors);
            Vec::new()
        }
    }
}
