//! Every rank throws random numbers into the bins of one array, and then looks some of them up.

use farside::{Distribution, Op};

const BINS: usize = 100_000;
const THROWS: usize = 200_000;

/// The bins that a rank hits.
fn throws(rank: i32) -> Vec<usize> {
    let mut random = fastrand::Rng::with_seed(rank as u64);
    (0..THROWS).map(|_| random.usize(..BINS)).collect()
}

/// Run with `mpirun -n 4 target/release/examples/histogram`.
pub fn main() {
    farside::run(|farside| {
        let counts = farside.array::<u64>(&farside.world(), BINS, Distribution::Block)?;
        let bins = throws(counts.rank());
        counts.scatter_op(&bins, &[1], Op::Sum)?;
        counts.sync()?;
        let mut found = vec![0; bins.len()];
        counts.gather(&bins, &mut found)?;

        let mut serial = vec![0; BINS];
        (0..counts.size()).flat_map(throws).for_each(|bin| serial[bin] += 1);
        assert!(bins.iter().map(|&bin| serial[bin]).eq(found));
        println!("rank {}: its {THROWS} bins match the serial count", counts.rank());
        Ok(())
    });
}
