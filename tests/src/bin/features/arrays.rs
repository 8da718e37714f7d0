//! Indices, maps, and the placing of singletons.

use charmeuse::prelude::*;
use charmeuse::{ArrayMap, UserIndex};
use serde::{Deserialize, Serialize};

use crate::result;

charmeuse::include_ci!("arrays_ci");
use arrays_ci::*;

crate::scenarios!(arrays_ci: ranks, maps, custom_map, user_index, singletons);

/// An element's index and PE.
type Sighting = (Vec<usize>, usize);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Octant {
    level: u8,
    path: u64,
}

impl UserIndex for Octant {}

macro_rules! elements {
    ($($chare:ident $entries:ident |$index:pat_param| $coordinates:expr;)*) => {$(
        pub struct $chare(Sighting);

        impl $entries for $chare {
            #[entry]
            fn new(cx: &Cx<Self>) -> Self {
                let $index = cx.index();
                Self(($coordinates.to_vec(), cx.pe()))
            }

            #[entry]
            fn report(&mut self, cx: &Cx<Self>, to: Callback<Vec<Sighting>>) {
                assert_eq!(cx.proxy(), cx.collection().at(cx.index()));
                cx.contribute(self.0.clone(), reduce::Set, to);
            }

            #[entry]
            fn locate(&mut self, _cx: &Cx<Self>) -> Sighting {
                self.0.clone()
            }
        }
    )*};
}

elements! {
    Line LineEntries |index| [index];
    Plane PlaneEntries |index| index;
    Box3 Box3Entries |index| index;
    Box4 Box4Entries |index| index;
    Box5 Box5Entries |index| index;
    Box6 Box6Entries |index| index;
    Tree TreeEntries |Octant { level, path }| [level.into(), path as usize];
}

/// The indices of `shape` in row-major order, each with the PE that `pe_of` gives its position.
fn expected(shape: &[usize], pe_of: impl Fn(usize) -> usize) -> Vec<Sighting> {
    let index = |position: usize| {
        let stride = |axis: usize| shape[axis + 1..].iter().product::<usize>();
        (0..shape.len()).map(|axis| position / stride(axis) % shape[axis]).collect()
    };
    (0..shape.iter().product()).map(|position| (index(position), pe_of(position))).collect()
}

async fn ranks(cx: &AsyncCx<Main>) {
    macro_rules! check {
        ($($proxy:ident $shape:expr, $last:expr;)*) => {$(
            let (array, len) = ($proxy::create($shape), $shape.iter().product::<usize>());
            let all = expected(&$shape, |position| position * cx.pe_count() / len);
            assert_eq!(result(|to| array.report(to)).await, all);
            assert_eq!(array.at($last).locate().await, all[len - 1]);
        )*};
    }
    check! {
        PlaneProxy [3, 5], (2_u8, 4_i64);
        Box3Proxy [2, 3, 4], [1, 2, 3];
        Box4Proxy [2, 1, 3, 2], (1, 0, 2, 1);
        Box5Proxy [2, 2, 1, 2, 3], (1, 1, 0, 1, 2);
        Box6Proxy [1, 2, 3, 1, 2, 2], (0, 1, 2, 0, 1, 1);
    }
}

async fn maps(cx: &AsyncCx<Main>) {
    let pes = cx.pe_count();
    let dealt = Box3Proxy::create(ArrayOptions::new((2, 3, 3)).round_robin());
    assert_eq!(result(|to| dealt.report(to)).await, expected(&[2, 3, 3], |at| at % pes));
    let upper = pes / 2..pes;
    let high = LineProxy::create(ArrayOptions::new(9).round_robin().on_pes(upper.clone()));
    assert_eq!(
        result(|to| high.report(to)).await,
        expected(&[9], |at| upper.start + at % upper.len())
    );

    let growing = LineProxy::create(ArrayOptions::new(pes).growing());
    growing.at(u64::MAX).insert();
    let mut all = expected(&[pes], |at| at);
    all.push((vec![usize::MAX], usize::MAX % pes));
    assert_eq!(result(|to| growing.report(to)).await, all);
}

pub struct Diagonal {
    offset: usize,
    pes: usize,
}

impl ArrayMap for Diagonal {
    type Key = [usize; 2];

    fn pe_of(&self, [row, column]: [usize; 2]) -> usize {
        (row + column + self.offset) % self.pes
    }
}

impl DiagonalEntries for Diagonal {
    #[entry]
    fn new(cx: &Cx<Self>, offset: usize) -> Self {
        Self { offset, pes: cx.pe_count() }
    }

    /// Sends while the map itself is in use.
    #[entry]
    fn call_through(&mut self, _cx: &Cx<Self>, plane: PlaneProxy, to: Callback<Vec<Sighting>>) {
        (0..16).for_each(|at| plane.at((at / 4, at % 4)).report(to));
    }
}

async fn custom_map(cx: &AsyncCx<Main>) {
    let map = DiagonalProxy::create(5);
    let plane = PlaneProxy::create(ArrayOptions::new((4, 4)).map(map));
    let all = expected(&[4, 4], |at| (at / 4 + at % 4 + 5) % cx.pe_count());
    // These two are sent before the map exists.
    let (one, everyone) = (plane.at((3, 2)).locate(), Callback::future());
    plane.section((0..16).map(|at| (at / 4, at % 4))).report(everyone.0);
    assert_eq!((&one.await, &everyone.1.await), (&all[14], &all));
    assert_eq!(result(|to| _ = map.at(0).call_through(plane, to)).await, all);

    let bound = PlaneProxy::create(ArrayOptions::bound_to(plane));
    assert_eq!(result(|to| bound.report(to)).await, all);
}

async fn user_index(cx: &AsyncCx<Main>) {
    let tree = TreeProxy::create_empty(ArrayOptions::sparse());
    let deepest = Octant { level: 21, path: u64::MAX };
    let early = tree.at(deepest.clone()).locate();
    cx.quiescence().await;
    tree.at(deepest).insert_on(cx.pe_count() - 1);
    (0..64).for_each(|path| tree.at(Octant { level: 2, path }).insert());
    tree.done_inserting();
    let all = result(|to| tree.report(to)).await;
    assert_eq!(early.await, (vec![21, usize::MAX], cx.pe_count() - 1));
    assert!(all.iter().map(|(index, _)| index[1]).eq((0..64).chain([usize::MAX])));
    assert!((0..cx.pe_count()).all(|pe| all[..64].iter().any(|sighting| sighting.1 == pe)));
}

pub struct Worker;

impl WorkerEntries for Worker {
    #[entry]
    fn new(cx: &Cx<Self>, tally: TallyProxy) -> Self {
        cx.local(tally).unwrap().0 += 1;
        Worker
    }

    #[entry]
    fn pe(&mut self, cx: &Cx<Self>) -> usize {
        cx.destroy();
        cx.pe()
    }
}

pub struct Tally(usize);

impl TallyEntries for Tally {
    #[entry]
    fn new(_cx: &Cx<Self>) -> Self {
        Self(0)
    }

    #[entry]
    fn report(&mut self, cx: &Cx<Self>, to: Callback<Vec<usize>>) {
        cx.contribute(self.0, reduce::Set, to);
    }
}

/// Every PE gets some, and messages find them wherever they went.
async fn singletons(cx: &AsyncCx<Main>) {
    let (tally, last) = (TallyProxy::create(), cx.pe_count() - 1);
    let replies: Vec<_> = (0..4096).map(|_| WorkerProxy::create(tally).pe()).collect();
    let mut counts = vec![0; cx.pe_count()];
    for reply in replies {
        counts[reply.await] += 1;
    }
    assert!(!counts.contains(&0), "{counts:?}");
    assert_eq!(result(|to| tally.report(to)).await, counts);
    assert_eq!(WorkerProxy::create_on(last, tally).pe().await, last);
}
