//! Compiles each example's interface file.

fn main() {
    for example in ["post", "jacobi", "workloads"] {
        charmeuse_ci::compile(format!("src/bin/{example}/{example}.ci"));
    }
}
