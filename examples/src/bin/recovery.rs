//! Times a resilient job's cuts against a copy of its state, and then its recovery from a `kill -9`:
//! `recovery [MIB [ELEMENTS [CUTS]]] +n2`.
//!
//! The elements answer one broadcast after another. The pause of a cut is the time of the round in which the job was packed.

use std::error::Error;
use std::hint::black_box;
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant, SystemTime};

use charmeuse::RestartCause;
use charmeuse::prelude::*;
use charmeuse_examples::numbers;
use rustix::process::{Signal, getppid, kill_process};
use serde::{Deserialize, Serialize, Serializer};

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

const USAGE: &str = "usage: recovery [MIB [ELEMENTS [CUTS]]] +n2, each from 1 to 10^6";

#[derive(Serialize, Deserialize)]
struct Main {
    stores: StoreProxy,
    bytes: usize,
    /// When the latest round began.
    #[serde(serialize_with = "note_cut")]
    began: SystemTime,
    cuts: usize,
    pauses: Vec<Duration>,
    /// The file that has the time of the kill, since the job's own state goes back to before that.
    note: PathBuf,
    has_recovered: bool,
}

/// Whether the main chare has been packed in this round.
static IS_CUT: AtomicBool = AtomicBool::new(false);

fn note_cut<S: Serializer>(time: &SystemTime, to: S) -> std::result::Result<S::Ok, S::Error> {
    IS_CUT.store(true, Relaxed);
    time.serialize(to)
}

impl Migratable for Main {
    fn restarted(&mut self, _cx: &Cx<Self>, restart: &Restart) {
        self.has_recovered = restart.cause == RestartCause::Loss;
    }
}

fn median(mut times: Vec<Duration>) -> Duration {
    times.sort();
    times[times.len() / 2]
}

/// How long one thread takes to copy so many bytes, into memory that it has used before.
fn time_of_copy(bytes: usize) -> Duration {
    let (from, mut to) = (vec![1_u8; bytes], vec![2; bytes]);
    let copy = |_| {
        let began = Instant::now();
        black_box(&mut to).copy_from_slice(black_box(&from));
        began.elapsed()
    };
    median((0..5).map(copy).collect())
}

#[chare(main, uses(Store, Killer))]
impl Main {
    #[entry]
    fn new(cx: &Cx<Self>, args: Args) -> Result<Self> {
        let is_sensible = |sizes: &[usize; 3]| sizes.iter().all(|it| (1..=1_000_000).contains(it));
        let sizes = numbers(&args, [100, 64, 9]).filter(is_sensible);
        let [mib, elements, cuts] = sizes.filter(|_| cx.process_count() > 1).ok_or(USAGE)?;
        let len = (mib << 17) / elements;
        let stores = StoreProxy::create(elements, len);
        stores.answer(cx.proxy().callbacks().answered());
        Ok(Self {
            stores,
            bytes: 8 * len * elements,
            began: SystemTime::now(),
            cuts,
            pauses: Vec::new(),
            note: std::env::temp_dir().join(format!("recovery-{}", std::process::id())),
            has_recovered: false,
        })
    }

    #[entry]
    fn answered(&mut self, cx: &Cx<Self>, count: usize) -> Result {
        if self.has_recovered {
            let killed = std::fs::metadata(&self.note)?.modified()?;
            println!("recovery from kill -9: {:.0?}", killed.elapsed()?);
            self.stores.check(self.bytes / 8 / count, Callback::exit(0));
            return Ok(std::fs::remove_file(&self.note)?);
        }
        let round = std::mem::replace(&mut self.began, SystemTime::now()).elapsed()?;
        self.pauses.extend(IS_CUT.swap(false, Relaxed).then_some(round));
        if self.pauses.len() == self.cuts {
            let (pause, copy) = (
                median(std::mem::take(&mut self.pauses)),
                time_of_copy(self.bytes / cx.pe_count()),
            );
            println!("pause of a cut: {pause:.1?}; one copy of a PE's share: {copy:.1?}");
            KillerProxy::create().kill_last(self.note.clone());
        }
        self.stores.answer(cx.proxy().callbacks().answered());
        Ok(())
    }
}

#[derive(Serialize, Deserialize)]
struct Store(Region<f64>);

impl Migratable for Store {}

#[chare(array)]
impl Store {
    #[entry]
    fn new(cx: &Cx<Self>, len: usize) -> Self {
        Self(vec![cx.index() as f64; len].into())
    }

    #[entry]
    fn answer(&self, cx: &Cx<Self>, to: Callback<usize>) {
        cx.contribute(1, reduce::Sum, to);
    }

    #[entry]
    fn check(&self, cx: &Cx<Self>, len: usize, to: Callback<()>) -> Result {
        if self.0.as_slice()? != vec![cx.index() as f64; len] {
            return Err("its values have changed".into());
        }
        cx.barrier(to);
        Ok(())
    }
}

#[derive(Serialize, Deserialize)]
struct Killer;

impl Migratable for Killer {}

#[chare(group)]
impl Killer {
    #[entry]
    fn new(_cx: &Cx<Self>) -> Self {
        Self
    }

    /// Kills the keeper of the job's last process, and so that process too.
    #[entry]
    fn kill_last(&self, cx: &Cx<Self>, note: PathBuf) -> Result {
        if cx.pe() + 1 == cx.pe_count() && !note.exists() {
            std::fs::File::create_new(note)?.set_modified(SystemTime::now())?;
            kill_process(getppid().ok_or("it has no parent")?, Signal::KILL)?;
        }
        Ok(())
    }
}

fn main() -> std::process::ExitCode {
    // The parent of any other job's process is not the job's to kill.
    charmeuse::Job::new().resilient().run_main::<Main>()
}
