//! The first exchange between a job's processes. Each sends a [`Hello`] to all, and so all can work out the
//! same topology, and tell whether they run the same program with the same flags.

use std::fmt;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::time::{Duration, Instant, SystemTime};

use charmeuse_net::launch::{HostIdentity, ProcessTree};
use charmeuse_net::{
    Error, Exchange, KeySigner, OpenRequest, PeId, ProcessId, Provider, Result, Topology,
    TransportTables, random,
};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::Job;
use super::config::DEFAULT_PROVIDER;
use super::cores::{self, Core};
use super::error::UsageError;
use super::size::{JobSize, MOST_PES};
use crate::chare::program::registry::Registry;
use crate::scheduler::Threading;

/// What one process tells the others of itself.
#[derive(Serialize, Deserialize)]
struct Hello {
    program: Program,
    /// A random number for the job. For this, `secret` and `began`, the job takes the values of process 0.
    job: u32,
    secret: u128,
    began: SystemTime,
    flags: AgreedFlags,
    host: HostIdentity,
    mask: Vec<Core>,
    /// How many cores the process can use. Under a quota that is fewer than its mask has.
    cores: u32,
}

/// What one process runs.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Program {
    main_module: String,
    executable: String,
    /// Equal for the builds that can run one job.
    fingerprint: u64,
}

impl Program {
    fn this(registry: &Registry) -> Self {
        Self {
            main_module: registry.main_module.into(),
            executable: std::env::args_os().next().unwrap_or_default().to_string_lossy().into(),
            fingerprint: BuildHasherDefault::<DefaultHasher>::new().hash_one(registry),
        }
    }
}

impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}` ({})", self.main_module, self.executable)
    }
}

/// The settings on which all processes must agree.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct AgreedFlags {
    size: JobSize,
    provider: String,
    /// Processes on the built-in `ucx` trust each other's frames with their memory, so a program's own
    /// provider of that name must not pass for it.
    is_built_in_ucx: bool,
    shows_info: bool,
    timeline: bool,
    statistics: bool,
}

impl fmt::Display for AgreedFlags {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let switches =
            [(self.shows_info, " +info"), (self.timeline, " +trace"), (self.statistics, " +stats")];
        let switches = String::from_iter(switches.into_iter().filter(|it| it.0).map(|it| it.1));
        let is_namesake = self.provider == DEFAULT_PROVIDER && !self.is_built_in_ucx;
        let remark = if is_namesake { " with a provider of its own by that name" } else { "" };
        write!(f, "`{}+provider {}{switches}`{remark}", self.size, self.provider)
    }
}

/// How one process differs from process 0.
#[derive(Debug, thiserror::Error)]
enum Disagreement {
    #[error("{process} runs the program {theirs}, and process 0 runs {first}")]
    Program { process: String, theirs: Program, first: Program },
    #[error(
        "{process} runs build {:016x} of {theirs}, and process 0 runs build {:016x} of {first}",
        theirs.fingerprint,
        first.fingerprint
    )]
    Build { process: String, theirs: Program, first: Program },
    #[error("{process} has {theirs}, and process 0 has {first}")]
    Flags { process: String, theirs: AgreedFlags, first: AgreedFlags },
}

impl Disagreement {
    fn of_programs(process: String, theirs: Program, first: Program) -> Self {
        if theirs.main_module == first.main_module {
            Self::Build { process, theirs, first }
        } else {
            Self::Program { process, theirs, first }
        }
    }
}

impl Hello {
    /// The process's machine and affinity mask. Processes for which this is equal share their cores.
    fn core_set(&self) -> (u64, &[Core]) {
        (self.host.machine, &self.mask)
    }
}

/// The hellos of all processes, and the topology that follows from them.
pub(super) struct Handshake {
    pub(super) topology: Topology,
    me: ProcessId,
    hellos: Vec<Hello>,
}

impl Handshake {
    /// Exchanges hellos. This fails, in every process, unless all run the same program in the same way.
    pub(super) fn exchange(
        job: &Job,
        provider: &dyn Provider,
        registry: &Registry,
        peers: &mut ProcessTree,
    ) -> Result<Self> {
        let flags = AgreedFlags {
            size: job.size,
            provider: job.provider_name().into(),
            is_built_in_ucx: TransportTables::is_built_in_ucx(provider),
            shows_info: job.shows_info,
            timeline: job.trace.is_some(),
            statistics: job.shows_statistics,
        };
        let hellos = peers.all_gather(&Hello {
            program: Program::this(registry),
            job: random()?,
            secret: random()?,
            began: SystemTime::now(),
            flags,
            host: HostIdentity::this(),
            mask: cores::mask(),
            cores: cores::available(),
        })?;
        let topology = Topology { processes: peers.processes(), per_process: 0 };
        let handshake = Self { topology, me: peers.me(), hellos };
        handshake.check_agreement()?;
        Ok(Self { topology: handshake.resolve(job.size).map_err(Error::other)?, ..handshake })
    }

    fn check_agreement(&self) -> Result<()> {
        let first = &self.hellos[0];
        let differs = |it: &Hello| {
            it.program.fingerprint != first.program.fingerprint || it.flags != first.flags
        };
        let Some(odd) = self.those(differs).next() else { return Ok(()) };
        let (process, theirs) = (self.name_of(odd), &self.hellos[odd.0 as usize]);
        if theirs.program.fingerprint == first.program.fingerprint {
            let (theirs, first) = (theirs.flags.clone(), first.flags.clone());
            return Err(Error::other(Disagreement::Flags { process, theirs, first }));
        }
        Err(Error::other(Disagreement::of_programs(
            process,
            theirs.program.clone(),
            first.program.clone(),
        )))
    }

    /// Works out the topology. By default, each process has as many PEs as the smallest share of cores allows.
    fn resolve(&self, size: JobSize) -> std::result::Result<Topology, UsageError> {
        let processes = self.hellos.len();
        if let Some(asked) = size.processes.filter(|&asked| asked != processes) {
            return Err(UsageError::NotAsLaunched { asked, started: processes });
        }
        let mut sharers = FxHashMap::<_, u32>::default();
        self.hellos.iter().for_each(|hello| *sharers.entry(hello.core_set()).or_default() += 1);
        let share = self.hellos.iter().map(|hello| hello.cores / sharers[&hello.core_set()]).min();
        let cores = share.unwrap_or(1).saturating_mul(processes as u32);
        JobSize { processes: Some(processes), ..size }.resolve(cores, MOST_PES)
    }

    fn mine(&self) -> &Hello {
        &self.hellos[self.me.0 as usize]
    }

    /// The processes whose hellos pass `test`.
    fn those(&self, test: impl Fn(&Hello) -> bool) -> impl Iterator<Item = ProcessId> {
        (0..).map(ProcessId).zip(&self.hellos).filter(move |it| test(it.1)).map(|it| it.0)
    }

    fn sharers(&self) -> impl Iterator<Item = ProcessId> {
        self.those(|hello| hello.core_set() == self.mine().core_set())
    }

    pub(super) fn job(&self) -> u32 {
        self.hellos[0].job
    }

    /// The present instant, and its distance from the start of process 0 by the wall clocks, which hosts keep
    /// close. That puts the traces of all processes on one time axis.
    pub(super) fn epoch(&self) -> (Instant, Duration) {
        let read = |_| (Instant::now(), SystemTime::now(), Instant::now());
        // The tightest of several readings counts, since the thread may lose its core in the middle of one.
        let closest = (0..5).map(read).min_by_key(|&(before, _, after)| after - before);
        let (_, wall, instant) = closest.expect("there are five");
        (instant, wall.duration_since(self.hellos[0].began).unwrap_or_default())
    }

    pub(super) fn key_signer(&self) -> KeySigner {
        KeySigner(self.hellos[0].secret)
    }

    /// How reports name a process, as in `process 3 on node17`.
    pub(super) fn name_of(&self, process: ProcessId) -> String {
        format!("{process} on {}", self.hellos[process.0 as usize].host.name)
    }

    /// What a provider needs to know in order to open this process's endpoints.
    pub(super) fn open_request<'a>(&self, exchange: Exchange<'a>) -> OpenRequest<'a> {
        let (host, hosts) = (&self.mine().host, self.hellos.iter().map(|hello| &hello.host));
        let hosted = self.those(|hello| hello.host.machine == host.machine);
        OpenRequest {
            pes: self.topology.pes_of(self.me),
            pe_count: self.topology.pes(),
            on_this_host: hosted.flat_map(|it| self.topology.pes_of(it)).map(PeId).collect(),
            loopback_suffices: hosts.clone().all(|other| other.network == host.network),
            shared_memory: host.shared_memory_use(hosts),
            exchange,
        }
    }

    pub(super) fn threading(&self) -> Threading {
        let pes = self.sharers().count() as u32 * self.topology.per_process;
        if pes > self.mine().cores { Threading::Oversubscribed } else { Threading::Dedicated }
    }

    /// A core for each PE of this process.
    pub(super) fn pins(&self) -> Vec<Core> {
        let earlier = self.sharers().take_while(|&process| process != self.me).count();
        let each = self.topology.per_process as usize;
        let order = cores::in_pinning_order(&self.mine().mask);
        order.into_iter().cycle().skip(earlier * each).take(each).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_builds_of_one_program_are_told_from_two_programs() {
        let program = |name: &str, fingerprint| Program {
            main_module: name.into(),
            executable: format!("bin/{fingerprint}"),
            fingerprint,
        };
        let report = |name| {
            Disagreement::of_programs("process 1".into(), program(name, 2), program("md", 1))
                .to_string()
        };
        assert_eq!(
            report("fib"),
            "process 1 runs the program `fib` (bin/2), and process 0 runs `md` (bin/1)"
        );
        assert_eq!(
            report("md"),
            "process 1 runs build 0000000000000002 of `md` (bin/2), and process 0 runs build 0000000000000001 of `md` (bin/1)"
        );
    }
}
