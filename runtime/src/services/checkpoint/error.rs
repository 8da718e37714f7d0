//! Why a checkpoint cannot be written or read.
//!
//! The text of each error includes that of its source, so it can be printed alone.

use std::io;
use std::path::{Path, PathBuf};

use super::failures::Failures;
use crate::chare::lifecycle::collections::CreateError;
use crate::chare::object::directory::HomeError;
use crate::chare::readonly::ReadonlyError;
use crate::encoding::PackError;

/// The outcome of a step in writing or reading a checkpoint.
pub(super) type Result<T = (), E = Error> = std::result::Result<T, E>;

/// Why a checkpoint cannot be written or read. "It" is the file that an enclosing [`Error::InFile`] names.
#[derive(Debug, thiserror::Error)]
pub(super) enum Error {
    #[error("{}: {source}", path.display())]
    InFile { path: PathBuf, source: Box<Self> },
    #[error(transparent)]
    Io(#[from] io::Error),

    #[error("another has been asked for, and is not done")]
    UnderWay,
    #[error("another job is writing a checkpoint there")]
    Locked,
    #[error("another job has begun to write a checkpoint there")]
    Overtaken,
    #[error("it is in the way, and is not a checkpoint's manifest")]
    InTheWay,
    #[error("{0} cannot be saved: {1}")]
    Unsaveable(String, #[source] PackError),
    #[error(transparent)]
    OnPes(Failures),

    #[error("it is not a checkpoint's manifest")]
    NotAManifest,
    #[error("it has format {0}, and this release of Charmeuse reads only 1 to 6")]
    UnknownVersion(u32),
    #[error("it was saved on a {saved}-endian host, and this is {native}-endian")]
    ByteOrder { saved: &'static str, native: &'static str },
    #[error(
        "its job began with the arguments {saved:?}, and this one has {these:?}: use another folder to start afresh, or add `+restart FOLDER` to go on with the saved job"
    )]
    OtherArgs { saved: Vec<String>, these: Vec<String> },
    #[error("it is truncated")]
    Truncated,
    #[error("it is {}: there are {len} bytes for {expected}", if len < expected { "truncated" } else { "corrupt" })]
    WrongLength { len: u64, expected: u64 },
    #[error("it is corrupt: a checksum is wrong")]
    WrongChecksum,
    #[error("it is corrupt: {0}")]
    Corrupt(#[from] postcard::Error),
    #[error("it is corrupt: a chare has no type")]
    UntypedChare,
    #[error("it is corrupt: its PEs do not divide among its processes")]
    UnevenPes,

    #[error(transparent)]
    Name(#[from] NameError),
    #[error("{0} cannot be read: {1}")]
    Unreadable(String, #[source] PackError),
    #[error("messages wait in a branch of {0}, so it cannot be copied or absorbed")]
    BranchHasMessages(&'static str),
    #[error(
        "a reduction over the branches of a group was under way, so it needs the {0} PEs that it had"
    )]
    BranchesInReduction(usize),
    #[error("{0} has no place: {1}")]
    NoHome(String, #[source] HomeError),
    #[error(transparent)]
    Collection(#[from] CreateError),
    #[error(transparent)]
    Value(#[from] PackError),
    #[error(transparent)]
    Readonly(#[from] ReadonlyError),
}

impl Error {
    /// The cause of a restart's failure, if that would not arise on as many PEs as were saved.
    pub(super) fn tie_to_size(&self) -> Option<&Self> {
        match self {
            Self::InFile { source, .. } => source.tie_to_size(),
            Self::BranchHasMessages(_) | Self::BranchesInReduction(_) => Some(self),
            _ => None,
        }
    }
}

/// Why a name in a checkpoint stands for nothing that this program can read.
#[derive(Clone, Debug, thiserror::Error)]
pub(super) enum NameError {
    #[error("it is from another program, `{saved}`, and this is `{this}`")]
    OtherProgram { saved: String, this: String },
    #[error("it has a `{0}`, and the program has no `Migratable` chare of that name")]
    NoChare(String),
    #[error(
        "the kind and number of indices of `{chare}` were saved as `{saved}`, and are `{this}` in this program"
    )]
    KindChanged { chare: String, saved: String, this: String },
    #[error(
        "the SDAG of `{0}` has changed since it was saved, in a format that has no names for its waits: restart with the SDAG as it was, and save again before changing it"
    )]
    SdagChanged(String),
    #[error("it refers to the entry `{0}`, which the program does not have")]
    NoEntry(String),
    #[error(
        "the {what} `{path}` is ambiguous: the program has or had several of that name{}",
        if *is_bare { ", and format 1 has only that name" } else { "" }
    )]
    Ambiguous { what: &'static str, path: String, is_bare: bool },
}

/// Wraps an error in one that names the file or folder which it is about.
pub(super) fn in_file<E: Into<Error>>(path: &Path) -> impl Fn(E) -> Error {
    move |cause| Error::InFile { path: path.into(), source: Box::new(cause.into()) }
}
