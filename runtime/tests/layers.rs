//! The runtime's layers: imports point down.

use std::fs;
use std::path::{Path, PathBuf};

/// From the bottom up.
const LAYERS: [&str; 8] =
    ["backend", "buffer", "provider", "scheduler", "matching", "model", "services", "job"];
/// The first layers are crates of their own.
const IN_OTHER_CRATES: usize = 3;

fn files_under(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| files_under(&entry.unwrap().path())).collect(),
        Err(_) => vec![path.into()],
    }
}

/// Each file of a layer, without its comments and tests.
fn code_of(layer: &str) -> impl Iterator<Item = (PathBuf, String)> {
    let files = files_under(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(layer));
    files.into_iter().filter(|path| !path.to_str().unwrap().ends_with("tests.rs")).map(|path| {
        let text = fs::read_to_string(&path).unwrap();
        let code = text.split("\nmod tests {").next().unwrap().lines();
        (path, code.filter(|line| !line.trim_start().starts_with("//")).collect())
    })
}

#[test]
fn imports_point_down() {
    for (level, layer) in LAYERS.iter().enumerate().skip(IN_OTHER_CRATES) {
        for (path, code) in code_of(layer) {
            // An exported macro is at the root, and its paths are those of the program that calls it.
            for used in
                code.replace("$crate::", "").replace("crate::__", "").split("crate::").skip(1)
            {
                let name = used.split(|c: char| !c.is_alphanumeric()).next().unwrap();
                assert!(LAYERS[..=level].contains(&name), "{path:?} uses `crate::{name}`");
            }
        }
    }
}
