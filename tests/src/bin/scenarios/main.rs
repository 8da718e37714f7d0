//! Whole programs that check themselves: `scenarios NAME [VARIANT] +p...`.
//!
//! One that ends well prints `passed`. Those in [`failures`] must not.

mod channels;
mod cluster;
mod devices;
mod expanded;
mod failures;
mod flow;
mod heap;
mod inspect;
mod launching;
mod lending;
mod model;
mod paths;
mod ranks;
mod rma;
mod scaling;
mod sharing;
mod slow;
mod sources;
mod tags;
mod traffic;
mod wire;

use std::os::unix::process::CommandExt;
use std::process::Command;

use channels::{Courier, Talker};
use charmeuse::Job;
use charmeuse::prelude::*;
use charmeuse_test_library::providers;
use cluster::*;
use devices::Haulier;
use expanded::Expanded;
use failures::*;
use flow::{Bundler, Deluge, Drain, Tap};
use launching::{Leaver, Starter};
use lending::Neighbour;
use model::*;
use paths::*;
use ranks::Ranker;
use rma::Accessor;
use sharing::*;
use sources::*;
use tags::*;
use traffic::{Cargo, Hog, Porter, Stage};
use wire::{Listener, Quirk};

charmeuse::include_ci!("scenarios");
charmeuse::include_ci!("failures_ci");
charmeuse::include_ci!("channels_ci");
charmeuse::include_ci!("cluster_ci");
charmeuse::include_ci!("devices_ci");
charmeuse::include_ci!("expanded_ci");
charmeuse::include_ci!("flow_ci");
charmeuse::include_ci!("launching_ci");
charmeuse::include_ci!("lending_ci");
charmeuse::include_ci!("model_ci");
charmeuse::include_ci!("paths_ci");
charmeuse::include_ci!("ranks_ci");
charmeuse::include_ci!("rma_ci");
charmeuse::include_ci!("sharing_ci");
charmeuse::include_ci!("sources_ci");
charmeuse::include_ci!("tags_ci");
charmeuse::include_ci!("traffic_ci");
charmeuse::include_ci!("wire_ci");

/// Ends the job as a success.
fn passed() -> Callback<()> {
    scenarios::MAIN_PROXY.get().callbacks().passed()
}

/// `len` values that differ with their position and with `seed`.
fn pattern(len: usize, seed: usize) -> Vec<i32> {
    (0..len).map(|at| (at * 7 + seed * 1000 + 1) as i32).collect()
}

type Outcome = Result<(), charmeuse::TransferError>;

struct Main;

impl scenarios::MainEntries for Main {
    #[entry]
    fn new(cx: &Cx<Self>, args: Args) -> Result<Self, String> {
        scenarios::MAIN_PROXY.set(cx.proxy());
        let words = args.iter().map(String::as_str).filter(|word| !word.starts_with("with-"));
        let (pes, words) = (cx.pe_count(), Vec::from_iter(words));
        match words[..] {
            ["paths"] => _ = paths_ci::PathsProxy::create(pes.max(2) + 1, Plan::Paths),
            ["sizes"] => _ = paths_ci::PathsProxy::create(2, Plan::Sizes),
            ["huge"] => paths_ci::HugeProxy::create(2).at(0).next(),
            ["lending"] => lending_ci::NeighbourProxy::create(2).at(0).lend(),
            ["loan-flood"] => lending_ci::NeighbourProxy::create(2).at(0).flood(),
            ["repost"] => _ = tags_ci::RepostProxy::create(2),
            ["queue"] => _ = tags_ci::QueueProxy::create(2),
            ["several"] => _ = tags_ci::SeveralProxy::create(2),
            ["capacity"] => _ = tags_ci::CapacityProxy::create(4),
            ["scopes"] => _ = tags_ci::ScopesProxy::create(2 * pes),
            ["chain"] => _ = sharing_ci::ChainProxy::create(2 * pes + 1),
            ["node-twice"] => _ = sharing_ci::NodeTwiceProxy::create(),
            ["race"] => _ = sharing_ci::RaceProxy::create(),
            ["atomic"] => _ = sharing_ci::AtomicProxy::create(),
            ["halos"] => _ = sources_ci::HalosProxy::create(2),
            ["last-pe"] => _ = sources_ci::RootProxy::create_on(0),
            ["flat"] => _ = sources_ci::FlatProxy::create(2),
            ["destroyed-post"] => _ = sources_ci::DoomedProxy::create_on(pes - 1),
            ["pending-exit"] => _ = sources_ci::PendingProxy::create(),
            ["kinds"] => model::start_kinds(),
            ["reductions"] => _ = model_ci::ReducerProxy::create(3 * pes + 1),
            ["tree"] => _ = model_ci::FibProxy::create(15, None),
            ["frames"] => _ = model_ci::FramesProxy::create(2),
            ["flood"] => _ = model_ci::FloodProxy::create(),
            ["lean"] => _ = model_ci::LeanProxy::create(2),
            ["porters", way] => traffic::start_porters(way),
            ["pipeline", way] => traffic::start_pipeline(pes, way == "awaited"),
            ["hogs", way] => traffic::start_hogs(pes, way),
            ["wake"] => _ = model_ci::SleeperProxy::create(),
            ["deluge"] => _ = flow_ci::DelugeProxy::create(),
            ["bundles", by @ ("timers" | "idle")] => {
                flow_ci::BundlerProxy::create(2).at(0).start(by == "timers");
            }
            [name @ ("throttle" | "late-posts" | "low-flood")] => flow::start(name, pes - 1),
            [
                name @ ("lines" | "cores" | "sockets" | "ring" | "crowd" | "overflow" | "busy"
                | "stuck"),
            ] => {
                cluster_ci::ResidentProxy::create(name);
            }
            ["rma", name] => rma_ci::AccessorProxy::create(rma::ACCESSORS).run(name),
            ["channel", name] => channels_ci::TalkerProxy::create(2).run(name),
            ["ranks", name] => ranks::start(name, pes),
            ["device", name] => devices::start(name, pes),
            ["expanded"] => _ = expanded_ci::ExpandedProxy::create(2),
            ["exits", order] => _ = launching_ci::LeaverProxy::create(order),
            ["nested", how] => launching_ci::StarterProxy::create_on(pes - 1).start(how, passed()),
            ["wire", way, quirk] => wire::start(way, quirk),
            ["fail", fault, ..] => failures::start(cx, fault)?,
            ["echo", ..] => {
                println!("{pes} {} {words:?}", cx.process_count());
                cx.exit(0);
            }
            _ => return Err(format!("no scenario {words:?}")),
        }
        Ok(Main)
    }

    #[entry]
    fn passed(&mut self, cx: &Cx<Self>) {
        println!("passed");
        cx.exit(0);
    }
}

fn main() -> std::process::ExitCode {
    inspect::note_inherited_sockets();
    let is_process = |number| std::env::args().any(|arg| arg.starts_with(number));
    // Things that programs do before their job, in every process.
    match std::env::args().find(|arg| arg.starts_with("with-")).as_deref() {
        Some("with-earlier-job") => {
            _ = Job::new().processes(2).args(["tree"]).run::<Main>().unwrap()
        }
        Some("with-twin") => _ = charmeuse::run::<Main>(),
        Some("with-opencl") => _ = charmeuse::device::Backend::OpenCl.device_count().unwrap(),
        Some("with-few-maps") => launching::use_up_memory_maps(),
        Some("with-input") => _ = std::io::read_to_string(std::io::stdin()).unwrap(),
        Some("with-helper") if std::env::args().any(|arg| arg == "++process") => {
            // It ends with process 0, and is in a group of its own as no part of the job.
            let first = format!("--pid={}", std::os::unix::process::parent_id());
            Command::new("tail")
                .args(["-s0.1", "-f", "/dev/null", &first])
                .process_group(0)
                .spawn()
                .map(drop)
                .unwrap();
        }
        Some("with-early-death") if is_process("2:") => return std::process::ExitCode::from(3),
        Some("with-long-prelude" | "with-early-death") if is_process("1:") => loop {
            eprintln!("process 1 is {}", std::process::id());
            std::thread::park();
        },
        Some("with-sockets") => return Job::new().provider(&providers::Sockets).run_main::<Main>(),
        Some("with-lossy") => return Job::new().provider(&providers::LOSSY).run_main::<Main>(),
        Some("with-watchful") => {
            return Job::new().provider(&providers::WATCHFUL).run_main::<Main>();
        }
        Some("with-namesake") if is_process("1:") => {
            return Job::new().provider(&providers::NAMESAKE).run_main::<Main>();
        }
        Some("with-own-sockets") => return launching::run_beside_own_sockets(),
        Some("with-tour") => return charmeuse::run::<charmeuse_test_library::tour::Guide>(),
        Some("with-scaling") => return scaling::main(),
        _ => {}
    }
    charmeuse::run::<Main>()
}
