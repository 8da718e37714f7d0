//! Joins a chare's SDAG machine to the chare and its PE.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;

use charmeuse_memory::downcast_ref;
use rustc_hash::FxHashMap;

use super::branch::{Mail, Scope, Scopes, ScriptPosition, SdagBranchId};
pub(crate) use super::driver_part::SdagDriver;
use super::machine::{CompiledCode, Machine};
use super::script::{HasSdag, Script};
use super::steps::{Steps, Stop};
use super::trigger::Key;
use crate::chare::address::ids::ChareId;
use crate::chare::object::cell::Access;
use crate::chare::object::cx::Cx;
use crate::chare::object::directory::Directory;
use crate::chare::object::outcome::Result;
use crate::chare::object::record::{AnySdag, ChareRecord, SdagHistory, SdagWait, SdagWaiter};
use crate::chare::object::traits::{Chare, Kind};
use crate::chare::waiting::oneshot::OneshotSlot;
use crate::message::Refnum;
use crate::scheduler::blame::blame_chare;
use crate::scheduler::{PeLocal, Scheduler, Site};
use crate::trim::Trim;

/// An async entry that awaits a `when`: the slot that wakes it, and its name for a stall report.
type AwaitingEntry = (Rc<OneshotSlot<()>>, Site);

/// The SDAG state of one chare, whose variables are `S`.
pub(super) struct Sdag<S> {
    script: &'static Script,
    read_counter: fn(ChareId, usize, &mut Scopes<'_, S>) -> Option<i64>,
    pub(super) machine: RefCell<Machine<S>>,
    /// What the chare has signalled to itself, perhaps while the machine was running.
    pub(super) signals: RefCell<VecDeque<(Key, S)>>,
    /// The async entries that wait in the machine.
    pub(super) awaiting: RefCell<FxHashMap<SdagBranchId, AwaitingEntry>>,
}

impl<S: 'static> Sdag<S> {
    #[inline]
    pub(super) fn of<C: HasSdag<Scope = S>>(cx: &Cx<C>) -> &Self {
        let sdag = &**cx.record.extras().sdag.get_or_init(|| {
            let (machine, signals, awaiting) = Default::default();
            Box::new(Self {
                script: C::SCRIPT,
                read_counter: read_counter::<C>,
                machine,
                signals,
                awaiting,
            })
        });
        downcast_ref(sdag).expect("a chare has one type of SDAG state")
    }

    /// Changes the machine, keeping the PE's count of the messages in it.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn change<R>(
        &self,
        driver: &SdagDriver,
        change: impl FnOnce(&mut Machine<S>) -> R,
    ) -> R {
        let mut machine = self.machine.borrow_mut();
        let before = machine.unclaimed();
        let result = change(&mut machine);
        driver.unclaimed.set(driver.unclaimed.get() + machine.unclaimed() - before);
        result
    }

    /// Makes a change, and runs all that it allows, and the signals that follow. The change may return a branch that is to run first.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn advance<C: HasSdag<Scope = S>>(
        chare: &mut C,
        cx: &Cx<C>,
        driver: &SdagDriver,
        change: impl FnOnce(&mut Machine<S>) -> Option<SdagBranchId>,
    ) -> Result<()> {
        let sdag = Self::of(cx);
        sdag.change(
            driver,
            #[inline(always)]
            |machine| {
                let first = change(machine);
                let has_work = || {
                    machine.is_ready() || machine.has_served() || !sdag.signals.borrow().is_empty()
                };
                if first.is_some() || has_work() {
                    sdag.run(machine, first, chare, cx, driver)
                } else {
                    Ok(())
                }
            },
        )
    }

    #[inline(never)]
    fn run<C: HasSdag<Scope = S>>(
        &self,
        machine: &mut Machine<S>,
        mut first: Option<SdagBranchId>,
        chare: &mut C,
        cx: &Cx<C>,
        driver: &SdagDriver,
    ) -> Result<()> {
        let (mut code, outer) = (Running { chare, cx, driver }, driver.wire.options.get().refnum);
        loop {
            let outcome = machine.run(C::SCRIPT, &mut code, first.take());
            driver.set_refnum(outer);
            outcome?;
            let Some((key, message)) = self.signals.borrow_mut().pop_front() else { break };
            self.signals.borrow_mut().trim();
            match C::SCRIPT.started_by(key.trigger) {
                Some(entry) => machine.start(
                    C::SCRIPT,
                    entry,
                    Scope { variables: message, refnum: key.refnum },
                ),
                None => first = machine.receive(C::SCRIPT, key, || message),
            }
        }
        if machine.has_served() {
            let awaiting =
                machine.take_served().filter_map(|it| self.awaiting.borrow_mut().remove(&it));
            let wake = || awaiting.for_each(|(arrival, _)| arrival.fill(()));
            driver.executor.with_next_turn(wake);
        }
        Ok(())
    }
}

fn read_counter<C: HasSdag>(
    chare: ChareId,
    counter: usize,
    scopes: &mut Scopes<'_, C::Scope>,
) -> Option<i64> {
    let cx = Directory::with(|directory| directory.get(chare)).and_then(Cx::<C>::of)?;
    let chare = cx.cell.borrow();
    let value = C::read_counter(chare.as_ref().map(|it| it.get()), counter, scopes);
    chare.into_iter().for_each(|chare| cx.cell.put_back(chare));
    value
}

impl<S: 'static> AnySdag for Sdag<S> {
    fn visit(&self, record: &ChareRecord, visit: &mut dyn FnMut(SdagWait)) {
        let (machine, script) = (&mut *self.machine.borrow_mut(), self.script);
        machine.visit_whens(
            script,
            &|counter, scopes| (self.read_counter)(record.id, counter, scopes),
            |branch, position, Key { trigger, refnum }| {
                let awaiting =
                    || self.awaiting.borrow().get(&branch).map_or(record.site(), |it| it.1);
                let waiter =
                    position.map_or_else(|| SdagWaiter::Async(awaiting()), SdagWaiter::Script);
                visit(SdagWait { trigger: script.trigger(trigger), refnum, waiter });
            },
        );
        for Key { trigger, refnum } in machine.unclaimed_keys() {
            let waiter = SdagWaiter::Message { taker: script.taker(trigger) };
            visit(SdagWait { trigger: script.trigger(trigger), refnum, waiter });
        }
    }

    fn history(&self) -> SdagHistory {
        self.machine.borrow().history(self.script)
    }

    fn retire(&self, record: &ChareRecord) {
        let machine = SdagDriver::with(|driver| self.change(driver, std::mem::take));
        let signalled = self.signals.take().into_iter().map(|(key, _)| key);
        if let Some(key) = machine.unclaimed_keys().chain(signalled).next() {
            let cause = "the chare was destroyed while this message waited for a `when`";
            Scheduler::with(|it| {
                it.fail_at(record.site_of(self.script.trigger(key.trigger)), cause)
            });
        }
        blame_chare(record.site(), "dropped with its SDAG", || drop(machine));
    }
}

/// A chare whose SDAG is running, as its machine sees it.
struct Running<'a, C> {
    chare: &'a mut C,
    cx: &'a Cx<C>,
    driver: &'a SdagDriver,
}

impl<C: HasSdag> CompiledCode<C::Scope> for Running<'_, C> {
    #[inline(always)]
    fn take_steps(
        &mut self,
        ScriptPosition { entry, step }: ScriptPosition,
        scopes: &mut Scopes<'_, C::Scope>,
        mail: &mut Mail<C::Scope>,
    ) -> Result<Stop> {
        let (chare, driver) = (&self.cx.record, self.driver);
        if driver.must_stop(chare) {
            return Ok(Stop::Halted(step));
        }
        chare.method.set(C::SCRIPT.entries[entry as usize].0);
        self.chare.take_steps(self.cx, step, scopes, &mut Steps { mail, chare, driver })
    }

    #[inline]
    fn evaluate(&mut self, expression: u32, scopes: &mut Scopes<'_, C::Scope>) -> Result<i128> {
        self.driver.set_refnum(scopes.own.refnum());
        self.chare.evaluate(self.cx, expression, scopes)
    }

    fn forall_scope(index: i64) -> C::Scope {
        C::forall_scope(index)
    }
}

/// Starts an instance of SDAG entry number `entry`.
#[inline]
pub fn start<C: HasSdag>(
    chare: &mut C,
    cx: &Cx<C>,
    entry: u32,
    parameters: C::Scope,
) -> Result<()> {
    SdagDriver::with(|driver| {
        let parameters = Scope { variables: parameters, refnum: driver.wire.options.get().refnum };
        Sdag::advance(chare, cx, driver, |machine| {
            machine.start(C::SCRIPT, entry, parameters);
            None
        })
    })
}

/// Gives a message to the `when` that waits for it, or keeps it for one.
#[cfg_attr(not(debug_assertions), inline(always))]
pub fn trigger<C: HasSdag>(
    chare: &mut C,
    cx: &Cx<C>,
    trigger: u32,
    refnum: Option<Refnum>,
    message: impl FnOnce() -> C::Scope,
) -> Result<()> {
    SdagDriver::with(
        #[inline(always)]
        |driver| {
            let key = Key { trigger, refnum: driver.wire.options.get().refnum.or(refnum) };
            Sdag::advance(
                chare,
                cx,
                driver,
                #[inline(always)]
                |machine| machine.receive(C::SCRIPT, key, message),
            )
        },
    )
}

/// As [`trigger`], from one of the chare's own methods, which has the chare.
#[inline]
pub fn signal<C: HasSdag>(cx: &Cx<C>, trigger: u32, refnum: Option<Refnum>, message: C::Scope) {
    SdagDriver::with(|driver| give_later(driver, cx, Key { trigger, refnum }, message));
}

pub(super) fn give_later<C: HasSdag>(driver: &SdagDriver, cx: &Cx<C>, key: Key, message: C::Scope) {
    let (chare, first_pe) = (cx.record.id, driver.scheduler.world.first_local_pe());
    if C::KIND == Kind::NodeGroup && driver.scheduler.me() != first_pe {
        let give = SdagDriver::task(move |driver| {
            if let Some(cx) = driver.directory.get(chare).and_then(Cx::<C>::of) {
                give_later(driver, &cx, key, message);
            }
        });
        return driver.scheduler.run_on(first_pe, || give.run());
    }
    let sdag = Sdag::of(cx);
    let mut signals = sdag.signals.borrow_mut();
    // A running machine looks for signals before it stops.
    if signals.is_empty() && sdag.machine.try_borrow().is_ok() {
        driver.scheduler.enqueue_first(SdagDriver::task(move |driver| {
            hear_signals::<C>(driver, chare, key.trigger)
        }));
    }
    signals.push_back((key, message));
}

pub(super) fn hear_signals<C: HasSdag>(driver: &SdagDriver, chare: ChareId, trigger: u32) {
    let Some(cx) = driver.directory.get(chare).and_then(Cx::<C>::of) else { return };
    let method = C::SCRIPT.trigger(trigger);
    let Some(mut taken) = cx.cell.take(Access::Exclusive) else {
        let retry = SdagDriver::task(move |driver| hear_signals::<C>(driver, chare, trigger));
        return driver.runner.put_off(&cx.record, C::KIND, method, retry);
    };
    let advance = || Sdag::advance(taken.this().exclusive(), &cx, driver, |_| None);
    driver.runner.run(&cx.record, method, advance);
    cx.release(taken);
}

impl<C: Chare> Cx<C> {
    /// The chare's own `when` triggers, as in `cx.signal().done(step)`. A signal is like a message
    /// to itself, but within SDAG it does not pass through the scheduler.
    pub fn signal(&self) -> C::Signals<'_>
    where
        C: HasSdag,
    {
        C::signals(self)
    }
}
