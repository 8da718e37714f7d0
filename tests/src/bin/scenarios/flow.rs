//! Flow control: what bounds a flood, and that nothing waits for ever because of it.

use std::time::Duration;

use charmeuse::prelude::*;

use crate::flow_ci::{self, DrainProxy};
use crate::{heap, inspect, passed};

const SMALL: usize = 10_000;
/// A marshalled array of [`SMALL`] bytes. An unoptimised serde takes its time for each element, so they
/// are wide.
const VALUES: &[f64] = &[7.0; SMALL / size_of::<f64>()];
const LARGE: usize = 1 << 20;
/// From each sender: 40 MB of small messages, and 100 MiB of each kind of transfer.
const SMALLS: usize = 4000;
const LARGES: usize = 100;

/// All other PEs send all they have to PE 0, which is slow, in one entry.
pub struct Deluge {
    left: usize,
    /// Heap and resident bytes before the flood.
    before: (usize, usize),
}

impl Deluge {
    fn note(&mut self, bytes: &[u8], len: usize) {
        assert!(bytes.len() == len && bytes.iter().step_by(999).all(|&byte| byte == 7));
        self.count();
    }

    fn count(&mut self) {
        // 16 MiB being staged, and a window of 1 MiB for each sender.
        let growth = heap::live_bytes().saturating_sub(self.before.0);
        assert!(growth < 24 << 20, "the heap has grown by {growth} bytes");
        self.left -= 1;
        if self.left.is_multiple_of(100) {
            let growth = inspect::resident_bytes().saturating_sub(self.before.1);
            assert!(growth < 64 << 20, "the process has grown by {growth} bytes");
        }
        if self.left == 0 {
            passed().send(());
        }
    }
}

impl flow_ci::DelugeEntries for Deluge {
    #[entry]
    fn new(cx: &Cx<Self>) -> Self {
        if cx.pe() == 0 {
            (0..(cx.pe_count() - 1) * LARGES)
                .for_each(|_| _ = cx.post_buffer(Buffer::from(vec![1_u8; SMALL]), 0));
        }
        cx.barrier(cx.collection().callbacks().begin());
        let left = (cx.pe_count() - 1) * (SMALLS + 2 * LARGES);
        Self { left, before: (heap::live_bytes(), inspect::resident_bytes()) }
    }

    #[entry]
    fn begin(&mut self, cx: &Cx<Self>) {
        if cx.pe() == 0 {
            return;
        }
        let (to, [small, large]) =
            (cx.collection().at(0), [SMALL, LARGE].map(|len| SendBuffer::from(vec![7; len])));
        (0..LARGES).for_each(|_| to.posted(&small));
        (0..LARGES).for_each(|_| to.viewed(&large));
        (0..SMALLS).for_each(|_| to.small(VALUES));
        assert!(cx.backlog() > SMALLS / 2);
    }

    #[entry]
    fn small(&mut self, _cx: &Cx<Self>, values: &[f64]) {
        assert!(values.len() == VALUES.len() && values.iter().step_by(99).all(|&it| it == 7.0));
        self.count();
    }

    #[entry]
    fn viewed(&mut self, _cx: &Cx<Self>, bytes: &[u8]) {
        self.note(bytes, LARGE);
    }

    #[entry(tag(bytes = 0))]
    fn posted(&mut self, _cx: &Cx<Self>, bytes: Buffer<u8>) {
        self.note(&bytes, SMALL);
    }
}

const BURSTS: usize = 5;
const BURST: usize = 1000;

/// `main`'s constructor sends more than a window, before the other processes have started.
pub fn start(scenario: &str, last_pe: usize) {
    let expected = if scenario == "throttle" { BURSTS * BURST } else { BURST };
    let drain = DrainProxy::create_on(last_pe, expected);
    match scenario {
        "throttle" => flow_ci::TapProxy::create_on(0, drain).pour(),
        "late-posts" => {
            (0..BURST).for_each(|number| drain.held(vec![1; SMALL], number));
            drain.post_all();
        }
        _ => {
            drain.spin();
            (0..BURST).for_each(|_| drain.with_priority(5).take(VALUES));
            drain.stop_spinning();
        }
    }
}

/// Sends in bursts, each when the last has drained.
pub struct Tap(DrainProxy);

impl flow_ci::TapEntries for Tap {
    #[entry]
    fn new(_cx: &Cx<Self>, drain: DrainProxy) -> Self {
        Self(drain)
    }

    #[entry]
    async fn pour(cx: &AsyncCx<Self>) {
        let drain = cx.with(|tap| tap.0);
        // Messages that overtook the drain's constructor would come back through this PE.
        cx.quiescence().await;
        for _ in 0..BURSTS {
            assert_eq!(cx.backlog(), 0);
            (0..BURST).for_each(|_| drain.take(VALUES));
            // Only another thread could have kept up.
            let is_concurrent = cx.pe_count() > 1 && cx.process_count() == 1;
            assert!(
                is_concurrent || (BURST / 2..BURST).contains(&cx.backlog()),
                "{}",
                cx.backlog()
            );
            cx.drained().await;
        }
        drain.take(&[]);
    }
}

pub struct Drain {
    left: usize,
    /// The sender has not said that it is done.
    is_waiting: bool,
}

impl Drain {
    fn note(&mut self, len: usize) {
        if len == 0 {
            self.is_waiting = false
        } else {
            self.left -= 1
        }
        if self.left == 0 && !self.is_waiting {
            passed().send(());
        }
    }
}

impl flow_ci::DrainEntries for Drain {
    #[entry]
    fn new(_cx: &Cx<Self>, expected: usize) -> Self {
        Self { left: expected, is_waiting: true }
    }

    #[entry]
    fn take(&mut self, _cx: &Cx<Self>, values: &[f64]) {
        self.note(values.len());
    }

    #[entry(tag(bytes = number))]
    fn held(&mut self, _cx: &Cx<Self>, bytes: Buffer<u8>, number: usize) {
        assert!(number < BURST);
        self.note(bytes.len());
    }

    /// It comes after many windows of messages that wait for it.
    #[entry]
    fn post_all(&mut self, cx: &Cx<Self>) {
        (0..BURST).for_each(|number| _ = cx.post_buffer(Buffer::<u8>::zeroed(SMALL), number));
        self.note(0);
    }

    /// Keeps low priorities from running.
    #[entry]
    fn spin(&mut self, cx: &Cx<Self>) {
        if self.is_waiting {
            cx.proxy().spin();
        }
    }

    #[entry]
    fn stop_spinning(&mut self, _cx: &Cx<Self>) {
        self.note(0);
    }
}

/// Four go alone, and the rest do not fill a bundle.
const NOTES: usize = 6;

/// Element 0 sends a burst from one task, and in the very next keeps its PE until all has arrived.
/// Element 1 says so by a file, since no message could be heard.
pub struct Bundler {
    receipt: String,
    notes: usize,
    directory: Option<tempfile::TempDir>,
}

impl flow_ci::BundlerEntries for Bundler {
    #[entry]
    fn new(_cx: &Cx<Self>) -> Self {
        Self { receipt: String::new(), notes: 0, directory: None }
    }

    #[entry]
    async fn start(cx: &AsyncCx<Self>, is_by_timers: bool) {
        let directory = tempfile::tempdir().unwrap();
        let receipt = directory.path().join("receipt").to_str().unwrap().to_owned();
        cx.collection().at(1).expect(&receipt).await;
        cx.with(|me| (me.receipt, me.directory) = (receipt, Some(directory)));
        // From here on, the connection is up and a send needs no poll.
        cx.quiescence().await;
        let me = cx.proxy();
        if is_by_timers {
            cx.after(Duration::ZERO, me.callbacks().burst());
            cx.after(Duration::ZERO, me.callbacks().block());
        } else {
            me.burst_when_idle();
            me.block_when_idle();
        }
    }

    #[entry]
    fn expect(&mut self, _cx: &Cx<Self>, receipt: String) {
        self.receipt = receipt;
    }

    #[entry]
    fn note(&mut self, _cx: &Cx<Self>) {
        self.notes += 1;
        if self.notes == NOTES {
            std::fs::write(&self.receipt, "").unwrap();
        }
    }

    #[entry]
    fn burst(&mut self, cx: &Cx<Self>) {
        (0..NOTES).for_each(|_| cx.collection().at(1).note());
        self.notes = NOTES;
    }

    /// Never returns if a bundle has stayed behind.
    #[entry]
    fn block(&mut self, _cx: &Cx<Self>) {
        assert_eq!(self.notes, NOTES, "the burst comes first");
        while !std::fs::exists(&self.receipt).unwrap() {
            std::thread::sleep(Duration::from_millis(1));
        }
        self.directory = None;
        passed().send(());
    }

    #[entry]
    fn burst_when_idle(&mut self, cx: &Cx<Self>) -> bool {
        self.burst(cx);
        false
    }

    #[entry]
    fn block_when_idle(&mut self, cx: &Cx<Self>) -> bool {
        self.block(cx);
        false
    }
}
