//! The four kinds of window, and how they end.

use farside::bytemuck::{Pod, Zeroable};
use farside::mpi::topology::{Color, SimpleCommunicator};
use farside::mpi::traits::Communicator;
use farside::{Error, LockKind, Result};

use super::Scenario;
use crate::context::{Context, Peers, assert_fails, settled};
use crate::named;

pub const ALL: &[Scenario] = named![
    peers_are_mapped_as_the_settings_say,
    sizes_differ_by_rank_and_may_be_zero,
    elements_may_be_structs_of_any_alignment,
    a_shared_window_is_aligned_in_every_process,
    any_communicator_will_do,
    a_vector_comes_back_without_a_copy,
    a_borrowed_slice_has_all_updates_afterwards,
    a_shared_window_stays_contiguous_around_an_empty_segment,
    regions_come_and_go,
    regions_of_odd_sized_elements_have_whole_offsets,
    a_rank_that_dropped_its_window_still_serves_it,
    ranks_drop_windows_in_different_orders,
    a_creation_that_fails_on_one_rank_fails_on_all,
];

fn peers_are_mapped_as_the_settings_say(cx: &Context) -> Result<()> {
    let allocated = cx.allocate::<u8>(1)?;
    let owned = cx.farside.window_from(&cx.world(), vec![0_u8])?;
    for peer in (0..cx.size).filter(|&peer| peer != cx.rank) {
        let both_share = cx.rank < 2 && peer < 2;
        let mapped = cx.peers == Peers::Mapped || (cx.peers == Peers::Mixed && both_share);
        assert_eq!(allocated.is_mapped(peer), mapped);
        assert_eq!(allocated.lock_all(|epoch| Ok(epoch.segment(peer)?.is_some()))?, mapped);
        assert!(!owned.is_mapped(peer));
    }
    Ok(())
}

fn sizes_differ_by_rank_and_may_be_zero(cx: &Context) -> Result<()> {
    cx.each_window::<i32>(3 * cx.rank as usize, |window| {
        assert_eq!((window.rank(), window.size()), (cx.rank, cx.size));
        assert_eq!((window.len(), window.is_empty()), (3 * cx.rank as usize, cx.rank == 0));
        let len = window.len_at(cx.next)?;
        assert_eq!(len, 3 * cx.next as usize);
        window.fence(|epoch| epoch.write(&vec![cx.rank + 1; len], cx.next, 0))?;
        assert_eq!(settled(window)?, vec![cx.previous + 1; window.len()]);
        Ok(())
    })
}

fn elements_may_be_structs_of_any_alignment(cx: &Context) -> Result<()> {
    #[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
    #[repr(C, align(8192))]
    struct Pages([u64; 1024]);

    cx.each_window::<Pages>(2, |window| {
        window.fence(|epoch| epoch.write_value(Pages([cx.next as u64 + 1; 1024]), cx.next, 1))?;
        window.with_local(|mine| {
            assert!(mine.as_ptr().is_aligned());
            assert!(mine[0].0 == [0; 1024] && mine[1].0 == [cx.rank as u64 + 1; 1024]);
        })
    })
}

fn a_shared_window_is_aligned_in_every_process(cx: &Context) -> Result<()> {
    #[derive(Clone, Copy, Pod, Zeroable)]
    #[repr(C, align(65536))]
    struct Pages([u64; 8192]);

    let window = cx.farside.allocate_shared::<Pages>(&cx.world(), 1)?;
    window.with_local(|mine| assert!(mine.as_ptr().is_aligned()))?;
    window.lock_all(|epoch| {
        for rank in 0..cx.size {
            assert!(epoch.segment(rank)?.unwrap().as_ptr().is_aligned());
        }
        Ok(())
    })
}

fn any_communicator_will_do(cx: &Context) -> Result<()> {
    let split = |color| cx.world().split_by_color_with_key(Color::with_value(color), -cx.rank);
    let (reversed, half) = (split(0).unwrap(), split(cx.rank / 2).unwrap());
    for comm in [SimpleCommunicator::self_comm(), reversed, half] {
        let (rank, size) = (comm.rank(), comm.size());
        let window = cx.farside.allocate::<i32>(&comm, 1)?;
        drop(comm);
        assert_eq!((window.rank(), window.size()), (rank, size));
        window.fence(|epoch| epoch.write_value(rank + 1, (rank + 1) % size, 0))?;
        assert_eq!(settled(&window)?, [(rank + size - 1) % size + 1]);
        window.free()?;
    }
    Ok(())
}

fn a_vector_comes_back_without_a_copy(cx: &Context) -> Result<()> {
    let elements: Box<[i32]> = Box::new([1, 2, 3]);
    let address = elements.as_ptr();
    let window = cx.farside.window_from(&cx.world(), elements)?;
    window.lock(LockKind::Shared, cx.next, |epoch| epoch.write_value(-cx.rank, cx.next, 1))?;
    let elements = window.into_vec();
    assert_eq!((elements.as_ptr(), elements), (address, vec![1, -cx.previous, 3]));
    Ok(())
}

fn a_borrowed_slice_has_all_updates_afterwards(cx: &Context) -> Result<()> {
    let mut bytes = [0_u8; 5];
    let early = Error::Argument("leaving early".into());
    let outcome = cx.farside.with_window(&cx.world(), &mut bytes[1..4], |window| {
        window.lock_all(|epoch| epoch.put(&[7, 8, 9], cx.next, 0))?;
        Err::<(), _>(early.clone())
    });
    assert_eq!((outcome, bytes), (Err(early), [0, 7, 8, 9, 0]));
    Ok(())
}

fn a_shared_window_stays_contiguous_around_an_empty_segment(cx: &Context) -> Result<()> {
    let len_at = |rank| if rank == 1 { 0 } else { 3 };
    let window = cx.farside.allocate_shared::<u16>(&cx.world(), len_at(cx.rank))?;
    window.with_local(|mine| mine.fill(cx.rank as u16 + 1))?;
    window.barrier()?;
    window.lock_all(|epoch| {
        let mut expected_start = epoch.segment(0)?.unwrap().as_ptr();
        for rank in 0..cx.size {
            let segment = epoch.segment(rank)?.unwrap();
            assert_eq!(segment.len(), len_at(rank));
            if !segment.is_empty() {
                assert_eq!((segment.as_ptr(), segment.load(2)), (expected_start, rank as u16 + 1));
                expected_start = expected_start.wrapping_add(segment.len());
                if rank == cx.next {
                    segment.store(0, 99);
                }
            }
        }
        epoch.sync()
    })?;
    let own = cx.rank as u16 + 1;
    assert_eq!(settled(&window)?, [99, own, own][..len_at(cx.rank)]);
    Ok(())
}

fn regions_come_and_go(cx: &Context) -> Result<()> {
    let window = cx.farside.dynamic::<i32>(&cx.world())?;
    let empty = [window.attach(vec![])?, window.attach(vec![])?];
    let regions = [window.attach(vec![5; 4])?, window.attach(vec![6; 100_000])?];
    let theirs = cx.gather(&regions)[2 * cx.next as usize..][..2].to_vec();
    let (long, mut first) = (vec![cx.rank; 99_999], 0);
    window.fence(|epoch| {
        epoch.put(&long, cx.next, theirs[1] + 1)?;
        epoch.fetch_and_op_into(10, &mut first, cx.next, theirs[0] + 3, farside::Op::Sum)
    })?;
    assert_eq!(first, 5);
    window.with_region(regions[0], |region| {
        assert_eq!(region, [5, 5, 5, 15]);
        assert_fails!(window.detach(regions[0]), Error::WrongEpoch { .. });
    })?;
    let long = window.detach(regions[1])?;
    assert!(long[0] == 6 && long[1..] == [cx.previous; 99_999]);
    assert_fails!(window.detach(regions[1]), Error::Argument(_));
    assert_fails!(window.with_region(regions[1], |_| ()), Error::Argument(_));
    for offset in empty {
        assert_eq!(window.detach(offset)?, []);
    }
    window.free()
}

fn regions_of_odd_sized_elements_have_whole_offsets(cx: &Context) -> Result<()> {
    let window = cx.farside.dynamic::<[u8; 7]>(&cx.world())?;
    let attach = |i| window.attach(vec![[i; 7], [1, 2, 3, 4, 5, 6, i]]);
    let regions = (0..20).map(attach).collect::<Result<Vec<_>>>()?;
    let theirs = cx.gather(&regions)[20 * cx.next as usize..][..20].to_vec();
    window.fence(|epoch| {
        theirs.iter().try_for_each(|&region| {
            epoch.write_value(epoch.read_value(cx.next, region + 1)?, cx.next, region)
        })
    })?;
    for (i, region) in (0..).zip(regions) {
        assert_eq!(window.detach(region)?, [[1, 2, 3, 4, 5, 6, i]; 2]);
    }
    Ok(())
}

fn a_rank_that_dropped_its_window_still_serves_it(cx: &Context) -> Result<()> {
    let allocated = cx.allocate::<u64>(1)?;
    allocated.with_local(|mine| mine[0] = 42)?;
    let owned = cx.farside.window_from(&cx.world(), vec![43_u64; 100_000])?;
    let kept = (cx.rank != 0).then_some((allocated, owned));
    cx.allocate::<u64>(1)?.barrier()?;
    if let Some((allocated, owned)) = kept {
        assert_eq!(allocated.lock_all(|epoch| epoch.read_value(0, 0))?, 42);
        assert_eq!(owned.lock_all(|epoch| epoch.read_value(0, 99_999))?, 43);
    }
    Ok(())
}

fn ranks_drop_windows_in_different_orders(cx: &Context) -> Result<()> {
    let mut windows = (0..4).map(|_| cx.allocate::<u64>(1)).collect::<Result<Vec<_>>>()?;
    windows.rotate_left(cx.rank as usize);
    for window in windows {
        assert_eq!(window.lock_all(|epoch| epoch.fetch_add(1, cx.next, 0))?, 0);
    }
    Ok(())
}

fn a_creation_that_fails_on_one_rank_fails_on_all(cx: &Context) -> Result<()> {
    let last = cx.size - 1;
    let len = |bad| if cx.rank == last { bad } else { 1 };
    let (too_long, too_much) =
        (cx.allocate::<u64>(len(usize::MAX)), cx.allocate::<u64>(len(1 << 57)));
    if cx.rank == last {
        assert_fails!(too_long, Error::Argument(_));
        assert_fails!(too_much, Error::OutOfMemory { .. });
    } else {
        assert_fails!(too_long, Error::PeerFailed { rank, .. } if rank == last);
        assert_fails!(too_much, Error::PeerFailed { rank, .. } if rank == last);
    }
    let shared = cx.farside.allocate_shared::<u64>(&cx.world(), len(1 << 57));
    assert_fails!(shared, (Error::OutOfMemory { .. } | Error::PeerFailed { .. }));
    assert!(assert_fails!(cx.allocate::<()>(1), Error::Argument(_)).contains("size is zero"));
    if cx.size > 1 {
        let differing = if cx.rank == 0 {
            cx.allocate::<u64>(1).map(drop)
        } else {
            cx.allocate::<f64>(1).map(drop)
        };
        assert_fails!(differing, Error::ElementMismatch { .. });
    }
    cx.allocate::<u64>(1)?.free()
}
