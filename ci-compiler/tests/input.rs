//! Files as people save them, and input that is damaged or extreme.

mod common;

use common::Project;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

fn report(source: impl AsRef<[u8]>) -> String {
    Project::new().builder(source).compile().unwrap_err().to_string()
}

#[test]
fn encodings_and_line_endings_do_not_change_the_output() {
    let clean = "module m {\n  // Größe\n  /// Maß\n  readonly int n;\n}\n";
    let project = Project::new();
    let expected = project.generate(project.builder(clean)).unwrap();
    assert!(expected.contains("/// Maß") && expected.contains("m.ci:4"), "{expected}");

    let marked = format!("\u{FEFF}{clean}");
    let variants: [Vec<u8>; 7] = [
        clean.replace('\n', "\r\n").into(),
        clean.replace('\n', "\r").into(),
        clean.replace("  ", "\t\x0C").trim_end().into(),
        clean.chars().map(|latin1| u8::try_from(latin1).unwrap()).collect(),
        marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        marked.into(),
    ];
    for variant in variants {
        assert_eq!(project.generate(project.builder(variant)).unwrap(), expected);
    }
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
fn a_flood_of_errors_is_cut_short() {
    assert!(report("x;\n".repeat(1000)).ends_with("note: 950 more not shown"));
}

const SAMPLES: &[&str] = &[
    include_str!("accepted/kinds.ci"),
    include_str!("accepted/names.ci"),
    include_str!("accepted/posting.ci"),
    include_str!("accepted/types.ci"),
    include_str!("refused/types.ci"),
    include_str!("refused/unsupported_entries.ci"),
];

const SPLICES: &str = "{ } ( ) [ ] < > [] () <> ; , * & :: = - # \" ' \\ /* */ /// /** \n \
    é \u{2028} 0 09 _ _1 Self crate dyn true void int const \
    entry nocopy nocopypost module std::array CProxy_";

/// Replaces some words or punctuation of a sample, so that many results still parse.
fn mutated() -> impl Strategy<Value = String> {
    let splices: Vec<_> = SPLICES.split(' ').chain([""]).collect();
    let edits = prop::collection::vec((any::<Index>(), select(splices)), 1..3);
    (select(SAMPLES), edits).prop_map(|(sample, edits)| {
        let is_word = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'_';
        let tokens = sample.as_bytes().chunk_by(|a, b| is_word(a) && is_word(b) || a == b);
        let mut tokens: Vec<_> = tokens.collect();
        for (index, splice) in edits {
            *index.get_mut(&mut tokens) = splice.as_bytes();
        }
        String::from_utf8(tokens.concat()).unwrap()
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn mutated_input_compiles_or_gets_a_located_error(source in mutated()) {
        if let Err(error) = Project::new().builder(&source).compile() {
            prop_assert!(error.to_string().contains("m.ci:"), "{error}");
        }
    }
}
