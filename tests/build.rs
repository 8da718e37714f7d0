//! Compiles the interface files of the scenarios and of the tests.

fn main() {
    let scenarios = ["main", "paths", "tags", "sharing", "sources", "model", "failures"];
    let features = [
        "arrays",
        "dynamic",
        "ordering",
        "locals",
        "collectives",
        "sections",
        "scheduling",
        "quiescence",
        "sdag",
        "tasks",
        "stalls",
        "misuse",
    ];
    let compiled = charmeuse_ci::Builder::new()
        .files(scenarios.map(|name| format!("src/bin/scenarios/{name}.ci")))
        .files(features.map(|name| format!("src/bin/features/{name}.ci")))
        .files(["tests/embedded.ci", "tests/ui/mistakes.ci"])
        .compile();
    if let Err(error) = compiled {
        panic!("{error}");
    }
}
