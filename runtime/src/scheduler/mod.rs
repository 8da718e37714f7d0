//! One scheduler per PE: it runs tasks one at a time, carries frames, and sleeps when idle.
//!
//! A task is a closure. The scheduler knows nothing of what tasks and frames mean: the loop in
//! `job/event_loop.rs` calls it, and hands what it returns to the layers above. A task finds the state that
//! it needs as a [`PeLocal`] part.

mod backoff;
pub(crate) mod blame;
mod bundles;
mod clock;

mod counters;
mod device_events;
mod frames;
mod idle;
mod lane;
mod loops;
mod network;
mod pacer;
mod pe_local;
mod priority;
mod process;
pub(crate) mod recorder;
mod site;
mod system_tasks;
mod tasks;
mod timers;
mod waiters;

pub(crate) use backoff::Backoff;
pub(crate) use clock::SimulatedClock;
pub(crate) use idle::{IdleWork, SimulatedTurn};
pub(crate) use lane::SenderId;
pub(crate) use network::{FrameCost, FrameCounts, FrameKind, Network, TrafficClass, recycle};
pub(crate) use pacer::{Pacer, ROUND};
pub(crate) use pe_local::{AnyPart, PeLocal, part, pe_local};
pub(crate) use priority::Priority;
pub(crate) use process::{Process, Threading};
pub(crate) use site::Site;
pub use site::{BufferInfo, MethodInfo, PackedIndex};
pub(crate) use tasks::Scheduler;
pub(crate) use timers::TimerId;
pub(crate) use waiters::{EventCount, Subscription};
