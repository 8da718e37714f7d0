//! Readonlies: values that the main chare's constructor sets for the whole job.
//!
//! The `static` is only a name. Values belong to a job, so that jobs can run side by side.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::fmt;
use std::marker::PhantomData;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use charmeuse_memory::{FastAny, downcast_ref};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::chare::entry::table::UNREGISTERED;
use crate::encoding::document::Document;
use crate::encoding::{PackError, Param, codec};
use crate::scheduler::{PeLocal, part};

type AnyReadonly = Arc<dyn Any + Send + Sync>;

/// Numbers the readonlies' `static`s, in the order that this process first uses them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct VariableId(usize);

/// How a readonly gets to other processes, and into a checkpoint.
pub(crate) struct ReadonlyCodec {
    id: VariableId,
    /// The Rust module that is generated for its `.ci` module or namespace.
    pub(crate) module: &'static str,
    pub(crate) name: &'static str,
    describe: fn(&AnyReadonly) -> Result<Document, PackError>,
    restore: fn(&Document) -> Result<AnyReadonly, PackError>,
    encode: fn(&AnyReadonly) -> codec::Result<Vec<u8>>,
    decode: fn(&[u8]) -> codec::Result<AnyReadonly>,
}

/// Why a readonly cannot get to another process.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ReadonlyError {
    #[error("the readonly `{0}` cannot be sent: it cannot be serialised: {1}")]
    Unwritable(&'static str, #[source] codec::Error),
    #[error("cannot read the readonly `{0}`: {1}")]
    Unreadable(&'static str, #[source] codec::Error),
}

/// A value, if it is set, for each readonly in the registry.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct EncodedReadonlies(Vec<Option<ByteBuf>>);

/// The values of a process's readonlies.
pub(crate) struct ReadonlyStore {
    values: Mutex<FxHashMap<VariableId, AnyReadonly>>,
    /// How many PEs have yet to [leave](Readonlies::leave).
    readers: AtomicU32,
}

impl ReadonlyStore {
    pub(crate) fn new(readers: u32) -> Self {
        Self { values: Mutex::default(), readers: readers.into() }
    }

    fn get(&self, id: VariableId) -> Option<AnyReadonly> {
        self.values.lock().get(&id).cloned()
    }

    /// One value for a checkpoint, if it is set.
    pub(crate) fn describe(&self, codec: &ReadonlyCodec) -> Result<Option<Document>, PackError> {
        self.get(codec.id).map(|value| (codec.describe)(&value)).transpose()
    }

    /// Sets one value from a checkpoint.
    pub(crate) fn restore(&self, codec: &ReadonlyCodec, saved: &Document) -> Result<(), PackError> {
        (codec.restore)(saved).map(|value| _ = self.values.lock().insert(codec.id, value))
    }
}

part! {
    /// The part of a PE that has its own handles to the readonlies, so that reading one takes no lock and shares no
    /// cache line.
    pub(crate) struct Readonlies {
        uses() given(pub(crate) declared: Arc<Vec<ReadonlyCodec>>, pub(crate) store: Arc<ReadonlyStore>);
        handles: RefCell<Vec<Option<Box<dyn FastAny>>>>,
        /// A main chare's constructor, or its hook in a restart, is running.
        pub(crate) may_be_set: Cell<bool>,
    }
}

impl Readonlies {
    pub(crate) fn encode(&self) -> Result<EncodedReadonlies, ReadonlyError> {
        let encode = |codec: &ReadonlyCodec| {
            let bytes =
                self.store.get(codec.id).map(|value| (codec.encode)(&value).map(Into::into));
            bytes.transpose().map_err(|error| ReadonlyError::Unwritable(codec.name, error))
        };
        self.declared.iter().map(encode).collect::<Result<_, _>>().map(EncodedReadonlies)
    }

    pub(crate) fn decode(&self, values: &EncodedReadonlies) -> Result<(), ReadonlyError> {
        for (codec, bytes) in self.declared.iter().zip(&values.0) {
            let Some(bytes) = bytes else { continue };
            let value = (codec.decode)(bytes)
                .map_err(|error| ReadonlyError::Unreadable(codec.name, error))?;
            self.store.values.lock().insert(codec.id, value);
        }
        Ok(())
    }

    pub(crate) fn clear_cache(&self) {
        self.handles.take();
    }

    /// Lets go of the values, as this PE has stopped. The last PE of the process gets them, to drop.
    pub(crate) fn leave(&self) -> Vec<AnyReadonly> {
        self.clear_cache();
        let is_last = self.store.readers.fetch_sub(1, Ordering::AcqRel) == 1;
        if is_last {
            self.store.values.lock().drain().map(|(_, value)| value).collect()
        } else {
            Vec::new()
        }
    }

    fn replace(
        &self,
        id: VariableId,
        handle: Option<Box<dyn FastAny>>,
    ) -> Option<Box<dyn FastAny>> {
        let mut handles = self.handles.borrow_mut();
        if handles.len() <= id.0 {
            handles.resize_with(id.0 + 1, || None);
        }
        std::mem::replace(&mut handles[id.0], handle)
    }
}

/// What both kinds of readonly are made of.
#[derive(Debug)]
pub struct ReadonlyVariable<T> {
    module: &'static str,
    name: &'static str,
    id: OnceLock<VariableId>,
    value: PhantomData<fn() -> T>,
}

impl<T> ReadonlyVariable<T> {
    const fn new(module: &'static str, name: &'static str) -> Self {
        Self { module, name, id: OnceLock::new(), value: PhantomData }
    }
}

fn typed<T: Send + Sync + 'static>(value: AnyReadonly) -> Arc<T> {
    value.downcast().expect("a variable holds its own type")
}

impl<T: Param + Sync> ReadonlyVariable<T> {
    #[inline]
    fn id(&'static self) -> VariableId {
        // This only names `static`s, which all jobs share anyway.
        static NUMBERED: AtomicUsize = AtomicUsize::new(0);
        *self.id.get_or_init(|| VariableId(NUMBERED.fetch_add(1, Ordering::Relaxed)))
    }

    pub(crate) fn codec(&'static self) -> ReadonlyCodec {
        ReadonlyCodec {
            id: self.id(),
            module: self.module,
            name: self.name,
            describe: |value| Document::of(&*typed::<T>(value.clone())),
            restore: |saved| Ok(Arc::new(saved.read::<T>()?)),
            encode: |value| codec::try_encode(&*typed::<T>(value.clone())),
            decode: |bytes| Ok(Arc::new(codec::from_bytes::<T>(bytes)?)),
        }
    }

    #[track_caller]
    fn set(&'static self, value: T) {
        let (id, name) = (self.id(), self.name);
        let (in_time, registered) = Readonlies::with(|readonlies| {
            let registered = readonlies.declared.iter().any(|codec| codec.id == id);
            (readonlies.may_be_set.get(), registered)
        });
        assert!(in_time, "the readonly `{name}` can be set only in the main chare's constructor");
        assert!(registered, "the readonly `{name}` is not part of this job: {UNREGISTERED}");
        // What was there before is dropped last, outside the lock and the borrow.
        Readonlies::with(|readonlies| {
            let stored = readonlies.store.values.lock().insert(id, Arc::new(value));
            (stored, readonlies.replace(id, None))
        });
    }

    /// A clone of this PE's handle, which `handle` makes the first time.
    #[cfg_attr(not(debug_assertions), inline(always))]
    #[track_caller]
    fn get<H: Clone + 'static>(&'static self, handle: fn(Arc<T>) -> H) -> H {
        Readonlies::check_thread();
        let cached = |readonlies: &Readonlies| {
            let handles = readonlies.handles.borrow();
            downcast_ref(handles.get(self.id.get()?.0)?.as_deref()?).cloned()
        };
        // Looking again keeps the value in registers, which a result of the cold call would not.
        loop {
            match Readonlies::with(cached) {
                Some(handle) => return handle,
                None => self.cache(handle),
            }
        }
    }

    #[cold]
    #[track_caller]
    fn cache<H: 'static>(&'static self, handle: fn(Arc<T>) -> H) {
        let Some(value) = Readonlies::with(|readonlies| readonlies.store.get(self.id())) else {
            panic!("the readonly `{}` has not been set by the main chare's constructor", self.name)
        };
        Readonlies::with(|readonlies| {
            readonlies.replace(self.id(), Some(Box::new(handle(typed(value)))))
        });
    }
}

/// A value that a main chare's constructor sets once, and that any PE can then read.
///
/// A `readonly` in a `.ci` file, or `readonly(NAME: Type)` in [`#[chare]`](macro@crate::chare),
/// declares a `static` for it. That is a `Readonly`, which is read by copying, for a number, a
/// `bool`, a proxy or a callback. For any other type it is a [`SharedReadonly`]. The `static` is
/// only a name: each job has its own value.
///
/// # Example
///
/// ```
/// use charmeuse::{Job, prelude::*, rpc};
///
/// struct Setup;
///
/// #[chare(main, readonly(STEPS: u32, NAMES: Vec<String>))]
/// impl Setup {
///     #[entry]
///     fn new(_cx: &Cx<Self>) -> Self {
///         STEPS.set(100);
///         NAMES.set(vec!["argon".into(), "neon".into()]);
///         Setup
///     }
/// }
///
/// let on_pe_1 = Job::new().pes(2).call::<Setup, _>(async |_| {
///     rpc(1, (), |_, ()| (STEPS.get(), NAMES.get().len())).await
/// });
/// assert_eq!(on_pe_1, Ok((100, 2)));
/// ```
#[derive(Debug)]
pub struct Readonly<T>(ReadonlyVariable<T>);

impl<T: Param + Sync + Copy> Readonly<T> {
    /// Sets the value for the whole job.
    ///
    /// # Panics
    ///
    /// Outside the main chare's constructor.
    #[track_caller]
    pub fn set(&'static self, value: T) {
        self.0.set(value);
    }

    /// The value.
    ///
    /// # Panics
    ///
    /// If it has not been set, or this thread is not a PE.
    #[inline]
    #[track_caller]
    pub fn get(&'static self) -> T {
        self.0.get(|value| *value)
    }
}

/// A [readonly](Readonly) that is not read by copying. Each process stores it once, and lends it as
/// a [`Shared`]. `NAMES` in the example of [`Readonly`] is one.
#[derive(Debug)]
pub struct SharedReadonly<T>(ReadonlyVariable<T>);

impl<T: Param + Sync> SharedReadonly<T> {
    /// As [`Readonly::set`].
    #[track_caller]
    pub fn set(&'static self, value: T) {
        self.0.set(value);
    }

    /// A handle to the value. Panics as [`Readonly::get`] does.
    #[inline]
    #[track_caller]
    pub fn get(&'static self) -> Shared<T> {
        self.0.get(|value| Shared(Arc::new(value)))
    }
}

/// The value of a [`SharedReadonly`], which it derefs to.
#[derive(Clone)]
#[expect(clippy::redundant_allocation, reason = "each PE counts its own handles, uncontended")]
pub struct Shared<T>(Arc<Arc<T>>);

impl<T> std::ops::Deref for Shared<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T: fmt::Debug> fmt::Debug for Shared<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// The `static` for a [`Readonly`].
pub const fn readonly<T>(module: &'static str, name: &'static str) -> Readonly<T> {
    Readonly(ReadonlyVariable::new(module, name))
}

/// The `static` for a [`SharedReadonly`].
pub const fn shared_readonly<T>(module: &'static str, name: &'static str) -> SharedReadonly<T> {
    SharedReadonly(ReadonlyVariable::new(module, name))
}

#[doc(hidden)]
impl<T> AsRef<ReadonlyVariable<T>> for Readonly<T> {
    fn as_ref(&self) -> &ReadonlyVariable<T> {
        &self.0
    }
}

#[doc(hidden)]
impl<T> AsRef<ReadonlyVariable<T>> for SharedReadonly<T> {
    fn as_ref(&self) -> &ReadonlyVariable<T> {
        &self.0
    }
}
