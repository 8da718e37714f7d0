//! What an entry's attributes ask of the runtime.

use super::method::Constructor;
use crate::model::chare::lodging::Access;
use crate::model::create::insert;
use crate::model::letter::options::Options;
use crate::model::pe::Pe;
use crate::model::place::address::Key;
use crate::provider::PeId;
use crate::scheduler::Priority;

/// Inserts a missing element from its home: on the given PE, or else there.
type Demand = fn(&Pe, Key, Option<PeId>);

/// How calls to an entry are sent and run.
#[derive(Clone, Copy)]
pub struct Manner {
    pub(crate) access: Access,
    is_expedited: bool,
    pub(crate) is_inline: bool,
    /// The most calls in a batch.
    pub(crate) batch: Option<usize>,
    pub(super) demand: Option<Demand>,
    names_caller: bool,
}

impl Manner {
    /// That of an entry without attributes.
    pub const PLAIN: Self = Self {
        access: Access::Exclusive,
        is_expedited: false,
        is_inline: false,
        batch: None,
        demand: None,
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

    /// `[createhome]`
    pub const fn create_home<K: Constructor<Params = ()>>(self) -> Self {
        Self { demand: Some(insert::on_demand::<K>), ..self }
    }

    /// `[createhere]`
    pub const fn create_here<K: Constructor<Params = ()>>(self) -> Self {
        Self { names_caller: true, ..self.create_home::<K>() }
    }

    /// The PE that is to run a call for a chare on `host`. A branch's shared entries go round its PEs.
    #[inline(always)]
    pub(super) fn runner(&self, pe: &Pe, host: PeId) -> PeId {
        if let Access::Exclusive = self.access {
            return host;
        }
        let turn = pe.branch_calls.replace(pe.branch_calls.get().wrapping_add(1));
        PeId(host.0 + turn % pe.topology().per_process)
    }

    /// Adds the options that the attributes imply.
    #[inline(always)]
    pub(crate) fn adjust(&self, pe: &Pe, mut options: Options) -> Options {
        if self.is_expedited {
            options.priority = Priority::EXPEDITED;
        }
        if self.names_caller {
            options.caller = Some(pe.scheduler.id());
        }
        options
    }
}
