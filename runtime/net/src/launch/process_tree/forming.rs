//! The ways in which a tree gets its other processes.

use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::ProcessTree;
use crate::error::{LaunchError, Result};
use crate::launch::bootstrap::Joined;
use crate::launch::connect::{connect, control_socket};
use crate::launch::detect::Protocol;
use crate::launch::pmi::Pmi;
use crate::launch::pmix::Pmix;
use crate::launch::rank_marker;
use crate::launch::shape::{Shape, level_children};
use crate::launch::spawn::{self, SpawnArgs};
use crate::launch::worker::{self, WorkerMain};
use crate::topology::ProcessId;

impl ProcessTree {
    /// Starts the others on this host from `main`, or finds the process that has started this one.
    pub fn spawn(&mut self, processes: u32) -> Result<()> {
        self.claim_main()?;
        self.others = processes - 1;
        match SpawnArgs::of_command_line() {
            Some(args) => self.inherit(args),
            None => self.spawned.start(processes, spawn::command()?, &mut self.sockets),
        }
    }

    /// Starts the others on this host as workers, which run `main` and [are given](Self::join_as_worker) `settings`.
    pub fn spawn_workers<T: Serialize + DeserializeOwned + Clone>(
        &mut self,
        processes: u32,
        main: WorkerMain,
        settings: T,
    ) -> Result<()> {
        raise_descriptor_limit();
        self.others = processes - 1;
        self.spawned.start(processes, worker::command(main)?, &mut self.sockets)?;
        self.decide(&(), |all| Ok(vec![(processes, settings); all.len()])).map(drop)
    }

    /// Finds the process that has started this worker, and returns the settings that it gives.
    pub fn join_as_worker<T: Serialize + DeserializeOwned>(
        &mut self,
        args: SpawnArgs,
    ) -> Result<T> {
        self.inherit(args)?;
        let (processes, settings): (u32, T) =
            self.decide(&(), |_| unreachable!("only process 0 decides"))?;
        self.others = processes - 1;
        Ok(settings)
    }

    fn inherit(&mut self, args: SpawnArgs) -> Result<()> {
        let (me, socket, errors) = args.take()?;
        (self.me, self.sockets, self.errors) = (me, vec![socket], Some(errors));
        Ok(())
    }

    /// Finds the others that a launcher has started, waiting at most `timeout` for each step.
    pub fn join(&mut self, protocol: Protocol, timeout: Duration) -> Result<()> {
        self.claim_main()?;
        rank_marker::create()?;
        let (launcher, me, processes) = match protocol {
            Protocol::Pmi => Pmi::connect(timeout)?,
            Protocol::Pmix => Pmix::connect(timeout)?,
        };
        let launcher = self.launcher.insert(launcher);
        (self.me, self.others, self.shape) = (me, processes.saturating_sub(1), Shape::Levels);
        if me.0 >= processes {
            return Err(LaunchError::BadRank { me, processes }.into());
        }
        connect(&mut **launcher, (me, processes), timeout, &mut self.sockets)?;
        self.has_joined = true;
        Ok(())
    }

    /// The parent of a compute process in its tree, unless it is the first, and how many neighbours it has there.
    pub fn place_among_kept(me: ProcessId, processes: u32) -> (Option<ProcessId>, usize) {
        let parent = Shape::Levels.parent(me);
        (parent, parent.into_iter().chain(level_children(me, processes)).count())
    }

    /// The tree of a compute process, whose keeper has connected it to its neighbours.
    pub fn kept(me: ProcessId, processes: u32, sockets: Vec<(ProcessId, OwnedFd)>) -> Self {
        let sockets = sockets.into_iter().map(|(peer, it)| control_socket(peer, it.into()));
        let (shape, sockets) = (Shape::Levels, sockets.collect());
        Self { me, others: processes - 1, shape, sockets, is_kept: true, ..Self::default() }
    }

    /// Makes this process one of several that each come to this job from `main`, which can happen once.
    fn claim_main(&mut self) -> Result<()> {
        static CLAIMED: AtomicBool = AtomicBool::new(false);
        if CLAIMED.swap(true, Ordering::Relaxed) {
            return Err(LaunchError::SecondJob.into());
        }
        self.starts_from_main = true;
        raise_descriptor_limit();
        Ok(())
    }
}

impl From<Joined> for ProcessTree {
    fn from(Joined { me, processes, sockets, claim }: Joined) -> Self {
        raise_descriptor_limit();
        Self {
            me,
            others: processes - 1,
            shape: Shape::Levels,
            sockets,
            _claim: Some(claim),
            ..Self::default()
        }
    }
}

/// A PE's network endpoint takes about ten descriptors, and over TCP one more for each peer.
pub fn raise_descriptor_limit() {
    let limit = getrlimit(Resource::Nofile);
    _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
}
