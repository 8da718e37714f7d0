//! The C preprocessor.

use std::path::PathBuf;

/// What a C compiler takes as `-I` and `-D`.
#[derive(Clone, Debug, Default)]
pub struct Options {
    pub include_dirs: Vec<PathBuf>,
    pub defines: Vec<Define>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Define {
    /// With its parameters, if it has any.
    pub name: String,
    pub value: String,
}
