//! What a balancer is told.

use serde::{Deserialize, Serialize};

use crate::chare::address::ids::{ChareId, CollectionId};
use crate::chare::address::index::ArrayIndex;
use crate::chare::address::target::All;
use crate::chare::call::proxy::Proxy;
use crate::chare::object::traits::Array;
use crate::encoding::type_hash::TypeHash;

/// The loads since the last step: the seconds spent in entries, or what elements have
/// [set](crate::Cx::set_load). A balancer's own tests can make them up.
#[derive(Clone, Debug)]
pub struct Loads {
    background: Vec<f64>,
    hosts: Vec<usize>,
    pub(super) objects: Vec<Object>,
    traffic: Vec<Traffic>,
}

/// An element that can move, with those that are bound to it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Object {
    /// The PE that the object is on.
    pub pe: usize,
    /// The object's load, which is finite and not negative.
    pub load: f64,
    /// The object's [coordinates](crate::Migratable::coordinates), which are finite.
    pub coordinates: Option<[f64; 3]>,
    /// How many bytes its state serialises to. This is 0 unless the balancer [uses it](super::Balancer::uses_sizes).
    pub bytes: usize,
    /// The element in the first of the arrays that are bound together, and that array's type. An object that has
    /// been made up has none.
    pub(super) element: Option<(ChareId, TypeHash)>,
}

/// Tells one array from another. Arrays that are bound together count as the first of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ArrayId(CollectionId);

impl ArrayId {
    /// The id of the array that has this proxy.
    pub fn of<C: Array>(array: &impl Proxy<C, To = All>) -> Self {
        Self(array.address().id)
    }
}

impl Object {
    /// The array that it is in, unless it has been made up.
    pub fn array(&self) -> Option<ArrayId> {
        self.element.map(|(id, _)| ArrayId(id.collection))
    }

    /// The object's index, if its [array](Self::array) is one of `C`s.
    pub fn index<C: Array>(&self) -> Option<C::Index> {
        let (id, chare) = self.element?;
        (chare == TypeHash::of::<C>()).then(|| C::Index::unpack(id.index))
    }
}

/// The calls from one object to another. Broadcasts and multicasts are not counted.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Traffic {
    /// The caller's place among the [objects](Loads::objects).
    pub from: usize,
    /// The callee's place among the objects.
    pub to: usize,
    /// How many calls there were.
    pub calls: u64,
}

#[track_caller]
pub(super) fn checked(load: f64) -> f64 {
    assert!(
        load.is_finite() && load >= 0.0,
        "a load must be finite and not negative, which {load} is not"
    );
    // This turns -0.0 into 0.0, so that loads sort as their bits do.
    load.abs()
}

/// The greatest of the PEs' `totals`, divided by their mean.
pub(super) fn imbalance(totals: &[f64]) -> f64 {
    let mean = totals.iter().sum::<f64>() / totals.len() as f64;
    if mean > 0.0 { totals.iter().copied().fold(0.0, f64::max) / mean } else { 1.0 }
}

/// The load that PEs with these `backgrounds` all reach if `movable` is shared out evenly. Those above it get nothing.
pub(super) fn even_load(backgrounds: &[f64], movable: f64) -> f64 {
    let mut sorted = backgrounds.to_vec();
    sorted.sort_unstable_by(f64::total_cmp);
    let levels = sorted.iter().zip(1..).scan(movable, |sum, (background, count)| {
        *sum += background;
        Some(*sum / f64::from(count))
    });
    levels.fold(f64::INFINITY, f64::min)
}

impl Loads {
    /// The loads of PEs that have these [background](Self::background) loads, on one host and with no objects.
    ///
    /// # Panics
    ///
    /// If there are none, or a load is negative or not finite.
    #[track_caller]
    pub fn new(background: impl IntoIterator<Item = f64>) -> Self {
        let background = Vec::from_iter(background.into_iter().map(checked));
        assert!(!background.is_empty(), "there must be a PE");
        Self {
            hosts: vec![0; background.len()],
            background,
            objects: Vec::new(),
            traffic: Vec::new(),
        }
    }

    /// Gives each PE its host.
    pub fn set_hosts(&mut self, host_of: impl FnMut(usize) -> usize) {
        self.hosts = (0..self.background.len()).map(host_of).collect();
    }

    /// Adds an object, and returns its place.
    ///
    /// # Panics
    ///
    /// If there is no such PE, or the load is negative or not finite.
    #[track_caller]
    pub fn add_object(&mut self, pe: usize, load: f64) -> usize {
        assert!(pe < self.background.len(), "there is no PE {pe}");
        self.objects.push(Object {
            pe,
            load: checked(load),
            coordinates: None,
            bytes: 0,
            element: None,
        });
        self.objects.len() - 1
    }

    /// Gives the object at `place` its coordinates.
    ///
    /// # Panics
    ///
    /// If there is no such object, or a coordinate is not finite.
    #[track_caller]
    pub fn set_coordinates(&mut self, place: usize, point: [f64; 3]) {
        assert!(point.iter().all(|it| it.is_finite()), "{point:?} is not finite");
        self.objects[place].coordinates = Some(point);
    }

    /// Gives the object at `place` its size.
    ///
    /// # Panics
    ///
    /// If there is no such object.
    #[track_caller]
    pub fn set_bytes(&mut self, place: usize, bytes: usize) {
        self.objects[place].bytes = bytes;
    }

    /// Adds calls between the objects at two places.
    ///
    /// # Panics
    ///
    /// If there is no such object.
    #[track_caller]
    pub fn add_traffic(&mut self, from: usize, to: usize, calls: u64) {
        assert!(from.max(to) < self.objects.len(), "there is no object {}", from.max(to));
        self.traffic.push(Traffic { from, to, calls });
    }

    /// For each PE, the load of all that cannot move.
    pub fn background(&self) -> &[f64] {
        &self.background
    }

    /// For each PE, the number of its [host](crate::topology::Topology::host_of).
    pub fn hosts(&self) -> &[usize] {
        &self.hosts
    }

    /// The elements that can move.
    pub fn objects(&self) -> &[Object] {
        &self.objects
    }

    /// The calls between objects. This is empty unless the balancer [uses it](super::Balancer::uses_traffic),
    /// and it may list a pair twice.
    pub fn traffic(&self) -> &[Traffic] {
        &self.traffic
    }

    /// The greatest load of a PE divided by the mean, if the objects were on `pes`. At best it is 1.
    ///
    /// # Panics
    ///
    /// Unless `pes` has a PE for each object.
    pub fn imbalance(&self, pes: &[usize]) -> f64 {
        imbalance(&self.totals(pes))
    }

    /// The PEs, with those of each host together.
    pub(super) fn pes_by_host(&self) -> Vec<usize> {
        let mut pes = Vec::from_iter(0..self.hosts.len());
        pes.sort_by_key(|&pe| self.hosts[pe]);
        pes
    }

    /// Returns `places`, unless they are clearly worse than the present ones, or there is no load to go by.
    pub(super) fn unless_worse(&self, places: Vec<usize>) -> Vec<usize> {
        /// What keeping neighbours together may cost in imbalance.
        const ALLOWANCE: f64 = 1.05;
        let (old, has_load) = (self.places(), self.objects.iter().any(|it| it.load > 0.0));
        if has_load && self.imbalance(&places) <= ALLOWANCE * self.imbalance(&old) {
            places
        } else {
            old
        }
    }

    pub(super) fn places(&self) -> Vec<usize> {
        self.objects.iter().map(|object| object.pe).collect()
    }

    pub(super) fn totals(&self, pes: &[usize]) -> Vec<f64> {
        assert_eq!(pes.len(), self.objects.len(), "each object needs a PE");
        let mut totals = self.background.clone();
        self.objects.iter().zip(pes).for_each(|(object, &pe)| totals[pe] += object.load);
        totals
    }

    pub(super) fn mean(&self) -> f64 {
        let loads = self.objects.iter().map(|object| &object.load).chain(&self.background);
        loads.sum::<f64>() / self.background.len() as f64
    }
}
