//! Where posted buffers and incoming payloads meet, and the transfer that follows.
//!
//! A post entry gives each payload of a message a [`Tag`], which makes it a *match*. Posts and matches wait
//! for each other in a [`MatchTable`](table::MatchTable), which the [`Matcher`] chooses by the tag's scope. When two meet, the
//! PE that has the message copies the data, or has [`Transfers`] fetch it. Until its last buffer is full, the message
//! is among the [`PendingMessages`].
//!
//! Channels and ranks use the same table and the same transfers. Their messages run no entry, and keep their order,
//! so they reach the table through an [`Inbox`] in place of the matcher.

mod backlog;
mod body;
mod device_copy;
mod envelope;
mod inbox;
mod matcher;
mod misfit;
pub(crate) mod numbered;
mod pending;
mod post;

mod recording;
mod rendezvous;
mod sequence;
mod table;
mod tag;
mod transfers;

pub(crate) use body::{Body, Header, Resume, WithBody};
pub(crate) use device_copy::after_work_of;
pub(crate) use envelope::{Context, Envelope, Pattern};
pub(crate) use inbox::{Inbox, InboxMessage};
pub(crate) use matcher::{BranchId, ListedPost, Matcher, PostId, PrivateTags, SharedTags};
pub(crate) use misfit::Misfit;
pub(crate) use pending::{MessageId, PendingMessages, Resumption};
pub use post::{Filled, Post};
pub(crate) use post::{PostSlot, PostedBuffer};
pub(crate) use sequence::{ReorderBuffer, SequenceNumber};
pub(crate) use table::Queues;
pub use tag::{Tag, TagValue};
pub(crate) use transfers::Transfers;
