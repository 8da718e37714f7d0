//! Where a PE has been told that elements are, so that its calls need not go by way of their homes.
//!
//! A PE that passes a call on tells its sender where it went. A hint may be wrong, which costs hops.

use std::cell::{Cell, RefCell};

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::address::Key;
use crate::model::letter::{Letter, encoded_by_serde};
use crate::model::pe::Pe;
use crate::provider::PeId;

/// With more than this, all are forgotten.
const MOST: usize = 1 << 18;

#[derive(Default)]
pub(crate) struct Hints {
    hosts: RefCell<FxHashMap<Key, PeId>>,
    /// What this PE has last told the others of its process.
    told: RefCell<FxHashMap<Key, PeId>>,
    /// The sender of the frame that is being opened.
    pub(crate) origin: Cell<Option<PeId>>,
}

fn remember(map: &RefCell<FxHashMap<Key, PeId>>, key: Key, host: PeId) -> Option<PeId> {
    let mut map = map.borrow_mut();
    if map.len() == MOST {
        map.clear();
    }
    map.insert(key, host)
}

impl Hints {
    pub(crate) fn get(&self, key: Key) -> Option<PeId> {
        self.hosts.borrow().get(&key).copied()
    }

    /// Tells the sender of a call that it has been passed on to `host`. Within a process a call does not
    /// say who has sent it, so all are told.
    pub(crate) fn tell(&self, pe: &Pe, key: Key, host: PeId) {
        match self.origin.get() {
            _ if key.collection.is_singletons() => {}
            Some(origin) => Hint { key, host }.send(pe, origin),
            None if remember(&self.told, key, host) == Some(host) => {}
            None => {
                pe.scheduler.process().pes().for_each(|to| Hint { key, host }.send(pe, PeId(to)))
            }
        }
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Hint {
    key: Key,
    host: PeId,
}

impl Letter for Hint {
    fn open(self, pe: &Pe) {
        remember(&pe.hints.hosts, self.key, self.host);
        pe.reviews_calls.set(true);
    }

    encoded_by_serde!();
}
