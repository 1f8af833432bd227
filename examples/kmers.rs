//! Counts the substrings of length K in DNA, with a hash table that is spread over the ranks. A key
//! travels to its owner, which inserts it into an ordinary map: no locks, and no round trips.

use std::collections::HashMap;

const K: usize = 9;
const BASES: usize = 100_000;

/// The k-mers of a rank's random sequence, at two bits a base.
fn kmers(rank: i32) -> impl Iterator<Item = u64> {
    let (mut random, mut kmer) = (fastrand::Rng::with_seed(rank as u64), 0);
    let next = move |_| {
        kmer = (kmer << 2 | random.u64(..4)) % (1 << (2 * K));
        kmer
    };
    (0..BASES).map(next).skip(K - 1)
}

fn owner(kmer: u64, size: i32) -> i32 {
    ((kmer.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) % size as u64) as i32
}

fn count(counts: &mut HashMap<u64, u32>, kmers: impl Iterator<Item = u64>) {
    kmers.for_each(|kmer| *counts.entry(kmer).or_default() += 1);
}

/// Run with `mpirun -n 4 target/release/examples/kmers`.
pub fn main() {
    farside::run(|farside| {
        let mut mailbox = farside.mailbox::<u64>(&farside.world())?;
        let (rank, size, mut counts) = (mailbox.rank(), mailbox.size(), HashMap::new());
        mailbox.exchange(
            |outbox| kmers(rank).try_for_each(|kmer| outbox.send(owner(kmer, size), kmer)),
            |kmers, _| {
                count(&mut counts, kmers.iter().copied());
                Ok(())
            },
        )?;

        let mut serial = HashMap::new();
        count(&mut serial, (0..size).flat_map(kmers).filter(|&kmer| owner(kmer, size) == rank));
        assert!(counts == serial);
        println!("rank {rank}: its {} k-mers match the serial count", counts.len());
        Ok(())
    });
}
