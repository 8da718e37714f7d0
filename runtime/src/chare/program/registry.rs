//! [`Registry`]: what generated code tells the runtime of a program.
//!
//! Two modules can instantiate one template, so to add a constructor or an entry again changes nothing.

use std::any::{TypeId, type_name};
use std::hash::{Hash, Hasher};
use std::marker::PhantomData;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::init::{Init, Initialisers};
use crate::chare::address::index::ArrayIndex;
use crate::chare::address::order::Comparer;
use crate::chare::address::target::Target;
use crate::chare::call::broadcast::Broadcasts;
use crate::chare::call::section_callbacks::SectionCallbacks;
use crate::chare::call::send::Calls;
use crate::chare::entry::any_message::{AnyEntry, AnyMessage};
use crate::chare::entry::any_value::AnyValue;
use crate::chare::entry::method::{CallbackEntry, Constructor, Entry, Message};
use crate::chare::entry::param_codec::ParamCodec;
use crate::chare::entry::table::{BaseEntry, EntryTable, Invoker, Invokers};
use crate::chare::lifecycle::collections::Collections;
use crate::chare::lifecycle::insertion::Insertions;
use crate::chare::lifecycle::singletons::Singletons;
use crate::chare::migration::migratable::Migratable;
use crate::chare::migration::vtable::MigratableVTable;
use crate::chare::object::cx::Cx;
use crate::chare::object::directory::ChareNames;
use crate::chare::object::outcome::Result;
use crate::chare::object::traits::{Args, Chare, Kind, show_index};
use crate::chare::readonly::{ReadonlyCodec, ReadonlyVariable};
use crate::chare::sdag::codec::SdagCodec;
use crate::chare::sdag::script::HasSdag;
use crate::encoding::Param;
use crate::encoding::type_hash::TypeHash;
use crate::message::{Handlers, Options};
use crate::scheduler::{MethodInfo, PeLocal};

/// The chares that a job can have. Any chare's type stands for itself and for all that it brings
/// along: the rest of its `.ci` module with that one's imports, or what its `#[chare]` names in
/// `uses`. A tuple stands for all of its members.
///
/// Only those chares, and the template instances that their modules name, are part of the job.
/// Creating any other chare, or calling another instance of an entry template, ends the job with a
/// report, even on one PE.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a chare, or a tuple of chares",
    note = "a chare is declared by `#[chare]`, or in a `.ci` file"
)]
pub trait Program: 'static {
    #[doc(hidden)]
    fn register(registry: &mut Registry);
}

/// Implements [`Program`] for the tuples of each length, up to as many members as are named.
macro_rules! tuples {
    ($($member:ident)*) => {
        impl<$($member: Program),*> Program for ($($member,)*) {
            fn register(_registry: &mut Registry) {
                $($member::register(_registry);)*
            }
        }
        tuples!(@fewer $($member)*);
    };
    (@fewer $($first:ident $($others:ident)*)?) => { $(tuples!($($others)*);)? };
}
tuples!(A B C D E F G H);

/// A [`Program`] as a value. Behind this pointer, the rest of the runtime is compiled once, and not again in each program.
#[derive(Clone, Copy)]
pub(crate) struct AnyProgram(fn(&mut Registry));

impl AnyProgram {
    /// The program `P`. If that is a main chare, it is constructed after any others.
    pub(crate) fn of<P: Program>() -> Self {
        Self(|registry| {
            P::register(registry);
            registry.construct_last(TypeId::of::<P>());
        })
    }
}

/// A chare declared with the keyword `mainchare`, or by `#[chare(main)]`: where a job starts.
///
/// # What runs first
///
/// 1. The `initnode` functions run once in each process, and then the `initproc` functions run on
///    each PE. Both take an [`Init`].
/// 2. The main chares are constructed on PE 0. Nothing that they send or create runs until all of
///    their constructors have returned.
/// 3. Each PE constructs its part of the collections that they have created, before it delivers any
///    message.
///
/// # Several main chares
///
/// `run::<Main>()` constructs every main chare of `Main`'s module, and of the modules that it
/// imports with `extern module`, at any depth. So a library can bring a main chare of its own.
/// Imported ones are constructed first, then the others in the order of their declarations, and
/// `Main` last.
///
/// Each gets the [`Args`], can set [readonlies](crate::Readonly), and can read those that earlier
/// ones have set. If one exits or fails, the rest are not constructed.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a main chare",
    note = "a job starts from the type that its `.ci` file declares with `mainchare`"
)]
pub trait MainChare: Chare + Program {
    #[doc(hidden)]
    const CONSTRUCTOR: &'static MethodInfo;

    #[doc(hidden)]
    fn construct(cx: &Cx<Self>, args: Args) -> Result<Self>;
}

/// A [`MainChare`] type as a value.
#[derive(Clone, Copy)]
pub(crate) struct AnyMainChare {
    chare: TypeId,
    pub(super) construct: fn(&Singletons, Args),
}

impl AnyMainChare {
    fn of<M: MainChare>() -> Self {
        let construct = |singletons: &Singletons, args| {
            singletons.construct_main(M::CONSTRUCTOR, |cx| M::construct(cx, args))
        };
        Self { chare: TypeId::of::<M>(), construct }
    }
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

/// What the modules of a program declare. It is the same in all processes of a job, and each table in it is
/// shared by the parts that use it.
#[derive(Default)]
pub struct Registry {
    /// The Rust modules that are generated for its `.ci` modules.
    pub(crate) modules: FxHashSet<&'static str>,
    /// The main chare's module, as its `.ci` file names it.
    pub(crate) main_module: &'static str,
    template_instances: FxHashSet<TypeId>,
    pub(crate) chares: Vec<DeclaredChare>,
    pub(crate) chare_names: Arc<ChareNames>,
    pub(crate) handlers: Arc<Handlers>,
    pub(crate) entries: Arc<EntryTable>,
    pub(crate) migratable: Arc<Vec<MigratableVTable>>,
    pub(crate) index_orders: Arc<FxHashMap<TypeHash, Comparer>>,
    pub(crate) readonlies: Arc<Vec<ReadonlyCodec>>,
    pub(crate) initialisers: Initialisers,
    pub(crate) main_chares: Vec<AnyMainChare>,
}

fn unshared<T>(table: &mut Arc<T>) -> &mut T {
    Arc::get_mut(table).expect("a table is shared only once the registry is whole")
}

impl Registry {
    /// The registry of `program`, with the runtime's own messages that `register` adds.
    pub(crate) fn new(program: AnyProgram, register: fn(&mut Handlers)) -> Self {
        let mut registry = Self::default();
        register(unshared(&mut registry.handlers));
        program.0(&mut registry);
        registry
    }

    fn construct_last(&mut self, main: TypeId) {
        self.main_chares.sort_by_key(|it| it.chare == main);
    }

    /// The table of a type of chare, if that is [`Migratable`].
    pub(crate) fn vtable(&self, chare: TypeHash) -> Option<&MigratableVTable> {
        self.migratable.iter().find(|vtable| vtable.chare == chare)
    }

    /// Whether the module at `path` is new, and so has to register its declarations.
    pub fn module(&mut self, path: &'static str) -> bool {
        if self.modules.is_empty() {
            self.main_module = path.rsplit(':').next().unwrap_or(path);
        }
        self.modules.insert(path)
    }

    /// Whether the instance of a template that `Marker` stands for is new.
    pub fn is_new<Marker: 'static>(&mut self) -> bool {
        self.template_instances.insert(TypeId::of::<Marker>())
    }

    /// Adds a type of chare, whose declaration has been generated in the Rust module `module`.
    pub fn chare<C: Chare>(&mut self, module: &'static str) {
        let (chare, type_name) = (TypeHash::of::<C>(), type_name::<C>());
        if self.chares.iter().all(|it| it.chare != chare) {
            let (name, kind, rank) = (C::NAME, C::KIND, C::Index::RANK);
            unshared(&mut self.chare_names).insert(chare, (name, show_index::<C>));
            self.chares.push(DeclaredChare { chare, module, name, type_name, kind, rank });
        }
    }

    /// Adds an `initnode` function.
    pub fn init_node(&mut self, name: &'static str, run: fn(&Init) -> Result<()>) {
        self.initialisers.per_process.push((name, run));
    }

    /// Adds an `initproc` function.
    pub fn init_proc(&mut self, name: &'static str, run: fn(&Init) -> Result<()>) {
        self.initialisers.per_pe.push((name, run));
    }

    /// Adds a main chare, which every job of this program constructs.
    pub fn main_chare<M: MainChare>(&mut self) {
        self.main_chares.push(AnyMainChare::of::<M>());
    }

    /// Adds a constructor of a singleton.
    pub fn chare_constructor<K: Constructor>(&mut self) {
        Singletons::register::<K>(self.constructor::<K>());
    }

    /// Adds a constructor of an array.
    pub fn array_constructor<K: Constructor>(&mut self) {
        self.group_constructor::<K>();
        Insertions::register::<K>(self.constructor::<K>());
    }

    /// Adds a constructor of a group.
    pub fn group_constructor<K: Constructor>(&mut self) {
        Collections::register_constructor::<K>(self.constructor::<K>());
    }

    /// Adds a constructor of a nodegroup.
    pub fn node_constructor<K: Constructor<Chare: Send + Sync>>(&mut self) {
        Collections::register_node_constructor::<K>(self.constructor::<K>());
    }

    /// Lets `K` be called, and returns the table for its messages.
    fn constructor<K: Constructor>(&mut self) -> &mut Handlers {
        self.add_creatable([TypeHash::of::<K::Chare>(), TypeHash::of::<K>()])
    }

    fn add_creatable(&mut self, types: [TypeHash; 2]) -> &mut Handlers {
        unshared(&mut self.entries).creatable.extend(types);
        unshared(&mut self.handlers)
    }

    /// Adds an entry.
    pub fn entry<E: Entry>(&mut self) {
        unshared(&mut self.entries).add(AnyEntry::of::<E>());
        Calls::register::<E>(unshared(&mut self.handlers));
    }

    /// Adds an entry that can be a callback.
    pub fn callback_entry<E: CallbackEntry>(&mut self) {
        self.entry::<E>();
        let invoker: Invoker<E::Value> = invoke_callback::<E>;
        let downcasting: Invoker<AnyValue> = |target, options, value| match value.downcast() {
            Ok(value) => invoke_callback::<E>(target, options, value),
            Err(error) => panic!("a saved result does not fit {}: {error}", E::INFO),
        };
        unshared(&mut self.entries)
            .add_invoker(AnyEntry::of::<E>(), Invokers { typed: Box::new(invoker), downcasting });
    }

    /// Makes `E` the entry that its chare's default [`Migratable::resume_from_sync`] sends.
    pub fn resume_entry<E: CallbackEntry<Value = ()>>(&mut self) {
        let send = |element| invoke_callback::<E>(Target::One(element), Options::default(), ());
        unshared(&mut self.entries).resume_senders.insert(TypeHash::of::<E::Chare>(), send);
    }

    /// Has a call of entry `name` through the base's proxy `P` run as `D`, when it finds a chare of
    /// the derived type.
    pub fn inherit<P: 'static, D: Entry>(&mut self, name: &'static str) {
        unshared(&mut self.entries)
            .add_inherited(BaseEntry::new::<P, D>(name), AnyEntry::of::<D>());
    }

    /// The table of a [`Migratable`] type, which is added if it is new.
    fn migratable<C: Migratable>(&mut self) -> &mut MigratableVTable {
        let all = unshared(&mut self.migratable);
        let at = all.iter().position(|it| it.chare == TypeHash::of::<C>()).unwrap_or(all.len());
        all.extend((at == all.len()).then(MigratableVTable::of::<C>));
        &mut all[at]
    }
}

fn invoke_callback<E: CallbackEntry>(target: Target, options: Options, value: E::Value) {
    let message = Message::<E>::of_params(E::params(value));
    match target {
        Target::One(one) => Calls::with(|calls| calls.send(&one, options, message)),
        Target::Section(section) => {
            SectionCallbacks::with(|it| it.send(section, options, AnyMessage::new(message)))
        }
        Target::All(job, id) => {
            Broadcasts::with(|it| it.send(job, id, options, AnyMessage::new(message)))
        }
    }
}

/// Equal for the registries of processes that can run one job.
impl Hash for Registry {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.handlers, &self.entries).hash(state);
        self.readonlies.iter().for_each(|readonly| readonly.name.hash(state));
    }
}

/// Registers what `C` can do. Where the bounds of one of these methods fail, a call finds that of
/// [`ProbeFallback`] instead, so a chare that needs no serde has none.
pub struct Probe<C>(pub PhantomData<C>);

#[expect(missing_docs, reason = "see the type")]
impl<C: Migratable> Probe<C> {
    pub const USES_AT_SYNC: bool = C::USES_AT_SYNC;

    pub fn add(&self, registry: &mut Registry) {
        registry.migratable::<C>();
    }

    pub fn add_entry<E: Entry>(&self, registry: &mut Registry) {
        unshared(&mut registry.entries).codecs.insert(TypeId::of::<E>(), ParamCodec::of::<E>());
    }
}

#[expect(missing_docs, reason = "see the type")]
impl<C: Migratable + HasSdag> Probe<C> {
    pub fn add_sdag(&self, registry: &mut Registry) {
        registry.migratable::<C>().sdag = Some(SdagCodec::of::<C>());
    }
}

#[expect(missing_docs, reason = "see the type")]
impl<C: Migratable + Send + Sync> Probe<C> {
    pub fn add_sharing(&self, registry: &mut Registry) {
        registry.migratable::<C>().share = Some(crate::chare::migration::vtable::share::<C>);
    }
}

#[expect(missing_docs, reason = "see the type")]
impl<C: Chare<Index: Ord>> Probe<C> {
    pub fn add_order(&self, registry: &mut Registry) {
        let compare = |a, b| C::Index::unpack(a).cmp(&C::Index::unpack(b));
        unshared(&mut registry.index_orders).insert(TypeHash::of::<C::Index>(), compare);
    }
}

#[expect(missing_docs, reason = "see the type")]
impl<T> Probe<T> {
    pub fn of_readonly(_: &impl AsRef<ReadonlyVariable<T>>) -> Self {
        Self(PhantomData)
    }
}

/// A readonly that cannot be sent is left out here, so that rustc reports it where the program sets it.
#[expect(missing_docs, reason = "see the type")]
impl<T: Param + Sync> Probe<T> {
    pub fn add_readonly(
        &self,
        registry: &mut Registry,
        readonly: &'static impl AsRef<ReadonlyVariable<T>>,
    ) {
        unshared(&mut registry.readonlies).push(readonly.as_ref().codec());
    }
}

/// What a [`Probe`] does for a type that lacks the traits: nothing.
#[expect(missing_docs, reason = "see `Probe`")]
pub trait ProbeFallback {
    const USES_AT_SYNC: bool = false;

    fn add(&self, _: &mut Registry) {}
    fn add_entry<E>(&self, _: &mut Registry) {}
    fn add_sdag(&self, _: &mut Registry) {}
    fn add_sharing(&self, _: &mut Registry) {}
    fn add_order(&self, _: &mut Registry) {}
    fn add_readonly<R>(&self, _: &mut Registry, _: &R) {}
}

impl<C> ProbeFallback for Probe<C> {}

/// Registers a readonly, a chare and that it is [`Migratable`] if it is, or how to pack the messages of such a chare.
#[doc(hidden)]
#[macro_export]
macro_rules! __probe {
    ($registry:ident, readonly $readonly:ident) => {{
        #[allow(unused_imports)]
        use $crate::__private::ProbeFallback as _;
        $crate::__private::Probe::of_readonly(&$readonly).add_readonly($registry, &$readonly);
    }};
    ($registry:ident, entries $chare:ty: $($entry:ty),+) => {{
        #[allow(unused_imports)]
        use $crate::__private::ProbeFallback as _;
        let probe = $crate::__private::Probe::<$chare>(::core::marker::PhantomData);
        $(probe.add_entry::<$entry>($registry);)+
    }};
    ($registry:ident, $chare:ty) => {{
        #[allow(unused_imports)]
        use $crate::__private::ProbeFallback as _;
        let probe = $crate::__private::Probe::<$chare>(::core::marker::PhantomData);
        $registry.chare::<$chare>(::core::module_path!());
        probe.add($registry);
        probe.add_sdag($registry);
        probe.add_sharing($registry);
        probe.add_order($registry);
    }};
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_instance_of_a_template_is_new_once() {
        let mut registry = Registry::default();
        let were_new = [registry.is_new::<u8>(), registry.is_new::<i8>(), registry.is_new::<u8>()];
        assert_eq!(were_new, [true, true, false]);
    }
}
