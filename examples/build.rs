//! Compiles each example's interface file.

const EXAMPLES: &[&str] = &[
    "checkpoints",
    "device-transfers",
    "fib",
    "growth",
    "gups",
    "histogram",
    "imbalance",
    "jacobi",
    "jacobi-device",
    "jacobi3d",
    "matmul",
    "md",
    "nqueens",
    "offload",
    "patterns",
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
