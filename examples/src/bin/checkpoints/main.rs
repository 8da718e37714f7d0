//! Times checkpoints against a plain write and `fsync` of as many bytes:
//! `checkpoints FOLDER region|vec [MIB [ELEMENTS [ROUNDS]]]`.

use std::error::Error;
use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use charmeuse::prelude::*;
use charmeuse_examples::numbers;
use serde::{Deserialize, Serialize};

charmeuse::include_ci!("checkpoints");

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

const USAGE: &str =
    "usage: checkpoints FOLDER region|vec [MIB [ELEMENTS [ROUNDS]]], each from 1 to 10^6";

#[derive(Serialize, Deserialize)]
struct Main {
    /// Of this run's own, within the one given.
    folder: PathBuf,
    bytes: usize,
    rounds: usize,
    began: SystemTime,
    /// A checkpoint's and a plain write's.
    times: Vec<[Duration; 2]>,
}

impl Migratable for Main {}

impl Main {
    fn write_plainly(&self) -> Result<Duration> {
        let (bytes, began) = (vec![1; self.bytes], SystemTime::now());
        let mut file = File::create(self.folder.join("plain"))?;
        file.write_all(&bytes)?;
        file.sync_all()?;
        Ok(began.elapsed()?)
    }

    /// So that neither write pays for the removal of the other's files.
    fn empty_folder(&self) -> Result {
        fs::remove_dir_all(&self.folder)?;
        fs::create_dir(&self.folder)?;
        Ok(File::open(&self.folder)?.sync_all()?)
    }
}

impl checkpoints::MainEntries for Main {
    #[entry]
    fn new(cx: &Cx<Self>, args: Args) -> Result<Self> {
        let [folder, kind, rest @ ..] = &args[..] else { return Err(USAGE.into()) };
        let sizes = numbers(rest, [512, 64, 11])
            .filter(|it| it.iter().all(|it| (1..=1_000_000).contains(it)));
        let [mib, elements, rounds] =
            sizes.filter(|_| kind == "region" || kind == "vec").ok_or(USAGE)?;
        let (len, folder) = (
            (mib << 17) / elements,
            PathBuf::from(folder).join(format!("run-{}", std::process::id())),
        );
        fs::create_dir(&folder)?;
        checkpoints::StoreProxy::create(elements, len, kind == "region");
        cx.on_quiescence(cx.proxy().callbacks().begin());
        Ok(Main {
            folder,
            bytes: 8 * len * elements,
            rounds,
            began: SystemTime::now(),
            times: Vec::new(),
        })
    }

    #[entry]
    fn begin(&mut self, cx: &Cx<Self>) {
        self.began = SystemTime::now();
        cx.checkpoint(&self.folder, cx.proxy().callbacks().saved());
    }

    #[entry]
    fn saved(&mut self, cx: &Cx<Self>, outcome: Checkpointed) -> Result {
        let time = self.began.elapsed()?;
        self.empty_folder()?;
        if outcome != Checkpointed::Written {
            return Err(format!("{outcome:?}").into());
        }
        self.times.push([time, self.write_plainly()?]);
        self.empty_folder()?;
        if self.times.len() < self.rounds {
            cx.proxy().begin();
            return Ok(());
        }
        let [saved, plain] = [0, 1].map(|which| {
            self.times.sort_by_key(|times| times[which]);
            self.bytes as f64 / 1e6 / self.times[self.rounds / 2][which].as_secs_f64()
        });
        println!(
            "checkpoint {saved:.0} MB/s, plain write {plain:.0} MB/s: {:.0}%",
            100.0 * saved / plain
        );
        cx.exit(0);
        Ok(fs::remove_dir(&self.folder)?)
    }
}

#[derive(Serialize, Deserialize)]
enum Store {
    Region(Region<f64>),
    Vec(Vec<f64>),
}

impl Migratable for Store {}

impl checkpoints::StoreEntries for Store {
    #[entry]
    fn new(_cx: &Cx<Self>, len: usize, is_region: bool) -> Self {
        let values = Vec::from_iter((0..len).map(|it| it as f64));
        if is_region { Store::Region(values.into()) } else { Store::Vec(values) }
    }
}

fn main() -> std::process::ExitCode {
    charmeuse::run::<Main>()
}
