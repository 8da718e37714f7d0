//! A checkpoint of a job that has destroyed some collections and emptied others: `remains FOLDER`. After a restart,
//! `remains late` calls a destroyed array, and `remains early` does that in the main chare's hook.

use charmeuse::Restart;
use charmeuse::prelude::*;
use serde::{Deserialize, Serialize};

use crate::result;

charmeuse::include_ci!("remains_ci");
use remains_ci::*;

#[derive(Serialize, Deserialize)]
pub struct Main {
    destroyed: RelicProxy,
    /// These were bound to the destroyed array.
    survivor: RelicProxy,
    emptied: RelicProxy,
    calls_late: bool,
}

impl Migratable for Main {
    fn restarted(&mut self, _cx: &Cx<Self>, restart: &Restart) {
        self.calls_late = restart.args.contains(&"late".into());
        if restart.args.contains(&"early".into()) {
            self.destroyed.move_on();
        }
    }
}

impl MainEntries for Main {
    #[entry]
    fn new(cx: &Cx<Self>, args: Args) -> Self {
        cx.proxy().prepare(&args[1]);
        ScaffoldProxy::create().destroy();
        let destroyed = RelicProxy::create(4);
        let [emptied, survivor] =
            [(); 2].map(|()| RelicProxy::create(ArrayOptions::bound_to(destroyed)));
        Main { destroyed, survivor, emptied, calls_late: false }
    }

    #[entry]
    async fn prepare(cx: &AsyncCx<Self>, folder: String) {
        let (destroyed, emptied) = cx.with(|it| (it.destroyed, it.emptied));
        cx.quiescence().await;
        emptied.section(0..4).destroy();
        destroyed.destroy();
        cx.quiescence().await;
        cx.checkpoint(folder, cx.proxy().callbacks().saved());
    }

    #[entry]
    async fn saved(cx: &AsyncCx<Self>, outcome: Checkpointed) {
        println!("{outcome:?}");
        let (survivor, emptied) = cx.with(|it| (it.survivor, it.emptied));
        if let Some(destroyed) = cx.with(|it| it.calls_late.then_some(it.destroyed)) {
            destroyed.at(3).move_on();
        }
        survivor.move_on();
        cx.quiescence().await;
        for index in 0..4 {
            emptied.at(index).insert();
            assert_eq!(emptied.at(index).pe().await, survivor.at(index).pe().await);
        }
        assert_eq!(result(|to| emptied.count(to)).await, 4);
        assert_eq!(result(|to| RelicProxy::create(3).count(to)).await, 3);
        crate::pass(cx);
    }
}

#[derive(Serialize, Deserialize)]
pub struct Relic;

impl Migratable for Relic {}

impl RelicEntries for Relic {
    #[entry]
    fn new(_cx: &Cx<Self>) -> Self {
        Relic
    }

    #[entry]
    fn count(&mut self, cx: &Cx<Self>, to: Callback<usize>) {
        cx.contribute(1, reduce::Sum, to);
    }

    #[entry]
    fn move_on(&mut self, cx: &Cx<Self>) {
        cx.migrate_to((cx.pe() + 1) % cx.pe_count()).unwrap();
    }

    #[entry]
    fn pe(&mut self, cx: &Cx<Self>) -> usize {
        cx.pe()
    }
}

pub struct Scaffold;

impl ScaffoldEntries for Scaffold {
    #[entry]
    fn new(_cx: &Cx<Self>) -> Self {
        Scaffold
    }
}
