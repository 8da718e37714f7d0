//! Telling from the environment what has started this process.

use super::inherited::is_inherited_socket;
use super::{rank_marker, spawn};
use crate::error::{LaunchError, Result};

/// The variable with which a user chooses the protocol, whatever the other variables say.
const CHOICE: &str = "CHARMEUSE_LAUNCHER";

/// Variables in which launchers say how many copies they have started. Slurm's `SLURM_NTASKS` is not
/// one: a batch script has it too, and runs only once.
const COUNTS: [&str; 7] = [
    "PMI_SIZE",
    "OMPI_COMM_WORLD_SIZE",
    "SLURM_STEP_NUM_TASKS",
    "MV2_COMM_WORLD_SIZE",
    "JSM_NAMESPACE_SIZE",
    "FLUX_JOB_SIZE",
    "MPI_LOCALNRANKS",
];
/// Variables in which those that give no count say which copy this is.
const RANKS: [&str; 3] = ["PALS_RANKID", "ALPS_APP_PE", "PMI_ID"];

/// A protocol by which a launcher lets its processes find each other.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Protocol {
    /// PMI-1, on an inherited socket.
    Pmi,
    /// PMIx, through `libpmix`.
    Pmix,
}

/// How to talk to the launcher that has started this process among others, if one has.
pub fn protocol() -> Result<Option<Protocol>> {
    if spawn::is_spawned() || is_nested() {
        return Ok(None);
    }
    ENVIRONMENT.protocol(is_inherited_socket)
}

/// Whether the launcher's variables belong to a job that this process or an ancestor has joined
/// already. A job that starts now is then a job of its own.
fn is_nested() -> bool {
    // PMI-1 has no name for a job, so another launcher may well give its process the same variables.
    // It gives a socket too, whereas a process that has joined passes on none.
    !ENVIRONMENT.number("PMI_FD").is_some_and(is_inherited_socket) && rank_marker::exists()
}

/// The variable and value that show this process to be one of several copies that a launcher has
/// started, unless the user wants each copy to be a job.
pub fn copies() -> Option<String> {
    ENVIRONMENT
        .copies()
        .filter(|_| ENVIRONMENT.0(CHOICE).as_deref() != Some("none") && !is_nested())
}

/// A way to read environment variables, which the tests replace.
struct Environment<'a>(&'a dyn Fn(&str) -> Option<String>);

/// This process's own variables.
const ENVIRONMENT: Environment<'_> = Environment(&|name| std::env::var(name).ok());

impl Environment<'_> {
    fn number(&self, name: &str) -> Option<i32> {
        self.0(name)?.parse().ok()
    }

    /// The innermost launcher's count, as those further out may leave theirs behind.
    fn count(&self) -> Option<(&'static str, i32)> {
        COUNTS.into_iter().find_map(|name| Some((name, self.number(name)?)))
    }

    fn copies(&self) -> Option<String> {
        let rank = RANKS.into_iter().find_map(|name| Some((name, self.number(name)?)));
        let (name, number) =
            self.count().filter(|&(_, count)| count > 1).or(rank.filter(|&(_, rank)| rank > 0))?;
        Some(format!("{name}={number}"))
    }

    fn protocol(&self, is_socket: impl Fn(i32) -> bool) -> Result<Option<Protocol>> {
        match self.0(CHOICE).as_deref() {
            Some("none") => return Ok(None),
            Some("pmi") => return Ok(Some(Protocol::Pmi)),
            Some("pmix") => return Ok(Some(Protocol::Pmix)),
            None | Some("") => {}
            Some(other) => return Err(LaunchError::UnknownProtocol(other.into()).into()),
        }
        if self.copies().is_none() && self.count().is_some() {
            Ok(None)
        } else if self.number("PMI_FD").is_some_and(is_socket) {
            Ok(Some(Protocol::Pmi))
        } else if self.0("PMIX_RANK").is_some() {
            Ok(Some(Protocol::Pmix))
        } else if let Some(setting) = self.copies() {
            Err(LaunchError::NoProtocol { setting }.into())
        } else {
            Ok(None)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Protocol::*;
    use super::*;

    /// Descriptor 7 is the only socket.
    fn detect(settings: &str) -> std::result::Result<Option<Protocol>, String> {
        let find = |name: &str| {
            let pairs = settings.split(' ').filter_map(|setting| setting.split_once('='));
            pairs.into_iter().find(|pair| pair.0 == name).map(|pair| pair.1.to_owned())
        };
        Environment(&find).protocol(|fd| fd == 7).map_err(|error| error.to_string())
    }

    #[test]
    fn the_innermost_launcher_is_found() {
        assert_eq!(detect("SLURM_NTASKS=4 SLURM_PROCID=0"), Ok(None));
        assert_eq!(detect("PMI_FD=7 PMI_SIZE=2 PMIX_RANK=0 SLURM_STEP_NUM_TASKS=1"), Ok(Some(Pmi)));
        assert_eq!(detect("PMI_FD=8 PMIX_RANK=1 OMPI_COMM_WORLD_SIZE=2"), Ok(Some(Pmix)));
        assert_eq!(detect("PMIX_RANK=0"), Ok(Some(Pmix)));
        assert_eq!(detect("PMIX_RANK=0 OMPI_COMM_WORLD_SIZE=1 SLURM_STEP_NUM_TASKS=4"), Ok(None));
    }

    #[test]
    fn copies_that_cannot_be_joined_are_refused_unless_wanted() {
        for setting in ["SLURM_STEP_NUM_TASKS=4", "PMI_SIZE=2", "PALS_RANKID=1"] {
            assert!(detect(setting).unwrap_err().contains(setting));
            assert_eq!(detect(&format!("{setting} CHARMEUSE_LAUNCHER=none")), Ok(None));
        }
        assert!(detect("CHARMEUSE_LAUNCHER=srun").unwrap_err().contains("not `srun`"));
    }
}
