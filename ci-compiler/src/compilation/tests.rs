use std::fs;

use super::{Compilation, Input, Role, Settings};

#[test]
fn every_file_read_is_listed_with_its_role() {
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

    let input = |name, role| Input { path: path(name), role };
    let found = |module: &str| Role::Found { module: module.to_owned() };
    let expected = [
        input("m.ci", Role::Given),
        input("a.ci", found("a")),
        input("lib/x.h", Role::Included { spelling: "x.h".to_owned(), by: path("a.ci") }),
        input("lib/b.ci", found("b")),
    ];
    assert_eq!(Compilation::run(&[path("m.ci")], &settings).unwrap().files, expected);
}
