//! Watching a job from the main PE: quiescence, and the report of a job that cannot go on.
//!
//! Both need to look into every part of a PE, which is why they are here and not among those parts.

mod cause;
mod collectives;
mod detection;
mod report;
mod wait;
mod waits;

pub(super) use collectives::OpenCollectives;
pub(super) use detection::{Monitor, ReportCause};
pub(super) use report::StallReport;
pub(super) use waits::Waits;
