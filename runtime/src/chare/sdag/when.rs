//! [`When`]: a `when` for async entries.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use super::branch::SdagBranchId;
use super::driver::{Sdag, SdagDriver, give_later};
use super::script::HasSdag;
use super::trigger::Key;
use crate::chare::object::cx::Cx;
use crate::chare::object::traits::Chare;
use crate::chare::waiting::executor::AsyncCx;
use crate::chare::waiting::oneshot::Oneshot;
use crate::integer::Integer;
use crate::message::Refnum;
use crate::scheduler::PeLocal;
use crate::trim::Trim;

impl<C: Chare> AsyncCx<C> {
    /// The chare's `when` triggers, to await, as in `cx.when().edge().with_refnum(step).await`.
    pub fn when(&self) -> C::Whens<'_>
    where
        C: HasSdag,
    {
        C::whens(self)
    }
}

/// The future of a trigger's next message, from [`AsyncCx::when`]. It gives the message's
/// arguments: `()`, one value or a tuple.
///
/// The message comes from the same mailbox as SDAG's do. Dropping the future loses no message.
///
/// # Example
///
/// A message's reference number is its first argument, unless the sender [gives
/// another](crate::Proxy::with_refnum).
///
/// ```
/// use charmeuse::{Job, prelude::*};
///
/// struct Reader;
///
/// #[chare]
/// impl Reader {
/// #     #[entry]
/// #     fn new(_cx: &Cx<Self>) -> Self { Reader }
///     #[entry(trigger)]
///     fn letter(position: usize, letter: char);
///
///     #[entry]
///     async fn read(cx: &AsyncCx<Self>, len: usize) -> String {
///         let mut word = String::new();
///         for position in 0..len {
///             let (_, letter) = cx.when().letter().with_refnum(position).await;
///             word.push(letter);
///         }
///         word
///     }
/// }
///
/// let word = Job::new().pes(2).call::<Reader, _>(async |_| {
///     let reader = ReaderProxy::create();
///     reader.letter(1, 'k');
///     reader.letter(0, 'o');
///     reader.read(2).await
/// });
/// assert_eq!(word.unwrap(), "ok");
/// ```
#[must_use = "this waits only when it is awaited"]
pub struct When<'a, C: HasSdag, T> {
    cx: &'a Cx<C>,
    key: Key,
    /// From the first poll on: the branch that listens in the machine, and the news that it has its message.
    listener: Option<(SdagBranchId, Oneshot<()>)>,
    unpack: fn(C::Scope) -> T,
}

/// The future of trigger number `trigger`.
#[inline]
pub fn when<C: HasSdag, T>(
    cx: &AsyncCx<C>,
    trigger: u32,
    unpack: fn(C::Scope) -> T,
) -> When<'_, C, T> {
    When { cx, key: Key { trigger, refnum: None }, listener: None, unpack }
}

impl<C: HasSdag, T> When<'_, C, T> {
    /// Waits only for a message with this reference number.
    #[inline]
    #[track_caller]
    pub fn with_refnum(self, value: impl Integer) -> Self {
        let key = Key { refnum: Some(Refnum::new(value)), ..self.key };
        Self { key, listener: None, ..self }
    }

    fn listen(cx: &Cx<C>, key: Key, driver: &SdagDriver) -> (SdagBranchId, Oneshot<()>) {
        let (sdag, site) = (Sdag::of(cx), driver.executor.explain_wait());
        let listener = sdag.change(driver, |it| it.listen(key));
        if sdag.machine.borrow().has_message(listener) {
            return (listener, Oneshot::ready(()));
        }
        let (arrival, slot) = Oneshot::pending();
        sdag.awaiting.borrow_mut().insert(listener, (slot, site));
        (listener, arrival)
    }

    /// Stops listening, and lets another `when` have any message that has come.
    #[cold]
    fn give_message_back(&mut self) {
        SdagDriver::with(|driver| {
            if let Some((listener, _)) = &self.listener {
                Sdag::of(self.cx).awaiting.borrow_mut().remove(listener);
            }
            if let Some((key, message)) = self.stop_listening(driver) {
                give_later(driver, self.cx, key, message);
            }
        });
    }

    #[inline(always)]
    fn stop_listening(&mut self, driver: &SdagDriver) -> Option<(Key, C::Scope)> {
        let (sdag, (listener, _)) = (Sdag::of(self.cx), self.listener.take()?);
        sdag.awaiting.borrow_mut().trim();
        let message = sdag.change(driver, |machine| machine.stop_listening(listener))?;
        Some((Key { refnum: message.refnum, ..self.key }, message.variables))
    }
}

impl<C: HasSdag, T> Future for When<'_, C, T> {
    type Output = T;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<T> {
        SdagDriver::with(|driver| {
            let (cx, key) = (self.cx, self.key);
            let (_, arrival) = self.listener.get_or_insert_with(|| Self::listen(cx, key, driver));
            ready!(arrival.poll(context));
            let (_, message) = self.stop_listening(driver).expect("the message has arrived");
            Poll::Ready((self.unpack)(message))
        })
    }
}

impl<C: HasSdag, T> Drop for When<'_, C, T> {
    #[inline]
    fn drop(&mut self) {
        if self.listener.is_some() {
            self.give_message_back();
        }
    }
}

impl<C: HasSdag, T> fmt::Debug for When<'_, C, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "When({})", C::SCRIPT.trigger(self.key.trigger).name)
    }
}
