//! Files as people save them, and input that is damaged or extreme.

mod common;

use common::Project;

fn report(source: impl AsRef<[u8]>) -> String {
    Project::new().builder(source).compile().unwrap_err().to_string()
}

/// The same text as different editors save it.
fn saved_variously(clean: &str) -> [Vec<u8>; 6] {
    let marked = format!("\u{FEFF}{clean}");
    [
        clean.replace('\n', "\r\n").into(),
        clean.replace('\n', "\r").into(),
        clean.replace("  ", "\t\x0C").trim_end().into(),
        marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        marked.into(),
    ]
}

#[test]
fn encodings_and_line_endings_do_not_change_the_output() {
    let clean = "module m {\n  // Größe\n  /// Maß\n  readonly int n;\n}\n";
    let project = Project::new();
    let expected = project.generate(project.builder(clean)).unwrap();
    assert!(expected.contains("/// Maß") && expected.contains("m.ci:4"), "{expected}");

    for variant in saved_variously(clean) {
        assert_eq!(project.generate(project.builder(variant)).unwrap(), expected);
    }
}

#[test]
fn included_files_may_be_saved_in_any_way_too() {
    let clean = "#  define T \\\n  int\n#if  1\n/// Maß\nreadonly T n;\n#endif // ß\n";
    let project = Project::new();
    let generate = |included: &[u8]| {
        project.save("a dir/a part.h", included);
        project.generate(project.builder("module m {\n#include \"a dir/a part.h\"\n}")).unwrap()
    };
    let expected = generate(clean.as_bytes());
    assert!(expected.contains("/// Maß") && expected.contains("a part.h:5"), "{expected}");

    for variant in saved_variously(clean) {
        assert_eq!(generate(&variant), expected);
    }
}

fn latin1(text: &str) -> Vec<u8> {
    text.chars().map(|it| u8::try_from(it).unwrap()).collect()
}

#[test]
fn bytes_that_are_not_utf8_are_harmless_in_a_comment() {
    let source = "// Größe\n#define T int /* é */\n#if 0\nGrüße\n#endif\n\
        module m {\n/// Maß\nreadonly T n; // ÿ\nchare A { entry A(); entry void f() { serial { g(); /* ß */ } } }\n}";
    let project = Project::new();
    let generate = |source: Vec<u8>| project.generate(project.builder(source)).unwrap();
    let expected = generate(source.replace(|it: char| !it.is_ascii(), "\u{FFFD}").into());
    assert_eq!(generate(latin1(source)), expected);
    // The rest of such a file is still read as UTF-8.
    let mixed =
        [&latin1("// é\n")[..], "module m {\n/// Maß\nreadonly int n; }".as_bytes()].concat();
    assert!(generate(mixed).contains("/// Maß"));
}

#[test]
fn bytes_that_are_not_utf8_are_a_located_error_elsewhere() {
    let in_code = |code| with_body(&format!("serial {{\n{code} }}"));
    for (source, place) in [
        ("module m {\n  readonly int größe; }".to_owned(), "m.ci:2:18"),
        ("module m {\n\u{A0}readonly int n; }".to_owned(), "m.ci:2:1"),
        ("#include \"maß.h\"\nmodule m {}".to_owned(), "m.ci:1:13"),
        ("#define S \\\n \"ß\"\nmodule m {}".to_owned(), "m.ci:2:3"),
        (in_code("f(\"// é\");"), "m.ci:2:7"),
        (in_code("f('é');"), "m.ci:2:4"),
    ] {
        let report = report(latin1(&source));
        assert!(report.contains("not UTF-8") && report.contains(place), "{report}");
    }
    let project = Project::new();
    project.save("part.h", latin1("// ä\nreadonly int ä;"));
    let report =
        project.builder("module m {\n#include \"part.h\"\n}").compile().unwrap_err().to_string();
    assert!(report.contains("not UTF-8") && report.contains("part.h:2:14"), "{report}");
    assert_body_compiles("serial { f(\"\u{FFFD}\"); }");
}

#[test]
fn a_no_break_space_is_a_space() {
    let project = Project::new();
    let generate = |source| project.generate(project.builder(source)).unwrap();
    assert_eq!(
        generate("module m {\u{A0}readonly int\u{A0}n; }"),
        generate("module m { readonly int n; }")
    );
}

#[test]
fn a_file_past_the_size_limit_is_refused() {
    let report = report(vec![b' '; (32 << 20) + 1]);
    assert!(report.contains("larger than 32 MiB") && report.contains("m.ci:1:1"), "{report}");
}

#[test]
fn a_colour_code_is_named_and_not_the_bracket_in_it() {
    let report = report("module m {\n  \x1B[32m// Green\x1B[0m\n}");
    assert!(report.contains("control character U+001B") && report.contains("m.ci:2:3"), "{report}");
}

#[test]
fn a_binary_file_is_refused() {
    assert!(report(b"\x7FELF\x02\x01\x01\0\0\xFF").contains("not a text file"));
}

fn nested(open: &str, core: &str, close: &str, depth: usize) -> String {
    [&open.repeat(depth), core, &close.repeat(depth)].concat()
}

fn with_parameters(parameters: &str) -> String {
    format!("module m {{ chare A {{ entry A({parameters}); }} }}")
}

#[test]
fn the_deepest_nesting_allowed_fits_the_stack() {
    let ty = nested("std::vector<", "int", ">", 61);
    let length = nested("n-(", "n", ")", 60) + &"+n".repeat(4);
    let project = Project::new();
    let builder = project.builder(with_parameters(&format!("int n, {ty} x, int y[{length}]")));
    assert!(project.generate(builder).unwrap().contains("pub fn create("));
}

#[test]
fn input_past_a_limit_is_refused() {
    for (parameters, message) in [
        (nested("A<", "int", ">", 100_000), "nested more than 64 deep"),
        (format!("int x[{}]", nested("(", "1", ")", 100_000)), "nested more than 64 deep"),
        (format!("int x[{}1]", "1+".repeat(10_000)), "more than 64 operators"),
        ("int x[99999999999999999999]".to_owned(), "fits in 63 bits"),
    ] {
        assert!(report(with_parameters(&parameters)).contains(message), "{message}");
    }
    let readonly = format!("module m {{ readonly int x{}; }}", "[1]".repeat(10_000));
    assert!(report(readonly).contains("at most 8 dimensions"));
}

#[test]
fn what_templates_and_inheritance_multiply_is_bounded() {
    let lines = |count, line: &dyn Fn(usize) -> String| (1..=count).map(line).collect::<String>();
    let doubling =
        lines(60, &|n| format!("template <class T> chare C{n} : C{}<pair<T, T>> {{}}", n - 1));
    let defaults = lines(60, &|n| format!(", class T{n} = pair<T{0}, T{0}>", n - 1));
    let chain = lines(5_000, &|n| format!("chare C{n} : C{} {{}}", n - 1));
    let (entries, heirs) = (
        lines(500, &|n| format!("entry void f{n}();")),
        lines(500, &|n| format!("chare D{n} : C0 {{}}")),
    );
    for (declarations, message) in [
        (format!("template <class T> chare C0 {{}} {doubling}"), "more than 500 parts"),
        (
            format!("template <class T0{defaults}> chare C {{}} chare C<int>;"),
            "more than 500 parts",
        ),
        (format!("chare C0 {{}} {chain}"), "at most 64 ancestors"),
        (format!("chare C0 {{ {entries} }} {heirs}"), "more than 200000 entries"),
        (
            format!("template <class T0{}> chare C {{}}", lines(64, &|n| format!(", int N{n}"))),
            "at most 64 parameters",
        ),
        (lines(65, &|n| format!("using namespace n{n};")), "more than 64 namespaces"),
        (format!("chare C {{ entry C({}int); }}", "int, ".repeat(256)), "at most 256 parameters"),
        (
            format!("chare C {{ entry void f() when {}t() {{}} }}", "t(), ".repeat(64)),
            "at most 64 triggers",
        ),
        (format!("namespace a{} {{}}", "::a".repeat(10_000)), "nested more than 32 deep"),
    ] {
        assert!(
            report(format!("module m {{ {declarations} }}").replace('}', "}\n")).contains(message),
            "{message}"
        );
    }
}

#[test]
fn a_ladder_of_diamonds_inherits_each_entry_once() {
    let rung = |n| format!("chare L{n} : L{0}, R{0} {{}} chare R{n} : L{0}, R{0} {{}}", n - 1);
    let rungs: String = (1..=30).map(rung).collect();
    let project = Project::new();
    let source =
        format!("module m {{ chare L0 {{ entry void f(); }} chare R0 : L0 {{}} {rungs} }}");
    assert_eq!(
        project.generate(project.builder(source)).unwrap().matches("fn f(&mut self").count(),
        62
    );
}

fn with_body(body: &str) -> String {
    format!("module m {{ chare A {{ entry A(); entry void t(); entry void f() {{ {body} }} }} }}")
}

#[track_caller]
fn assert_body_compiles(body: &str) {
    let project = Project::new();
    let code = project.generate(project.builder(with_body(body))).unwrap();
    assert!(code.contains("fn take_steps("));
}

const SDAG_HEADS: [&str; 5] =
    ["if (a) ", "if (a) {} else ", "when t() ", "for (int i = 0;;) ", "forall [i] (0:1,1) "];

#[test]
fn statements_nest_to_a_limit_without_braces() {
    for head in SDAG_HEADS {
        assert_body_compiles(&nested(head, "serial {}", "", 63));
        let report = report(with_body(&nested(head, "serial {}", "", 5_000)));
        assert!(report.contains("statements are nested more than 64 deep"), "{head}");
    }
}

/// Each of these makes syn recurse with no bracket that the scanner counts.
#[test]
fn chains_in_code_do_not_overflow_the_stack() {
    for (start, link, end) in [
        ("", "-", "x"),
        ("", "&", "x"),
        ("", "x+", "x"),
        ("", "x=", "x"),
        ("", "|a,b|", "x"),
        ("", "return ", "x"),
        ("", "if a {} else ", "{}"),
        ("let ", "&", "x"),
        ("let x: ", "&", "T"),
        ("let x: ", "fn()->", "T"),
        ("let x: ", "A<{1},", "T"),
        ("let x: ", "<<", "T"),
    ] {
        for len in [50, 120, 250, 500, 10_000] {
            let body = format!("serial {{ {start}{}{end}; }}", link.repeat(len));
            if let Err(error) = Project::new().builder(with_body(&body)).compile() {
                assert!(error.to_string().contains("not valid Rust"), "{link}: {error}");
            }
        }
    }
}

#[test]
fn comparisons_and_shifts_in_code_are_not_brackets() {
    assert_body_compiles(&format!("serial {{ {} }}", "if a < b {} ".repeat(100)));
    assert_body_compiles(&format!("serial {{ [{}]; }}", "1 << n, a <= b, ".repeat(100)));
}

#[test]
fn brackets_that_only_rust_sees_are_bounded() {
    // C ends the comment early, and takes the brackets for a string.
    let code =
        format!("serial {{ /* /* */ \" */ {} /* \" /* */ */ }}", nested("(", "", ")", 100_000));
    assert!(report(with_body(&code)).contains("nested too deeply"));
}

#[test]
fn a_flood_of_errors_is_cut_short() {
    assert!(report("x;\n".repeat(1000)).ends_with("note: 950 more not shown"));
}

#[test]
fn warnings_do_not_hide_an_error() {
    let report = report("#warning w\n".repeat(100) + "#error the last\n");
    assert!(report.contains("error: #error the last") && report.ends_with("51 more not shown"));
}

#[test]
fn a_very_long_line_is_located_but_not_quoted() {
    let report = report(format!("/* {} */ x;", "é".repeat(10_000)));
    assert!(report.contains("m.ci:1:10008") && !report.contains('é'), "{report}");
}
