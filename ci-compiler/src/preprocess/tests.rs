//! Tests of the preprocessor. The expected texts are C's, except where a test says that Rust needs
//! otherwise.

use std::path::Path;

use annotate_snippets::Renderer;

use super::{Define, Options, run};
use crate::diagnostic::{self, Diagnostics};
use crate::source::SourceMap;

/// The output, or the report if there is an error.
fn preprocess(source: &str, options: &Options) -> Result<String, String> {
    let (mut sources, mut diagnostics) = (SourceMap::default(), Diagnostics::default());
    let file = sources.add(Path::new("m.ci"), source.as_bytes());
    let output = run(file, options, &mut sources, &mut diagnostics).text;
    let report = diagnostic::report(&diagnostics.finish(&sources), &sources, &Renderer::plain());
    output.map(|file| file.text.clone()).ok_or(report)
}

#[track_caller]
fn assert_gives(source: &str, expected: &str) {
    let output = preprocess(source, &Options::default()).unwrap_or_else(|it| panic!("{it}"));
    assert_eq!(output.trim(), expected, "from {source}");
}

#[track_caller]
fn assert_refused(source: &str, message: &str) {
    let report = preprocess(source, &Options::default()).unwrap_err();
    assert!(report.contains(message) && report.contains("m.ci:"), "from {source}: {report}");
}

#[test]
fn object_macros_last_from_define_to_undef() {
    assert_gives("N\n#define N M + 1\n#define M 2\nN NN\n#undef M\nN", "N\n\n\n2 + 1 NN\n\nM + 1");
    assert_gives("#define P (x)\nP(1)", "(x)(1)");
}

#[test]
fn function_macros_need_parentheses() {
    assert_gives("#define f(a, b) b-a\nf f((1, 2), [3]) f /**/\n(,)", "f [3]-(1, 2) -");
    assert_gives("#define f() x\n#define g f\ng() g", "x f");
    assert_gives("#define f(x) [x]\n#define open f(1\nopen + 2)", "[1 + 2]");
}

#[test]
fn a_macro_is_not_expanded_within_itself() {
    assert_gives("#define a a b\n#define b a\na, b", "a a, a b");
    assert_gives("#define f(x) x f(x)\nf(f(1))", "1 f(1) f(1 f(1))");
    assert_gives("#define id(x) x\nid(id)(1)", "id(1)");
    assert_gives("#define f(a) a*g\n#define g(a) f(a)\nf(2)(9)", "2*9*g");
}

#[test]
fn operands_of_hash_are_not_expanded_first() {
    let macros = "#define N 4\n#define s(x) #x\n#define xs(x) s(x)\n#define cat(a, b) a ## b\n";
    assert_gives(&format!("{macros}s(N) xs(N) s( a  +\n\"\\n\" )"), r#""N" "4" "a + \"\\n\"""#);
    assert_gives(&format!("{macros}cat(N, 1) cat(, N) cat(x y, z w) cat(<, <)"), "N1 4 x yz w <<");
    assert_gives("#define j(a, b, c) x a##b##c\nj(1,,3) j(,,3) j(,,);", "x 13 x 3 x;");
}

#[test]
fn variadic_macros_take_the_rest() {
    assert_gives("#define f(a, ...) a: __VA_ARGS__;\nf(1, 2, 3) f(1)", "1: 2, 3; 1: ;");
    assert_gives("#define f(a, rest...) g(a, ## rest)\nf(1) f(1, 2)", "g(1) g(1, 2)");
    assert_gives("#define f(...) g(0 __VA_OPT__(, (__VA_ARGS__)))\nf() f(1)", "g(0 ) g(0 , (1))");
}

#[test]
fn tokens_that_expansion_brings_together_stay_apart() {
    assert_gives("#define E\n#define id(x) x\n-E- id(a)b /E/ id(r)\"s\"", "- - a b / / r \"s\"");
    assert_gives("#define ARM(x) x => 0..=x,\nARM(1)", "1 => 0..=1,");
}

#[test]
fn only_the_first_true_branch_is_taken() {
    assert_gives("#if 0\na\n#elif 1\nb\n#elif 1 / 0\nc\n#else\nd\n#endif", "b");
    assert_gives("#ifdef X\n#if +\n#else\na\n#endif\n#what\n#else\nb\n#endif X", "b");
    assert_gives("#ifndef CHARMEUSE\na\n#elifndef linux\nb\n#endif", "b");
    assert_gives("#define f(x) x\nf(\n#if 0\n)\n#else\na\n#endif\n)", "a");
}

#[test]
fn conditions_follow_c() {
    for condition in [
        "1 + 2 * 3 == 7 && (1 + 2) * 3 == 9 && 7 - 2 - 1 == 4",
        "-7 / 2 == -3 && -7 % 2 == -1",
        "-1 < 0 && -1 > 0u && 0xFFFFFFFFFFFFFFFF > 0 && (1 ? -1 : 0u) > 0",
        "1 << 62 > 0 && -8 >> 1 == -4 && 1 << 64 == 0 && ~0u >> 63 == 1",
        "(6 & 3 | 8 ^ 1) == 11 && ~0 == -1 && !!5 == 1",
        "010 == 8 && 0b11 == 3 && 1'000ULL == 1000 && 'a' == 97 && '\\n' == 10 && '\\x41' == 65",
        "1 || 1 / 0",
        "!(0 && 1 % 0)",
        "0 ? 1 / 0 : 0 ? 0 : (0, 1)",
        "UNKNOWN == 0 && true && !false",
        "defined N && defined(N) && !defined M && HAS_N && TWICE(N) == 8",
        "CHARMEUSE == 1 && __LINE__ == 4 && !defined unix",
        "defined __has_include && __has_include(\"Cargo.toml\") && !__has_include(<Cargo.toml>)",
    ] {
        let macros = "#define N 4\n#define HAS_N defined(N)\n#define TWICE(x) (2 * x)\n";
        assert_gives(&format!("{macros}#if {condition}\nyes\n#endif"), "yes");
    }
}

#[test]
fn lines_continue_anywhere() {
    assert_gives("#def\\\nine AB 1 \\ \n+ 2\nA\\\nB // c \\\nd", "1 + 2 // c d");
    assert_gives("#define N 1 /* one\n*/ + 2 // two\nN", "1 + 2");
}

#[test]
fn some_directives_do_nothing() {
    assert_gives("#\n#pragma omp for\n  # line 7\n# 7 \"x\"\n/**/#warning w\nx", "/**/\nx");
}

#[test]
fn rust_passes_through() {
    for code in [
        "#[inline]\n  #![allow(unused)]",
        "fn f<'N>(x: &'N str) -> char { 'N' }",
        "r#\"\n#error \"N\n\"# R\"x(\n#error )\" N\n)x\" r#N",
        "\"N\n#error\" \"a \\\n   b\"",
        "'a/N.h' 'step N'",
        "// N\n/* N\n#error */\n/// N",
        "'\"' '\\'' b'N' 1'000 '\\u{1F600}'",
    ] {
        assert_gives(&format!("#define N 4\n{code}"), code);
    }
    assert_gives("#define N 4\n0..N 1'0+N &'a N 'b", "0..4 1'0+4 &'a 4 'b");
    assert_gives("#define f(x) #[cold] x\nf(a; // b\nc)", "#[cold] a;\nc");
}

#[test]
fn stray_quotes_are_harmless_where_nothing_is_code() {
    assert_gives("#if 0\ndon't say \"no\nor r\"\n#endif\n#warning can't \"\nx", "x");
}

#[test]
fn a_doc_comment_on_a_macro_documents_nothing_else() {
    let source = "/// Maß\n#define N 4\n/// Entry\n#if N\nx\n#endif";
    assert_gives(source, "//  Maß\n\n/// Entry\n\nx");
}

#[test]
fn defines_come_before_the_file() {
    let define = |name: &str, value: &str| Define { name: name.into(), value: value.into() };
    let options = |defines| Options { defines, ..Options::default() };
    let defines = vec![define("N", "4"), define("f(x)", "x\nx"), define("E", "")];
    assert_eq!(preprocess("f(N)E", &options(defines)).unwrap(), "4 4");
    let report = preprocess("", &options(vec![define("1", "")])).unwrap_err();
    assert!(report.contains("<command line>:1:9"), "{report}");
}

#[test]
fn mistakes_are_named() {
    for (source, message) in [
        ("#if 1\n#else\n#elif 1\n#endif", "no branch can follow `#else`"),
        ("#endif", "no `#if` is open"),
        ("#if\n#endif", "expected an expression after `if`"),
        ("#if (1\n#endif", "expected `)` after `1`"),
        ("#if 1 2\n#endif", "expected an operator, found `2`"),
        ("#if 1.5\n#endif", "`1.5` is not an integer"),
        ("#if f(1)\n#endif", "no macro called `f`"),
        ("#ifdef\n#endif", "expected a macro's name"),
        ("#define defined", "cannot be the name"),
        ("#define f(a, a)", "two parameters called `a`"),
        ("#define f(..., a)", "expected `)`, found `,`"),
        ("#define f(a,", "expected a parameter after `,`"),
        ("#define f(a) #b", "expected a parameter, found `b`"),
        ("#define f a ##", "on both sides"),
        ("#define f(...) __VA_OPT__(__VA_OPT__())", "cannot be nested"),
        ("#define f(a) a ## +\nf(x)", "one token of `x` and `+`"),
        ("#define f(a) a\nf(1", "have no `)`"),
        ("#define f()\nf(1)", "takes 0 arguments, not 1"),
        ("#define f(a, b, ...)\nf(1)", "takes at least 2 arguments, not 1"),
        ("#define f(a)\nf(\n#include \"x\"\n)", "inside the arguments"),
        ("#include x", "expected `\"file\"` or `<file>`, found `x`"),
        ("#include <x", "`<` is never closed"),
        ("#include \"\"", "is empty"),
        ("#if 0\n/*\n#endif", "comment is never closed"),
        ("#if 1\nr#\"\n#endif", "string is never closed"),
    ] {
        assert_refused(source, message);
    }
}
