//! The other processes of a job, as one of them sees them.

use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use rustix::fs::{FileType, fstat};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::line::{Line, Silence};
use super::pmi::Pmi;
use super::pmix::Pmix;
use super::spawn::{self, Children};
use super::{Ending, Launcher, Protocol, rank_marker, rendezvous};
use crate::{Error, ProcessId, Result, wait_for};

const READING_PATIENCE: Duration = Duration::from_secs(2);
/// After a death, for the launcher to kill the rest. MPICH's breaks down, and reports no cause, if it
/// has to answer a process that it has just killed.
const KILLING_PAUSE: Duration = Duration::from_secs(1);

#[derive(Serialize, Deserialize)]
enum Signal {
    /// On the way up, the values of a subtree's processes; on the way down, those of all.
    Values(Vec<(ProcessId, ByteBuf)>),
    End(Ending),
    /// On the way up, a subtree has entered the barrier; on the way down, all have.
    Barrier,
    /// On its way up to process 0.
    Note(ByteBuf),
}

/// What [`ProcessTree::listen`] has for its caller.
pub enum ControlEvent<T> {
    Ending(Ending),
    Report(T),
}

pub(super) fn launcher_lost() -> Error {
    Error::new("the launcher ended before the job did")
}

/// A process's parent has a lower number than it, and its children have higher ones.
pub struct ProcessTree {
    me: ProcessId,
    processes: u32,
    lines: Vec<Line>,
    launcher: Option<Box<dyn Launcher>>,
    /// Until it has all its lines, only the launcher can end some of the others.
    has_joined: bool,
    spawned: Children,
    /// The user's standard error, if this process's own leads through process 0.
    errors: Option<OwnedFd>,
    /// Children's `Barrier` signals that no barrier has used yet.
    arrivals: usize,
    has_arrived: bool,
    is_released: bool,
    /// After that, lines are no longer read.
    lost: Option<ProcessId>,
    launcher_is_lost: bool,
    parent_knows_failure: bool,
}

impl ProcessTree {
    /// None, until this process has [spawned](Self::spawn) or [joined](Self::join) them.
    pub fn new() -> Self {
        Self {
            me: ProcessId::FIRST,
            processes: 1,
            lines: Vec::new(),
            launcher: None,
            has_joined: false,
            spawned: Children::default(),
            errors: None,
            arrivals: 0,
            has_arrived: false,
            is_released: false,
            lost: None,
            launcher_is_lost: false,
            parent_knows_failure: false,
        }
    }

    pub fn me(&self) -> ProcessId {
        self.me
    }

    pub fn processes(&self) -> u32 {
        self.processes
    }

    /// Starts the others on this host, or finds the process that has started this one.
    pub fn spawn(&mut self, processes: u32) -> Result<()> {
        claim_process()?;
        self.processes = processes;
        let Some((me, line, errors)) = spawn::inherit()? else {
            return self.spawned.start(processes, &mut self.lines);
        };
        (self.me, self.lines, self.errors) = (me, vec![line], Some(errors));
        Ok(())
    }

    /// Finds the others that a launcher has started, waiting at most `patience` for each step.
    pub fn join(&mut self, protocol: Protocol, patience: Duration) -> Result<()> {
        claim_process()?;
        rank_marker::create()?;
        let launcher = self.launcher.insert(match protocol {
            Protocol::Pmi => Box::new(Pmi::connect(patience)?),
            Protocol::Pmix => Box::new(Pmix::connect(patience)?),
        });
        (self.me, self.processes) = (launcher.me(), launcher.processes());
        if self.me.0 >= self.processes {
            return Err(Error::new(format!(
                "the launcher calls this {} of {}",
                self.me, self.processes
            )));
        }
        rendezvous::connect(&mut **launcher, patience, &mut self.lines)?;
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
            parent.write(&Signal::Values(values));
            values = self.next_values()?;
        }
        values.sort_by_key(|(process, _)| process.0);
        self.children().for_each(|child| child.write(&Signal::Values(values.clone())));
        if !values.iter().map(|(process, _)| process.0).eq(0..self.processes) {
            return Err(Error::new("the processes disagree on how many they are"));
        }
        let read = |(process, bytes): &(ProcessId, ByteBuf)| {
            postcard::from_bytes(bytes).map_err(|_| self.out_of_step(*process))
        };
        values.iter().map(read).collect()
    }

    fn next_values(&mut self) -> Result<Vec<(ProcessId, ByteBuf)>> {
        let advice = "; each process starts from `main`, and must reach the same call of `run`";
        loop {
            match self.next_signal(None, None) {
                Ok(None) => {}
                Ok(Some((_, Signal::Values(values)))) => return Ok(values),
                Ok(Some((from, Signal::End(ending)))) => {
                    return Err(ending
                        .into_result()
                        .map_or_else(Error::new, |_| self.out_of_step(from)));
                }
                Ok(Some((from, Signal::Barrier | Signal::Note(_)))) => {
                    return Err(self.out_of_step(from));
                }
                Err(cause) if self.lost.is_some() => {
                    return Err(Error::new(format!("{cause}{advice}")));
                }
                Err(error) => return Err(error),
            }
        }
    }

    /// Passes an ending on, up and down the tree.
    pub fn announce(&mut self, ending: &Ending) {
        self.lines.iter().for_each(|line| line.write(&Signal::End(ending.clone())));
    }

    /// Gives the parent a note, ahead of this process's next barrier. It waits while that is behind.
    pub fn send_to_parent(&self, note: &impl Serialize) {
        let note = postcard::to_stdvec(note).expect("the runtime's own values serialise");
        self.parent().inspect(|parent| parent.write(&Signal::Note(note.into())));
    }

    /// Waits for a signal, for `wake` to be readable, or for the time-out. Fails if a process or the
    /// launcher is gone, after which it is no longer waited for.
    pub fn listen<T: DeserializeOwned>(
        &mut self,
        wake: BorrowedFd<'_>,
        timeout: Option<Duration>,
    ) -> Result<Option<ControlEvent<T>>> {
        match self.next_signal(Some(wake), timeout)? {
            Some((_, Signal::End(ending))) => return Ok(Some(ControlEvent::Ending(ending))),
            Some((from, Signal::Note(note))) => {
                let note = postcard::from_bytes(&note).map_err(|_| self.out_of_step(from))?;
                return Ok(Some(ControlEvent::Report(note)));
            }
            Some((from, Signal::Barrier)) if from.0 < self.me.0 => self.is_released = true,
            Some((_, Signal::Barrier)) => self.arrivals += 1,
            Some((from, Signal::Values(_))) => return Err(self.out_of_step(from)),
            None => {}
        }
        Ok(None)
    }

    /// Whether all processes have come to this barrier, as far as [`listen`](Self::listen) has
    /// heard. It does not block, since peers may need this process's progress.
    pub fn test_barrier(&mut self) -> bool {
        let children = self.children().count();
        if !self.has_arrived && self.arrivals >= children {
            self.arrivals -= children;
            self.has_arrived = true;
            match self.parent() {
                Some(parent) => parent.write(&Signal::Barrier),
                None => self.is_released = true,
            }
        }
        let passes = std::mem::take(&mut self.is_released);
        if passes {
            self.has_arrived = false;
            self.children().for_each(|child| child.write(&Signal::Barrier));
        }
        passes
    }

    /// Whether it falls to this process, which is not the first, to report a failure: if it never
    /// reached its parent, or is next in line and the first went without a word.
    pub fn must_report(&self) -> bool {
        let first_is_lost = self.lost == Some(ProcessId::FIRST) && !self.parent_knows_failure;
        self.parent().is_none() || (first_is_lost && self.me.0 == 1)
    }

    /// Has the launcher, if there is one, end all processes.
    pub fn abort(&mut self) {
        let launcher = self.launcher.take().filter(|_| !self.launcher_is_lost);
        if let Some(mut launcher) = launcher {
            let_launcher_read_errors();
            launcher.abort();
        }
    }

    /// Hangs up and waits for the processes that this one started. Kills those that outlast `grace`.
    /// Fails if a signal has ended any.
    pub fn finish(&mut self, grace: Option<Duration>) -> Result<()> {
        self.lines.clear();
        match self.launcher.take().filter(|_| !self.launcher_is_lost) {
            Some(mut launcher) if self.has_joined && self.lost.is_none() => launcher.finalize(),
            Some(mut launcher) if self.has_joined && self.me != ProcessId::FIRST => {
                std::thread::sleep(KILLING_PAUSE);
                launcher.finalize();
            }
            // A launcher ends the job when it is left without a word, which must follow the report.
            abandoned => std::mem::forget(abandoned),
        }
        self.spawned.finish(grace)
    }

    fn parent(&self) -> Option<&Line> {
        self.lines.iter().find(|line| line.far_end.0 < self.me.0)
    }

    fn children(&self) -> impl Iterator<Item = &Line> {
        self.lines.iter().filter(|line| line.far_end.0 > self.me.0)
    }

    fn next_signal(
        &mut self,
        wake: Option<BorrowedFd<'_>>,
        timeout: Option<Duration>,
    ) -> Result<Option<(ProcessId, Signal)>> {
        let lines = if self.lost.is_none() { &self.lines[..] } else { &[] };
        let launcher = self.launcher.as_ref().filter(|_| !self.launcher_is_lost);
        let lifeline = launcher.map(|launcher| launcher.lifeline());
        let all = lines.iter().flat_map(Line::descriptors).chain(lifeline).chain(wake);
        match wait_for(all, timeout)? {
            Some(ready) if ready / 2 < lines.len() => {
                // It goes last, so that one that is never quiet hides no other.
                self.lines.rotate_left(ready / 2 + 1);
                self.read(self.lines.len() - 1).map(Some)
            }
            Some(ready) if ready == 2 * lines.len() && lifeline.is_some() => {
                self.launcher_is_lost = true;
                Err(launcher_lost())
            }
            _ => Ok(None),
        }
    }

    fn read(&mut self, line: usize) -> Result<(ProcessId, Signal)> {
        let from = self.lines[line].far_end;
        let silence = match self.lines[line].read() {
            Ok(signal) => {
                self.parent_knows_failure |= from.0 < self.me.0
                    && matches!(
                        signal,
                        Signal::End(Ending::Failure(_) | Ending::NetworkFailure(_))
                    );
                return Ok((from, signal));
            }
            Err(silence) => silence,
        };
        self.lost = Some(from);
        if let Some(errors) = &self.errors {
            _ = rustix::stdio::dup2_stderr(errors);
        }
        Err(match silence {
            Silence::Closed => {
                let status = self.spawned.status_of(from).map(|status| format!(" ({status})"));
                Error::new(format!("{from} ended before the job did{}", status.unwrap_or_default()))
            }
            Silence::OtherVersion(theirs, mine) => Error::new(format!(
                "{from} has another release of Charmeuse: its wire version is {theirs}, and that \
                 of {} is {mine}",
                self.me
            )),
            Silence::Garbled => self.out_of_step(from),
        })
    }

    fn out_of_step(&self, other: ProcessId) -> Error {
        Error::new(format!("{other} is out of step with {}", self.me))
    }
}

/// A launcher that aborts drops what is still in the pipe, such as the report of why.
fn let_launcher_read_errors() {
    let (errors, start) = (std::io::stderr(), Instant::now());
    let is_pipe = fstat(&errors).is_ok_and(|it| FileType::from_raw_mode(it.st_mode).is_fifo());
    let is_unread = || rustix::io::ioctl_fionread(&errors).is_ok_and(|bytes| bytes > 0);
    while is_pipe && is_unread() && start.elapsed() < READING_PATIENCE {
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// Makes this process part of a job of several, which can happen once.
fn claim_process() -> Result<()> {
    static CLAIMED: AtomicBool = AtomicBool::new(false);
    if CLAIMED.swap(true, Ordering::Relaxed) {
        return Err(Error::new(
            "a program can run only one job of several processes: the others start from `main` and \
             would join the first such job",
        ));
    }
    // Each PE takes a dozen descriptors, and over TCP one more for each peer.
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
    fn a_line_full_of_notes_does_not_hide_the_ending_on_another() {
        let (mut first, (quiet, _open)) = (ProcessTree::new(), UnixStream::pair().unwrap());
        let [talker, mut failer] = [1, 2].map(ProcessId).map(|me| {
            let (near, far) = UnixStream::pair().unwrap();
            first.lines.push(Line::new(me, near));
            ProcessTree { me, lines: vec![Line::new(ProcessId::FIRST, far)], ..ProcessTree::new() }
        });
        (0..10_u8).for_each(|note| talker.send_to_parent(&note));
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
