//! Heat spreads along a ring of cells, of which each rank has a stretch. Before each step the
//! ranks exchange their edge cells: first by fence, then by notification. Both results must equal
//! that of one process computing the whole ring.

use farside::mpi::traits::Communicator;
use farside::{Farside, Result};

const CELLS: usize = 64;
const STEPS: usize = 100;
/// Where the edges of the two neighbours arrive, and the signals that announce them.
const FROM_LEFT: usize = 0;
const FROM_RIGHT: usize = 1;

/// One time step of `cells`, which lie between the values `left` and `right`.
fn step(left: f64, cells: &[f64], right: f64) -> Vec<f64> {
    let padded = [&[left], cells, &[right]].concat();
    padded
        .array_windows()
        .map(|[left, here, right]| 0.25 * left + 0.5 * here + 0.25 * right)
        .collect()
}

fn neighbours(rank: i32, size: i32) -> (i32, i32) {
    ((rank + size - 1) % size, (rank + 1) % size)
}

/// All ranks meet at every step.
fn by_fence(farside: &Farside, mut cells: Vec<f64>) -> Result<Vec<f64>> {
    let halo = farside.allocate::<f64>(&farside.world(), 2)?;
    let (left, right) = neighbours(halo.rank(), halo.size());
    for _ in 0..STEPS {
        halo.fence(|epoch| {
            epoch.put(&cells[..1], left, FROM_RIGHT)?;
            epoch.put(&cells[CELLS - 1..], right, FROM_LEFT)
        })?;
        cells = halo.with_local(|edges| step(edges[FROM_LEFT], &cells, edges[FROM_RIGHT]))?;
    }
    Ok(cells)
}

/// A rank waits only for its neighbours, and an edge takes one message with its signal.
fn by_notification(farside: &Farside, mut cells: Vec<f64>) -> Result<Vec<f64>> {
    // A neighbour can be one step ahead, so odd and even steps each have their own pair of slots.
    let halo = farside.allocate::<f64>(&farside.world(), 4)?;
    let (left, right) = neighbours(halo.rank(), halo.size());
    halo.lock_all(|epoch| {
        for done in 0..STEPS {
            let pair = 2 * (done % 2);
            epoch.put_notify(&cells[..1], left, pair + FROM_RIGHT, FROM_RIGHT)?;
            epoch.put_notify(&cells[CELLS - 1..], right, pair + FROM_LEFT, FROM_LEFT)?;
            halo.wait_signal(FROM_LEFT, done as u64 + 1)?;
            halo.wait_signal(FROM_RIGHT, done as u64 + 1)?;
            let mut edges = [0.0; 2];
            epoch.read(&mut edges, halo.rank(), pair)?;
            cells = step(edges[FROM_LEFT], &cells, edges[FROM_RIGHT]);
        }
        Ok(cells)
    })
}

/// Run with `mpirun -n 4 target/release/examples/halo`.
pub fn main() {
    farside::run(|farside| {
        let (rank, size) = (farside.world().rank() as usize, farside.world().size() as usize);
        let mine = rank * CELLS..(rank + 1) * CELLS;
        let mut ring: Vec<f64> = (0..size * CELLS).map(|cell| (cell * cell % 97) as f64).collect();

        let fenced = by_fence(farside, ring[mine.clone()].to_vec())?;
        let notified = by_notification(farside, ring[mine.clone()].to_vec())?;

        for _ in 0..STEPS {
            ring = step(ring[ring.len() - 1], &ring, ring[0]);
        }
        assert_eq!(fenced, ring[mine]);
        assert_eq!(notified, fenced);
        println!("rank {rank}: both exchanges match the serial result");
        Ok(())
    });
}
