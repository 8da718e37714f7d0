//! What a program declares, and the numbering of its letters, which is the same in all of its
//! processes.

mod declare;
pub(crate) mod entries;
pub(crate) mod membership;
mod memo;

use std::any::{TypeId, type_name};
use std::collections::hash_map::Entry;
use std::hash::{Hash, Hasher};

use entries::{Entries, EntryId};
use memo::Memo;
use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};

use super::Letter;
use super::parcel::Parcel;
use super::pull::{Chunk, Pull};
use super::type_hash::TypeHash;
use super::wire::{self, Decoder, Receipt};
use crate::model::call::any_call::AnyCall;
use crate::model::call::any_message::AnyMessage;
use crate::model::chare::Kind;
use crate::model::collective::broadcast::{CallMembers, Spread};
use crate::model::collective::fence::Fence;
use crate::model::collective::section::{Multicast, SectionPart};
use crate::model::collective::{outbox, reduction, wave};
use crate::model::create::bound::{Completion, ConstructedAway};
use crate::model::create::collection::Build;
use crate::model::create::seeds::Hungry;
use crate::model::init::Initialiser;
use crate::model::moving::portable::Portable;
use crate::model::moving::{Arrival, Cargo, Passage};
use crate::model::pe::Pe;
use crate::model::place::hints::Hint;
use crate::model::place::order::Comparer;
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

struct Handler {
    name: &'static str,
    describe: fn() -> String,
    open: fn(Decoder<'_>) -> wire::Result<()>,
}

/// A type of chare, whether or not it can be created or saved.
pub(crate) struct DeclaredChare {
    pub(crate) chare: TypeHash,
    /// The Rust module that is generated for its `.ci` module or namespace.
    pub(crate) module: &'static str,
    pub(crate) name: &'static str,
    pub(crate) type_name: &'static str,
    pub(crate) kind: Kind,
    /// The number of dimensions of its index.
    pub(crate) rank: u8,
}

/// What the modules of a program declare.
pub struct Registry {
    /// The Rust modules that are generated for its `.ci` modules.
    pub(crate) modules: FxHashSet<&'static str>,
    /// The main chare's, as its `.ci` file names it.
    pub(crate) main_module: &'static str,
    markers: FxHashSet<TypeId>,
    /// Chares, and the markers of their constructors.
    creatable: FxHashSet<TypeHash>,
    ids: FxHashMap<TypeId, LetterId>,
    handlers: Vec<Handler>,
    pub(crate) entries: Entries,
    pub(crate) chares: Vec<DeclaredChare>,
    pub(crate) portables: Vec<Portable>,
    /// The order of each index type that has one of its own.
    pub(crate) comparers: FxHashMap<TypeHash, Comparer>,
    pub(crate) readonlies: Vec<Codec>,
    pub(crate) node_inits: Vec<Initialiser>,
    pub(crate) pe_inits: Vec<Initialiser>,
    pub(crate) main_chares: Vec<Main>,
}

impl Registry {
    pub(crate) fn new(register: fn(&mut Self)) -> Self {
        let mut registry = Self {
            modules: FxHashSet::default(),
            main_module: "",
            markers: FxHashSet::default(),
            creatable: FxHashSet::default(),
            ids: FxHashMap::default(),
            handlers: Vec::new(),
            entries: Entries::default(),
            chares: Vec::new(),
            portables: Vec::new(),
            comparers: FxHashMap::default(),
            readonlies: Vec::new(),
            node_inits: Vec::new(),
            pe_inits: Vec::new(),
            main_chares: Vec::new(),
        };
        registry.letter::<Start>();
        registry.letter::<Receipt>();
        registry.letter::<super::lending::Return>();
        registry.letter::<Pull>();
        registry.letter::<Chunk>();
        registry.letter::<News>();
        registry.letter::<Hint>();
        registry.letter::<Passage>();
        registry.letter::<Parcel<Arrival, Cargo>>();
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
        registry.letter::<ConstructedAway>();
        registry.letter::<wave::Wave<Completion>>();
        registry.letter::<Parcel<Spread<Completion>, ()>>();
        registry.letter::<Parcel<Spread<Build>, ()>>();
        registry.letter::<Parcel<Spread<CallMembers>, AnyMessage>>();
        registry.letter::<Parcel<Multicast, AnyMessage>>();
        register(&mut registry);
        registry
    }

    pub(crate) fn letter<L: Letter>(&mut self) {
        let (name, describe) = (type_name::<L>(), L::describe);
        self.add(TypeId::of::<L>(), Handler { name, describe, open: L::open_frame });
    }

    pub(crate) fn add_portable(&mut self, portable: Portable) {
        if self.portable(portable.chare).is_none() {
            self.portables.push(portable);
        }
    }

    pub(crate) fn portable(&self, chare: TypeHash) -> Option<&Portable> {
        self.portables.iter().find(|portable| portable.chare == chare)
    }

    pub(crate) fn portable_mut(&mut self, chare: TypeHash) -> &mut Portable {
        self.portables.iter_mut().find(|it| it.chare == chare).expect("it has been added")
    }

    fn add(&mut self, letter: TypeId, handler: Handler) {
        if let Entry::Vacant(id) = self.ids.entry(letter) {
            id.insert(LetterId(self.handlers.len().try_into().expect("under 2^32 letters")));
            self.handlers.push(handler);
        }
    }

    /// The type of the letter in a frame that has no options.
    pub(crate) fn name_in(&self, frame: &[u8]) -> Option<&'static str> {
        let id = u32::from_ne_bytes(*frame.first_chunk()?);
        Some(self.handlers.get(id as usize)?.name)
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

/// One PE's short cuts to the registry.
#[derive(Default)]
pub(crate) struct Memos {
    letters: Memo<LetterId>,
    entries: Memo<EntryId>,
    creatable: Memo<()>,
}

impl LetterId {
    #[inline]
    pub(crate) fn of<L: Letter>(pe: &Pe) -> Self {
        let find = || pe.program.registry.ids.get(&TypeId::of::<L>()).copied();
        let id = pe.memos.letters.get(TypeId::of::<L>(), find);
        id.unwrap_or_else(|| membership::refuse(L::describe()))
    }
}

/// Equal for registries that number their letters alike, and were compiled alike: frames name types
/// by their ids.
impl Hash for Registry {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.handlers.iter().for_each(|handler| handler.name.hash(state));
        let mut ids = Vec::from_iter(&self.ids);
        ids.sort_by_key(|(_, id)| id.0);
        ids.hash(state);
        self.entries.hash(state);
        self.readonlies.iter().for_each(|readonly| readonly.name.hash(state));
    }
}
