//! One tile: two grids with ghost cells, which take turns as the old and the new.

use std::ops::Range;

use charmeuse::RegionError;
use charmeuse::prelude::*;
use charmeuse_examples::show_progress;
use serde::{Deserialize, Serialize};

use crate::jacobi;
use crate::problem::{Problem, initial, relax};

type Result<T = ()> = std::result::Result<T, RegionError>;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Side {
    Top,
    Bottom,
    Left,
    Right,
}

impl Side {
    fn opposite(self) -> Self {
        match self {
            Self::Top => Self::Bottom,
            Self::Bottom => Self::Top,
            Self::Left => Self::Right,
            Self::Right => Self::Left,
        }
    }
}

/// How far in from a side a line of cells is.
#[derive(Clone, Copy)]
enum Depth {
    Ghost,
    Edge,
}

pub struct Tile {
    /// Step `s` reads `grids[s % 2]` and writes the other.
    grids: [Region<f64>; 2],
    rows: usize,
    columns: usize,
    neighbours: Vec<(Side, jacobi::TileProxy<charmeuse::One>)>,
    step: i32,
    steps: i32,
    /// Halos that have landed in each grid. A neighbour can be one step ahead.
    landed: [usize; 2],
    edges_out: usize,
}

fn parity(step: i32) -> usize {
    step as usize % 2
}

impl jacobi::TileEntries for Tile {
    #[entry]
    fn new(cx: &Cx<Self>, problem: Problem) -> Result<Self> {
        let [rows, columns] = problem.extent(cx.index());
        let shape = [rows.len() + 2, columns.len() + 2];
        let mut grids = [Region::zeroed(shape), Region::zeroed(shape)];
        for grid in &mut grids {
            for (at, cell) in grid.as_mut_slice()?.iter_mut().enumerate() {
                *cell = initial(rows.start - 1 + at / shape[1], columns.start - 1 + at % shape[1]);
            }
        }

        let (me, across) = (cx.index(), problem.tiles);
        let neighbours = [
            (me >= across).then(|| (Side::Top, me - across)),
            (me + across < across * across).then(|| (Side::Bottom, me + across)),
            (me % across > 0).then(|| (Side::Left, me - 1)),
            (me % across < across - 1).then(|| (Side::Right, me + 1)),
        ];
        let proxy = |(side, index)| (side, cx.collection().at(index));
        let mut tile = Tile {
            grids,
            rows: rows.len(),
            columns: columns.len(),
            neighbours: neighbours.into_iter().flatten().map(proxy).collect(),
            step: 0,
            steps: problem.steps,
            landed: [0; 2],
            edges_out: 0,
        };
        tile.post_ghosts(cx, 0)?;
        tile.begin_step(cx)?;
        tile.advance(cx)?;
        Ok(tile)
    }

    // Messages have no promised order, so the tag names the step as well as the side.
    #[entry(tag(cells = (step, side as u8)))]
    fn halo(&mut self, cx: &Cx<Self>, cells: Buffer<f64>, step: i32, side: Side) -> Result {
        // The values are in the ghost cells already. Dropping the buffer hands those back.
        drop(cells);
        self.landed[parity(step)] += 1;
        self.advance(cx)
    }

    #[entry]
    fn edge_sent(&mut self, cx: &Cx<Self>, edge: SendBuffer<f64>) -> Result {
        drop(edge);
        self.edges_out -= 1;
        self.advance(cx)
    }

    #[entry]
    fn report(&mut self, cx: &Cx<Self>) -> Result {
        let cells = self.grids[parity(self.step)].share((1..=self.rows, 1..=self.columns))?;
        jacobi::MAIN_PROXY.get().verify(cx.index(), cells);
        Ok(())
    }
}

impl Tile {
    fn line(&self, side: Side, depth: Depth) -> (Range<usize>, Range<usize>) {
        let (rows, columns, depth) = (1..self.rows + 1, 1..self.columns + 1, depth as usize);
        let just = |at| at..at + 1;
        match side {
            Side::Top => (just(depth), columns),
            Side::Bottom => (just(rows.end - depth), columns),
            Side::Left => (rows, just(depth)),
            Side::Right => (rows, just(columns.end - depth)),
        }
    }

    fn post_ghosts(&mut self, cx: &Cx<Self>, step: i32) -> Result {
        for &(side, _) in &self.neighbours {
            let line = self.line(side, Depth::Ghost);
            cx.post_buffer(self.grids[parity(step)].lend(line)?, (step, side as u8));
        }
        Ok(())
    }

    fn begin_step(&mut self, cx: &Cx<Self>) -> Result {
        // The next step's ghosts wait in the grid whose interior this step writes.
        if self.step + 1 < self.steps {
            self.post_ghosts(cx, self.step + 1)?;
        }
        let when_sent = cx.proxy().callbacks().edge_sent();
        for &(side, neighbour) in &self.neighbours {
            let line = self.line(side, Depth::Edge);
            let edge = self.grids[parity(self.step)].share(line)?;
            neighbour.halo(edge.when_sent(when_sent), self.step, side.opposite());
        }
        self.edges_out = self.neighbours.len();
        Ok(())
    }

    /// Takes every step whose halos are in and whose edges are back.
    fn advance(&mut self, cx: &Cx<Self>) -> Result {
        while self.edges_out == 0 && self.landed[parity(self.step)] == self.neighbours.len() {
            self.landed[parity(self.step)] = 0;
            self.relax()?;
            self.step += 1;
            if cx.index() == 0 {
                show_progress("step", self.step as usize, self.steps as usize);
            }
            if self.step == self.steps {
                let finished = jacobi::MAIN_PROXY.get().callbacks().finished();
                cx.contribute(self.last_change()?, reduce::Max, finished);
                break;
            }
            self.begin_step(cx)?;
        }
        Ok(())
    }

    fn relax(&mut self) -> Result {
        let [even, odd] = &mut self.grids;
        let (old, new) = if parity(self.step) == 0 { (even, odd) } else { (odd, even) };
        let (old, width, inner) = (old.as_slice()?, self.columns + 2, 1..self.columns + 1);
        let old_row = |row: usize| &old[row * width..][..width];
        for row in 1..=self.rows {
            let (above, below) =
                (&old_row(row - 1)[inner.clone()], &old_row(row + 1)[inner.clone()]);
            relax(above, old_row(row), below, new.get_mut((row, inner.clone()))?);
        }
        Ok(())
    }

    fn last_change(&self) -> Result<f64> {
        let mut largest = 0.0;
        for row in 1..=self.rows {
            let [even, odd] = self.grids.each_ref().map(|grid| grid.get((row, 1..=self.columns)));
            largest = even?.iter().zip(odd?).map(|(a, b)| (a - b).abs()).fold(largest, f64::max);
        }
        Ok(largest)
    }
}
