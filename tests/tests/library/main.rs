//! Charmeuse as a library: calls on a runtime, chares that are declared in Rust, and the services that are tested by those.

mod balancing;
mod c_api;
mod caches;
mod calls;
mod declarations;
mod files;
mod loops;
mod mixed;
mod moving;
mod rpcs;
mod testing;
mod topology;
mod values;
mod workers;

/// Declares tests that run an async function as a call: on threads, across processes and in simulations.
macro_rules! everywhere {
    ($($name:ident $(uses $chares:tt)?;)*) => {$(
        mod $name {
            use super::*;

            #[charmeuse::test(pes = 4 $(, uses $chares)?)]
            async fn on_threads(cx: &AsyncCx<Caller>) {
                $name(cx).await;
            }

            #[charmeuse::test(pes = 4, processes = 2, timeout = 180 $(, uses $chares)?)]
            async fn on_processes(cx: &AsyncCx<Caller>) {
                $name(cx).await;
            }

            #[charmeuse::test(pes = 4, sim = 0..12 $(, uses $chares)?)]
            async fn simulated(cx: &AsyncCx<Caller>) {
                $name(cx).await;
            }
        }
    )*};
}
use everywhere;

/// The report of a job that has failed.
#[track_caller]
fn report<T: std::fmt::Debug>(outcome: Result<T, charmeuse::JobError>) -> String {
    match outcome {
        Err(charmeuse::JobError::Failed(report)) => report,
        other => panic!("{other:?}"),
    }
}

#[track_caller]
fn assert_has(text: &str, phrases: &[&str]) {
    assert!(phrases.iter().all(|phrase| text.contains(phrase)), "{text}");
}
