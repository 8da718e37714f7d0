//! [`Migratable`]: the chares that can move or be saved.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::chare::entry::table::Entries;
use crate::chare::object::cx::Cx;
use crate::chare::object::traits::{Args, Chare};
use crate::encoding::type_hash::TypeHash;
use crate::scheduler::PeLocal;

/// A chare that can be serialised. An array's element can then [move](Cx::migrate_to) or be
/// [balanced](crate::balance), and any chare can be in a [checkpoint](Cx::checkpoint).
///
/// Derive serde's two traits, and write `impl Migratable for Tile {}`. The chare is serialised for
/// every move, even within a process, but long [`Buffer`](crate::Buffer)s and
/// [`Region`](crate::Region)s are not copied for that. The hooks run as entries do.
///
/// A buffer or region behind an `Arc` or an `Rc` is copied, as others may share it. If a hand-written
/// `Serialize` hides such a pointer to a struct of buffers that others do share, the move ends the job.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot move or be saved",
    note = "add `#[derive(serde::Serialize, serde::Deserialize)]` to it, and write `impl Migratable for {Self} {{}}`"
)]
#[doc(alias = "CkMigratable", alias = "pup")]
#[expect(unused_variables, reason = "the names are for the docs")]
pub trait Migratable: Chare + Serialize + DeserializeOwned {
    /// Whether a step of the balancer waits for each of these elements to call [`Cx::at_sync`].
    #[doc(alias = "usesAtSync")]
    const USES_AT_SYNC: bool = false;

    /// Where the element is in the space that is simulated, for balancers such as [`Curve`](crate::balance::Curve).
    /// By default the first three numbers of its index serve, if that is a grid's.
    fn coordinates(&self) -> Option<[f64; 3]> {
        None
    }

    /// Runs before it moves.
    #[doc(alias = "ckAboutToMigrate")]
    fn leaving(&mut self, cx: &Cx<Self>) {}

    /// Runs after each [`leaving`](Self::leaving), before any entry. That is on the old PE if the
    /// balancer's move has proved impossible.
    #[doc(alias = "ckJustMigrated")]
    fn arrived(&mut self, cx: &Cx<Self>) {}

    /// Runs when the step that it has [asked for](Cx::at_sync) is over.
    ///
    /// By default it sends the element its own entry `ResumeFromSync()`, if the `.ci` file declares one. A hook of
    /// your own replaces that, and so has to send or signal the entry itself.
    #[doc(alias = "ResumeFromSync")]
    fn resume_from_sync(&mut self, cx: &Cx<Self>) {
        let send = Entries::with(|it| it.resume_senders.get(&TypeHash::of::<Self>()).copied());
        send.inspect(|send| send(cx.address()));
    }

    /// Runs when it has been read from a checkpoint, or from a [resilient](crate::Job::resilient) job's cut after a loss
    /// or a resize, before its entries. No hook runs until all of the
    /// checkpoint has been read. Then a main chare's runs first and may set readonlies, and a branch's
    /// runs before any element's.
    #[doc(alias = "ckJustRestored")]
    fn restarted(&mut self, cx: &Cx<Self>, restart: &Restart) {}

    /// Gives a branch of a group or nodegroup another one, for which a restart on fewer PEs or
    /// processes has no place. By default that is dropped. Either way its timers come to this branch.
    fn absorb(&mut self, other: Self) {}
}

/// What [`Migratable::restarted`] is told.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Restart {
    /// Why the job has restarted.
    pub cause: RestartCause,
    /// The new command line's arguments.
    pub args: Args,
    /// How many PEs the job had that was saved.
    pub old_pe_count: usize,
    /// How many processes that job had.
    pub old_process_count: usize,
}

/// Why a job has [restarted](Migratable::restarted).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum RestartCause {
    /// It was started with a checkpoint to go on from.
    Checkpoint,
    /// It has lost a process, and has gone back to an earlier state. What it has done since is done again.
    Loss,
    /// It was [resized](Cx::resize), and goes on from where it was.
    Resize,
}

/// Why an element cannot move now.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "the messages explain the fields")]
pub enum MigrateError {
    /// There is no such PE.
    #[error("there is no PE {pe}: the job has {count}")]
    #[non_exhaustive]
    BadPe { pe: i128, count: usize },
    /// Something ties it, or an element that it is bound to, to its PE.
    #[error("{chare} cannot move: {cause}")]
    #[non_exhaustive]
    Pinned { chare: String, cause: &'static str },
}
