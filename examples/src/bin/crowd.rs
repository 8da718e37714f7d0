//! Takes two steps of the balancer over many small elements, of which a tenth have ten times the load:
//! `crowd [ELEMENTS] +balancer NAME`. The second step's line shows what the first has achieved.

use std::process::ExitCode;

use charmeuse::prelude::*;
use charmeuse::topology::MemoryUse;
use charmeuse_examples::numbers;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
struct Member;

impl Migratable for Member {}

#[chare(array)]
impl Member {
    #[entry]
    fn new(_cx: &Cx<Self>) -> Self {
        Self
    }

    #[entry]
    fn weigh(&self, cx: &Cx<Self>, count: usize, done: Callback<usize>) {
        cx.set_load(if cx.index() < count / 10 { 10.0 } else { 1.0 });
        cx.contribute(1, reduce::Sum, done);
    }
}

struct Main;

#[chare(main, uses(Member))]
impl Main {
    #[entry]
    fn new(cx: &Cx<Self>, args: Args) -> Result<Self, &'static str> {
        let [count] = numbers(&args, [1_000_000]).ok_or("usage: crowd [ELEMENTS]")?;
        cx.proxy().run(count);
        Ok(Self)
    }

    #[entry]
    async fn run(cx: &AsyncCx<Self>, count: usize) -> std::io::Result<()> {
        let members = MemberProxy::create(count);
        for _ in 0..2 {
            assert_eq!(Callback::ask(|done| members.weigh(count, done)).await, count);
            Callback::ask(|done| cx.balance_now(done)).await;
        }
        println!("{count} elements, at most {} MiB", MemoryUse::current()?.peak >> 20);
        cx.exit(0);
        Ok(())
    }
}

fn main() -> ExitCode {
    charmeuse::run::<Main>()
}
