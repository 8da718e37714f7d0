//! Mistakes with collections, collectives and waiting, which must each end the job.

use std::pin::pin;
use std::task::{Context, Waker};

use charmeuse::prelude::*;
use charmeuse::{ArrayMap, Init, LocalError, MigrateError, SectionHandle};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

charmeuse::include_ci!("misuse_ci");
use misuse_ci::*;

pub fn is_asked(mistake: &str) -> bool {
    std::env::args().any(|arg| arg == mistake)
}

fn check(init: &Init) -> Result<(), &'static str> {
    let fails = init.pe() == init.pe_count() - 1 && is_asked("init");
    if fails { Err("no licence") } else { Ok(()) }
}

pub struct Main;

impl MainEntries for Main {
    #[entry]
    fn new(cx: &Cx<Self>, args: Args) -> Self {
        cx.proxy().go(&args[1]);
        Main
    }

    #[entry]
    fn go(&mut self, cx: &Cx<Self>, mistake: String) {
        let last = cx.pe_count() - 1;
        let together = CulpritProxy::create(ArrayOptions::new((1, 2)).on_pes(last..last + 1));
        let (one, empty) = (together.at((0, 1)), CulpritProxy::create_empty((2, 2)));
        let fragile = || FragileProxy::create(ArrayOptions::new(3).on_pes(last..last + 1)).at(2);
        match &*mistake {
            "nothing" | "init" => {}
            "out_of_range" => _ = together.at((1, 0)),
            "insert_existing" => one.insert(),
            "insert_twice" => [0, last].into_iter().for_each(|pe| empty.at((1, 1)).insert_on(pe)),
            "insert_nowhere" => empty.at((1, 1)).insert_on(last + 1),
            "section_twice" => _ = together.section([(0, 1), (0, 0), (0, 1)]),
            "wild_map" | "panicking_map" => {
                _ = CulpritProxy::create(ArrayOptions::new((1, 1)).map(WildProxy::create()))
            }
            "huge" => _ = CulpritProxy::create((1_u64 << 31, 1_u64 << 31)),
            "zero_stride" => one.script(0),
            "sdag_error" => one.script(1),
            "handle_twice" => together.section([(0, 0), (0, 1)]).meet(),
            "borrow_across_await" | "nested_with" => one.act_later(mistake),
            "lengths" | "reducers" | "callbacks" | "types" => {
                CulpritProxy::create((1, 2)).act(mistake)
            }
            "drop" | "serialize" | "deserialize" => fragile().act(mistake),
            "sdag_drop" => fragile().hold(Bomb(false), false),
            "sdag_serialize" | "sdag_deserialize" => fragile().hold(Bomb(false), true),
            "exit_drop" => fragile().exit_with(Bomb(false)),
            "message_deserialize" => fragile().take(Bomb(true)),
            "broadcast_deserialize" => FragileProxy::create(cx.pe_count()).take(Bomb(true)),
            "batch_serialize" => fragile().heap(Bomb(true)),
            "queued_drop" => {
                let here = FragileProxy::create(ArrayOptions::new(3).on_pes(0..1)).at(2);
                (0..2).for_each(|_| here.take(Bomb(true)));
                cx.exit(0);
            }
            "parked_drop" => FragileProxy::create(ArrayOptions::new(3).on_pes(0..1))
                .at(2)
                .park(vec![1], Bomb(true)),
            "async_drop" => fragile().keep(),
            _ => one.act(mistake),
        }
    }
}

pub struct Culprit;

impl CulpritEntries for Culprit {
    #[entry]
    fn new(_cx: &Cx<Self>) -> Self {
        Culprit
    }

    #[entry]
    fn act(&mut self, cx: &Cx<Self>, mistake: String) -> Result<(), LocalError> {
        let (column, other) = (cx.index()[1], cx.collection().at((0, 0)));
        match &*mistake {
            "lengths" => cx.contribute(vec![1; column + 1], reduce::Sum, Callback::ignore()),
            "reducers" if column == 0 => cx.contribute(1, reduce::Max, Callback::ignore()),
            "types" if column == 0 => cx.contribute(1_u32, reduce::Sum, Callback::ignore()),
            "reducers" | "types" => cx.contribute(1, reduce::Sum, Callback::ignore()),
            "callbacks" => cx.barrier(Callback::ignore().with_refnum(column)),
            "reentry" => cx.proxy().refuse()?,
            "local_error" => other.refuse()?,
            "forgotten_borrow" => {
                std::mem::forget(cx.local(other)?);
                other.edge();
            }
            "block" => _ = pin!(cx.quiescence()).poll(&mut Context::from_waker(Waker::noop())),
            "future_twice" => {
                [Callback::future().0; 2].iter().for_each(|callback| callback.send(()))
            }
            "destroyed_with_message" => {
                cx.signal().edge();
                cx.proxy().with_priority(1).act("destroy");
            }
            "destroyed_with_signal" => {
                cx.signal().edge();
                cx.destroy();
            }
            "destroy" => cx.destroy(),
            _ => cx.abort(format!("no mistake is called {mistake}")),
        }
        Ok(())
    }

    #[entry]
    async fn act_later(cx: &AsyncCx<Self>, mistake: String) {
        if mistake == "nested_with" {
            cx.with(|_| cx.with(|_| {}));
        }
        let _other = cx.local(cx.collection().at((0, 0)));
        cx.quiescence().await;
    }

    #[entry]
    fn meet(&mut self, cx: &Cx<Self>, mut section: SectionHandle) {
        if cx.index()[1] == 1 {
            cx.barrier_in(&mut section.clone(), Callback::exit(0));
            cx.barrier_in(&mut section, Callback::exit(0));
        }
    }

    #[entry]
    fn refuse(&mut self, _cx: &Cx<Self>) -> Result<(), &'static str> {
        Err("not today")
    }
}

pub struct Wild;

impl WildEntries for Wild {
    #[entry]
    fn new(_cx: &Cx<Self>) -> Self {
        Wild
    }
}

impl ArrayMap for Wild {
    type Key = [usize; 2];

    fn pe_of(&self, _index: [usize; 2]) -> usize {
        assert!(!is_asked("panicking_map"), "on purpose");
        99
    }
}

/// A value that, if it is armed, panics in the trait that the command line names.
#[derive(Clone)]
pub struct Bomb(bool);

impl Bomb {
    fn trip(&self, place: &str) {
        let is_here = |arg: String| arg.rsplit('_').next() == Some(place);
        assert!(!self.0 || !std::env::args().any(is_here), "on purpose");
    }
}

impl Drop for Bomb {
    fn drop(&mut self) {
        self.trip("drop");
    }
}

impl Serialize for Bomb {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.trip("serialize");
        self.0.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Bomb {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        bool::deserialize(deserializer).map(Bomb).inspect(|it| it.trip("deserialize"))
    }
}

#[derive(Serialize, Deserialize)]
pub struct Fragile(Bomb);

impl Migratable for Fragile {}

impl FragileEntries for Fragile {
    #[entry]
    fn new(_cx: &Cx<Self>) -> Self {
        Fragile(Bomb(false))
    }

    #[entry]
    fn take(&mut self, _cx: &Cx<Self>, _bomb: Bomb) {}

    #[entry]
    fn heap(&mut self, _cx: &Cx<Self>, _bomb: Bomb) {}

    #[entry(tag(_values = { _cx.proxy().exit_with(Bomb(false)); 0 }))]
    fn park(&mut self, _cx: &Cx<Self>, _values: Buffer<i32>, _bomb: Bomb) {}

    #[entry]
    async fn keep(cx: &AsyncCx<Self>) {
        let _bomb = Bomb(true);
        cx.destroy();
        std::future::pending().await
    }

    #[entry]
    fn act(&mut self, cx: &Cx<Self>, mistake: String) -> Result<(), MigrateError> {
        self.0.0 = true;
        if mistake == "drop" {
            cx.destroy()
        } else {
            cx.migrate_to(0)?
        }
        Ok(())
    }
}
