//! Counts primes with several threads on each rank. Each rank has a pile of tasks behind a shared
//! counter; a thread takes from its own rank's pile, and steals from the others when that is empty.

use std::thread;

use farside::{Epoch, Op, Result};

const THREADS: usize = 3;
const TASKS: u64 = 200;
const NUMBERS_PER_TASK: u64 = 500;
const PRIMES_BELOW_100_000: u64 = 9592;
/// The elements at each rank: how many of its tasks are taken, and at rank 0 the total.
const TAKEN: usize = 0;
const PRIMES: usize = 1;

fn count_primes(task: u64) -> u64 {
    let is_prime = |&n: &u64| n > 1 && (2..=n.isqrt()).all(|divisor| n % divisor != 0);
    (task * NUMBERS_PER_TASK..(task + 1) * NUMBERS_PER_TASK).filter(is_prime).count() as u64
}

/// Works until every pile is empty, and returns the number of tasks that it stole.
fn work(epoch: &Epoch<u64>, rank: i32, size: i32) -> Result<u64> {
    let mut stolen = 0;
    for owner in (rank..size).chain(0..rank) {
        // Later tasks take longer, so the first ranks run out of their own.
        let first_of = |rank: i32| TASKS * rank as u64 / size as u64;
        loop {
            let task = first_of(owner) + epoch.fetch_add(1, owner, TAKEN)?;
            if task >= first_of(owner + 1) {
                break;
            }
            epoch.accumulate(&[count_primes(task)], 0, PRIMES, Op::Sum)?;
            stolen += u64::from(owner != rank);
        }
    }
    Ok(stolen)
}

/// Run with `mpirun -n 4 --bind-to none target/release/examples/work_stealing`.
pub fn main() {
    farside::run(|farside| {
        let window = farside.allocate::<u64>(&farside.world(), 2)?;
        let (rank, size) = (window.rank(), window.size());
        let stolen: u64 = window.lock_all(|epoch| {
            thread::scope(|scope| {
                let workers = [(); THREADS].map(|()| scope.spawn(|| work(epoch, rank, size)));
                workers.into_iter().map(|worker| worker.join().unwrap()).sum()
            })
        })?;
        window.barrier()?;

        let primes = window.lock_all(|epoch| epoch.read_value(0, PRIMES))?;
        assert_eq!(primes, PRIMES_BELOW_100_000);
        println!("rank {rank} stole {stolen} tasks; there are {primes} primes");
        Ok(())
    });
}
