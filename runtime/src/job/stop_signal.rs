//! [`StopSignal`]: the value of `+signal`.

use std::ffi::c_int;
use std::str::FromStr;

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGURG, SIGUSR1, SIGUSR2, SIGXCPU};

/// A signal by which a queue or a user warns a job of its end.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct StopSignal(pub(super) c_int);

impl StopSignal {
    pub(super) const NAMES: &str = "TERM, INT, HUP, USR1, USR2, URG or XCPU";
}

impl FromStr for StopSignal {
    type Err = ();

    fn from_str(name: &str) -> Result<Self, ()> {
        let name = name.strip_prefix("SIG").unwrap_or(name);
        let all = [SIGTERM, SIGINT, SIGHUP, SIGUSR1, SIGUSR2, SIGURG, SIGXCPU];
        let is_named = |&it: &c_int| {
            signal_hook::low_level::signal_name(it).is_some_and(|it| it[3..] == *name)
        };
        all.into_iter().find(is_named).map(Self).ok_or(())
    }
}
