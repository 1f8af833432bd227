//! Arrays, grids and mailboxes at real sizes, with real threads, and when they are misused.

use std::io;

use farside::{Array, Distribution, Error, GridSpec, Op, Result};

use super::Scenario;
use crate::context::{Context, assert_fails, on_threads};
use crate::named;

pub const ALL: &[Scenario] = named![
    threads_share_an_array,
    a_long_sum_leaves_other_elements_alone,
    misuse_leaves_an_array_as_it_was,
    ranks_must_agree_on_a_collection,
    misuse_leaves_a_grid_as_it_was,
    #[cfg(feature = "ndarray")]
    views_may_have_any_strides,
    threads_send_while_the_owner_replies,
    an_exchange_outlives_the_errors_of_its_closures,
    requests_do_not_pile_up_their_answers,
];

fn contents(array: &Array<u32>) -> Result<Vec<u32>> {
    array.sync()?;
    let contents = array.request_read(0, vec![0; array.len()])?.wait()?;
    array.sync().map(|()| contents)
}

fn threads_share_an_array(cx: &Context) -> Result<()> {
    // A list of the first length goes by owner in several chunks, and one of the second by a copy.
    for (len, distribution) in [(4_200_001, Distribution::Block), (1001, Distribution::Cyclic)] {
        let array = cx.farside.array::<u32>(&cx.world(), len, distribution)?;
        let mut random = fastrand::Rng::with_seed(1);
        let indices = Vec::from_iter((0..130_000).map(|_| random.usize(..len)));
        on_threads(3, |thread| match thread {
            0 => array.scatter_op(&indices, &[1], Op::Sum),
            1 => array.scatter_fetch_op(&indices, &[2], &mut vec![0; indices.len()], Op::Sum),
            _ => indices[..1000].iter().try_for_each(|&index| array.update(index, 4, Op::Sum)),
        })?;
        array.sync()?;
        let (mut expected, mut found) = (vec![0; len], vec![0; indices.len()]);
        for (position, &index) in indices.iter().enumerate() {
            expected[index] += cx.size as u32 * if position < 1000 { 7 } else { 3 };
        }
        array.gather(&indices, &mut found)?;
        assert!(indices.iter().map(|&index| expected[index]).eq(found));
    }
    Ok(())
}

/// One thread adds to the even elements, while another counts in an odd one without atomics.
fn a_long_sum_leaves_other_elements_alone(cx: &Context) -> Result<()> {
    let array = cx.farside.array::<u32>(&cx.world(), 8 * cx.size as usize, Distribution::Block)?;
    let (evens, odd) =
        (Vec::from_iter((0..array.len()).map(|index| index & !1)), 8 * cx.rank as usize + 1);
    on_threads(2, |thread| match thread {
        0 => (0..1000).try_for_each(|_| array.scatter_op(&evens, &[1], Op::Sum)),
        _ => (0..50_000).try_for_each(|_| array.set(odd, array.get(odd)? + 1)),
    })?;
    assert_eq!(contents(&array)?[odd - 1..=odd], [2000 * cx.size as u32, 50_000]);
    Ok(())
}

fn misuse_leaves_an_array_as_it_was(cx: &Context) -> Result<()> {
    let mut array = cx.farside.array::<u32>(&cx.world(), 100, Distribution::Block)?;
    array.set_name("counts");
    let message = assert_fails!(array.write(99, &[1, 1]), Error::Index { .. });
    assert_eq!(message, "counts: elements 99..101 are outside the 100 of dimension 0");
    for bad in [100, usize::MAX] {
        assert_fails!(array.get(bad), Error::Index { .. });
        assert_fails!(array.update(bad, 1, Op::Sum), Error::Index { .. });
        assert_fails!(array.read(bad, &mut [0]), Error::Index { .. });
        for list in [vec![0, bad], [vec![0; 70_000], vec![bad]].concat()] {
            assert_fails!(array.scatter(&list, &[1]), Error::Index { .. });
            assert_fails!(array.scatter_op(&list, &[1], Op::Sum), Error::Index { .. });
            assert_fails!(array.gather(&list, &mut vec![0; list.len()]), Error::Index { .. });
        }
    }
    let message = assert_fails!(array.scatter(&[1, 2, 3], &[1, 1]), Error::Argument(_));
    assert_eq!(message, "counts: `values` has 2 elements instead of 3");
    assert_fails!(array.gather(&[1], &mut []), Error::Argument(_));
    assert_fails!(array.scatter_fetch_op(&[1], &[1], &mut [], Op::Sum), Error::Argument(_));
    assert_fails!(array.scatter_op(&[1], &[1], Op::MinLoc), Error::Operation { .. });
    array.read_in_place(|array, _| {
        assert_fails!(array.scatter(&[1], &[1]), Error::WrongEpoch { .. });
        assert_fails!(array.scatter_op(&[1; 100], &[1], Op::Sum), Error::WrongEpoch { .. });
        assert_fails!(array.compare_and_swap(1, 0, 1), Error::WrongEpoch { .. });
        array.scatter_fetch_op(&[1], &[], &mut [0], Op::NoOp)
    })?;
    assert_eq!(contents(&array)?, [0; 100]);

    let empty = cx.farside.array::<u32>(&cx.world(), 0, Distribution::Cyclic)?;
    empty.scatter(&[], &[])?;
    assert_fails!(empty.gather(&[0], &mut [0]), Error::Index { .. });
    assert_eq!(contents(&empty)?, []);
    Ok(())
}

fn ranks_must_agree_on_a_collection(cx: &Context) -> Result<()> {
    let (farside, world, is_first) = (&cx.farside, &cx.world(), cx.rank == 0);
    assert_fails!(
        farside.array::<u64>(world, usize::MAX, Distribution::Block),
        (Error::Argument(_) | Error::PeerFailed { .. })
    );
    assert_fails!(farside.array::<()>(world, 1, Distribution::Block), Error::Argument(_));
    assert_fails!(farside.mailbox::<()>(world), Error::Argument(_));
    assert_fails!(
        farside.grid::<u8, 2>(world, GridSpec::new([9, 9]).ranks([5, 1])),
        Error::Argument(_)
    );
    assert_fails!(
        farside.grid::<u8, 2>(world, GridSpec::new([9, 9]).ghosts([0, 10])),
        Error::Argument(_)
    );
    assert_fails!(farside.grid::<u8, 2>(world, [usize::MAX; 2]), Error::Argument(_));
    if cx.size > 1 {
        let len = 8 + usize::from(is_first);
        assert_fails!(farside.array::<u8>(world, len, Distribution::Block), Error::Argument(_));
        assert_fails!(farside.grid::<u8, 2>(world, [8, len]), Error::Argument(_));
        let mixed = if is_first {
            farside.mailbox::<u64>(world).map(drop)
        } else {
            cx.allocate::<u64>(1).map(drop)
        };
        assert_fails!(mixed, Error::ElementMismatch { .. });
    }
    Ok(())
}

#[expect(clippy::reversed_empty_ranges, reason = "that is the misuse")]
fn misuse_leaves_a_grid_as_it_was(cx: &Context) -> Result<()> {
    let mut grid = cx.farside.grid::<u8, 3>(&cx.world(), [4, 5, 6])?;
    assert_fails!(
        grid.write([0..1, 4..6, 0..1], &[1; 2]),
        Error::Index { dimension: 1, len: 5, .. }
    );
    assert_fails!(grid.write([0..1, 0..1, 3..2], &[]), Error::Index { dimension: 2, .. });
    assert_fails!(grid.accumulate([0..2, 0..2, 0..2], &[1; 7], Op::Sum), Error::Argument(_));
    assert_fails!(grid.patch_of(cx.size), Error::Rank { .. });
    assert!(grid.with_local(|mine| mine.iter().all(|&element| element == 0))?);
    Ok(())
}

#[cfg(feature = "ndarray")]
fn views_may_have_any_strides(cx: &Context) -> Result<()> {
    use farside::ndarray::{Array3, s};

    let mut grid = cx.farside.grid::<usize, 3>(&cx.world(), [6, 7, 8])?;
    let source = Array3::from_shape_fn((16, 7, 6), |(i, j, k)| 100 * i + 10 * j + k);
    let values = source.slice(s![..;2, ..;-1, ..]).reversed_axes();
    grid.accumulate_view([0; 3], values, Op::Max)?;
    let [i, j, k] = grid.local_patch();
    grid.read_in_place_view(|grid, mine| {
        assert_eq!(mine, values.slice(s![i, j, k]));
        let mut copy = Array3::zeros((5, 6, 9));
        assert_fails!(
            grid.read_view([1, 1, 0], copy.view_mut()),
            Error::Index { dimension: 2, .. }
        );
        grid.read_view([1, 1, 1], copy.slice_mut(s![..;-1, .., 2..]))?;
        assert_eq!(copy.slice(s![..;-1, .., 2..]), values.slice(s![1.., 1.., 1..]));
        Ok::<_, Error>(())
    })?;
    let doubled = values.map(|value| 2 * value);
    if cx.rank == 0 {
        grid.write_view([0; 3], doubled.view())?;
    }
    let [i, j, k] = grid.local_patch();
    grid.with_local_view(|mine| assert_eq!(mine, doubled.slice(s![i, j, k])))
}

fn threads_send_while_the_owner_replies(cx: &Context) -> Result<()> {
    const EACH: u64 = 100_000;
    let (mut mailbox, mut sums) = (cx.farside.mailbox::<[u64; 2]>(&cx.world())?, [0; 2]);
    let (next, previous) = (cx.next, cx.previous);
    let total = mailbox.exchange_from_threads(
        |senders| {
            let send = |_| {
                senders.with_outbox(|outbox| (0..EACH).try_for_each(|n| outbox.send(next, [0, n])))
            };
            on_threads(3, send).map(drop)
        },
        |values, outbox| {
            values.iter().for_each(|&[kind, n]| sums[kind as usize] += n);
            let mut requests = values.iter().filter(|value| value[0] == 0);
            requests.try_for_each(|&[_, n]| outbox.send(previous, [1, n]))
        },
    )?;
    assert_eq!((total, sums), (6 * EACH * cx.size as u64, [3 * EACH * (EACH - 1) / 2; 2]));
    Ok(())
}

fn an_exchange_outlives_the_errors_of_its_closures(cx: &Context) -> Result<()> {
    let mut mailbox = cx.farside.mailbox::<u64>(&cx.world())?;
    let outcome = mailbox.exchange::<Box<dyn std::error::Error>>(
        |outbox| Ok((0..500_000).try_for_each(|n| outbox.send(0, n))?),
        |_, _| Err(io::Error::other("the disk is full").into()),
    );
    let expected =
        if cx.rank == 0 { Err("the disk is full".into()) } else { Ok(500_000 * cx.size as u64) };
    assert_eq!(outcome.map_err(|error| error.to_string()), expected);

    let mut received = Vec::new();
    let outcome = mailbox.exchange(
        |outbox| outbox.send(cx.next, 7).and_then(|()| outbox.send(-1, 8)),
        |values, _| {
            received.extend_from_slice(values);
            Ok(())
        },
    );
    assert_fails!(outcome, Error::Rank { rank: -1, .. });
    assert_eq!(received, [7]);
    Ok(())
}

/// A rank sends itself 64 MB of answers, but holds only those to about one batch of requests.
fn requests_do_not_pile_up_their_answers(cx: &Context) -> Result<()> {
    type Page = [u64; 256];
    const REQUEST: Page = [0; 256];
    let mut mailbox = cx.farside.mailbox::<Page>(&cx.world())?;
    let (mut held, mut most) = (0, 0);
    let total = mailbox.exchange(
        |outbox| (0..2000).try_for_each(|_| outbox.send(cx.rank, REQUEST)),
        |values, outbox| {
            let requests = values.iter().filter(|&value| *value == REQUEST).count();
            held = held + 16 * requests - (values.len() - requests);
            most = most.max(held);
            (0..16 * requests).try_for_each(|_| outbox.send(cx.rank, [1; 256]))
        },
    )?;
    assert_eq!((total, held), (34_000 * cx.size as u64, 0));
    assert!(most * size_of::<Page>() < 2 << 20, "{most} answers were held");
    Ok(())
}
