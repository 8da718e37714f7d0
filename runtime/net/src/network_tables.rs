//! [`NetworkTables`]: the tables that a job uses of its network provider, which it asks for once.

use crate::private_interfaces::{DeviceMemory, Diagnostics, SegmentRegistrations};

use crate::error::Result;
use crate::interfaces::{Messages, Registrations, Segments, Tagged, Transfers};
use crate::provider::{Provider, find_table};
use crate::providers::Providers;
use crate::table::Flags;

/// A provider's tables. What an absent one would do goes by messages, or is left undone.
#[derive(Clone, Copy)]
pub struct NetworkTables {
    pub(crate) messages: &'static dyn Messages,
    pub(crate) transfers: &'static dyn Transfers,
    pub(crate) tagged: Option<&'static dyn Tagged>,
    pub(crate) segments: Option<&'static dyn Segments>,
    pub(crate) registrations: Option<&'static dyn Registrations>,
    pub(crate) diagnostics: Option<&'static dyn Diagnostics>,
    pub(crate) device_memory: Option<&'static dyn DeviceMemory>,
    pub(crate) segment_registrations: Option<&'static dyn SegmentRegistrations>,
}

impl NetworkTables {
    /// The tables of `provider`. If it lacks one that a job needs, the error names the `others` that have it.
    pub fn of(provider: &dyn Provider, others: &Providers) -> Result<Self> {
        let is_trusted = Providers::is_built_in(provider);
        Ok(Self {
            // Entries' messages have no promised order.
            messages: others.table_of(provider, Flags::NONE)?,
            transfers: others.table_of(provider, Flags::NONE)?,
            tagged: find_table(provider, Flags::NONE),
            segments: find_table(provider, Flags::NONE),
            registrations: find_table(provider, Flags::NONE),
            diagnostics: find_table(provider, Flags::NONE),
            device_memory: find_table(provider, Flags::NONE).filter(|_| is_trusted),
            segment_registrations: find_table(provider, Flags::NONE).filter(|_| is_trusted),
        })
    }
}
