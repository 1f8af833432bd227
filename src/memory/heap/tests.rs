//! Free ranges and the shared heap.

use std::slice;

use fastrand::Rng;

use super::arenas::{Heap, STRICT_ACCOUNTING};
use super::pages::residency;
use super::ranges::FreeRanges;
use crate::memory::Block;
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

/// Blocks share pages with each other, and get the pages of those that have gone.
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
            assert_eq!(Block::map(block.location(), len).unwrap().as_ptr(), block.as_ptr());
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
fn a_block_in_a_spare_arena_is_zero() {
    let len = 17 << 20;
    for _ in 0..3 {
        let block = Block::new(len, 1).unwrap();
        // SAFETY: the bytes are the block's.
        let bytes = unsafe { slice::from_raw_parts_mut(block.as_ptr(), len) };
        assert!(bytes == vec![0; len]);
        bytes.fill(1);
    }
}

fn resident_bytes(block: &Block, len: usize) -> usize {
    let start = block.as_ptr().addr();
    residency(start..start + len).iter().filter(|run| run.1).map(|run| run.0.len()).sum()
}

#[test]
fn untouched_memory_has_no_pages_unless_accounting_is_strict() {
    let len = 64 << 20;
    let made = resident_bytes(&Block::new(len, 1).unwrap(), len);
    assert!(*STRICT_ACCOUNTING || made < len / 8, "{made} bytes exist");
}

#[test]
fn clearing_neither_makes_pages_nor_drops_them() {
    let len = 64 << 20;
    let block = Block::new(len, 1).unwrap();
    let (start, written) = (block.as_ptr(), [0, 77, len / 2, len - 1]);
    // SAFETY: all of these bytes are the block's.
    unsafe {
        written.iter().for_each(|&at| start.add(at).write(1));
        let before = resident_bytes(&block, len);
        super::pages::clear(start.addr() + 1..start.addr() + len);
        assert_eq!(resident_bytes(&block, len), before);
        assert_eq!(written.map(|at| start.add(at).read()), [1, 0, 0, 0]);
    }
}

#[test]
fn huge_pages_keep_a_blocks_bytes_and_make_no_untouched_page() {
    let (len, touched) = (80 << 20, 5 << 20);
    let block = Block::new(len, 1).unwrap();
    // SAFETY: the bytes are the block's.
    let bytes = unsafe { slice::from_raw_parts_mut(block.as_ptr().add(4096), touched) };
    bytes.fill(7);
    let before = resident_bytes(&block, len);
    block.use_huge_pages();
    assert_eq!(resident_bytes(&block, len), before);
    assert!(bytes.iter().all(|&byte| byte == 7));
}

#[test]
fn the_newest_empty_arenas_are_used_again_where_they_fit() {
    const MIB: usize = 1 << 20;
    let mut heap = Heap::EMPTY;
    let starts = [20, 30, 30, 66].map(|mib| heap.take(mib * MIB, 1).unwrap());
    let lengths_dropped = starts.map(|start| {
        heap.retire(start).iter().map(|arena| arena.backing.name.bytes() / MIB).sum::<usize>()
    });
    assert_eq!(lengths_dropped, [0, 0, 20, 66]);
    for (mib, align) in [(20, 1), (31, 1), (30, 4 * MIB)] {
        assert!(!starts[1..3].contains(&heap.take(mib * MIB, align).unwrap()));
    }
    assert_eq!([30, 27].map(|mib| heap.take(mib * MIB, 1).unwrap()), [starts[2], starts[1]]);
}

#[test]
fn blocks_as_large_and_as_aligned_as_an_arena_fit() {
    for (bytes, align) in [(16 << 20, 2 << 20), ((16 << 20) + 1, 1), (8, 4 << 20), (8, 1 << 30)] {
        let block = Block::new(bytes, align).unwrap();
        assert!(block.location().exists() && block.as_ptr().addr().is_multiple_of(align));
    }
}

#[test]
fn impossible_blocks_are_errors() {
    for (bytes, align) in [(usize::MAX, 1), (isize::MAX as usize, 1), (1 << 60, 1), (8, 3), (8, 0)]
    {
        assert!(Block::new(bytes, align).is_err(), "{bytes} bytes aligned to {align}");
    }
}
