//! Collections that do not depend on PE 0, or on any PE that is not a home of theirs.

use std::path::Path;

use charmeuse::prelude::*;

charmeuse::include_ci!("roots_ci");
use roots_ci::*;

const ELEMENTS: usize = 12;

pub struct Main;

impl MainEntries for Main {
    #[entry]
    fn new(cx: &Cx<Self>, args: Args) -> Self {
        if args[1] == "fence_at_start" {
            let counters = CounterProxy::create_empty(ELEMENTS);
            (0..ELEMENTS).for_each(|index| counters.at(index).insert());
            counters.done_inserting();
            HeraldProxy::create(counters, cx.proxy().callbacks().heard());
        }
        cx.proxy().run(&args[1]);
        Self
    }

    #[entry]
    async fn run(cx: &AsyncCx<Self>, scenario: String) {
        match &*scenario {
            "fence_at_start" => assert_eq!(cx.when().heard().await, ELEMENTS),
            "busy_main_pe" => busy_main_pe(cx).await,
            "outsider" => outsider(cx).await,
            "many_creators" => many_creators(cx).await,
            _ => cx.abort(format!("no scenario {scenario}")),
        }
        crate::pass(cx);
    }
}

/// A round-robin array of `ELEMENTS` on all PEs but the first, if there are others.
fn off_the_main_pe(pes: usize) -> ArrayOptions {
    ArrayOptions::new(ELEMENTS).round_robin().on_pes(1.min(pes - 1)..pes)
}

async fn count(counters: CounterProxy) -> usize {
    let (callback, reply) = Callback::future();
    counters.count(callback);
    reply.await
}

/// PE 0 stays in this entry until the driver has finished.
async fn busy_main_pe(cx: &AsyncCx<Main>) {
    let (folder, driver) =
        (tempfile::tempdir().unwrap(), DriverProxy::create_on(cx.pe_count() - 1));
    let (counters, done_file) =
        (CounterProxy::create(off_the_main_pe(cx.pe_count())), folder.path().join("done"));
    driver.connect().await;
    assert_eq!(count(counters).await, ELEMENTS);

    counters.greet(driver);
    driver.drive(done_file.to_str().unwrap());
    while !done_file.exists() {
        std::thread::yield_now();
    }
}

/// PE 0 is no home of the array, yet inserts into it and then hosts all of it.
async fn outsider(cx: &AsyncCx<Main>) {
    let counters = CounterProxy::create_empty(off_the_main_pe(cx.pe_count()));
    (0..4).for_each(|index| counters.at(index).insert());
    counters.done_inserting();
    assert_eq!(count(counters).await, 4);

    // Calls, which are not ordered with insertions as a broadcast is, begin the newcomers' first reduction.
    let (callback, reply) = Callback::future();
    (4..ELEMENTS).for_each(|index| counters.at(index).insert());
    (0..ELEMENTS).for_each(|index| counters.at(index).count(callback));
    assert_eq!(reply.await, ELEMENTS);

    for index in 0..ELEMENTS {
        counters.at(index).hop(0).await;
        assert_eq!(count(counters).await, ELEMENTS);
    }
}

/// Every PE creates a group at once. Each is constructed before any broadcast from a PE that has it.
async fn many_creators(cx: &AsyncCx<Main>) {
    let (first, (callback, reply)) = (GenerationProxy::create(Vec::new()), Callback::future());
    first.multiply(callback);
    let second: Vec<GenerationProxy> = reply.await;
    assert_eq!(second.len(), cx.pe_count());
    cx.quiescence().await;

    let (callback, reply) = Callback::future();
    GenerationProxy::create(&second).check(second, callback);
    reply.await;
}

#[derive(serde::Serialize, serde::Deserialize)]
pub struct Counter;

impl Migratable for Counter {}

impl CounterEntries for Counter {
    #[entry]
    fn new(_cx: &Cx<Self>) -> Self {
        Self
    }

    #[entry]
    fn count(&mut self, cx: &Cx<Self>, to: Callback<usize>) {
        cx.contribute(1, reduce::Sum, to);
    }

    #[entry]
    fn greet(&mut self, _cx: &Cx<Self>, driver: DriverProxy) {
        driver.greeted();
    }

    #[entry]
    fn hop(&mut self, cx: &Cx<Self>, pe: usize) {
        cx.migrate_to(pe).unwrap();
    }
}

pub struct Driver;

impl DriverEntries for Driver {
    #[entry]
    fn new(_cx: &Cx<Self>) -> Self {
        Self
    }

    #[entry]
    fn connect(&mut self, _cx: &Cx<Self>) {}

    #[entry]
    async fn drive(cx: &AsyncCx<Self>, done_file: String) {
        let hear = async |count| {
            for _ in 0..count {
                cx.when().greeted().await;
            }
        };
        // These answer the broadcast that PE 0 sent as it began its entry.
        hear(ELEMENTS).await;

        let counters = CounterProxy::create(off_the_main_pe(cx.pe_count()));
        let bound = CounterProxy::create(ArrayOptions::bound_to(counters));
        for array in [counters, bound, counters] {
            assert_eq!(count(array).await, ELEMENTS);
        }

        // Of an array that has an element on each PE, only PE 0's has to wait.
        CounterProxy::create(cx.pe_count()).greet(cx.proxy());
        hear(cx.pe_count() - 1).await;
        std::fs::write(Path::new(&done_file), "").unwrap();
    }
}

pub struct Herald;

impl HeraldEntries for Herald {
    #[entry]
    fn new(cx: &Cx<Self>, counters: CounterProxy, to: Callback<usize>) -> Self {
        if cx.pe() == cx.pe_count() - 1 {
            counters.count(to);
        }
        Self
    }
}

pub struct Generation;

impl GenerationEntries for Generation {
    #[entry]
    fn new(cx: &Cx<Self>, elders: Vec<GenerationProxy>) -> Self {
        assert!(
            elders.iter().all(|&elder| cx.local(elder).is_ok()),
            "an elder has yet to be constructed"
        );
        Self
    }

    #[entry]
    fn multiply(&mut self, cx: &Cx<Self>, to: Callback<Vec<GenerationProxy>>) {
        cx.contribute(GenerationProxy::create(vec![cx.collection()]), reduce::Set, to);
    }

    #[entry]
    fn check(&mut self, cx: &Cx<Self>, all: Vec<GenerationProxy>, to: Callback<()>) {
        assert!(all.iter().all(|&group| cx.local(group).is_ok()));
        cx.barrier(to);
    }
}
