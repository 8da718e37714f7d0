//! Providers that are plugged in through the public API alone.

mod sockets;
mod wrappers;

pub use sockets::Sockets;
pub use wrappers::{LOSSY, NAMESAKE, WATCHFUL};
