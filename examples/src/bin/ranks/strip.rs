//! One rank's rows of an n x n grid, and the operations of the solve on them.

use std::ops::Range;

use charmeuse::completion::wait_all;
use charmeuse::ranks::Communicator;
use charmeuse::{TransferError, reduce};

const HALO: u32 = 0;

pub struct Strip {
    pub world: Communicator,
    pub n: usize,
    pub rows: Range<usize>,
}

impl Strip {
    pub fn new(world: Communicator, n: usize) -> Self {
        let [start, end] = [world.rank(), world.rank() + 1].map(|rank| rank * n / world.size());
        Self { world, n, rows: start..end }
    }

    pub async fn dot(&self, left: &[f64], right: &[f64]) -> Result<f64, TransferError> {
        let own: f64 = left.iter().zip(right).map(|(a, b)| a * b).sum();
        self.world.allreduce(own, reduce::Sum).await
    }

    /// The five-point Laplacian of `values`, with zeros around the grid.
    pub async fn laplacian(&self, values: &[f64]) -> Result<Vec<f64>, TransferError> {
        let (n, above, below) = (self.n, self.world.rank().checked_sub(1), self.world.rank() + 1);
        let neighbours = [above, Some(below).filter(|&rank| rank < self.world.size())];
        let halos =
            neighbours.map(|rank| rank.map(|rank| self.world.irecv(vec![0.0; n], rank, HALO)));
        let mut sends = Vec::new();
        for (rank, edge) in neighbours.into_iter().zip([&values[..n], &values[values.len() - n..]])
        {
            sends.extend(rank.map(|rank| self.world.isend(edge, rank, HALO)).transpose()?);
        }
        let mut ghosts = [vec![0.0; n], vec![0.0; n]];
        for (ghost, halo) in ghosts.iter_mut().zip(halos) {
            if let Some(halo) = halo {
                *ghost = halo.await?.0.into();
            }
        }
        wait_all(sends).await;

        let padded = [&ghosts[0], values, &ghosts[1]].concat();
        let at = |cell: usize| {
            let left = if !cell.is_multiple_of(n) { padded[cell - 1] } else { 0.0 };
            let right = if cell % n < n - 1 { padded[cell + 1] } else { 0.0 };
            4.0 * padded[cell] - left - right - padded[cell - n] - padded[cell + n]
        };
        Ok((n..n + values.len()).map(at).collect())
    }
}
