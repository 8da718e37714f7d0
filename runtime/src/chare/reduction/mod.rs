//! Reductions over collections and sections: the reducers, and the parts that drive their protocols.

pub(crate) mod collection;
mod integers;
mod ordered;
mod overflow;
pub(crate) mod partial;
#[doc(alias = "CkReduction")]
pub mod reduce;
pub(crate) mod reducer;
pub(crate) mod section;
pub(crate) mod unfinished;
