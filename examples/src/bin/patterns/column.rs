//! A grid of tasks of adjustable length. Each needs the one before it in its column, and the outputs of up to two others.

use std::hint::black_box;

use charmeuse::prelude::*;
use serde::{Deserialize, Serialize};

use crate::{patterns, timed};

/// The iterations of the longest task, which is taken to be wholly efficient.
const LONGEST: usize = 1 << 15;
/// The iterations of one column in a run, unless that would take more steps than this.
const ITERATIONS_PER_RUN: usize = 1 << 23;
const MOST_TASKS: usize = 40_000;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Dependencies {
    /// The columns on either side.
    Stencil,
    /// The columns at a distance that doubles with each step, and starts again once it spans the graph.
    Butterfly,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Graph {
    pub dependencies: Dependencies,
    pub width: usize,
}

impl Graph {
    /// The columns with which one exchanges outputs after a step.
    fn partners(self, column: usize, step: usize) -> impl Iterator<Item = usize> {
        let distance = match self.dependencies {
            Dependencies::Stencil => 1,
            Dependencies::Butterfly => 1 << (step as u32 % self.width.ilog2().max(1)),
        };
        let right = Some(column + distance).filter(|&it| it < self.width);
        column.checked_sub(distance).into_iter().chain(right)
    }
}

/// A task's length on its PE, overhead included, at which half of that is its work. It is interpolated between two lengths of work.
pub async fn shortest_task(graph: Graph, per_pe: usize, is_quick: bool) -> f64 {
    let columns = patterns::ColumnProxy::create(graph.width, graph);
    let (mut peak, mut longer) = (0.0, (0.0, 1.0));
    for iterations in (0..=if is_quick { 2 } else { LONGEST.ilog2() }).rev().map(|it| 1 << it) {
        let tasks = (ITERATIONS_PER_RUN / iterations).min(MOST_TASKS);
        let steps = if is_quick { 6 } else { tasks / per_pe };
        let ((), time) = timed(|done| columns.run(steps, iterations, done)).await;
        let length = time / (steps * per_pe) as f64;
        peak = (iterations as f64 / length).max(peak);
        let efficiency = iterations as f64 / length / peak;
        if efficiency < 0.5 {
            return length + (longer.0 - length) * (0.5 - efficiency) / (longer.1 - efficiency);
        }
        longer = (length, efficiency);
    }
    longer.0
}

/// Arithmetic that keeps a core's floating-point units busy.
#[inline(never)]
fn compute(iterations: usize) {
    let mut values = black_box([1.5; 24]);
    for _ in 0..iterations {
        values = values.map(|it| it * 0.5 + 1.0);
    }
    black_box(values);
}

pub struct Column {
    graph: Graph,
    /// How many outputs of this step have yet to come, and the sum of their columns.
    pub lacks: usize,
    lacking_sum: usize,
}

impl patterns::ColumnEntries for Column {
    #[entry]
    fn new(_cx: &Cx<Self>, graph: Graph) -> Self {
        Column { graph, lacks: 0, lacking_sum: 0 }
    }
}

impl Column {
    pub fn work(&mut self, cx: &Cx<Self>, step: usize, iterations: usize) {
        assert_eq!(self.lacking_sum, 0);
        compute(iterations);
        let me = cx.index();
        for partner in self.graph.partners(me, step) {
            cx.collection().at(partner).input(step, &[step as i64, me as i64]);
            (self.lacks, self.lacking_sum) = (self.lacks + 1, self.lacking_sum + partner);
        }
    }

    pub fn take(&mut self, step: usize, values: &[i64]) {
        assert_eq!(values[0], step as i64);
        (self.lacks, self.lacking_sum) = (self.lacks - 1, self.lacking_sum - values[1] as usize);
    }

    pub fn finish(&self, cx: &Cx<Self>, done: Callback<()>) {
        cx.barrier(done);
    }
}
