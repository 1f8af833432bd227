//! Free ranges and the shared heap.

use std::slice;

use fastrand::Rng;

use super::ranges::FreeRanges;
use crate::memory::{Block, heap};
use crate::testing::for_each_seed;

#[test]
fn free_ranges_give_out_each_byte_once_and_merge_again() {
    const ALL: std::ops::Range<usize> = 3..500;
    for_each_seed(300, |seed| {
        let (mut random, mut free) = (Rng::with_seed(seed), FreeRanges::default());
        let (mut is_free, mut taken) =
            (Vec::from_iter((0..ALL.end).map(|at| at >= ALL.start)), vec![]);
        free.give(ALL);
        for _ in 0..100 {
            let (len, align) = (random.usize(1..60), 1 << random.u8(..5));
            match free.take(len, align) {
                Some(start) => {
                    assert!(start % align == 0 && !is_free[start..start + len].contains(&false));
                    is_free[start..start + len].fill(false);
                    taken.push(start..start + len);
                }
                None => assert!(is_free.windows(len + align).all(|run| run.contains(&false))),
            }
            if let Some(index) = random.choice(0..2 * taken.len()).filter(|&i| i < taken.len()) {
                is_free[taken[index].clone()].fill(true);
                free.give(taken.swap_remove(index));
            }
        }
        taken.into_iter().for_each(|range| free.give(range));
        assert_eq!((free.take(ALL.len(), 1), free.take(1, 1)), (Some(ALL.start), None));
    });
}

/// Blocks share pages with each other, and the long ones give theirs back to the system.
#[test]
fn a_block_is_zero_whatever_was_there_and_keeps_its_bytes_while_others_go() {
    // SAFETY: each block has its length, and only one slice of it exists at a time.
    let bytes = |block: &Block, len| unsafe { slice::from_raw_parts_mut(block.as_ptr(), len) };
    for_each_seed(10, |seed| {
        let (mut random, mut blocks) = (Rng::with_seed(seed), Vec::new());
        for fill in 1..=100 {
            let longest = [100, 5000, 150_000][random.usize(..3)];
            let (len, align) = (random.usize(..longest), 1 << random.u8(..14));
            let block = Block::new(len, align).unwrap();
            assert!(block.as_ptr().addr().is_multiple_of(align.max(64)));
            assert_eq!(heap::map(block.location()).unwrap(), block.as_ptr());
            assert!(bytes(&block, len) == vec![0; len]);
            bytes(&block, len).fill(fill);
            blocks.push((block, len, fill));
            if random.bool() {
                let (block, len, fill) = blocks.swap_remove(random.usize(..blocks.len()));
                assert!(bytes(&block, len) == vec![fill; len]);
            }
        }
    });
}

#[test]
fn impossible_blocks_are_errors() {
    for (bytes, align) in [(usize::MAX, 1), (isize::MAX as usize, 1), (1 << 60, 1), (8, 3), (8, 0)]
    {
        assert!(Block::new(bytes, align).is_err(), "{bytes} bytes aligned to {align}");
    }
}
