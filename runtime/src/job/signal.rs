//! The report that `SIGUSR1` asks for, and the signals that save and stop a job.

use std::ffi::c_int;
use std::io::Write;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use charmeuse_net::PeId;
use charmeuse_net::launch::keepers::is_ignored;
use signal_hook::consts::{SIGTERM, SIGUSR1};
use signal_hook::iterator::Handle;

use super::config::Job;
use super::monitor::{Monitor, ReportCause};
use super::parts::ProcessShared;
use crate::scheduler::{PeLocal, Process};
use crate::services::checkpoint::Cuts;

/// If a PE takes longer than this to come out of its entry, a line names that entry while the report waits.
const TIMEOUT: Duration = Duration::from_secs(1);

/// A stopping signal within this time of the first is the same request, passed on by a launcher. A later one has its usual
/// effect, so that a job which cannot be saved can still be ended.
pub(super) const REPEAT_WINDOW: Duration = Duration::from_secs(5);

/// The signals that a job catches.
pub(super) struct Signals {
    pub(super) caught: signal_hook::iterator::Signals,
    /// The signals that save and stop the job.
    stopping: Vec<c_int>,
}

/// The signals that save and stop a job.
pub(super) fn stopping(job: &Job) -> Vec<c_int> {
    let all = job.stop_signal.iter().map(|it| it.0).chain([SIGTERM]);
    all.filter(|_| job.checkpoints.folder.is_some() && job.owner_request.is_none()).collect()
}

/// Catches the job's signals from here on. If that fails, they keep their usual effects.
pub(super) fn catch(job: &Job) -> Option<Signals> {
    // Some launchers send this signal when a process is lost, so the user may have had it ignored.
    let (stopping, reporting) = (stopping(job), Some(&SIGUSR1).filter(|&&it| !is_ignored(it)));
    let caught = signal_hook::iterator::Signals::new(stopping.iter().chain(reporting)).ok()?;
    Some(Signals { caught, stopping })
}

/// The thread that answers the signals, until this is dropped.
pub(super) struct SignalListener(Handle, Option<JoinHandle<()>>);

impl SignalListener {
    pub(super) fn start(
        Signals { mut caught, stopping }: Signals,
        process: Arc<Process>,
        shared: Arc<ProcessShared>,
    ) -> Self {
        let handle = caught.handle();
        let listen = move || {
            let mut first_stop = None::<Instant>;
            for signal in caught.forever() {
                if !stopping.contains(&signal) {
                    ask_for_report(&process, &shared);
                } else if first_stop.get_or_insert_with(Instant::now).elapsed() < REPEAT_WINDOW {
                    _ = process.mailbox(process.first_pe()).submit(Cuts::task(Cuts::stop));
                } else {
                    _ = signal_hook::low_level::emulate_default_handler(signal);
                }
            }
        };
        Self(handle, thread::Builder::new().name("signals".into()).spawn(listen).ok())
    }
}

impl Drop for SignalListener {
    fn drop(&mut self) {
        self.0.close();
        _ = self.1.take().map(JoinHandle::join);
    }
}

/// Has the job list all that waits in it.
pub(super) fn ask_for_report(process: &Process, shared: &ProcessShared) {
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
