//! Steps of the balancer. Each scenario prints where its elements end up.

use charmeuse::Job;
use charmeuse::balance::{Balancer, Loads};
use charmeuse::prelude::*;
use serde::{Deserialize, Serialize};

use crate::{noise, result};

charmeuse::include_ci!("balancing_ci");
use balancing_ci::*;

crate::scenarios!(balancing_ci: given, measured, fixed, restless, chatty, inserted, budding, lazy, twice);

const WORKERS: usize = 16;

pub type Places = Vec<usize>;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Habit {
    /// The first quarter say that they have five times the load.
    Given,
    /// They run many more entries.
    Measured,
    /// The even ones may not be moved.
    Fixed,
    /// Each moves itself before and after each step.
    Restless,
    /// Each calls the next one in its quarter of the array.
    Chatty,
    /// The last never calls `at_sync`.
    Lazy,
    Twice,
}

#[derive(Serialize, Deserialize)]
pub struct Worker {
    habit: Habit,
    steps: usize,
    pokes: usize,
    done: Callback<Places>,
}

impl Worker {
    fn work(&mut self, cx: &Cx<Self>) {
        let (index, is_heavy) = (cx.index(), cx.index() < WORKERS / 4);
        self.pokes = if self.habit == Habit::Measured && is_heavy { 40 } else { 1 };
        let partner =
            if self.habit == Habit::Chatty { index / 4 * 4 + (index + 1) % 4 } else { index };
        match self.habit {
            // Loads of years hide the main chare's measured time, however slow the machine is.
            Habit::Given => cx.set_load(if is_heavy { 5e8 } else { 1e8 }),
            Habit::Chatty => cx.set_load(1e8),
            Habit::Fixed => cx.set_migratable(index % 2 == 1),
            Habit::Restless => self.wander(cx),
            Habit::Measured | Habit::Lazy | Habit::Twice => {}
        }
        (0..self.pokes).for_each(|_| cx.collection().at(partner).poke());
    }

    fn wander(&self, cx: &Cx<Self>) {
        cx.migrate_to(noise(cx.index() + WORKERS * (self.steps + cx.pe())) % cx.pe_count())
            .unwrap();
    }
}

impl Migratable for Worker {
    const USES_AT_SYNC: bool = true;

    fn resume_from_sync(&mut self, cx: &Cx<Self>) {
        self.steps -= 1;
        if self.steps > 0 { self.work(cx) } else { cx.contribute(cx.pe(), reduce::Set, self.done) }
    }
}

impl WorkerEntries for Worker {
    #[entry]
    fn new(cx: &Cx<Self>, habit: Habit, steps: usize, done: Callback<Places>) -> Self {
        let mut worker = Worker { habit, steps, pokes: 0, done };
        worker.work(cx);
        worker
    }

    #[entry]
    fn poke(&mut self, cx: &Cx<Self>) {
        self.pokes -= 1;
        match self.habit {
            _ if self.pokes > 0 => return,
            Habit::Lazy if cx.index() == WORKERS - 1 => return,
            Habit::Restless => self.wander(cx),
            Habit::Twice => cx.at_sync(),
            _ => {}
        }
        cx.at_sync();
        assert!(cx.migrate_to(0).is_err());
    }
}

async fn show(options: ArrayOptions<usize>, habit: Habit, steps: usize) {
    let places = result(|done| _ = WorkerProxy::create(options, habit, steps, done)).await;
    println!("{}", String::from_iter(places.iter().map(usize::to_string)));
}

async fn given(_: &AsyncCx<Main>) {
    show(ArrayOptions::new(WORKERS), Habit::Given, 3).await;
}

async fn measured(_: &AsyncCx<Main>) {
    show(ArrayOptions::new(WORKERS), Habit::Measured, 1).await;
}

async fn fixed(_: &AsyncCx<Main>) {
    show(ArrayOptions::new(WORKERS), Habit::Fixed, 1).await;
}

async fn restless(_: &AsyncCx<Main>) {
    let places = result(|done| _ = WorkerProxy::create(WORKERS, Habit::Restless, 6, done)).await;
    assert_eq!(places.len(), WORKERS);
}

async fn chatty(_: &AsyncCx<Main>) {
    show(ArrayOptions::new(WORKERS).round_robin(), Habit::Chatty, 1).await;
}

/// The first step waits for `done_inserting`, however early the first element is.
async fn inserted(cx: &AsyncCx<Main>) {
    let (workers, (done, places)) =
        (WorkerProxy::create_empty(ArrayOptions::sparse()), Callback::future());
    for index in 0..WORKERS {
        workers.at(index).insert_on(0, Habit::Given, 2, done);
        if index == 0 {
            cx.quiescence().await;
        }
    }
    workers.done_inserting();
    println!("{}", String::from_iter(places.await.iter().map(usize::to_string)));
}

const BUDS: usize = 4;
const BUDDING_STEPS: usize = 7;

#[derive(Serialize, Deserialize)]
pub struct Bud {
    step: usize,
    done: Callback<usize>,
}

impl Migratable for Bud {
    const USES_AT_SYNC: bool = true;

    fn resume_from_sync(&mut self, cx: &Cx<Self>) {
        self.step += 1;
        if self.step == BUDDING_STEPS {
            return cx.contribute(1, reduce::Sum, self.done);
        }
        // Before the last step has ended elsewhere, or after the others are ready for the next.
        let is_slow = self.is_newest(cx) && self.step.is_multiple_of(2);
        self.dawdle(cx, if is_slow { 200 } else { 0 });
    }
}

impl Bud {
    fn is_newest(&self, cx: &Cx<Self>) -> bool {
        cx.index() + 2 == BUDS + self.step
    }
}

impl BudEntries for Bud {
    #[entry]
    fn new(cx: &Cx<Self>, step: usize, done: Callback<usize>) -> Self {
        cx.proxy().dawdle(if step > 0 && step.is_multiple_of(2) { 200 } else { 0 });
        Bud { step, done }
    }

    #[entry]
    fn dawdle(&mut self, cx: &Cx<Self>, turns: usize) {
        if turns > 0 {
            return cx.proxy().dawdle(turns - 1);
        }
        if self.step > 0 && self.is_newest(cx) {
            cx.collection().at(cx.index() + 1).insert(self.step, self.done);
        }
        cx.at_sync();
    }
}

#[derive(Serialize, Deserialize)]
pub struct Bystander;

impl Migratable for Bystander {
    fn leaving(&mut self, _cx: &Cx<Self>) {
        panic!("it has not opted in");
    }
}

impl BystanderEntries for Bystander {
    #[entry]
    fn new(_cx: &Cx<Self>) -> Self {
        Bystander
    }
}

async fn budding(_: &AsyncCx<Main>) {
    BystanderProxy::create(BUDS);
    let buds = result(|done| _ = BudProxy::create(ArrayOptions::new(BUDS).growing(), 0, done));
    assert_eq!(buds.await, BUDS + BUDDING_STEPS - 1);
}

async fn lazy(_: &AsyncCx<Main>) {
    show(ArrayOptions::new(WORKERS), Habit::Lazy, 1).await;
}

async fn twice(_: &AsyncCx<Main>) {
    show(ArrayOptions::new(WORKERS), Habit::Twice, 1).await;
}

/// Sends all to PE 2, whether or not there is one.
struct Third;

impl Balancer for Third {
    fn name(&self) -> &str {
        "third"
    }

    fn place(&self, loads: &Loads) -> Vec<usize> {
        vec![2; loads.objects().len()]
    }
}

pub fn run() -> std::process::ExitCode {
    Job::new().balancer(&Third).run_main::<Main>()
}
