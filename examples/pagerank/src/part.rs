//! [`Part`]: a run of vertices, which passes their ranks along their edges.

use charmeuse::prelude::*;

use crate::{DAMPING, TOLERANCE};

pub(crate) struct Part {
    /// The targets of each of its vertices.
    rows: Vec<Vec<u32>>,
    ranks: Vec<f64>,
    /// The vertices of the whole graph, and of each part but the last ones.
    vertices: usize,
    each: usize,
}

#[chare(array)]
impl Part {
    #[entry]
    fn new(_cx: &Cx<Self>, rows: Vec<Vec<u32>>, vertices: usize, each: usize) -> Self {
        Self { ranks: vec![1.0 / vertices as f64; rows.len()], rows, vertices, each }
    }

    /// What another part's vertices pass to this one's in a step, each with its place in this part.
    #[entry(trigger)]
    fn inflow(step: u32, shares: Vec<(u32, f64)>);

    /// The sums over all parts of the last step's change, and of the rank of the vertices that link to none.
    #[entry(trigger)]
    fn totals(change: f64, dangling: f64);

    #[entry]
    async fn iterate(cx: &AsyncCx<Self>, parts: usize, done: Callback<Vec<f64>>) {
        let (all, mut change) = (cx.collection(), f64::INFINITY);
        for step in 0.. {
            cx.contribute(
                (change, cx.with(|part| part.dangling())),
                reduce::Sum,
                all.callbacks().totals(),
            );
            let (total_change, dangling) = cx.when().totals().await;
            if total_change < TOLERANCE {
                break;
            }
            for (to, shares) in cx.with(|part| part.outflow(parts)).into_iter().enumerate() {
                all.at(to).inflow(step, shares);
            }
            let mut next = cx.with(|part| {
                vec![(1.0 - DAMPING + DAMPING * dangling) / part.vertices as f64; part.ranks.len()]
            });
            for _ in 0..parts {
                let (_, shares) = cx.when().inflow().with_refnum(step).await;
                shares
                    .into_iter()
                    .for_each(|(vertex, share)| next[vertex as usize] += DAMPING * share);
            }
            change = cx.with(|part| part.advance(next));
        }
        cx.contribute(cx.with(|part| std::mem::take(&mut part.ranks)), reduce::Concat, done);
    }

    fn dangling(&self) -> f64 {
        self.rows
            .iter()
            .zip(&self.ranks)
            .filter(|(targets, _)| targets.is_empty())
            .map(|(_, rank)| rank)
            .sum()
    }

    /// What this part passes to each of the `parts`.
    fn outflow(&self, parts: usize) -> Vec<Vec<(u32, f64)>> {
        let mut shares = vec![Vec::new(); parts];
        for (targets, rank) in self.rows.iter().zip(&self.ranks) {
            for &to in targets {
                shares[to as usize / self.each]
                    .push((to % self.each as u32, rank / targets.len() as f64));
            }
        }
        shares
    }

    /// Takes the next ranks, and returns how much they differ.
    fn advance(&mut self, next: Vec<f64>) -> f64 {
        let old = std::mem::replace(&mut self.ranks, next);
        old.iter().zip(&self.ranks).map(|(old, new)| (old - new).abs()).sum()
    }
}
