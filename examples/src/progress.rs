//! A line on the terminal that says how far a long run is.

use std::io::{IsTerminal, Write, stderr};

/// Shows that `done` of `all` steps are, unless standard error is no terminal. The last call clears the line.
pub fn show_progress(label: &str, done: usize, all: usize) {
    if let Some(line) = line(label, done, all).filter(|_| stderr().is_terminal()) {
        _ = stderr().write_all(line.as_bytes());
    }
}

/// Only for a step that begins a new per cent.
fn line(label: &str, done: usize, all: usize) -> Option<String> {
    const CLEAR: &str = "\r\x1b[K";
    let percent = |done: usize| done.saturating_mul(100) / all;
    if done >= all {
        return Some(CLEAR.into());
    }
    (done == 0 || percent(done) > percent(done - 1))
        .then(|| format!("{CLEAR}{label} {done} of {all} ({}%)", percent(done)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_run_writes_once_for_each_per_cent_and_leaves_nothing() {
        let lines = Vec::from_iter((0..=5000).filter_map(|done| line("step", done, 5000)));
        assert_eq!(lines.len(), 101);
        assert_eq!([&lines[1], &lines[100]], ["\r\x1b[Kstep 50 of 5000 (1%)", "\r\x1b[K"]);
    }
}
