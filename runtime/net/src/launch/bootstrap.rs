//! [`Bootstrap`]: how processes that are running already, as an MPI program's are, find each other.

use std::os::fd::BorrowedFd;
use std::sync::OnceLock;
use std::time::Duration;

use parking_lot::Mutex;

use super::connect::connect;
use super::control_socket::ControlSocket;
use super::host::shared_hash;
use super::launcher::Exchange;
use crate::error::{LaunchError, Result};
use crate::random::random;
use crate::topology::ProcessId;

/// A group of running processes that can exchange a few bytes, such as an MPI communicator.
/// `Job::join` makes them the processes of a job.
///
/// With the Cargo feature `mpi`, the communicators of the crate `mpi` implement this trait.
/// [`Launched`](crate::launch::Launched) implements it for a program that has a launcher but no
/// MPI.
///
/// A job uses the group only during `Job::join`, and only on the thread that calls it, so any of
/// MPI's thread levels will do. Afterwards the job has its own connections.
pub trait Bootstrap {
    /// This process's number, from 0.
    fn rank(&self) -> usize;

    /// How many processes the group has.
    fn size(&self) -> usize;

    /// Waits for all processes, and fills `all` with the `mine` of each, in the order of their ranks. That has the
    /// same length in all of them.
    ///
    /// # Errors
    ///
    /// Any error keeps the job from starting.
    fn all_gather(
        &mut self,
        mine: &[u8],
        all: &mut [u8],
    ) -> std::result::Result<(), Box<dyn std::error::Error + Send + Sync>>;
}

/// The groups in which this process has a job, each by a hash of its members.
static CLAIMED: Mutex<Vec<u64>> = Mutex::new(Vec::new());

/// Keeps a second job out of a group until it is dropped.
pub(super) struct GroupClaim(u64);

impl Drop for GroupClaim {
    fn drop(&mut self) {
        CLAIMED.lock().retain(|&group| group != self.0);
    }
}

/// One process's sockets to its neighbours in a group's tree. Another thread can make a
/// [`ProcessTree`](super::ProcessTree) of them.
pub struct Joined {
    pub(super) me: ProcessId,
    pub(super) processes: u32,
    pub(super) sockets: Vec<ControlSocket>,
    pub(super) claim: GroupClaim,
}

impl Joined {
    /// Connects the processes of `group`, all of which must call this. A socket is waited for until `timeout`.
    pub fn new(group: &mut dyn Bootstrap, timeout: Duration) -> Result<Self> {
        let (rank, size) = (group.rank(), group.size());
        let processes = u32::try_from(size).ok().filter(|_| rank < size);
        let processes = processes.ok_or(LaunchError::NotInGroup { rank, size })?;
        let (me, mut sockets) = (ProcessId(rank as u32), Vec::new());
        let claim = claim(group)?;
        let mut exchange = Gathered { group, mine: String::new(), all: Vec::new() };
        connect(&mut exchange, (me, processes), timeout, &mut sockets)?;
        Ok(Self { me, processes, sockets, claim })
    }
}

fn gather(group: &mut dyn Bootstrap, mine: &[u8]) -> Result<Vec<u8>> {
    let mut all = vec![0; mine.len() * group.size()];
    group.all_gather(mine, &mut all).map_err(LaunchError::AllGather)?;
    let is_in_place = all.chunks(mine.len()).nth(group.rank()) == Some(mine);
    if is_in_place { Ok(all) } else { Err(LaunchError::BadAllGather.into()) }
}

/// Claims the group. This fails in all its processes if any of them has a job in it.
fn claim(group: &mut dyn Bootstrap) -> Result<GroupClaim> {
    static PROCESS: OnceLock<[u8; 16]> = OnceLock::new();
    let fresh = random()?;
    let members = shared_hash(gather(group, PROCESS.get_or_init(|| fresh))?);
    let claim = {
        let mut claimed = CLAIMED.lock();
        (!claimed.contains(&members)).then(|| {
            claimed.push(members);
            GroupClaim(members)
        })
    };
    let is_free_everywhere = !gather(group, &[claim.is_some().into()])?.contains(&0);
    Ok(claim.filter(|_| is_free_everywhere).ok_or(LaunchError::SecondRuntime)?)
}

/// An [`Exchange`] in which each process puts one value between two fences.
struct Gathered<'a> {
    group: &'a mut dyn Bootstrap,
    mine: String,
    /// The values of the last fence, each padded with spaces to the length of the longest.
    all: Vec<u8>,
}

impl Exchange for Gathered<'_> {
    fn put(&mut self, _: &str, value: &str) -> Result<()> {
        self.mine = value.into();
        Ok(())
    }

    fn fence(&mut self) -> Result<()> {
        let lengths = gather(self.group, &(self.mine.len() as u16).to_le_bytes())?;
        let longest = lengths.as_chunks().0.iter().map(|&it| u16::from_le_bytes(it)).max();
        let padded = format!("{:1$}", self.mine, usize::from(longest.unwrap_or(0)));
        self.all = gather(self.group, padded.as_bytes())?;
        Ok(())
    }

    fn get(&mut self, from: ProcessId, _: &str) -> Result<String> {
        let value = self.all.chunks(self.all.len() / self.group.size()).nth(from.0 as usize);
        Ok(String::from_utf8_lossy(value.unwrap_or_default()).trim_end().into())
    }

    fn death_signal(&self) -> Option<BorrowedFd<'_>> {
        None
    }
}
