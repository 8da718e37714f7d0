//! Each SDAG statement, with messages that come before their `when` and after.

use charmeuse::prelude::*;

use crate::result;

charmeuse::include_ci!("sdag_ci");
use sdag_ci::*;

crate::scenarios!(sdag_ci: statements, reference_numbers, signals, buffers, in_a_nodegroup);

const LONG: usize = 10_000;

#[derive(Default)]
pub struct Script {
    log: Vec<String>,
    address: usize,
}

impl Script {
    fn note(&mut self, text: impl Into<String>) {
        self.log.push(text.into());
    }

    fn post(&self, cx: &Cx<Self>, buffer: Buffer<i32>, step: i32) -> usize {
        let address = buffer.address();
        cx.post_buffer(buffer, step);
        address
    }
}

impl ScriptEntries for Script {
    #[entry]
    fn new(_cx: &Cx<Self>) -> Self {
        Self::default()
    }

    #[entry]
    fn log(&mut self, _cx: &Cx<Self>) -> Vec<String> {
        std::mem::take(&mut self.log)
    }

    #[entry(post)]
    fn posted(&mut self, _cx: &Cx<Self>, post: &mut Post, step: i32) {
        post.match_buffer(0, step);
    }

    #[entry]
    fn prompt(&mut self, cx: &Cx<Self>, turn: i32) {
        cx.signal().ready(turn);
        self.note("returned");
    }
}

/// Lets each send take effect before the next, and checks what that one adds to the log.
macro_rules! expect {
    ($cx:ident, $script:ident: $($send:expr => $log:expr;)*) => {$(
        $send;
        $cx.quiescence().await;
        assert_eq!($script.log().await.join(", "), $log, "after {}", stringify!($send));
    )*};
}

async fn statements(cx: &AsyncCx<Main>) {
    let script = ScriptProxy::create_on(cx.pe_count() - 1);
    expect! { cx, script:
        script.control(5) => "even 0";
        script.a(7) => "one 7, even 2, even 4, pad, pad, end";

        script.a(1) => "";
        script.both() => "";
        script.b("and") => "";
        script.a(2) => "1 and 2";

        script.either() => "";
        script.a(3) => "";
        script.b("won") => "b won, chosen";
        script.a(1) => "";
        script.either() => "a 1, chosen";

        script.together(100) => "";
        script.a(-1) => "";
        script.b("first") => "first";
        script.a(1) => "joined 103";
    }
    result(|done| script.last(done)).await;
    cx.quiescence().await;
}

/// Two instances of one entry, whose numbers differ only in their highest bits.
async fn reference_numbers(cx: &AsyncCx<Main>) {
    let (script, low, high) = (ScriptProxy::create_on(cx.pe_count() - 1), 5, 5 + (1 << 63));
    expect! { cx, script:
        (script.numbered(low), script.numbered(high)) => "";
        (script.wide(high, 1), script.with_refnum(low).bare()) => "";
        script.with_refnum(low).wide(high, 2) => "5 2";
        script.callbacks().bare().with_refnum(high).send(()) => "9223372036854775813 1";

        script.with_refnum(1).recall() => "";
        script.with_refnum(2).b("early") => "";
        script.with_refnum(3).bare() => "early Some(2), outer Some(3)";
        script.b("late") => "late None, outer Some(3), entry Some(1)";
    }
}

async fn signals(cx: &AsyncCx<Main>) {
    let script = ScriptProxy::create_on(cx.pe_count() - 1);
    expect! { cx, script:
        script.count(100_000) => "counted";
        script.prompted() => "";
        script.prompt(-1) => "returned, prompted -1";
    }
}

async fn buffers(cx: &AsyncCx<Main>) {
    let script = ScriptProxy::create_on(cx.pe_count() - 1);
    let (sent, returned) = Callback::future();
    expect! { cx, script:
        script.posted(1, vec![4; LONG]) => "";
        script.viewed(1, SendBuffer::from(vec![3; LONG]).when_sent(sent)) => "";
        script.buffers(2) => "";
        script.posted(0, vec![2; LONG]) => "";
        script.listed(2, &[5, 6, 7]) => "";
        script.viewed(0, vec![1; LONG]) => "1 2, 3 4, [5, 6]";
    }
    assert_eq!(returned.await[0], 3);

    // A source is released once no code can need it, though its `when` has not ended.
    for (reads, log) in [(false, "released"), (true, "8, released")] {
        script.release(reads);
        for _ in 0..2 {
            result(|sent| script.viewed(0, SendBuffer::from(vec![8; LONG]).when_sent(sent))).await;
        }
        expect! { cx, script: script.with_refnum(4_000_000_000_u32).bare() => log; }
    }
}

pub struct Pool(usize);

impl PoolEntries for Pool {
    #[entry]
    fn new(_cx: &Cx<Self>) -> Self {
        Self(0)
    }

    #[entry]
    fn leak(&self, cx: &Cx<Self>) {
        cx.signal().drip(100);
    }
}

async fn in_a_nodegroup(cx: &AsyncCx<Main>) {
    let pools = PoolProxy::create();
    for turn in 0..50 * cx.process_count() {
        pools.at(turn % cx.process_count()).drip(1);
        pools.at(turn % cx.process_count()).leak();
    }
    assert_eq!(result(|to| pools.fill(100, to)).await, 5050 * cx.process_count());
}
