//! Epochs that are values, the program's own error types, and signals that are set.

use std::sync::Arc;
use std::{fs, io, mem, thread};

use farside::{Error, LockKind, Op, Result};

use super::Scenario;
use crate::context::{Context, assert_fails, settled};
use crate::named;

pub const ALL: &[Scenario] = named![
    requests_outlive_their_epoch_and_window,
    a_request_fails_if_its_epoch_has_closed_without_it,
    an_owned_epoch_refuses_what_would_wait_for_it,
    a_forgotten_epoch_only_leaks,
    closures_return_their_own_errors,
    errors_count_in_elements,
    a_signal_is_set_after_its_data,
];

fn requests_outlive_their_epoch_and_window(cx: &Context) -> Result<()> {
    let window = Arc::new(cx.farside.window_from(&cx.world(), vec![cx.rank; 100_000])?);
    let epoch = window.lock_all_owned()?;
    let tasks = [1, 100_000].map(|len| epoch.request_get(vec![-1; len], cx.next, 0));
    let tasks = tasks.map(|request| thread::spawn(|| pollster::block_on(request?)));
    let late = epoch.request_get_accumulate(&[], vec![-1; 9], cx.next, 0, Op::NoOp)?;
    drop(window);
    thread::spawn(|| epoch.close()).join().unwrap()?;
    for task in tasks {
        assert!(task.join().unwrap()?.iter().all(|&rank| rank == cx.next));
    }
    assert_eq!(late.wait()?, [cx.next; 9]);
    Ok(())
}

fn a_request_fails_if_its_epoch_has_closed_without_it(cx: &Context) -> Result<()> {
    let window = Arc::new(cx.farside.dynamic::<u8>(&cx.world())?);
    let epoch = window.lock_all_owned()?;
    let request = epoch.request_get(vec![7; 8], cx.next, 4096);
    drop(epoch);
    assert_fails!(request.and_then(|request| request.wait()), Error::Unattached { .. });
    window.barrier()
}

fn an_owned_epoch_refuses_what_would_wait_for_it(cx: &Context) -> Result<()> {
    let window = Arc::new(cx.allocate::<u64>(1)?);
    let (first, second) = (window.lock_all_owned()?, window.lock_all_owned()?);
    first.accumulate(&[1], cx.next, 0, Op::Sum)?;
    drop(first);
    window.lock_all(|epoch| epoch.fetch_add(2, cx.next, 0))?;
    let message = assert_fails!(window.with_local(|_| ()), Error::WrongEpoch { .. });
    assert!(message.ends_with("an owned epoch is open"), "{message}");
    second.accumulate(&[4], cx.next, 0, Op::Sum)?;
    drop(second);
    assert_eq!(settled(&window)?, [7]);
    Arc::into_inner(window).expect("the epochs have let go of it").free()
}

fn a_forgotten_epoch_only_leaks(cx: &Context) -> Result<()> {
    let window = Arc::new(cx.farside.window_from(&cx.world(), vec![5_u8; 1000])?);
    let epoch = window.lock_all_owned()?;
    mem::forget(epoch.request_get(vec![0; 1000], cx.next, 0)?);
    mem::forget(epoch);
    assert_fails!(window.with_local(|_| ()), Error::WrongEpoch { .. });
    assert_eq!(window.lock_all(|epoch| epoch.read_value(cx.next, 999))?, 5);
    window.barrier()
}

fn closures_return_their_own_errors(cx: &Context) -> Result<()> {
    #[derive(Debug, thiserror::Error)]
    enum Failure {
        #[error(transparent)]
        Farside(#[from] Error),
        #[error(transparent)]
        Io(#[from] io::Error),
    }

    let window = cx.allocate::<u8>(2)?;
    let outcome = window.fence(|epoch| {
        epoch.write_value(1, cx.next, 0)?;
        epoch.batch(|batch| Ok(batch.write(&fs::read("/no/such/file")?, cx.next, 1)?))
    });
    std::assert_matches!(outcome, Err(Failure::Io(_)));
    let outcome = window.lock(LockKind::Shared, cx.size, |_| Ok(fs::read("/no/such/file")?));
    std::assert_matches!(outcome, Err(Failure::Farside(Error::Rank { .. })));
    assert_eq!(settled(&window)?, [1, 0]);
    Ok(())
}

fn errors_count_in_elements(cx: &Context) -> Result<()> {
    let (window, to) = (cx.allocate::<u64>(4)?, cx.next);
    window.set_name("w");
    let message =
        assert_fails!(window.lock_all(|epoch| epoch.write(&[1, 2], to, 3)), Error::Range { .. });
    assert_eq!(message, format!("w: elements 3..5 are outside the 4 elements of rank {to}"));
    let mut old = [0; 3];
    let uneven = window.lock_all(|epoch| epoch.get_accumulate(&[1, 2], &mut old, to, 0, Op::Sum));
    assert_fails!(uneven, Error::Length { local: 2, target: 3, .. });
    let dynamic = cx.farside.dynamic::<u64>(&cx.world())?;
    let message = assert_fails!(
        dynamic.lock_all(|epoch| epoch.write(&[1, 2], to, 10)),
        Error::Unattached { .. }
    );
    assert!(message.contains("offsets 10..12 are not attached"), "{message}");
    Ok(())
}

fn a_signal_is_set_after_its_data(cx: &Context) -> Result<()> {
    cx.each_window::<u32>(100_000, |window| {
        assert_fails!(window.wait_any_signal(&[]), Error::Argument(_));
        assert_fails!(window.wait_any_signal(&[(0, 0), (farside::SIGNALS, 0)]), Error::Argument(_));
        for (signal, len) in [(5, 3), (9, 100_000)] {
            window.lock_all(|epoch| {
                assert_fails!(epoch.set_signal(cx.next, farside::SIGNALS, 1), Error::Argument(_));
                epoch.write(&vec![len as u32; len], cx.next, 0)?;
                epoch.set_signal(cx.next, signal, len as u64)?;
                let reached = window.wait_any_signal(&[(5, 1), (9, 1)])?;
                assert_eq!(reached, (usize::from(signal == 9), len as u64));
                assert_eq!(epoch.read_value(cx.rank, len - 1)?, len as u32);
                epoch.set_signal(cx.rank, signal, 0)
            })?;
            window.barrier()?;
        }
        Ok(())
    })
}
