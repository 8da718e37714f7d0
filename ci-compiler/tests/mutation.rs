//! Damaged input compiles or gets a located error. It never panics.

mod common;

use std::fs;

use common::Project;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

const SPLICES: &str = "{ } ( ) [ ] < > [] () <> ; , * & :: = - # \" ' \\ /* */ /// /** \n \
    é \u{2028} 0 09 _ _1 Self crate dyn true void int const ... \
    entry nocopy nocopypost module std::array CProxy_ template namespace extern message \
    when else for case serial ++ : cx let return local sync trigger CkSectionInfo";

const PREPROCESSOR_SPLICES: &str = "( ) , # ## ... \" ' \\ \\\n \n /* // /// é 0 -1 ? : / << \
    r#\" R\"( defined define undef include if elif else endif __VA_ARGS__ __VA_OPT__ __FILE__ \
    N ENTRY cat \"m.ci\" \"macros.h\"";

const MACROS: &str = "#pragma once
/// Größe
#define N (2 + 2)
#define cat(a, b) a ## b
#define str(x) #x
#define ENTRY(name, ...) \\
  entry void name(int step __VA_OPT__(,) __VA_ARGS__)
";

const USES_MACROS: &str = r#"#include "macros.h"
module m {
#if defined(N) && (N << 1) / 2 >= 4 ? 'a' : 0u
  array [1D] cat(Blo, ck) {
#elif __has_include(<none.h>)
  don't
#else
  chare Block {
#endif
    entry Block();
    /// Maß
    ENTRY(cat(recv, 2), double x[N],
          int y);
    ENTRY(run) { serial { println!(str(é "a" \
      'b')); } };
  };
#undef N
};
"#;

/// The inputs of the recorded tests.
fn recorded(folder: &str) -> Vec<String> {
    let entries = fs::read_dir(format!("{}/tests/{folder}", env!("CARGO_MANIFEST_DIR"))).unwrap();
    let mut paths: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
    paths.retain(|path| path.is_file());
    paths.sort();
    paths.iter().map(|path| fs::read_to_string(path).unwrap()).collect()
}

/// Replaces some words or punctuation of a sample, so that many results still parse.
fn mutated(samples: Vec<String>, splices: &'static str) -> impl Strategy<Value = String> {
    let splices: Vec<_> = splices.split(' ').chain([""]).collect();
    let edits = prop::collection::vec((any::<Index>(), select(splices)), 0..3);
    (select(samples), edits).prop_map(|(sample, edits)| {
        let is_word = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'_' || !byte.is_ascii();
        let tokens = sample.as_bytes().chunk_by(|a, b| is_word(a) && is_word(b) || a == b);
        let mut tokens: Vec<_> = tokens.collect();
        for (index, splice) in edits {
            *index.get_mut(&mut tokens) = splice.as_bytes();
        }
        String::from_utf8(tokens.concat()).unwrap()
    })
}

fn compiles_or_locates(project: &Project, source: &str) -> Result<(), TestCaseError> {
    for builder in [project.builder(source), project.builder(source).cpp_fragments()] {
        if let Err(error) = builder.compile() {
            prop_assert!(error.to_string().contains("--> "), "{error}");
        }
    }
    Ok(())
}

#[test]
fn the_sample_with_macros_is_sound_until_it_is_mutated() {
    let project = Project::new();
    project.save("macros.h", MACROS);
    assert!(project.generate(project.builder(USES_MACROS)).unwrap().contains("fn recv2("));
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn accepted_files(source in mutated(recorded("accepted"), SPLICES)) {
        compiles_or_locates(&Project::new(), &source)?;
    }

    #[test]
    fn refused_files(source in mutated(recorded("refused"), SPLICES)) {
        compiles_or_locates(&Project::new(), &source)?;
    }

    #[test]
    fn files_with_macros(
        macros in mutated(vec![MACROS.to_owned()], PREPROCESSOR_SPLICES),
        source in mutated(vec![USES_MACROS.to_owned()], PREPROCESSOR_SPLICES),
    ) {
        let project = Project::new();
        project.save("macros.h", macros);
        compiles_or_locates(&project, &source)?;
    }
}
