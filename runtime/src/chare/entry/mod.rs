//! An entry's message, and its delivery to a chare that is on this PE.

pub(crate) mod any_message;
pub(crate) mod any_value;
pub(crate) mod attributes;
pub(crate) mod content;
pub(crate) mod delivery;
pub(crate) mod holds;
pub(crate) mod marshal;
pub(crate) mod method;
pub(crate) mod param_codec;
pub(crate) mod parking;
pub(crate) mod table;
