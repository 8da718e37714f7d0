//! The errors of providers and launchers. Each keeps its parts, and becomes text only when it is printed.

use std::fmt::Display;
use std::io;
use std::process::ExitStatus;

use crate::limits::Limit;
use crate::topology::{PeId, ProcessId};

/// An error of any type.
type AnyError = Box<dyn std::error::Error + Send + Sync>;

/// A failure of a provider or of the launch. The job cannot go on after one.
///
/// An error's text includes that of its [source](std::error::Error::source), so it can be printed alone.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "the messages explain the fields")]
pub enum Error {
    /// A system call has failed.
    #[error("cannot {action}: {source}")]
    System { action: String, source: io::Error },
    /// A library that is loaded at run time is missing or too old.
    #[error("{problem}: {}\n{advice}", source.source().unwrap_or(&**source))]
    Library { problem: Box<str>, source: AnyError, advice: &'static str },
    /// A call to UCX has returned a failing status.
    #[error("UCX cannot {action}: {status}")]
    Ucx { action: String, status: String },
    /// A call to libfabric has failed.
    #[error("libfabric cannot {action}: {cause}")]
    Fabric { action: String, cause: String },
    /// No provider of libfabric's has what `ofi` needs.
    #[error(
        "libfabric has no provider here with reliable messages, tags and RMA that reaches the other \
         processes; check FI_PROVIDER, and see what `fi_info -t FI_EP_RDM` lists"
    )]
    NoFabric,
    /// Two processes have opened different providers of libfabric's.
    #[error(
        "{pe} has libfabric's `{theirs}`, and this one has `{mine}`; choose one with FI_PROVIDER"
    )]
    OtherFabric { pe: PeId, theirs: String, mine: String },
    /// The job has more endpoints than libfabric's provider has made room for.
    #[error(
        "libfabric's verbs is sized for {most} peers, and would lose completions; set FI_UNIVERSE_SIZE={endpoints}"
    )]
    UniverseTooSmall { endpoints: usize, most: usize },
    /// No provider can join all of the job's processes. The text says what is wrong with each.
    #[error("the processes cannot all share memory, and no network joins them:{0}")]
    NoNetwork(String),
    /// Something was not begun, as it would pass a limit of the system's.
    #[error("cannot {action}: {limit}")]
    Exhausted { action: String, limit: Limit },
    /// Something has failed while the process was at a limit of the system's, which is the likely cause.
    #[error("{source}\nA limit is reached: {limit}.")]
    AtLimit { source: Box<Self>, limit: Limit },
    /// The UCX library was built for one thread only.
    #[error("this UCX lacks threads; build it with --enable-mt")]
    UcxLacksThreads,
    /// UCX may use only shared memory, which cannot join the job's processes.
    #[error(
        "UCX_TLS allows only shared memory, which does not work between hosts, or between processes in \
         different network namespaces; add `tcp` to it, or give the containers one network"
    )]
    UcxOnlySharedMemory,
    /// A tagged receive was posted to an endpoint that has begun to close.
    #[error("a buffer was posted while the endpoint closes")]
    PostWhileClosing,
    /// The job's processes could not be started, or could not find each other.
    #[error(transparent)]
    Launch(#[from] LaunchError),
    /// Another process has sent something that the protocol does not allow at that point.
    #[error(transparent)]
    Protocol(#[from] ProtocolError),
    /// The job has no such PE, or the endpoint is closing.
    #[error("there is no {0} to reach")]
    Unreachable(PeId),
    /// An offer was fetched into a buffer of another length.
    #[error("{offered} bytes came where {announced} were announced")]
    LengthMismatch { offered: usize, announced: usize },
    /// A put or a get reaches beyond its segment, or names one that is not attached.
    #[error("an access from {from} is outside the segments")]
    OutsideSegment { from: PeId },
    /// A message is too long for this process's memory.
    #[error("no memory for a message of {bytes} bytes from {from}")]
    OutOfMemory { bytes: usize, from: PeId },
    /// One process of a job could not open its endpoints.
    #[error("{process}: {source}")]
    Opening { process: String, source: Box<Self> },
    /// No provider has the name that was asked for.
    #[error("there is no provider `{name}`; there are {}", known.join(", "))]
    UnknownProvider { name: String, known: Vec<&'static str> },
    /// A provider lacks a table that was asked for. `others` are the providers that have it.
    #[error("the provider `{provider}` has no table for {table}; {}", match others.join(", ") {
        names if names.is_empty() => "nor has any other".into(),
        names => format!("these have: {names}"),
    })]
    MissingTable { provider: &'static str, table: Box<str>, others: Box<[&'static str]> },
    /// A provider has failed a check of the conformance suite.
    #[error("`{provider}` fails {check}: {source}")]
    Conformance { provider: &'static str, check: String, source: Box<Self> },
    /// Any other failure, as [`Error::new`] and [`Error::other`] make it.
    #[error(transparent)]
    Other(AnyError),
}

impl Error {
    /// An error that shows as `cause`, and keeps only that text.
    pub fn new(cause: impl Display) -> Self {
        Self::other(cause.to_string())
    }

    /// An error that keeps `cause` itself, so that a caller can downcast it.
    pub fn other(cause: impl Into<AnyError>) -> Self {
        Self::Other(cause.into())
    }

    /// The failure of a system call, which shows as "cannot `action`: `source`".
    pub fn system(action: impl Into<String>, source: impl Into<io::Error>) -> Self {
        let source: io::Error = source.into();
        let limit = match source.raw_os_error() {
            Some(libc::EMFILE) => Limit::descriptors(),
            Some(libc::ENOMEM | libc::EAGAIN) => Limit::near_maps(),
            _ => None,
        };
        Self::System { action: action.into(), source }.at(limit)
    }

    /// Adds any limit that the process is at, to the error of a library that does not say.
    pub(crate) fn naming_limit(self) -> Self {
        self.at(Limit::near_descriptors().or_else(Limit::near_maps).or_else(Limit::near_dev_shm))
    }

    fn at(self, limit: Option<Limit>) -> Self {
        match limit {
            Some(limit) => Self::AtLimit { source: self.into(), limit },
            None => self,
        }
    }
}

/// The outcome of a provider's operation.
pub type Result<T> = std::result::Result<T, Error>;

/// Fails unless this process has room for `more` memory maps, which it needs to do `action`. Running out of them
/// would abort it, in the allocator or in a library, with no report.
pub fn require_maps(more: usize, action: impl Into<String>) -> Result<()> {
    let refuse = |limit| Error::Exhausted { action: action.into(), limit };
    Limit::short_of_maps(more).map(refuse).map_or(Ok(()), Err)
}

/// Why a job's processes could not be started, could not find each other, or did not stay until the end.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "the messages explain the variants")]
pub enum LaunchError {
    #[error("CHARMEUSE_LAUNCHER must be none, pmi or pmix, not `{0}`")]
    UnknownProtocol(String),
    #[error(
        "a launcher has started several copies of this program ({setting}), but offers neither PMI-1 nor \
         PMIx to join them. Under Slurm, use `srun --mpi=pmix` or `--mpi=pmi2`. To run separate jobs, set \
         CHARMEUSE_LAUNCHER=none."
    )]
    NoProtocol { setting: String },
    #[error(
        "a program can `run` only one job of several processes: the others start from `main` and would \
         join the first such job. `Job::start` and `Job::join` make any number."
    )]
    SecondJob,
    #[error("these processes have a runtime together already; drop it before they join another")]
    SecondRuntime,
    #[error("the bootstrap calls this process rank {rank} of {size}")]
    NotInGroup { rank: usize, size: usize },
    #[error("the bootstrap's all-gather has failed: {0}")]
    AllGather(#[source] AnyError),
    #[error("the bootstrap's all-gather has not put this process's bytes at its rank")]
    BadAllGather,
    #[error(
        "Charmeuse is in a shared library here, or in a static executable that is not position-independent, so it cannot start processes; use `Job::join`"
    )]
    NoWorkers,
    #[error(
        "a program with set-user-ID, set-group-ID or file capabilities cannot start processes; use `Job::join`"
    )]
    PrivilegedWorkers,
    #[error("PMI-1 needs a number in {0}")]
    MissingVariable(&'static str),
    #[error("PMI_FD is not an inherited socket")]
    StaleDescriptor,
    #[error("{me}: PMI-1's `{command}` failed: {source}")]
    Pmi { me: ProcessId, command: Box<str>, source: io::Error },
    #[error("PMIx_{function} failed: {source}")]
    Pmix { function: &'static str, source: io::Error },
    #[error("{me}: PMIx_Fence failed: {source}")]
    PmixFence { me: ProcessId, source: io::Error },
    #[error("the launcher calls this {me} of {processes}")]
    BadRank { me: ProcessId, processes: u32 },
    #[error("{0} gives no address")]
    NoAddress(ProcessId),
    #[error("the address of {0} can be looked up only while the PEs run")]
    LookUpOutsidePe(ProcessId),
    #[error("{me} cannot reach {parent}: {source}")]
    Connect { me: ProcessId, parent: ProcessId, source: io::Error },
    #[error(
        "{me} cannot reach {parent} over TCP: {source}\nThey share no loopback \
         interface. UCX_NET_DEVICES can name the interfaces to use."
    )]
    ConnectByTcp { me: ProcessId, parent: ProcessId, source: io::Error },
    #[error("{child} has not reached {me} (see `+timeout`)")]
    Timeout { me: ProcessId, child: ProcessId },
    #[error("{0}; each process starts from `main`, and must reach the same call of `run`")]
    LostAtStart(#[source] Box<Error>),
    /// Another process has failed to start, and has sent this report.
    #[error("{0}")]
    Reported(String),
    /// Another process has died. Only the process that started it knows its status.
    #[error("{process} ended before the job did{}", status.map_or(String::new(), |it| format!(" ({it})")))]
    ProcessLost { process: ProcessId, status: Option<ExitStatus> },
    #[error("the launcher ended before the job did")]
    LauncherLost,
    #[error("{process} died as the job ended ({status})")]
    DiedAtEnd { process: ProcessId, status: ExitStatus },
}

/// What another process, or a provider, has sent against the protocol.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "the messages explain the variants")]
pub enum ProtocolError {
    #[error(
        "{other} has another release of Charmeuse: its wire version is {theirs}, and that of {me} is {mine}"
    )]
    OtherRelease { me: ProcessId, mine: u32, other: ProcessId, theirs: u32 },
    #[error("{other} is out of step with {me}")]
    OutOfStep { me: ProcessId, other: ProcessId },
    #[error("{me} counts {expected} processes, but {answered} have answered")]
    ProcessCount { me: ProcessId, expected: u32, answered: usize },
    #[error("`{provider}` opened {endpoints} endpoints for {pes} PEs")]
    EndpointCount { provider: &'static str, endpoints: usize, pes: usize },
    #[error("{addresses} addresses came for {pes} PEs")]
    AddressCount { addresses: usize, pes: usize },

    #[error("a process sent an address of another provider's")]
    ForeignAddress,
    #[error("a key is not for this segment of this opening's {0}")]
    ForeignKey(PeId),
    #[error("a message came that no PE sends")]
    Malformed,
    #[error("{0} sent an unreadable bundle")]
    BadBundle(PeId),
    #[error("{0} sent unreadable credit")]
    BadCredit(PeId),
    #[error("a message came from {0}, of no job")]
    UnknownSender(PeId),
    #[error("the network brought a message from {0}, which sends through shared memory")]
    FalseSender(PeId),
    #[error("{0} made one offer twice")]
    RepeatedOffer(PeId),
    #[error("the provider returned a buffer that it was not given")]
    ForeignBuffer,
}
