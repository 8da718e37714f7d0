//! Calling an entry: proxies, callbacks, and the way from them to the user's method.

pub(crate) mod any_call;
pub(crate) mod any_message;
pub(crate) mod any_value;
pub(crate) mod batch;
pub(crate) mod callback;
pub(crate) mod content;
mod deliver;
mod inline;
pub(crate) mod invoke;
pub(crate) mod manner;
pub(crate) mod marshal;
pub(crate) mod method;
pub(crate) mod parked;
pub(crate) mod proxy;
pub(crate) mod proxy_type;
