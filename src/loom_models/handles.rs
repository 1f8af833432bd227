//! The drop-in's handle map, which is compiled here because it needs nothing else of the drop-in.
//!
//! The writer goes first in each race, or loom would find no other order: it compares a store only
//! with the last access before it, and that is the writer's own load.

#[path = "../../drop-in/src/handle_map.rs"]
#[allow(dead_code, reason = "the models use only the calls that may race")]
mod handle_map;

use std::sync::Arc;

use loom::sync::{Mutex, MutexGuard};

use self::handle_map::HandleMap;
use super::{Data, model, race};

type Map = HandleMap<Value, 2>;

/// Keys that share a chain.
const KEYS: [usize; 3] = [2, 4, 5];

/// loom checks that making, reading and dropping a value are ordered.
struct Value(usize, Data);

impl Value {
    fn new(number: usize) -> Self {
        Self(number, Data::default())
    }

    fn read(&self) -> usize {
        self.1.get();
        self.0
    }
}

impl Drop for Value {
    fn drop(&mut self) {
        self.1.bump();
    }
}

/// What the map takes from its parent module.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap()
}

fn insert(map: &Map, key: usize) {
    assert!(map.insert(key, Value::new(key)).1);
}

fn map_of(keys: &[usize]) -> Arc<Map> {
    let map = Map::default();
    keys.iter().for_each(|&key| insert(&map, key));
    Arc::new(map)
}

#[test]
fn a_reader_finds_a_new_entry_whole_or_not_at_all() {
    let [old, new, _] = KEYS;
    model(4, move || {
        let map = map_of(&[old]);
        let read = move |map: &Map| {
            assert!(map.glance(new).is_none_or(|value| value.read() == new));
            assert!(map.get(new).is_none_or(|value| value.read() == new));
            assert_eq!(map.get(old).map(Value::read), Some(old));
        };
        race(&map, move |map| insert(map, new), read);
        assert!(map.glance(old).is_none(), "the keys share a chain");
    });
}

#[test]
fn a_reader_walks_past_a_node_that_is_being_reused() {
    let [kept, removed, new] = KEYS;
    model(4, move || {
        let map = map_of(&[kept, removed]);
        let read = move |map: &Map| {
            assert_eq!(map.get(kept).map(Value::read), Some(kept));
            assert!(map.glance(new).is_none_or(|value| value.read() == new));
            assert!(map.get(new).is_none_or(|value| value.read() == new));
        };
        let reuse = |map: &Map| {
            // SAFETY: no thread looks this key up.
            unsafe { map.remove(removed) };
            insert(map, new);
        };
        race(&map, reuse, read);
        assert!(map.get(removed).is_none() && map.glance(new).is_some());
    });
}

#[test]
fn an_insert_takes_a_node_only_once_its_value_is_gone() {
    let [_, removed, new] = KEYS;
    model(4, move || {
        let map = map_of(&[removed]);
        // SAFETY: no thread looks this key up.
        race(&map, move |map| unsafe { map.remove(removed) }, move |map| insert(map, new));
        assert_eq!([removed, new].map(|key| map.get(key).map(Value::read)), [None, Some(new)]);
    });
}

#[test]
fn racing_inserts_of_one_key_agree_on_its_value() {
    model(4, || {
        let insert = |number| {
            move |map: &Map| {
                let (value, is_new) = map.insert(KEYS[0], Value::new(number));
                (value.read(), is_new)
            }
        };
        let outcome = race(&map_of(&[]), insert(1), insert(2));
        std::assert_matches!(outcome, ((1, true), (1, false)) | ((2, false), (2, true)));
    });
}
