//! Compiles each example's interface file.

const EXAMPLES: &[&str] = &[
    "fib",
    "gups",
    "histogram",
    "jacobi",
    "jacobi-device",
    "jacobi3d",
    "matmul",
    "nqueens",
    "offload",
    "post",
    "ranks",
    "scale",
    "transfers",
    "workloads",
];

fn main() {
    for example in EXAMPLES {
        charmeuse_ci::compile(format!("src/bin/{example}/{example}.ci"));
    }
}
