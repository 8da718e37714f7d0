//! Each thing that `#[chare]` can declare.

use std::sync::atomic::{AtomicU32, Ordering};

use charmeuse::prelude::*;
use charmeuse::{ArrayMap, Job, JobError, SectionHandle};
use serde::{Deserialize, Serialize};

use crate::{assert_has, everywhere, report};

struct Main;

#[chare(main, uses(Tile), readonly(STATUS: u8, NAMES: Vec<String>, TILES: TileProxy))]
impl Main {
    #[entry]
    fn new(_cx: &Cx<Self>, args: Args) -> Result<Self, std::num::ParseIntError> {
        STATUS.set(args[0].parse()?);
        NAMES.set(args.to_vec());
        TILES.set(TileProxy::create([2, 2], 0.0));
        let tiles: TileProxy = TILES.get();
        tiles.at([1, 1]).exit();
        Ok(Self)
    }
}

struct Tile {
    value: f64,
    hits: u32,
}

#[chare(array([usize; 2]))]
impl Tile {
    const TAG: u32 = 7;

    #[entry]
    fn new_counted(cx: &Cx<Self>, values: &[f64]) -> Self {
        Self::new(cx, values.len() as f64)
    }

    /// Each tile starts with the same value.
    #[entry]
    fn new(_cx: &Cx<Self>, value: f64) -> Self {
        Self { value, hits: 0 }
    }

    #[entry]
    fn exit(&self, cx: &Cx<Self>) {
        cx.exit(STATUS.get() + NAMES.get().len() as u8);
    }

    #[entry]
    fn sum(
        &self,
        _cx: &Cx<Self>,
        copied: &[f64],
        #[nocopy] lent: &[f64],
        (a, b): (f64, f64),
    ) -> Result<f64, String> {
        Ok(self.value + copied.iter().chain(lent).sum::<f64>() + a * b)
    }

    #[entry(sync)]
    fn prepare(&mut self, cx: &Cx<Self>) {
        cx.post_buffer(Buffer::<f64>::zeroed(100_000), Self::TAG);
    }

    #[entry(tag(cells = Self::TAG))]
    fn early(&mut self, _cx: &Cx<Self>, cells: Buffer<f64>) -> f64 {
        cells.iter().sum()
    }

    #[entry(post)]
    fn late(&mut self, cx: &Cx<Self>, post: &mut Post, tag: u32) {
        post.match_buffer(0, tag);
        cx.post_buffer(Buffer::<u8>::zeroed(8), tag);
    }

    #[entry]
    fn late(&mut self, _cx: &Cx<Self>, bytes: Buffer<u8>, _tag: u32) -> Vec<u8> {
        bytes.to_vec()
    }

    #[entry(aggregate(16))]
    fn hit(&mut self, _cx: &Cx<Self>, times: u32) {
        self.hits += times;
    }

    #[entry(local)]
    fn read(&self, _cx: &Cx<Self>, into: &mut u32) -> bool {
        *into = self.hits;
        true
    }

    #[entry(expedited, notrace)]
    fn row_sum(&self, cx: &Cx<Self>, #[section] mut row: SectionHandle, done: Callback<f64>) {
        cx.contribute_to(&mut row, self.value, reduce::Sum, done);
    }

    #[entry(trigger)]
    fn verdict(round: i32, words: &[String]);

    #[entry]
    async fn judge(cx: &AsyncCx<Self>, round: i32) -> String {
        cx.when().verdict().with_refnum(round).await.1.concat()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Key(u8, u8);

impl charmeuse::UserIndex for Key {}

struct Leaf;

#[chare(array(Key), uses(Backwards))]
impl Leaf {
    #[entry]
    fn new(_cx: &Cx<Self>) -> Self {
        Self
    }

    #[entry(createhome)]
    fn r#where(&self, cx: &Cx<Self>) -> (Key, usize) {
        (cx.index(), cx.pe())
    }
}

struct Backwards(usize);

#[chare(map, uses(Leaf))]
impl Backwards {
    #[entry]
    fn new(cx: &Cx<Self>) -> Self {
        Self(cx.pe_count())
    }
}

impl ArrayMap for Backwards {
    type Key = Key;

    fn pe_of(&self, Key(first, _): Key) -> usize {
        self.0 - 1 - usize::from(first)
    }
}

struct Shared(AtomicU32);

#[chare(nodegroup)]
impl Shared {
    #[entry]
    fn new(_cx: &Cx<Self>) -> Self {
        Self(0.into())
    }

    #[entry(sync)]
    fn add(&self, _cx: &Cx<Self>) {
        self.0.fetch_add(1, Ordering::Relaxed);
    }

    #[entry]
    fn take(&mut self, _cx: &Cx<Self>) -> u32 {
        std::mem::take(self.0.get_mut())
    }
}

macro_rules! scaling {
    ($name:ident, $ty:ty, $factor:expr) => {
        struct $name;

        #[chare]
        impl $name {
            #[entry]
            fn new(_cx: &Cx<Self>, value: $ty, done: Callback<$ty>) -> Self {
                done.send(value * $factor);
                Self
            }
        }
    };
}
scaling!(Scaler, u32, 1 + 2);

everywhere! {
    arrays_travel_as_they_are_declared uses(Tile);
    attributes_have_their_effects uses(Tile);
    each_kind_of_chare_can_be_declared uses(Backwards, Shared, Scaler);
}

async fn arrays_travel_as_they_are_declared(_: &AsyncCx<Caller>) {
    let tile = TileProxy::create_counted([2, 2], &[0.0; 3]).at([1, 1]);
    assert_eq!(tile.sum(&[1.0, 2.0], vec![0.5; 100_000], (2.0, 5.0)).await, 50_016.0);
    tile.prepare().await;
    assert_eq!(tile.early(vec![2.0; 90_000]).await, 180_000.0);
    assert_eq!(tile.late(vec![4, 5], 99).await, [4, 5]);
}

async fn attributes_have_their_effects(cx: &AsyncCx<Caller>) {
    let tiles = TileProxy::create([2, 2], 1.5);
    (0..100).for_each(|_| tiles.at([0, 0]).hit(2));
    cx.quiescence().await;
    let mut hits = 0;
    assert_eq!((tiles.at([0, 0]).read(&mut hits), hits), (Ok(true), 200));

    let (done, sum) = Callback::future();
    tiles.section([[1, 0], [1, 1]]).row_sum(done);
    assert_eq!(sum.await, 3.0);

    let judged = tiles.at([1, 0]).judge(2);
    tiles.verdict(1, &["no".into()]);
    tiles.verdict(2, &["y".into(), "es".into()]);
    assert_eq!(judged.await, "yes");
}

async fn each_kind_of_chare_can_be_declared(cx: &AsyncCx<Caller>) {
    let leaves = LeafProxy::create_empty(ArrayOptions::sparse().map(BackwardsProxy::create()));
    assert_eq!(leaves.at(Key(1, 9)).r#where().await, (Key(1, 9), cx.pe_count() - 2));

    let shared = SharedProxy::create().at(cx.process_count() - 1);
    shared.add().await;
    assert_eq!([shared.take().await, shared.take().await], [1, 0]);

    let (done, scaled) = Callback::future();
    ScalerProxy::create(5, done);
    assert_eq!(scaled.await, 15);
}

#[charmeuse::test(pes = 4, processes = 2, timeout = 180)]
fn a_main_chare_runs_in_a_test_of_several_processes() -> Result<(), JobError> {
    assert_eq!(Job::new().args(["40", "and more"]).run::<Main>()?, 42);
    let failed = report(Job::new().args(["x"]).run::<Main>());
    assert_has(&failed, &["chare Main, entry Main (", "declarations.rs:16)", "invalid digit"]);
    Ok(())
}

#[test]
fn a_chare_that_the_job_lacks_is_named() {
    let outcome = Job::new().call::<Tile, _>(async |_| SharedProxy::create());
    assert_has(&report(outcome), &["Shared` is not part of this job", "in `uses`"]);
}

#[test]
fn a_chare_can_be_declared_within_a_function() {
    struct Local;

    #[chare]
    impl Local {
        #[entry]
        fn new(_cx: &Cx<Self>) -> Self {
            Self
        }

        #[entry]
        fn name(&self, _cx: &Cx<Self>) -> String {
            <Self as charmeuse::Chare>::NAME.into()
        }
    }
    assert_eq!(
        Job::new().call::<Local, _>(async |_| LocalProxy::create().name().await).unwrap(),
        "Local"
    );
}

type Step = u32;

/// A type with a name that generated code might want for itself.
#[derive(Clone, Serialize, Deserialize)]
struct Check;

struct Disc(f64);

#[chare(array(usize))]
impl Disc {
    #[entry]
    fn new(_cx: &Cx<Self>, radius: f64) -> Self {
        Self(radius)
    }

    #[entry]
    fn new_of_diameter(_cx: &Cx<Self>, diameter: f64) -> Self {
        Self(diameter / 2.0)
    }

    #[entry(trigger, tag(cells = step))]
    fn new_halo(step: Step, cells: Buffer<f64>);

    #[entry(trigger)]
    fn check(check: Check);

    #[entry]
    async fn scaled(cx: &AsyncCx<Self>, step: Step) -> f64 {
        cx.post_buffer(Buffer::<f64>::zeroed(1), step);
        let (_, cells) = cx.when().new_halo().with_refnum(step).await;
        cx.when().check().await;
        cx.with(|disc| disc.0 * cells[0])
    }
}

#[charmeuse::test(pes = 2, uses(Disc))]
async fn a_trigger_has_a_tag_and_an_aliased_reference_number(_: &AsyncCx<Caller>) {
    for (discs, radius) in
        [(DiscProxy::create(2, 4.0), 4.0), (DiscProxy::create_of_diameter(2, 4.0), 2.0)]
    {
        discs.at(1).new_halo(3, vec![10.0]);
        discs.at(1).check(Check);
        assert_eq!(discs.at(1).scaled(3).await, 10.0 * radius);
    }
}
