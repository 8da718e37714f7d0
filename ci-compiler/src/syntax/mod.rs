//! The parser, which turns preprocessed text into an AST in three steps: `scan` blanks out comments
//! and checks brackets, `grammar` makes a parse tree, and `ast_builder` converts that.

pub mod ast;
mod ast_builder;
mod grammar;
mod parse_error;
mod scan;

use crate::diagnostic::Diagnostics;
use crate::source::SourceFile;

/// Parses a file. A declaration with a syntax error is reported, and left out of the AST.
pub fn parse(file: &SourceFile, diagnostics: &mut Diagnostics) -> Vec<ast::Module> {
    match scan::scan(file) {
        Ok(scanned) => ast_builder::AstBuilder::new(file, &scanned, diagnostics).modules(),
        Err(error) => {
            diagnostics.push(error);
            Vec::new()
        }
    }
}
