//! Tests of what the driver records about the files that it reads.

use std::fs;

use super::{Compilation, Input, InputKind, Settings};

#[test]
fn every_file_read_is_listed_with_its_kind() {
    let dir = tempfile::tempdir().unwrap();
    let path = |name: &str| dir.path().join(name);
    fs::create_dir(path("lib")).unwrap();
    for (name, text) in [
        ("m.ci", "module m { extern module own; extern module a; extern module far; } module own;"),
        ("own.ci", "module own;"),
        ("a.ci", "#include <x.h>\n#include <x.h>\nmodule a { extern module b; extern module m; }"),
        ("lib/x.h", ""),
        ("lib/a.ci", "module a;"),
        ("lib/b.ci", "module b { extern module a; }"),
    ] {
        fs::write(path(name), text).unwrap();
    }
    let mut settings = Settings::default();
    settings.preprocessor.include_dirs.push(path("lib"));

    let input = |name, kind| Input { path: path(name), kind };
    let expected = [
        input("m.ci", InputKind::Compiled),
        input("a.ci", InputKind::Compiled),
        input("lib/x.h", InputKind::Included),
        input("lib/b.ci", InputKind::Compiled),
    ];
    assert_eq!(Compilation::run(&[path("m.ci")], &settings).unwrap().files, expected);
}
