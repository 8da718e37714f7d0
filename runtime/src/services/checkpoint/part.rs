//! The file of one PE: its chares one after another, and then an index of them.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::manifest::Version;
use super::{Result, about, version1};
use crate::chare::address::ids::ChareId;
use crate::encoding::codec;
use crate::encoding::document::Document;
use crate::encoding::packer::Packer;
use crate::encoding::schema::{Schema, SchemaBuilder};

/// What is written at a time. It is still in the cache from being summed.
const CHUNK: usize = 256 << 10;

/// Some bytes of a file.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Stretch {
    pub(super) len: u64,
    checksum: u32,
}

/// What the manifest says of the file.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Part {
    chares_len: u64,
    index: Stretch,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Record {
    /// Its place among the [names](super::names::Names) of the types.
    pub(super) chare: usize,
    pub(super) key: ChareId,
    pub(super) bytes: Stretch,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Index {
    pub(super) records: Vec<Record>,
    /// The types of all that the records hold. Version 1 of the format has none.
    pub(super) schema: Option<Arc<Schema>>,
    /// The timers that no chare owns.
    pub(super) timers: Document,
    /// The destroyed members of sections. Version 1 of the format has none.
    pub(super) dropouts: Option<Document>,
}

/// A chare that has been read from its file, and not unpacked.
#[derive(Clone)]
pub(super) struct Packed<'a> {
    pub(super) record: Record,
    /// The PE that saved it.
    pub(super) from: u32,
    pub(super) schema: Option<Arc<Schema>>,
    pub(super) bytes: Cow<'a, [u8]>,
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
    /// The first error stays here, and nothing more is written after it.
    file: io::Result<BufWriter<File>>,
    records: Vec<Record>,
    schema: SchemaBuilder,
    /// The packer's memory, between chares.
    spare: Vec<u8>,
}

impl Writer {
    /// An error of the file's is returned by [`finish`](Self::finish).
    pub(super) fn new(path: PathBuf) -> Self {
        let file = File::create_new(&path).map(|file| BufWriter::with_capacity(CHUNK, file));
        let (records, schema, spare) = Default::default();
        Self { path, file, records, schema, spare }
    }

    /// Writes nothing from now on.
    pub(super) fn abandon(&mut self) {
        self.file = Err(io::ErrorKind::Interrupted.into());
    }

    /// Adds what `pack` writes, and returns its error.
    pub(super) fn add(
        &mut self,
        chare: usize,
        key: ChareId,
        pack: impl FnOnce(&mut Packer<'_>) -> Result,
    ) -> Result {
        let (mut len, mut sum) = (0, crc32fast::Hasher::new());
        let mut spill = |bytes: &[u8]| {
            len += bytes.len() as u64;
            if let Ok(file) = &mut self.file {
                let mut chunks = bytes.chunks(CHUNK).inspect(|it| sum.update(it));
                if let Err(error) = chunks.try_for_each(|it| file.write_all(it)) {
                    self.file = Err(error);
                }
            }
        };
        let spare = std::mem::take(&mut self.spare);
        let mut packer = Packer::described(&mut self.schema, spare, Some(&mut spill))?;
        pack(&mut packer)?;
        self.spare = packer.bytes;
        spill(&self.spare);
        self.spare.clear();
        self.records.push(Record { chare, key, bytes: Stretch { len, checksum: sum.finalize() } });
        Ok(())
    }

    /// Returns when all is on disk.
    pub(super) fn finish(self, timers: Document, dropouts: Document) -> Result<Part> {
        let Self { path, file, records, schema, .. } = self;
        let chares_len = records.iter().map(|record| record.bytes.len).sum();
        let (schema, dropouts) = (Some(schema.finish().into()), Some(dropouts));
        let index = codec::encode(&Index { records, schema, timers, dropouts });
        let write = |mut file: BufWriter<File>| {
            file.write_all(&index).and_then(|()| file.flush())?;
            file.get_ref().sync_all()
        };
        file.and_then(write).map_err(about(&path))?;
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

    /// Reads the index of the file, which the PE `from` has saved.
    pub(super) fn open(&self, path: PathBuf, from: u32, version: Version) -> Result<PartReader> {
        self.check(&path)?;
        let text = |error: io::Error| error.to_string();
        let read = || {
            let mut file = BufReader::with_capacity(CHUNK, File::open(&path).map_err(text)?);
            file.seek(SeekFrom::Start(self.chares_len)).map_err(text)?;
            let bytes = self.index.read(&mut file)?;
            let index = match version {
                Version::One => postcard::from_bytes::<version1::Index>(&bytes).map(Index::from),
                Version::Two => postcard::from_bytes(&bytes),
            };
            let index = index.map_err(|error| format!("it is corrupt: {error}"))?;
            let len = index.records.iter().fold(0, |all, it| it.bytes.len.saturating_add(all));
            check_len(self.chares_len, len)?;
            file.rewind().map_err(text).map(|()| (file, index))
        };
        let (file, index) = read().map_err(about::<String>(&path))?;
        Ok(PartReader { path, from, file, index })
    }
}

/// An open file, whose index has been read.
pub(super) struct PartReader {
    path: PathBuf,
    from: u32,
    file: BufReader<File>,
    index: Index,
}

impl PartReader {
    pub(super) fn into_index(self) -> Index {
        self.index
    }

    /// Gives `take` each chare that is `wanted`.
    pub(super) fn read(
        self,
        wanted: impl Fn(&Record) -> Result<bool>,
        mut take: impl FnMut(Packed<'static>) -> Result,
    ) -> Result {
        let Self { path, from, mut file, index: Index { records, schema, .. } } = self;
        for record in records {
            if wanted(&record).map_err(about(&path))? {
                let bytes = record.bytes.read(&mut file).map_err(about(&path))?.into();
                take(Packed { record, from, schema: schema.clone(), bytes })?;
            } else {
                file.seek_relative(record.bytes.len as i64).map_err(about(&path))?;
            }
        }
        Ok(())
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
