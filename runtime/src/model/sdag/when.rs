//! [`When`]: a `when` for async entries.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use super::mailboxes::Key;
use super::script::Scripted;
use super::strand::StrandId;
use super::{Sdag, give_later};
use crate::matching::Integer;
use crate::model::chare::{Chare, Cx};
use crate::model::letter::options::Refnum;
use crate::model::pe::Pe;
use crate::model::waiting::task::AsyncCx;

impl<C: Chare> AsyncCx<C> {
    /// The chare's `when` triggers, to await, as in `cx.when().edge().with_refnum(step).await`.
    pub fn when(&self) -> C::Whens<'_>
    where
        C: Scripted,
    {
        C::whens(self)
    }
}

/// The arguments of a trigger's next message, which comes from the same mailbox as SDAG's do.
/// Dropping it loses no message.
#[must_use = "this waits only when it is awaited"]
pub struct When<'a, C: Scripted, T> {
    cx: &'a Cx<C>,
    key: Key,
    listener: Option<StrandId>,
    unpack: fn(C::Scope) -> T,
}

/// The future of trigger number `trigger`.
pub fn when<C: Scripted, T>(
    cx: &AsyncCx<C>,
    trigger: u32,
    unpack: fn(C::Scope) -> T,
) -> When<'_, C, T> {
    When { cx, key: Key { trigger, refnum: None }, listener: None, unpack }
}

impl<C: Scripted, T> When<'_, C, T> {
    /// Waits only for a message with this reference number.
    #[track_caller]
    pub fn with_refnum(self, value: impl Integer) -> Self {
        let key = Key { refnum: Some(Refnum::new(value)), ..self.key };
        Self { key, listener: None, ..self }
    }

    fn hang_up(&mut self, pe: &Pe) -> Option<(Key, C::Scope)> {
        let (sdag, listener) = (Sdag::of(self.cx), self.listener.take()?);
        sdag.sleepers.borrow_mut().remove(&listener);
        let message = sdag.change(pe, |machine| machine.hang_up(listener))?;
        Some((Key { refnum: message.refnum, ..self.key }, message.variables))
    }
}

impl<C: Scripted, T> Future for When<'_, C, T> {
    type Output = T;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<T> {
        Pe::with(|pe| {
            let (sdag, key, site) = (Sdag::of(self.cx), self.key, pe.tasks.explain_wait());
            let listener =
                *self.listener.get_or_insert_with(|| sdag.change(pe, |it| it.listen(key)));
            if !sdag.machine.borrow().has_message(listener) {
                sdag.sleepers.borrow_mut().insert(listener, (context.waker().clone(), site));
                return Poll::Pending;
            }
            let (_, message) = self.hang_up(pe).expect("seen above");
            Poll::Ready((self.unpack)(message))
        })
    }
}

impl<C: Scripted, T> Drop for When<'_, C, T> {
    fn drop(&mut self) {
        Pe::with(|pe| {
            if let Some((key, message)) = self.hang_up(pe) {
                give_later(pe, self.cx, key, message);
            }
        });
    }
}

impl<C: Scripted, T> fmt::Debug for When<'_, C, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "When({})", C::SCRIPT.trigger(self.key.trigger).name)
    }
}
