//! Running a job, from its flags to its exit status.
//!
//! | files | do |
//! |---|---|
//! | `config`, `flags`, `size` | describe the job |
//! | `run`, `error` | are the program's way in and out |
//! | `handshake`, `hello`, `placement`, `routing`, `connection` | find out where each process is, and what joins them |
//! | `processes`, `supervisor`, `cores` | run one process of a real job, with a thread for each PE |
//! | `simulation` | runs all processes on one thread |
//! | `pe`, `parts`, `services`, `event_loop` | assemble one PE and run it |
//! | `monitor`, `signal` | detect quiescence, and report what waits |
//! | `records`, `collector`, `statistics`, `info` | print `+trace`, `+stats` and `+info` |

mod assembly;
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
mod monitor;
mod parts;
mod pe;
mod placement;
mod probe;
mod processes;
mod records;
mod routing;
mod run;
mod services;
mod signal;
mod simulation;
mod size;
mod statistics;
mod supervisor;
mod trimming;

pub use config::Job;
pub use error::{JobError, UsageError};
pub use run::run;
pub use simulation::run_tapped;
