//! What a program declares, and the numbering of its letters, which is the same in all of its
//! processes.

mod declare;
pub(crate) mod membership;

use std::any::{Any, TypeId, type_name};
use std::hash::{Hash, Hasher};

use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};

use super::Letter;
use super::options::Options;
use super::parcel::Parcel;
use super::type_hash::TypeHash;
use super::wire::{self, Decoder, Receipt};
use crate::model::call::any_call::AnyCall;
use crate::model::call::any_message::{AnyEntry, AnyMessage};
use crate::model::collective::broadcast::{CallMembers, Spread};
use crate::model::collective::fence::Fence;
use crate::model::collective::section::{Multicast, SectionPart};
use crate::model::collective::{outbox, reduction, wave};
use crate::model::create::collection::Build;
use crate::model::create::seeds::Hungry;
use crate::model::init::Initialiser;
use crate::model::pe::Pe;
use crate::model::place::address::Target;
use crate::model::place::whereabouts::News;
use crate::model::readonly::Codec;
use crate::model::stall::quiescence::{Count, Subscription};
use crate::model::stall::survey::{Survey, SurveyRequest};
use crate::model::start::{Main, Start};
use crate::model::waiting::reply::Answer;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[derive(bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(crate) struct LetterId(u32);

impl LetterId {
    /// [`Start`]'s, which is registered first.
    pub(crate) const START: Self = Self(0);
    /// No letter's: options follow, and then a letter.
    pub(super) const OPTIONS: Self = Self(u32::MAX);
}

/// Sends a callback's value to its entry.
pub(crate) type Invoker<T> = fn(Target, Options, T);

struct Handler {
    name: &'static str,
    describe: fn() -> String,
    open: fn(Decoder<'_>) -> wire::Result<()>,
    /// For the call of an entry.
    entry: Option<&'static AnyEntry>,
    /// An [`Invoker`], for the call of an entry that can be a callback.
    invoker: Option<Box<dyn Any + Send + Sync>>,
}

/// What the modules of a program declare.
pub struct Registry {
    modules: FxHashSet<&'static str>,
    markers: FxHashSet<TypeId>,
    chares: FxHashSet<TypeHash>,
    ids: FxHashMap<TypeId, LetterId>,
    handlers: Vec<Handler>,
    /// By a base's call and a derived chare, the entry that runs.
    heirs: FxHashMap<(TypeId, TypeHash), &'static AnyEntry>,
    pub(crate) readonlies: Vec<Codec>,
    pub(crate) node_inits: Vec<Initialiser>,
    pub(crate) pe_inits: Vec<Initialiser>,
    pub(crate) main_chares: Vec<Main>,
}

impl Registry {
    pub(crate) fn new(register: fn(&mut Self)) -> Self {
        let mut registry = Self {
            modules: FxHashSet::default(),
            markers: FxHashSet::default(),
            chares: FxHashSet::default(),
            ids: FxHashMap::default(),
            handlers: Vec::new(),
            heirs: FxHashMap::default(),
            readonlies: Vec::new(),
            node_inits: Vec::new(),
            pe_inits: Vec::new(),
            main_chares: Vec::new(),
        };
        registry.letter::<Start>();
        registry.letter::<Receipt>();
        registry.letter::<News>();
        registry.letter::<Hungry>();
        registry.letter::<Answer>();
        registry.letter::<AnyCall>();
        registry.letter::<outbox::Notice>();
        registry.letter::<reduction::Notice>();
        registry.letter::<SectionPart>();
        registry.letter::<Subscription>();
        registry.letter::<SurveyRequest>();
        registry.letter::<wave::Wave<Count>>();
        registry.letter::<wave::Wave<Survey>>();
        registry.letter::<Fence>();
        registry.letter::<wave::Wave<Fence>>();
        registry.letter::<Parcel<Spread<Fence>, ()>>();
        registry.letter::<Parcel<Spread<Build>, ()>>();
        registry.letter::<Parcel<Spread<CallMembers>, AnyMessage>>();
        registry.letter::<Parcel<Multicast, AnyMessage>>();
        register(&mut registry);
        registry
    }

    fn letter<L: Letter>(&mut self) -> LetterId {
        let open = |frame: Decoder<'_>| frame.open::<L>();
        self.add_letter(TypeId::of::<L>(), type_name::<L>(), L::describe, open)
    }

    fn add_letter(
        &mut self,
        letter: TypeId,
        name: &'static str,
        describe: fn() -> String,
        open: fn(Decoder<'_>) -> wire::Result<()>,
    ) -> LetterId {
        *self.ids.entry(letter).or_insert_with(|| {
            let id = LetterId(self.handlers.len().try_into().expect("under 2^32 entries"));
            self.handlers.push(Handler { name, describe, open, entry: None, invoker: None });
            id
        })
    }

    fn add_entry(&mut self, call: LetterId, entry: &'static AnyEntry) {
        self.chares.insert((entry.chare)());
        self.handlers[call.0 as usize].entry = Some(entry);
    }

    fn add_invoker(&mut self, entry: &AnyEntry, invoker: Box<dyn Any + Send + Sync>) {
        let call = self.call_of(entry);
        self.handlers[call.0 as usize].invoker = Some(invoker);
    }

    fn add_heir(&mut self, base: &AnyEntry, derived: &'static AnyEntry) {
        self.heirs.insert(((base.call)(), (derived.chare)()), derived);
    }

    #[inline]
    pub(crate) fn id_of<L: Letter>(&self) -> LetterId {
        self.id(TypeId::of::<L>(), L::describe)
    }

    #[inline]
    fn id(&self, letter: TypeId, describe: fn() -> String) -> LetterId {
        let Some(&id) = self.ids.get(&letter) else { membership::refuse(describe()) };
        id
    }

    /// The number of an entry's call.
    pub(crate) fn call_of(&self, entry: &AnyEntry) -> LetterId {
        let Some(&id) = self.ids.get(&(entry.call)()) else { membership::refuse(entry.info) };
        id
    }

    /// The entry that a letter calls, if it is a call.
    pub(crate) fn entry_of(&self, call: LetterId) -> Option<&'static AnyEntry> {
        self.handlers.get(call.0 as usize)?.entry
    }

    /// What a `chare` runs for a call of `entry`: that, or what it has inherited or overridden.
    pub(crate) fn entry_for(
        &self,
        entry: &'static AnyEntry,
        chare: TypeHash,
    ) -> Option<&'static AnyEntry> {
        if (entry.chare)() == chare {
            return Some(entry);
        }
        self.heirs.get(&((entry.call)(), chare)).copied()
    }

    pub(crate) fn invoker<T: 'static>(&self, id: LetterId) -> Option<Invoker<T>> {
        self.handlers.get(id.0 as usize)?.invoker.as_ref()?.downcast_ref().copied()
    }

    /// Opens the rest of a frame. One that cannot be read ends the job.
    pub(crate) fn open(&self, pe: &Pe, id: LetterId, frame: Decoder<'_>) {
        let Some(handler) = self.handlers.get(id.0 as usize) else {
            return pe.scheduler.fail("a message came for no entry of this program");
        };
        if let Err(error) = (handler.open)(frame) {
            let subject = error.method().map_or_else(handler.describe, ToString::to_string);
            pe.scheduler.fail(format!("cannot read a message for {subject}: {error}"));
        }
    }
}

/// Equal for registries that number their letters alike.
impl Hash for Registry {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.handlers.iter().for_each(|handler| handler.name.hash(state));
        self.readonlies.iter().for_each(|readonly| readonly.name.hash(state));
    }
}
