//! Trait objects, wall times and a user's own sums: in messages, in moves and in a checkpoint.

use charmeuse::prelude::*;
use charmeuse::topology::Topology;
use charmeuse::{Job, WallTime};
use serde::{Deserialize, Serialize};

use crate::everywhere;

#[typetag::serde]
trait Shape: dyn_clone::DynClone + Send {
    fn area(&self) -> f64;
}

dyn_clone::clone_trait_object!(Shape);

#[derive(Clone, Serialize, Deserialize)]
struct Square(f64);

#[typetag::serde]
impl Shape for Square {
    fn area(&self) -> f64 {
        self.0 * self.0
    }
}

#[derive(Clone, Serialize, Deserialize)]
struct Union {
    parts: Vec<Box<dyn Shape>>,
}

#[typetag::serde]
impl Shape for Union {
    fn area(&self) -> f64 {
        self.parts.iter().map(|it| it.area()).sum()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Area(f64);

impl std::ops::Add for Area {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0 + other.0)
    }
}

impl reduce::Summable for Area {}

/// Deals the indices out backwards from the last PE.
#[derive(Serialize, Deserialize)]
struct Backwards;

impl Migratable for Backwards {}

#[chare(map)]
impl Backwards {
    #[entry]
    fn new(_cx: &Cx<Self>) -> Self {
        Self
    }
}

impl ArrayMap for Backwards {
    type Key = usize;

    fn pe_of(&self, index: usize) -> usize {
        let pes = Topology::current().pe_count();
        pes - 1 - index % pes
    }
}

#[derive(Serialize, Deserialize)]
struct Holder(Box<dyn Shape>, WallTime);

impl Migratable for Holder {}

#[chare(array, uses(Backwards))]
impl Holder {
    #[entry]
    fn new(cx: &Cx<Self>, shape: Box<dyn Shape>, began: WallTime) -> Self {
        cx.migrate_to(cx.index() % cx.pe_count()).unwrap();
        Self(shape, began)
    }

    #[entry]
    fn measure(&self, cx: &Cx<Self>, began: WallTime, areas: Callback<Vec<Area>>) {
        assert_eq!(self.1, began);
        cx.contribute(vec![Area(self.0.area()), Area(cx.index() as f64)], reduce::Sum, areas);
    }
}

everywhere! {
    they_are_sent_and_moved uses(Holder);
}

fn create() -> (HolderProxy, WallTime) {
    let shape: Box<dyn Shape> =
        Box::new(Union { parts: vec![Box::new(Square(2.0)), Box::new(Square(3.0))] });
    let began = WallTime::now();
    (HolderProxy::create(ArrayOptions::new(5).map(BackwardsProxy::create()), shape, began), began)
}

async fn check((holders, began): (HolderProxy, WallTime)) {
    assert_eq!(
        Callback::ask(|areas| holders.measure(began, areas)).await,
        [Area(65.0), Area(10.0)]
    );
}

async fn they_are_sent_and_moved(_: &AsyncCx<Caller>) {
    check(create()).await;
}

#[derive(Serialize, Deserialize)]
struct Keeper((HolderProxy, WallTime));

impl Migratable for Keeper {}

#[chare(main, uses(Holder))]
impl Keeper {
    #[entry]
    fn new(cx: &Cx<Self>, args: Args) -> Self {
        cx.checkpoint(&args[0], cx.proxy().callbacks().saved());
        Self(create())
    }

    #[entry]
    async fn saved(cx: &AsyncCx<Self>, outcome: Checkpointed) {
        check(cx.with(|this| this.0)).await;
        cx.exit(
            u8::from(outcome == Checkpointed::Restarted)
                + 10 * u8::from(outcome == Checkpointed::Written),
        );
    }
}

#[test]
fn they_are_saved_and_restarted_on_fewer_pes() {
    let folder = tempfile::tempdir().unwrap();
    let run = |flags: &[&str]| Job::new().flags(flags).unwrap().start::<Keeper>().unwrap().wait();
    assert_eq!(run(&[folder.path().to_str().unwrap(), "+p4"]), Ok(10));
    assert_eq!(run(&["+restart", folder.path().to_str().unwrap(), "+p3"]), Ok(1));
}
