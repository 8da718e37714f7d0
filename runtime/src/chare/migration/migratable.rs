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
/// Derive serde's two traits, and write `impl Migratable for Tile {}`. Other chares need no serde.
/// The hooks run as entries do.
///
/// # Example
///
/// ```
/// use charmeuse::{Job, MigrateError, prelude::*};
///
/// #[derive(serde::Serialize, serde::Deserialize)]
/// struct Nomad {
///     visited: Vec<usize>,
/// }
///
/// impl Migratable for Nomad {
///     fn arrived(&mut self, cx: &Cx<Self>) {
///         self.visited.push(cx.pe());
///     }
/// }
///
/// #[chare(array)]
/// impl Nomad {
///     #[entry]
///     fn new(cx: &Cx<Self>) -> Self {
///         Nomad { visited: vec![cx.pe()] }
///     }
///
///     #[entry]
///     fn go_to(&mut self, cx: &Cx<Self>, pe: usize) -> Result<(), MigrateError> {
///         cx.migrate_to(pe)
///     }
/// #     #[entry]
/// #     fn visited(&self, _cx: &Cx<Self>) -> Vec<usize> { self.visited.clone() }
/// }
///
/// let visited = Job::new().pes(3).call::<Nomad, _>(async |cx| {
///     let nomad = NomadProxy::create(1).at(0);
///     nomad.go_to(2);
///     cx.quiescence().await;
///     nomad.visited().await
/// });
/// assert_eq!(visited.unwrap(), [0, 2]);
/// ```
///
/// # What goes along
///
/// | in an element that moves | what happens |
/// |---|---|
/// | SDAG in the middle of a loop, and messages that wait for a `when` | they move, and the SDAG resumes where it was |
/// | posts and matches on the element's own tags | they move, and a [`Posted`](crate::Posted) in its state can still cancel a post |
/// | timers that it has set | they move, and a [`Timer`](crate::Timer) in its state can still cancel one |
/// | a [`Channel`](crate::Channel) or a communicator in its state, and its messages as a [rank](crate::ranks) | they move, and messages that are on their way follow |
/// | a `Field` | its fresh elements move |
/// | posted parts of its own [`Region`](crate::Region) | they move, and are parts of that region again |
/// | a transfer that has met its post | it finishes before the move |
/// | a buffer that it has sent | the runtime keeps it until it is received, and its callback follows the element |
///
/// [`MigrateError`] lists what keeps an element from moving.
///
/// # What is copied
///
/// The chare is serialised for every move, even within a process. Long [`Buffer`](crate::Buffer)s
/// and regions are not copied for that: their memory changes hands, or goes to another process as a
/// posted transfer does.
///
/// A `Vec` is copied. So are posted parts of a region, and a whole region while a part of it is
/// being sent. Whatever is behind an `Arc` or an `Rc` is copied too, since others may share it. If
/// a hand-written `Serialize` hides such a pointer to a struct of buffers that others do share, the
/// move ends the job.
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

    /// Runs when the chare has been read from a checkpoint, or from a
    /// [resilient](crate::Job::resilient) job's cut after a loss or a resize. It runs before the
    /// chare's entries, and no constructor runs.
    ///
    /// No hook runs until the whole checkpoint has been read. Then a main chare's hook runs first,
    /// and may set readonlies. A branch's hook runs before any element's.
    ///
    /// [`Restart`] says where the chares go if the number of PEs has changed.
    #[doc(alias = "ckJustRestored")]
    fn restarted(&mut self, cx: &Cx<Self>, restart: &Restart) {}

    /// Gives a branch of a group or nodegroup another one, for which a restart on fewer PEs or
    /// processes has no place. By default that is dropped. Either way its timers come to this branch.
    fn absorb(&mut self, other: Self) {}
}

/// What [`Migratable::restarted`] is told.
///
/// # Restarting on another number of PEs
///
/// | chare | on as many PEs | on more | on fewer |
/// |---|---|---|---|
/// | an array's element | stays where it was | goes to its home | goes to its home |
/// | a branch of a group or nodegroup | stays where it was | the new branches are copies of old ones | a remaining branch [absorbs](Migratable::absorb) each that has no place |
///
/// A copied branch has no timers. A proxy, a section or a callback for a branch that no longer
/// exists fails the job when it is used.
///
/// # When a restart is refused
///
/// A checkpoint is refused before any hook runs if it is truncated or corrupt, lacks a file, comes
/// from another program or from a host of another byte order, or has a newer format. The report
/// names the file and the cause.
///
/// It is also refused if branches would have to be absorbed or copied, and a message waits in one
/// of those, or they were in the middle of a reduction. A [checkpoint of a running
/// job](Cx::checkpoint_now) avoids such moments if it can.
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
///
/// # What pins an element
///
/// [`Cx::migrate_to`] returns [`Pinned`](Self::Pinned), which names the cause, if the element:
///
/// - has an async or `[whenidle]` entry that has not ended;
/// - has a receive of a rank or a channel that has yet to complete, or a rank's long send that
///   something waits for;
/// - has a channel that is for a device, or that has yet to be connected;
/// - has a message that waits on a [`Tag::pe`](crate::Tag::pe) or a
///   [`Tag::node`](crate::Tag::node);
/// - has called [`Cx::at_sync`] and not been resumed, or is in its `leaving` or `arrived` hook;
/// - is bound to an element that is pinned, or is not [`Migratable`].
///
/// # What shows only during the move
///
/// Other obstacles are found only when the element is packed, after `migrate_to` has returned. The
/// job then ends with a report, unless a balancer asked for the move, which leaves the element
/// where it is. This happens if:
///
/// - a region or field of the element has lent a buffer that is kept outside the element;
/// - it has a buffer from another chare's region, or from a region that comes later in its struct;
/// - it has a channel or a communicator that is not serialised with it;
/// - it has a buffer on a device;
/// - its `Serialize` fails, in which case the report has that error's text.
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
