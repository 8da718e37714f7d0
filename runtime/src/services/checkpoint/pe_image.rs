//! The *image* of one PE: its chares one after another, and an index of them. Both are in its
//! [process's file](super::process_file), the chares in any number of pieces and the index in one.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Seek, SeekFrom};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::error::{Error, Result, in_file};
use super::format::{Extent, Version, check_len};
use super::process_file::{CHUNK, PieceReader, PieceWriter};
use crate::chare::address::ids::ChareId;
use crate::chare::call::section_callbacks::SavedSection;
use crate::encoding::codec;
use crate::encoding::document::Document;
use crate::encoding::packer::Packer;
use crate::encoding::schema::{Schema, SchemaBuilder};
use crate::message::{BYTES, Payload};

/// What the manifest says of one PE's image: the length of its chares, and the offset and extent of its index.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct PeImage {
    pub(super) chares_len: u64,
    pub(super) index_at: u64,
    pub(super) index: Extent,
}

/// One chare in the index of an image.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct SavedChare {
    /// The place of its type among the [names](super::names::Names).
    pub(super) chare: usize,
    pub(super) chare_id: ChareId,
    pub(super) bytes: Extent,
}

/// The list of an image's chares, and what belongs to none of them. In the file it follows the list of the
/// chares' pieces.
#[derive(Serialize, Deserialize)]
pub(super) struct PeImageIndex {
    pub(super) chares: Vec<SavedChare>,
    /// The types of all that the chares hold. Version 1 of the format has no schema.
    pub(super) schema: Option<Arc<Schema>>,
    /// The timers that no chare owns.
    pub(super) timers: Document,
    /// The destroyed members of sections. Version 1 of the format does not have them.
    pub(super) dropouts: Option<Document>,

    #[serde(skip)]
    pub(super) appendix: Appendix,
}

/// What an index ends with, from version 4 of the format on.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Appendix {
    /// The sections to which the PE has made callbacks.
    pub(super) sections: Vec<SavedSection>,
    /// On the main PE, the subtotals of the reductions that were under way, if any were.
    pub(super) subtotals: Option<Document>,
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

/// Where the bytes of a PE's chares go as they are packed.
enum ChareBytes {
    /// The first error stays here, and nothing more is written after it.
    File(io::Result<PieceWriter>),
    Memory(Vec<u8>),
}

/// Packs one PE's image, a chare at a time.
pub(super) struct PeImageWriter {
    bytes: ChareBytes,
    chares: Vec<SavedChare>,
    schema: SchemaBuilder,
    /// The packer's memory, which is kept from one chare to the next.
    spare: Vec<u8>,
}

impl PeImageWriter {
    /// Opens the process's file. An error with that is returned by [`PackedImage::write`].
    pub(super) fn to_file(path: &Path) -> Self {
        Self::new(ChareBytes::File(PieceWriter::open(path)))
    }

    /// Keeps the chares in `memory`, in place of what that holds.
    pub(super) fn to_memory(mut memory: Vec<u8>) -> Self {
        memory.clear();
        Self::new(ChareBytes::Memory(memory))
    }

    fn new(bytes: ChareBytes) -> Self {
        let (chares, schema, spare) = Default::default();
        Self { bytes, chares, schema, spare }
    }

    /// Keeps nothing from now on.
    pub(super) fn abandon(&mut self) {
        self.bytes = ChareBytes::File(Err(io::ErrorKind::Interrupted.into()));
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
            match &mut self.bytes {
                ChareBytes::File(Ok(file)) => {
                    if let Err(error) = file.write(bytes, &mut sum) {
                        self.bytes = ChareBytes::File(Err(error));
                    }
                }
                ChareBytes::File(Err(_)) => {}
                ChareBytes::Memory(all) => all.extend_from_slice(bytes),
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

    pub(super) fn finish(
        self,
        timers: Document,
        dropouts: Document,
        appendix: Appendix,
    ) -> PackedImage {
        let (schema, dropouts) = (Some(self.schema.finish().into()), Some(dropouts));
        let index = PeImageIndex { chares: self.chares, schema, timers, dropouts, appendix };
        PackedImage { bytes: self.bytes, index }
    }
}

/// An image that no longer depends on its PE, and that any thread can finish writing.
pub(super) struct PackedImage {
    bytes: ChareBytes,
    index: PeImageIndex,
}

impl PackedImage {
    /// Writes what the process's file still lacks, and returns when the whole image is on disk. Also returns the memory
    /// that has held the chares, if any has.
    pub(super) fn write(self, path: &Path) -> (Result<PeImage>, Vec<u8>) {
        let (Self { bytes, mut index }, mut memory) = (self, Vec::new());
        let chares_len = index.chares.iter().map(|saved| saved.bytes.len).sum();
        let file = match bytes {
            ChareBytes::File(file) => file,
            ChareBytes::Memory(all) => PieceWriter::open(path).and_then(|mut file| {
                memory = all;
                let mut rest = &memory[..];
                for SavedChare { bytes: Extent { len, checksum }, .. } in &mut index.chares {
                    let (own, mut sum) = (
                        rest.split_off(..*len as usize).expect("the lengths add up"),
                        crc32fast::Hasher::new(),
                    );
                    file.write(own, &mut sum)?;
                    *checksum = sum.finalize();
                }
                Ok(file)
            }),
        };
        let encode = |pieces: &[Range<u64>]| codec::encode(&(pieces, &index, &index.appendix));
        let written = file.and_then(|it| it.finish(encode)).map_err(in_file(path));
        let image = |(index, index_at): (Vec<u8>, _)| PeImage {
            chares_len,
            index_at,
            index: Extent::of(&index),
        };
        (written.map(image), memory)
    }
}

/// Checks that the file which has these images is there, and as long as it was.
pub(super) fn check_file(path: &Path, images: &[PeImage]) -> Result {
    let lens = images.iter().flat_map(|image| [image.chares_len, image.index.len]);
    let len = std::fs::metadata(path).map_err(in_file(path))?.len();
    check_len(len, lens.fold(0, u64::saturating_add)).map_err(in_file(path))
}

impl PeImage {
    /// Reads the index of the image, which the PE `from` has saved. The caller has [checked](check_file) the file.
    pub(super) fn open(&self, path: PathBuf, from: u32, version: Version) -> Result<PeImageReader> {
        let read = || {
            let mut file = File::open(&path)?;
            file.seek(SeekFrom::Start(self.index_at))?;
            let (pieces, index) = self.decode_index(&self.index.read(&mut file)?, version)?;
            let len = index.chares.iter().fold(0, |all, it| it.bytes.len.saturating_add(all));
            check_len(self.chares_len, len)?;
            Result::Ok((BufReader::with_capacity(CHUNK, PieceReader::new(file, pieces)), index))
        };
        let (file, index) = read().map_err(in_file::<Error>(&path))?;
        Ok(PeImageReader { path, from, file, index })
    }

    /// The pieces of the file that have the chares, and the index.
    fn decode_index(
        &self,
        bytes: &[u8],
        version: Version,
    ) -> Result<(Vec<Range<u64>>, PeImageIndex)> {
        let one_piece = Vec::from_iter(std::iter::once(0..self.chares_len));
        Ok(match version {
            Version::One => {
                let (chares, timers) = postcard::from_bytes(bytes)?;
                let timers = Document::from_version_1(timers);
                (
                    one_piece,
                    PeImageIndex {
                        chares,
                        schema: None,
                        timers,
                        dropouts: None,
                        appendix: Appendix::default(),
                    },
                )
            }
            Version::Two => (one_piece, postcard::from_bytes(bytes)?),
            Version::Three => postcard::from_bytes(bytes)?,
            Version::Four | Version::Five | Version::Six => {
                let (pieces, index, appendix) = postcard::from_bytes(bytes)?;
                (pieces, PeImageIndex { appendix, ..index })
            }
        })
    }
}

/// An open image, whose index has been read.
pub(super) struct PeImageReader {
    path: PathBuf,
    from: u32,
    file: BufReader<PieceReader>,
    pub(super) index: PeImageIndex,
}

impl PeImageReader {
    /// Gives `take` each chare that is `wanted`.
    pub(super) fn read(
        self,
        wanted: impl Fn(&SavedChare) -> Result<bool>,
        take: impl Fn(LoadedChare) -> Result,
    ) -> Result {
        let Self { path, from, mut file, index: PeImageIndex { chares, schema, .. } } = self;
        for saved in chares {
            if wanted(&saved).map_err(in_file(&path))? {
                let bytes =
                    Payload::adopt(BYTES, saved.bytes.read(&mut file).map_err(in_file(&path))?);
                take(LoadedChare { saved, from, schema: schema.clone(), bytes })?;
            } else {
                let buffered = saved.bytes.len.min(file.buffer().len() as u64);
                file.consume(buffered as usize);
                file.get_mut().skip(saved.bytes.len - buffered);
            }
        }
        Ok(())
    }
}
