//! The layout of a packet: `tail`, header, `head`, and the tail's length in four bytes.
//!
//! Only a frame has a tail. It comes first, so that the buffer which it arrives in can become the frame's own.

use crate::error::{ProtocolError, Result};
use crate::packets::Header;

/// The most bytes that a packet has beside its head and its tail.
pub(super) const OVERHEAD: usize = size_of::<Header>() + size_of::<u32>();

/// Replaces the contents of `packet`. The head is the given pieces, one after another.
#[inline]
pub(super) fn write(packet: &mut Vec<u8>, header: Header, head: &[&[u8]], tail: &[u8]) {
    packet.clear();
    packet.reserve_exact(OVERHEAD + head.iter().map(|it| it.len()).sum::<usize>() + tail.len());
    packet.extend_from_slice(tail);
    packet.extend_from_slice(header.as_bytes());
    head.iter().for_each(|piece| packet.extend_from_slice(piece));
    packet.extend_from_slice(&(tail.len() as u32).to_le_bytes());
}

/// Returns a packet's header, its head and the length of its tail.
#[inline]
pub(super) fn read(packet: &[u8]) -> Result<(Header, &[u8], usize)> {
    let (rest, tail_len) = packet.split_last_chunk().ok_or(ProtocolError::Malformed)?;
    let tail_len = u32::from_le_bytes(*tail_len) as usize;
    let (header, head) = Header::split(rest.get(tail_len..).ok_or(ProtocolError::Malformed)?)?;
    Ok((header, head, tail_len))
}

/// Takes the first `len` bytes of a receive buffer, and leaves one of the same capacity. If they fill most of it and
/// it `may_move`, they keep its memory.
#[inline]
pub(super) fn take_tail(buffer: &mut Vec<u8>, len: usize, may_move: bool) -> Vec<u8> {
    buffer.truncate(len);
    if may_move && 2 * len > buffer.capacity() {
        std::mem::replace(buffer, Vec::with_capacity(buffer.capacity()))
    } else {
        buffer.clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::packets::Kind;
    use crate::topology::PeId;

    #[test]
    fn a_long_tail_keeps_the_buffer_that_it_came_in_unless_that_is_registered() {
        for (len, may_move, is_kept) in [(600, true, true), (600, false, false), (9, true, false)] {
            let (mut buffer, tail) = (Vec::with_capacity(1000), vec![7; len]);
            write(&mut buffer, Header::new(Kind::Frame, PeId(3)), &[b"he", b"ad"], &tail);
            let (header, head, tail_len) = read(&buffer).unwrap();
            assert_eq!((header.from, head), (PeId(3), &b"head"[..]));
            let (address, taken) = (buffer.as_ptr(), take_tail(&mut buffer, tail_len, may_move));
            assert_eq!(
                (taken.as_ptr() == address, taken, buffer.capacity()),
                (is_kept, tail, 1000)
            );
        }
    }

    #[test]
    fn a_packet_that_is_shorter_than_it_says_is_refused() {
        for packet in [&[0; 3][..], &[0; 7], &[0, 0, 0, 0, 0, 0, 0, 0, 9, 0, 0, 0]] {
            assert!(read(packet).is_err());
        }
    }
}
