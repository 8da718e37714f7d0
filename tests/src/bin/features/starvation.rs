//! The runtime's own work under a flood of urgent messages, which ends only once that work is done.

use charmeuse::prelude::*;
use serde::{Deserialize, Serialize};

charmeuse::include_ci!("starvation_ci");
use starvation_ci::*;

crate::scenarios!(starvation_ci: small_move, large_move, move_with_message, late_post, full_window, broadcasts, behind_plain, fence, relay, large_relay, insertion, insertion_after_plain, move_after_plain, reduction, balancing);

/// Floods every PE, and has `start` call some swimmers then. No plain message may overtake the flood.
async fn under_flood(cx: &AsyncCx<Main>, start: impl FnOnce(SwimmerProxy)) {
    let flood = FloodProxy::create();
    let swimmers = SwimmerProxy::create(ArrayOptions::new(cx.pe_count()).growing(), flood);
    cx.quiescence().await;
    flood.with_priority(-1).spin();
    start(swimmers);
    cx.quiescence().await;
    for pe in 0..cx.pe_count() {
        assert!(flood.at(pe).has_run_plain().await);
    }
}

async fn small_move(cx: &AsyncCx<Main>) {
    under_flood(cx, |swimmers| swimmers.at(0).move_and_stop(0)).await;
}

async fn large_move(cx: &AsyncCx<Main>) {
    under_flood(cx, |swimmers| swimmers.at(0).move_and_stop(1 << 21)).await;
}

async fn move_with_message(cx: &AsyncCx<Main>) {
    under_flood(cx, |swimmers| {
        swimmers.at(0).land_and_stop(Buffer::from(vec![7]));
        swimmers.at(0).move_with_message();
    })
    .await;
}

async fn late_post(cx: &AsyncCx<Main>) {
    under_flood(cx, |swimmers| {
        let last = swimmers.at(cx.pe_count() - 1);
        last.land_and_stop(Buffer::from(vec![7]));
        last.post();
    })
    .await;
}

/// The plain messages use up what flow control allows, and are not taken until the flood has ended.
async fn full_window(cx: &AsyncCx<Main>) {
    let flood = FloodProxy::create();
    let last = flood.at(cx.pe_count() - 1);
    cx.quiescence().await;
    last.with_priority(-1).spin();
    (0..3000).for_each(|_| last.ignore(&[0; 1000]));
    last.stop();
    cx.quiescence().await;
    assert!(last.has_run_plain().await);
}

/// The broadcasts wait together for their array's creation.
async fn broadcasts(cx: &AsyncCx<Main>) {
    let flood = FloodProxy::create();
    cx.quiescence().await;
    flood.with_priority(-1).spin();
    let swimmers = SwimmerProxy::create(ArrayOptions::new(cx.pe_count()), flood);
    (0..8).for_each(|_| swimmers.post());
    swimmers.stop_flood();
    cx.quiescence().await;
    assert!(flood.at(0).has_run_plain().await);
}

/// An urgent broadcast has its place behind plain ones, which must wait for the flood all the same.
async fn behind_plain(cx: &AsyncCx<Main>) {
    under_flood(cx, |swimmers| {
        swimmers.send_plain_and_stop();
    })
    .await;
}

/// A new array's reduction needs its `done_inserting`.
async fn fence(cx: &AsyncCx<Main>) {
    under_flood(cx, |swimmers| swimmers.at(0).fill_and_stop()).await;
}

async fn relay(cx: &AsyncCx<Main>) {
    relay_with(cx, 0).await;
}

async fn large_relay(cx: &AsyncCx<Main>) {
    relay_with(cx, 1 << 21).await;
}

/// A plain broadcast comes to the last PE through flooded ones.
async fn relay_with(cx: &AsyncCx<Main>, ballast: usize) {
    let flood = FloodProxy::create();
    cx.quiescence().await;
    (1..cx.pe_count() - 1).for_each(|pe| flood.at(pe).with_priority(-1).spin());
    flood.stop_all(Buffer::<u8>::zeroed(ballast));
    cx.quiescence().await;
    for pe in 1..cx.pe_count() - 1 {
        assert!(flood.at(pe).has_run_plain().await);
    }
}

async fn insertion(cx: &AsyncCx<Main>) {
    under_flood(cx, |swimmers| swimmers.at(0).insert_and_stop()).await;
}

/// An insertion waits until its PE's earlier broadcasts have their places.
async fn insertion_after_plain(cx: &AsyncCx<Main>) {
    under_flood(cx, |swimmers| swimmers.at(0).send_plain_and_insert()).await;
}

/// An element that has had a plain broadcast moves to the one flooded PE, where that broadcast has yet to run.
async fn move_after_plain(cx: &AsyncCx<Main>) {
    if cx.pe_count() > 1 {
        let flood = FloodProxy::create();
        let swimmers = SwimmerProxy::create(cx.pe_count(), flood);
        cx.quiescence().await;
        flood.at(cx.pe_count() - 1).spin_and_call(swimmers);
        cx.quiescence().await;
    }
}

async fn reduction(cx: &AsyncCx<Main>) {
    under_flood(cx, |swimmers| swimmers.reduce_and_stop()).await;
}

async fn balancing(cx: &AsyncCx<Main>) {
    under_flood(cx, |swimmers| swimmers.balance_and_stop()).await;
}

#[derive(Default)]
pub struct Flood {
    has_begun: bool,
    is_stopped: bool,
    has_run_plain: bool,
}

impl FloodEntries for Flood {
    #[entry]
    fn new(_cx: &Cx<Self>) -> Self {
        Self::default()
    }

    #[entry]
    fn spin(&mut self, cx: &Cx<Self>) {
        if !std::mem::replace(&mut self.has_begun, true) {
            cx.proxy().plain();
        }
        if !self.is_stopped {
            cx.proxy().with_priority(-1).spin();
        }
    }

    #[entry]
    fn stop(&mut self, _cx: &Cx<Self>) {
        self.is_stopped = true;
    }

    #[entry]
    fn plain(&mut self, _cx: &Cx<Self>) {
        assert!(self.is_stopped, "a plain message has overtaken urgent ones");
        self.has_run_plain = true;
    }

    #[entry]
    fn spin_and_call(&mut self, cx: &Cx<Self>, swimmers: SwimmerProxy) {
        self.spin(cx);
        swimmers.leave_and_stop();
    }

    #[entry]
    fn ignore(&mut self, _cx: &Cx<Self>, _ballast: &[u8]) {}

    #[entry]
    fn stop_all(&mut self, cx: &Cx<Self>, _ballast: &[u8]) {
        if cx.pe() == cx.pe_count() - 1 {
            cx.collection().stop();
        }
    }

    #[entry]
    fn has_run_plain(&mut self, _cx: &Cx<Self>) -> bool {
        self.has_run_plain
    }
}

#[derive(Serialize, Deserialize)]
pub struct Swimmer {
    flood: FloodProxy,
    ballast: Buffer<u8>,
}

impl Migratable for Swimmer {
    const USES_AT_SYNC: bool = true;

    fn resume_from_sync(&mut self, _cx: &Cx<Self>) {
        self.flood.stop();
    }
}

impl SwimmerEntries for Swimmer {
    #[entry]
    fn new(_cx: &Cx<Self>, flood: FloodProxy) -> Self {
        Self { flood, ballast: Buffer::default() }
    }

    #[entry]
    fn plain(&mut self, cx: &Cx<Self>) {
        let flood = cx.local(self.flood).unwrap();
        assert!(
            flood.is_stopped || !flood.has_begun,
            "a plain broadcast has overtaken urgent messages"
        );
    }

    #[entry]
    fn send_plain_and_stop(&mut self, cx: &Cx<Self>) {
        (0..3).for_each(|_| cx.collection().plain());
        cx.collection().stop_flood();
    }

    #[entry]
    fn fill_and_stop(&mut self, cx: &Cx<Self>) {
        let others = SwimmerProxy::create_empty(ArrayOptions::sparse());
        (0..cx.pe_count()).for_each(|index| others.at(index).insert(self.flood));
        others.done_inserting();
        others.reduce_and_stop();
    }

    #[entry]
    fn stop_flood(&mut self, _cx: &Cx<Self>) {
        self.flood.stop();
    }

    #[entry]
    fn move_and_stop(&mut self, cx: &Cx<Self>, ballast: usize) {
        self.ballast = Buffer::zeroed(ballast);
        cx.migrate_to(cx.pe_count() - 1).unwrap();
        cx.proxy().stop_flood();
    }

    #[entry(tag(data = 1))]
    fn land_and_stop(&mut self, _cx: &Cx<Self>, data: Buffer<i32>) {
        assert_eq!(*data, [7]);
        self.flood.stop();
    }

    #[entry]
    fn move_with_message(&mut self, cx: &Cx<Self>) {
        cx.migrate_to(cx.pe_count() - 1).unwrap();
        cx.proxy().post();
    }

    #[entry]
    fn post(&mut self, cx: &Cx<Self>) {
        cx.post_buffer(Buffer::<i32>::zeroed(1), 1);
    }

    #[entry]
    fn insert_and_stop(&mut self, cx: &Cx<Self>) {
        let newcomer = cx.collection().at(cx.pe_count());
        newcomer.insert_on(cx.pe_count() - 1, self.flood);
        newcomer.stop_flood();
    }

    #[entry]
    fn send_plain_and_insert(&mut self, cx: &Cx<Self>) {
        cx.collection().plain();
        self.insert_and_stop(cx);
    }

    #[entry]
    fn leave_and_stop(&mut self, cx: &Cx<Self>) {
        self.plain(cx);
        if cx.index() == 0 {
            self.move_and_stop(cx, 0);
        }
    }

    #[entry]
    fn reduce_and_stop(&mut self, cx: &Cx<Self>) {
        cx.barrier(self.flood.callbacks().stop());
    }

    #[entry]
    fn balance_and_stop(&mut self, cx: &Cx<Self>) {
        cx.at_sync();
    }
}
