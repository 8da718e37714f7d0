//! The chares that run scripts.

use std::collections::BTreeMap;
use std::time::Duration;

use charmeuse::prelude::*;
use charmeuse::{Chare, SectionHandle};
use serde::{Deserialize, Serialize};

use crate::random_ci::*;
use crate::script::{Action, Actor, ArrayId, EXTENT, Element, Mark, Script, Scripts, Way};

/// No message has more values than a post has room for.
const ROOM: usize = 9000;

/// The proxy of an array of either type.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum AnyArray {
    Plain(PlainProxy),
    Syncing(SyncingProxy),
}

/// Evaluates `$work` with the typed proxy in an [`AnyArray`].
macro_rules! typed {
    ($array:expr, $proxy:ident => $work:expr) => {
        match $array {
            AnyArray::Plain($proxy) => $work,
            AnyArray::Syncing($proxy) => $work,
        }
    };
}

/// The proxies that have come with a script.
pub type Arrays = BTreeMap<ArrayId, AnyArray>;
pub type Errand = (Script, Arrays);
pub type Errands = (Scripts, Arrays);

fn values(mark: Mark, len: usize) -> Vec<u64> {
    (0..len as u64).map(|at| at * 7 + u64::from(mark.0)).collect()
}

fn send(way: Way, errand: Errand) {
    let (mark, actor) = (errand.0.mark, errand.0.actor);
    match (actor, way) {
        (Actor::Main, Way::Call { priority }) => {
            MAIN_PROXY.get().with_priority(priority).call(errand)
        }
        (Actor::Branch(pe), Way::Call { priority }) => {
            BRANCHES.get().at(pe).with_priority(priority).call(errand)
        }
        (Actor::Element(Element { array, index, .. }), Way::Call { priority }) => {
            typed!(errand.1[&array], it => it.at(index).with_priority(priority).call(errand))
        }
        (Actor::Element(Element { array, index, .. }), Way::Posted { len }) => {
            typed!(errand.1[&array], it => it.at(index).fill(errand, values(mark, len)))
        }
        _ => unreachable!("only an element has posts and timers"),
    }
}

fn create(
    pes: usize,
    uses_at_sync: bool,
    anchor: Option<AnyArray>,
    array: ArrayId,
    errands: Errands,
) -> AnyArray {
    let options = match anchor {
        Some(anchor) => typed!(anchor, it => ArrayOptions::bound_to(it)),
        None if array.is_on_every_pe() => ArrayOptions::new(EXTENT).round_robin(),
        None => ArrayOptions::new(EXTENT).round_robin().on_pes(pes / 2..pes),
    };
    match (uses_at_sync, errands.0.is_empty()) {
        (false, true) => AnyArray::Plain(PlainProxy::create_empty(options)),
        (false, false) => AnyArray::Plain(PlainProxy::create(options, array, errands)),
        (true, true) => AnyArray::Syncing(SyncingProxy::create_empty(options)),
        (true, false) => AnyArray::Syncing(SyncingProxy::create(options, array, errands)),
    }
}

/// Runs a script as `actor`. `own` does the actions that only an element can.
pub fn run<C: Chare>(
    cx: &Cx<C>,
    actor: Actor,
    (script, mut arrays): Errand,
    mut own: impl FnMut(Action, &Arrays),
) {
    assert_eq!(script.actor, actor, "{:?} has come to the wrong chare", script.mark);
    for action in script.actions {
        match action {
            Action::Send(way @ (Way::Call { .. } | Way::Posted { .. }), next) => {
                send(way, (next, arrays.clone()))
            }
            Action::Create { array, uses_at_sync, anchor, elements } => {
                let anchor = anchor.map(|anchor| arrays[&anchor]);
                arrays.insert(
                    array,
                    create(cx.pe_count(), uses_at_sync, anchor, array, (elements, arrays.clone())),
                );
            }
            Action::Insert { on, constructor } => {
                let Actor::Element(Element { array, index, .. }) = constructor.actor else {
                    unreachable!("only an element is inserted")
                };
                let errands = ([(index, constructor)].into(), arrays.clone());
                typed!(arrays[&array], it => match on {
                    Some(pe) => it.at(index).insert_on(pe, array, &errands),
                    None => it.at(index).insert(array, &errands),
                })
            }
            Action::DoneInserting(array) => typed!(arrays[&array], it => it.done_inserting()),
            Action::Broadcast { array, mark, priority, len, scripts } => {
                let (errands, values) = ((scripts, arrays.clone()), values(mark, len));
                typed!(arrays[&array], it => it.with_priority(priority).hear(mark, errands, values))
            }
            Action::Multicast { array, section, priority, scripts } => {
                let (members, errands) =
                    (Vec::from_iter(scripts.keys().copied()), (scripts, arrays.clone()));
                typed!(arrays[&array], it => it.section(members).with_priority(priority).poll(section, errands))
            }
            Action::BeOn(pe) => assert_eq!(cx.pe(), pe, "{actor:?} is on the wrong PE"),
            Action::Meet(relative) => {
                let found = typed!(arrays[&relative.array], it => cx.local(it.at(relative.index)).map(|it| it.me));
                assert_eq!(found, Ok(relative), "{actor:?} is apart from its family");
            }
            other => own(other, &arrays),
        }
    }
    MAIN_PROXY.get().ran(script.mark, arrays);
}

/// As [`run`], for a chare that is no element.
pub fn run_fixed<C: Chare>(cx: &Cx<C>, actor: Actor, errand: Errand) {
    run(cx, actor, errand, |action, _| unreachable!("only an element can do {action:?}"));
}

#[derive(Serialize, Deserialize)]
pub struct Branch;

impl Migratable for Branch {}

impl BranchEntries for Branch {
    #[entry]
    fn new(_cx: &Cx<Self>) -> Self {
        Branch
    }

    #[entry]
    fn call(&mut self, cx: &Cx<Self>, errand: Errand) {
        run_fixed(cx, Actor::Branch(cx.index()), errand);
    }
}

#[derive(Serialize, Deserialize)]
pub struct Cell<const USES_AT_SYNC: bool> {
    me: Element,
    handles: BTreeMap<Mark, SectionHandle>,
    timers: BTreeMap<i64, Errand>,
    /// With the PE that the arrival must be on, unless a hook has asked for the move.
    on_arrival: Vec<(Option<usize>, Errand)>,
    on_resume: Option<Errand>,
}

pub type Plain = Cell<false>;
pub type Syncing = Cell<true>;

/// Where an element runs a script.
#[derive(Clone, Copy, PartialEq)]
enum Within {
    Entry,
    Hook,
}

/// Implements one of the two types of [`Cell`].
macro_rules! cell {
    ($cell:ident, $entries:ident, $uses_at_sync:literal, $at_sync:expr) => {
        impl $cell {
            fn run(&mut self, cx: &Cx<Self>, within: Within, errand: Errand) {
                run(cx, Actor::Element(self.me), errand, |action, arrays| match action {
                    Action::Send(Way::Timer { micros }, next) => {
                        let number = next.mark.0.into();
                        cx.after(
                            Duration::from_micros(micros),
                            cx.proxy().callbacks().ring().with_refnum(number),
                        );
                        self.timers.insert(number, (next, arrays.clone()));
                    }
                    Action::Post(mark) => _ = cx.post_buffer(Buffer::<u64>::zeroed(ROOM), mark.0),
                    Action::Contribute { reduction, section } => {
                        let result =
                            MAIN_PROXY.get().callbacks().reduced().with_refnum(reduction.0);
                        match section
                            .map(|section| self.handles.get_mut(&section).expect("it has had it"))
                        {
                            Some(handle) => cx.contribute_to(handle, self.me, reduce::Set, result),
                            None => cx.contribute(self.me, reduce::Set, result),
                        }
                    }
                    Action::Move { pe, may_be_refused, then } => {
                        let (outcome, then) = (cx.migrate_to(pe), (then, arrays.clone()));
                        assert!(outcome.is_ok() || may_be_refused, "{outcome:?}");
                        match outcome.is_ok() && pe != cx.pe() {
                            true => self
                                .on_arrival
                                .push(((within == Within::Entry).then_some(pe), then)),
                            false => cx.proxy().call(then),
                        }
                    }
                    Action::AtSync(then) => {
                        self.on_resume = Some((then, arrays.clone()));
                        $at_sync(cx);
                    }
                    Action::Destroy => cx.destroy(),
                    other => unreachable!("any chare can do {other:?}"),
                });
            }

            /// Runs this element's own among the scripts of a broadcast or a multicast, if there is one.
            fn run_own(&mut self, cx: &Cx<Self>, (mut scripts, arrays): Errands) {
                let own =
                    scripts.remove(&self.me.index).filter(|it| it.actor == Actor::Element(self.me));
                own.into_iter()
                    .for_each(|script| self.run(cx, Within::Entry, (script, arrays.clone())));
            }
        }

        impl Migratable for $cell {
            const USES_AT_SYNC: bool = $uses_at_sync;

            fn arrived(&mut self, cx: &Cx<Self>) {
                for (pe, errand) in std::mem::take(&mut self.on_arrival) {
                    assert_eq!(
                        pe.unwrap_or(cx.pe()),
                        cx.pe(),
                        "{:?} has moved to the wrong PE",
                        self.me
                    );
                    self.run(cx, Within::Hook, errand);
                }
            }

            fn resume_from_sync(&mut self, cx: &Cx<Self>) {
                let errand =
                    self.on_resume.take().expect("it is resumed once for each call of `at_sync`");
                self.run(cx, Within::Hook, errand);
            }
        }

        impl $entries for $cell {
            #[entry]
            fn new(cx: &Cx<Self>, array: ArrayId, errands: Errands) -> Self {
                let (scripts, mut arrays) = errands;
                arrays.insert(array, AnyArray::$cell(cx.collection()));
                let Actor::Element(me) = scripts[&cx.index()].actor else {
                    unreachable!("it is this one")
                };
                let (handles, timers, on_arrival, on_resume) = Default::default();
                let mut this = Self { me, handles, timers, on_arrival, on_resume };
                this.run_own(cx, (scripts, arrays));
                this
            }

            #[entry]
            fn call(&mut self, cx: &Cx<Self>, errand: Errand) {
                self.run(cx, Within::Entry, errand);
            }

            #[entry(tag(values = errand.0.mark.0))]
            fn fill(&mut self, cx: &Cx<Self>, errand: Errand, values: Buffer<u64>) {
                assert!(!values.is_empty() && *values == self::values(errand.0.mark, values.len()));
                self.run(cx, Within::Entry, errand);
            }

            #[entry]
            fn hear(&mut self, cx: &Cx<Self>, broadcast: Mark, errands: Errands, values: &[u64]) {
                assert!(!values.is_empty() && values == self::values(broadcast, values.len()));
                MAIN_PROXY.get().heard(broadcast, self.me);
                self.run_own(cx, errands);
            }

            #[entry]
            fn poll(
                &mut self,
                cx: &Cx<Self>,
                handle: SectionHandle,
                section: Mark,
                errands: Errands,
            ) {
                self.handles.insert(section, handle);
                self.run_own(cx, errands);
            }

            #[entry]
            fn ring(&mut self, cx: &Cx<Self>) {
                let errand = cx.refnum().and_then(|number| self.timers.remove(&number));
                self.run(cx, Within::Entry, errand.expect("a timer fires once"));
            }
        }
    };
}

cell!(Plain, PlainEntries, false, |_| unreachable!("this type does not use `at_sync`"));
cell!(Syncing, SyncingEntries, true, Cx::at_sync);
