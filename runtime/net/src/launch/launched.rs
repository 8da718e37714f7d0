//! [`Launched`]: the processes of `mpirun` or `srun` as a [`Bootstrap`], for a program that has no MPI.

use std::fmt;
use std::time::Duration;

use serde_bytes::ByteBuf;

use super::bootstrap::Bootstrap;
use super::detect::protocol;
use super::process_tree::ProcessTree;
use crate::error::Result;

/// How long a launcher's processes wait for each other, which lets a large job load from a shared file system.
pub const START_TIMEOUT: Duration = Duration::from_secs(600);

/// The copies of this program that `mpirun`, `mpiexec` or `srun` has started, or this process alone
/// if there is no launcher. It is the [`Bootstrap`] to give `Job::join` in a program that does not
/// use MPI.
///
/// A launcher accepts only one connection from each process. So make one `Launched` and keep it,
/// and do not make one in a program that initialises MPI.
///
/// ```
/// # use charmeuse_net::launch::{Bootstrap, Launched};
/// // No launcher has started this program, so it is a group of one.
/// let ranks = Launched::connect()?;
/// assert_eq!((ranks.rank(), ranks.size()), (0, 1));
/// # Ok::<(), charmeuse_net::Error>(())
/// ```
pub struct Launched(ProcessTree);

impl Launched {
    /// Waits for the other copies, for ten minutes at most.
    ///
    /// # Errors
    ///
    /// If the launcher or one of the copies cannot be reached.
    pub fn connect() -> Result<Self> {
        // If joining fails, the drop keeps the launcher from ending this process before it has reported that.
        let mut launched = Self(ProcessTree::default());
        protocol()?.map_or(Ok(()), |protocol| launched.0.join(protocol, START_TIMEOUT))?;
        Ok(launched)
    }
}

impl Bootstrap for Launched {
    fn rank(&self) -> usize {
        self.0.me().0 as usize
    }

    fn size(&self) -> usize {
        self.0.processes() as usize
    }

    fn all_gather(
        &mut self,
        mine: &[u8],
        all: &mut [u8],
    ) -> std::result::Result<(), Box<dyn std::error::Error + Send + Sync>> {
        let gathered = self.0.all_gather(&ByteBuf::from(mine))?;
        if all.len() != mine.len() * gathered.len()
            || gathered.iter().any(|it| it.len() != mine.len())
        {
            return Err("the processes have given different lengths".into());
        }
        all.iter_mut().zip(gathered.into_iter().flatten()).for_each(|(to, byte)| *to = byte);
        Ok(())
    }
}

/// Tells the launcher that this process is about to end as it should.
impl Drop for Launched {
    fn drop(&mut self) {
        _ = self.0.finish(None);
    }
}

impl fmt::Debug for Launched {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Launched").field("rank", &self.rank()).field("size", &self.size()).finish()
    }
}
