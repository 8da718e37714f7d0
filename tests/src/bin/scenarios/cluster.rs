//! What a job looks like from outside: its output, its cores, its sockets and its end.

use std::fmt;

use charmeuse::prelude::*;

use crate::{cluster_ci, inspect, passed};

/// Shows as many small pieces, each of which an unbuffered stream writes by itself.
struct Pieces(usize);

impl fmt::Display for Pieces {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (0..100).try_for_each(|_| f.write_str(&self.0.to_string().repeat(100)))
    }
}

/// How often each PE of a crowd greets each other. In a small one that is enough to claim a ring and go round it.
fn greetings(pes: usize) -> usize {
    (3200 / pes).clamp(1, 50)
}

pub struct Resident {
    scenario: String,
    greetings: usize,
}

impl cluster_ci::ResidentEntries for Resident {
    #[entry]
    fn new(cx: &Cx<Self>, scenario: String) -> Self {
        cx.barrier(cx.collection().callbacks().act());
        Self { scenario, greetings: 0 }
    }

    #[entry]
    fn act(&mut self, cx: &Cx<Self>) {
        let next = cx.collection().at((cx.pe() + 1) % cx.pe_count());
        match self.scenario.as_str() {
            "lines" => {
                for _ in 0..100 {
                    println!("{}", Pieces(cx.pe()));
                    eprintln!("{}", Pieces(cx.pe()));
                }
                cx.barrier(Callback::exit(0));
            }
            "cores" => {
                println!("{} {}", cx.pe(), inspect::status("Cpus_allowed_list"));
                cx.barrier(Callback::exit(0));
            }
            "sockets" => {
                println!(
                    "{} listening, {} connected",
                    inspect::listeners(),
                    inspect::connections()
                );
                cx.barrier(Callback::exit(0));
            }
            "ring" => next.pass(&[0], 0),
            "crowd" => {
                for pe in (0..cx.pe_count()).cycle().take(greetings(cx.pe_count()) * cx.pe_count())
                {
                    cx.collection().at(pe).greet(vec![7; 1500]);
                }
            }
            "overflow" if cx.pe() + 1 == cx.pe_count() => println!("{}", descend(0)),
            "overflow" => {}
            // These go on until they are killed.
            until_killed => {
                if cx.pe().is_multiple_of(cx.pe_count() / cx.process_count()) {
                    println!("process {} is {}", cx.process(), std::process::id());
                }
                if until_killed == "stuck" {
                    std::thread::sleep(std::time::Duration::MAX);
                }
                next.pass(vec![0; 4000], usize::MAX);
            }
        }
    }

    #[entry]
    fn pass(&mut self, cx: &Cx<Self>, bytes: &[u8], laps: usize) {
        match laps.checked_sub(1) {
            Some(laps) => cx.collection().at((cx.pe() + 1) % cx.pe_count()).pass(bytes, laps),
            None => cx.barrier(cx.collection().callbacks().count_connections()),
        }
    }

    #[entry]
    fn greet(&mut self, cx: &Cx<Self>, bytes: Vec<u8>) {
        assert_eq!(bytes, [7; 1500]);
        self.greetings += 1;
        if self.greetings == greetings(cx.pe_count()) * cx.pe_count() {
            cx.barrier(cx.collection().at(0).callbacks().show_shared_memory());
        }
    }

    #[entry]
    fn show_shared_memory(&mut self, cx: &Cx<Self>) {
        let each = inspect::shared_bytes() * cx.process_count() / cx.pe_count();
        println!("{} KiB for each PE, {} maps", each >> 10, inspect::shared_maps());
        cx.exit(0);
    }

    /// The last PE has talked to its neighbours in the ring and its parents in two trees.
    #[entry]
    fn count_connections(&mut self, cx: &Cx<Self>) {
        if cx.pe() + 1 == cx.pe_count() {
            let connections = inspect::connections();
            assert!((1..cx.pe_count() - 1).contains(&connections), "{connections} connections");
            passed().send(());
        }
    }
}

#[expect(unconditional_recursion)]
fn descend(depth: u64) -> u64 {
    std::hint::black_box([depth; 100])[7] + descend(depth + 1)
}
