//! A chare on its PE: the traits that make a type one, its context, and the running of its methods.
//!
//! A [`Cx`](cx::Cx) is the runtime's [record] of a chare, and the [cell] that has the chare's own
//! value. The PE's [directory] owns it.

pub(crate) mod cell;
pub(crate) mod collection;
pub(crate) mod cx;
pub(crate) mod directory;
pub(crate) mod dormant;
pub(crate) mod external;
pub(crate) mod members;
pub(crate) mod meter;
pub(crate) mod outcome;
pub(crate) mod population;
pub(crate) mod record;
pub(crate) mod runner;
pub(crate) mod section_handle;
pub(crate) mod traits;
