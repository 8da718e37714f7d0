//! Something of everything that a trace shows, in known numbers.

use charmeuse::prelude::*;
use charmeuse::span;
use serde::{Deserialize, Serialize};

use self::traced_ci::SubjectProxy;

charmeuse::include_ci!("traced_ci");
crate::scenarios!(traced_ci: sample, failure, flood, wide, stuck, blocks);

const LEN: usize = 20_000;
const EARLY: i32 = 1;
const LATE: i32 = 2;

#[derive(Serialize, Deserialize)]
pub struct Subject;

impl Migratable for Subject {}

impl Drop for Subject {
    fn drop(&mut self) {
        span("dropped", || {});
    }
}

impl traced_ci::SubjectEntries for Subject {
    #[entry]
    fn new(cx: &Cx<Self>) -> Self {
        (0..2).for_each(|_| _ = cx.post_buffer(Buffer::<f64>::zeroed(LEN), EARLY));
        Self
    }

    #[entry(tag(values = tag))]
    fn take(&mut self, _cx: &Cx<Self>, values: Buffer<f64>, tag: i32) {
        assert_eq!(values[LEN - 1], f64::from(tag));
    }

    #[entry]
    fn post_late(&mut self, cx: &Cx<Self>) {
        cx.post_buffer(Buffer::<f64>::zeroed(LEN), LATE);
    }

    #[entry]
    fn greet(&mut self, _cx: &Cx<Self>) {}

    #[entry]
    fn hush(&mut self, _cx: &Cx<Self>) {}

    #[entry]
    fn greet_some(&mut self, _cx: &Cx<Self>) {}

    #[entry]
    fn count(&mut self, _cx: &Cx<Self>, _one: u8) {}

    #[entry]
    fn come_home(&mut self, cx: &Cx<Self>) -> Result<(), charmeuse::MigrateError> {
        cx.migrate_to(0)
    }

    #[entry]
    fn read(&mut self, _cx: &Cx<Self>, _bytes: &[u8]) {}

    #[entry]
    fn hang(&mut self, _cx: &Cx<Self>, hanging: Callback<()>) {
        hanging.send(());
        std::thread::sleep(std::time::Duration::MAX);
    }

    #[entry]
    fn peak_kib(&mut self, _cx: &Cx<Self>) -> usize {
        let status = std::fs::read_to_string("/proc/self/status").unwrap();
        status.split_once("VmHWM:").unwrap().1.split_whitespace().next().unwrap().parse().unwrap()
    }
}

async fn sample(cx: &AsyncCx<Main>) {
    let subjects = SubjectProxy::create(cx.pe_count());
    let last = subjects.at(cx.pe_count() - 1);
    span("a \"quote\", a \\, a\nnew line, \u{1} and \u{e9}", || {
        let unwound =
            std::panic::catch_unwind(|| span(7, || std::panic::resume_unwind(Box::new(()))));
        assert!(unwound.is_err());
        subjects.greet();
        subjects.section([0, cx.pe_count() - 1]).greet_some();
    });
    [EARLY, EARLY, LATE].into_iter().for_each(|tag| last.take(vec![f64::from(tag); LEN], tag));
    (0..5).for_each(|_| last.count(1));
    cx.quiescence().await;
    last.post_late();
    cx.quiescence().await;
    last.come_home();
    cx.quiescence().await;
}

/// Runs SDAG with a reduction in three elements, and calls a `[notrace]` entry of the last.
async fn blocks(cx: &AsyncCx<Main>) {
    let subjects = SubjectProxy::create(3);
    subjects.phases();
    cx.quiescence().await;
    (0..2).for_each(|_| subjects.go());
    subjects.at(2).hush();
    cx.quiescence().await;
}

async fn failure(cx: &AsyncCx<Main>) {
    sample(cx).await;
    cx.abort("on purpose");
}

/// Makes over 20 MB of events on the last PE, which pass the first.
async fn flood(cx: &AsyncCx<Main>) {
    let subjects = SubjectProxy::create(cx.pe_count());
    let [first, last] = [0, cx.pe_count() - 1].map(|index| subjects.at(index));
    let before = [first.peak_kib().await, last.peak_kib().await];
    for _ in 0..60 {
        (0..1000).for_each(|_| last.greet());
        cx.quiescence().await;
    }
    let growth = [first.peak_kib().await - before[0], last.peak_kib().await - before[1]];
    assert!(growth.iter().all(|&kib| kib < 10 << 10), "{growth:?}");
}

/// A broadcast of 1 MiB to many elements.
async fn wide(cx: &AsyncCx<Main>) {
    let subjects = SubjectProxy::create(100);
    let before = subjects.at(0).peak_kib().await;
    subjects.read(&vec![1; 1 << 20]);
    cx.quiescence().await;
    assert!(subjects.at(0).peak_kib().await - before < 20 << 10);
}

/// Fails, and the last PE never stops.
async fn stuck(cx: &AsyncCx<Main>) {
    let last = SubjectProxy::create(cx.pe_count()).at(cx.pe_count() - 1);
    last.greet();
    cx.quiescence().await;
    crate::result(|hanging| last.hang(hanging)).await;
    cx.abort("on purpose");
}
