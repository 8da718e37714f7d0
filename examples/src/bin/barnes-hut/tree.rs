//! The binary tree over one piece's bodies, and the walk that sums its gravity.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::bodies::{Body, Point, Vector, distance};

/// A node counts as one point if its width is less than this times its distance.
pub const OPENING_ANGLE: f64 = 0.7;
const BODIES_PER_LEAF: usize = 16;

/// Names a node by its piece, and by that piece's bodies which are under it.
pub type NodeId = (usize, Range<usize>);

#[derive(Clone, Serialize, Deserialize)]
pub struct Node {
    pub id: NodeId,
    /// The centre of mass, and the distance from it to the farthest body.
    pub centre: Point,
    radius: f64,
    content: Content,
}

#[derive(Clone, Serialize, Deserialize)]
enum Content {
    Bodies(Vec<Point>),
    Halves(Box<[Node; 2]>),
    /// This is a copy, and the node's piece has the rest.
    CutOff,
}

/// The bodies of a leaf, which walk the trees together.
#[derive(Clone)]
pub struct Bucket {
    bodies: Range<usize>,
    centre: Vector,
    radius: f64,
}

impl Node {
    /// The tree over some of a piece's `all` bodies, which are in the order of their keys.
    pub fn new((piece, range): NodeId, all: &[Body]) -> Self {
        let bodies = &all[range.clone()];
        let mass = bodies.iter().map(|it| it.point.mass).sum();
        let place = [0, 1, 2]
            .map(|axis| bodies.iter().map(|it| it.point.mass / mass * it.point.place[axis]).sum());
        let radius = bodies.iter().map(|it| distance(it.point.place, place)).fold(0.0, f64::max);
        let (first, last) = (bodies[0].key(), bodies[bodies.len() - 1].key());
        let content =
            match (first ^ last).checked_ilog2().filter(|_| bodies.len() > BODIES_PER_LEAF) {
                Some(bit) => {
                    let middle =
                        range.start + bodies.partition_point(|it| it.key() >> bit & 1 == 0);
                    Content::Halves(
                        [range.start..middle, middle..range.end]
                            .map(|it| Self::new((piece, it), all))
                            .into(),
                    )
                }
                None => Content::Bodies(bodies.iter().map(|it| it.point).collect()),
            };
        Self { id: (piece, range), centre: Point { place, mass }, radius, content }
    }

    /// A copy of the node that has these `bodies`, with so many `levels` of what is in it.
    pub fn copy(&self, bodies: &Range<usize>, levels: usize) -> Self {
        let content = match &self.content {
            Content::Halves(halves) if *bodies != self.id.1 => {
                return halves[usize::from(bodies.start >= halves[0].id.1.end)]
                    .copy(bodies, levels);
            }
            _ if levels == 0 => Content::CutOff,
            Content::Halves(halves) => {
                Content::Halves(halves.each_ref().map(|it| it.copy(&it.id.1, levels - 1)).into())
            }
            other => other.clone(),
        };
        Self { id: self.id.clone(), content, ..*self }
    }

    pub fn buckets(&self) -> Vec<Bucket> {
        match &self.content {
            Content::Halves(halves) => halves.iter().flat_map(Self::buckets).collect(),
            _ => vec![Bucket {
                bodies: self.id.1.clone(),
                centre: self.centre.place,
                radius: self.radius,
            }],
        }
    }

    /// Adds this node's pull to the `bodies` of some `buckets`. A node that is cut off goes into `deferred`, with the
    /// buckets that are too near to do without its content.
    pub fn pull(
        &self,
        buckets: &[Bucket],
        bodies: &mut [Body],
        deferred: &mut Vec<(NodeId, Vec<Bucket>)>,
    ) {
        let mut near = Vec::new();
        for bucket in buckets {
            let is_far = 2.0 * self.radius
                < OPENING_ANGLE * (distance(bucket.centre, self.centre.place) - bucket.radius);
            let sources = match &self.content {
                _ if is_far => std::slice::from_ref(&self.centre),
                Content::Bodies(points) => points,
                _ => {
                    near.push(bucket.clone());
                    continue;
                }
            };
            for Body { point, field, .. } in &mut bodies[bucket.bodies.clone()] {
                sources.iter().for_each(|&source| field.add(point.place, source));
            }
        }
        match &self.content {
            _ if near.is_empty() => {}
            Content::Halves(halves) => {
                halves.iter().for_each(|half| half.pull(&near, bodies, deferred))
            }
            _ => deferred.push((self.id.clone(), near)),
        }
    }
}
