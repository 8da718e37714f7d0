//! Reads input files, up to a size limit, and decodes them.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use encoding_rs::UTF_8;

const MAX_FILE_MIB: usize = 32;

/// The advice for a file that cannot be decoded.
pub const ENCODING_HELP: &str = "save it as UTF-8, or as UTF-16 with a byte-order mark";

/// Reads a file. Fails with [`io::ErrorKind::FileTooLarge`] past the limit, even if the file is
/// endless.
pub fn read(path: &Path) -> io::Result<Vec<u8>> {
    const MAX_LEN: usize = MAX_FILE_MIB << 20;
    // Most files fit, and so take one read.
    let mut bytes = Vec::with_capacity(16 << 10);
    File::open(path)?.take(MAX_LEN as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > MAX_LEN {
        let message = format!("the file is larger than {MAX_FILE_MIB} MiB");
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, message));
    }
    Ok(bytes)
}

/// Reads UTF-8, or UTF-16 after a byte-order mark, and turns each line ending into `\n`. Malformed bytes
/// become U+FFFD, and the flag tells whether there were any.
pub(super) fn decode(bytes: &[u8]) -> (String, bool) {
    let (text, _, is_malformed) = UTF_8.decode(bytes);
    let text = if text.contains('\r') {
        text.replace("\r\n", "\n").replace('\r', "\n")
    } else {
        text.into()
    };
    (text, is_malformed)
}
