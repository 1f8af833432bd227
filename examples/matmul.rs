//! C = A B, where each rank has a panel of rows of each matrix. A rank multiplies by its own panel
//! of B in place, and by each of the others while the next one travels.

use farside::mpi::traits::Communicator;
use farside::{Error, Farside, Grid, GridSpec, Result};

const N: usize = 96;

fn a_at(row: usize, column: usize) -> f64 {
    ((row + 2 * column) % 7) as f64
}

fn b_at(row: usize, column: usize) -> f64 {
    ((3 * row + column) % 5) as f64
}

fn matrix(farside: &Farside, at: impl Fn(usize, usize) -> f64) -> Result<Grid<f64, 2>> {
    let panels = GridSpec::new([N, N]).ranks([farside.world().size() as usize, 1]);
    let mut matrix = farside.grid(&farside.world(), panels)?;
    let [rows, _] = matrix.local_patch();
    let positions = rows.flat_map(|row| (0..N).map(move |column| (row, column)));
    matrix.with_local(|mine| {
        mine.iter_mut().zip(positions).for_each(|(x, (row, column))| *x = at(row, column));
    })?;
    Ok(matrix)
}

/// Adds to `c` the product of `a` with a panel of B that starts at row `first`.
fn multiply(c: &mut [f64], a: &[f64], panel: &[f64], first: usize) {
    for (c, a) in c.chunks_mut(N).zip(a.chunks(N)) {
        for (factor, b) in a[first..].iter().zip(panel.chunks(N)) {
            c.iter_mut().zip(b).for_each(|(c, b)| *c += factor * b);
        }
    }
}

/// Run with `mpirun -n 4 target/release/examples/matmul`.
pub fn main() {
    farside::run(|farside| {
        let (mut a, mut b) = (matrix(farside, a_at)?, matrix(farside, b_at)?);
        let (rank, size, [rows, _]) = (a.rank(), a.size(), a.local_patch());
        let mut c = vec![0.0; rows.len() * N];
        a.read_in_place(|_, a| {
            b.read_in_place(|b, own_panel| {
                let (mut first, mut fetched) = (rows.start, None::<Vec<f64>>);
                for step in 1..size {
                    let [next, columns] = b.patch_of((rank + step) % size)?;
                    let request =
                        b.request_read([next.clone(), columns], vec![0.0; next.len() * N])?;
                    multiply(&mut c, a, fetched.as_deref().unwrap_or(own_panel), first);
                    (first, fetched) = (next.start, Some(request.wait()?));
                }
                multiply(&mut c, a, fetched.as_deref().unwrap_or(own_panel), first);
                Ok::<_, Error>(())
            })
        })?;

        let serial = |row, column| (0..N).map(|k| a_at(row, k) * b_at(k, column)).sum::<f64>();
        assert!(rows.flat_map(|row| (0..N).map(move |column| serial(row, column))).eq(c));
        println!("rank {rank}: its panel matches the serial product");
        Ok(())
    });
}
