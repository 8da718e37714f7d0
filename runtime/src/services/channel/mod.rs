//! [`Channel`]: ordered sends and receives between two chares.
//!
//! The two ends [find each other](connect) and agree on a route. Between hosts that is the [provider's own tag
//! matching](tagged), so that a receive is with the network before its message is sent. Otherwise the data goes
//! in [active messages](end), and is matched and transferred as that of a `nocopypost` parameter is.

use crate::message::Handlers;
mod address;
mod connect;
mod device_order;
mod end;
mod handle;
mod receives;
mod tagged;
mod waits;

pub(crate) use connect::Connections;
pub(crate) use end::Channels;
pub use handle::Channel;
pub(crate) use tagged::TaggedRoute;

pub(crate) fn register(handlers: &mut Handlers) {
    handlers.add::<connect::ConnectMessage>();
    handlers.add::<end::ChannelData>();
}
