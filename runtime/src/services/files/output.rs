//! [`Output`]: a file that is being written, and what its creator knows of it.
//!
//! ```text
//! any PE --Fragment--> aggregators --StripesWritten--> creator, which gives the file its name
//! any PE --CloseRequest-----------------------> creator
//! ```

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::marker::PhantomData;
use std::path::{Path, PathBuf};

use charmeuse_net::launch::Ending;
use serde::{Deserialize, Serialize};

use super::aggregator::{Destination, Fragment, OutputId, StripesWritten};
use super::disk::Disk;
use super::error::FileError;
use super::format::{Element, Format, byte_count};
use super::stripes::{Aggregators, Bytes, Extent, StripeSlice};
use crate::chare::waiting::callback::Callback;
use crate::integer::next_serial;
use crate::matching::WithBody;
use crate::message::{ActiveMessage, Messenger, encoded_by_serde};
use crate::scheduler::{PeLocal, Scheduler, Site, part};
use crate::services::completion::running_site;
use crate::services::wait::ServiceWait;

type Done = Callback<Result<(), FileError>>;

/// A file that is being written: an array of `T` with `N` dimensions. It can be cloned, and sent in
/// messages. Each element must be written exactly once.
///
/// ```
/// use charmeuse::Callback;
/// use charmeuse::files::{Format, Output};
///
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("grid.bin");
/// # charmeuse::Job::new().pes(2).call::<(), _>(async move |_| {
/// let create = |opened| Output::<u8, 2>::create(&path, Format::Raw, [2, 3], opened);
/// let file = Callback::ask(create).await?;
/// // Any chares can write the blocks, in any order.
/// file.write([0, 2], [2, 1], &[3, 6]);
/// file.write([0, 0], [2, 2], &[1, 2, 4, 5]);
/// Callback::ask(|done| file.close(done)).await?;
/// assert_eq!(std::fs::read(&path).unwrap(), [1, 2, 3, 4, 5, 6]);
/// # Ok::<(), charmeuse::files::FileError>(()) })??;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// Until the file is whole and on the disk, it has a name that ends in `.partial`. An earlier file
/// of the final name stays until then, and stays for good if anything goes wrong. Only a job that
/// is killed leaves the partial file behind.
///
/// | if | then |
/// |---|---|
/// | the disk is full, or another system call fails | the callback gets a [`FileError`] |
/// | a block is outside the array, or overlaps another | the job ends with a report |
/// | an element is never written | the stall report names the file |
/// | the job exits before the callback of [`close`](Self::close) | the job fails |
/// | a [checkpoint](crate::Cx::checkpoint) is asked for before that callback | the checkpoint fails |
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(bound = "")]
pub struct Output<T, const N: usize = 1> {
    /// The job that has created it. A restart counts as another job.
    job: u32,
    file: Destination,
    shape: Vec<u64>,
    element: PhantomData<fn(T)>,
}

impl<T: Element, const N: usize> Output<T, N> {
    /// Begins a file for an array of this `shape`, and sends it to `opened`.
    pub fn create(
        path: impl AsRef<Path>,
        format: Format,
        shape: [usize; N],
        opened: Callback<Result<Self, FileError>>,
    ) {
        let (path, shape) = (path.as_ref().to_owned(), Vec::from(shape.map(|it| it as u64)));
        Outputs::with(|outputs| {
            let (job, id) = (
                outputs.scheduler.world.job(),
                OutputId(outputs.scheduler.me(), next_serial(&outputs.created)),
            );
            // Other processes may have another working folder.
            let absolute = std::path::absolute(&path).unwrap_or_else(|_| path.clone());
            let mut partial = absolute.clone().into_os_string();
            partial.push(format!(".{:08x}.partial", charmeuse_net::random::<u32>().unwrap_or(job)));
            let open = OpenFile {
                path: absolute.clone(),
                partial: partial.clone().into(),
                site: running_site(),
                shares_left: None,
                error: None,
                done: None,
            };
            outputs.open.borrow_mut().insert(id.1, open);
            let create = move || {
                let bytes = byte_count::<T>(&shape)?;
                if absolute.is_dir() {
                    return Err(rustix::io::Errno::ISDIR.into());
                }
                let start = format
                    .create::<T>(partial.as_ref(), &shape)
                    .inspect_err(|_| _ = fs::remove_file(&partial))?;
                let file =
                    Destination { id, path: absolute.into(), partial, bytes: start..start + bytes };
                io::Result::Ok(Self { job, file, shape, element: PhantomData })
            };
            outputs.disk.run(create, move |output| {
                let shares = output
                    .as_ref()
                    .ok()
                    .map(|it| Aggregators::current().involved_in(&it.file.bytes));
                Outputs::with(|outputs| outputs.on_created(id, shares));
                opened.send(output.map_err(|cause| FileError::new("create", path, &cause)));
            });
        });
    }

    #[track_caller]
    fn check_job(&self) {
        let job = Scheduler::with(|it| it.world.job());
        assert!(
            job == self.job,
            "{} was opened by another job, or before a restart",
            self.file.path.display()
        );
    }

    /// Writes the block of this `size` whose first element is at `start`. The `values` are in row-major order, and are copied.
    ///
    /// A block that overlaps another ends the job. An error of the disk goes to the callback of [`close`](Self::close).
    ///
    /// # Panics
    ///
    /// If the block is not within the array, or has another number of elements than `values`.
    #[track_caller]
    pub fn write(&self, start: [usize; N], size: [usize; N], values: &[T]) {
        self.check_job();
        let extent = Extent { bytes: self.file.bytes.clone(), shape: self.shape.clone() };
        let count = size.iter().try_fold(1, |count: usize, &it| count.checked_mul(it));
        assert!(
            count == Some(values.len()),
            "a block of size {size:?} does not have {} elements",
            values.len()
        );
        let (aggregators, bytes) = (Aggregators::current(), bytemuck::cast_slice(values));
        for StripeSlice { stripe, within_block, runs } in
            extent.pieces(&start, &size, size_of::<T>())
        {
            let part = WithBody(
                Fragment { file: self.file.clone(), stripe, runs },
                Bytes::copy_of(&bytes[within_block]),
            );
            Messenger::with(|it| it.send(aggregators.of(stripe), part));
        }
    }

    /// As [`write`](Self::write), for a view of a [field](crate::field) or of any other array. It may have gaps.
    #[cfg(feature = "fields")]
    #[track_caller]
    pub fn write_view<D: ndarray::Dimension>(
        &self,
        start: [usize; N],
        view: ndarray::ArrayView<'_, T, D>,
    ) {
        let Ok(size) = view.shape().try_into() else {
            panic!("a view of {} dimensions is no block of an array of {N}", view.ndim())
        };
        self.write(
            start,
            size,
            view.as_standard_layout().as_slice().expect("the layout is standard"),
        );
    }

    /// Sends `done` once every element has been written, and the file is on the disk under its name. No error leaves
    /// part of a file under that name.
    ///
    /// One chare calls this, before the blocks are written or after.
    #[track_caller]
    pub fn close(&self, done: Callback<Result<(), FileError>>) {
        self.check_job();
        Messenger::with(|it| it.send(self.file.id.0, CloseRequest(self.file.id, done)));
    }
}

/// A file that has not got its name yet.
struct OpenFile {
    path: PathBuf,
    partial: PathBuf,
    /// The entry that has created it.
    site: Option<Site>,
    /// How many aggregators have yet to write their stripes. `None` while the disk is making or naming the file.
    shares_left: Option<usize>,
    error: Option<FileError>,
    done: Option<Done>,
}

part! {
    /// The part of a PE that follows the files which it has created.
    pub(crate) struct Outputs {
        uses(scheduler: Scheduler, disk: Disk);
        created: Cell<u64>,
        open: RefCell<BTreeMap<u64, OpenFile>>,
    }
}

/// Gives a whole file its name, in a way that outlasts a crash.
fn publish(partial: &Path, path: &Path) -> io::Result<()> {
    File::open(partial)?.sync_all()?;
    fs::rename(partial, path)?;
    path.parent().map_or(Ok(()), |folder| File::open(folder)?.sync_all())
}

impl Outputs {
    /// Notes how many aggregators have `shares` of a file, unless it could not be made.
    fn on_created(&self, OutputId(_, serial): OutputId, shares: Option<usize>) {
        let mut open = self.open.borrow_mut();
        match shares {
            Some(_) => open.get_mut(&serial).expect("it is being made").shares_left = shares,
            None => _ = open.remove(&serial),
        }
    }

    /// Changes a file's state, and names or removes the file if nothing more is awaited. `change` returns false for a second `close`.
    fn update(&self, OutputId(_, serial): OutputId, change: impl FnOnce(&mut OpenFile) -> bool) {
        let mut open = self.open.borrow_mut();
        let Some(file) = open.get_mut(&serial).and_then(|it| change(it).then_some(it)) else {
            return self.scheduler.fail("a file was closed twice");
        };
        let Some(done) = file.done.filter(|_| file.shares_left == Some(0)) else { return };
        let (path, partial, error) = (file.path.clone(), file.partial.clone(), file.error.take());
        file.shares_left = None;
        let finish = move || {
            let published = error.map_or_else(
                || publish(&partial, &path).map_err(|cause| FileError::new("write", &path, &cause)),
                Err,
            );
            published.inspect_err(|_| _ = fs::remove_file(&partial))
        };
        self.disk.run(finish, move |result| {
            Self::with(|it| it.open.borrow_mut().remove(&serial));
            done.send(result);
        });
    }

    /// The path of a file that is still being written, if there is one.
    pub(crate) fn any_open(&self) -> Option<PathBuf> {
        self.open.borrow().values().next().map(|it| it.path.clone())
    }

    pub(crate) fn waits(&self) -> Vec<ServiceWait> {
        let wait = |file: &OpenFile| {
            let predicate = match file.shares_left {
                Some(0) => "a file is whole, and waits for `close`",
                _ => "a file waits for elements that nobody has written",
            };
            Some(ServiceWait::receiver(
                file.site?,
                predicate,
                format!("with {}", file.path.display()),
            ))
        };
        self.open.borrow().values().filter_map(wait).collect()
    }

    /// Removes the files that are not whole when the job has ended, and turns an exit into a failure if there are any.
    pub(crate) fn on_end(&self) {
        self.disk.stop();
        for file in self.open.take().into_values() {
            _ = fs::remove_file(file.partial);
            if self.scheduler.process().ending() == Some(Ending::Exit(0)) {
                self.scheduler.fail(format!("the job has exited while {} was being written; wait for the callback of `close`", file.path.display()));
            }
        }
    }
}

/// Brings a file's creator the callback of [`Output::close`].
#[derive(Serialize, Deserialize)]
pub(super) struct CloseRequest(OutputId, Done);

impl ActiveMessage for CloseRequest {
    type Handler = Outputs;
    const IS_SYSTEM: bool = true;

    fn handle(self, outputs: &Outputs) {
        outputs.update(self.0, |file| file.done.replace(self.1).is_none());
    }

    encoded_by_serde!();
}

impl ActiveMessage for StripesWritten {
    type Handler = Outputs;
    const IS_SYSTEM: bool = true;

    fn handle(self, outputs: &Outputs) {
        outputs.update(self.0, |file| {
            file.shares_left = file.shares_left.map(|count| count - 1);
            file.error = file.error.take().or(self.1.err());
            true
        });
    }

    encoded_by_serde!();
}
