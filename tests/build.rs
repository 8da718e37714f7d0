//! Compiles the interface files of the scenarios and of the tests.

use charmeuse_ci::{Builder, Error};

fn main() -> Result<(), Error> {
    let scenarios = [
        "main",
        "paths",
        "tags",
        "sharing",
        "sources",
        "lending",
        "model",
        "failures",
        "flow",
        "cluster",
        "scaling",
        "rma",
        "channels",
        "ranks",
        "devices",
        "traffic",
        "wire",
        "launching",
        "expanded",
    ];
    let features = [
        "arrays",
        "dynamic",
        "churn",
        "endings",
        "remains",
        "roots",
        "ordering",
        "locals",
        "collectives",
        "sections",
        "scheduling",
        "quiescence",
        "sdag",
        "tasks",
        "stalls",
        "starvation",
        "culprits",
        "misuse",
        "templates",
        "declarations",
        "crates",
        "mains",
        "moving",
        "balancing",
        "archive",
        "unsaved",
        "belongings",
        "changes",
        "traced",
    ];
    let feature = |name| format!("src/bin/features/{name}.ci");
    Builder::new()
        .files(scenarios.map(|name| format!("src/bin/scenarios/{name}.ci")))
        .files(features.map(feature))
        .files(["tests/embedded.ci", "tests/library/mixed.ci", "tests/ui/mistakes.ci"])
        .file("src/bin/random/random.ci")
        .define("WIDE", "2")
        .bound("Folder", "Op: Operation<T>")
        .compile()?;
    // The program `changes` as it is after its changes.
    let after = std::path::Path::new(&std::env::var_os("OUT_DIR").unwrap()).join("after");
    Builder::new().file(feature("changes")).define("AFTER", "1").out_dir(after).compile()?;
    // To inherit from another crate's chare, the compiler must see its file.
    Builder::new().files(["inheritance", "bases"].map(feature)).include("library/src").compile()?;
    Builder::new().file(feature("fragments")).cpp_fragments().compile()
}
