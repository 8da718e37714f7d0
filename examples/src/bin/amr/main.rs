//! A puff of smoke in a steady wind, on a mesh that refines around it: `amr [CELLS [ROUNDS]]`.
//!
//! Each block has CELLS by CELLS cells, and is an element of a sparse array. A round is some steps of the upwind scheme,
//! after which blocks split or merge, and the balancer has its turn. Run it with `+balancer curve`.
//!
//! The wind blows towards greater x and y, so a block needs only the two halos that it comes from. Each is posted in
//! halves, since two finer blocks may fill it. What leaves one block enters another, so the mass is conserved.

mod mesh;

use std::collections::BTreeMap;
use std::process::ExitCode;

use charmeuse::WallTime;
use charmeuse::prelude::*;
use charmeuse_examples::numbers;
use serde::{Deserialize, Serialize};

use self::mesh::{COARSEST, FINEST, Key, Leaves, QUADRANTS, Wish};

const WIND: [f64; 2] = [1.0, 0.5];
const START: [f64; 2] = [0.3, 0.3];
/// A block refines if its density varies by more than the first, and coarsens if by less than the second.
const REFINE_ABOVE: f64 = 0.02;
const COARSEN_BELOW: f64 = 0.005;

/// What some blocks have in all.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Totals {
    mass: f64,
    moment: [f64; 2],
}

impl std::ops::Add for Totals {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            mass: self.mass + other.mass,
            moment: [0, 1].map(|axis| self.moment[axis] + other.moment[axis]),
        }
    }
}

impl reduce::Summable for Totals {}

/// The time that a step covers, in which the wind crosses part of the finest cell.
fn time_step(side: usize) -> f64 {
    0.5_f64.powi(FINEST.into()) / side as f64 / 2.0
}

/// The indices of a square's cells, in the order that they are stored.
fn square(side: usize) -> impl Iterator<Item = [usize; 2]> {
    (0..side).flat_map(move |x| (0..side).map(move |y| [x, y]))
}

#[derive(Serialize, Deserialize)]
struct Block {
    key: Key,
    side: usize,
    cells: Vec<f64>,
}

impl Migratable for Block {
    fn coordinates(&self) -> Option<[f64; 3]> {
        let [x, y] = self.centre_of([self.side / 2; 2]);
        Some([x, y, 0.0])
    }
}

#[chare(array(Key))]
impl Block {
    #[entry]
    fn new(cx: &Cx<Self>, cells: Vec<f64>) -> Self {
        Self { key: cx.index(), side: cells.len().isqrt(), cells }
    }

    fn at(&self, [x, y]: [usize; 2]) -> f64 {
        self.cells[x * self.side + y]
    }

    fn centre_of(&self, cell: [usize; 2]) -> [f64; 2] {
        [0, 1].map(|axis| {
            (self.key.place[axis] as f64 + (cell[axis] as f64 + 0.5) / self.side as f64)
                * self.key.width()
        })
    }

    #[entry]
    fn fill(&mut self, _cx: &Cx<Self>) {
        let density =
            |[x, y]: [f64; 2]| (-((x - START[0]).powi(2) + (y - START[1]).powi(2)) / 0.004).exp();
        self.cells = square(self.side).map(|cell| density(self.centre_of(cell))).collect();
    }

    #[entry(trigger, tag(cells = (step, axis, half)))]
    fn halo(step: usize, axis: usize, half: usize, cells: Buffer<f64>);

    /// Sends this block's last cells along `axis` to the blocks beyond them, at the resolution of those.
    fn send_edge(&self, cx: &Cx<Self>, leaves: &Leaves, step: usize, axis: usize) {
        let (next, across, last, length) =
            (self.key.shifted(axis, 1), 1 - axis, self.side - 1, self.side / 2);
        let edge = |at| self.at(if axis == 0 { [last, at] } else { [at, last] });
        let send = |to: Key, half, cell: &dyn Fn(usize) -> f64| {
            cx.collection().at(to).halo(step, axis, half, Vec::from_iter((0..length).map(cell)));
        };
        if leaves.contains(&next) {
            (0..2).for_each(|half| send(next, half, &|at| edge(half * length + at)));
        } else if leaves.contains(&next.parent()) {
            send(next.parent(), next.quadrant()[across], &|at| {
                edge(2 * at).midpoint(edge(2 * at + 1))
            });
        } else {
            for (quadrant, half) in
                QUADRANTS.into_iter().filter(|it| it[axis] == 0).flat_map(|it| [(it, 0), (it, 1)])
            {
                send(next.child(quadrant), half, &|at| {
                    edge(quadrant[across] * length + (half * length + at) / 2)
                });
            }
        }
    }

    fn update(&mut self, [mut before, beside]: [Vec<f64>; 2]) {
        let [a, b] =
            WIND.map(|speed| speed * time_step(self.side) * self.side as f64 / self.key.width());
        for (row, mut left) in self.cells.chunks_mut(self.side).zip(beside) {
            for (cell, above) in row.iter_mut().zip(&mut before) {
                let old = *cell;
                *cell += a * (*above - old) + b * (left - old);
                (*above, left) = (old, old);
            }
        }
    }

    #[entry]
    async fn advance(cx: &AsyncCx<Self>, leaves: Leaves, steps: usize, done: Callback<()>) {
        let length = cx.with(|this| this.side / 2);
        let mut buffers = Vec::from_iter((0..4).map(|_| Buffer::<f64>::zeroed(length)));
        for step in 0..steps {
            for (buffer, [axis, half]) in buffers.drain(..).zip(square(2)) {
                cx.post_buffer(buffer, (step, axis, half));
            }
            cx.with(|this| (0..2).for_each(|axis| this.send_edge(cx, &leaves, step, axis)));
            let mut halos = [(); 2].map(|()| vec![0.0; 2 * length]);
            while buffers.len() < 4 {
                let (_, axis, half, cells) = cx.when().halo().with_refnum(step).await;
                halos[axis][half * length..][..length].copy_from_slice(&cells);
                buffers.push(cells);
            }
            cx.with(|this| this.update(halos));
        }
        cx.barrier(done);
    }

    #[entry]
    fn wish(&self, cx: &Cx<Self>, wishes: Callback<Vec<(Key, Wish)>>) {
        let (least, most) =
            self.cells.iter().fold((f64::MAX, f64::MIN), |(a, b), &it| (a.min(it), b.max(it)));
        let wish = match most - least {
            REFINE_ABOVE.. => Wish::Refine,
            COARSEN_BELOW.. => Wish::Stay,
            _ => Wish::Coarsen,
        };
        cx.contribute((self.key, wish), reduce::Set, wishes);
    }

    /// Hands this block's cells to its children or its parent, unless it is still among the `leaves`.
    #[entry]
    fn adapt(&self, cx: &Cx<Self>, leaves: Leaves) {
        let (key, side, blocks) = (self.key, self.side, cx.collection());
        if leaves.contains(&key) {
            return;
        } else if leaves.contains(&key.parent()) {
            if key.quadrant() == [0, 0] {
                blocks.at(key.parent()).insert_on(cx.pe(), vec![0.0; side * side]);
            }
            let mean = |[x, y]: [usize; 2]| {
                QUADRANTS.iter().map(|[i, j]| self.at([2 * x + i, 2 * y + j]) / 4.0).sum::<f64>()
            };
            blocks
                .at(key.parent())
                .merge(key.quadrant(), Vec::from_iter(square(side / 2).map(mean)));
        } else {
            for [i, j] in QUADRANTS {
                let cells =
                    square(side).map(|[x, y]| self.at([(i * side + x) / 2, (j * side + y) / 2]));
                blocks.at(key.child([i, j])).insert_on(cx.pe(), Vec::from_iter(cells));
            }
        }
        cx.destroy();
    }

    #[entry]
    fn merge(&mut self, _cx: &Cx<Self>, [i, j]: [usize; 2], cells: Vec<f64>) {
        let (side, half) = (self.side, self.side / 2);
        square(half)
            .zip(cells)
            .for_each(|([x, y], it)| self.cells[(i * half + x) * side + j * half + y] = it);
    }

    #[entry]
    fn weigh(&self, cx: &Cx<Self>, totals: Callback<Totals>) {
        let of_cell = |cell| {
            let mass = self.at(cell) * (self.key.width() / self.side as f64).powi(2);
            Totals { mass, moment: self.centre_of(cell).map(|it| it * mass) }
        };
        let own = square(self.side).map(of_cell).reduce(|a, b| a + b).expect("a block has cells");
        cx.contribute(own, reduce::Ordered(reduce::Sum), totals);
    }
}

/// Has the blocks split and merge as they wish, and returns the new ones.
async fn adapt(cx: &AsyncCx<Main>, blocks: BlockProxy) -> Leaves {
    let leaves =
        mesh::adapt(&BTreeMap::from_iter(Callback::ask(|wishes| blocks.wish(wishes)).await));
    blocks.adapt(leaves.clone());
    cx.quiescence().await;
    leaves
}

struct Main;

#[chare(main, uses(Block))]
impl Main {
    #[entry]
    fn new(cx: &Cx<Self>, args: Args) -> Result<Self, &'static str> {
        match numbers(&args, [128, 40]) {
            Some([side @ 4..=1024, rounds @ 1..=48]) if side % 2 == 0 => {
                cx.proxy().run(side, rounds)
            }
            _ => {
                return Err(
                    "usage: amr [CELLS [ROUNDS]], with an even number of cells from 4 to 1,024, and 1 to 48 rounds",
                );
            }
        }
        Ok(Self)
    }

    #[entry]
    async fn run(cx: &AsyncCx<Self>, side: usize, rounds: usize) -> Result<(), &'static str> {
        let blocks = BlockProxy::create_empty(ArrayOptions::sparse());
        let mut leaves =
            Leaves::from_iter(square(1 << COARSEST).map(|place| Key { level: COARSEST, place }));
        leaves.iter().for_each(|&key| blocks.at(key).insert(vec![0.0; side * side]));
        blocks.done_inserting();
        for _ in COARSEST..FINEST {
            blocks.fill();
            leaves = adapt(cx, blocks).await;
        }
        blocks.fill();
        let (first, began) = (Callback::ask(|totals| blocks.weigh(totals)).await, WallTime::now());
        let (steps, mut split, mut merged) = (side / 2, 0, 0);
        for _ in 0..rounds {
            Callback::ask(|done| blocks.advance(leaves.clone(), steps, done)).await;
            Callback::ask(|done| cx.balance_now(done)).await;
            let old = std::mem::replace(&mut leaves, adapt(cx, blocks).await);
            split += old.iter().filter(|it| leaves.contains(&it.child([0, 0]))).count();
            merged += leaves.iter().filter(|it| old.contains(&it.child([0, 0]))).count();
        }
        println!("{rounds} rounds in {:.3} s", began.elapsed().as_secs_f64());

        let (last, time) = (
            Callback::ask(|totals| blocks.weigh(totals)).await,
            (rounds * steps) as f64 * time_step(side),
        );
        let change = (last.mass / first.mass - 1.0).abs();
        let [x, y] =
            [0, 1].map(|axis| last.moment[axis] / last.mass - START[axis] - WIND[axis] * time);
        println!("{} blocks, after {split} splits and {merged} merges", leaves.len());
        println!(
            "the mass has changed by {change:.1e}, and its centre is {:.1e} from the wind's",
            x.hypot(y)
        );
        if !(change < 1e-12 && x.hypot(y) < time_step(side)) {
            return Err("that is too much");
        }
        println!("mass is conserved");
        cx.exit(0);
        Ok(())
    }
}

fn main() -> ExitCode {
    charmeuse::run::<Main>()
}
