//! The main chare, which starts each round and compares what happens with the model.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use charmeuse::prelude::*;
use serde::{Deserialize, Serialize};

use crate::actors::{Arrays, Errand, run_fixed};
use crate::generate::{self, Round, Setting};
use crate::model::{Expected, Model};
use crate::random_ci::*;
use crate::script::{Actor, Element, Event, Mark, Script};

const ROUNDS: u64 = 8;
/// The period of the timer that runs through some programs.
const TICK: Duration = Duration::from_micros(150);
/// That timer stops after so many ticks, so that a stalled job is found to be.
const MOST_TICKS: u32 = 3000;

/// The exit status of a job that has written a checkpoint, and is to be restarted from it.
pub const RESTART: u8 = 7;

/// What a round does about a checkpoint.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
enum Saving {
    No,
    AndGoingOn,
    AndExiting,
}

#[derive(Serialize, Deserialize)]
pub struct Main {
    seed: u64,
    folder: PathBuf,
    rounds_begun: u64,
    saving: Saving,
    ticks: u32,
    model: Model,
    expected: Expected,
    on_results: BTreeMap<Mark, Script>,
    arrays: Arrays,
}

impl Migratable for Main {}

impl Main {
    fn note(&mut self, cx: &Cx<Self>, event: &Event) {
        if self.expected.required.remove(event) {
            self.go_on(cx);
        } else {
            assert!(self.expected.allowed.remove(event), "the model does not allow {event:?}");
        }
    }

    /// Starts the next round, if this one is over.
    fn go_on(&mut self, cx: &Cx<Self>) {
        if !self.expected.required.is_empty() || self.saving != Saving::No {
            return;
        }
        if self.rounds_begun == ROUNDS {
            return cx.on_quiescence(cx.proxy().callbacks().quiet());
        }
        self.rounds_begun += 1;
        let mut rng = fastrand::Rng::with_seed(self.seed * ROUNDS + self.rounds_begun);
        self.saving = match rng.u8(..12) {
            0 => Saving::AndGoingOn,
            1 => Saving::AndExiting,
            _ => Saving::No,
        };
        let (has_checkpoint, is_last) = (self.saving != Saving::No, self.rounds_begun == ROUNDS);
        let setting = Setting { pes: cx.pe_count(), has_checkpoint, is_last };
        let Round { start, on_results } =
            generate::round(rng, setting, &mut self.model, &mut self.expected);
        if std::env::var_os("CHARMEUSE_TEST_SCRIPTS").is_some() {
            println!("round {}: {start:#?}\n{on_results:#?}", self.rounds_begun);
        }
        self.on_results = on_results;
        run_fixed(cx, Actor::Main, (start, self.arrays.clone()));
        if has_checkpoint {
            self.model.quiesce();
            cx.checkpoint(&self.folder, cx.proxy().callbacks().saved());
        }
    }
}

impl MainEntries for Main {
    #[entry]
    fn new(cx: &Cx<Self>, args: Args) -> Self {
        MAIN_PROXY.set(cx.proxy());
        BRANCHES.set(BranchProxy::create());
        let seed: u64 = args[0].parse().unwrap();
        if seed.is_multiple_of(7) {
            cx.proxy().tick();
        }
        let (model, expected, on_results, arrays) = Default::default();
        let (folder, saving) = (args[1].clone().into(), Saving::No);
        let mut main = Self {
            seed,
            folder,
            rounds_begun: 0,
            saving,
            ticks: 0,
            model,
            expected,
            on_results,
            arrays,
        };
        main.go_on(cx);
        main
    }

    #[entry]
    fn call(&mut self, cx: &Cx<Self>, errand: Errand) {
        run_fixed(cx, Actor::Main, errand);
    }

    #[entry]
    fn ran(&mut self, cx: &Cx<Self>, script: Mark, arrays: Arrays) {
        self.arrays.extend(arrays);
        self.note(cx, &Event::Ran(script));
    }

    #[entry]
    fn heard(&mut self, cx: &Cx<Self>, broadcast: Mark, element: Element) {
        self.note(cx, &Event::Heard(broadcast, element));
    }

    #[entry]
    fn reduced(&mut self, cx: &Cx<Self>, mut contributors: Vec<Element>) {
        assert!(contributors.is_sorted_by_key(|it| it.index), "{contributors:?} are out of order");
        contributors.sort();
        let reduction = Mark(cx.refnum().unwrap() as u32);
        self.note(cx, &Event::Reduced(reduction, contributors));
        let script = self.on_results.remove(&reduction).expect("each result has a script");
        run_fixed(cx, Actor::Main, (script, self.arrays.clone()));
    }

    #[entry]
    fn saved(&mut self, cx: &Cx<Self>, outcome: Checkpointed) -> Result<(), String> {
        match outcome {
            Checkpointed::Failed(cause) => return Err(cause),
            Checkpointed::Written if self.saving == Saving::AndExiting => cx.exit(RESTART),
            _ => {
                self.saving = Saving::No;
                self.go_on(cx);
            }
        }
        Ok(())
    }

    #[entry]
    fn tick(&mut self, cx: &Cx<Self>) {
        self.ticks += 1;
        if self.ticks < MOST_TICKS {
            cx.after(TICK, cx.proxy().callbacks().tick());
        }
    }

    #[entry]
    fn quiet(&mut self, cx: &Cx<Self>) {
        cx.exit(0);
    }
}

/// A job that stalls says what the model was waiting for.
impl Drop for Main {
    fn drop(&mut self) {
        if self.saving != Saving::AndExiting && !self.expected.required.is_empty() {
            println!("round {} lacks {:?}", self.rounds_begun, self.expected.required);
        }
    }
}
