//! PageRank on all cores, behind a plain function.

mod graph;
mod part;

use charmeuse::Job;
use charmeuse::prelude::*;
pub use graph::Graph;
use part::{Part, PartProxy};

/// The chance that a reader follows a link, and does not jump to any page.
const DAMPING: f64 = 0.85;
/// The iteration stops when the ranks change by less than this in all.
const TOLERANCE: f64 = 1e-10;
const PARTS_PER_PE: usize = 4;

/// The rank of each vertex. They add up to 1.
///
/// # Panics
///
/// If no threads can be started.
pub fn pagerank(graph: &Graph) -> Vec<f64> {
    let graph = graph.clone();
    let ranks = Job::new().call::<Part, _>(async move |cx| {
        let (vertices, count) = (graph.vertices(), PARTS_PER_PE * cx.pe_count());
        let (parts, each) = (PartProxy::create_empty(count), vertices.div_ceil(count).max(1));
        let mut rows = graph.rows();
        for index in 0..count {
            parts.at(index).insert(
                Vec::from_iter(rows.by_ref().take(each).cloned()),
                vertices,
                each,
            );
        }
        parts.done_inserting();

        let (done, ranks) = Callback::future();
        parts.iterate(count, done);
        ranks.await
    });
    ranks.unwrap_or_else(|error| panic!("{error}"))
}

/// The same iteration on one thread, to compare with.
pub fn serial_pagerank(graph: &Graph) -> Vec<f64> {
    let vertices = graph.vertices() as f64;
    let mut ranks = vec![1.0 / vertices; graph.vertices()];
    loop {
        let (mut next, mut dangling) = (vec![0.0; ranks.len()], 0.0);
        for (targets, rank) in graph.rows().zip(&ranks) {
            dangling += if targets.is_empty() { *rank } else { 0.0 };
            targets.iter().for_each(|&to| next[to as usize] += rank / targets.len() as f64);
        }
        next.iter_mut()
            .for_each(|it| *it = (1.0 - DAMPING + DAMPING * dangling) / vertices + DAMPING * *it);
        let change: f64 = ranks.iter().zip(&next).map(|(old, new)| (old - new).abs()).sum();
        ranks = next;
        if change < TOLERANCE {
            return ranks;
        }
    }
}
