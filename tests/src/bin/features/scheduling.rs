//! Priorities, timers, idleness, batches, and what runs before all else.

use std::sync::{Barrier, Mutex};
use std::time::{Duration, Instant};

use charmeuse::prelude::*;
use charmeuse::{ChareOptions, External, Init};

use crate::result;

charmeuse::include_ci!("scheduling_ci");
use scheduling_ci::*;

crate::scenarios!(scheduling_ci: priorities, priorities_between_threads, timers, when_idle, batches, initialisers);

/// The processes and the PEs that were initialised. Those of a simulation share these.
static NODE_INITS: Mutex<Vec<usize>> = Mutex::new(Vec::new());
static PE_INITS: Mutex<Vec<usize>> = Mutex::new(Vec::new());

fn times(inits: &Mutex<Vec<usize>>, number: usize) -> usize {
    inits.lock().unwrap().iter().filter(|&&other| other == number).count()
}

fn on_each_node(init: &Init) {
    NODE_INITS.lock().unwrap().push(init.process());
}

fn on_each_pe(init: &Init) {
    assert_eq!(times(&NODE_INITS, init.process()), 1);
    PE_INITS.lock().unwrap().push(init.pe());
}

/// Holds up one PE of a process while another sends.
static GATE: Barrier = Barrier::new(2);

#[derive(Default)]
pub struct Desk {
    notes: Vec<i32>,
    /// With a handle that keeps the job from being stalled meanwhile.
    loafing: Option<(Callback<()>, External)>,
}

impl DeskEntries for Desk {
    #[entry]
    fn new(_cx: &Cx<Self>) -> Self {
        Self::default()
    }

    #[entry]
    fn note(&mut self, _cx: &Cx<Self>, value: i32) {
        self.notes.push(value);
    }

    #[entry]
    fn rush(&mut self, _cx: &Cx<Self>, value: i32) {
        self.notes.push(value);
    }

    #[entry]
    fn tick(&mut self, cx: &Cx<Self>) {
        self.notes.push(cx.refnum().unwrap() as i32);
    }

    #[entry]
    fn block(&mut self, _cx: &Cx<Self>) {
        GATE.wait();
        GATE.wait();
    }

    #[entry]
    fn notes(&mut self, _cx: &Cx<Self>) -> Vec<i32> {
        std::mem::take(&mut self.notes)
    }

    #[entry]
    fn set_timers(&mut self, cx: &Cx<Self>) {
        let tick = |number| cx.proxy().callbacks().tick().with_refnum(number);
        let cancelled = cx.after(Duration::ZERO, tick(0));
        (1..4).for_each(|number| _ = cx.after(Duration::from_millis(number), tick(number)));
        assert_eq!([cancelled; 2].map(|timer| cx.cancel_timer(timer)), [true, false]);
    }

    #[entry]
    fn loaf(&mut self, _cx: &Cx<Self>) -> bool {
        self.notes.push(-1);
        let (done, _) = self.loafing.as_ref().unwrap();
        self.notes.len() < 103 || {
            done.send(());
            false
        }
    }

    #[entry]
    fn bustle(&mut self, cx: &Cx<Self>, left: i32, done: Callback<()>) {
        if self.loafing.replace((done, cx.external())).is_none() {
            cx.proxy().loaf();
        }
        self.notes.push(left);
        if left > 1 {
            cx.proxy().with_priority(left % 3 - 1).bustle(left - 1, done);
        }
    }

    #[entry]
    fn item(&mut self, _cx: &Cx<Self>, value: i32) {
        self.notes.push(value);
    }

    #[entry]
    fn scatter(&mut self, cx: &Cx<Self>, count: i32) {
        for value in 0..count {
            (0..cx.pe_count()).for_each(|pe| cx.collection().at(pe).item(value));
        }
    }

    /// Never lets the PE be idle until an item has come.
    #[entry]
    fn spin(&mut self, cx: &Cx<Self>, done: Callback<()>) {
        if self.notes.is_empty() { cx.proxy().spin(done) } else { done.send(()) }
    }

    #[entry]
    fn census(&mut self, cx: &Cx<Self>, to: Callback<Vec<(usize, usize)>>) {
        cx.contribute(
            (times(&NODE_INITS, cx.process()) * times(&PE_INITS, cx.pe()), cx.pe()),
            reduce::Set,
            to,
        );
    }
}

pub struct Note;

impl NoteEntries for Note {
    #[entry]
    fn new(cx: &Cx<Self>, desk: DeskProxy, value: i32) -> Self {
        cx.local(desk).unwrap().notes.push(value);
        Note
    }
}

/// Sends the numbers from 0 to 7 so that their priorities put them in order.
fn send_shuffled(desk: DeskProxy<charmeuse::One>) {
    desk.with_priority(i64::MAX).note(7);
    desk.with_priority(1).note(5);
    desk.note(4);
    desk.with_priority(-1).note(2);
    desk.with_priority(1).note(6);
    desk.with_priority(-1).note(3);
    desk.with_priority(i64::MIN).note(1);
    desk.rush(0);
}

async fn priorities(cx: &AsyncCx<Main>) {
    let desks = DeskProxy::create();
    cx.quiescence().await;
    send_shuffled(desks.at(0));
    cx.quiescence().await;
    assert!(desks.at(0).notes().await.into_iter().eq(0..8));

    for value in [2, -1, 1, -2] {
        NoteProxy::create_with(ChareOptions::new().with_priority(value).on_pe(0), desks, value);
    }
    desks.at(0).note(0);
    desks.with_priority(-3).note(-3);
    cx.quiescence().await;
    assert!(desks.at(0).notes().await.into_iter().eq(-3..3));
}

/// Needs a second PE in this process.
async fn priorities_between_threads(cx: &AsyncCx<Main>) {
    let desk = DeskProxy::create().at(1);
    cx.quiescence().await;
    desk.block();
    GATE.wait();
    send_shuffled(desk);
    GATE.wait();
    cx.quiescence().await;
    assert!(desk.notes().await.into_iter().eq(0..8));
}

async fn timers(cx: &AsyncCx<Main>) {
    let desk = DeskProxy::create().at(cx.pe_count() - 1);
    desk.set_timers().await;
    let mut ticks = Vec::new();
    while ticks.len() < 3 {
        ticks.extend(desk.notes().await);
    }
    assert_eq!(ticks, [1, 2, 3]);

    // Quiescence does not wait for a timer, and a job is not stalled while it has one.
    let distant = cx.after(Duration::MAX, Callback::exit(9));
    cx.quiescence().await;
    assert!(cx.cancel_timer(distant));
    let (start, nap) = (Instant::now(), Duration::from_millis(300));
    cx.sleep(nap).await;
    assert!(start.elapsed() >= nap);
}

async fn when_idle(cx: &AsyncCx<Main>) {
    let desk = DeskProxy::create().at(cx.pe_count() - 1);
    result(|done| desk.bustle(100, done)).await;
    cx.quiescence().await;
    assert!(desk.notes().await.into_iter().eq((1..=100).rev().chain([-1; 3])));
}

async fn batches(cx: &AsyncCx<Main>) {
    let desks = DeskProxy::create();
    for count in [1, 64, 1000] {
        desks.scatter(count);
        cx.quiescence().await;
        for pe in 0..cx.pe_count() {
            let mut notes = desks.at(pe).notes().await;
            notes.sort();
            assert!(notes.into_iter().eq((0..count).flat_map(|value| vec![value; cx.pe_count()])));
        }
    }
    desks.at(0).item(1);
    result(|done| desks.at(0).spin(done)).await;
}

async fn initialisers(cx: &AsyncCx<Main>) {
    let census = result(|to| DeskProxy::create().census(to)).await;
    assert!(census.into_iter().eq((0..cx.pe_count()).map(|pe| (1, pe))));
}
