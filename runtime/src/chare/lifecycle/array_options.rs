//! [`ArrayOptions`] and [`ArrayMap`]: an array's shape, and where its elements go.

use std::fmt;
use std::marker::PhantomData;
use std::ops::Range;

use charmeuse_net::PeId;
use serde::{Deserialize, Serialize};

use crate::chare::address::ids::CollectionId;
use crate::chare::address::index::{ArrayIndex, Shape};
use crate::chare::address::layout::{Grid, IndexSpace, Layout, Map};
use crate::chare::address::target::All;
use crate::chare::call::proxy::Proxy;
use crate::chare::object::traits::{Array, Chare, Kind};
use crate::encoding::type_hash::TypeHash;
use crate::integer::Integer;
use crate::scheduler::{PackedIndex, PeLocal, Scheduler};

#[doc = include_str!("array_options.md")]
#[doc(alias = "CkArrayOptions")]
pub struct ArrayOptions<I = usize> {
    indices: IndexSpace,
    placement: Placement,
    index: PhantomData<fn() -> I>,
}

/// How a new array's indices get their homes.
#[derive(Clone, Debug)]
enum Placement {
    Spread(Map, Option<Range<usize>>),
    /// This group is the map.
    Custom(All),
    /// The homes are those of this array.
    Bound(All),
}

/// All that a collection's creation says, apart from its constructor's arguments.
#[derive(Clone, Copy, Hash, Serialize, Deserialize)]
pub(crate) struct CollectionSpec {
    /// A bound array takes only the indices from this, and the rest from its anchor.
    pub(crate) layout: Layout,
    pub(crate) kind: Kind,
    pub(crate) chare: TypeHash,
    /// The group that is its custom map, and the array that it is bound to.
    pub(crate) map: Option<CollectionId>,
    pub(crate) anchor: Option<CollectionId>,
}

impl CollectionSpec {
    /// The specification of a group or a nodegroup of `C`.
    pub(super) fn of_branches<C: Chare>() -> Self {
        let layout = Scheduler::with(|scheduler| C::KIND.layout(&scheduler.world));
        Self { layout, kind: C::KIND, chare: TypeHash::of::<C>(), map: None, anchor: None }
    }
}

/// The PE that a user has named.
#[track_caller]
pub(crate) fn named_pe(number: impl Integer) -> PeId {
    let (number, pes) = (number.widen(), Scheduler::with(|scheduler| scheduler.world.pe_count()));
    assert!((0..pes.into()).contains(&number), "there is no PE {number}: the job has {pes}");
    PeId(number as u32)
}

impl<I: ArrayIndex> ArrayOptions<I> {
    fn of(grid: Grid, is_growing: bool, placement: Placement) -> Self {
        Self { indices: IndexSpace { grid, is_growing }, placement, index: PhantomData }
    }

    /// The indices from 0 up to `shape`, and no others.
    ///
    /// # Panics
    ///
    /// If an extent is negative, or the array would have 2^64 elements.
    #[track_caller]
    pub fn new(shape: impl Shape<Index = I>) -> Self {
        let extents = match shape.into_code() {
            Ok(extents) => extents,
            Err(mistake) => panic!("an array cannot have the shape {mistake}"),
        };
        let Some(grid) = Grid::new(extents, I::RANK) else {
            panic!("an array of shape {} has too many elements", I::unpack(extents).show())
        };
        Self::of(grid, false, Placement::Spread(Map::Block, None))
    }

    /// No elements at first, and any index later. They are spread by a hash, or in one dimension
    /// in turn.
    pub fn sparse() -> Self {
        Self::of(Grid::empty(I::RANK), true, Placement::Spread(Map::Block, None))
    }

    /// The shape of `array`, with each element on the same PE as that array's of the same index.
    ///
    /// Bound elements that one PE inserts are constructed in that order, all on the PE of the
    /// first. One that is inserted while the others are moving is constructed where they arrive.
    /// Once all elements of an index have been destroyed, the next can be inserted on any PE.
    #[doc(alias = "bindTo")]
    pub fn bound_to<A: Array<Index = I>>(array: impl Proxy<A, To = All>) -> Self {
        let all = *array.address();
        Self::of(all.indices.grid, all.indices.is_growing, Placement::Bound(all))
    }

    /// Lets indices outside the shape be inserted, as in a [sparse](Self::sparse) array.
    #[must_use]
    pub fn growing(self) -> Self {
        Self { indices: IndexSpace { is_growing: true, ..self.indices }, ..self }
    }

    /// Deals the indices out to the PEs in turn.
    ///
    /// # Panics
    ///
    /// If the array is bound, or has a custom map.
    #[must_use]
    #[track_caller]
    pub fn round_robin(mut self) -> Self {
        *self.spread().0 = Map::RoundRobin;
        self
    }

    /// Spreads the indices over these PEs only. Panics as [`round_robin`](Self::round_robin) does.
    #[must_use]
    #[track_caller]
    pub fn on_pes(mut self, pes: Range<usize>) -> Self {
        *self.spread().1 = Some(pes);
        self
    }

    /// Has a group that is an [`ArrayMap`] place the indices. Panics as
    /// [`round_robin`](Self::round_robin) does.
    #[doc(alias = "setMap")]
    #[must_use]
    #[track_caller]
    pub fn map<M: ArrayMap<Key = I>>(mut self, map: impl Proxy<M, To = All>) -> Self {
        self.spread();
        Self { placement: Placement::Custom(*map.address()), ..self }
    }

    #[track_caller]
    fn spread(&mut self) -> (&mut Map, &mut Option<Range<usize>>) {
        match &mut self.placement {
            Placement::Spread(map, pes) => (map, pes),
            Placement::Bound(_) => panic!("an array that is bound cannot be placed otherwise"),
            Placement::Custom(_) => {
                panic!("an array that has a custom map cannot be placed otherwise")
            }
        }
    }

    #[track_caller]
    pub(super) fn resolve<C: Chare>(self) -> CollectionSpec {
        let world = Scheduler::with(|scheduler| scheduler.world);
        let (count, everywhere) = (world.pe_count(), (0..world.pe_count()).into());
        if let Placement::Custom(other) | Placement::Bound(other) = self.placement {
            other.job.check(&world, C::NAME);
        }
        let (map, hosts, group, anchor) = match self.placement {
            Placement::Spread(map, None) => (map, everywhere, None, None),
            Placement::Spread(map, Some(pes)) => {
                let fits = !pes.is_empty() && pes.end <= count as usize;
                assert!(fits, "an array cannot be on PEs {pes:?} of {count}");
                (map, (pes.start as u32..pes.end as u32).into(), None, None)
            }
            Placement::Custom(group) => (Map::Custom, everywhere, Some(group.id), None),
            Placement::Bound(anchor) => (Map::Block, everywhere, None, Some(anchor.id)),
        };
        let (layout, chare) = (Layout { indices: self.indices, map, hosts }, TypeHash::of::<C>());
        CollectionSpec { layout, kind: Kind::Array, chare, map: group, anchor }
    }
}

impl<S: Shape> From<S> for ArrayOptions<S::Index> {
    #[track_caller]
    fn from(shape: S) -> Self {
        Self::new(shape)
    }
}

impl<I> Clone for ArrayOptions<I> {
    fn clone(&self) -> Self {
        Self { placement: self.placement.clone(), ..*self }
    }
}

impl<I: ArrayIndex> fmt::Debug for ArrayOptions<I> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("ArrayOptions").field("len", &self.indices.grid.len))
            .field("is_growing", &self.indices.is_growing)
            .field("placement", &self.placement)
            .finish()
    }
}

/// A group that is declared as `group Name : CkArrayMap`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not declared as a map",
    note = "write `group {Self} : CkArrayMap` in the `.ci` file"
)]
pub trait MapGroup: Chare {}

/// A map of your own, for [`ArrayOptions::map`]: a group declared as `group Name : CkArrayMap`, or
/// by `#[chare(map)]`.
///
/// As a group, a map can have arguments and state. Each PE asks its own branch, and for a new array
/// it asks about every index.
///
/// # Example
///
/// ```
/// use charmeuse::{Job, prelude::*, topology::Topology};
///
/// struct Diagonal;
///
/// #[chare(map)]
/// impl Diagonal {
///     #[entry]
///     fn new(_cx: &Cx<Self>) -> Self {
///         Diagonal
///     }
/// }
///
/// impl ArrayMap for Diagonal {
///     type Key = [usize; 2];
///
///     fn pe_of(&self, [row, column]: [usize; 2]) -> usize {
///         (row + column) % Topology::current().pe_count()
///     }
/// }
///
/// # struct Tile;
/// # #[chare(array([usize; 2]))]
/// # impl Tile {
/// #     #[entry]
/// #     fn new(_cx: &Cx<Self>) -> Self { Tile }
/// #     #[entry]
/// #     fn pe(&self, cx: &Cx<Self>) -> usize { cx.pe() }
/// # }
/// // `Tile` is a 2-D array whose entry `pe` returns `cx.pe()`.
/// let pe = Job::new().pes(3).call::<(Diagonal, Tile), _>(async |_| {
///     let tiles = TileProxy::create(ArrayOptions::new((4, 4)).map(DiagonalProxy::create()));
///     tiles.at((3, 2)).pe().await
/// });
/// assert_eq!(pe, Ok(2));
/// ```
#[doc(alias = "CkArrayMap")]
pub trait ArrayMap: MapGroup {
    /// The index type of the arrays that it places.
    type Key: ArrayIndex;

    /// The PE of an element. All branches must give the same answer, for as long as the job runs.
    ///
    /// A restart may have another number of PEs, so do not store that, but ask
    /// [`Topology::current`](crate::topology::Topology::current).
    #[doc(alias = "procNum")]
    fn pe_of(&self, index: Self::Key) -> usize;
}

/// Asks a map.
pub fn place<M: ArrayMap>(map: &M, index: PackedIndex) -> usize {
    map.pe_of(M::Key::unpack(index))
}
