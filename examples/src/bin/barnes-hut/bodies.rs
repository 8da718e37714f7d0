//! The stars of a Plummer sphere, in units in which G, its mass and its radius are 1.

use std::f64::consts::TAU;

use serde::{Deserialize, Serialize};

pub type Vector = [f64; 3];

/// The square of the length below which gravity is softened.
const SOFTENING: f64 = 1e-4;
/// The curve fills a cube that reaches this far from the origin. A body beyond it counts as on its surface.
const REACH: f64 = 64.0;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Body {
    pub id: usize,
    pub point: Point,
    pub velocity: Vector,
    pub field: Field,
}

/// A body or a whole node of the tree, as a source of gravity.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Point {
    pub place: Vector,
    pub mass: f64,
}

/// The gravity at some place.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Field {
    pub acceleration: Vector,
    pub potential: f64,
}

pub fn distance(a: Vector, b: Vector) -> f64 {
    (0..3).map(|axis| (a[axis] - b[axis]).powi(2)).sum::<f64>().sqrt()
}

impl Field {
    /// Adds the pull of `source` on `place`. A body does not pull itself.
    #[inline]
    pub fn add(&mut self, place: Vector, source: Point) {
        let [x, y, z] =
            [source.place[0] - place[0], source.place[1] - place[1], source.place[2] - place[2]];
        let square = x * x + y * y + z * z;
        if square > 0.0 {
            let inverse = (square + SOFTENING).sqrt().recip();
            let (pull, [a, b, c]) = (source.mass * inverse * inverse * inverse, self.acceleration);
            self.acceleration = [a + pull * x, b + pull * y, c + pull * z];
            self.potential -= source.mass * inverse;
        }
    }
}

impl Body {
    /// The body `id` of `count`, drawn by the method of Aarseth, Hénon and Wielen (1974).
    pub fn new(id: usize, count: usize) -> Self {
        let mut rng = fastrand::Rng::with_seed(fastrand::Rng::with_seed(id as u64).u64(..));
        let radius = ((0.999 * rng.f64()).powf(-2.0 / 3.0) - 1.0).sqrt().recip();
        let part_of_escape_speed = loop {
            let (part, chance) = (rng.f64(), 0.1 * rng.f64());
            if chance < part * part * (1.0 - part * part).powf(3.5) {
                break part;
            }
        };
        let mut of_length = |length: f64| {
            let (z, angle) = (2.0 * rng.f64() - 1.0, TAU * rng.f64());
            let across = (1.0 - z * z).sqrt();
            [across * angle.cos(), across * angle.sin(), z].map(|it| it * length)
        };
        let velocity = of_length(part_of_escape_speed * (4.0 / (1.0 + radius * radius)).powf(0.25));
        Self {
            id,
            point: Point { place: of_length(radius), mass: 1.0 / count as f64 },
            velocity,
            field: Field::default(),
        }
    }

    /// How far along Morton's space-filling curve it is.
    pub fn key(&self) -> u64 {
        const CELLS: u64 = 1 << 21;
        let cell = self
            .point
            .place
            .map(|it| (((it / REACH + 1.0) / 2.0 * CELLS as f64) as u64).min(CELLS - 1));
        (0..CELLS.ilog2())
            .rev()
            .fold(0, |key, bit| cell.iter().fold(key, |key, it| key << 1 | it >> bit & 1))
    }

    pub fn kick(&mut self, time: f64) {
        (0..3).for_each(|axis| self.velocity[axis] += time * self.field.acceleration[axis]);
    }

    pub fn drift(&mut self, time: f64) {
        (0..3).for_each(|axis| self.point.place[axis] += time * self.velocity[axis]);
    }

    pub fn energy(&self) -> f64 {
        self.point.mass * (distance(self.velocity, [0.0; 3]).powi(2) + self.field.potential) / 2.0
    }
}
