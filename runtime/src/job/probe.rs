//! [`Probe`]: finds the entry that another thread is running, without that thread's help.
//!
//! A PE that is stuck in an entry cannot answer, and publishing each entry as it begins would slow every message. So
//! a probe does what a debugger does: it follows the PE's own pointer to its running chare through `/proc/self/mem`.
//! The kernel checks each read, so a pointer that has gone stale gives no answer and does no harm.

use std::fs::File;
use std::mem::offset_of;
use std::os::unix::fs::FileExt;

use bytemuck::Pod;

use crate::chare::entry::table::EntryTable;
use crate::chare::object::record::ChareRecord;
use crate::scheduler::{MethodInfo, PackedIndex};

/// No name in a `.ci` file is longer, nor is its path.
const LONGEST_TEXT: usize = 4096;

/// The address at which one thread keeps the pointer to its running chare's record.
#[derive(Clone, Copy)]
pub(super) struct Probe(usize);

impl Probe {
    pub(super) fn of_this_thread() -> Self {
        Self(ChareRecord::address_of_running())
    }

    /// Names the chare and the method that the thread is running, if it is in one and that can be read.
    pub(super) fn running(self, entries: &EntryTable) -> Option<String> {
        let memory = OwnMemory(File::open("/proc/self/mem").ok()?);
        let record = memory.read::<usize>(self.0).filter(|&record| record != 0)?;
        let index: PackedIndex = memory.read(record + offset_of!(ChareRecord, id.index))?;
        let method: usize = memory.read(record + offset_of!(ChareRecord, method))?;
        // The record is alive, and so what was read is right, only while the thread still points to it.
        memory.read::<usize>(self.0).filter(|&again| again == record)?;
        memory
            .read::<usize>(record + offset_of!(ChareRecord, method))
            .filter(|&again| again == method)?;
        let text = |offset| memory.text(method.checked_add(offset)?);
        let chare = text(offset_of!(MethodInfo, chare))?;
        let (name, declared) =
            (text(offset_of!(MethodInfo, name))?, text(offset_of!(MethodInfo, declared))?);
        // Only a function that is in the table is called. Two chares may share a name, so that is not what counts.
        let show: usize = memory.read(method.checked_add(offset_of!(MethodInfo, index))?)?;
        let mut known = entries.iter().map(|it| it.info.index);
        let index = known.find(|&known| known as usize == show).map(|show| show(index));
        Some(format!("chare {chare}{}, entry {name} ({declared})", index.unwrap_or_default()))
    }
}

/// This process's memory, as a file.
struct OwnMemory(File);

impl OwnMemory {
    fn read<T: Pod>(&self, address: usize) -> Option<T> {
        let mut value = T::zeroed();
        self.0.read_exact_at(bytemuck::bytes_of_mut(&mut value), address as u64).ok()?;
        Some(value)
    }

    /// Reads the `&str` at `address`. The order of its two words is not specified, but the length is the lesser.
    fn text(&self, address: usize) -> Option<String> {
        let [a, b] = self.read::<[usize; 2]>(address)?;
        let mut bytes = vec![0; a.min(b).min(LONGEST_TEXT)];
        self.0.read_exact_at(&mut bytes, a.max(b) as u64).ok()?;
        String::from_utf8(bytes).ok()
    }
}
