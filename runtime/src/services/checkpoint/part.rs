//! The file of one PE: its chares one after another, and then an index of them.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::{Result, about};
use crate::model::letter::wire;
use crate::model::moving::tape::Tape;
use crate::model::place::address::Key;

/// What is written at a time. It is still in the cache from being summed.
const CHUNK: usize = 256 << 10;

/// Some bytes of a file.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Stretch {
    pub(super) len: u64,
    checksum: u32,
}

/// What the manifest says of the file.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Part {
    chares_len: u64,
    index: Stretch,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Record {
    /// Its place among the [names](super::names::Names) of the types.
    pub(super) chare: usize,
    pub(super) key: Key,
    pub(super) bytes: Stretch,
}

#[derive(Serialize, Deserialize)]
struct Index {
    records: Vec<Record>,
    timers: ByteBuf,
}

pub(super) fn check_len(len: u64, expected: u64) -> Result {
    let fault = if len < expected { "truncated" } else { "corrupt" };
    (len == expected)
        .then_some(())
        .ok_or_else(|| format!("it is {fault}: there are {len} bytes for {expected}"))
}

pub(super) fn check_sum(bytes: &[u8], expected: u32) -> Result {
    (crc32fast::hash(bytes) == expected)
        .then_some(())
        .ok_or_else(|| "it is corrupt: a checksum is wrong".into())
}

pub(super) struct Writer {
    path: PathBuf,
    file: BufWriter<File>,
    records: Vec<Record>,
    /// The tape's memory, between chares.
    spare: Vec<u8>,
}

impl Writer {
    pub(super) fn create(path: PathBuf) -> Result<Self> {
        let file = BufWriter::with_capacity(CHUNK, File::create_new(&path).map_err(about(&path))?);
        Ok(Self { path, file, records: Vec::new(), spare: Vec::new() })
    }

    /// Adds what `pack` writes.
    pub(super) fn add(
        &mut self,
        chare: usize,
        key: Key,
        pack: impl FnOnce(&mut Tape<'_>) -> Result,
    ) -> Result {
        let (mut len, mut sum, mut written) = (0, crc32fast::Hasher::new(), Ok(()));
        let mut spill = |bytes: &[u8]| {
            len += bytes.len() as u64;
            if written.is_ok() {
                written = bytes
                    .chunks(CHUNK)
                    .inspect(|it| sum.update(it))
                    .try_for_each(|it| self.file.write_all(it));
            }
            written.is_ok()
        };
        let mut tape = Tape { bytes: std::mem::take(&mut self.spare), spill: Some(&mut spill) };
        let (packed, mut rest) = (pack(&mut tape), tape.bytes);
        spill(&rest);
        rest.clear();
        self.spare = rest;
        written.map_err(about(&self.path)).and(packed)?;
        self.records.push(Record { chare, key, bytes: Stretch { len, checksum: sum.finalize() } });
        Ok(())
    }

    /// Returns when all is on disk.
    pub(super) fn finish(self, timers: ByteBuf) -> Result<Part> {
        let Self { path, mut file, records, .. } = self;
        let chares_len = records.iter().map(|record| record.bytes.len).sum();
        let index = wire::encode(&Index { records, timers });
        let written = file.write_all(&index).and_then(|()| file.flush());
        written.and_then(|()| file.get_ref().sync_all()).map_err(about(&path))?;
        Ok(Part {
            chares_len,
            index: Stretch { len: index.len() as u64, checksum: crc32fast::hash(&index) },
        })
    }
}

impl Part {
    /// Checks that the file is there, and as long as it was.
    pub(super) fn check(&self, path: &Path) -> Result {
        let len = std::fs::metadata(path).map_err(about(path))?.len();
        check_len(len, self.chares_len.saturating_add(self.index.len)).map_err(about(path))
    }

    /// Gives `take` the bytes of each record that is `wanted`, and returns those of the timers.
    pub(super) fn read(
        &self,
        path: &Path,
        wanted: impl Fn(&Record) -> Result<bool>,
        mut take: impl FnMut(Record, Vec<u8>) -> Result,
    ) -> Result<ByteBuf> {
        self.check(path)?;
        let text = |error: io::Error| error.to_string();
        let mut read = || {
            let mut file = BufReader::with_capacity(CHUNK, File::open(path).map_err(text)?);
            file.seek(SeekFrom::Start(self.chares_len)).map_err(text)?;
            let index = postcard::from_bytes(&self.index.read(&mut file)?);
            let Index { records, timers } =
                index.map_err(|error| format!("it is corrupt: {error}"))?;
            check_len(
                self.chares_len,
                records.iter().fold(0, |all, it| it.bytes.len.saturating_add(all)),
            )?;
            file.rewind().map_err(text)?;
            for record in records {
                match wanted(&record)? {
                    true => take(record, record.bytes.read(&mut file)?)?,
                    false => file.seek_relative(record.bytes.len as i64).map_err(text)?,
                }
            }
            Ok(timers)
        };
        read().map_err(about::<String>(path))
    }
}

impl Stretch {
    /// Its length has been checked against the file's.
    fn read(self, file: &mut impl Read) -> Result<Vec<u8>> {
        let mut bytes = vec![0; self.len as usize];
        file.read_exact(&mut bytes).map_err(|error| error.to_string())?;
        check_sum(&bytes, self.checksum).map(|()| bytes)
    }
}
