//! [`Aggregator`]: collects the fragments of a stripe, so that it is written in one call.

use std::cell::RefCell;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, IoSlice, Seek, SeekFrom, Write};
use std::num::NonZero;
use std::path::PathBuf;
use std::sync::Arc;

use charmeuse_net::PeId;
use parking_lot::Mutex;
use rangemap::RangeSet;
use rustc_hash::{FxHashMap, FxHashSet};
use rustix::fs::{Advice, fadvise};
use serde::{Deserialize, Serialize};

use super::disk::Disk;
use super::error::FileError;
use super::stripes::{Aggregators, Bytes, Run, length_within};
use crate::matching::Header;
use crate::message::{Messenger, Payload};
use crate::scheduler::{PeLocal, Scheduler, part};

/// An aggregator that holds more bytes of a file than this writes them, though their stripes have gaps, unless its disk
/// is busy.
const MOST_HELD: u64 = 256 << 20;
/// The length from which a write is sent on to the disk at once. A shorter one waits in the page cache, since its neighbours
/// will fill the same blocks.
const SHORTEST_WRITTEN_BACK: u64 = 512 << 10;

/// Names a file that is being written, by the PE that has created it and a count of that PE's files.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct OutputId(pub(super) PeId, pub(super) u64);

/// What an aggregator must know of a file.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Destination {
    pub(super) id: OutputId,
    pub(super) path: OsString,
    /// Where the file is until it is whole.
    pub(super) partial: OsString,
    pub(super) bytes: Run,
}

/// The header of a message with some bytes of one stripe. It says where in the file those go.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Fragment {
    pub(super) file: Destination,
    pub(super) stripe: u64,
    pub(super) runs: Vec<Run>,
}

/// Tells a file's creator that one aggregator's stripes are on the disk, or why not.
#[derive(Serialize, Deserialize)]
pub(super) struct StripesWritten(pub(super) OutputId, pub(super) Result<(), FileError>);

/// Some fragments, each with its runs.
type Fragments = Vec<(Vec<Run>, Payload)>;

/// One aggregator's stripes of one file.
#[derive(Default)]
struct AssignedStripes {
    /// How many bytes have yet to come, and which have.
    missing: u64,
    received: RangeSet<u64>,
    /// For each stripe that has begun, how many of its bytes have come, and the fragments that are not with the disk yet.
    stripes: FxHashMap<u64, (u64, Fragments)>,
    held: u64,
    error: Option<FileError>,
    /// All writes and the final sync use one descriptor, since another need not hear of their errors.
    file: Arc<Mutex<Option<File>>>,
}

part! {
    /// The part of a PE that writes stripes.
    pub(crate) struct Aggregator {
        uses(scheduler: Scheduler, messenger: Messenger, disk: Disk);
        shares: RefCell<FxHashMap<OutputId, AssignedStripes>>,
        finished: RefCell<FxHashSet<OutputId>>,
    }
}

/// Writes fragments with as few calls as their gaps allow.
fn write(mut file: &File, fragments: &Fragments) -> io::Result<()> {
    let mut slices = Vec::new();
    for (runs, payload) in fragments {
        let mut rest = payload.bytes();
        for run in runs {
            let bytes = rest
                .split_off(..(run.end - run.start) as usize)
                .ok_or(io::ErrorKind::UnexpectedEof)?;
            slices.push((run.start, bytes));
        }
    }
    slices.sort_unstable_by_key(|it| it.0);
    for adjacent in slices.chunk_by(|a, b| a.0 + a.1.len() as u64 == b.0) {
        file.seek(SeekFrom::Start(adjacent[0].0))?;
        let mut rest = &mut Vec::from_iter(adjacent.iter().map(|it| IoSlice::new(it.1)))[..];
        while !rest.is_empty() {
            match file.write_vectored(rest) {
                Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
                Ok(count) => IoSlice::advance_slices(&mut rest, count),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        // This starts the disk on these bytes, which would otherwise all wait for the last sync.
        let len = adjacent.iter().map(|it| it.1.len() as u64).sum();
        if len >= SHORTEST_WRITTEN_BACK {
            _ = fadvise(file, adjacent[0].0, NonZero::new(len), Advice::DontNeed);
        }
    }
    Ok(())
}

impl Aggregator {
    /// Takes a fragment in. Returns those that are due to be written, and whether they are the last. `None` if a byte has
    /// come before.
    fn admit(
        &self,
        Fragment { file, stripe, runs }: &Fragment,
        payload: Payload,
    ) -> Option<(Fragments, bool)> {
        if self.finished.borrow().contains(&file.id) {
            return None;
        }
        let mut shares = self.shares.borrow_mut();
        let share = shares.entry(file.id).or_insert_with(|| AssignedStripes {
            missing: Aggregators::current().share(&file.bytes, *stripe),
            ..AssignedStripes::default()
        });
        if runs.iter().any(|run| share.received.overlaps(run)) {
            return None;
        }
        share.received.extend(runs.iter().cloned());
        let (length, (count, fragments)) =
            (payload.byte_len() as u64, share.stripes.entry(*stripe).or_default());
        (share.missing, share.held, *count) =
            (share.missing - length, share.held + length, *count + length);
        fragments.push((runs.clone(), payload));
        let mut due = match *count == length_within(&file.bytes, *stripe) {
            true => share.stripes.remove(stripe)?.1,
            false if share.held > MOST_HELD && self.disk.is_idle() => {
                share.stripes.values_mut().flat_map(|it| it.1.drain(..)).collect()
            }
            false => Fragments::new(),
        };
        share.held -= due.iter().map(|it| it.1.byte_len() as u64).sum::<u64>();
        if share.error.is_some() {
            due.clear();
        }
        Some((due, share.missing == 0))
    }

    fn on_written(&self, id: OutputId, result: Result<(), FileError>, is_last: bool) {
        let mut shares = self.shares.borrow_mut();
        let share = shares.get_mut(&id).expect("a share lasts until its last write");
        share.error = share.error.take().or(result.err());
        if is_last {
            let error = shares.remove(&id).and_then(|it| it.error);
            self.finished.borrow_mut().insert(id);
            self.messenger.send(id.0, StripesWritten(id, error.map_or(Ok(()), Err)));
        }
    }
}

impl Header<Bytes> for Fragment {
    type Handler = Aggregator;
    const IS_RELAY: bool = true;

    fn handle(self, aggregator: &Aggregator, Bytes(payload): Bytes) {
        let Some((fragments, is_last)) = aggregator.admit(&self, payload) else {
            let path = PathBuf::from(self.file.path);
            return aggregator.scheduler.fail(format!(
                "two blocks of {} overlap, but each element is written once",
                path.display()
            ));
        };
        if fragments.is_empty() && !is_last {
            return;
        }
        let Destination { id, path, partial, .. } = self.file;
        let file = aggregator.shares.borrow()[&id].file.clone();
        let operation = move || {
            let mut open = file.lock();
            let file = open.take().map_or_else(|| File::options().write(true).open(partial), Ok);
            let written = file.and_then(|file| {
                write(&file, &fragments)?;
                let file = open.insert(file);
                if is_last { file.sync_data() } else { Ok(()) }
            });
            written.map_err(|cause| FileError::new("write", path, &cause))
        };
        aggregator.disk.run(operation, move |result| {
            Aggregator::with(|it| it.on_written(id, result, is_last))
        });
    }
}
