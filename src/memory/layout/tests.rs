//! Shapes and cursors against a list of every byte's offset.

use fastrand::Rng;

use crate::memory::{Cursor, Layout, Run, Shape, Sink, Source, Walk, racy};
use crate::testing::{for_each_seed, random_bytes};

fn offsets(Run { offset, len, count, stride }: Run) -> Vec<isize> {
    let block = |index| (0..len as isize).map(move |byte| offset + index * stride + byte);
    (0..count as isize).flat_map(block).collect()
}

/// Small numbers, so that blocks often touch, overlap, repeat evenly or are empty.
fn random_run(random: &mut Rng) -> Run {
    let (len, count) = (random.usize(..5), random.usize(..4));
    Run { offset: random.isize(-8..8), len, count, stride: random.isize(-5..=5) }
}

/// A layout made of runs and of repeated layouts, and its bytes.
fn random_layout(random: &mut Rng, depth: u8) -> (Layout, Vec<isize>) {
    let (mut layout, mut bytes) = (Layout::default(), Vec::new());
    for _ in 0..random.u8(..4) {
        let shift = random.isize(-4..4);
        with_random_shape(random, depth, |_, shape, more| {
            layout.extend(shape, shift).unwrap();
            bytes.extend(more.iter().map(|byte| byte + shift));
        });
    }
    (layout, bytes)
}

fn with_random_shape(
    random: &mut Rng,
    depth: u8,
    mut visit: impl FnMut(&mut Rng, Shape<'_>, Vec<isize>),
) {
    let run = random_run(random);
    match random.u8(..if depth == 0 { 2 } else { 5 }) {
        0 => visit(random, Shape::Bytes(run.len), offsets(Run::block(0, run.len))),
        1 => visit(random, Shape::Strided(run), offsets(run)),
        _ => {
            let ((layout, one), extent) = (&random_layout(random, depth - 1), random.isize(-9..=9));
            let copy = |index| one.iter().map(move |byte| byte + index * extent);
            let bytes = (0..run.count as isize).flat_map(copy).collect();
            visit(random, Shape::Repeated { layout, count: run.count, extent }, bytes);
        }
    }
}

#[test]
fn a_layout_keeps_its_bytes_in_order_whatever_it_merges() {
    for_each_seed(10_000, |seed| {
        let (layout, bytes) = random_layout(&mut Rng::with_seed(seed), 3);
        assert_eq!(layout.runs().iter().copied().flat_map(offsets).collect::<Vec<_>>(), bytes);
        assert_eq!(layout.bytes(), bytes.len());
        assert_eq!(layout.first_block().map(|block| block.offset), bytes.first().copied());
    });
}

#[test]
fn a_layout_of_blocks_is_the_one_that_pushes_make() {
    let describe = |layout: Layout| {
        let measure = Shape::Repeated { layout: &layout, count: 1, extent: 0 }.measure().unwrap();
        (layout.runs().to_vec(), measure.bytes, measure.bounds, measure.granule)
    };
    for_each_seed(10_000, |seed| {
        let random = &mut Rng::with_seed(seed);
        let (count, unit) = (random.usize(..6), [1, 2, 1 << 60][random.usize(..3)]);
        let block = |_| (random.isize(-7..8) * unit as isize, random.usize(..5) * unit);
        let (blocks, mut pushed) = (Vec::from_iter((0..count).map(block)), Layout::default());
        let outcome = blocks.iter().try_for_each(|&(at, len)| pushed.push(Run::block(at, len)));
        assert_eq!(Layout::of_blocks(blocks).map(describe), outcome.map(|()| describe(pushed)));
    });
}

#[test]
fn a_measure_is_exact() {
    for_each_seed(10_000, |seed| {
        with_random_shape(&mut Rng::with_seed(seed), 3, |_, shape, bytes| {
            let measure = shape.measure().unwrap();
            let bounds = bytes.iter().min().zip(bytes.iter().max());
            let bounds = bounds.map_or(0..0, |(&low, &high)| low as i128..high as i128 + 1);
            assert_eq!((measure.bytes, measure.bounds), (bytes.len(), bounds));
            let is_block =
                |chunk: &[isize]| chunk.array_windows().all(|&[at, next]| at + 1 == next);
            assert!(bytes.len().is_multiple_of(measure.granule));
            assert!(bytes.chunks(measure.granule.max(1)).all(is_block));
        });
    });
}

/// Whether at most the rest of a block and the rest of its run are left.
fn is_last_run(mut cursor: Cursor<'_>) -> bool {
    std::iter::from_fn(|| cursor.take_bytes(usize::MAX)).count() <= 2
}

#[test]
fn a_cursor_yields_the_same_bytes_however_it_is_cut() {
    for_each_seed(10_000, |seed| {
        with_random_shape(&mut Rng::with_seed(seed), 3, |random, shape, bytes| {
            let (mut cursor, mut walked) = (Cursor::new(shape, 100), Vec::new());
            while let Some(block) = cursor.block_len() {
                if random.u8(..4) == 0 {
                    cursor.take_runs_while(|run| {
                        let takes = random.u8(..8) > 0;
                        walked.extend(offsets(run.moved(-100)).into_iter().filter(|_| takes));
                        takes
                    });
                    continue;
                }
                assert!(cursor.has_more_runs() || is_last_run(cursor.clone()));
                let (len, limit) = (random.usize(1..=block), random.usize(1..10));
                let run = if random.bool() {
                    cursor.take(len, random.usize(1..=cursor.blocks_of(len)))
                } else {
                    cursor.take_bytes(limit).filter(|run| run.len * run.count <= limit).unwrap()
                };
                assert!(run.len * run.count > 0);
                walked.extend(offsets(run).into_iter().map(|byte| byte - 100));
            }
            assert_eq!(walked, bytes);
        });
    });
}

#[test]
fn extreme_shapes_are_measured_exactly_or_refused() {
    const SIZES: [usize; 7] = [0, 1, 2, 1 << 32, isize::MAX as usize, 1 << 63, usize::MAX];
    const STEPS: [isize; 7] = [isize::MIN, isize::MIN / 2, -1, 0, 1, 1 << 32, isize::MAX];
    for_each_seed(10_000, |seed| {
        let random = &mut Rng::with_seed(seed);
        let [len, count, copies] = [(); 3].map(|()| random.choice(SIZES).unwrap());
        let [offset, stride, extent] = [(); 3].map(|()| random.choice(STEPS).unwrap());
        let reach = (count.max(1) - 1) as i128 * stride as i128;
        let low = reach.min(0).saturating_add(offset as i128);
        let high = reach.max(0).saturating_add(offset as i128 + len as i128);
        let bytes = (len as i128).saturating_mul(count as i128);
        let all = [low, high, high.saturating_sub(low), bytes];
        let fits = bytes == 0 || all.iter().all(|&value| isize::try_from(value).is_ok());
        let mut layout = Layout::default();
        assert_eq!(layout.push(Run { offset, len, count, stride }).is_ok(), fits);
        assert_eq!(layout.bytes() as i128, if fits { bytes } else { 0 });
        let shape = Shape::Repeated { layout: &layout, count: copies, extent };
        if let Ok(measure) = shape.measure() {
            let first = Cursor::new(shape, 0).take_bytes(usize::MAX).map(|run| run.bounds());
            assert_eq!(first.is_some(), measure.bytes > 0);
            let is_inside = |at| (measure.bounds.start..=measure.bounds.end).contains(&at);
            assert!(first.is_none_or(|first| is_inside(first.start) && is_inside(first.end)));
        }
    });
}

fn record() -> Layout {
    let mut record = Layout::default();
    [Run::block(0, 4), Run::block(8, 6)].into_iter().for_each(|run| record.push(run).unwrap());
    record
}

#[test]
fn a_layout_takes_memory_by_its_description_at_any_depth() {
    let allocated = allocation_counter::measure(|| {
        let (mut layout, mut extent) = (record(), 16);
        for _ in 0..20 {
            let mut outer = Layout::default();
            for (count, shift) in [(3, 0), (2, 4 * extent)] {
                outer.extend(Shape::Repeated { layout: &layout, count, extent }, shift).unwrap();
            }
            (layout, extent) = (outer, 6 * extent);
        }
        assert_eq!(layout.bytes(), 10 * 5usize.pow(20));
        let mut cursor = Cursor::new(Shape::Repeated { layout: &layout, count: 1, extent }, 0);
        let starts = std::iter::from_fn(|| cursor.take_bytes(usize::MAX)).map(|run| run.offset);
        // Record 125 is the first of the second copy at the fourth level.
        assert_eq!(starts.step_by(2).nth(125), Some(16 * 6 * 6 * 6));
    });
    assert!(allocated.bytes_total < 32 << 10, "{allocated:?}");
}

#[test]
fn a_layout_that_grows_leaves_those_that_hold_it_as_they_were() {
    let (mut inner, mut outer) = (record(), Layout::default());
    outer.extend(Shape::Repeated { layout: &inner, count: 100, extent: 32 }, 0).unwrap();
    assert_eq!(outer.runs().len(), 200);
    inner.push(Run::block(20, 1)).unwrap();
    outer.extend(Shape::Repeated { layout: &inner, count: 100, extent: 32 }, 3200).unwrap();
    assert_eq!((outer.runs().len(), outer.bytes()), (500, 2100));
}

#[test]
fn two_walks_pair_their_bytes_in_order() {
    const MIDDLE: isize = 512;
    for_each_seed(10_000, |seed| {
        with_random_shape(&mut Rng::with_seed(seed), 3, |random, to, targets| {
            // The same shape on both sides takes a way of its own.
            let other = &mut Rng::with_seed(seed + u64::from(random.bool()));
            with_random_shape(other, 3, |_, from, sources| {
                let source = random_bytes(random, 2 * MIDDLE as usize);
                let (mut found, mut wanted) = (vec![0; source.len()], vec![0; source.len()]);
                for (to, from) in targets.iter().zip(&sources) {
                    wanted[(MIDDLE + to) as usize] = source[(MIDDLE + from) as usize];
                }
                // SAFETY: no random shape reaches as far as `MIDDLE`.
                let (mut to, mut from) = unsafe {
                    (
                        Walk::<true>::new(found.as_mut_ptr().offset(MIDDLE), to),
                        Walk::<false>::new(source.as_ptr().offset(MIDDLE), from),
                    )
                };
                let mut left = targets.len().min(sources.len());
                while left > 0 {
                    let bytes = random.usize(1..=left);
                    to.zip(&mut from, bytes, |to, from| to.copy_from(from));
                    left -= bytes;
                }
                assert_eq!(found, wanted);
            });
        });
    });
}

#[test]
fn a_copy_moves_its_blocks_at_any_length_and_distance() {
    let random = &mut Rng::with_seed(0);
    let start = random_bytes(random, 2 << 20);
    let lens = (0..=130).chain([2048, 2049, 24 << 10, (256 << 10) + 5]);
    for (len, count) in lens.flat_map(|len| [1, 3, 9].map(|count| (len, count))) {
        // Far apart, by a little more and a little less than whole pages, and overlapping.
        for distance in [1 << 20, (1 << 20) + 8, (1 << 20) - 8, 8, -8] {
            let (count, stride) = if len > 130 { (1, 0) } else { (count, 200) };
            let from = Run { offset: 9, len, count, stride };
            let to = from.moved(distance);
            let end = to.bounds().end as usize + 100;
            let (mut found, mut wanted) = (start[..end].to_vec(), start[..end].to_vec());
            for at in (0..count as isize).map(|index| from.offset + index * stride) {
                wanted.copy_within(at as usize..at as usize + len, (at + distance) as usize);
            }
            let base = found.as_mut_ptr();
            // SAFETY: both runs lie in the vector.
            unsafe { Sink::new(base, to).copy_from(Source::new(base, from)) };
            assert!(found == wanted, "{count} of {len} bytes, {distance} apart");
        }
    }
}

#[test]
fn racing_loads_give_only_bytes_that_were_stored() {
    fn race<const N: usize>() {
        let mut memory = [[0u8; N]; 3];
        let address = memory[1..].as_mut_ptr().expose_provenance();
        let place = || std::ptr::with_exposed_provenance_mut::<[u8; N]>(address);
        // SAFETY: the memory outlives the threads, and only `racy` touches it meanwhile.
        std::thread::scope(|scope| unsafe {
            scope.spawn(|| (0..=200).step_by(2).for_each(|byte| racy::store(place(), [byte; N])));
            // This would never end if the load were moved out of the loop.
            while racy::load(place()) != [200; N] {
                assert!(racy::load(place()).iter().all(|byte| byte % 2 == 0));
            }
        });
        assert_eq!(memory, [[0; N], [200; N], [0; N]]);
    }
    [race::<1>, race::<8>, race::<15>, race::<64>, race::<5000>].iter().for_each(|race| race());
}
