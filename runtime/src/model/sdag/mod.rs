//! Structured dagger: entries whose bodies, in the `.ci` file, wait for messages.
//!
//! The compiler turns a chare's SDAG into a [`script`], and its Rust into numbered fragments. A
//! [`machine`] follows the script. This module joins the machine to its chare and PE.

mod codec;
mod lists;
mod machine;
mod mailboxes;
pub(crate) mod script;
pub(crate) mod strand;
mod supplies;
pub(crate) mod when;

use std::cell::RefCell;
use std::collections::VecDeque;
use std::task::Waker;

pub(crate) use codec::SdagCodec;
use machine::{Host, Machine};
use mailboxes::Key;
use rustc_hash::FxHashMap;
use script::{Script, Scripted, Value};
use strand::{Scope, Scopes, StrandId};

use crate::buffer::{FastAny, downcast_ref};
use crate::model::chare::lodging::Access;
use crate::model::chare::{Chare, Cx, Kind, Result, Seat};
use crate::model::letter::options::{Options, Refnum};
use crate::model::pe::Pe;
use crate::model::place::address;
use crate::scheduler::{MethodInfo, Site};

/// Something that waits in a chare's SDAG, for a stall report.
pub(crate) enum Waiting {
    /// `declared` is the `when`'s line, or none in an async entry.
    When {
        site: Site,
        declared: Option<&'static str>,
        trigger: &'static MethodInfo,
        refnum: Option<Refnum>,
    },
    Message {
        trigger: &'static MethodInfo,
        refnum: Option<Refnum>,
    },
}

/// The SDAG state of a chare of any type.
pub(crate) trait AnySdag: FastAny {
    fn visit(&self, seat: &Seat, visit: &mut dyn FnMut(Waiting));
    /// Drops the state of a destroyed chare. A message in it would be lost, so that ends the job.
    fn retire(&self, pe: &Pe, seat: &Seat);
}

struct Sdag<S> {
    script: &'static Script,
    machine: RefCell<Machine<S>>,
    /// What the chare has signalled to itself, perhaps while the machine was running.
    signals: RefCell<VecDeque<(Key, S)>>,
    /// The async entries that wait in the machine.
    sleepers: RefCell<FxHashMap<StrandId, (Waker, Site)>>,
}

impl<S: 'static> Sdag<S> {
    #[inline]
    fn of<C: Scripted<Scope = S>>(cx: &Cx<C>) -> &Self {
        let sdag = &**cx.seat.extras().sdag.get_or_init(|| {
            let (machine, signals, sleepers) = Default::default();
            Box::new(Self { script: C::SCRIPT, machine, signals, sleepers })
        });
        downcast_ref(sdag).expect("a chare has one type of SDAG state")
    }

    /// Changes the machine, keeping the PE's count of the messages in it.
    #[inline]
    fn change<R>(&self, pe: &Pe, change: impl FnOnce(&mut Machine<S>) -> R) -> R {
        let mut machine = self.machine.borrow_mut();
        let before = machine.unclaimed();
        let result = change(&mut machine);
        pe.unclaimed.set(pe.unclaimed.get() + machine.unclaimed() - before);
        result
    }

    /// Makes a change, and runs all that it allows, and the signals that follow.
    #[inline]
    fn advance<C: Scripted<Scope = S>>(
        chare: &mut C,
        cx: &Cx<C>,
        pe: &Pe,
        first: impl FnOnce(&mut Machine<S>),
    ) -> Result<()> {
        let sdag = Self::of(cx);
        sdag.change(pe, |machine| {
            first(machine);
            if machine.is_ready() || machine.has_served() || !sdag.signals.borrow().is_empty() {
                return sdag.run(machine, Running { chare, cx, pe });
            }
            Ok(())
        })
    }

    #[inline(never)]
    fn run<C: Scripted<Scope = S>>(
        &self,
        machine: &mut Machine<S>,
        mut host: Running<'_, C>,
    ) -> Result<()> {
        let outer = host.pe.options.get().refnum;
        loop {
            let outcome = machine.run(C::SCRIPT, &mut host);
            host.set_refnum(outer);
            outcome?;
            let Some((key, message)) = self.signals.borrow_mut().pop_front() else { break };
            machine.deliver(C::SCRIPT, key, message);
        }
        if machine.has_served() {
            let sleepers =
                machine.take_served().filter_map(|it| self.sleepers.borrow_mut().remove(&it));
            sleepers.for_each(|(waker, _)| waker.wake());
        }
        Ok(())
    }
}

impl<S: 'static> AnySdag for Sdag<S> {
    fn visit(&self, seat: &Seat, visit: &mut dyn FnMut(Waiting)) {
        let (machine, script) = (self.machine.borrow(), self.script);
        machine.visit_whens(script, |strand, place, Key { trigger, refnum }| {
            let (site, declared) = match place {
                Some((entry, declared)) => (seat.site_of(entry), Some(declared)),
                None => (self.sleepers.borrow().get(&strand).map_or(seat.site(), |it| it.1), None),
            };
            visit(Waiting::When { site, declared, trigger: script.trigger(trigger), refnum });
        });
        for Key { trigger, refnum } in machine.unclaimed_keys() {
            visit(Waiting::Message { trigger: script.trigger(trigger), refnum });
        }
    }

    fn retire(&self, pe: &Pe, seat: &Seat) {
        let machine = self.change(pe, std::mem::take);
        let signalled = self.signals.take().into_iter().map(|(key, _)| key);
        if let Some(key) = machine.unclaimed_keys().chain(signalled).next() {
            let cause = "the chare was destroyed while this message waited for a `when`";
            pe.scheduler.fail_at(seat.site_of(self.script.trigger(key.trigger)), cause);
        }
    }
}

struct Running<'a, C> {
    chare: &'a mut C,
    cx: &'a Cx<C>,
    pe: &'a Pe,
}

impl<C: Scripted> Host<C::Scope> for Running<'_, C> {
    #[inline]
    fn set_entry(&mut self, entry: u32) {
        self.cx.seat.method.set(C::SCRIPT.entries[entry as usize].0);
    }

    #[inline]
    fn set_refnum(&mut self, refnum: Option<Refnum>) {
        self.pe.options.update(|options| Options { refnum, ..options });
    }

    #[inline]
    fn evaluate(&mut self, fragment: u32, scopes: &mut Scopes<'_, C::Scope>) -> Result<Value> {
        self.chare.run_fragment(self.cx, fragment, scopes)
    }

    fn forall_scope(index: i64) -> C::Scope {
        C::forall_scope(index)
    }

    #[inline]
    fn must_stop(&self) -> bool {
        !self.cx.seat.is_staying()
            || self.pe.is_exiting()
            || self.pe.scheduler.process().has_ended()
    }
}

/// Starts an instance of SDAG entry number `entry`.
#[inline]
pub fn start<C: Scripted>(
    chare: &mut C,
    cx: &Cx<C>,
    entry: u32,
    parameters: C::Scope,
) -> Result<()> {
    Pe::with(|pe| {
        let parameters = Scope { variables: parameters, refnum: pe.options.get().refnum };
        Sdag::advance(chare, cx, pe, |machine| machine.start(C::SCRIPT, entry, parameters))
    })
}

/// Gives a message to the `when` that waits for it, or keeps it for one.
#[inline]
pub fn trigger<C: Scripted>(
    chare: &mut C,
    cx: &Cx<C>,
    trigger: u32,
    refnum: Option<Refnum>,
    message: C::Scope,
) -> Result<()> {
    Pe::with(|pe| {
        let key = Key { trigger, refnum: pe.options.get().refnum.or(refnum) };
        Sdag::advance(chare, cx, pe, |machine| machine.deliver(C::SCRIPT, key, message))
    })
}

/// As [`trigger`], from one of the chare's own methods, which has the chare.
#[inline]
pub fn signal<C: Scripted>(cx: &Cx<C>, trigger: u32, refnum: Option<Refnum>, message: C::Scope) {
    Pe::with(|pe| give_later(pe, cx, Key { trigger, refnum }, message));
}

fn give_later<C: Scripted>(pe: &Pe, cx: &Cx<C>, key: Key, message: C::Scope) {
    let (chare, first_pe) = (cx.seat.key, pe.scheduler.process().first_pe());
    if C::KIND == Kind::NodeGroup && pe.scheduler.id() != first_pe {
        return pe.run_on(first_pe, move |pe| {
            if let Some(cx) = pe.directory.get(chare).and_then(Cx::<C>::of) {
                give_later(pe, &cx, key, message);
            }
        });
    }
    let sdag = Sdag::of(cx);
    let mut signals = sdag.signals.borrow_mut();
    // A running machine looks for signals before it stops.
    if signals.is_empty() && sdag.machine.try_borrow().is_ok() {
        pe.scheduler.enqueue_first(Pe::task(move |pe| hear_signals::<C>(pe, chare, key.trigger)));
    }
    signals.push_back((key, message));
}

fn hear_signals<C: Scripted>(pe: &Pe, chare: address::Key, trigger: u32) {
    let Some(cx) = pe.directory.get(chare).and_then(Cx::<C>::of) else { return };
    let method = C::SCRIPT.trigger(trigger);
    let Some(mut taken) = cx.lodging.take(pe, Access::Exclusive) else {
        return cx.put_off(pe, method, Pe::task(move |pe| hear_signals::<C>(pe, chare, trigger)));
    };
    cx.seat.run(pe, method, || Sdag::advance(taken.this().exclusive(), &cx, pe, |_| {}));
    cx.release(pe, taken);
}

impl<C: Chare> Cx<C> {
    /// The chare's own `when` triggers, as in `cx.signal().done(step)`. A signal is like a message
    /// to itself, but within SDAG it does not pass through the scheduler.
    pub fn signal(&self) -> C::Signals<'_>
    where
        C: Scripted,
    {
        C::signals(self)
    }
}
