//! The numbering of a program's letters, which is the same in all of its processes.

use std::any::{Any, TypeId, type_name};
use std::hash::{Hash, Hasher};

use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};

use super::Letter;
use super::options::Options;
use super::parcel::Parcel;
use super::wire::{self, Decoder, Receipt};
use crate::model::call::batch::Batch;
use crate::model::call::invoke::{self, Call};
use crate::model::call::method::{CallbackEntry, Constructor, Entry, Message, Param, Payloads};
use crate::model::chare::{self, Chare};
use crate::model::collective::broadcast::{CallMembers, Spread};
use crate::model::collective::fence::Fence;
use crate::model::collective::section::{Multicast, SectionPart};
use crate::model::collective::{outbox, reduction, wave};
use crate::model::create::collection::{Build, BuildBranch};
use crate::model::create::insert::Insert;
use crate::model::create::seeds::Hungry;
use crate::model::create::singleton::Sow;
use crate::model::init::{Init, Initialiser};
use crate::model::pe::Pe;
use crate::model::place::address::Target;
use crate::model::place::whereabouts::News;
use crate::model::readonly::{Codec, Variable};
use crate::model::stall::quiescence::{Count, Subscription};
use crate::model::stall::survey::{Survey, SurveyRequest};
use crate::model::start::Start;
use crate::model::waiting::reply::Answer;
use crate::scheduler::MethodInfo;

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
    method: Option<&'static MethodInfo>,
    /// An [`Invoker`], for the call of an entry that can be a callback.
    invoker: Option<Box<dyn Any + Send + Sync>>,
}

/// What the modules of a program declare.
pub struct Registry {
    modules: FxHashSet<&'static str>,
    ids: FxHashMap<TypeId, LetterId>,
    handlers: Vec<Handler>,
    pub(crate) readonlies: Vec<Codec>,
    pub(crate) node_inits: Vec<Initialiser>,
    pub(crate) pe_inits: Vec<Initialiser>,
}

impl Registry {
    pub(crate) fn new(register: fn(&mut Self)) -> Self {
        let mut registry = Self {
            modules: FxHashSet::default(),
            ids: FxHashMap::default(),
            handlers: Vec::new(),
            readonlies: Vec::new(),
            node_inits: Vec::new(),
            pe_inits: Vec::new(),
        };
        registry.letter::<Start>();
        registry.letter::<Receipt>();
        registry.letter::<News>();
        registry.letter::<Hungry>();
        registry.letter::<Answer>();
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
        register(&mut registry);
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

    /// Adds an `initnode` function.
    pub fn init_node(&mut self, name: &'static str, run: fn(&Init) -> chare::Result<()>) {
        self.node_inits.push(Initialiser { name, run });
    }

    /// Adds an `initproc` function.
    pub fn init_proc(&mut self, name: &'static str, run: fn(&Init) -> chare::Result<()>) {
        self.pe_inits.push(Initialiser { name, run });
    }

    /// Adds the constructor of a singleton.
    pub fn chare_constructor<K: Constructor>(&mut self) {
        self.letter::<Parcel<Sow, Message<K>>>();
    }

    /// Adds the constructor of an array.
    pub fn array_constructor<K: Constructor>(&mut self) {
        self.group_constructor::<K>();
        self.letter::<Parcel<Insert, Message<K>>>();
    }

    /// Adds the constructor of a group.
    pub fn group_constructor<K: Constructor>(&mut self) {
        self.letter::<Parcel<Spread<Build>, Message<K>>>();
    }

    /// Adds the constructor of a nodegroup.
    pub fn node_constructor<K: Constructor<Chare: Send + Sync>>(&mut self) {
        self.letter::<Parcel<Spread<BuildBranch>, Message<K>>>();
    }

    /// Adds an entry.
    pub fn entry<E: Entry>(&mut self) {
        self.letter::<Call<E>>().method = Some(E::INFO);
        if const { E::Chare::KIND.is_collection() } {
            self.letter::<Parcel<Spread<CallMembers>, Message<E>>>();
            self.letter::<Parcel<Multicast, Message<E>>>();
        }
        if const { E::MANNER.batch.is_some() } {
            self.letter::<Batch<E>>();
        }
    }

    /// Adds an entry that can be a callback.
    pub fn callback_entry<E: CallbackEntry>(&mut self) {
        self.entry::<E>();
        let invoker: Invoker<E::Value> = |target, options, value| {
            let (views, posts) = (Payloads::empty(), Payloads::empty());
            invoke::send_to::<E>(
                target,
                options,
                Message { params: E::params(value), views, posts },
            );
        };
        let id = self.id_of::<Call<E>>();
        self.handlers[id.0 as usize].invoker = Some(Box::new(invoker));
    }

    fn letter<L: Letter>(&mut self) -> &mut Handler {
        let (name, describe) = (type_name::<L>(), L::describe);
        let handler = Handler {
            name,
            describe,
            open: |frame| frame.open::<L>(),
            method: None,
            invoker: None,
        };
        self.add(TypeId::of::<L>(), handler)
    }

    #[inline(never)]
    fn add(&mut self, letter: TypeId, handler: Handler) -> &mut Handler {
        let id = LetterId(self.handlers.len().try_into().expect("under 2^32 entries"));
        self.ids.insert(letter, id);
        self.handlers.push(handler);
        &mut self.handlers[id.0 as usize]
    }

    #[inline]
    #[track_caller]
    pub(crate) fn id_of<L: Letter>(&self) -> LetterId {
        let Some(&id) = self.ids.get(&TypeId::of::<L>()) else {
            panic!("{} is not part of this job: {UNREGISTERED}", L::describe())
        };
        id
    }

    /// The entry that a call is for.
    pub(crate) fn method(&self, call: LetterId) -> &'static MethodInfo {
        self.handlers[call.0 as usize].method.expect("the letter is a call")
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
            pe.scheduler
                .fail(format!("cannot read a message for {}: {error}", (handler.describe)()));
        }
    }
}

pub(crate) const UNREGISTERED: &str =
    "name its module with `extern module` in the main chare's module";

/// Equal for registries that number their letters alike.
impl Hash for Registry {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.handlers.iter().for_each(|handler| handler.name.hash(state));
        self.readonlies.iter().for_each(|readonly| readonly.name.hash(state));
    }
}
