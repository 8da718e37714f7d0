//! Whole programs that check the programming model: `features TOPIC SCENARIO +p...`.
//!
//! Each topic has a main chare of its own, which runs one scenario. One that ends well prints `passed`.
//! Those in [`stalls`], [`culprits`] and [`misuse`] must not.

mod archive;
mod arrays;
mod balancing;
mod bases;
mod belongings;
mod changes;
mod churn;
mod collectives;
mod crates;
mod culprits;
mod declarations;
mod dynamic;
mod endings;
mod fragments;
mod inheritance;
mod leaving;
mod legs;
mod locals;
mod mains;
mod misuse;
mod moving;
mod ordering;
mod quiescence;
mod remains;
mod roots;
mod running;
mod scheduling;
mod sdag;
mod sections;
mod stalls;
mod starvation;
mod surviving;
mod tasks;
mod templates;
mod traced;
mod unsaved;

use std::process::ExitCode;

use charmeuse::prelude::*;
use charmeuse::{Chare, Param};

/// Defines a topic's `Main`, which runs the async function that the command line names.
macro_rules! scenarios {
    ($module:ident: $($scenario:ident),* $(,)?) => {
        pub struct Main;

        impl $module::MainEntries for Main {
            #[entry]
            fn new(cx: &Cx<Self>, args: Args) -> Self {
                cx.proxy().run(&args[1]);
                Main
            }

            #[entry]
            async fn run(cx: &AsyncCx<Self>, scenario: String) {
                match &*scenario {
                    $(stringify!($scenario) => $scenario(cx).await,)*
                    _ => cx.abort(format!("no scenario {scenario}")),
                }
                $crate::pass(cx);
            }
        }
    };
}

use scenarios;

fn pass<C: Chare>(cx: &Cx<C>) {
    println!("passed");
    cx.exit(0);
}

/// The value that comes to the callback that `start` is given.
async fn result<T: Param>(start: impl FnOnce(Callback<T>)) -> T {
    let (callback, reply) = Callback::future();
    start(callback);
    reply.await
}

/// A number that looks random, and is the same on every run.
fn noise(seed: usize) -> usize {
    seed.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(23) >> 8
}

fn main() -> ExitCode {
    if std::env::var_os("COMPUTE_LACKS_INPUT").is_some()
        && std::env::args().any(|it| it == "++process")
    {
        return ExitCode::from(3);
    }
    let run = |topic: String| -> Option<fn() -> ExitCode> {
        Some(match &*topic {
            "archive" => charmeuse::run::<archive::Main>,
            "arrays" => charmeuse::run::<arrays::Main>,
            "balancing" => balancing::run,
            "bases" => charmeuse::run::<bases::Main>,
            "belongings" => charmeuse::run::<belongings::Main>,
            "running" => charmeuse::run::<running::Main>,
            "leaving" => charmeuse::run::<leaving::Main>,
            "legs" => charmeuse::run::<legs::Main>,
            "changes-after" => charmeuse::run::<changes::after::Main>,
            "changes-before" => charmeuse::run::<changes::before::Main>,
            "churn" => charmeuse::run::<churn::Main>,
            "remains" => charmeuse::run::<remains::Main>,
            "roots" => charmeuse::run::<roots::Main>,
            "collectives" => charmeuse::run::<collectives::Main>,
            "crates" => charmeuse::run::<crates::Main>,
            "culprits" => charmeuse::run::<culprits::Main>,
            "declarations" => charmeuse::run::<declarations::Main>,
            "dynamic" => charmeuse::run::<dynamic::Main>,
            "endings" => charmeuse::run::<endings::Main>,
            "fragments" => charmeuse::run::<fragments::Main>,
            "inheritance" => charmeuse::run::<inheritance::Main>,
            "locals" => charmeuse::run::<locals::Main>,
            "mains" => charmeuse::run::<mains::Main>,
            "misuse" => charmeuse::run::<misuse::Main>,
            "moving" => charmeuse::run::<moving::Main>,
            "ordering" => charmeuse::run::<ordering::Main>,
            "quiescence" => charmeuse::run::<quiescence::Main>,
            "scheduling" => charmeuse::run::<scheduling::Main>,
            "sdag" => charmeuse::run::<sdag::Main>,
            "sections" => charmeuse::run::<sections::Main>,
            "stalls" => charmeuse::run::<stalls::Main>,
            "starvation" => charmeuse::run::<starvation::Main>,
            "surviving" => charmeuse::run::<surviving::Main>,
            "tasks" => charmeuse::run::<tasks::Main>,
            "templates" => charmeuse::run::<templates::Main>,
            "traced" => charmeuse::run::<traced::Main>,
            "unsaved" => charmeuse::run::<unsaved::Main>,
            _ => return None,
        })
    };
    std::env::args().find_map(run).expect("a topic")()
}
