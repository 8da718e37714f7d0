//! Finds the C++ files that belong to the `.ci` files being ported.

use std::collections::{BTreeSet, HashSet};
use std::fs;
use std::path::{Path, PathBuf};

use crate::source;

const EXTENSIONS: [&str; 10] = ["C", "cc", "cpp", "cxx", "cu", "h", "H", "hh", "hpp", "hxx"];

/// A C++ source file or header.
pub struct CppFile {
    /// The file's name, without its directory.
    pub name: String,
    pub text: String,
    /// The names, without directories, of the files that it includes.
    included: Vec<String>,
}

impl CppFile {
    /// Reads a file, unless it is not C++ or cannot be read. The port does without such a file.
    fn read(path: &Path) -> Option<Self> {
        let is_cpp = EXTENSIONS.contains(&path.extension()?.to_str()?) && path.is_file();
        let bytes = is_cpp.then(|| source::read(path).ok())??;
        let name = path.file_name()?.to_string_lossy().replace(char::is_control, "?");
        let text = String::from_utf8_lossy(&bytes).into_owned();
        let included = text.lines().filter_map(included_name).map(str::to_owned).collect();
        Some(Self { name, text, included })
    }
}

/// Returns `b.h` for the line `#include "a/b.h"`.
fn included_name(line: &str) -> Option<&str> {
    let rest = line.trim_start().strip_prefix('#')?.trim_start().strip_prefix("include")?;
    rest.split(['"', '<', '>']).nth(1)?.rsplit('/').next()
}

/// Reads the files in `dirs` that include the header that Charm++ generates for one of the `modules`, directly or through
/// others, and the headers that those include. A directory may hold other programs too, whose classes have the same names.
pub fn find<'a>(dirs: &[&Path], modules: impl Iterator<Item = &'a str>) -> Vec<CppFile> {
    let entries = dirs.iter().flat_map(|dir| fs::read_dir(Path::new(".").join(dir))).flatten();
    let paths: BTreeSet<PathBuf> =
        entries.filter_map(|it| it.ok()?.path().canonicalize().ok()).collect();
    let mut others: Vec<_> = paths.iter().filter_map(|path| CppFile::read(path)).collect();
    let mut headers: HashSet<_> =
        modules.flat_map(|name| [format!("{name}.decl.h"), format!("{name}.def.h")]).collect();
    let mut found = Vec::new();
    while let Some(file) =
        take(&mut others, |file| file.included.iter().any(|it| headers.contains(it)))
    {
        headers.insert(file.name.clone());
        found.push(file);
    }
    let mut included: HashSet<_> = found.iter().flat_map(|file| file.included.clone()).collect();
    while let Some(file) = take(&mut others, |file| included.contains(&file.name)) {
        included.extend(file.included.clone());
        found.push(file);
    }
    found
}

fn take(files: &mut Vec<CppFile>, is_wanted: impl Fn(&CppFile) -> bool) -> Option<CppFile> {
    Some(files.remove(files.iter().position(is_wanted)?))
}
