//! Mistakes that the compiler catches, each with its recorded message.
//!
//! The messages quote rustc. After a change of either, run with `TRYBUILD=overwrite` and read the diff.

#[test]
fn mistakes_do_not_compile() {
    trybuild::TestCases::new().compile_fail("tests/ui/*.rs");
}
