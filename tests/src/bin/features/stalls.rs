//! Jobs that can never go on, or that exit at quiescence with a message lost. All must fail.

use std::future::pending;
use std::sync::Mutex;

use charmeuse::prelude::*;
use charmeuse::{Local, SectionHandle};

charmeuse::include_ci!("stalls_ci");
use stalls_ci::*;

crate::scenarios!(stalls_ci:
    wrong_tag, wrong_scope, other_chare, many, wrong_refnum, reply, reduction, section, inserting,
    never_inserted, destroyed, exit_callback, exit_entry, exit_sdag, exit_future, running, stuck,
    ended, ended_with_message, early, peers, forall, group, group_held_up, nodegroup,
);

pub struct Stuck;

impl StuckEntries for Stuck {
    #[entry]
    fn new(_cx: &Cx<Self>) -> Self {
        Stuck
    }

    #[entry(tag(_values = tag))]
    fn data(&mut self, _cx: &Cx<Self>, _values: Buffer<i32>, tag: i64) {
        unreachable!("tag {tag} has no post");
    }

    #[entry]
    fn post(&mut self, cx: &Cx<Self>, tag: i64, shared: bool) {
        cx.post_buffer(Buffer::<i32>::zeroed(1), if shared { Tag::pe(tag) } else { tag.into() });
    }

    #[entry]
    async fn ask(cx: &AsyncCx<Self>) {
        cx.when().edge().with_refnum(7).await;
    }

    #[entry]
    fn contribute(&mut self, cx: &Cx<Self>) {
        cx.barrier(Callback::exit(0));
    }

    #[entry]
    fn meet(&mut self, cx: &Cx<Self>, mut section: SectionHandle) {
        if cx.index() == 1 {
            cx.barrier_in(&mut section, Callback::exit(0));
        }
    }

    #[entry]
    fn leave(&mut self, cx: &Cx<Self>) {
        cx.destroy();
    }

    #[entry]
    fn exit(&mut self, cx: &Cx<Self>) {
        cx.exit(0);
    }

    /// Runs for ever: as many short entries, or as one long one.
    #[entry]
    fn spin(&mut self, cx: &Cx<Self>, is_long: bool) {
        if is_long {
            println!("running");
            loop {
                std::thread::park();
            }
        }
        std::thread::yield_now();
        cx.proxy().spin(false);
    }
}

pub struct Branch;

impl BranchEntries for Branch {
    #[entry]
    fn new(_cx: &Cx<Self>) -> Self {
        Branch
    }

    #[entry]
    fn meet(&mut self, cx: &Cx<Self>, mut section: SectionHandle) {
        if cx.index() != 1 {
            cx.barrier_in(&mut section, Callback::exit(0));
        }
    }

    /// Contributes for the nodegroup's branch, on this PE.
    #[entry]
    fn lend(&mut self, cx: &Cx<Self>, shared: SharedProxy) {
        let shared = cx.local(shared).unwrap();
        Local::cx(&shared)
            .barrier_in(shared.0.lock().unwrap().as_mut().unwrap(), Callback::exit(0));
    }
}

pub struct Shared(Mutex<Option<SectionHandle>>);

impl SharedEntries for Shared {
    #[entry]
    fn new(_cx: &Cx<Self>) -> Self {
        Shared(Mutex::default())
    }

    #[entry]
    fn meet(&self, _cx: &Cx<Self>, section: SectionHandle) {
        *self.0.lock().unwrap() = Some(section);
    }
}

/// Two elements, of which the second is on the last PE.
fn pair(cx: &Cx<Main>) -> StuckProxy {
    StuckProxy::create(ArrayOptions::new(2).on_pes(cx.pe_count().saturating_sub(2)..cx.pe_count()))
}

fn mismatched(cx: &Cx<Main>) -> StuckProxy {
    let stuck = pair(cx);
    stuck.at(1).data(vec![1; 5000], 3);
    stuck.at(1).post(99, false);
    stuck
}

async fn wrong_tag(cx: &AsyncCx<Main>) {
    mismatched(cx);
    pending().await
}

async fn wrong_scope(cx: &AsyncCx<Main>) {
    mismatched(cx).at(1).post(3, true);
    pending().await
}

async fn other_chare(cx: &AsyncCx<Main>) {
    let stuck = pair(cx);
    stuck.at(1).data(vec![1], 3);
    stuck.at(0).post(3, false);
    pending().await
}

async fn many(_cx: &AsyncCx<Main>) {
    let stuck = StuckProxy::create(10_000);
    (0..10_000).for_each(|index| stuck.at(index).data(vec![1], index));
    stuck.iterate();
    pending().await
}

async fn wrong_refnum(cx: &AsyncCx<Main>) {
    let stuck = pair(cx).at(1);
    stuck.iterate();
    stuck.edge(1);
    pending().await
}

async fn ended(cx: &AsyncCx<Main>) {
    let stuck = pair(cx).at(1);
    stuck.iterate();
    stuck.edge(2);
    stuck.data(vec![1], 3);
    pending().await
}

async fn ended_with_message(cx: &AsyncCx<Main>) {
    let stuck = pair(cx).at(1);
    stuck.iterate();
    (0..2).for_each(|_| stuck.edge(2));
    pending().await
}

/// The messages are for the step after the one that the chare is in.
async fn early(cx: &AsyncCx<Main>) {
    let stuck = pair(cx).at(1);
    stuck.iterate();
    stuck.edge(3);
    stuck.post(2, false);
    stuck.data(vec![1], 3);
    pending().await
}

/// All elements use the same private tag, and one has not posted it.
async fn peers(_cx: &AsyncCx<Main>) {
    let stuck = StuckProxy::create(3);
    stuck.at(0).data(vec![1], 3);
    stuck.section([1, 2]).post(3, false);
    pending().await
}

async fn forall(cx: &AsyncCx<Main>) {
    let stuck = pair(cx).at(1);
    stuck.gather();
    (0..27).filter(|&i| i != 13).for_each(|i| stuck.edge(i));
    pending().await
}

async fn group(cx: &AsyncCx<Main>) {
    BranchProxy::create().section(0..cx.pe_count()).meet();
    pending().await
}

async fn group_held_up(cx: &AsyncCx<Main>) {
    BranchProxy::create().section(0..cx.pe_count()).meet_later();
    pending().await
}

/// Of two processes only the first contributes, and not on the PE that has had the multicast.
async fn nodegroup(cx: &AsyncCx<Main>) {
    let shared = SharedProxy::create();
    shared.section([0, 1]).meet();
    cx.quiescence().await;
    BranchProxy::create().at(1).lend(shared);
    pending().await
}

async fn reply(cx: &AsyncCx<Main>) {
    pair(cx).at(1).ask().await;
}

async fn reduction(cx: &AsyncCx<Main>) {
    pair(cx).at(0).contribute();
    pending().await
}

async fn section(cx: &AsyncCx<Main>) {
    pair(cx).section([0, 1]).meet();
    pending().await
}

async fn inserting(_cx: &AsyncCx<Main>) {
    let stuck = StuckProxy::create_empty(2);
    stuck.at(1).insert();
    stuck.contribute();
    pending().await
}

async fn never_inserted(_cx: &AsyncCx<Main>) {
    StuckProxy::create_empty(2).at(1).leave();
    pending().await
}

async fn destroyed(cx: &AsyncCx<Main>) {
    let stuck = pair(cx).at(1);
    stuck.leave();
    cx.quiescence().await;
    stuck.contribute();
    // Not a stall, as this could wake the job.
    let _handle = cx.external();
    pending().await
}

async fn exit_callback(cx: &AsyncCx<Main>) {
    mismatched(cx);
    cx.on_quiescence(Callback::exit(0));
    pending().await
}

async fn exit_entry(cx: &AsyncCx<Main>) {
    cx.on_quiescence(mismatched(cx).callbacks().exit());
    pending().await
}

async fn exit_sdag(cx: &AsyncCx<Main>) {
    let stuck = mismatched(cx).at(1);
    stuck.r#await();
    cx.on_quiescence(stuck.callbacks().quit());
    pending().await
}

async fn exit_future(cx: &AsyncCx<Main>) {
    mismatched(cx);
    cx.quiescence().await;
}

/// Goes on until it is killed.
async fn running(cx: &AsyncCx<Main>) {
    let stuck = mismatched(cx);
    cx.quiescence().await;
    stuck.spin(false);
    println!("running");
    pending().await
}

async fn stuck(cx: &AsyncCx<Main>) {
    mismatched(cx);
    cx.quiescence().await;
    pair(cx).at(1).spin(true);
    pending().await
}
