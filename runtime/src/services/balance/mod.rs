//! Load balancing: moving the elements of [`Migratable`](crate::Migratable) arrays to even out the PEs' work.
//!
//! `+balancer NAME` or [`Job::balancer`](crate::Job::balancer) chooses a [`Balancer`]. It takes a step
//! when the elements that [opt in](crate::Migratable::USES_AT_SYNC) have called
//! [`Cx::at_sync`](crate::Cx::at_sync), [when the program asks](crate::Cx::balance_now), and [periodically](crate::Job::balance_every).

mod auto;
mod balancer;
mod bisect;
mod curve;
mod cx;
mod database;
mod loads;
mod plan;
mod settings;
mod step;
mod strategies;
#[cfg(test)]
mod tests;
mod tree;

pub use auto::Auto;
pub use balancer::Balancer;
pub use bisect::Bisect;
pub use curve::Curve;
pub(crate) use database::LoadDatabase;
pub use loads::{ArrayId, Loads, Object, Traffic};
pub(crate) use settings::{BalancerSettings, Needs, UnknownBalancer};
pub(crate) use step::{Balancing, register};
pub use strategies::{Comm, Greedy, Refine, Rotate};
pub use tree::Tree;
