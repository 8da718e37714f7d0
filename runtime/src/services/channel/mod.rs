//! [`Channel`]: ordered sends and receives between two chares.
//!
//! The two [ends](end) [find each other](connect) and agree on a route. Between hosts that is the [provider's own tag
//! matching](tagged), so that a receive is with the network before its message is sent. Otherwise the data goes
//! in [active messages](traffic), and is matched and transferred as that of a `nocopypost` parameter is.
//!
//! If either chare is `Migratable`, the route is active messages between hosts too. They name the end by its chare, and are
//! passed on as calls are, so the other end need not be told of a move.

use crate::message::Handlers;

mod address;
mod attachment;
mod connect;
mod end;
mod handle;
mod receives;
mod serial;
mod tagged;
mod traffic;
mod waits;

pub(crate) use attachment::ENDS;
pub(crate) use connect::Connections;
pub use handle::Channel;
pub(crate) use tagged::TaggedRoute;
pub(crate) use traffic::Channels;

pub(crate) fn register(handlers: &mut Handlers) {
    handlers.add::<connect::ConnectMessage>();
    handlers.add::<traffic::ChannelData>();
    handlers.add::<traffic::ForwardedData>();
}
