//! Why a checkpoint cannot be written or read.

use std::path::Path;

/// The outcome of a step in writing or reading a checkpoint.
pub(super) type Result<T = ()> = std::result::Result<T, String>;

/// Makes an error that names a file.
pub(super) fn in_file<E: std::fmt::Display>(path: &Path) -> impl Fn(E) -> String {
    move |cause| format!("{}: {cause}", path.display())
}
