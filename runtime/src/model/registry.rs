//! The numbering of a program's letters, which is the same in all of its processes.

use std::any::{Any, TypeId, type_name};
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};

use super::address::Target;
use super::broadcast::Broadcast;
use super::chare::{Chare, Kind, MainChare};
use super::create::{Create, CreateBranch, CreateMembers};
use super::invoke::{self, Call, CallMembers};
use super::method::{Constructor, Entry, Message, Param};
use super::pe::Pe;
use super::readonly::{Codec, Variable};
use super::reduction::Partial;
use super::start::Start;
use super::wire::{self, Decoder, Letter, Receipt};
use crate::matching::Payload;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[derive(bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(super) struct LetterId(u32);

impl LetterId {
    /// [`Start`]'s, which is registered first.
    pub(super) const START: Self = Self(0);
}

/// Sends a value to an entry whose parameters it is.
pub(super) type Invoker<T> = fn(Target, T);

struct Handler {
    name: &'static str,
    describe: fn() -> String,
    open: fn(Decoder<'_>) -> wire::Result<()>,
    /// An [`Invoker`], for the call of an entry that can be a callback.
    invoker: Option<Box<dyn Any + Send + Sync>>,
}

/// What the modules of a program declare.
pub struct Registry {
    modules: FxHashSet<&'static str>,
    ids: FxHashMap<TypeId, LetterId>,
    handlers: Vec<Handler>,
    pub(super) readonlies: Vec<Codec>,
}

impl Registry {
    pub(crate) fn of<M: MainChare>() -> Self {
        let mut registry = Self {
            modules: FxHashSet::default(),
            ids: FxHashMap::default(),
            handlers: Vec::new(),
            readonlies: Vec::new(),
        };
        registry.letter::<Start>();
        registry.letter::<Receipt>();
        registry.letter::<Partial>();
        M::register(&mut registry);
        registry
    }

    /// Whether the module at `path` is new, and so has to register its declarations.
    pub fn module(&mut self, path: &'static str) -> bool {
        self.modules.insert(path)
    }

    /// Adds a readonly.
    pub fn readonly<T: Param + Sync>(&mut self, readonly: &'static impl AsRef<Variable<T>>) {
        self.readonlies.push(readonly.as_ref().codec());
    }

    /// Adds the constructor of a singleton, an array or a group.
    pub fn constructor<K: Constructor<Chare: Chare<State = K::Chare>>>(&mut self) {
        if const { matches!(K::Chare::KIND, Kind::Singleton) } {
            self.letter::<Create<K>>();
        } else {
            self.letter::<Broadcast<CreateMembers<K>>>();
        }
    }

    /// Adds the constructor of a nodegroup.
    pub fn node_constructor<K: Constructor<Chare: Chare<State = Arc<K::Chare>> + Send + Sync>>(
        &mut self,
    ) {
        self.letter::<Broadcast<CreateBranch<K>>>();
    }

    /// Adds an entry.
    pub fn entry<E: Entry>(&mut self) {
        if const { !matches!(E::Chare::KIND, Kind::Main | Kind::Singleton) } {
            self.letter::<Broadcast<CallMembers<E>>>();
        }
        self.letter::<Call<E>>();
    }

    /// Adds an entry that can be a callback.
    pub fn callback_entry<E: Entry<Views = [Payload; 0], Posts = [Payload; 0]>>(&mut self) {
        self.entry::<E>();
        let invoker: Invoker<E::Params> =
            |target, params| invoke::send_to::<E>(target, Message { params, views: [], posts: [] });
        let id = self.id_of::<Call<E>>();
        self.handlers[id.0 as usize].invoker = Some(Box::new(invoker));
    }

    fn letter<L: Letter>(&mut self) {
        let id = LetterId(self.handlers.len().try_into().expect("under 2^32 entries"));
        self.ids.insert(TypeId::of::<L>(), id);
        self.handlers.push(Handler {
            name: type_name::<L>(),
            describe: L::describe,
            open: |frame| frame.open::<L>(),
            invoker: None,
        });
    }

    #[inline]
    #[track_caller]
    pub(super) fn id_of<L: Letter>(&self) -> LetterId {
        let Some(&id) = self.ids.get(&TypeId::of::<L>()) else {
            panic!("{} is not part of this job: {UNREGISTERED}", L::describe())
        };
        id
    }

    pub(super) fn invoker<T: 'static>(&self, id: LetterId) -> Option<Invoker<T>> {
        self.handlers.get(id.0 as usize)?.invoker.as_ref()?.downcast_ref().copied()
    }

    /// Opens the rest of a frame. One that cannot be read ends the job.
    pub(super) fn open(&self, pe: &Pe, id: LetterId, frame: Decoder<'_>) {
        let Some(handler) = self.handlers.get(id.0 as usize) else {
            return pe.scheduler.fail("a message came for no entry of this program");
        };
        if let Err(error) = (handler.open)(frame) {
            pe.scheduler
                .fail(format!("cannot read a message for {}: {error}", (handler.describe)()));
        }
    }
}

pub(super) const UNREGISTERED: &str =
    "name its module with `extern module` in the main chare's module";

/// Equal for registries that number their letters alike.
impl Hash for Registry {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.handlers.iter().for_each(|handler| handler.name.hash(state));
        self.readonlies.iter().for_each(|readonly| readonly.name.hash(state));
    }
}
