//! The parser, and every phase after it.

#![no_main]

use std::fs;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("m.ci");
    fs::write(&path, bytes).unwrap();
    charmeuse_ci::fuzz::parse(path);
});
