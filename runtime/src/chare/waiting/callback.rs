//! [`Callback`]: what to do with a value, as a value.

use std::any::type_name;
use std::fmt;
use std::marker::PhantomData;

use charmeuse_memory::{Memory, OnHost, Plain, SendBuffer, SendBufferExt, SourceCallback, Task};
use serde::{Deserialize, Serialize};

use super::reply::{Reply, ReplyAddress};
use crate::chare::address::target::{EntryId, One, Target};
use crate::chare::entry::any_value::AnyValue;
use crate::chare::entry::content::Content;
use crate::chare::entry::method::{CallbackEntry, Method};
use crate::chare::entry::table::{Entries, Invoker, checked_id};
use crate::chare::object::record::ChareRecord;
use crate::chare::object::runner::Runner;
use crate::encoding::Param;
use crate::integer::Integer;
use crate::message::{Options, Refnum, Wire};
use crate::scheduler::{MethodInfo, PeLocal, Scheduler, Site};

/// What a callback does with its value.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
enum Action {
    Invoke(Target, EntryId),
    Reply(ReplyAddress),
    Exit(u8),
    Ignore,
}

/// A callback without its type.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct AnyCallback {
    action: Action,
    refnum: Option<Refnum>,
}

/// Each contribution to a reduction is compared, so the usual kind of callback needs no call.
impl PartialEq for AnyCallback {
    #[inline(always)]
    fn eq(&self, other: &Self) -> bool {
        let has_same_action = match (self.action, other.action) {
            (Action::Invoke(Target::One(a), entry), Action::Invoke(Target::One(b), theirs)) => {
                a == b && entry == theirs
            }
            (own, theirs) => own == theirs,
        };
        has_same_action && self.refnum == other.refnum
    }
}

impl AnyCallback {
    /// Says what the callback does, for a report. `is_exact` adds which chare it is for.
    pub(crate) fn describe(self, is_exact: bool) -> String {
        let action = match self.action {
            Action::Invoke(target, entry) => match (Entries::with(|it| it.get(entry)), target) {
                (Some(entry), Target::One(one)) if is_exact => format!(
                    "{}::{}",
                    Site { method: entry.info, index: one.chare.index }.chare(),
                    entry.info.name
                ),
                (Some(entry), _) => format!("{}::{}", entry.info.chare, entry.info.name),
                (None, _) => "an unknown entry".into(),
            },
            Action::Reply(_) => "a future".into(),
            Action::Exit(code) => format!("`Callback::exit({code})`"),
            Action::Ignore => "`Callback::ignore()`".into(),
        };
        match self.refnum.filter(|_| is_exact) {
            Some(Refnum(number)) => format!("{action} with reference number {number}"),
            None => action,
        }
    }

    /// The entry that it calls, if it calls one.
    pub(crate) fn recipient(self) -> Option<(Target, EntryId)> {
        if let Action::Invoke(target, entry) = self.action { Some((target, entry)) } else { None }
    }

    /// Sends a value that is of the callback's type, for a caller that does not know that type.
    pub(crate) fn send_any(self, value: AnyValue) {
        match self.action {
            Action::Invoke(target, entry) if invoker::<AnyValue>(entry).is_none() => {
                let options = Options { refnum: self.refnum, ..Options::default() };
                Entries::with(|it| it.downcasting_invoker(entry))(target, options, value);
            }
            _ => self.typed().send(value),
        }
    }

    /// The callback, for a caller that knows its type.
    pub(crate) fn typed<T>(self) -> Callback<T> {
        Callback { untyped: self, value: PhantomData }
    }
}

/// Where to send a `T`. A callback is `Copy`, and can be sent in messages.
///
/// | made by | [`send`](Self::send) then |
/// |---|---|
/// | `proxy.callbacks().entry_name()` | calls that entry; a collection's proxy broadcasts, and a [section's](crate::Section) multicasts |
/// | [`future`](Self::future), [`ask`](Self::ask) | completes a [`Reply`], which it can do only once |
/// | [`exit`](Self::exit) | ends the job |
/// | [`ignore`](Self::ignore) | drops the value |
///
/// For an entry, `T` is its parameter, `()` if it has none, a tuple if it has several, and a `Vec`
/// if it has an array and its length. For an entry that takes an [`AnyValue`], `T` is any type.
///
/// # Example
///
/// ```
/// use charmeuse::{Job, prelude::*};
///
/// /// Doubles each number that it is sent, and need not know who gets the result.
/// struct Doubler(Callback<u32>);
///
/// #[chare]
/// impl Doubler {
///     #[entry]
///     fn new(_cx: &Cx<Self>, next: Callback<u32>) -> Self {
///         Doubler(next)
///     }
///
///     #[entry]
///     fn take(&mut self, _cx: &Cx<Self>, number: u32) {
///         self.0.send(2 * number);
///     }
/// }
///
/// let result = Job::new().pes(2).call::<Doubler, _>(async |_| {
///     let (to_future, result) = Callback::future();
///     let to_entry = DoublerProxy::create(to_future).callbacks().take();
///     DoublerProxy::create(to_entry).take(5);
///     result.await
/// });
/// assert_eq!(result, Ok(20));
/// ```
#[doc(alias = "CkCallback", alias = "CkReductionTarget")]
#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
pub struct Callback<T> {
    pub(crate) untyped: AnyCallback,
    value: PhantomData<fn(T)>,
}

/// A callback for entry `E` of `target`.
#[inline]
#[track_caller]
pub fn callback<E: CallbackEntry>(target: Target) -> Callback<E::Value> {
    Callback::new(Action::Invoke(target, checked_id::<E>()))
}

/// A callback of any type, for an entry that takes an [`AnyValue`].
#[inline]
#[track_caller]
pub fn any_callback<E: CallbackEntry<Value = AnyValue>, T: Param>(target: Target) -> Callback<T> {
    Callback::new(Action::Invoke(target, checked_id::<E>()))
}

impl<T: Param> Callback<T> {
    #[inline]
    fn new(action: Action) -> Self {
        AnyCallback { action, refnum: None }.typed()
    }

    /// A callback that ends the job as [`Cx::exit`](crate::Cx::exit) does.
    #[doc(alias = "ckExit")]
    pub fn exit(code: u8) -> Self {
        Self::new(Action::Exit(code))
    }

    /// A callback that drops its value.
    pub fn ignore() -> Self {
        Self::new(Action::Ignore)
    }

    /// A callback that can be sent once, from anywhere, and the future of its value on this PE.
    #[doc(alias = "CkCallbackResumeThread", alias = "CkCreateFuture")]
    #[track_caller]
    pub fn future() -> (Self, Reply<T>) {
        Self::future_of(None)
    }

    /// Gives `call` a [future's](Self::future) callback, and returns that future, as in
    /// `Callback::ask(|done| cells.weigh(done)).await`. What `call` returns, such as the proxy of a
    /// chare that it has created, is dropped.
    #[track_caller]
    pub fn ask<Ignored>(call: impl FnOnce(Self) -> Ignored) -> Reply<T> {
        let (callback, reply) = Self::future();
        call(callback);
        reply
    }

    /// As [`future`](Self::future), for the value that `source` returns.
    #[track_caller]
    pub(crate) fn future_of(source: Option<&'static MethodInfo>) -> (Self, Reply<T>) {
        let (address, reply) = Reply::new(source);
        (Self::new(Action::Reply(address)), reply)
    }

    /// This callback with a reference number, as [`Proxy::with_refnum`](crate::Proxy::with_refnum)
    /// gives a call.
    #[doc(alias = "setRefnum")]
    #[must_use]
    #[track_caller]
    pub fn with_refnum(mut self, value: impl Integer) -> Self {
        self.untyped.refnum = Some(Refnum::new(value));
        self
    }

    /// The chare that it goes to, if that is a single one.
    pub(crate) fn chare_mut(&mut self) -> Option<&mut One> {
        match &mut self.untyped.action {
            Action::Invoke(Target::One(one), _) => Some(one),
            _ => None,
        }
    }

    /// Whether no code of the program gets its value.
    pub(crate) fn drops_value(&self) -> bool {
        matches!(self.untyped.action, Action::Exit(_) | Action::Ignore)
    }

    /// Sends `value`.
    #[track_caller]
    pub fn send(&self, value: T) {
        self.send_with(Options::default(), value);
    }

    #[track_caller]
    pub(crate) fn send_with(&self, options: Options, value: T) {
        let options = Options { refnum: self.untyped.refnum, ..options };
        match self.untyped.action {
            Action::Invoke(target, entry) => match invoker(entry) {
                Some(invoke) => invoke(target, options, value),
                None => any_invoker(entry, type_name::<T>())(target, options, AnyValue::new(value)),
            },
            Action::Reply(address) => address.answer(options, Content::new(value)),
            Action::Exit(code) => exit(options, code),
            Action::Ignore => {}
        }
    }
}

#[inline]
#[track_caller]
fn invoker<T: 'static>(entry: EntryId) -> Option<Invoker<T>> {
    Entries::with(|entries| entries.invoker(entry))
}

/// The way to an entry that does not take the `given` type as it is.
#[track_caller]
fn any_invoker(entry: EntryId, given: &str) -> Invoker<AnyValue> {
    let Some(invoke) = invoker(entry) else {
        panic!("this callback's entry does not take {given}")
    };
    invoke
}

#[track_caller]
fn exit(options: Options, code: u8) {
    Runner::with(|runner| {
        Wire::with(|wire| {
            let is_suspect = options.is_suspect || wire.options.get().is_suspect;
            wire.with_options(Options { is_suspect, ..options }, || runner.ask_to_exit(code));
        });
        if !ChareRecord::is_any_running() {
            runner.exit_if_asked();
        }
    });
}

/// The callback that a `[sync]` call to `M` carries, and its reply.
#[track_caller]
pub fn reply<M: Method, T: Param>() -> (Callback<T>, Reply<T>) {
    Callback::future_of(Some(M::INFO))
}

impl<T: Plain, M: Memory> SourceCallback<SendBuffer<T, M>> for Callback<SendBuffer<T, M>>
where
    SendBuffer<T, M>: Param,
{
    type WhenSent = WhenSent<T, M>;

    fn pair_with(self, buffer: SendBuffer<T, M>) -> WhenSent<T, M> {
        WhenSent { buffer, callback: self }
    }
}

/// A buffer and its source callback, for one send. [`SendBuffer::when_sent`] makes it.
///
/// # Example
///
/// ```
/// use charmeuse::{Job, prelude::*};
///
/// struct Adder;
///
/// #[chare]
/// impl Adder {
/// #     #[entry]
/// #     fn new(_cx: &Cx<Self>) -> Self { Adder }
///     #[entry]
///     fn sum(&self, _cx: &Cx<Self>, #[nocopy] values: &[u32]) -> u32 {
///         values.iter().sum()
///     }
/// }
///
/// Job::new().pes(2).call::<Adder, _>(async |_| {
///     let (sent, returned) = Callback::future();
///     let values = SendBuffer::from(vec![1_u32; 2000]);
///     let address = values.address();
///     assert_eq!(AdderProxy::create_on(1).sum(values.when_sent(sent)).await, 2000);
///     assert_eq!(returned.await.address(), address);
/// })?;
/// # Ok::<(), charmeuse::JobError>(())
/// ```
#[must_use = "nothing is sent, and no callback comes, unless this is passed to a proxy"]
pub struct WhenSent<T, M = OnHost> {
    buffer: SendBuffer<T, M>,
    callback: Callback<SendBuffer<T, M>>,
}

/// What a proxy does with it. The callback is sent when the result and all its clones are gone, so
/// one callback can also cover several sends.
impl<T: Plain, M: Memory> From<WhenSent<T, M>> for SendBuffer<T, M>
where
    Self: Param,
{
    #[track_caller]
    fn from(WhenSent { buffer, callback }: WhenSent<T, M>) -> Self {
        let (mailbox, must_move) =
            Scheduler::with(|it| (it.mailbox().clone(), it.process().is_simulated()));
        Self::from_source(buffer.into_source().with_release_hook(move |source| {
            let options = Options { must_move, ..Options::default() };
            let give_back = move || callback.send_with(options, Self::from_source(source));
            // Once the job is over, the buffer is just freed.
            _ = mailbox.submit(Task::new(give_back));
        }))
    }
}

impl<T, M> fmt::Debug for WhenSent<T, M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WhenSent").field("callback", &self.callback).finish_non_exhaustive()
    }
}

impl<T> Clone for Callback<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Callback<T> {}

impl<T> PartialEq for Callback<T> {
    #[inline(always)]
    fn eq(&self, other: &Self) -> bool {
        self.untyped == other.untyped
    }
}

impl<T> Eq for Callback<T> {}

impl<T> fmt::Debug for Callback<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Callback").field(&self.untyped).finish()
    }
}
