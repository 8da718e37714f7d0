//! Runs whole programs under a time-out, on each layout of PEs and processes.

mod folder;
mod run;

pub use folder::{copy_of, files};
pub use run::{Run, command, launched, run, run_alone, run_watched};

/// The runtime's flags, and the transports that UCX may use.
#[derive(Clone, Copy, Debug)]
pub struct Layout(pub &'static str, pub Option<&'static str>);

/// One PE.
pub const ONE_PE: Layout = Layout("+p1", None);
/// Four PEs in one process.
pub const THREADS: Layout = Layout("+p4", None);
/// Two processes that share memory.
pub const PROCESSES: Layout = Layout("+p2 +n2", None);
/// Two processes on `shm` alone, for a test of what only that provider does.
pub const SHM: Layout = Layout("+p2 +n2 +provider shm", None);
/// Two processes of two PEs.
pub const MIXED: Layout = Layout("+p4 +n2", None);
/// Two processes with only TCP between them.
pub const TCP: Layout = Layout("+p2 +n2", Some("tcp,self"));
/// Every way that two PEs can be related.
pub const EVERYWHERE: [Layout; 5] = [ONE_PE, THREADS, PROCESSES, MIXED, TCP];

/// Enough processes for a tree of two levels.
pub const MANY: Layout = Layout("+p7 +n7", None);

/// How many seeds a program is simulated with, unless it is slow.
pub const SEEDS: usize = 12;

/// Simulations of several shapes, each with a seed of its own. `CHARMEUSE_TEST_ROUNDS` multiplies
/// their count.
pub fn simulated(count: usize) -> impl Iterator<Item = Layout> {
    let rounds = std::env::var("CHARMEUSE_TEST_ROUNDS").map_or(1, |text| text.parse().unwrap());
    let shapes = ["+p4", "+p4 +n2", "+p7", "+p2", "+p6 +n2", "+p1"].into_iter().cycle();
    let layout = |(seed, shape)| Layout(format!("{shape} +sim {seed}").leak(), None);
    shapes.enumerate().take(count * rounds).map(layout)
}

/// [`EVERYWHERE`], and [`SEEDS`] simulations.
pub fn everywhere() -> impl Iterator<Item = Layout> {
    EVERYWHERE.into_iter().chain(simulated(SEEDS))
}

/// Checks that `program` prints just `passed` for a scenario, on each layout.
#[track_caller]
pub fn passes(program: &str, scenario: &str, layouts: impl IntoIterator<Item = Layout>) {
    for layout in layouts {
        assert_eq!(run(command(program, scenario, layout)).succeeded(), "passed\n", "{layout:?}");
    }
}

/// Declares a test for each scenario of a program, which must pass everywhere, on any further
/// layouts, and in simulations with [`SEEDS`] or the given number of seeds.
#[macro_export]
macro_rules! scenarios {
    ($program:ident; $($test:ident: $scenario:literal $(seeds $seeds:literal)? $(and $more:expr)*;)*) => {$(
        #[test]
        fn $test() {
            let simulated = $crate::simulated([$($seeds,)? $crate::SEEDS][0]);
            let layouts = $crate::EVERYWHERE.into_iter().chain(simulated)$(.chain([$more]))*;
            $crate::passes($program, $scenario, layouts);
        }
    )*};
}
