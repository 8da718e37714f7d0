//! What involves many PEs at once: broadcasts, reductions and sections, and the trees under them.

pub(crate) mod broadcast;
pub(crate) mod fence;
pub(crate) mod gathering;
mod ordered;
pub(crate) mod outbox;
mod overflow;
#[doc(alias = "CkReduction")]
pub mod reduce;
pub(crate) mod reduction;
pub(crate) mod section;
pub(crate) mod total;
pub(crate) mod tree;
pub(crate) mod wave;
