//! Watching a job from PE 0: quiescence, and the report of a job that cannot go on.

pub(crate) mod quiescence;
pub(crate) mod report;
pub(crate) mod survey;
mod timer_hold;
mod wait;
