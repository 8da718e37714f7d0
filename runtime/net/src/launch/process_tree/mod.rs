//! The tree of control sockets between a job's processes, and the messages that travel on it.
//!
//! ```text
//! test_barrier:  Barrier goes up when a subtree has entered; then Barrier goes down
//! announce:      End goes to every neighbour, which passes it on
//! ```
//!
//! `collectives` has the steps of a job's start. Whatever a process waits for, it serves the [`Directory`] meanwhile.

mod collectives;
mod forming;
mod queries;

use std::collections::VecDeque;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

pub use self::forming::raise_descriptor_limit;
use super::bootstrap::GroupClaim;
use super::control_socket::{ControlSocket, ReadError};
use super::directory::{Directory, ListingId, Topic};
use super::ending::Ending;
use super::launcher::{Launcher, await_stderr_drained};
use super::shape::Shape;
use super::spawn::Children;
use crate::error::{Error, LaunchError, ProtocolError, Result};
use crate::topology::ProcessId;
use crate::wait::wait_for_all;

/// How long a process waits after another's death, for the launcher to kill the rest. MPICH's breaks
/// down, and reports no cause, if it has to answer a process that it has just killed.
const KILL_DELAY: Duration = Duration::from_secs(1);

/// How soon a socket that was full is written to again.
const FLUSH_INTERVAL: Duration = Duration::from_millis(1);

/// What one process sends a neighbour in the tree.
#[derive(Serialize, Deserialize)]
enum ControlMessage {
    /// The values of a subtree's processes, or for them.
    Values(Vec<(ProcessId, ByteBuf)>),
    End(Ending),
    /// On the way up, a subtree has entered the barrier; on the way down, all have.
    Barrier,
    /// A value of the runtime's, such as part of a trace, on its way up to process 0.
    Report(ByteBuf),
    Query(ListingId),
    Answer(ListingId, Vec<ByteBuf>),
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
    shape: Shape,
    sockets: Vec<ControlSocket>,
    /// The positions of the sockets that the last poll has found readable, and that have not been read since.
    readable: VecDeque<usize>,
    /// The published addresses, once there are any.
    directory: Option<Arc<Directory>>,
    /// The topic of each call by which this process has published.
    published: Vec<Topic>,
    has_published_all: bool,
    /// For each listing that this process has asked for, the neighbours that wait for it too.
    askers: FxHashMap<ListingId, Vec<ProcessId>>,
    /// The messages that came while this process waited for something else.
    deferred: VecDeque<(ProcessId, ControlMessage)>,
    /// The launcher, unless there is none or it has died.
    launcher: Option<Box<dyn Launcher>>,
    /// Whether it has all its sockets. Until then, only the launcher can end some of the other processes.
    has_joined: bool,
    /// Whether the other processes come to this job from `main`, and so may fail to reach it.
    starts_from_main: bool,
    /// Whether this is a compute process, whose keeper decides what the loss of another means.
    is_kept: bool,
    _claim: Option<GroupClaim>,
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

    /// How the job ends for an error of [`listen`](Self::listen). Among compute processes the loss of one is no
    /// failure of the program's, and must not hide one.
    pub fn ending_for(&self, error: Error) -> Ending {
        if self.is_kept { Ending::network_failure(error) } else { Ending::failure(error) }
    }

    /// A descriptor that becomes readable when the launcher is gone, if there is a launcher.
    pub fn launcher_death_signal(&self) -> Option<OwnedFd> {
        self.launcher.as_ref()?.death_signal()?.try_clone_to_owned().ok()
    }

    /// Passes an ending on, up and down the tree.
    pub fn announce(&mut self, ending: &Ending) {
        self.sockets.iter_mut().for_each(|it| it.post(&ControlMessage::End(ending.clone())));
        if !ending.is_exit() {
            self.close_directory();
        }
    }

    /// Sends the parent a report, ahead of this process's next barrier. It blocks while the parent is behind.
    pub fn send_to_parent(&mut self, report: &impl Serialize) {
        let report = postcard::to_stdvec(report).expect("the runtime's own values serialise");
        if let Some(parent) = self.parent() {
            parent.write(&ControlMessage::Report(report.into()));
        }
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
            Some((from, _)) => return Err(self.out_of_step(from)),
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
                Some(parent) => parent.post(&ControlMessage::Barrier),
                None => self.is_released = true,
            }
        }
        let passes = std::mem::take(&mut self.is_released);
        if passes {
            self.has_arrived = false;
            self.children().for_each(|child| child.post(&ControlMessage::Barrier));
        }
        passes
    }

    /// Whether this process, which is not process 0, must print a failure: if it never reached its
    /// parent, or if it is process 1 and process 0 has died without knowing of the failure.
    pub fn must_report(&self) -> bool {
        let first_is_lost = self.lost == Some(ProcessId::FIRST) && !self.parent_knows_failure;
        self.sockets.iter().all(|it| it.peer.0 > self.me.0) || (first_is_lost && self.me.0 == 1)
    }

    /// Has the launcher, if there is one, end all processes.
    pub fn abort(&mut self) {
        if let Some(mut launcher) = self.launcher.take() {
            await_stderr_drained();
            launcher.abort();
        }
    }

    /// Closes the sockets and waits for the processes that this one started. Kills those that outlast
    /// `grace`, and fails if a signal has ended any.
    pub fn finish(&mut self, grace: Option<Duration>) -> Result<()> {
        self.close_directory();
        (self.sockets, self.readable) = Default::default();
        match self.launcher.take() {
            Some(mut launcher) if self.has_joined && self.lost.is_none() => launcher.finalize(),
            Some(mut launcher) if self.has_joined && self.me != ProcessId::FIRST => {
                std::thread::sleep(KILL_DELAY);
                launcher.finalize();
            }
            Some(launcher) if !self.has_joined => launcher.abort_at_exit(),
            // A launcher ends the job when its connection closes unfinalised. That must follow the
            // report, so the connection stays open until the process exits.
            abandoned => std::mem::forget(abandoned),
        }
        self.spawned.finish(grace)
    }

    fn parent(&mut self) -> Option<&mut ControlSocket> {
        self.sockets.iter_mut().find(|socket| socket.peer.0 < self.me.0)
    }

    fn children(&mut self) -> impl Iterator<Item = &mut ControlSocket> {
        self.sockets.iter_mut().filter(|socket| socket.peer.0 > self.me.0)
    }

    /// Waits for a message that is not the directory's. It may return `None` before the time-out.
    fn next_message(
        &mut self,
        wake: Option<BorrowedFd<'_>>,
        timeout: Option<Duration>,
    ) -> Result<Option<(ProcessId, ControlMessage)>> {
        match self.deferred.pop_front() {
            Some(message) => Ok(Some(message)),
            None => self.receive(wake, timeout),
        }
    }

    /// As [`next_message`](Self::next_message), but from the sockets alone.
    fn receive(
        &mut self,
        wake: Option<BorrowedFd<'_>>,
        timeout: Option<Duration>,
    ) -> Result<Option<(ProcessId, ControlMessage)>> {
        self.forward_requests();
        if self.readable.is_empty() {
            self.poll(wake, timeout)?;
        }
        let Some(socket) = self.readable.pop_front() else { return Ok(None) };
        match self.read(socket)? {
            Some((from, ControlMessage::Query(id))) => self.on_query(Some(from), id),
            Some((_, ControlMessage::Answer(id, listing))) => self.learn(id, listing.into()),
            other => return Ok(other),
        }
        Ok(None)
    }

    /// Waits, and notes all sockets that are readable. Each is then read once, so one that is never quiet hides no
    /// other, and process 0 does not poll all its children for each message.
    fn poll(&mut self, wake: Option<BorrowedFd<'_>>, timeout: Option<Duration>) -> Result<()> {
        let is_behind = self.sockets.iter_mut().map(ControlSocket::flush).max() == Some(true);
        let timeout = timeout.into_iter().chain(is_behind.then_some(FLUSH_INTERVAL)).min();

        let sockets = if self.lost.is_none() { &self.sockets[..] } else { &[] };
        let death_signal = self.launcher.as_ref().and_then(|launcher| launcher.death_signal());
        let requests = self.directory.as_ref().map(|directory| directory.has_requests.as_fd());
        let all = sockets.iter().flat_map(ControlSocket::descriptors).chain(death_signal);
        // Each socket has two descriptors.
        let mut ready = Vec::from_iter(wait_for_all(all.chain(wake).chain(requests), timeout)?);
        if death_signal.is_some() && ready.first() == Some(&(2 * sockets.len())) {
            self.launcher = None;
            return Err(LaunchError::LauncherLost.into());
        }
        ready.dedup_by_key(|position| *position / 2);
        self.readable.extend(ready.into_iter().map(|it| it / 2).filter(|&it| it < sockets.len()));
        Ok(())
    }

    fn read(&mut self, socket: usize) -> Result<Option<(ProcessId, ControlMessage)>> {
        let from = self.sockets[socket].peer;
        let error = match self.sockets[socket].read() {
            Ok(message) => {
                let is_failure = matches!(&message, Some(ControlMessage::End(it)) if !it.is_exit());
                self.parent_knows_failure |= is_failure && from.0 < self.me.0;
                return Ok(message.map(|message| (from, message)));
            }
            Err(error) => error,
        };
        self.lost = Some(from);
        self.readable.clear();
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

#[cfg(test)]
mod tests;
