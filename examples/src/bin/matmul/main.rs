//! C = A B by SUMMA, on `TILES` x `TILES` blocks of `EDGE` x `EDGE`: `matmul [TILES [EDGE]]`.
//!
//! In step k, the tiles of column k multicast their blocks of A along their rows, and the tiles of
//! row k their blocks of B along their columns. The blocks are `nocopy`, so within a process every
//! member of a section reads the sender's own memory. A reduction over each row collects C.

mod problem;

use std::mem::take;

use charmeuse::prelude::*;
use problem::Problem;

charmeuse::include_ci!("matmul");

struct Main;

impl matmul::MainEntries for Main {
    #[entry]
    fn new(cx: &Cx<Self>, args: Args) -> Result<Self, &'static str> {
        let problem = Problem::parse(&args)?;
        let Problem { tiles: across, edge } = problem;
        println!("{across} x {across} blocks of {edge} x {edge}");
        let tiles = matmul::TileProxy::create((across, across), problem);
        tiles.run(across);
        // The requests wait in the tiles until those reach their last `when`.
        for row in 0..across {
            let done = cx.proxy().callbacks().row_done().with_refnum(row);
            tiles.section((0..across).map(|column| (row, column))).collect(done);
        }
        cx.proxy().check(problem);
        Ok(Main)
    }
}

/// One block of each matrix, in row-major order.
struct Tile {
    problem: Problem,
    a: SendBuffer<f64>,
    b: SendBuffer<f64>,
    c: Vec<f64>,
}

impl matmul::TileEntries for Tile {
    #[entry]
    fn new(cx: &Cx<Self>, problem: Problem) -> Self {
        Tile {
            problem,
            a: problem.block(cx.index(), problem::a).into(),
            b: problem.block(cx.index(), problem::b).into(),
            c: vec![0.0; problem.edge * problem.edge],
        }
    }
}

impl Tile {
    fn multicast(&self, cx: &Cx<Self>, step: usize) {
        let ([row, column], across) = (cx.index(), 0..self.problem.tiles);
        if column == step {
            let own_row = cx.collection().section(across.clone().map(|column| (row, column)));
            own_row.block_of_a(step, &self.a);
        }
        if row == step {
            let own_column = cx.collection().section(across.map(|row| (row, column)));
            own_column.block_of_b(step, &self.b);
        }
    }

    fn add_product(&mut self, a: &[f64], b: &[f64]) {
        let edge = self.problem.edge;
        for (c_row, a_row) in self.c.chunks_mut(edge).zip(a.chunks(edge)) {
            for (a, b_row) in a_row.iter().zip(b.chunks(edge)) {
                for (c, b) in c_row.iter_mut().zip(b_row) {
                    *c += a * b;
                }
            }
        }
    }
}

fn main() -> std::process::ExitCode {
    charmeuse::run::<Main>()
}
