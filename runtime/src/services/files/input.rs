//! [`Input`]: a file that is read in blocks.

use std::cell::RefCell;
use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::marker::PhantomData;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;

use charmeuse_net::PeId;
use serde::{Deserialize, Serialize};
use slab::Slab;

use super::disk::Disk;
use super::error::FileError;
use super::format::{Element, Format, byte_count};
use super::stripes::{Aggregators, Bytes, Extent, Run, StripeSlice};
use crate::chare::waiting::callback::Callback;
use crate::matching::{Header, WithBody};
use crate::message::{ActiveMessage, Messenger, encoded_by_serde};
use crate::scheduler::{PeLocal, Scheduler, part};

/// Runs with no more bytes than this between them are read in one call.
const WIDEST_GAP: u64 = 4096;

/// What tells one version of a file from another: its length, and when it was last written.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Stamp(u64, i64, i64);

impl Stamp {
    fn of(file: &File) -> io::Result<Self> {
        file.metadata().map(|it| Self(it.len(), it.mtime(), it.mtime_nsec()))
    }
}

/// A file that holds an array of `T` with `N` dimensions. It can be cloned, sent in messages and
/// saved in a checkpoint, and needs no closing.
///
/// ```
/// use charmeuse::Callback;
/// use charmeuse::files::{Format, Input};
///
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("grid.npy");
/// # charmeuse::Job::new().pes(2).call::<(), _>(async move |_| {
/// # use charmeuse::files::Output;
/// # let create = |opened| Output::<f64, 2>::create(&path, Format::Npy, [2, 3], opened);
/// # let output = Callback::ask(create).await?;
/// # output.write([0, 0], [2, 3], &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0]);
/// # Callback::ask(|done| output.close(done)).await?;
/// // The file has the rows [1, 2, 3] and [4, 5, 6].
/// let file = Callback::ask(|opened| Input::<f64, 2>::open(&path, Format::Npy, opened)).await?;
/// let [rows, _] = file.shape();
/// let column = Callback::ask(|block| file.read([0, 1], [rows, 1], block)).await?;
/// assert_eq!(column, [2.0, 5.0]);
/// # Ok::<(), charmeuse::files::FileError>(()) })??;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// The file must have this type of element and this number of dimensions, in row-major order and in
/// this host's byte order. A read fails if the file has changed since it was opened. Each block is
/// read by itself, so wide blocks are faster than narrow ones.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(bound = "")]
pub struct Input<T, const N: usize = 1> {
    path: OsString,
    stamp: Stamp,
    extent: Extent,
    element: PhantomData<fn() -> T>,
}

impl<T: Element, const N: usize> Input<T, N> {
    /// Looks at a file, and sends it to `opened`. It is an error if that has other elements or dimensions, or is cut short.
    pub fn open(path: impl AsRef<Path>, format: Format, opened: Callback<Result<Self, FileError>>) {
        let path = path.as_ref().to_owned();
        let inspect = move |path: &Path| {
            let stamp = Stamp::of(&File::open(path)?)?;
            let (start, shape) = format.inspect::<T>(path)?;
            if shape.len() != N {
                return Err(io::Error::other(format!(
                    "its array has the shape {shape:?}, not {N} dimensions"
                )));
            }
            let extent = Extent { bytes: start..start + byte_count::<T>(&shape)?, shape };
            Ok(Self {
                path: std::path::absolute(path)?.into(),
                stamp,
                extent,
                element: PhantomData,
            })
        };
        let open = move || inspect(&path).map_err(|cause| FileError::new("read", &path, &cause));
        Disk::with(|disk| disk.run(open, move |input| opened.send(input)));
    }

    /// The shape of the array.
    pub fn shape(&self) -> [usize; N] {
        std::array::from_fn(|axis| self.extent.shape[axis] as usize)
    }

    /// Sends `done` the block of this `size` whose first element is at `start`, in row-major order.
    ///
    /// # Panics
    ///
    /// If the block is not within the array.
    #[track_caller]
    pub fn read(
        &self,
        start: [usize; N],
        size: [usize; N],
        done: Callback<Result<Vec<T>, FileError>>,
    ) {
        let (aggregators, pieces) =
            (Aggregators::current(), self.extent.pieces(&start, &size, size_of::<T>()));
        if pieces.is_empty() {
            return done.send(Ok(Vec::new()));
        }
        let (mut block, mut missing) = (Ok(vec![T::zeroed(); size.iter().product()]), pieces.len());
        let receive = move |at: usize, piece: Result<&[u8], FileError>| {
            match (&mut block, piece) {
                (Ok(values), Ok(bytes)) => {
                    bytemuck::cast_slice_mut(values)[at..][..bytes.len()].copy_from_slice(bytes)
                }
                (Ok(_), Err(error)) => block = Err(error),
                (Err(_), _) => {}
            }
            missing -= 1;
            if missing > 0 {
                return None;
            }
            let block = std::mem::replace(&mut block, Ok(Vec::new()));
            Some(Box::new(move || done.send(block)) as _)
        };
        Reads::with(|reads| {
            let (reader, slot) =
                (reads.scheduler.me(), reads.blocks.borrow_mut().insert(Box::new(receive)));
            for StripeSlice { stripe, within_block, runs } in pieces {
                let reply = ReadReply { slot, at: within_block.start, error: None };
                reads.messenger.send(
                    aggregators.of(stripe),
                    ReadRequest { path: self.path.clone(), stamp: self.stamp, runs, reader, reply },
                );
            }
        });
    }
}

/// Takes a piece of a block, with its place among the block's bytes. After the last, it returns what sends the callback.
type Receiver = Box<dyn FnMut(usize, Result<&[u8], FileError>) -> Option<Box<dyn FnOnce()>>>;

part! {
    /// The part of a PE that puts together the blocks which it has asked for, and reads pieces for other PEs.
    pub(crate) struct Reads {
        uses(scheduler: Scheduler, messenger: Messenger, disk: Disk);
        blocks: RefCell<Slab<Receiver>>,
    }
}

/// Asks an aggregator for some runs of one stripe.
#[derive(Serialize, Deserialize)]
pub(super) struct ReadRequest {
    path: OsString,
    stamp: Stamp,
    runs: Vec<Run>,
    reader: PeId,
    reply: ReadReply,
}

/// Says which of a PE's blocks the bytes of its message are for, and where in that.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct ReadReply {
    slot: usize,
    at: usize,
    error: Option<FileError>,
}

fn read(path: &Path, stamp: Stamp, runs: &[Run]) -> io::Result<Vec<u8>> {
    let (file, mut wanted, mut span) = (File::open(path)?, Vec::new(), Vec::new());
    for near in runs.chunk_by(|a, b| b.start - a.end <= WIDEST_GAP) {
        let start = near[0].start;
        span.resize((near[near.len() - 1].end - start) as usize, 0);
        file.read_exact_at(&mut span, start)?;
        near.iter().for_each(|run| {
            wanted.extend(&span[(run.start - start) as usize..(run.end - start) as usize])
        });
    }
    if Stamp::of(&file)? == stamp {
        Ok(wanted)
    } else {
        Err(io::Error::other("it has changed since it was opened"))
    }
}

impl ActiveMessage for ReadRequest {
    type Handler = Reads;
    const IS_SYSTEM: bool = true;

    fn handle(self, reads: &Reads) {
        let Self { path, stamp, runs, reader, reply } = self;
        let operation = move || {
            read(path.as_ref(), stamp, &runs).map_err(|cause| FileError::new("read", path, &cause))
        };
        reads.disk.run(operation, move |bytes| {
            let body = Bytes::copy_of(bytes.as_deref().unwrap_or_default());
            Messenger::with(|it| {
                it.send(reader, WithBody(ReadReply { error: bytes.err(), ..reply }, body))
            });
        });
    }

    encoded_by_serde!();
}

impl Header<Bytes> for ReadReply {
    type Handler = Reads;

    fn handle(self, reads: &Reads, Bytes(payload): Bytes) {
        let send = reads.blocks.borrow_mut()[self.slot](
            self.at,
            self.error.map_or(Ok(payload.bytes()), Err),
        );
        if let Some(send) = send {
            drop(reads.blocks.borrow_mut().remove(self.slot));
            send();
        }
    }
}
