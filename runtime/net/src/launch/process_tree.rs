//! The tree of control sockets between a job's processes, and the collectives that run on it.
//!
//! ```text
//! all_gather:    Values go up, each with a subtree's; then all Values go down
//! test_barrier:  Barrier goes up when a subtree has entered; then Barrier goes down
//! announce:      End goes to every neighbour, which passes it on
//! ```

use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use rustix::fs::{FileType, fstat};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::control_socket::{ControlSocket, ReadError};
use super::detect::Protocol;
use super::ending::Ending;
use super::launcher::Launcher;
use super::pmi::Pmi;
use super::pmix::Pmix;
use super::spawn::Children;
use super::{bootstrap, rank_marker, spawn};
use crate::error::{Error, LaunchError, ProtocolError, Result};
use crate::topology::ProcessId;
use crate::wait::wait_for;

const DRAIN_TIMEOUT: Duration = Duration::from_secs(2);
/// How long a process waits after another's death, for the launcher to kill the rest. MPICH's breaks
/// down, and reports no cause, if it has to answer a process that it has just killed.
const KILL_DELAY: Duration = Duration::from_secs(1);

/// What one process sends a neighbour in the tree.
#[derive(Serialize, Deserialize)]
enum ControlMessage {
    /// On the way up, the values of a subtree's processes; on the way down, those of all.
    Values(Vec<(ProcessId, ByteBuf)>),
    End(Ending),
    /// On the way up, a subtree has entered the barrier; on the way down, all have.
    Barrier,
    /// A value of the runtime's, such as part of a trace, on its way up to process 0.
    Report(ByteBuf),
}

/// A message that [`ProcessTree::listen`] has received for its caller.
pub enum ControlEvent<T> {
    /// A neighbour has announced that the job is over.
    Ending(Ending),
    /// A child has called [`ProcessTree::send_to_parent`].
    Report(T),
}

/// One process's place in the job's tree. Its parent has a lower number, and its children higher ones.
///
/// The default is a tree of just this process, until that has [spawned](Self::spawn) or [joined](Self::join) others.
#[derive(Default)]
pub struct ProcessTree {
    me: ProcessId,
    /// How many other processes the job has.
    others: u32,
    sockets: Vec<ControlSocket>,
    /// The launcher, unless there is none or it has died.
    launcher: Option<Box<dyn Launcher>>,
    /// Whether it has all its sockets. Until then, only the launcher can end some of the other processes.
    has_joined: bool,
    spawned: Children,
    /// The user's standard error, if this process's own leads through process 0.
    errors: Option<OwnedFd>,
    /// The number of `Barrier` messages from children that no barrier has used yet.
    arrivals: usize,
    has_arrived: bool,
    is_released: bool,
    /// The neighbour that has died or fallen out of step. From then on no socket is read.
    lost: Option<ProcessId>,

    parent_knows_failure: bool,
}

impl ProcessTree {
    /// This process's number.
    pub fn me(&self) -> ProcessId {
        self.me
    }

    /// The number of processes in the job.
    pub fn processes(&self) -> u32 {
        self.others + 1
    }

    /// Starts the others on this host, or finds the process that has started this one.
    pub fn spawn(&mut self, processes: u32) -> Result<()> {
        claim_process()?;
        self.others = processes - 1;
        let Some((me, socket, errors)) = spawn::inherit()? else {
            return self.spawned.start(processes, &mut self.sockets);
        };
        (self.me, self.sockets, self.errors) = (me, vec![socket], Some(errors));
        Ok(())
    }

    /// Finds the others that a launcher has started, waiting at most `timeout` for each step.
    pub fn join(&mut self, protocol: Protocol, timeout: Duration) -> Result<()> {
        claim_process()?;
        rank_marker::create()?;
        let (launcher, me, processes) = match protocol {
            Protocol::Pmi => Pmi::connect(timeout)?,
            Protocol::Pmix => Pmix::connect(timeout)?,
        };
        let launcher = self.launcher.insert(launcher);
        (self.me, self.others) = (me, processes.saturating_sub(1));
        if me.0 >= processes {
            return Err(LaunchError::BadRank { me, processes }.into());
        }
        bootstrap::connect(&mut **launcher, (me, processes), timeout, &mut self.sockets)?;
        self.has_joined = true;
        Ok(())
    }

    /// Gives this process's value, and waits for those of all, in order.
    pub fn all_gather<T: Serialize + DeserializeOwned>(&mut self, mine: &T) -> Result<Vec<T>> {
        let mine = postcard::to_stdvec(mine).expect("the runtime's own values serialise");
        let mut values = vec![(self.me, mine.into())];
        for _ in 0..self.children().count() {
            values.extend(self.next_values()?);
        }
        if let Some(parent) = self.parent() {
            parent.write(&ControlMessage::Values(values));
            values = self.next_values()?;
        }
        values.sort_by_key(|(process, _)| process.0);
        self.children().for_each(|child| child.write(&ControlMessage::Values(values.clone())));
        if !values.iter().map(|(process, _)| process.0).eq(0..=self.others) {
            let (me, expected, answered) = (self.me(), self.others + 1, values.len());
            return Err(ProtocolError::ProcessCount { me, expected, answered }.into());
        }
        let read = |(process, bytes): &(ProcessId, ByteBuf)| {
            postcard::from_bytes(bytes).map_err(|_| self.out_of_step(*process))
        };
        values.iter().map(read).collect()
    }

    fn next_values(&mut self) -> Result<Vec<(ProcessId, ByteBuf)>> {
        loop {
            let error = match self.next_message(None, None) {
                Ok(None) => continue,
                Ok(Some((_, ControlMessage::Values(values)))) => return Ok(values),
                Ok(Some((from, ControlMessage::End(ending)))) => match ending.into_result() {
                    Ok(_) => self.out_of_step(from),
                    Err(report) => LaunchError::Reported(report.0).into(),
                },
                Ok(Some((from, _))) => self.out_of_step(from),
                Err(cause) if self.lost.is_some() => LaunchError::LostAtStart(cause.into()).into(),
                Err(error) => error,
            };
            return Err(error);
        }
    }

    /// Passes an ending on, up and down the tree.
    pub fn announce(&mut self, ending: &Ending) {
        self.sockets.iter().for_each(|socket| socket.write(&ControlMessage::End(ending.clone())));
    }

    /// Sends the parent a report, ahead of this process's next barrier. It blocks while the parent is behind.
    pub fn send_to_parent(&self, report: &impl Serialize) {
        let report = postcard::to_stdvec(report).expect("the runtime's own values serialise");
        self.parent().inspect(|parent| parent.write(&ControlMessage::Report(report.into())));
    }

    /// Waits for a message, for `wake` to be readable, or for the time-out. Fails if a process or the
    /// launcher is gone, after which that is no longer waited for.
    pub fn listen<T: DeserializeOwned>(
        &mut self,
        wake: BorrowedFd<'_>,
        timeout: Option<Duration>,
    ) -> Result<Option<ControlEvent<T>>> {
        match self.next_message(Some(wake), timeout)? {
            Some((_, ControlMessage::End(ending))) => {
                return Ok(Some(ControlEvent::Ending(ending)));
            }
            Some((from, ControlMessage::Report(report))) => {
                let report = postcard::from_bytes(&report).map_err(|_| self.out_of_step(from))?;
                return Ok(Some(ControlEvent::Report(report)));
            }
            Some((from, ControlMessage::Barrier)) if from.0 < self.me.0 => self.is_released = true,
            Some((_, ControlMessage::Barrier)) => self.arrivals += 1,
            Some((from, ControlMessage::Values(_))) => return Err(self.out_of_step(from)),
            None => {}
        }
        Ok(None)
    }

    /// Enters a barrier, and tells whether all processes have, as far as [`listen`](Self::listen) has
    /// heard. It does not block, since peers may need this process's progress.
    pub fn test_barrier(&mut self) -> bool {
        let children = self.children().count();
        if !self.has_arrived && self.arrivals >= children {
            self.arrivals -= children;
            self.has_arrived = true;
            match self.parent() {
                Some(parent) => parent.write(&ControlMessage::Barrier),
                None => self.is_released = true,
            }
        }
        let passes = std::mem::take(&mut self.is_released);
        if passes {
            self.has_arrived = false;
            self.children().for_each(|child| child.write(&ControlMessage::Barrier));
        }
        passes
    }

    /// Whether this process, which is not process 0, must print a failure: if it never reached its
    /// parent, or if it is process 1 and process 0 has died without knowing of the failure.
    pub fn must_report(&self) -> bool {
        let first_is_lost = self.lost == Some(ProcessId::FIRST) && !self.parent_knows_failure;
        self.parent().is_none() || (first_is_lost && self.me.0 == 1)
    }

    /// Has the launcher, if there is one, end all processes.
    pub fn abort(&mut self) {
        if let Some(mut launcher) = self.launcher.take() {
            let_launcher_read_errors();
            launcher.abort();
        }
    }

    /// Closes the sockets and waits for the processes that this one started. Kills those that outlast
    /// `grace`, and fails if a signal has ended any.
    pub fn finish(&mut self, grace: Option<Duration>) -> Result<()> {
        self.sockets.clear();
        match self.launcher.take() {
            Some(mut launcher) if self.has_joined && self.lost.is_none() => launcher.finalize(),
            Some(mut launcher) if self.has_joined && self.me != ProcessId::FIRST => {
                std::thread::sleep(KILL_DELAY);
                launcher.finalize();
            }
            // A launcher ends the job when its connection closes unfinalised. That must follow the
            // report, so the connection stays open until the process exits.
            abandoned => std::mem::forget(abandoned),
        }
        self.spawned.finish(grace)
    }

    fn parent(&self) -> Option<&ControlSocket> {
        self.sockets.iter().find(|socket| socket.peer.0 < self.me.0)
    }

    fn children(&self) -> impl Iterator<Item = &ControlSocket> {
        self.sockets.iter().filter(|socket| socket.peer.0 > self.me.0)
    }

    fn next_message(
        &mut self,
        wake: Option<BorrowedFd<'_>>,
        timeout: Option<Duration>,
    ) -> Result<Option<(ProcessId, ControlMessage)>> {
        let sockets = if self.lost.is_none() { &self.sockets[..] } else { &[] };
        let death_signal = self.launcher.as_ref().map(|launcher| launcher.death_signal());
        let all =
            sockets.iter().flat_map(ControlSocket::descriptors).chain(death_signal).chain(wake);
        match wait_for(all, timeout)? {
            Some(ready) if ready / 2 < sockets.len() => {
                // The ready socket moves to the back, so that one that is never quiet hides no other.
                self.sockets.rotate_left(ready / 2 + 1);
                self.read(self.sockets.len() - 1).map(Some)
            }
            Some(ready) if ready == 2 * sockets.len() && death_signal.is_some() => {
                self.launcher = None;
                Err(LaunchError::LauncherLost.into())
            }
            _ => Ok(None),
        }
    }

    fn read(&mut self, socket: usize) -> Result<(ProcessId, ControlMessage)> {
        let from = self.sockets[socket].peer;
        let error = match self.sockets[socket].read() {
            Ok(message) => {
                let is_failure = matches!(&message, ControlMessage::End(it) if !it.is_exit());
                self.parent_knows_failure |= is_failure && from.0 < self.me.0;
                return Ok((from, message));
            }
            Err(error) => error,
        };
        self.lost = Some(from);
        if let Some(errors) = &self.errors {
            _ = rustix::stdio::dup2_stderr(errors);
        }
        Err(match error {
            ReadError::Closed => {
                let status = self.spawned.status_of(from);
                LaunchError::ProcessLost { process: from, status }.into()
            }
            ReadError::OtherVersion(theirs, mine) => {
                ProtocolError::OtherRelease { me: self.me, mine, other: from, theirs }.into()
            }
            ReadError::Garbled => self.out_of_step(from),
        })
    }

    fn out_of_step(&self, other: ProcessId) -> Error {
        ProtocolError::OutOfStep { me: self.me, other }.into()
    }
}

/// Waits for the launcher to read standard error, as an abort drops what is still in the pipe.
fn let_launcher_read_errors() {
    let (errors, start) = (std::io::stderr(), Instant::now());
    let is_pipe = fstat(&errors).is_ok_and(|it| FileType::from_raw_mode(it.st_mode).is_fifo());
    let is_unread = || rustix::io::ioctl_fionread(&errors).is_ok_and(|bytes| bytes > 0);
    while is_pipe && is_unread() && start.elapsed() < DRAIN_TIMEOUT {
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// Makes this process part of a job of several, which can happen once.
fn claim_process() -> Result<()> {
    static CLAIMED: AtomicBool = AtomicBool::new(false);
    if CLAIMED.swap(true, Ordering::Relaxed) {
        return Err(LaunchError::SecondJob.into());
    }
    // The limit on descriptors is raised, as each PE takes a dozen, and over TCP one more for each peer.
    let limit = getrlimit(Resource::Nofile);
    _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::os::fd::AsFd;
    use std::os::unix::net::UnixStream;

    use super::*;

    #[test]
    fn a_socket_full_of_reports_does_not_hide_the_ending_on_another() {
        let (mut first, (quiet, _open)) = (ProcessTree::default(), UnixStream::pair().unwrap());
        let [talker, mut failer] = [1, 2].map(ProcessId).map(|me| {
            let (near, far) = UnixStream::pair().unwrap();
            first.sockets.push(ControlSocket::new(me, near));
            ProcessTree {
                me,
                sockets: vec![ControlSocket::new(ProcessId::FIRST, far)],
                ..ProcessTree::default()
            }
        });
        (0..10_u8).for_each(|report| talker.send_to_parent(&report));
        failer.announce(&Ending::Exit(3));
        let heard = [(); 3].map(|()| first.listen::<u8>(quiet.as_fd(), None).unwrap().unwrap());
        assert!(matches!(
            heard,
            [
                ControlEvent::Report(0),
                ControlEvent::Ending(Ending::Exit(3)),
                ControlEvent::Report(1)
            ]
        ));
    }
}
