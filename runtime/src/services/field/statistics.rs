//! What a field has copied.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::status::Side;

/// A field's copies between its two sides. Its parts that are sent or posted do not count.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Statistics {
    /// The copies from the host to the device.
    pub to_device: Traffic,
    /// The copies from the device to the host.
    pub to_host: Traffic,
}

/// The copies in one direction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Traffic {
    /// How many copies have been made or queued.
    pub transfers: u64,
    /// The sum of their sizes.
    pub bytes: u64,
    /// How long they took, without the kernels that they waited for. A queued copy is timed by the
    /// device, and has been added once [`Field::wait`](super::Field::wait) returns.
    pub time: Duration,
}

impl Statistics {
    pub(super) fn towards(&mut self, side: Side) -> &mut Traffic {
        match side {
            Side::Host => &mut self.to_host,
            Side::Device => &mut self.to_device,
        }
    }
}

impl Traffic {
    pub(super) fn count(&mut self, bytes: usize) {
        self.transfers += 1;
        self.bytes += bytes as u64;
    }
}
