//! [`Direct`]: a provider's word that it moves a device's memory itself.

use super::{Endpoint, Interface};
use crate::backend::Backend;

/// Not public, since it has the other tables take buffers that do not deref.
pub(crate) trait Direct: Sync {
    /// Whether [`Transfers`](super::Transfers) and [`Tagged`](super::Tagged) take the memory of this
    /// back end's devices, by its raw address.
    fn reaches(&self, endpoint: &mut dyn Endpoint, backend: Backend) -> bool;
}

impl Interface for dyn Direct {
    const NAME: &str = "device memory";
    const VERSION: u32 = 1;
}
