//! The report that `SIGUSR1` asks for.

use std::io::Write;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use signal_hook::consts::SIGUSR1;
use signal_hook::iterator::{Handle, Signals};

use super::monitor::{Monitor, ReportCause};
use crate::provider::PeId;
use crate::scheduler::{PeLocal, Process};

/// A PE that takes longer than this to come out of its entry is named meanwhile.
const PATIENCE: Duration = Duration::from_secs(1);

/// Catches the signal from now on. Without one, the job just has no such report.
pub(super) fn catch() -> Option<Signals> {
    Signals::new([SIGUSR1]).ok()
}

/// Answers signals until it is dropped.
pub(super) struct Listener(Handle, Option<JoinHandle<()>>);

impl Listener {
    pub(super) fn start(mut signals: Signals, process: Arc<Process>) -> Self {
        let handle = signals.handle();
        let listen = move || signals.forever().for_each(|_| ask_for_report(&process));
        Self(handle, thread::Builder::new().name("signals".into()).spawn(listen).ok())
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.0.close();
        _ = self.1.take().map(JoinHandle::join);
    }
}

fn ask_for_report(process: &Process) {
    let (roll_call, present) = mpsc::channel();
    for id in process.pes().map(PeId) {
        let roll_call = roll_call.clone();
        let is_first = id == process.first_pe();
        _ = process.mailbox(id).submit(Monitor::task(move |monitor| {
            _ = roll_call.send(id);
            if is_first {
                monitor.request_report(ReportCause::Signal);
            }
        }));
    }
    drop(roll_call);

    let (mut absent, deadline) = (Vec::from_iter(process.pes()), Instant::now() + PATIENCE);
    while let Ok(PeId(id)) =
        present.recv_timeout(deadline.saturating_duration_since(Instant::now()))
    {
        absent.retain(|&other| other != id);
    }
    if !absent.is_empty() && !process.has_ended() {
        let text =
            format!("charmeuse: the report waits for entries that are running on PEs {absent:?}\n");
        _ = std::io::stderr().write_all(text.as_bytes());
    }
}
