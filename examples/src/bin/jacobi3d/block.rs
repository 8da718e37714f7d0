//! One block: what its SDAG loop does in each step.

use charmeuse::RegionError;
use charmeuse::prelude::*;
use charmeuse_examples::show_progress;
use serde::{Deserialize, Serialize};

use crate::face::Face;
use crate::jacobi3d;
use crate::problem::{Problem, initial, points, widen};

type Result<T = ()> = std::result::Result<T, RegionError>;

/// Between two steps no part of either grid is posted or being sent.
#[derive(Serialize, Deserialize)]
pub struct Block {
    /// The array's length on each axis.
    blocks: usize,
    /// The block's own cells. The grids have a layer of ghost cells around those.
    size: [usize; 3],
    old: Region<f64>,
    new: Region<f64>,
}

impl Migratable for Block {}

impl jacobi3d::BlockEntries for Block {
    #[entry]
    fn new(cx: &Cx<Self>, problem: Problem) -> Result<Self> {
        let extent = problem.extent(cx.index());
        let size = extent.each_ref().map(|cells| cells.len());
        let cells: Vec<_> = points(extent.map(widen)).map(initial).collect();
        let (mut old, mut new) = (Region::from(cells.clone()), Region::from(cells));
        for grid in [&mut old, &mut new] {
            grid.reshape(size.map(|cells| cells + 2))?;
        }
        Ok(Block { blocks: problem.blocks, size, old, new })
    }

    // A neighbour can be a step ahead, and messages have no order, so the tag names the step.
    #[entry(post)]
    fn halo(&mut self, _cx: &Cx<Self>, post: &mut Post, step: usize, face: Face) {
        post.match_buffer(0, (step, face.number()));
    }
}

impl Block {
    pub fn neighbours(&self, cx: &Cx<Self>) -> impl Iterator<Item = (Face, [usize; 3])> + use<> {
        let (me, blocks) = (cx.index(), self.blocks);
        Face::all().filter_map(move |face| Some((face, face.beyond(me, blocks)?)))
    }

    pub fn pause(&self, cx: &Cx<Self>) {
        cx.barrier(jacobi3d::MAIN_PROXY.get().callbacks().paused());
    }

    pub fn exchange(&mut self, cx: &Cx<Self>, step: usize) -> Result {
        let sent = cx.proxy().callbacks().halo_sent();
        for (face, neighbour) in self.neighbours(cx) {
            cx.post_buffer(self.old.lend(face.ghosts(self.size))?, (step, face.number()));
            let surface = self.old.share(face.surface(self.size))?;
            cx.collection().at(neighbour).halo(step, face.opposite(), surface.when_sent(sent));
        }
        Ok(())
    }

    pub fn relax(&mut self, cx: &Cx<Self>, step: usize, steps: usize) -> Result {
        if cx.index() == [0; 3] {
            show_progress("step", step + 1, steps);
        }
        let (old, new) = (self.old.as_slice()?, self.new.as_mut_slice()?);
        let [nx, ny, nz] = self.size;
        let (plane, row) = ((ny + 2) * (nz + 2), nz + 2);
        for start in (1..=nx).flat_map(|x| (1..=ny).map(move |y| x * plane + y * row + 1)) {
            for at in start..start + nz {
                let along = |stride| old[at - stride] + old[at + stride];
                new[at] = (along(plane) + along(row) + along(1) + old[at]) / 7.0;
            }
        }
        std::mem::swap(&mut self.old, &mut self.new);
        Ok(())
    }

    pub fn report(&mut self, cx: &Cx<Self>) -> Result {
        let ([nx, ny, nz], main) = (self.size, jacobi3d::MAIN_PROXY.get());
        let cells = self.old.share((1..=nx, 1..=ny, 1..=nz))?;
        let sum: f64 = cells.iter().sum();
        // A plain `Sum` adds in the order of arrival, which changes the last bits from run to run.
        cx.contribute(sum, reduce::Ordered(reduce::Sum), main.callbacks().finished());
        main.result(cx.index(), cells);
        Ok(())
    }
}
