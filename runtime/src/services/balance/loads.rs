//! What a balancer is told.

/// The loads since the last step: the seconds spent in entries, or what elements have
/// [set](crate::Cx::set_load). A balancer's own tests can make them up.
#[derive(Clone, Debug)]
pub struct Loads {
    background: Vec<f64>,
    objects: Vec<Object>,
    traffic: Vec<Traffic>,
}

/// An element that can move, with those that are bound to it.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Object {
    /// The PE that the object is on.
    pub pe: usize,
    /// The object's load, which is finite and not negative.
    pub load: f64,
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

impl Loads {
    /// The loads of PEs that have these [background](Self::background) loads, and no objects.
    ///
    /// # Panics
    ///
    /// If there are none, or a load is negative or not finite.
    #[track_caller]
    pub fn new(background: impl IntoIterator<Item = f64>) -> Self {
        let background = Vec::from_iter(background.into_iter().map(checked));
        assert!(!background.is_empty(), "there must be a PE");
        Self { background, objects: Vec::new(), traffic: Vec::new() }
    }

    /// Adds an object, and returns its place.
    ///
    /// # Panics
    ///
    /// If there is no such PE, or the load is negative or not finite.
    #[track_caller]
    pub fn add_object(&mut self, pe: usize, load: f64) -> usize {
        assert!(pe < self.background.len(), "there is no PE {pe}");
        self.objects.push(Object { pe, load: checked(load) });
        self.objects.len() - 1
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
        let (greatest, mean) = (self.totals(pes).into_iter().fold(0.0, f64::max), self.mean());
        if mean > 0.0 { greatest / mean } else { 1.0 }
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
