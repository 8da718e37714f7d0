//! The report that `SIGUSR1` asks for.

use std::io::Write;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use charmeuse_net::PeId;
use signal_hook::consts::SIGUSR1;
use signal_hook::iterator::{Handle, Signals};

use super::monitor::{Monitor, ReportCause};
use super::parts::ProcessShared;
use crate::scheduler::{PeLocal, Process};

/// If a PE takes longer than this to come out of its entry, a line names that entry while the report waits.
const TIMEOUT: Duration = Duration::from_secs(1);

/// Catches the signal from here on. If that fails, the job runs without this report.
pub(super) fn catch() -> Option<Signals> {
    Signals::new([SIGUSR1]).ok()
}

/// The thread that answers the signals, until this is dropped.
pub(super) struct SignalListener(Handle, Option<JoinHandle<()>>);

impl SignalListener {
    pub(super) fn start(
        mut signals: Signals,
        process: Arc<Process>,
        shared: Arc<ProcessShared>,
    ) -> Self {
        let handle = signals.handle();
        let listen = move || signals.forever().for_each(|_| ask_for_report(&process, &shared));
        Self(handle, thread::Builder::new().name("signals".into()).spawn(listen).ok())
    }
}

impl Drop for SignalListener {
    fn drop(&mut self) {
        self.0.close();
        _ = self.1.take().map(JoinHandle::join);
    }
}

fn ask_for_report(process: &Process, shared: &ProcessShared) {
    let (acknowledge, acknowledged) = mpsc::channel();
    for id in process.pes().map(PeId) {
        let acknowledge = acknowledge.clone();
        let is_first = id == process.first_pe();
        _ = process.mailbox(id).submit(Monitor::task(move |monitor| {
            _ = acknowledge.send(id);
            if is_first {
                monitor.request_report(ReportCause::Signal);
            }
        }));
    }
    drop(acknowledge);

    let (mut absent, deadline) = (Vec::from_iter(process.pes()), Instant::now() + TIMEOUT);
    while let Ok(PeId(id)) =
        acknowledged.recv_timeout(deadline.saturating_duration_since(Instant::now()))
    {
        absent.retain(|&other| other != id);
    }
    if !absent.is_empty() && !process.has_ended() {
        // All PEs of a simulation share one thread.
        absent.truncate(if process.is_simulated() { 1 } else { usize::MAX });
        let mut text = String::from("charmeuse: the report waits for entries that are running\n");
        for pe in absent.into_iter().map(PeId) {
            let probe = shared.probes.lock().get(&pe).copied();
            let running = probe.and_then(|it| it.running(&shared.registry.entries));
            let place =
                if process.is_simulated() { "the simulation".into() } else { pe.to_string() };
            text +=
                &format!("  {place}: {}\n", running.as_deref().unwrap_or("no entry can be seen"));
        }
        _ = std::io::stderr().write_all(text.as_bytes());
    }
}
