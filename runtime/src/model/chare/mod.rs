//! A chare on its PE: the traits that make a type one, its context, and access to its state.

mod cx;
pub(crate) mod local;
pub(crate) mod lodging;
mod outcome;
mod seat;
mod tenant;
mod traits;

pub use cx::{Cx, Posted};
pub use lodging::This;
pub use outcome::{Constructed, Failure, Outcome, Result, Returned};
pub(crate) use seat::{Life, Seat, panic_cause};
pub(crate) use tenant::Tenant;
pub use traits::{Args, Array, Branch, Chare, Destructible, Kind, MainChare, Member, Unshared};
