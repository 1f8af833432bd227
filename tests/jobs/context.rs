//! What a rank of a test job starts with.

use std::{env, thread};

use farside::bytemuck::Pod;
use farside::mpi::environment::Universe;
use farside::mpi::topology::SimpleCommunicator;
use farside::mpi::traits::{Communicator, CommunicatorCollectives, Equivalence};
use farside::{Farside, Result, Settings, Window, mpi};

use crate::launch::Job;

/// How the ranks of a job reach each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Peers {
    /// By loads and stores, or through an inbox if the memory is the program's own.
    Mapped,
    /// By MPI messages, as between hosts.
    Messages,
    /// Ranks 0 and 1 map each other, and the rest use messages.
    Mixed,
}

impl Peers {
    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    pub fn apply(self, job: Job) -> Job {
        match self {
            Self::Mapped => job,
            Self::Messages => job.env("FARSIDE_SHARED_MEMORY", "off"),
            Self::Mixed => job.env("MIXED_PEERS", "1"),
        }
    }

    fn of_this_job() -> Self {
        match (env::var_os("FARSIDE_SHARED_MEMORY"), env::var_os("MIXED_PEERS")) {
            (Some(_), _) => Self::Messages,
            (_, Some(_)) => Self::Mixed,
            _ => Self::Mapped,
        }
    }
}

pub struct Context {
    pub farside: Farside,
    pub peers: Peers,
    pub rank: i32,
    pub size: i32,
    /// The neighbours in a ring.
    pub next: i32,
    pub previous: i32,
    _universe: Universe,
}

impl Context {
    pub fn start() -> Result<Self> {
        let (universe, _) = mpi::initialize_with_threading(mpi::Threading::Multiple).unwrap();
        let (rank, size) = (universe.world().rank(), universe.world().size());
        let peers = Peers::of_this_job();
        let settings = Settings::default().shared_memory(peers != Peers::Mixed || rank < 2);
        let farside = Farside::on(&universe, settings)?;
        let (next, previous) = ((rank + 1) % size, (rank + size - 1) % size);
        Ok(Self { farside, peers, rank, size, next, previous, _universe: universe })
    }

    pub fn world(&self) -> SimpleCommunicator {
        self.farside.world()
    }

    pub fn allocate<T: Pod>(&self, len: usize) -> Result<Window<T>> {
        self.farside.allocate(&self.world(), len)
    }

    /// Runs `test` on a window of `len` zeroed elements for each way that this job has to a peer.
    pub fn each_window<T: Pod + Send>(
        &self,
        len: usize,
        test: impl Fn(&Window<T>) -> Result<()>,
    ) -> Result<()> {
        test(&self.allocate(len)?)?;
        if self.peers != Peers::Messages {
            test(&*self.farside.window_from(&self.world(), vec![T::zeroed(); len])?)?;
        }
        Ok(())
    }

    /// The values of all ranks, in order; each gives as many.
    pub fn gather<T: Pod + Equivalence>(&self, values: &[T]) -> Vec<T> {
        let mut all = vec![T::zeroed(); values.len() * self.size as usize];
        self.world().all_gather_into(values, &mut all[..]);
        all
    }
}

/// A copy of this rank's elements, once every rank has come this far.
pub fn settled<T: Pod>(window: &Window<T>) -> Result<Vec<T>> {
    window.barrier()?;
    let copy = window.with_local(|mine| mine.to_vec())?;
    window.barrier()?;
    Ok(copy)
}

/// Runs `work` on `count` threads, which it gets the index of, and collects the results.
pub fn on_threads<R: Send>(
    count: usize,
    work: impl Fn(usize) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    thread::scope(|scope| {
        let work = &work;
        let threads: Vec<_> = (0..count).map(|index| scope.spawn(move || work(index))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

/// Data that differs by `seed` and position, so that a misplaced byte shows.
pub fn pattern(seed: impl Into<i64>, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed.into() as u64).fill(&mut bytes);
    bytes
}

/// Asserts that a result is an error that matches a pattern, and returns its message.
macro_rules! assert_fails {
    ($result:expr, $pattern:pat $(if $guard:expr)?) => {
        match $result {
            Err(ref error @ $pattern) $(if $guard)? => error.to_string(),
            Err(error) => panic!("expected {}, got {error:?}", stringify!($pattern)),
            Ok(_) => panic!("expected {}, got success", stringify!($pattern)),
        }
    };
}
pub(crate) use assert_fails;
