//! Cuts at awkward moments: `leaving SCENARIO FOLDER`. The first cut goes into the folder `first` within that.

use std::time::Duration;

use charmeuse::prelude::*;
use serde::{Deserialize, Serialize};

const URGENT_CALLS: u32 = 300;

#[derive(Serialize, Deserialize)]
pub struct Main {
    scenario: String,
    folder: String,
    items: ItemProxy,
    count: u32,
}

impl Migratable for Main {}

#[chare(main, pub, uses(Item))]
impl Main {
    #[entry]
    fn new(cx: &Cx<Self>, args: Args) -> Self {
        let (items, me) = (ItemProxy::create(4, cx.proxy()), cx.proxy());
        let main = Self { scenario: args[1].clone(), folder: args[2].clone(), items, count: 0 };
        match &*main.scenario {
            "last" => items.section(0..3).contribute_and_leave(1_u32),
            "twice" => main.cut(cx, "first"),
            "churn" => me.churn(),
            "urgent" => {
                me.with_priority(5).low();
                me.with_priority(-5).high();
            }
            _ => me.sleep(),
        }
        match &*main.scenario {
            "last" => cx.on_quiescence(me.callbacks().cut_at_rest()),
            "twice" => main.cut(cx, "second"),
            _ => main.cut(cx, "first"),
        }
        main
    }

    fn cut(&self, cx: &Cx<Self>, name: &str) {
        cx.checkpoint_now(format!("{}/{name}", self.folder), cx.proxy().callbacks().saved());
    }

    #[entry]
    fn cut_at_rest(&self, cx: &Cx<Self>) {
        self.cut(cx, "first");
    }

    #[entry]
    fn saved(&mut self, cx: &Cx<Self>, outcome: Checkpointed) {
        assert!(matches!(outcome, Checkpointed::Written | Checkpointed::Restarted));
        match &*self.scenario {
            "last" => self.items.at(3).destroy(),
            "twice" if self.count == 0 => self.count += 1,
            "twice" => end(cx, "both"),
            "urgent" => cx.on_quiescence(Callback::exit(0)),
            _ => end(cx, "saved"),
        }
    }

    #[entry]
    fn sum(&self, cx: &Cx<Self>, sum: u32) {
        println!("sum {sum}");
        if sum == 3 {
            self.items.at(0).insert(cx.proxy());
            self.items.at(0).contribute_and_leave(100_u32);
        } else {
            cx.exit(0);
        }
    }

    #[entry]
    fn churn(&self, cx: &Cx<Self>) {
        let items = ItemProxy::create(4, cx.proxy());
        items.meet();
        items.destroy();
    }

    #[entry]
    fn high(&mut self, cx: &Cx<Self>) {
        self.count += 1;
        if self.count < URGENT_CALLS {
            cx.proxy().with_priority(-5).high();
        }
    }

    #[entry]
    fn low(&self, _cx: &Cx<Self>) {
        println!("low after {}", self.count);
    }

    /// Pins the main chare until the pauses between attempts have grown long.
    #[entry]
    async fn sleep(cx: &AsyncCx<Self>) {
        cx.sleep(Duration::from_millis(1500)).await;
    }
}

fn end(cx: &Cx<Main>, line: &str) {
    println!("{line}");
    cx.exit(0);
}

#[derive(Serialize, Deserialize)]
pub struct Item(MainProxy);

impl Migratable for Item {}

#[chare(array, pub)]
impl Item {
    #[entry]
    fn new(_cx: &Cx<Self>, main: MainProxy) -> Self {
        Self(main)
    }

    #[entry]
    fn contribute_and_leave(&self, cx: &Cx<Self>, value: u32) {
        cx.contribute(value, reduce::Sum, self.0.callbacks().sum());
        cx.destroy();
    }

    #[entry]
    fn meet(&self, cx: &Cx<Self>) {
        cx.barrier(self.0.callbacks().churn());
    }
}
