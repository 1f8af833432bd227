//! A hash table that is spread over all ranks, and counts keys without locks: a key claims its
//! slot by compare-and-swap, and its count grows by accumulate.

use farside::{Epoch, Op, Result};

const SLOTS_PER_RANK: usize = 1024;
const KEYS: u64 = 500;
/// The key of a free slot.
const FREE: u64 = 0;

/// A slot is two elements: a key and its count.
struct Table<'a, 'env> {
    epoch: &'a Epoch<'env, u64>,
    ranks: usize,
}

impl Table<'_, '_> {
    /// The rank and offset of each slot where `key` may be, in the order to try them.
    fn slots(&self, key: u64) -> impl Iterator<Item = (i32, usize)> {
        let slots = self.ranks * SLOTS_PER_RANK;
        let home = (key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as usize;
        (home..home + slots)
            .map(move |slot| ((slot % slots / SLOTS_PER_RANK) as i32, 2 * (slot % SLOTS_PER_RANK)))
    }

    fn add(&self, key: u64, amount: u64) -> Result<()> {
        for (rank, offset) in self.slots(key) {
            let owner = self.epoch.compare_and_swap(FREE, key, rank, offset)?;
            if owner == FREE || owner == key {
                return self.epoch.accumulate(&[amount], rank, offset + 1, Op::Sum);
            }
        }
        panic!("the table is full");
    }

    fn count(&self, key: u64) -> Result<Option<u64>> {
        for (rank, offset) in self.slots(key) {
            let mut slot = [0; 2];
            self.epoch.read(&mut slot, rank, offset)?;
            match slot {
                [FREE, _] => break,
                [owner, count] if owner == key => return Ok(Some(count)),
                _ => {}
            }
        }
        Ok(None)
    }
}

/// Run with `mpirun -n 4 target/release/examples/hash_table`.
pub fn main() {
    farside::run(|farside| {
        let window = farside.allocate::<u64>(&farside.world(), 2 * SLOTS_PER_RANK)?;
        let ranks = window.size() as usize;
        window.lock_all(|epoch| {
            let table = Table { epoch, ranks };
            // Every rank adds every key, so they race for the slots.
            for key in 1..=KEYS {
                table.add(key, key)?;
            }
            epoch.flush_all()?;
            window.barrier()?;

            for key in 1..=KEYS {
                assert_eq!(table.count(key)?, Some(key * ranks as u64));
            }
            assert_eq!(table.count(KEYS + 1)?, None);
            Ok(())
        })?;
        println!("rank {}: all {KEYS} keys have the right count", window.rank());
        Ok(())
    });
}
