//! Point-to-point benchmarks on two PEs: `workloads +p2 [--vec] [--quick] [CASE...]`.
//!
//! Prints a `case,nanoseconds` row for each case, or for those named. `--vec` sends from and
//! receives into `Vec`s instead of pool buffers. `--quick` runs just enough rounds for the checks.

mod player;

use std::collections::VecDeque;
use std::fmt;

use charmeuse::prelude::*;
use player::Player;
use serde::{Deserialize, Serialize};

charmeuse::include_ci!("workloads");

const QUICK_ROUNDS: i64 = 3;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
enum Posting {
    /// Before the message is sent.
    Early,
    /// From a message that the post entry sends.
    Late,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
enum Case {
    /// Two elements on one PE bounce a small message.
    Local,
    /// The same across two PEs.
    Ping,
    /// Windows of small messages, with one reply per window.
    Rate,
    /// Two elements bounce this many bytes by `nocopypost`.
    Post(Posting, usize),
}

#[derive(Clone, Copy, Serialize, Deserialize)]
enum Memory {
    Pool,
    Vec,
}

impl Case {
    fn all() -> impl Iterator<Item = Self> {
        let sizes =
            |when| [8, 4 << 10, 64 << 10, 1 << 20, 16 << 20].map(|bytes| Self::Post(when, bytes));
        [Self::Local, Self::Ping, Self::Rate]
            .into_iter()
            .chain(sizes(Posting::Early))
            .chain(sizes(Posting::Late))
    }

    fn rounds(self) -> i64 {
        match self {
            Self::Local => 200_000,
            Self::Ping => 50_000,
            Self::Rate => 3000,
            Self::Post(_, bytes) if bytes <= 4 << 10 => 20_000,
            Self::Post(_, bytes) if bytes <= 64 << 10 => 5000,
            Self::Post(_, bytes) if bytes <= 1 << 20 => 500,
            Self::Post(..) => 30,
        }
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Local => f.write_str("self"),
            Self::Ping => f.write_str("ping"),
            Self::Rate => f.write_str("rate"),
            Self::Post(Posting::Early, bytes) => write!(f, "post-early-{bytes}"),
            Self::Post(Posting::Late, bytes) => write!(f, "post-late-{bytes}"),
        }
    }
}

struct Main {
    players: workloads::PlayerProxy,
    /// The first is running.
    cases: VecDeque<Case>,
    /// Each case runs twice, and the second run counts.
    warmed_up: bool,
    memory: Memory,
    rounds: Option<i64>,
}

impl Main {
    fn prepare_next(&self, cx: &Cx<Self>) {
        match self.cases.front() {
            Some(&case) => {
                self.players.prepare(case, self.rounds.unwrap_or(case.rounds()), self.memory)
            }
            None => cx.exit(0),
        }
    }
}

impl workloads::MainEntries for Main {
    #[entry]
    fn new(cx: &Cx<Self>, args: Args) -> Result<Self, String> {
        if cx.pe_count() != 2 {
            return Err("run on two PEs, with +p2".into());
        }
        workloads::MAIN_PROXY.set(cx.proxy());
        let players = workloads::PlayerProxy::create(player::COUNT);
        let mut main = Main {
            players,
            cases: VecDeque::new(),
            warmed_up: false,
            memory: Memory::Pool,
            rounds: None,
        };
        for arg in args.iter() {
            match arg.as_str() {
                "--vec" => main.memory = Memory::Vec,
                "--quick" => main.rounds = Some(QUICK_ROUNDS),
                name => {
                    let case = Case::all().find(|case| case.to_string() == name);
                    main.cases
                        .push_back(case.ok_or(format!("no option or case is called `{name}`"))?);
                }
            }
        }
        if main.cases.is_empty() {
            main.cases.extend(Case::all());
        }
        main.prepare_next(cx);
        Ok(main)
    }

    #[entry]
    fn prepared(&mut self, _cx: &Cx<Self>) {
        self.players.at(player::SERVER).start();
    }

    #[entry]
    fn report(&mut self, cx: &Cx<Self>, nanoseconds: f64) {
        if let Some(case) = self.warmed_up.then(|| self.cases.pop_front()).flatten() {
            println!("{case},{nanoseconds:.1}");
        }
        self.warmed_up = !self.warmed_up;
        self.prepare_next(cx);
    }
}

fn main() -> std::process::ExitCode {
    charmeuse::run::<Main>()
}
