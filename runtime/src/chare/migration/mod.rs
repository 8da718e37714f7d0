//! Moving an array element to another PE, at any time.
//!
//! ```text
//! old PE --MigrationRequest--> home --Granted--> old PE --Arrival--> new PE --Constructed--> home
//!                                                old PE <--Landed--- new PE
//! ```
//!
//! 1. The old PE takes the element and those bound to it out of its directory, and holds their messages.
//! 2. Transfers that have met a post finish, and the data of those that have not comes to that PE.
//! 3. The elements are [packed](pack), with all that waits in them.
//! 4. Once that PE's earlier insertions are done, their home is told, and holds their messages from
//!    then on. When it has answered, they go.
//! 5. The new PE unpacks them, and tells the home as if they had been constructed there.
//! 6. The old PE [replays](crate::protocol::replay) the broadcasts that they have missed on the way.
//!
//! A bound element that is inserted meanwhile is never constructed on the old PE, as it might be
//! unable to move. It goes ahead to the new PE, and is constructed there right after the arrival. The
//! migration then cannot wait for insertions in step 4, so the new PE's outbox waits for them instead.
//!
//! A reduction needs nothing more: it counts its members by a checksum, wherever they are.

pub(crate) mod arrival;
pub(crate) mod departure;
pub(crate) mod messages;
pub(crate) mod migratable;
pub(crate) mod pack;
pub(crate) mod vtable;
