//! `unsaved TROUBLE FOLDER` takes a checkpoint, causes the trouble, and takes another. It prints how
//! each has ended, and a restart which of them it is from.

use std::collections::BTreeSet;
use std::time::Duration;

use charmeuse::prelude::*;
use charmeuse::rma::{GlobalPtr, Segment};
use charmeuse::{Restart, SectionHandle};
use rustix::process::{Signal, getpid, kill_process};
use serde::{Deserialize, Serialize, Serializer};

charmeuse::include_ci!("unsaved_ci");
use unsaved_ci::*;

/// So often a timer sets off a chain of so many messages.
const TICKS: usize = 30;
const HOPS: usize = 5;
const CLOCKS_DELAY: Duration = Duration::from_millis(100);

#[derive(Serialize, Deserialize)]
pub struct Main {
    trouble: String,
    folder: String,
    round: usize,
    imps: ImpProxy,
    ticks: usize,
    ghosts: Option<GhostProxy>,
}

impl Migratable for Main {}

impl Main {
    fn save(&mut self, cx: &Cx<Self>) {
        self.round += 1;
        cx.checkpoint(&self.folder, cx.proxy().callbacks().saved());
    }
}

impl MainEntries for Main {
    #[entry]
    fn new(cx: &Cx<Self>, args: Args) -> Self {
        let (trouble, folder) = (args[1].clone(), args[2].clone());
        let imps = ImpProxy::create(2);
        let mut main = Main { trouble, folder, round: 0, imps, ticks: 0, ghosts: None };
        main.save(cx);
        main
    }

    #[entry]
    fn saved(&mut self, cx: &Cx<Self>, outcome: Checkpointed) {
        println!("{} {outcome:?}", self.round);
        if self.round > 1 || outcome != Checkpointed::Written {
            return match &*self.trouble {
                "timers" => cx.proxy().count_hops(),
                // The clocks exit, once each has heard the timers of all that it has absorbed.
                "clocks" if outcome == Checkpointed::Restarted => {}
                "ghosts" => {
                    let ghost = self.ghosts.unwrap().at(1);
                    ghost.insert(true);
                    ghost.haunt(Callback::exit(0));
                }
                _ => cx.exit(0),
            };
        }
        match &*self.trouble {
            "rock" => _ = RockProxy::create(2),
            "ghosts" => self.ghosts = Some(GhostProxy::create(2, false)),
            "everything" => {
                _ = (RockProxy::create(2), PebbleProxy::create(), GhostProxy::create(1, true));
                self.imps.at(1).cause("stubborn");
            }
            "wrapped" => self.imps.at(1).keep(AnyValue::new(Callback::<()>::future().0)),
            "busy" => cx.proxy().compute(100),
            "hasty" => return self.imps.at(1).cause(format!("hasty {}", self.folder)),
            "ignored" => {
                RockProxy::create(2);
                return cx.checkpoint(&self.folder, Callback::ignore());
            }
            "desks" => DeskProxy::create().memo(),
            "clocks" => _ = ClockProxy::create(),
            "homeless" => ImpProxy::create_empty(3).at(2).bounce(0),
            "section" => self.imps.section([0, 1]).poll(),
            "watched" => {
                self.imps.at(1).fill(SendBuffer::from(vec![1; 4000]).when_sent(Callback::ignore()))
            }
            "timers" => cx.proxy().tick(),
            "double" => self.save(cx),
            "exit" => {
                RockProxy::create(2);
                return cx.checkpoint(&self.folder, Callback::exit(0));
            }
            trouble => self.imps.at(1).cause(trouble),
        }
        self.save(cx);
    }

    #[entry]
    fn compute(&mut self, cx: &Cx<Self>, rounds: usize) {
        if rounds == 0 { cx.exit(0) } else { cx.proxy().compute(rounds - 1) }
    }

    #[entry]
    fn tick(&mut self, cx: &Cx<Self>) {
        if self.ticks < TICKS {
            self.ticks += 1;
            self.imps.at(0).bounce(HOPS);
            cx.after(Duration::from_micros(50 * self.ticks as u64), cx.proxy().callbacks().tick());
        }
    }

    #[entry]
    async fn count_hops(cx: &AsyncCx<Self>) {
        while cx.with(|main| main.ticks) < TICKS {
            cx.sleep(Duration::from_millis(1)).await;
        }
        cx.quiescence().await;
        let imps = cx.with(|main| main.imps);
        assert_eq!(imps.at(0).hops().await + imps.at(1).hops().await, TICKS * HOPS);
        cx.exit(0);
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct Imp {
    ballast: Vec<u8>,
    pointer: Option<GlobalPtr<u8>>,
    callback: Option<Callback<()>>,
    kept: Option<AnyValue>,
    hops: usize,
    #[serde(serialize_with = "die_if")]
    is_deadly: bool,
    #[serde(serialize_with = "refuse_if")]
    is_stubborn: bool,
}

fn refuse_if<S: Serializer>(is_stubborn: &bool, serializer: S) -> Result<S::Ok, S::Error> {
    if *is_stubborn {
        return Err(serde::ser::Error::custom("the mesh is open"));
    }
    is_stubborn.serialize(serializer)
}

fn die_if<S: Serializer>(is_deadly: &bool, serializer: S) -> Result<S::Ok, S::Error> {
    if *is_deadly {
        kill_process(getpid(), Signal::KILL).unwrap();
    }
    is_deadly.serialize(serializer)
}

impl Migratable for Imp {}

impl ImpEntries for Imp {
    #[entry]
    fn new(_cx: &Cx<Self>) -> Self {
        Self::default()
    }

    #[entry]
    fn cause(&mut self, cx: &Cx<Self>, trouble: String) {
        match &*trouble {
            "none" => {}
            "async" => cx.proxy().linger(),
            "post" => _ = cx.post_buffer(Buffer::<i64>::zeroed(1), Tag::pe(1)),
            "reduction" => cx.barrier(Callback::ignore()),
            "pointer" => self.pointer = Some(Segment::zeroed(8).ptr()),
            "future" => self.callback = Some(Callback::future().0),
            "ballast" => self.ballast = vec![7; 1 << 20],
            "kill" => (self.ballast, self.is_deadly) = (vec![7; 1 << 20], true),
            "stubborn" => self.is_stubborn = true,
            hasty => {
                cx.checkpoint(hasty.strip_prefix("hasty ").unwrap(), Callback::ignore());
                cx.exit(0);
            }
        }
    }

    #[entry]
    fn keep(&mut self, _cx: &Cx<Self>, value: AnyValue) {
        self.kept = Some(value);
    }

    #[entry]
    async fn linger(cx: &AsyncCx<Self>) {
        cx.when().never().await;
    }

    #[entry(tag(values = 1))]
    fn fill(&mut self, _cx: &Cx<Self>, values: Buffer<i64>) {
        drop(values);
    }

    #[entry]
    fn poll(&mut self, cx: &Cx<Self>, mut section: SectionHandle) {
        if cx.index() == 1 {
            cx.barrier_in(&mut section, Callback::ignore());
        }
    }

    #[entry]
    fn hops(&mut self, _cx: &Cx<Self>) -> usize {
        self.hops
    }

    #[entry]
    fn bounce(&mut self, cx: &Cx<Self>, hops: usize) {
        self.hops += 1;
        if hops > 1 {
            cx.collection().at(1 - cx.index()).bounce(hops - 1);
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Desk;

impl Migratable for Desk {}

impl DeskEntries for Desk {
    #[entry]
    fn new(_cx: &Cx<Self>) -> Self {
        Desk
    }
}

/// Each branch has a periodic timer, whose reference number is the branch's index.
#[derive(Serialize, Deserialize)]
pub struct Clock {
    /// The indices of this branch and of those that it has absorbed.
    indices: BTreeSet<i64>,
    /// Those whose timers have yet to fire since the restart.
    unheard: BTreeSet<i64>,
}

impl Migratable for Clock {
    fn restarted(&mut self, _cx: &Cx<Self>, _: &Restart) {
        self.unheard = self.indices.clone();
    }

    fn absorb(&mut self, other: Self) {
        self.indices.extend(other.indices);
    }
}

impl ClockEntries for Clock {
    #[entry]
    fn new(cx: &Cx<Self>) -> Self {
        cx.after(CLOCKS_DELAY, cx.proxy().callbacks().ring().with_refnum(cx.index()));
        Clock { indices: [cx.index() as i64].into(), unheard: BTreeSet::new() }
    }

    #[entry]
    fn ring(&mut self, cx: &Cx<Self>) {
        let index = cx.refnum().unwrap();
        assert!(self.indices.contains(&index));
        cx.after(CLOCKS_DELAY, cx.proxy().callbacks().ring().with_refnum(index));
        if self.unheard.remove(&index) && self.unheard.is_empty() {
            cx.barrier(Callback::exit(0));
        }
    }
}

/// It cannot be saved, and destroys itself at once unless it `stays`.
pub struct Ghost;

impl GhostEntries for Ghost {
    #[entry]
    fn new(cx: &Cx<Self>, stays: bool) -> Self {
        if !stays {
            cx.destroy();
        }
        Ghost
    }

    #[entry]
    fn haunt(&mut self, cx: &Cx<Self>, to: Callback<usize>) {
        println!("boo");
        to.send(cx.index());
    }
}

pub struct Pebble;

impl PebbleEntries for Pebble {
    #[entry]
    fn new(_cx: &Cx<Self>) -> Self {
        Pebble
    }
}

pub struct Rock;

impl RockEntries for Rock {
    #[entry]
    fn new(_cx: &Cx<Self>) -> Self {
        Rock
    }
}
