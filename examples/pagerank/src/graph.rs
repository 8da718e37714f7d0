//! [`Graph`]: the library's input.

use std::sync::Arc;

/// A directed graph. Its clones share its edges.
#[derive(Clone, Debug)]
pub struct Graph(Arc<[Vec<u32>]>);

impl Graph {
    /// A graph of `vertices` vertices, with an edge from the first of each pair to the second.
    ///
    /// # Panics
    ///
    /// If an edge names a vertex that the graph does not have.
    pub fn new(vertices: u32, edges: impl IntoIterator<Item = (u32, u32)>) -> Self {
        let mut rows = vec![Vec::new(); vertices as usize];
        for (from, to) in edges {
            assert!(
                from.max(to) < vertices,
                "the edge from {from} to {to} leaves a graph of {vertices} vertices"
            );
            rows[from as usize].push(to);
        }
        Self(rows.into())
    }

    /// A graph in which a few vertices have most of the links, and every fifth links to none.
    pub fn example(vertices: u32) -> Self {
        let links = |from: u32| {
            (1..=from % 5)
                .map(move |it| (from, from.wrapping_mul(2_654_435_761) % vertices / it.pow(3)))
        };
        Self::new(vertices, (0..vertices).flat_map(links))
    }

    /// How many vertices it has.
    pub fn vertices(&self) -> usize {
        self.0.len()
    }

    /// The targets of each vertex.
    pub(crate) fn rows(&self) -> impl Iterator<Item = &Vec<u32>> {
        self.0.iter()
    }
}
