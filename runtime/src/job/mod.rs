//! Running a job, from its flags to its exit status.
//!
//! | files | do |
//! |---|---|
//! | `config`, `flags`, `size` | describe the job |
//! | `run`, `runtime`, `c`, `testing`, `error` | are the program's ways in and out |
//! | `link`, `call_server`, `collective_calls` | run the calls of a job that stays up |
//! | `handshake`, `hello`, `placement`, `routing`, `connection` | find out where each process is, and what joins them |
//! | `processes`, `workers`, `supervisor`, `cores` | run one process of a real job, with a thread for each PE |
//! | `keeper` | holds copies of a resilient job, and restarts its processes after a loss |
//! | `simulation` | runs all processes on one thread |
//! | `pe`, `parts`, `services`, `event_loop` | assemble one PE and run it |
//! | `monitor`, `signal` | detect quiescence, and report what waits |
//! | `records`, `collector`, `statistics`, `info` | print `+trace`, `+stats` and `+info` |

mod assembly;
#[cfg(feature = "c")]
pub mod c;
mod call_server;
mod collective_calls;
mod collector;
mod config;
mod connection;
mod cores;
mod error;
mod event_loop;
mod exit_guard;
mod flags;
mod handshake;
mod hello;
mod info;
mod keeper;
mod link;
mod monitor;
mod parts;
mod pe;
mod placement;
mod probe;
mod processes;
mod records;
mod routing;
mod run;
mod runtime;
mod services;
mod signal;
mod simulation;
mod size;
mod statistics;
mod stop_signal;
mod supervisor;
mod testing;
mod trimming;
mod workers;

pub use config::Job;
pub use error::{JobError, UsageError};
pub use run::run;
pub use runtime::Runtime;
pub use simulation::run_tapped;
pub use testing::TestArguments;
