//! Load balancing: moving the elements of [`Migratable`](crate::Migratable) arrays to even out the PEs' work.
//!
//! `+balancer NAME` or [`Job::balancer`](crate::Job::balancer) chooses a [`Balancer`]. It takes a step
//! when the elements that [opt in](crate::Migratable::USES_AT_SYNC) have called
//! [`Cx::at_sync`](crate::Cx::at_sync), and [periodically](crate::Job::balance_every).

mod at_sync;
mod balancer;
mod database;
mod loads;
mod plan;
mod settings;
mod step;
mod strategies;

pub use balancer::Balancer;
pub(crate) use database::LoadDatabase;
pub use loads::{Loads, Object, Traffic};
pub(crate) use settings::{BalancerSettings, UnknownBalancer};
pub(crate) use step::{Balancing, register};
pub use strategies::{Comm, Greedy, Refine, Rotate};
