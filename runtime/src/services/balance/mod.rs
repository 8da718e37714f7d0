#![doc = include_str!("mod.md")]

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
