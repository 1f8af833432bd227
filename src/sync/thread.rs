//! One record for each thread that uses Farside.
//!
//! Only its thread writes a record, so a load and a store do for an update. Records are never
//! freed: a thread that ends hands its record, counts included, to the next one that starts.

use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;

use super::{AtomicU64, AtomicUsize, Mutex};

/// A number that one thread writes and any may read.
#[derive(Default)]
pub struct Tally(AtomicU64);

impl Tally {
    #[inline(always)]
    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    #[inline(always)]
    pub fn set(&self, value: u64) {
        self.0.store(value, Relaxed);
    }

    #[inline(always)]
    pub fn add(&self, amount: u64) {
        self.set(self.get().wrapping_add(amount));
    }
}

/// Operations and the bytes they moved.
#[derive(Default)]
pub struct Volume {
    pub operations: Tally,
    pub bytes: Tally,
}

impl Volume {
    #[inline(always)]
    pub fn count(&self, bytes: usize) {
        self.operations.add(1);
        self.bytes.add(bytes as u64);
    }
}

#[derive(Default)]
#[repr(align(128))]
pub struct Thread {
    /// Unique among live threads, and as low as possible.
    pub index: usize,
    /// The address of the biased lock that the thread holds as its owner, or zero.
    pub(super) inside: AtomicUsize,
    /// Not zero while the thread holds an engine, whose MPI calls come back through the hook.
    pub in_engine: Tally,
    /// Counts the calls that a program may be polling with; see `Progress::tick`.
    pub ticks: Tally,
    /// How long the thread's last yield took, which tells who else wants its core.
    pub last_yield_nanos: Tally,
    pub mapped: Volume,
    pub sent: Volume,
    pub waiting_nanos: Tally,
}

struct Records {
    all: Vec<&'static Thread>,
    /// Sorted by falling index.
    unused: Vec<&'static Thread>,
}

static RECORDS: Mutex<Records> = Mutex::new(Records { all: Vec::new(), unused: Vec::new() });

/// Gives the record back when its thread ends.
struct Lease;

impl Drop for Lease {
    fn drop(&mut self) {
        if let Some(record) = CURRENT.take() {
            let unused = &mut RECORDS.lock().unused;
            unused.insert(unused.partition_point(|other| other.index > record.index), record);
        }
    }
}

thread_local! {
    // Apart from `LEASE`, because a thread-local with a destructor is slower to reach.
    static CURRENT: Cell<Option<&'static Thread>> = const { Cell::new(None) };
    static LEASE: Lease = const { Lease };
}

#[inline(always)]
pub fn current() -> &'static Thread {
    CURRENT.get().unwrap_or_else(register)
}

#[cold]
fn register() -> &'static Thread {
    let mut records = RECORDS.lock();
    let record = records.unused.pop().unwrap_or_else(|| {
        let record = Box::leak(Box::new(Thread { index: records.all.len(), ..Thread::default() }));
        records.all.push(record);
        record
    });
    CURRENT.set(Some(record));
    // Fails only in another thread-local's destructor; the record then stays taken.
    let _ = LEASE.try_with(|_| ());
    record
}

/// The sum of one tally over all threads, past and present.
pub fn total(tally: impl Fn(&Thread) -> &Tally) -> u64 {
    RECORDS.lock().all.iter().map(|record| tally(record).get()).sum()
}

/// Makes the caller pass for another thread: the simulator runs many on one.
#[cfg(test)]
pub fn impersonate(record: Option<&'static Thread>) -> Option<&'static Thread> {
    CURRENT.replace(record)
}
