//! The header of NumPy's `.npy` format: a magic string, a version, a length, and a Python dictionary as text.

use std::io::{self, Read};

const MAGIC: &[u8; 6] = b"\x93NUMPY";
/// The data starts at a multiple of this.
const ALIGNMENT: usize = 64;
/// No header of an array of numbers comes near this length.
const LONGEST: u32 = 1 << 16;

/// The header, in version 1.0, of an array whose elements NumPy calls `dtype`.
pub(super) fn header(dtype: &str, shape: &[u64]) -> Vec<u8> {
    let shape = String::from_iter(shape.iter().map(|extent| format!("{extent},")));
    let text = format!("{{'descr': '{dtype}', 'fortran_order': False, 'shape': ({shape})}}");
    let before = MAGIC.len() + 4;
    let width = (before + text.len() + 1).next_multiple_of(ALIGNMENT) - before - 1;
    let length = u16::try_from(width + 1).expect("an array has few dimensions");
    [MAGIC, &[1, 0][..], &length.to_le_bytes(), format!("{text:width$}\n").as_bytes()].concat()
}

/// Reads a header, which must be that of an array of `dtype` in C's order. Returns its length and the array's shape.
pub(super) fn read_header(mut file: impl Read, dtype: &str) -> io::Result<(u64, Vec<u64>)> {
    let foreign = || io::Error::other("it is not a .npy file of numbers");
    let mut read = |bytes: &mut [u8]| {
        file.read_exact(bytes)
            .map_err(|it| if it.kind() == io::ErrorKind::UnexpectedEof { foreign() } else { it })
    };
    let (mut start, mut length) = ([0; 8], [0; 4]);
    read(&mut start)?;
    let width = match start.strip_prefix(MAGIC) {
        Some([1, _]) => 2,
        Some([2 | 3, _]) => 4,
        _ => return Err(foreign()),
    };
    read(&mut length[..width])?;
    let mut text = vec![
        0;
        Some(u32::from_le_bytes(length)).filter(|&it| it <= LONGEST).ok_or_else(foreign)?
            as usize
    ];
    read(&mut text)?;
    let offset = (start.len() + width + text.len()) as u64;
    let text = String::from_utf8_lossy(&text).replace(' ', "").replace('"', "'");
    let between = |key, end| Some(text.split_once(key)?.1.split_once(end)?.0);
    let found = between("'descr':'", '\'').ok_or_else(foreign)?;
    if found != dtype {
        return Err(io::Error::other(format!("its elements are `{found}`, not `{dtype}`")));
    }
    if !text.contains("'fortran_order':False") {
        return Err(io::Error::other(
            "it is in Fortran's order; save `numpy.ascontiguousarray` of it",
        ));
    }
    let extents = between("'shape':(", ')').ok_or_else(foreign)?.split_terminator(',');
    Ok((offset, extents.map(str::parse).collect::<Result<_, _>>().map_err(|_| foreign())?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_header_is_read_back_and_a_damaged_one_is_refused() {
        for shape in [&[7][..], &[0, 3], &[u64::MAX, 1, 2]] {
            let bytes = header("<f8", shape);
            assert!(bytes.len().is_multiple_of(ALIGNMENT) && bytes.ends_with(b"\n"));
            assert_eq!(read_header(&bytes[..], "<f8").unwrap(), (bytes.len() as u64, shape.into()));
            assert!((0..bytes.len()).all(|end| read_header(&bytes[..end], "<f8").is_err()));
            let mistake = read_header(&bytes[..], "<f4").unwrap_err();
            assert_eq!(mistake.to_string(), "its elements are `<f8`, not `<f4`");
        }
    }
}
