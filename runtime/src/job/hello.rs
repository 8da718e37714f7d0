//! [`Hello`]: what each process tells process 0 of itself, and the check that all run one program with the same flags.

use std::fmt;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::net::IpAddr;
use std::num::NonZeroU32;

use charmeuse_memory::device::Backend;
use charmeuse_net::launch::HostIdentity;
use charmeuse_net::{Error, ProcessId, Result};
use serde::{Deserialize, Serialize};

use super::Job;
use super::cores::{self, Core};

use super::size::JobSize;
use crate::chare::program::registry::Registry;

/// The variables by which a launcher gives each process some of its host's GPUs.
const VISIBLE_DEVICES: [&str; 3] =
    ["CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "ZE_AFFINITY_MASK"];

/// What one process tells process 0 of itself.
#[derive(Serialize, Deserialize)]
pub(super) struct Hello {
    program: Program,
    flags: AgreedFlags,
    pub(super) host: HostIdentity,
    pub(super) addresses: Vec<IpAddr>,
    pub(super) mask: Vec<Core>,
    /// How many cores the process can use. Under a quota that is fewer than its mask has.
    pub(super) cores: u32,
    /// The values of [`VISIBLE_DEVICES`]. A host's processes with the same ones share their GPUs out.
    pub(super) visible_devices: [Option<String>; 3],
    pub(super) has_gpu: bool,
}

/// What one process runs.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Program {
    main_module: String,
    executable: String,
    fingerprint: u64,
}

/// A number that is equal for the builds that can run one job.
pub(super) fn fingerprint(registry: &Registry) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(registry)
}

impl Program {
    fn this(registry: &Registry) -> Self {
        Self {
            main_module: registry.main_module.into(),
            executable: std::env::args_os().next().unwrap_or_default().to_string_lossy().into(),
            fingerprint: fingerprint(registry),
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
    provider: Option<String>,
    /// Processes on a built-in provider trust each other's frames with their memory, so a program's own provider must
    /// not pass for one by its name.
    has_own_provider: bool,
    endpoints: Option<NonZeroU32>,
    shows_info: bool,
    timeline: bool,
    statistics: bool,
    is_resilient: bool,
}

impl fmt::Display for AgreedFlags {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let switches = [
            (self.shows_info, "+info "),
            (self.timeline, "+trace "),
            (self.statistics, "+stats "),
            (self.is_resilient, "+resilient "),
        ];
        let mut flags = self.size.to_string();
        flags.extend(self.provider.iter().map(|name| format!("+provider {name} ")));
        flags.extend(self.endpoints.map(|count| format!("+endpoints {count} ")));
        flags.extend(switches.into_iter().filter(|it| it.0).map(|it| it.1));
        let remark =
            if self.has_own_provider { " with a provider of its own by that name" } else { "" };
        match flags.trim_end() {
            "" => write!(f, "no such flags"),
            flags => write!(f, "`{flags}`{remark}"),
        }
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
    pub(super) fn new(job: &Job, has_own_provider: bool, registry: &Registry) -> Self {
        Self::running(Program::this(registry), job, has_own_provider)
    }

    fn running(program: Program, job: &Job, has_own_provider: bool) -> Self {
        let flags = AgreedFlags {
            size: job.size,
            provider: job.provider.clone(),
            has_own_provider,
            endpoints: job.endpoints,
            shows_info: job.shows_info,
            timeline: job.trace.is_some(),
            statistics: job.shows_statistics,
            is_resilient: job.is_resilient,
        };
        Self {
            program,
            flags,
            host: HostIdentity::this(),
            addresses: HostIdentity::addresses(),
            mask: cores::mask(),
            cores: cores::available(),
            visible_devices: VISIBLE_DEVICES.map(|name| std::env::var(name).ok()),
            has_gpu: may_use_gpu(job),
        }
    }

    /// How reports name the process of this hello, as in `process 3 on node17`.
    pub(super) fn name(&self, process: ProcessId) -> String {
        format!("{process} on {}", self.host.name)
    }

    /// Fails unless all processes run the same program in the same way.
    pub(super) fn check_agreement(all: &[Self]) -> Result<()> {
        let first = &all[0];
        let is_same_build = |it: &Self| it.program.fingerprint == first.program.fingerprint;
        let mut numbered = (0..).map(ProcessId).zip(all);
        let Some((odd, theirs)) =
            numbered.find(|(_, it)| !is_same_build(it) || it.flags != first.flags)
        else {
            return Ok(());
        };
        let process = theirs.name(odd);
        Err(Error::other(match is_same_build(theirs) {
            true => Disagreement::Flags {
                process,
                theirs: theirs.flags.clone(),
                first: first.flags.clone(),
            },
            false => {
                Disagreement::of_programs(process, theirs.program.clone(), first.program.clone())
            }
        }))
    }
}

/// Whether the job may come to have buffers on an NVIDIA GPU, whose memory a network can move itself. This looks for
/// the driver's device file, since asking the driver takes a good part of a second.
fn may_use_gpu(job: &Job) -> bool {
    cfg!(feature = "cuda")
        && matches!(job.backend, None | Some(Backend::Cuda))
        && std::fs::exists("/dev/nvidiactl").unwrap_or(false)
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Hello {
        /// This process's hello, with default flags.
        pub(in crate::job) fn of_no_program() -> Self {
            let (main_module, executable, fingerprint) = Default::default();
            Self::running(Program { main_module, executable, fingerprint }, &Job::new(), false)
        }
    }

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
