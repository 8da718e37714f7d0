//! The file of one PE: its chares one after another, and then an index of them.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::error::{Error, Result, in_file};
use super::format::{Extent, Version, check_len};
use crate::chare::address::ids::ChareId;
use crate::encoding::codec;
use crate::encoding::document::Document;
use crate::encoding::packer::Packer;
use crate::encoding::schema::{Schema, SchemaBuilder};
use crate::message::{BYTES, Payload};

/// How many bytes are written at a time. So few are still in the cache from computing their checksum.
const CHUNK: usize = 256 << 10;

/// What the manifest says of one PE's file: the length of its chares, and the extent of its index.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct PeFile {
    chares_len: u64,
    index: Extent,
}

/// One chare in the index of a file.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct SavedChare {
    /// The place of its type among the [names](super::names::Names).
    pub(super) chare: usize,
    pub(super) chare_id: ChareId,
    pub(super) bytes: Extent,
}

/// The end of a PE's file: the list of its chares, and what belongs to none of them.
#[derive(Serialize, Deserialize)]
pub(super) struct PeFileIndex {
    pub(super) chares: Vec<SavedChare>,
    /// The types of all that the chares hold. Version 1 of the format has no schema.
    pub(super) schema: Option<Arc<Schema>>,
    /// The timers that no chare owns.
    pub(super) timers: Document,
    /// The destroyed members of sections. Version 1 of the format does not have them.
    pub(super) dropouts: Option<Document>,
}

/// The bytes of a chare that has been read from its file, and not yet unpacked.
#[derive(Clone)]
pub(super) struct LoadedChare {
    pub(super) saved: SavedChare,
    /// The PE that saved the chare.
    pub(super) from: u32,
    pub(super) schema: Option<Arc<Schema>>,
    pub(super) bytes: Payload,
}

/// Writes one PE's file, a chare at a time.
pub(super) struct PeFileWriter {
    path: PathBuf,
    /// The first error stays here, and nothing more is written after it.
    file: io::Result<BufWriter<File>>,
    chares: Vec<SavedChare>,
    schema: SchemaBuilder,
    /// The packer's memory, which is kept from one chare to the next.
    spare: Vec<u8>,
}

impl PeFileWriter {
    /// Creates the file. An error in that, or in a later write, is returned by [`finish`](Self::finish).
    pub(super) fn new(path: PathBuf) -> Self {
        let file = File::create_new(&path).map(|file| BufWriter::with_capacity(CHUNK, file));
        let (chares, schema, spare) = Default::default();
        Self { path, file, chares, schema, spare }
    }

    /// Writes nothing from now on.
    pub(super) fn abandon(&mut self) {
        self.file = Err(io::ErrorKind::Interrupted.into());
    }

    /// Adds a chare, whose bytes `pack` writes. Only an error of `pack` is returned.
    pub(super) fn add(
        &mut self,
        chare: usize,
        chare_id: ChareId,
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
        let bytes = Extent { len, checksum: sum.finalize() };
        self.chares.push(SavedChare { chare, chare_id, bytes });
        Ok(())
    }

    /// Writes the index, and returns when the whole file is on disk.
    pub(super) fn finish(self, timers: Document, dropouts: Document) -> Result<PeFile> {
        let Self { path, file, chares, schema, .. } = self;
        let chares_len = chares.iter().map(|saved| saved.bytes.len).sum();
        let (schema, dropouts) = (Some(schema.finish().into()), Some(dropouts));
        let index = codec::encode(&PeFileIndex { chares, schema, timers, dropouts });
        let write = |mut file: BufWriter<File>| {
            file.write_all(&index).and_then(|()| file.flush())?;
            file.get_ref().sync_all()
        };
        file.and_then(write).map_err(in_file(&path))?;
        Ok(PeFile { chares_len, index: Extent::of(&index) })
    }
}

impl PeFile {
    /// Checks that the file is there, and as long as it was.
    pub(super) fn check(&self, path: &Path) -> Result {
        let len = std::fs::metadata(path).map_err(in_file(path))?.len();
        check_len(len, self.chares_len.saturating_add(self.index.len)).map_err(in_file(path))
    }

    /// Reads the index of the file, which the PE `from` has saved.
    pub(super) fn open(&self, path: PathBuf, from: u32, version: Version) -> Result<PeFileReader> {
        self.check(&path)?;

        let read = || {
            let mut file = BufReader::with_capacity(CHUNK, File::open(&path)?);
            file.seek(SeekFrom::Start(self.chares_len))?;
            let bytes = self.index.read(&mut file)?;
            let index = match version {
                Version::One => {
                    let (chares, timers) = postcard::from_bytes(&bytes)?;
                    let timers = Document::from_version_1(timers);
                    PeFileIndex { chares, schema: None, timers, dropouts: None }
                }
                Version::Two => postcard::from_bytes(&bytes)?,
            };
            let len = index.chares.iter().fold(0, |all, it| it.bytes.len.saturating_add(all));
            check_len(self.chares_len, len)?;
            file.rewind()?;
            Result::Ok((file, index))
        };
        let (file, index) = read().map_err(in_file::<Error>(&path))?;
        Ok(PeFileReader { path, from, file, index })
    }
}

/// An open file, whose index has been read.
pub(super) struct PeFileReader {
    path: PathBuf,
    from: u32,
    file: BufReader<File>,
    pub(super) index: PeFileIndex,
}

impl PeFileReader {
    /// Gives `take` each chare that is `wanted`.
    pub(super) fn read(
        self,
        wanted: impl Fn(&SavedChare) -> Result<bool>,
        take: impl Fn(LoadedChare) -> Result,
    ) -> Result {
        let Self { path, from, mut file, index: PeFileIndex { chares, schema, .. } } = self;
        for saved in chares {
            if wanted(&saved).map_err(in_file(&path))? {
                let bytes =
                    Payload::adopt(BYTES, saved.bytes.read(&mut file).map_err(in_file(&path))?);
                take(LoadedChare { saved, from, schema: schema.clone(), bytes })?;
            } else {
                file.seek_relative(saved.bytes.len as i64).map_err(in_file(&path))?;
            }
        }
        Ok(())
    }
}
