//! Mistakes that must end the job. Element 1 makes them, and is on the last PE.

use charmeuse::ArrayOptions;
use charmeuse::prelude::*;

use crate::tags::{LONG, SHORT};
use crate::{Main, failures_ci, passed};

pub fn start(cx: &Cx<Main>, fault: &str) -> Result<(), String> {
    let pes = cx.pe_count();
    let faulty = failures_ci::FaultyProxy::create(
        ArrayOptions::new(2).on_pes(pes.saturating_sub(2)..pes),
        fault,
    );
    match fault {
        "main-error" => return Err("no input file".into()),
        "small-short" | "wrong-type" | "unmatched" | "matched-twice" | "no-such-buffer" => {
            faulty.at(1).data(vec![1; SHORT], SHORT as i32);
        }
        "small-long" => faulty.at(1).data(vec![1; LONG], LONG as i32),
        "small-broadcast" => faulty.data(vec![1; LONG], LONG as i32),
        "destroyed" | "destroyed-waiting" => {
            failures_ci::GoneProxy::create_on(pes - 1, fault).data(vec![1; LONG]);
        }
        "readonly-drop" => {
            failures_ci::BRITTLE.set(Brittle);
            passed().send(());
        }
        "first-exits" | "first-exits-failing" => {
            let mut errors = std::io::stderr().lock();
            std::io::Write::write_all(&mut errors, b"leaving\n").unwrap();
            std::process::exit(if fault == "first-exits" { 0 } else { 5 });
        }
        "kill-busy" => _ = failures_ci::BusyProxy::create(),
        "all-panic" | "long-error" | "overflow" | "disagree" | "stuck" => faulty.act(),
        _ => faulty.at(1).act(),
    }
    Ok(())
}

#[derive(Clone, serde::Serialize, serde::Deserialize)]
pub struct Brittle;

impl Drop for Brittle {
    fn drop(&mut self) {
        panic!("it broke");
    }
}

pub struct Faulty(String);

impl failures_ci::FaultyEntries for Faulty {
    #[entry]
    fn new(cx: &Cx<Self>, fault: String) -> Result<Self, &'static str> {
        match (fault.as_str(), cx.index()) {
            ("constructor-error", 1) => return Err("out of fuel"),
            ("wrong-type", _) => _ = cx.post_buffer(Buffer::<f32>::zeroed(SHORT), 23),
            (_, 0) => _ = cx.post_buffer(Buffer::<i32>::zeroed(LONG), 23),
            _ => _ = cx.post_buffer(Buffer::<i32>::zeroed(50), 23),
        }
        Ok(Self(fault))
    }

    #[entry]
    fn act(&mut self, cx: &Cx<Self>) -> Result<(), Box<dyn std::error::Error>> {
        let total = |to| cx.collection().at(to).callbacks().total();
        match self.0.as_str() {
            "panic" | "all-panic" => panic!("the reactor is on fire"),
            "error" => _ = "x".parse::<i32>()?,
            "long-error" => return Err("é".repeat(1 << 20).into()),
            "abort" => cx.abort(format_args!("{} is too many", 7)),
            "exit-then-panic" => {
                cx.exit(0);
                panic!("too soon");
            }
            "stuck" if cx.index() == 0 && cx.pe_count() > 1 => {
                cx.collection().at(1).total(0);
                loop {
                    std::thread::park();
                }
            }
            "stuck" => {}
            "drop" => passed().send(()),
            "bad-index" => _ = cx.collection().at(-1),
            "short-slice" => cx.proxy().data(vec![1; 3], 4),
            "set-late" => failures_ci::LATE.set(1),
            "read-unset" => _ = failures_ci::LATE.get(),
            "overflow" => cx.contribute(200, reduce::Sum, total(0)),
            "disagree" => cx.contribute(1, reduce::Sum, total(cx.index())),
            "other-thread" => {
                let proxy = cx.proxy();
                std::panic::resume_unwind(
                    std::thread::spawn(move || proxy.act()).join().unwrap_err(),
                );
            }
            "process-exit" => std::process::exit(0),
            "kill-self" => kill_this_process(),
            "kill-first" => {
                // UCX 1.13 crashes a process that is just connecting to the one that dies.
                let first = failures_ci::FaultyProxy::create(ArrayOptions::new(1), "kill-self");
                cx.on_quiescence(first.at(0).callbacks().act());
            }
            other => cx.abort(format!("no fault is called {other}")),
        }
        Ok(())
    }

    #[entry(post)]
    fn data(&mut self, _cx: &Cx<Self>, post: &mut Post, _n: i32) {
        match self.0.as_str() {
            "unmatched" => {}
            "matched-twice" => (0..2).for_each(|tag| post.match_buffer(0, tag)),
            "no-such-buffer" => post.match_buffer(1, 23),
            _ => post.match_buffer(0, 23),
        }
    }

    #[entry]
    fn data(&mut self, cx: &Cx<Self>, _values: Buffer<i32>, _n: i32) {
        assert_eq!(cx.index(), 0, "the regular entry ran");
    }

    #[entry]
    fn total(&mut self, cx: &Cx<Self>, sum: u8) {
        cx.abort(format_args!("a total of {sum} came"));
    }
}

impl Drop for Faulty {
    fn drop(&mut self) {
        assert!(self.0 != "drop", "could not flush");
    }
}

fn kill_this_process() {
    rustix::process::kill_process(rustix::process::getpid(), rustix::process::Signal::KILL)
        .unwrap();
}

/// Keeps large transfers in flight between all PEs, until the last one's process is killed.
pub struct Busy(usize);

impl failures_ci::BusyEntries for Busy {
    #[entry]
    fn new(cx: &Cx<Self>) -> Self {
        for to in (0..4 * cx.pe_count()).map(|to| to % cx.pe_count()) {
            cx.collection().at(to).data(vec![1; 1 << 18], cx.pe());
        }
        Self(0)
    }

    #[entry(post)]
    fn data(&mut self, _cx: &Cx<Self>, post: &mut Post, _from: usize) {
        post.receive_into(0, Buffer::<i32>::zeroed(1 << 18));
    }

    #[entry]
    fn data(&mut self, cx: &Cx<Self>, values: Buffer<i32>, from: usize) {
        cx.collection().at(from).data(values, cx.pe());
        self.0 += usize::from(from != cx.pe());
        if self.0 == 50 && cx.pe() + 1 == cx.pe_count() {
            kill_this_process();
        }
    }
}

pub struct Gone;

impl failures_ci::GoneEntries for Gone {
    #[entry]
    fn new(cx: &Cx<Self>, fault: String) -> Self {
        if fault == "destroyed" {
            cx.destroy();
        }
        Self
    }

    #[entry(post)]
    fn data(&mut self, cx: &Cx<Self>, post: &mut Post) {
        post.match_buffer(0, (3, 1));
        cx.proxy().leave();
    }

    #[entry]
    fn data(&mut self, cx: &Cx<Self>, _values: Buffer<i32>) {
        cx.abort("the regular entry ran");
    }

    #[entry]
    fn leave(&mut self, cx: &Cx<Self>) {
        cx.destroy();
    }
}
