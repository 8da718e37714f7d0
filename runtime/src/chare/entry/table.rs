//! A program's entries and constructors, for messages and callbacks that do not carry their entry's type.
//!
//! What the program has not registered would work until it met another process. So it is refused where it
//! starts, whatever the job's layout.

use std::any::{Any, TypeId, type_name};
use std::fmt::Display;
use std::hash::{Hash, Hasher};
use std::ops::Deref;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::any_message::{AnyEntry, AnyMessage, Signature};
use super::any_value::AnyValue;
use super::method::{Constructor, Entry};
use super::param_codec::ParamCodec;
use crate::chare::address::target::{EntryId, One, Target};
use crate::chare::object::directory::Directory;
use crate::chare::object::runner::serialise_arguments;
use crate::chare::object::traits::Chare;
use crate::encoding::PackError;
use crate::encoding::packer::{Packer, Unpacker};
use crate::encoding::type_hash::TypeHash;
use crate::matching::Body;
use crate::message::{DecodeResult, Decoder, Encoder, Memo, Options, Payload};
use crate::scheduler::blame::{blame, message_for};
use crate::scheduler::{BufferInfo, MethodInfo, PackedIndex, PeLocal, part};

/// The advice for a chare or a readonly that is not part of the job.
pub(crate) const UNREGISTERED: &str =
    "name its module with `extern module` in the main chare's module, or its chare in `uses`";

/// The advice for an instance of a template that is not part of the job.
const INSTANTIATE: &str = "instantiate it in a `.ci` file";

/// Sends a callback's value to its entry.
pub(crate) type Invoker<T> = fn(Target, Options, T);

/// The two ways to call an entry as a callback.
pub(crate) struct Invokers {
    /// An [`Invoker`] of the type that the entry takes.
    pub(crate) typed: Box<dyn Any + Send + Sync>,
    pub(crate) downcasting: Invoker<AnyValue>,
}

/// Names a base's entry for a derived chare, which cannot name its marker: a public marker could
/// have no private type among its parameters.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct BaseEntry {
    signature: TypeId,
    /// Payloads have no type, and a template's instances may differ in nothing else.
    elements: SmallVec<[TypeId; 2]>,
    name: &'static str,
}

impl BaseEntry {
    /// The entry `name` of the chare with proxy `P`, if it takes what `D` does.
    pub(crate) fn new<P: 'static, D: Entry>(name: &'static str) -> Self {
        Self::with_buffers_of(D::INFO, TypeId::of::<Signature<P, D>>(), name)
    }

    fn of(entry: &AnyEntry) -> Self {
        Self::with_buffers_of(entry.info, entry.signature, entry.info.name)
    }

    fn with_buffers_of(method: &MethodInfo, signature: TypeId, name: &'static str) -> Self {
        Self {
            signature,
            elements: method.buffers().map(|buffer| buffer.element.id).collect(),
            name,
        }
    }
}

/// Why a chare has no entry for a call.
#[derive(Debug, thiserror::Error)]
pub(crate) enum NoEntry {
    #[error("{0} is not part of this job: {advice}", advice = if is_template(.0) { INSTANTIATE } else { UNREGISTERED })]
    Unregistered(String),
    #[error(
        "the chare is a `{chare}`, which has no entry for `{entry}`{}",
        if is_template(entry) { "; instantiate that template for the derived chare too" } else { "" }
    )]
    NotInherited { chare: &'static str, entry: &'static str },
}

fn is_template(type_name: &str) -> bool {
    type_name.contains('<')
}

#[cold]
#[track_caller]
fn refuse(what: impl Display) -> ! {
    panic!("{}", NoEntry::Unregistered(what.to_string()))
}

/// The entries of a program, numbered alike in all its processes.
#[derive(Default)]
pub(crate) struct EntryTable {
    /// Each entry, with its invokers if it can be a callback.
    list: Vec<(&'static AnyEntry, Option<Invokers>)>,
    ids: FxHashMap<TypeId, EntryId>,
    /// The codecs of the entries of `Migratable` chares, by their markers.
    pub(crate) codecs: FxHashMap<TypeId, ParamCodec>,
    /// By a base's entry and a derived chare, the entry that runs.
    inherited: FxHashMap<(BaseEntry, TypeHash), &'static AnyEntry>,
    /// The chares that can be created, and the markers of their constructors.
    pub(crate) creatable: FxHashSet<TypeHash>,
    /// For each type of array that has an entry `ResumeFromSync`, what sends that to an element.
    pub(crate) resume_senders: FxHashMap<TypeHash, fn(One)>,
}

impl EntryTable {
    pub(crate) fn add(&mut self, entry: &'static AnyEntry) {
        self.creatable.insert((entry.chare)());
        self.ids.entry(entry.marker).or_insert_with(|| {
            let id = EntryId(self.list.len().try_into().expect("under 2^32 entries"));
            self.list.push((entry, None));
            id
        });
    }

    pub(crate) fn add_invoker(&mut self, entry: &AnyEntry, invokers: Invokers) {
        let EntryId(id) = self.id_of(entry);
        self.list[id as usize].1 = Some(invokers);
    }

    pub(crate) fn add_inherited(&mut self, base: BaseEntry, derived: &'static AnyEntry) {
        self.inherited.insert((base, (derived.chare)()), derived);
    }

    pub(crate) fn id_of(&self, entry: &AnyEntry) -> EntryId {
        self.ids.get(&entry.marker).copied().unwrap_or_else(|| refuse(entry))
    }

    /// The entries in the order of their numbers.
    pub(crate) fn iter(&self) -> impl Iterator<Item = &'static AnyEntry> {
        self.list.iter().map(|(entry, _)| *entry)
    }

    pub(crate) fn get(&self, EntryId(id): EntryId) -> Option<&'static AnyEntry> {
        Some(self.list.get(id as usize)?.0)
    }

    /// Writes the marshalled parameters of a message that waits in a `Migratable` chare.
    pub(crate) fn save_params(
        &self,
        message: &AnyMessage,
        packer: &mut Packer<'_>,
    ) -> Result<(), PackError> {
        (self.codec(message.entry)?.save)(&*message.arguments, packer)
    }

    /// A message with the parameters that were [saved](Self::save_params), and empty buffers.
    pub(crate) fn load_params(
        &self,
        entry: &'static AnyEntry,
        unpacker: &mut Unpacker<'_>,
    ) -> Result<AnyMessage, PackError> {
        Ok(AnyMessage { entry, arguments: (self.codec(entry)?.load)(unpacker)? })
    }

    fn codec(&self, entry: &AnyEntry) -> Result<&ParamCodec, PackError> {
        Ok(self.codecs.get(&entry.marker).ok_or("the entry's chare is not `Migratable`")?)
    }

    /// What a `chare` runs for a call of `entry`: that, or what it has inherited or overridden.
    pub(crate) fn run_by(
        &self,
        chare: TypeHash,
        entry: &'static AnyEntry,
    ) -> Result<&'static AnyEntry, NoEntry> {
        if (entry.chare)() == chare { Ok(entry) } else { self.inherited_by(chare, entry) }
    }

    fn inherited_by(&self, chare: TypeHash, base: &AnyEntry) -> Result<&'static AnyEntry, NoEntry> {
        // Nothing creates a base, so nothing has yet checked that it is registered.
        self.ids.get(&base.marker).ok_or_else(|| NoEntry::Unregistered(base.to_string()))?;
        let inherited = self.inherited.get(&(BaseEntry::of(base), chare));
        inherited.copied().ok_or_else(|| NoEntry::NotInherited {
            chare: Directory::with(|it| it.name_of(chare)),
            entry: (base.marker_name)(),
        })
    }

    pub(crate) fn invoker<T: 'static>(&self, EntryId(id): EntryId) -> Option<Invoker<T>> {
        self.list.get(id as usize)?.1.as_ref()?.typed.downcast_ref().copied()
    }

    /// What calls a callback's entry with an [`AnyValue`] that holds what the entry takes.
    pub(crate) fn downcasting_invoker(&self, EntryId(id): EntryId) -> Invoker<AnyValue> {
        self.list[id as usize].1.as_ref().expect("the entry can still be a callback").downcasting
    }
}

/// Equal for tables that number their entries alike, with the same parameters.
impl Hash for EntryTable {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.iter().for_each(|entry| (entry.marker, BaseEntry::of(entry)).hash(state));
    }
}

part! {
    /// The part of a PE that looks entries up. It derefs to the program's [`EntryTable`].
    pub(crate) struct Entries {
        uses() given(table: Arc<EntryTable>);
        ids: Memo<EntryId>,
        creatable: Memo<()>,
    }
}

impl Deref for Entries {
    type Target = EntryTable;

    #[inline]
    fn deref(&self) -> &EntryTable {
        &self.table
    }
}

/// Panics unless chares of type `C` can be created.
#[inline]
#[track_caller]
pub(crate) fn check_chare<C: Chare>() {
    if !is_creatable::<C>() {
        refuse(format_args!("the chare `{}`", type_name::<C>()));
    }
}

/// Panics unless constructor `K` can be called.
#[inline]
#[track_caller]
pub(crate) fn check_constructor<K: Constructor>() {
    if !is_creatable::<K>() {
        check_chare::<K::Chare>();
        refuse(format_args!("{} as `{}`", K::INFO, type_name::<K>()));
    }
}

#[inline]
#[track_caller]
fn is_creatable<T: 'static>() -> bool {
    Entries::with(|entries| {
        let find = || entries.table.creatable.contains(&TypeHash::of::<T>()).then_some(());
        entries.creatable.get(TypeId::of::<T>(), find).is_some()
    })
}

/// The number of entry `E`, which must be registered.
#[cfg_attr(not(debug_assertions), inline(always))]
#[track_caller]
pub(crate) fn checked_id<E: Entry>() -> EntryId {
    let marker = TypeId::of::<E>();
    let id = Entries::with(|entries| {
        entries.ids.get(marker, || entries.table.ids.get(&marker).copied())
    });
    let Some(id) = id else { panic!("{}", unregistered::<E>()) };
    id
}

/// The error for calling `E`, if the program has not registered it.
#[cold]
pub(crate) fn unregistered<E: Entry>() -> NoEntry {
    NoEntry::Unregistered(format!("{} as `{}`", E::INFO, type_name::<E>()))
}

/// Panics unless `E`, an instance of an entry template, can be called.
#[inline]
#[track_caller]
pub fn check_registered<E: Entry>() {
    checked_id::<E>();
}

impl AnyMessage {
    /// Reads a message. A report names the `index` of its chare, where that is known.
    pub(crate) fn decode_for(
        frame: &mut Decoder<'_>,
        index: Option<PackedIndex>,
    ) -> DecodeResult<Self> {
        let id = frame.value()?;
        let entry = Entries::with(|entries| entries.get(id))
            .ok_or(postcard::Error::DeserializeBadEncoding)?;
        let culprit = || message_for(entry.info, index, "deserialised");
        let arguments = blame(culprit, || (entry.decode)(frame, entry.info))
            .and_then(|it| frame.end().map(|()| it));
        Ok(Self { entry, arguments: arguments.map_err(|error| error.within(entry.info))? })
    }
}

impl Body for AnyMessage {
    fn encode<'a>(&'a self, frame: &mut Encoder<'a>) {
        frame.value(&Entries::with(|entries| entries.id_of(self.entry)));
        serialise_arguments(self.entry.info, || self.arguments.encode(frame, self.entry.info));
    }

    fn decode(frame: &mut Decoder<'_>) -> DecodeResult<Self> {
        Self::decode_for(frame, None)
    }

    fn describe() -> String {
        "an entry".into()
    }

    fn payloads(&mut self) -> impl Iterator<Item = (&mut Payload, &'static BufferInfo)> {
        Self::payloads(self)
    }
}
