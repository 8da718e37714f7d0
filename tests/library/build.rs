//! Compiles the library's interface.

fn main() {
    charmeuse_ci::compile("src/library.ci");
}
