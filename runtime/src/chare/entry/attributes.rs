//! What an entry's attributes ask of the runtime.

use charmeuse_net::PeId;

use crate::chare::address::ids::ChareId;
use crate::chare::object::cell::Access;
use crate::message::Options;
use crate::scheduler::Priority;

/// Inserts a missing element from its home: on the given PE, or else there.
type InsertOnDemand = fn(ChareId, Option<PeId>);

/// How calls to an entry are sent and run.
#[derive(Clone, Copy)]
pub struct EntryAttributes {
    pub(crate) access: Access,
    pub(crate) is_expedited: bool,
    pub(crate) is_inline: bool,
    /// The most calls in a batch.
    pub(crate) batch: Option<usize>,
    pub(crate) on_demand: Option<InsertOnDemand>,
    /// A call says which PE has sent it, for `[createhere]`.
    pub(crate) names_caller: bool,
}

impl EntryAttributes {
    /// The attributes of an entry that declares none.
    pub const PLAIN: Self = Self {
        access: Access::Exclusive,
        is_expedited: false,
        is_inline: false,
        batch: None,
        on_demand: None,
        names_caller: false,
    };

    /// A nodegroup's entry that takes `&self`.
    pub const fn shared(self) -> Self {
        Self { access: Access::Shared, ..self }
    }

    /// `[expedited]`
    pub const fn expedited(self) -> Self {
        Self { is_expedited: true, ..self }
    }

    /// `[inline]`
    pub const fn inline(self) -> Self {
        Self { is_inline: true, ..self }
    }

    /// `[aggregate]`
    pub const fn batched(self, calls: usize) -> Self {
        Self { batch: Some(calls), ..self }
    }

    /// Adds the options that the attributes imply.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn adjust(&self, sender: PeId, mut options: Options) -> Options {
        if self.is_expedited {
            options.priority = Priority::EXPEDITED;
        }
        if self.names_caller {
            options.caller = Some(sender);
        }
        options
    }
}
