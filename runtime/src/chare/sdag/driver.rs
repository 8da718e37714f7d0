//! Joins a chare's SDAG machine to the chare and its PE.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;

use charmeuse_memory::downcast_ref;
use rustc_hash::FxHashMap;

use super::branch::{Scope, Scopes, SdagBranchId};
use super::machine::{Fragments, Machine};
use super::script::{FragmentValue, HasSdag, Script};
use super::trigger::Key;
use crate::chare::address::ids::ChareId;
use crate::chare::object::cell::Access;
use crate::chare::object::cx::Cx;
use crate::chare::object::directory::Directory;
use crate::chare::object::outcome::Result;
use crate::chare::object::record::{AnySdag, ChareRecord, SdagHistory, SdagWait, SdagWaiter};
use crate::chare::object::runner::Runner;
use crate::chare::object::traits::{Chare, Kind};
use crate::chare::waiting::executor::Executor;
use crate::chare::waiting::oneshot::OneshotSlot;
use crate::message::{Options, Refnum, Wire};
use crate::scheduler::blame::blame_chare;
use crate::scheduler::recorder::{EntryPhase, Recorder};
use crate::scheduler::{PeLocal, Scheduler, Site, part};
use crate::trim::Trim;

/// An async entry that awaits a `when`: the slot that wakes it, and its name for a stall report.
type AwaitingEntry = (Rc<OneshotSlot<()>>, Site);

part! {
    /// The part of a PE that runs its chares' SDAG.
    pub(crate) struct SdagDriver {
        uses(pub(super) scheduler: Scheduler, wire: Wire, runner: Runner, directory: Directory, pub(super) executor: Executor);
        unclaimed: Cell<usize>,
    }
}

impl SdagDriver {
    /// How many messages on this PE wait for a `when`.
    pub(crate) fn unclaimed(&self) -> usize {
        self.unclaimed.get()
    }
}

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
    #[inline]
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

    /// Makes a change, and runs all that it allows, and the signals that follow.
    #[inline]
    pub(super) fn advance<C: HasSdag<Scope = S>>(
        chare: &mut C,
        cx: &Cx<C>,
        driver: &SdagDriver,
        first: impl FnOnce(&mut Machine<S>),
    ) -> Result<()> {
        let sdag = Self::of(cx);
        sdag.change(driver, |machine| {
            first(machine);
            if machine.is_ready() || machine.has_served() || !sdag.signals.borrow().is_empty() {
                return sdag.run(machine, Running { chare, cx, driver });
            }
            Ok(())
        })
    }

    #[inline(never)]
    fn run<C: HasSdag<Scope = S>>(
        &self,
        machine: &mut Machine<S>,
        mut code: Running<'_, C>,
    ) -> Result<()> {
        let outer = code.driver.wire.options.get().refnum;
        loop {
            let outcome = machine.run(C::SCRIPT, &mut code);
            code.set_refnum(outer);
            outcome?;
            let Some((key, message)) = self.signals.borrow_mut().pop_front() else { break };
            self.signals.borrow_mut().trim();
            match C::SCRIPT.started_by(key.trigger) {
                Some(entry) => machine.start(
                    C::SCRIPT,
                    entry,
                    Scope { variables: message, refnum: key.refnum },
                ),
                None => machine.deliver(C::SCRIPT, key, message),
            }
        }
        if machine.has_served() {
            let awaiting =
                machine.take_served().filter_map(|it| self.awaiting.borrow_mut().remove(&it));
            awaiting.for_each(|(arrival, _)| arrival.fill(()));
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

/// A `serial` block that is being recorded. Dropping this ends its slice, so a block that panics has one too.
struct SerialSlice<'a>(&'a Recorder, Site, &'static str);

impl<'a> SerialSlice<'a> {
    #[cold]
    fn begin(recorder: &'a Recorder, site: Site, name: &'static str) -> Self {
        recorder.begin(None);
        Self(recorder, site, name)
    }
}

impl Drop for SerialSlice<'_> {
    #[cold]
    fn drop(&mut self) {
        self.0.end_method(self.1, EntryPhase::Serial(self.2));
    }
}

/// A chare whose SDAG is running, as its machine sees it.
struct Running<'a, C> {
    chare: &'a mut C,
    cx: &'a Cx<C>,
    driver: &'a SdagDriver,
}

impl<C: HasSdag> Fragments<C::Scope> for Running<'_, C> {
    #[inline]
    fn set_entry(&mut self, entry: u32) {
        self.cx.record.method.set(C::SCRIPT.entries[entry as usize].0);
    }

    #[inline]
    fn set_refnum(&mut self, refnum: Option<Refnum>) {
        self.driver.wire.options.update(|options| Options { refnum, ..options });
    }

    #[inline]
    fn evaluate(
        &mut self,
        fragment: u32,
        scopes: &mut Scopes<'_, C::Scope>,
    ) -> Result<FragmentValue> {
        self.chare.run_fragment(self.cx, fragment, scopes)
    }

    #[inline]
    fn run_serial(
        &mut self,
        block: u32,
        name: &'static str,
        scopes: &mut Scopes<'_, C::Scope>,
    ) -> Result<FragmentValue> {
        let _slice = self
            .driver
            .scheduler
            .recorder()
            .map(|it| SerialSlice::begin(it, self.cx.record.site(), name));
        self.evaluate(block, scopes)
    }

    fn forall_scope(index: i64) -> C::Scope {
        C::forall_scope(index)
    }

    #[inline]
    fn must_stop(&self) -> bool {
        !self.cx.record.is_alive()
            || self.driver.runner.is_exiting()
            || self.driver.scheduler.has_ended()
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
        Sdag::advance(chare, cx, driver, |machine| machine.start(C::SCRIPT, entry, parameters))
    })
}

/// Gives a message to the `when` that waits for it, or keeps it for one.
#[inline]
pub fn trigger<C: HasSdag>(
    chare: &mut C,
    cx: &Cx<C>,
    trigger: u32,
    refnum: Option<Refnum>,
    message: C::Scope,
) -> Result<()> {
    SdagDriver::with(|driver| {
        let key = Key { trigger, refnum: driver.wire.options.get().refnum.or(refnum) };
        Sdag::advance(chare, cx, driver, |machine| machine.deliver(C::SCRIPT, key, message))
    })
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
    let advance = || Sdag::advance(taken.this().exclusive(), &cx, driver, |_| {});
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
