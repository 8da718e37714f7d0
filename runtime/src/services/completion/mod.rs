//! How a program learns that a [one-sided access](crate::rma), or a send or receive on a
//! [`Channel`](crate::Channel), is complete. Each such call takes one of these:
//!
//! | to get | deferred | eager |
//! |---|---|---|
//! | a future, [`Eventual`] | [`AsFuture`] | `Eager(AsFuture)` |
//! | one more count on a [`Promise`] | `&promise` | `Eager(&promise)` |
//! | a call of a closure on this PE | [`AsCall`]`(closure)` | `Eager(AsCall(closure))` |
//! | an entry or a `when` | a [`Callback`](crate::Callback) | |
//! | nothing | `()` | |
//!
//! A deferred completion is never signalled before the running entry returns or awaits. An [`Eager`]
//! one is signalled within the call, if the operation finishes there, and then costs no allocation.

mod deferred;
mod eventual;
mod notify;
mod promise;
mod sources;

pub(crate) use deferred::Completions;
pub(super) use deferred::{defer, on_behalf_of, running_site};
pub use eventual::{Eventual, in_completion_order, wait_all, wait_any};
pub use notify::{AsCall, AsFuture, Eager, Notify};
pub use promise::Promise;
pub(crate) use sources::SourceWatches;
