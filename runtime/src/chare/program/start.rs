//! The start of a job.
//!
//! Only the main PE runs at first, in the main chares' constructors. Then the readonlies go down a tree to
//! each process's first PE, which holds all other frames back until it has them, and only then
//! releases its neighbours.

use std::sync::Arc;

use charmeuse_net::PeId;
use serde::{Deserialize, Serialize};

use super::registry::AnyMainChare;
use crate::chare::lifecycle::singletons::Singletons;
use crate::chare::object::traits::Args;
use crate::chare::ordering::creations::Creations;
use crate::chare::readonly::{EncodedReadonlies, Readonlies, ReadonlyError};
use crate::message::{ActiveMessage, Handlers, Messenger, encoded_by_serde};
use crate::protocol::creation::Frontier;
use crate::scheduler::{PeLocal, Scheduler, part};
use crate::world::{MAIN_PE, Reach, SpanningTree};

part! {
    /// The part of a PE that runs the main chares' constructors, or waits for them.
    pub(crate) struct Startup {
        uses(scheduler: Scheduler, messenger: Messenger, readonlies: Readonlies, creations: Creations, singletons: Singletons);
    }
}

/// What the main chares' constructors, or their hooks in a restart, have settled for the whole job.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct MainOutcome {
    readonlies: Arc<EncodedReadonlies>,
    /// The collections that each PE constructs before it delivers any message.
    pub(crate) first_creations: Frontier,
}

impl Startup {
    pub(crate) fn register(handlers: &mut Handlers) {
        handlers.add::<Start>();
    }

    /// Runs the main chares' constructors, and starts the other PEs.
    pub(crate) fn construct_main_chares(&self, all: &[AnyMainChare], args: &Args) {
        let construct = || {
            let all = all.iter().take_while(|_| !self.scheduler.has_ended());
            all.for_each(|main| (main.construct)(&self.singletons, args.clone()));
        };
        match self.run_as_main(construct) {
            Ok(outcome) => self.start(Some(outcome)),
            Err(cause) => self.scheduler.fail(cause),
        }
    }

    /// Runs `methods` on the main PE, where they may set readonlies.
    pub(crate) fn run_as_main(&self, methods: impl FnOnce()) -> Result<MainOutcome, ReadonlyError> {
        let set_running = |is_running| {
            self.readonlies.may_be_set.set(is_running);
            self.creations.is_main_running.set(is_running);
        };
        set_running(true);
        methods();
        set_running(false);
        let is_needed = self.scheduler.world.process_count() > 1 && !self.scheduler.has_ended();
        let readonlies =
            if is_needed { self.readonlies.encode()? } else { EncodedReadonlies::default() };
        Ok(MainOutcome {
            readonlies: readonlies.into(),
            first_creations: self.creations.frontier(),
        })
    }

    /// Starts the other PEs, from the main PE. In a restart there is no outcome yet, and each PE
    /// [adopts](Self::adopt) it later.
    pub(crate) fn start(&self, outcome: Option<MainOutcome>) {
        if !self.scheduler.has_ended() {
            let tree = SpanningTree::from_here(&self.scheduler.world, Reach::Processes);
            Start { tree, outcome }.handle(self);
        }
    }

    /// Takes over what the main chares have settled. No PE may run the program's code until the first PE of
    /// its process has done so.
    pub(crate) fn adopt(&self, outcome: &MainOutcome) -> Result<(), ReadonlyError> {
        let (me, first_pe) = (self.scheduler.me(), self.scheduler.world.first_local_pe());
        self.readonlies.clear_cache();
        if me != MAIN_PE && me == first_pe {
            self.readonlies.decode(&outcome.readonlies)?;
        }
        self.creations.open_after(&outcome.first_creations);
        Ok(())
    }
}

/// Starts a process.
#[derive(Serialize, Deserialize)]
struct Start {
    tree: SpanningTree,
    outcome: Option<MainOutcome>,
}

impl ActiveMessage for Start {
    type Handler = Startup;
    // The frames before it are not dequeued until it has come.
    const IS_PACED: bool = false;
    const IS_START: bool = true;

    fn handle(self, startup: &Startup) {
        let Startup { scheduler, messenger, .. } = startup;
        let children = self.tree.neighbours(&scheduler.world).unwrap_or_default().remote_children;
        children.into_iter().for_each(|child| messenger.transmit(child, &self, None));
        if let Some(outcome) = self.outcome {
            if let Err(cause) = startup.adopt(&outcome) {
                return scheduler.fail(cause);
            }
            for neighbour in scheduler.world.local_pes().skip(1).map(PeId) {
                let first_creations = outcome.first_creations.clone();
                let open = Creations::task(move |it| it.open_after(&first_creations));
                scheduler.run_next_on(neighbour, open);
            }
        }
        messenger.release_frames();
        scheduler.process().start();
    }

    encoded_by_serde!();
}
