//! [`Cache`]: remote data that the PEs of a process fetch once, and share.

use std::any::Any;
use std::fmt;
use std::hash::Hash;
use std::sync::{Arc, Weak};

use async_lock::OnceCell;
use parking_lot::{Mutex, RwLock};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::scheduler::{PeLocal, part};

/// Names a cache in all processes. It is random, so that none from a checkpoint is taken for a new one.
type CacheId = u128;

/// The caches that a process has a handle to.
#[derive(Default)]
pub(crate) struct CacheTables(Mutex<FxHashMap<CacheId, Weak<dyn Any + Send + Sync>>>);

part! {
    /// The part of a PE through which a cache that arrives finds the process's table.
    pub(crate) struct Caches {
        uses() given(tables: Arc<CacheTables>);
    }
}

/// One process's entries of one cache.
struct Table<K, V> {
    id: CacheId,
    entries: RwLock<FxHashMap<K, Arc<OnceCell<Arc<V>>>>>,
    listed_in: Weak<CacheTables>,
}

impl<K, V> Drop for Table<K, V> {
    fn drop(&mut self) {
        let Some(tables) = self.listed_in.upgrade() else { return };
        let mut tables = tables.0.lock();
        // Another PE may have made a new table for this cache already.
        if tables.get(&self.id).is_some_and(|it| it.strong_count() == 0) {
            tables.remove(&self.id);
        }
    }
}

/// Remote values that each process fetches only once. They must not change during one phase of the
/// program, as the nodes of a tree do not while forces are computed.
///
/// ```
/// # use charmeuse::{Cache, Job, rpc};
/// # Job::new().pes(2).call::<(), _>(async |_| {
/// let squares = Cache::<u64, u64>::new();
/// assert_eq!(*squares.get(7, || rpc(1, 7, |_, key| key * key)).await, 49);
/// // The value is here now, so this closure is not called.
/// assert_eq!(*squares.get(7, || async { unreachable!() }).await, 49);
/// assert_eq!(squares.peek(&8), None);
/// # }).unwrap();
/// ```
///
/// Make a cache for each phase, and send it to the chares in the message that starts the phase.
/// Only its name travels. All its handles in one process share one table, which is dropped with the
/// last of them, so nothing has to be cleared. Keep a handle for the whole phase, or a value may be
/// fetched again. A chare that has moved or been restarted may find the cache empty.
///
/// To have many requests under way at once, join their futures, for example with `join_all` of the
/// crate `futures`. A lookup takes a lock that the PEs of the process share, so prefer few large
/// values to many small ones. The example `barnes-hut` fetches six levels of its tree at a time.
#[doc(alias = "CkCache", alias = "CkCacheManager")]
pub struct Cache<K, V>(Arc<Table<K, V>>);

impl<K: Send + Sync + 'static, V: Send + Sync + 'static> Cache<K, V> {
    /// A cache with nothing in it.
    ///
    /// # Panics
    ///
    /// If the system has no random numbers.
    #[expect(clippy::new_without_default, reason = "each one is a cache of its own")]
    pub fn new() -> Self {
        Self::named(charmeuse_net::random().expect("the system has random numbers"))
    }

    /// A handle to this process's table for `id`. A thread that is no PE gets a table of its own.
    fn named(id: CacheId) -> Self {
        let new = |listed_in| Arc::new(Table { id, entries: RwLock::default(), listed_in });
        let Some(tables) = Caches::try_with(|it| Some(it?.tables.clone())) else {
            return Self(new(Weak::new()));
        };
        let mut listed = tables.0.lock();
        let Some(found) = listed.get(&id).and_then(Weak::upgrade) else {
            let table = new(Arc::downgrade(&tables));
            listed.insert(id, Arc::downgrade(&table) as _);
            return Self(table);
        };
        drop(listed);
        Self(found.downcast().unwrap_or_else(|_| new(Weak::new())))
    }
}

impl<K: Hash + Eq, V> Cache<K, V> {
    /// The value of `key`. If no chare of this process has asked for it, this calls `fetch`, and awaits what that returns.
    /// Whoever asks meanwhile waits for that one request, and takes over if its entry is cancelled.
    pub async fn get<F: IntoFuture<Output = V>>(
        &self,
        key: K,
        fetch: impl FnOnce() -> F,
    ) -> Arc<V> {
        if let Some(value) = self.peek(&key) {
            return value;
        }
        let entry = self.0.entries.write().entry(key).or_default().clone();
        entry.get_or_init(|| async { Arc::new(fetch().await) }).await.clone()
    }

    /// The value of `key`, if it has come.
    pub fn peek(&self, key: &K) -> Option<Arc<V>> {
        self.0.entries.read().get(key)?.get().cloned()
    }
}

impl<K, V> Clone for Cache<K, V> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<K, V> fmt::Debug for Cache<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cache").field("len", &self.0.entries.read().len()).finish_non_exhaustive()
    }
}

impl<K, V> Serialize for Cache<K, V> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.id.to_le_bytes().serialize(serializer)
    }
}

impl<'de, K: Send + Sync + 'static, V: Send + Sync + 'static> Deserialize<'de> for Cache<K, V> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Deserialize::deserialize(deserializer).map(CacheId::from_le_bytes).map(Self::named)
    }
}
