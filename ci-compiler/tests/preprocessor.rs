//! The preprocessor's dealings with files: the search, true positions, and limits.

mod common;

use std::fmt::Write;

use common::Project;

fn report(project: &Project, source: &str) -> String {
    let report = project.builder(source).compile().unwrap_err().to_string();
    report.replace(&format!("{}/", project.0.path().display()), "")
}

#[track_caller]
fn assert_refused(project: &Project, source: &str, message: &str, place: &str) {
    let report = report(project, source);
    assert!(report.contains(message) && report.contains(&format!("--> {place}")), "{report}");
    assert_eq!(report.matches("error: ").count(), 1, "{report}");
}

#[test]
fn quotes_look_beside_the_file_first_and_angles_do_not() {
    let project = Project::new();
    project.save("x.h", "readonly int beside;");
    project.save("one/x.h", "readonly int first;\n#include \"sub/y.txt\"");
    project.save("one/sub/y.txt", "#include \"z\"");
    project.save("one/sub/z", "readonly int nested;");
    project.save("two/x.h", "#error too far");
    let source = "#define X <x.h>\nmodule m {\n#include \"x.h\"\n#include X\n}";
    let dir = |name| project.0.path().join(name);
    let code = project.generate(project.builder(source).include(dir("one")).include(dir("two")));
    let code = code.unwrap();
    for part in ["BESIDE", "FIRST", "NESTED", "sub/z:1"] {
        assert!(code.contains(part), "no {part} in {code}");
    }
}

#[test]
fn guards_and_pragma_once_end_a_cycle() {
    let project = Project::new();
    project.save("sub/a.ci", "#pragma once\n#include \"../sub/a.ci\"\nreadonly int a;");
    let source = "#ifndef M\n#define M\n#include \"m.ci\"
        module m {\n#include \"sub/a.ci\"\n#include \"./sub/a.ci\"\n}\n#endif";
    let code = project.generate(project.builder(source)).unwrap();
    assert_eq!(code.matches("sub/a.ci:3").count(), 1, "{code}");
}

#[test]
fn definitions_from_the_builder_choose_a_branch() {
    let project = Project::new();
    let source =
        "module m {\n#if BITS == 32\nreadonly float x;\n#else\nreadonly double x;\n#endif\n}";
    let code = project.generate(project.builder(source).define("BITS", "32")).unwrap();
    assert!(code.contains("Readonly<f32>") && code.contains("m.ci:3"), "{code}");
}

#[test]
fn a_mistake_is_shown_where_it_was_written() {
    let project = Project::new();
    project.save("part.ci", "// part\n  readonly \\\n int ?;");
    project.save("macros.h", "#define BAD readonly int ?;\n#define OUTER(x) BAD\n#define ID(x) x");
    let in_module = |body| format!("#include \"macros.h\"\nmodule m {{\n{body}\n}}");

    let twice = in_module("#include \"part.ci\"\n#include \"part.ci\"");
    assert_refused(&project, &twice, "3 |  int ?;", "part.ci:3:6");
    assert_refused(&project, &in_module("ID(readonly\n  int ?;)"), "4 |   int ?;)", "m.ci:4:7");
    assert_refused(
        &project,
        &in_module("#if 0\n\n#endif\nreadonly ID(int) ?;"),
        "`?`",
        "m.ci:6:18",
    );

    let expanded = in_module("  OUTER(1)");
    assert_refused(&project, &expanded, "in the expansion of this macro", "m.ci:3:3");
    assert!(report(&project, &expanded).contains("macros.h:2:9"));
}

#[test]
fn only_a_text_file_can_be_included() {
    let project = Project::new();
    project.save("dir/binary.h", b"\x7FELF\0");
    project.save("huge.h", vec![b' '; (32 << 20) + 1]);
    assert_refused(&project, "#include \"dir\"", "is a directory", "m.ci:1:10");
    assert_refused(&project, "#include \"dir/binary.h\"", "is not a text file", "m.ci:1:10");
    assert_refused(&project, "#include \"huge.h\"", "larger than 32 MiB", "m.ci:1:10");
}

#[cfg(unix)]
#[test]
fn a_pipe_is_refused_without_waiting_for_it() {
    let project = Project::new();
    let made = std::process::Command::new("mkfifo").arg(project.0.path().join("pipe")).status();
    assert!(made.unwrap().success());
    assert_refused(&project, "#include \"pipe\"", "not a regular file", "m.ci:1:10");
}

#[test]
fn a_conditional_ends_in_the_file_where_it_begins() {
    let project = Project::new();
    project.save("open.h", "\n#if 1");
    project.save("close.h", "#endif");
    assert_refused(&project, "#include \"open.h\"\n#endif", "never closed", "open.h:2:1");
    assert_refused(&project, "#if 1\n#include \"close.h\"", "no `#if` is open", "close.h:1:1");
}

#[test]
fn includes_have_limits() {
    let project = Project::new();
    let include = |name: &str| format!("#include \"{name}\"\n");
    assert_refused(&project, &include("m.ci").repeat(2), "in a cycle", "m.ci:1:10");

    for level in 0..300 {
        project.save(&format!("deep{level}"), include(&format!("deep{}", level + 1)));
    }
    assert_refused(&project, &include("deep0"), "nested more than 200 deep", "deep199:1:10");

    for level in 0..40 {
        project.save(&format!("wide{level}"), include(&format!("wide{}", level + 1)).repeat(2));
    }
    project.save("wide40", "");
    assert_refused(&project, &include("wide0"), "more than 10000 includes", "wide");

    project.save("large", format!("//{}", " ".repeat(1 << 20)));
    assert_refused(&project, &include("large").repeat(100), "more than 64 MiB", "m.ci:64:10");
}

/// Defines `m0` as `first`, and each further macro as `next` with the one before it for `@`.
fn chain(parameters: &str, first: &str, next: &str, len: usize) -> String {
    (1..=len).fold(format!("#define m0{parameters} {first}\n"), |mut text, level| {
        let body = next.replace('@', &format!("m{}", level - 1));
        writeln!(text, "#define m{level}{parameters} {body}").unwrap();
        text
    })
}

#[test]
fn expansion_has_limits() {
    let project = Project::new();
    for source in [
        chain("", "laugh", "@ @", 60) + "m60",
        chain("(x)", "x x", "@(@(x))", 60) + "m60(laugh)",
        chain("(x)", "x", "@(x ## x)", 60) + "m60(a)",
        chain("(x)", "x", "@(#x)", 60) + "m60(a)",
        chain("", "", "@ @", 60) + "#if m60\n#endif",
    ] {
        assert_refused(&project, &source, "expands to more than 1 MiB", "m.ci:62:");
    }
    let often = format!("#define L {}\n{}", "a".repeat(100_000), "L ".repeat(1000));
    assert_refused(&project, &often, "more than 32 MiB in all", "m.ci:2:");
}

#[test]
fn nesting_has_limits() {
    let project = Project::new();
    let nested = |open: &str, close: &str, depth| open.repeat(depth) + "1" + &close.repeat(depth);
    for (source, place) in [
        (chain("", "", "@", 1000) + "m1000", "m.ci:1002:1"),
        (format!("#define f(x) x\n{}", nested("f(", ")", 300)), "m.ci:2:513"),
        ("#if 1\n".repeat(100_000), "m.ci:257:1"),
        (format!("#if {}\n#endif", nested("(", ")", 100_000)), "m.ci:1:"),
        (format!("#if {}\n#endif", nested("!", "", 100_000)), "m.ci:1:"),
        (format!("#if {}\n#endif", nested("0?0:", "", 100_000)), "m.ci:1:"),
    ] {
        assert_refused(&project, &source, "nested more than 256 deep", place);
    }
    let long = format!("#if {}\nmodule m;\n#endif", nested("1+", "", 50_000));
    assert!(project.generate(project.builder(long)).unwrap().contains("m.ci:2"));
}
