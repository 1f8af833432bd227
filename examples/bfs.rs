//! A breadth-first search. Each rank has every `size`-th vertex, and each level is one exchange, in
//! which the ranks tell the owners of their frontier's neighbours.

use std::collections::VecDeque;
use std::mem;

const VERTICES: u32 = 50_000;
const UNREACHED: u32 = u32::MAX;

/// A random graph, which takes no memory.
fn neighbours(vertex: u32) -> impl Iterator<Item = u32> {
    let mut random = fastrand::Rng::with_seed(vertex.into());
    (0..4).map(move |_| random.u32(..VERTICES))
}

fn serial_levels() -> Vec<u32> {
    let (mut levels, mut queue) = (vec![UNREACHED; VERTICES as usize], VecDeque::from([(0, 0)]));
    while let Some((vertex, level)) = queue.pop_front() {
        if levels[vertex as usize] == UNREACHED {
            levels[vertex as usize] = level;
            queue.extend(neighbours(vertex).map(|next| (next, level + 1)));
        }
    }
    levels
}

/// Run with `mpirun -n 4 target/release/examples/bfs`.
pub fn main() {
    farside::run(|farside| {
        let mut mailbox = farside.mailbox::<u32>(&farside.world())?;
        let (rank, size) = (mailbox.rank() as u32, mailbox.size() as u32);
        let mut levels = vec![UNREACHED; (rank..VERTICES).step_by(size as usize).len()];
        let mut frontier = Vec::new();
        if rank == 0 {
            (levels[0], frontier) = (0, vec![0]);
        }
        for level in 1.. {
            let mut edges = mem::take(&mut frontier).into_iter().flat_map(neighbours);
            let sent = mailbox.exchange(
                |outbox| edges.try_for_each(|vertex| outbox.send((vertex % size) as i32, vertex)),
                |vertices, _| {
                    for &vertex in vertices {
                        let known = &mut levels[(vertex / size) as usize];
                        if *known == UNREACHED {
                            *known = level;
                            frontier.push(vertex);
                        }
                    }
                    Ok(())
                },
            )?;
            if sent == 0 {
                break;
            }
        }

        assert!(serial_levels().iter().skip(rank as usize).step_by(size as usize).eq(&levels));
        println!("rank {rank}: its {} levels match the serial search", levels.len());
        Ok(())
    });
}
