//! Proxies, and the ways from them to a chare: a call to one, a broadcast, and a multicast.

pub(crate) mod broadcast;
pub(crate) mod forwarding;
pub(crate) mod held;
pub(crate) mod local;
pub(crate) mod members;
pub(crate) mod multicast;
pub(crate) mod proxy;
pub(crate) mod proxy_type;
pub(crate) mod receive;
pub(crate) mod section_callbacks;
pub(crate) mod send;
