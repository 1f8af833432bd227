//! A hash map that finds its most recent key again without hashing.
//!
//! Frames come and go in long series for one window and one peer, and each passes several maps.

use std::hash::Hash;

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

pub struct RecentMap<K, V> {
    entries: IndexMap<K, V, FxBuildHasher>,
    /// Only a guess: removals move entries.
    recent: usize,
}

impl<K, V> Default for RecentMap<K, V> {
    fn default() -> Self {
        Self { entries: IndexMap::default(), recent: 0 }
    }
}

impl<K: Copy + Eq + Hash, V> RecentMap<K, V> {
    #[inline]
    fn is_recent(&self, key: K) -> bool {
        self.entries.get_index(self.recent).is_some_and(|(recent, _)| *recent == key)
    }

    #[inline(never)]
    fn find(&mut self, key: K) -> bool {
        self.entries.get_index_of(&key).map(|index| self.recent = index).is_some()
    }

    #[inline]
    pub fn get_mut(&mut self, key: K) -> Option<&mut V> {
        (self.is_recent(key) || self.find(key)).then(|| &mut self.entries[self.recent])
    }

    #[inline(always)]
    pub fn get_or_insert_with(&mut self, key: K, make: impl FnOnce() -> V) -> &mut V {
        if !(self.is_recent(key) || self.find(key)) {
            self.insert(key, make());
        }
        &mut self.entries[self.recent]
    }

    #[cold]
    pub fn insert(&mut self, key: K, value: V) {
        self.recent = self.entries.insert_full(key, value).0;
    }

    pub fn remove(&mut self, key: K) -> Option<V> {
        self.entries.swap_remove(&key)
    }

    pub fn get(&self, key: K) -> Option<&V> {
        self.entries.get(&key)
    }

    pub fn values(&self) -> impl ExactSizeIterator<Item = &V> {
        self.entries.values()
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut V> {
        self.entries.values_mut()
    }
}
