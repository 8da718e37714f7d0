//! The tables of messages, transfers and tagged messages, for a provider that has only a [`Link`].
//!
//! A link carries *packets* of a bounded length, in any order. Longer data, and data that must wait for its buffer,
//! goes by *rendezvous*: its sender *holds* it, its packet only announces it, and the receiver's link *pulls* it straight into its target.
//!
//! | what is sent | its packet has | it is pulled |
//! |---|---|---|
//! | a short frame, or a short copied tagged message | the data | |
//! | a long frame | a rendezvous | when the receiver has room |
//! | an offer | a rendezvous | when it is fetched |
//! | any other tagged message | a rendezvous | when it meets a post |
//!
//! Tags are matched here and not by the network. So every network has all 64 bits, any number of posts, and a list of
//! its unexpected messages.

mod endpoint;
mod link;
mod tables;
mod tags;

pub(crate) use endpoint::PacketEndpoint;
pub(crate) use link::{Header, Held, Kind, Link, LinkEvent, Rendezvous, Target};
pub(crate) use tables::PacketTables;
