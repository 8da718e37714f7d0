//! What signals mean to a keeper. It catches those that would end it, since the others would take that for a loss and go on.

use std::ffi::c_int;
use std::time::Instant;

use charmeuse_net::launch::keepers::{detach, is_ignored};
use charmeuse_net::{Error, Result};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGUSR1};
use signal_hook::iterator::Signals;
use signal_hook::low_level::emulate_default_handler;

use crate::job::signal::REPEAT_WINDOW;

/// What a signal asks of the job.
#[derive(Debug, PartialEq)]
pub(super) enum Demand {
    /// It is to be saved and stopped.
    Stop,
    /// It is to list all that waits in it.
    Report,
    /// It is to end, and this process by that signal.
    End(c_int),
}

/// Tells what each of a keeper's signals asks for.
struct Interpreter {
    stopping: Vec<c_int>,
    first_stop: Option<Instant>,
}

impl Interpreter {
    fn demand(&mut self, signal: c_int, now: Instant) -> Demand {
        match self.stopping.contains(&signal) {
            true if now - *self.first_stop.get_or_insert(now) < REPEAT_WINDOW => Demand::Stop,
            false if signal == SIGUSR1 => Demand::Report,
            _ => Demand::End(signal),
        }
    }
}

/// A set that has no signal yet.
pub(super) fn none_caught() -> Result<Signals> {
    Signals::new::<_, c_int>([]).map_err(|cause| Error::system("catch signals", cause))
}

/// Adds a keeper's signals to `caught`, and has a thread `tell` each, beginning with those that have come already. Once `tell`
/// returns false they have their usual effects again, since the program may go on after `run`.
pub(super) fn listen(
    mut caught: Signals,
    stopping: Vec<c_int>,
    tell: impl Fn(Demand) -> bool + Send + 'static,
) -> Result<()> {
    let others = [SIGTERM, SIGINT, SIGHUP, SIGUSR1].into_iter().filter(|&it| !is_ignored(it));
    let added = stopping.iter().copied().chain(others).try_for_each(|it| caught.add_signal(it));
    added.map_err(|cause| Error::system("catch signals", cause))?;
    let mut interpreter = Interpreter { stopping, first_stop: None };
    detach("signals", move || {
        for signal in caught.forever() {
            if !tell(interpreter.demand(signal, Instant::now())) {
                _ = emulate_default_handler(signal);
            }
        }
    })
}

/// Has a file in memory that outgrows `ulimit -f` give an error, where it would kill the process.
pub(super) fn survive_file_size_limit() {
    _ = signal_hook::flag::register(signal_hook::consts::SIGXFSZ, std::sync::Arc::default());
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_that_is_being_saved_ends_only_for_a_late_second_request() {
        let (mut keeper, began) =
            (Interpreter { stopping: vec![SIGTERM], first_stop: None }, Instant::now());
        let late = began + REPEAT_WINDOW;
        let signals = [(SIGTERM, began), (SIGTERM, began), (SIGUSR1, late), (SIGTERM, late)];
        let demands = signals.map(|(signal, time)| keeper.demand(signal, time));
        assert_eq!(demands, [Demand::Stop, Demand::Stop, Demand::Report, Demand::End(SIGTERM)]);
    }
}
