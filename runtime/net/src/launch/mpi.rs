//! The communicators of the crate `mpi` as [`Bootstrap`]s.

use mpi::topology::{CartesianCommunicator, SimpleCommunicator};
use mpi::traits::{Communicator, CommunicatorCollectives};

use super::bootstrap::Bootstrap;

macro_rules! communicators {
    ($($communicator:ty),*) => {$(
        impl Bootstrap for $communicator {
            fn rank(&self) -> usize {
                Communicator::rank(self) as usize
            }

            fn size(&self) -> usize {
                Communicator::size(self) as usize
            }

            fn all_gather(&mut self, mine: &[u8], all: &mut [u8]) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
                self.all_gather_into(mine, all);
                Ok(())
            }
        }
    )*};
}
communicators!(SimpleCommunicator, CartesianCommunicator);
