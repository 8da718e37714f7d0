//! The preprocessor and its source positions. The input can include the files in `headers/`.

#![no_main]

use std::path::Path;

const PATH: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/headers/input.ci");

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| charmeuse_ci::fuzz::preprocess(Path::new(PATH), bytes));
