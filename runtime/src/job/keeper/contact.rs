//! The *contact file* of `+contact`, through which a job's owner reaches its leader.
//!
//! It has the job's secret, so only its owner can read it. Each new leader replaces it, and the last removes it.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::time::Duration;

use charmeuse_net::launch::keepers::{Address, DialError, Gate, MessageSocket, Secret};
use charmeuse_net::{Error, Result, random};
use serde::{Deserialize, Serialize};

use super::wire::{Greeting, Resized};
use crate::job::JobError;

const MAGIC: &[u8] = b"CHMSCTCT";
/// No contact file is longer.
const LONGEST: u64 = 4096;
/// How long the owner waits for a leader to answer a connection.
const TIMEOUT: Duration = Duration::from_secs(20);

/// What a contact file has after its magic number.
#[derive(Serialize, Deserialize)]
pub(super) struct Contact {
    pub(super) secret: Secret,
    pub(super) leader: Address,
}

impl Contact {
    fn read(path: &Path) -> io::Result<Self> {
        let (file, mut bytes) = (File::open(path)?, Vec::new());
        (&file).take(LONGEST).read_to_end(&mut bytes)?;
        let contact = bytes.strip_prefix(MAGIC).and_then(|body| postcard::from_bytes(body).ok());
        let contact = contact.ok_or(io::Error::other("it is not a job's contact file"))?;
        // A process that joins runs with the arguments that the job gives it.
        let is_own = file.metadata()?.uid() == rustix::process::geteuid().as_raw();
        is_own.then_some(contact).ok_or(io::Error::other("it is another user's"))
    }

    /// Replaces the file in one step, so that the owner never reads half of it.
    pub(super) fn write(&self, path: &Path) -> Result<()> {
        let draft = path.with_added_extension(format!("{:x}", random::<u64>()?));
        let bytes =
            postcard::to_extend(self, MAGIC.to_vec()).expect("the runtime's own values serialise");
        let file = File::options().write(true).create_new(true).mode(0o600).open(&draft);
        let written =
            file.and_then(|mut it| it.write_all(&bytes)).and_then(|()| fs::rename(&draft, path));
        written.map_err(|cause| {
            _ = fs::remove_file(&draft);
            cannot_write(path, cause)
        })
    }

    /// Removes the file, unless it names another leader by now.
    pub(super) fn remove_from(&self, path: &Path) -> io::Result<()> {
        let is_own = Self::read(path)?.leader == self.leader;
        if is_own { fs::remove_file(path) } else { Ok(()) }
    }

    fn dial(&self) -> std::result::Result<MessageSocket, DialError> {
        Gate { secret: self.secret, timeout: TIMEOUT }.dial(&self.leader)
    }
}

fn cannot_write(path: &Path, cause: io::Error) -> Error {
    Error::system(format!("write the contact file {}", path.display()), cause)
}

/// Fails if `path` has anything but the contact file of a job that is over.
pub(super) fn check_unused(path: &Path) -> Result<()> {
    match Contact::read(path) {
        Ok(contact) if contact.dial().is_ok() => {
            Err(cannot_write(path, io::Error::other("it is that of a job which is running")))
        }
        Err(cause) if cause.kind() != ErrorKind::NotFound => Err(cannot_write(path, cause)),
        _ => Ok(()),
    }
}

/// Connects to the leader that a contact file names.
pub(super) fn reach(path: &Path) -> Result<MessageSocket> {
    let socket = Contact::read(path).and_then(|contact| contact.dial().map_err(io::Error::other));
    socket.map_err(|cause| Error::system(format!("reach the job of {}", path.display()), cause))
}

/// Asks a job to go on with this many processes, and waits until it does.
pub(super) fn resize(path: &Path, processes: u32) -> std::result::Result<u8, JobError> {
    let leader = reach(path)?;
    let asked = leader.send(&Greeting::Resize(processes)).and_then(|()| leader.set_timeout(None));
    let cause = match asked.and_then(|()| leader.receive::<Resized>()) {
        Ok(Ok(now)) if now == processes => return Ok(0),
        Ok(Ok(now)) => format!("it goes on with {now}, and its own output says why"),
        Ok(Err(cause)) => cause,
        Err(_) => "it has ended, or lost its leader".into(),
    };
    Err(JobError::Failed(format!("the job was not resized to {processes}: {cause}")))
}
