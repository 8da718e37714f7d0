//! The file of one process, which its PEs write at the same time.
//!
//! A PE reserves a *piece* at the end of the file whenever it has bytes to write, and then writes that with no
//! lock. So the file has no gaps, and the bytes of one PE are its pieces, in their order.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use crc32fast::Hasher;
use parking_lot::Mutex;

/// How many bytes are written at a time. So few are still in the cache from computing their checksum.
pub(super) const CHUNK: usize = 256 << 10;

/// A file that some PEs of this process are writing.
struct ProcessFile {
    file: File,
    /// The end of the last piece that has been reserved.
    end: AtomicU64,
}

impl ProcessFile {
    /// Joins the PEs that are writing the file, or else opens it. No other process writes to that path.
    fn open(path: &Path) -> io::Result<Arc<Self>> {
        static OPEN: Mutex<Vec<(PathBuf, Weak<ProcessFile>)>> = Mutex::new(Vec::new());
        let mut open = OPEN.lock();
        open.retain(|(_, file)| file.strong_count() > 0);
        if let Some(file) = open.iter().filter(|it| it.0 == path).find_map(|it| it.1.upgrade()) {
            return Ok(file);
        }
        // Any PE that has had the file before has written all its pieces, so the length is their end.
        let file = File::options().write(true).create(true).truncate(false).open(path)?;
        let file = Arc::new(Self { end: file.metadata()?.len().into(), file });
        open.push((path.into(), Arc::downgrade(&file)));
        Ok(file)
    }

    fn reserve(&self, len: usize) -> Range<u64> {
        let start = self.end.fetch_add(len as u64, Relaxed);
        start..start + len as u64
    }
}

/// Writes the bytes of one PE to its process's file.
pub(super) struct PieceWriter {
    shared: Arc<ProcessFile>,
    /// The bytes that have no piece yet, which are fewer than a chunk.
    buffer: Vec<u8>,
    pieces: Vec<Range<u64>>,
}

impl PieceWriter {
    pub(super) fn open(path: &Path) -> io::Result<Self> {
        let shared = ProcessFile::open(path)?;
        Ok(Self { shared, buffer: Vec::with_capacity(CHUNK), pieces: Vec::new() })
    }

    /// Appends `bytes` to this PE's, and adds them to `sum`. Their whole chunks become one piece.
    pub(super) fn write(&mut self, bytes: &[u8], sum: &mut Hasher) -> io::Result<()> {
        let room = (CHUNK - self.buffer.len()) % CHUNK;
        let (head, rest) = bytes.split_at(room.min(bytes.len()));
        let (chunks, tail) = rest.split_at(rest.len() - rest.len() % CHUNK);
        sum.update(head);
        self.buffer.extend_from_slice(head);
        if self.buffer.len() == CHUNK {
            self.flush()?;
        }
        let places = self.add_piece(chunks.len()).step_by(CHUNK);
        for (chunk, at) in chunks.chunks(CHUNK).zip(places) {
            sum.update(chunk);
            self.shared.file.write_all_at(chunk, at)?;
        }
        sum.update(tail);
        self.buffer.extend_from_slice(tail);
        Ok(())
    }

    fn add_piece(&mut self, len: usize) -> Range<u64> {
        if len == 0 {
            return 0..0;
        }
        let piece = self.shared.reserve(len);
        match self.pieces.last_mut() {
            Some(last) if last.end == piece.start => last.end = piece.end,
            _ => self.pieces.push(piece.clone()),
        }
        piece
    }

    fn flush(&mut self) -> io::Result<()> {
        let at = self.add_piece(self.buffer.len()).start;
        self.shared.file.write_all_at(&self.buffer, at)?;
        self.buffer.clear();
        Ok(())
    }

    /// Ends this PE's bytes, and writes the index that `encode` makes of their pieces, as one more. Returns the
    /// index and its offset, when all that this PE has written is on disk.
    pub(super) fn finish(
        mut self,
        encode: impl FnOnce(&[Range<u64>]) -> Vec<u8>,
    ) -> io::Result<(Vec<u8>, u64)> {
        self.flush()?;
        let index = encode(&self.pieces);
        let at = self.shared.reserve(index.len()).start;
        self.shared.file.write_all_at(&index, at)?;
        self.shared.file.sync_all().map(|()| (index, at))
    }
}

/// Reads some pieces of a file as one stream.
pub(super) struct PieceReader {
    file: File,
    unread: VecDeque<Range<u64>>,
}

impl PieceReader {
    pub(super) fn new(file: File, pieces: Vec<Range<u64>>) -> Self {
        Self { file, unread: pieces.into_iter().filter(|piece| !piece.is_empty()).collect() }
    }

    /// Passes over so many bytes, or over all that are left.
    pub(super) fn skip(&mut self, mut len: u64) {
        while let Some(piece) = self.unread.front_mut() {
            if len < piece.end - piece.start {
                piece.start += len;
                return;
            }
            len -= piece.end - piece.start;
            self.unread.pop_front();
        }
    }
}

impl Read for PieceReader {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let Some(piece) = self.unread.front() else { return Ok(0) };
        let len = (piece.end - piece.start).min(into.len() as u64) as usize;
        let read = self.file.read_at(&mut into[..len], piece.start)?;
        self.skip(read as u64);
        Ok(read)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What one PE has written.
    #[derive(Default)]
    struct Written {
        bytes: Vec<u8>,
        sum: Hasher,
    }

    #[test]
    fn each_pe_reads_back_its_own_bytes_however_the_writes_interleave() {
        let lens = [0, 1, 1000, CHUNK / 4, CHUNK - 1, CHUNK, 2 * CHUNK + 7];
        let mut random = fastrand::Rng::with_seed(5);
        let noise = Vec::from_iter((0..3 * CHUNK).map(|_| random.u8(..)));
        let folder = tempfile::tempdir().unwrap();
        let (path, mut ended) = (folder.path().join("file"), Vec::new());
        // The second group opens the file after the first has closed it.
        for pes in [3, 2] {
            let open = |_| (PieceWriter::open(&path).unwrap(), Written::default());
            let mut writers = Vec::from_iter((0..pes).map(open));
            for _ in 0..40 {
                let (writer, written) = &mut writers[random.usize(..pes)];
                let bytes = &noise[random.usize(..1000)..][..random.choice(lens).unwrap()];
                writer.write(bytes, &mut written.sum).unwrap();
                written.bytes.extend_from_slice(bytes);
            }
            for (writer, written) in writers {
                let encode = |pieces: &[Range<u64>]| postcard::to_stdvec(pieces).unwrap();
                ended.push((written, writer.finish(encode).unwrap()));
            }
        }
        let file = std::fs::read(&path).unwrap();
        let lens = ended.iter().map(|(written, (index, _))| written.bytes.len() + index.len());
        assert_eq!(file.len(), lens.sum());
        for (Written { bytes, sum }, (index, at)) in ended {
            assert_eq!(sum.finalize(), crc32fast::hash(&bytes));
            assert_eq!(file[at as usize..][..index.len()], index);
            let pieces: Vec<_> = postcard::from_bytes(&index).unwrap();
            assert!(pieces.len() > 1);
            for skipped in [0, CHUNK, bytes.len() / 2, bytes.len()] {
                let mut reader = PieceReader::new(File::open(&path).unwrap(), pieces.clone());
                let mut read = Vec::new();
                reader.skip(skipped as u64);
                reader.read_to_end(&mut read).unwrap();
                assert!(read == bytes[skipped..]);
            }
        }
    }
}
