//! Compiles the library's interfaces.

fn main() {
    charmeuse_ci::compile("src/library.ci");
    charmeuse_ci::compile("src/sample.ci");
    charmeuse_ci::compile("src/tour.ci");
}
