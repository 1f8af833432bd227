//! Arrays, grids and mailboxes on the simulated network, against the same work done serially.
//!
//! Every rank draws the whole program from the seed, does its own part, and so knows all results.

use std::array;
use std::cell::Cell;
use std::rc::Rc;

use bytemuck::Pod;
use fastrand::Rng;

use super::job::{Host, Job};
use super::scheduler::pause;
use crate::collections::Geometry;
use crate::protocol::wire::Extent;
use crate::testing::{Blueprint, Part, for_each_seed};
use crate::{Array, Distribution, Error, Grid, GridSpec, Mailbox, Op, Patch, Result, Window};

/// Runs `program` on each rank of a zeroed window with `len(rank)` elements, over all three routes.
fn run<T: Pod>(
    seed: u64,
    ranks: u32,
    len: impl Fn(u32) -> usize,
    program: impl Fn(&Host, Window<T>) -> Result<()> + Copy + 'static,
) {
    let (mut random, unit) = (Rng::with_seed(!seed), size_of::<T>());
    let extents = (0..ranks).map(|rank| Extent { bytes: len(rank) * unit, unit }).collect();
    let (per_node, is_mapped) = (random.u32(1..=ranks), random.u8(..4) > 0);
    let blueprint =
        Blueprint { extents, is_mapped, serial: seed % 2, ..Blueprint::new(ranks, per_node) };
    let running = Rc::new(Cell::new(ranks));
    let main = |part: Part| {
        // SAFETY: no rank runs yet.
        unsafe { part.memory.base().write_bytes(0, part.local.own.extent.bytes) };
        let running = running.clone();
        move |host: &Host| {
            let memory = part.memory.clone();
            // SAFETY: the window keeps its memory.
            program(host, unsafe { Window::from_raw(host.process.open(part)) }).unwrap();
            running.set(running.get() - 1);
            host.idle_until(|| running.get() == 0);
            // This checks the guards around the memory.
            memory.contents();
        }
    };
    Job { per_node, ..Job::new(seed, ranks) }.run(blueprint.parts().into_iter().map(main));
}

fn on_array<T: Pod>(seed: u64, program: fn(&Host, Array<T>, Rng) -> Result<()>) {
    let mut random = Rng::with_seed(seed);
    let (ranks, len) = (random.u32(1..6), 1 + (random.usize(..2000) >> random.u32(..10)));
    let distribution = if random.bool() { Distribution::Block } else { Distribution::Cyclic };
    let block = len.div_ceil(ranks as usize);
    let owner = |index| {
        if distribution == Distribution::Block { index / block } else { index % ranks as usize }
    };
    let local = |rank| (0..len).filter(|&index| owner(index) == rank as usize).count();
    run(seed, ranks, local, move |host, window| {
        program(host, Array::over(window, len, distribution)?, Rng::with_seed(seed + 1))
    });
}

fn indices(random: &mut Rng, len: usize) -> Vec<usize> {
    (0..random.usize(..600) >> random.u32(..6)).map(|_| random.usize(..len)).collect()
}

fn assert_holds<T: Pod + PartialEq + std::fmt::Debug>(
    array: &mut Array<T>,
    model: &[T],
) -> Result<()> {
    let expected = Vec::from_iter(array.local_indices().map(|index| model[index]));
    array.read_in_place(|array, mine| {
        let whole = array.request_read(0, vec![T::zeroed(); model.len()])?;
        assert_eq!(mine, expected);
        assert_eq!(whole.wait()?, model);
        Ok(())
    })
}

/// The ranks take turns to write, and each reads back at once, with no flush.
fn writes_and_reads<T: Pod + PartialEq + std::fmt::Debug>(
    _: &Host,
    mut array: Array<T>,
    mut random: Rng,
) -> Result<()> {
    let mut model = vec![T::zeroed(); array.len()];
    for _ in 0..6 {
        let is_writer = random.i32(0..array.size()) == array.rank();
        for _ in 0..3 {
            let start = random.usize(..model.len());
            let range = Vec::from_iter(start..random.usize(start..=model.len()));
            let (list, kind) = (indices(&mut random, model.len()), random.u8(..4));
            let (at, count) = [
                (&list[..], list.len()),
                (&list, 1),
                (&range, range.len()),
                (std::slice::from_ref(&start), 1),
            ][kind as usize];
            let mut values = vec![T::zeroed(); count];
            random.fill(bytemuck::cast_slice_mut(&mut values));
            at.iter().zip(values.iter().cycle()).for_each(|(&index, &value)| model[index] = value);
            let wanted = indices(&mut random, model.len());
            if is_writer {
                match kind {
                    0 | 1 => array.scatter(at, &values),
                    2 => array.write(start, &values),
                    _ => array.set(start, values[0]),
                }?;
                let mut found = vec![T::zeroed(); wanted.len()];
                array.gather(&wanted, &mut found)?;
                assert_eq!(found, Vec::from_iter(wanted.iter().map(|&index| model[index])));
                assert_eq!(array.get(start)?, model[start]);
            }
        }
        assert_holds(&mut array, &model)?;
    }
    Ok(())
}

#[test]
fn an_array_holds_what_was_written() {
    for_each_seed(24, |seed| match seed % 6 {
        0 => on_array::<u8>(seed, writes_and_reads),
        1 => on_array::<[u16; 3]>(seed, writes_and_reads),
        // No frame holds one of these.
        2 if seed % 12 == 2 => on_array::<[u64; 40]>(seed, writes_and_reads),
        _ => on_array::<u64>(seed, writes_and_reads),
    });
}

#[test]
fn updates_of_an_array_from_all_ranks_add_up() {
    for_each_seed(40, |seed| {
        on_array::<u32>(seed, |_, mut array, mut random| {
            let mut model = vec![0_u32; array.len()];
            for (op, combine) in
                [(Op::Sum, u32::wrapping_add as fn(_, _) -> _), (Op::Max, u32::max)]
            {
                for rank in (0..3).flat_map(|_| 0..array.size()) {
                    let (kind, mut at) = (random.u8(..4), indices(&mut random, model.len()));
                    let start = random.usize(..model.len());
                    if kind == 0 {
                        at = Vec::from_iter(start..model.len());
                    }
                    let count = if kind > 0 && random.bool() { 1 } else { at.len() };
                    let operands = Vec::from_iter((0..count).map(|_| random.u32(..)));
                    let updates = || at.iter().copied().zip(operands.iter().copied().cycle());
                    updates()
                        .for_each(|(index, operand)| model[index] = combine(model[index], operand));
                    match kind {
                        _ if rank != array.rank() => Ok(()),
                        0 => array.accumulate(start, &operands, op),
                        1 => updates()
                            .try_for_each(|(index, operand)| array.update(index, operand, op)),
                        2 => array.scatter_op(&at, &operands, op),
                        _ => array.scatter_fetch_op(&at, &operands, &mut vec![0; at.len()], op),
                    }?;
                }
                assert_holds(&mut array, &model)?;
            }
            Ok(())
        });
    });
}

/// Each thread draws a ticket for each of its indices, and adds a bit at the ticket's place.
#[test]
fn threads_draw_each_ticket_of_an_array_once() {
    for_each_seed(24, |seed| {
        on_array::<u64>(seed, |host, array, mut random| {
            let (array, half) = (Rc::new(array), |array: &Array<u64>| array.len() / 2);
            let mut drawn = vec![0_u32; half(&array)];
            let mut list = |_| {
                let mut list =
                    if drawn.is_empty() { Vec::new() } else { indices(&mut random, drawn.len()) };
                list.retain(|&index| {
                    let fits = drawn[index] < 60;
                    drawn[index] += u32::from(fits);
                    fits
                });
                list
            };
            let lists = Vec::from_iter((0..2 * array.size()).map(&mut list));
            let draw = |list: &Vec<usize>| {
                let (array, list) = (array.clone(), list.clone());
                move || {
                    let mut tickets = vec![0; list.len()];
                    array.scatter_fetch_op(&list, &[1], &mut tickets, Op::Sum).unwrap();
                    let marks = Vec::from_iter(list.iter().map(|index| half(&array) + index));
                    let bits = Vec::from_iter(tickets.iter().map(|ticket| 1 << ticket));
                    array.scatter_op(&marks, &bits, Op::BitXor).unwrap();
                }
            };
            host.in_threads(lists[2 * array.rank() as usize..][..2].iter().map(draw));
            let marks = drawn.iter().map(|&count| (1 << count) - 1);
            let mut model =
                Vec::from_iter(drawn.iter().map(|&count| u64::from(count)).chain(marks));
            model.resize(array.len(), 0);
            assert_holds(&mut Rc::into_inner(array).unwrap(), &model)
        });
    });
}

#[test]
fn nothing_changes_under_a_slice_of_an_array() {
    for_each_seed(24, |seed| {
        on_array::<u64>(seed, |host, mut array, _| {
            let all = Vec::from_iter(0..array.len());
            for round in 1..4 {
                array.scatter_op(&all, &[1], Op::Sum)?;
                let expected = round * array.size() as u64;
                let watch = |mine: &[u64]| {
                    host.idle_for(host.address * 40);
                    assert!(mine.iter().all(|&count| count == expected));
                };
                if round == 2 {
                    array.with_local(|mine| watch(mine))?;
                } else {
                    array.read_in_place(|array, mine| {
                        std::assert_matches!(array.set(0, 0), Err(Error::WrongEpoch { .. }));
                        array.get(0).map(|_| watch(mine))
                    })?;
                }
            }
            Ok(())
        });
    });
}

/// The points of `patch` in row-major order.
fn points<const N: usize>(patch: &Patch<N>) -> Vec<[usize; N]> {
    (0..N).fold(vec![[0; N]], |points, d| {
        let along = |point: [usize; N]| {
            patch[d].clone().map(move |at| array::from_fn(|e| if e == d { at } else { point[e] }))
        };
        points.into_iter().flat_map(along).collect()
    })
}

fn patches_and_ghosts<const N: usize>(seed: u64) {
    let mut random = Rng::with_seed(seed);
    let (ranks, shape) = (random.u32(1..9), array::from_fn(|_| random.usize(1..=24 / N)));
    let (ghosts, periodic) =
        (shape.map(|len| random.usize(..=len.min(3))), shape.map(|_| random.bool()));
    let spec = GridSpec::<N>::new(shape).ghosts(ghosts).periodic(periodic);
    let local = |rank| spec.local_len(rank as usize, ranks as usize).unwrap();
    run::<u32>(seed, ranks, local, move |_, window| {
        let (mut grid, mut random) = (Grid::over(window, spec)?, Rng::with_seed(seed + 1));
        let number = |point: [usize; N]| (0..N).fold(0, |number, d| number * shape[d] + point[d]);
        let mut model = vec![0_u32; shape.iter().product()];
        for round in 0..6 {
            let [written, read] = [(); 2].map(|()| {
                shape.map(|len| {
                    let start = random.usize(..len) / 2;
                    start..random.usize(start..=len)
                })
            });
            let values = Vec::from_iter(points(&written).iter().map(|_| random.u32(..1000)));
            for (point, value) in points(&written).into_iter().zip(&values) {
                let element = &mut model[number(point)];
                *element = if round % 2 == 0 { *value } else { *element + value * ranks };
            }
            if round % 2 == 1 {
                grid.accumulate(written, &values, Op::Sum)?;
            } else if round % grid.size() == grid.rank() {
                grid.write(written, &values)?;
            }
            grid.update_ghosts()?;

            let (own, padded) = (grid.local_patch(), grid.local_shape());
            let copied = |point: [usize; N]| {
                let at: [usize; N] =
                    array::from_fn(|d| shape[d] + own[d].start + point[d] - ghosts[d]);
                let exists = (0..N).all(|d| periodic[d] || at[d] / shape[d] == 1);
                if exists { model[number(array::from_fn(|d| at[d] % shape[d]))] } else { 0 }
            };
            let expected =
                Vec::from_iter(points(&read).into_iter().map(|point| model[number(point)]));
            grid.read_in_place(|grid, mine| {
                assert_eq!(
                    mine,
                    Vec::from_iter(points(&padded.map(|len| 0..len)).into_iter().map(copied))
                );
                let request = grid.request_read(read, vec![0; expected.len()])?;
                request.wait().map(|found| assert_eq!(found, expected))
            })?;
        }
        Ok(())
    });
}

#[test]
fn a_grid_holds_its_patches_and_copies_its_ghosts() {
    let dimensions = [patches_and_ghosts::<1>, patches_and_ghosts::<2>, patches_and_ghosts::<3>];
    for_each_seed(60, |seed| dimensions[seed as usize % 3](seed));
}

fn on_mailbox(seed: u64, ranks: u32, program: fn(&Host, Mailbox<[u32; 3]>, u64) -> Result<()>) {
    let mut random = Rng::with_seed(seed);
    // The longest batches are long transfers.
    let geometry =
        Geometry::with::<[u32; 3]>(ranks as usize, random.usize(2..6), 1 << random.u32(..7));
    run(
        seed,
        ranks,
        |_| geometry.words(),
        move |host, window| program(host, Mailbox::over(window, geometry)?, seed),
    );
}

/// A value is its exchange, the hops that it has left, and a seed for where it goes then.
#[test]
fn an_exchange_ends_after_the_last_value_of_every_cascade() {
    fn onward(
        [exchange, hops, seed]: [u32; 3],
        size: i32,
    ) -> impl Iterator<Item = (i32, [u32; 3])> {
        let mut random = Rng::with_seed(seed.into());
        let count = if hops == 0 { 0 } else { random.u32(..4) };
        (0..count).map(move |_| (random.i32(0..size), [exchange, hops - 1, random.u32(..)]))
    }

    for_each_seed(50, |seed| {
        on_mailbox(seed, [1, 2, 3, 5, 12][seed as usize % 5], |host, mut mailbox, seed| {
            let (mut random, rank, size) = (Rng::with_seed(seed), mailbox.rank(), mailbox.size());
            for exchange in 0..4 {
                let mut first = |_| {
                    let value =
                        |_| (random.i32(0..size), [exchange, random.u32(..5), random.u32(..)]);
                    Vec::from_iter(
                        (0..[0, 1, 40][(seed + u64::from(exchange)) as usize % 3]).map(value),
                    )
                };
                let firsts = Vec::from_iter((0..size).map(&mut first));
                let (mut all, mut done) = (firsts.concat(), 0);
                while let Some(&(_, value)) = all.get(done) {
                    all.extend(onward(value, size));
                    done += 1;
                }
                host.idle_for(random.u32(..30) * (host.address % 3));
                let mut received = Vec::new();
                let total = mailbox.exchange(
                    |outbox| {
                        firsts[rank as usize]
                            .iter()
                            .try_for_each(|&(to, value)| outbox.send(to, value))
                    },
                    |values, outbox| {
                        let before = values.to_vec();
                        pause();
                        assert_eq!(values, before);
                        received.extend(before);
                        let mut next = values.iter().flat_map(|&value| onward(value, size));
                        next.try_for_each(|(to, value)| outbox.send(to, value))
                    },
                )?;
                assert_eq!(total, all.len() as u64);
                let mut expected =
                    Vec::from_iter(all.iter().filter(|one| one.0 == rank).map(|one| one.1));
                expected.sort_unstable();
                received.sort_unstable();
                assert_eq!(received, expected);
            }
            Ok(())
        });
    });
}

/// Every request has ten answers, which keep their order as the requests do.
#[test]
fn full_mailboxes_hold_back_requests_and_keep_the_order() {
    const REQUESTS: u32 = 100;
    for_each_seed(6, |seed| {
        on_mailbox(seed, 3, |_, mut mailbox, _| {
            let (rank, size) = (mailbox.rank() as u32, mailbox.size());
            let mut next = [[0; 3]; 2];
            mailbox.exchange(
                |outbox| {
                    let mut requests =
                        (0..REQUESTS).flat_map(|number| (0..size).map(move |to| (to, number)));
                    requests.try_for_each(|(to, number)| outbox.send(to, [0, rank, number]))
                },
                |values, outbox| {
                    for &[kind, from, number] in values {
                        let next = &mut next[kind as usize][from as usize];
                        assert_eq!(std::mem::replace(next, number + 1), number);
                        for answer in (10 * number..10 * number + 10).filter(|_| kind == 0) {
                            outbox.send(from as i32, [1, rank, answer])?;
                        }
                    }
                    Ok::<_, Error>(())
                },
            )?;
            assert_eq!(next, [[REQUESTS; 3], [10 * REQUESTS; 3]]);
            Ok(())
        });
    });
}
