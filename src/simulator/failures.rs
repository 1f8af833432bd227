//! A failure of the engine reaches every thread that waits, whatever it waits for.

use super::job::Job;
use super::network::Breakage;
use super::scheduler::{pause, spawn};
use crate::error::{Error, Result};
use crate::raw::{LockKind, Window};
use crate::testing::{Blueprint, for_each_seed, get, put};

/// Rank 1 is mapped and rank 2 is remote; each holds its own lock and takes no further part.
const WAITS: [fn(&Window) -> Result<()>; 8] = [
    |window| window.lock(LockKind::Shared, 1, false),
    |window| get(window, 8, 2, 0).map(drop),
    |window| get(window, 2000, 2, 0).map(drop),
    |window| put(window, &[1], 2, 0).and_then(|()| window.flush(2)),
    |window| window.barrier(),
    |window| window.wait_signal(0, 1).map(drop),
    |window| {
        put(window, &[1; 2000], 2, 0)?;
        let mut request = window.request(2).expect("so long a put borrows its buffer");
        while !window.test_without_turn(&mut request)? {
            pause();
        }
        Ok(())
    },
    |window| loop {
        window.sync()?;
    },
];

fn reaches_every_waiting_thread(breakage: Breakage, is_expected: fn(&Error) -> bool) {
    for_each_seed(20, |seed| {
        Job::new(seed, 3).run_on(&Blueprint::new(3, 2), move |host, window| {
            window.lock(LockKind::Exclusive, window.rank(), false).unwrap();
            window.barrier().unwrap();
            if window.rank() > 0 {
                return;
            }
            window.lock(LockKind::Shared, 2, false).unwrap();
            let network = host.network.clone();
            spawn(move || {
                (0..300).for_each(|_| pause());
                network.lock().breakage = Some((0, breakage));
            });
            host.in_threads(WAITS.map(|wait| {
                let window = window.clone();
                move || assert!(is_expected(&wait(&window).unwrap_err()))
            }));
            assert!(is_expected(&window.unlock(2).unwrap_err()));
        });
    });
}

#[test]
fn a_transport_error_reaches_every_waiting_thread() {
    reaches_every_waiting_thread(Breakage::Error, |error| matches!(error, Error::Mpi { .. }));
}

#[test]
fn a_panic_in_the_engine_reaches_every_waiting_thread() {
    reaches_every_waiting_thread(Breakage::Panic, |error| *error == Error::Panic("broken".into()));
}
