//! Where chares are: indices, addresses, maps, and each PE's directory.
//!
//! Every chare has a *home*, a PE that all can work out: an element's is given by its array's map,
//! and a singleton's is its creator. The PE in an address is only where to look first. A message
//! that does not find its chare goes to the home, which passes it on or keeps it.

pub(crate) mod address;
pub(crate) mod collection;
pub(crate) mod directory;
pub(crate) mod family;
pub(crate) mod hints;
pub(crate) mod index;
pub(crate) mod layout;
pub(crate) mod order;
pub(crate) mod rebase;
pub(crate) mod series;
mod unborn;
pub(crate) mod whereabouts;
