//! One record for each thread that uses Farside.
//!
//! Only its thread writes a record, so a load and a store do for an update. Records are never
//! freed: a thread that ends hands its record, counts included, to the next one that starts.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::{AtomicUsize, Mutex, slot};

/// A number that one thread writes and any may read.
#[derive(Default)]
pub struct Tally(AtomicU64);

impl Tally {
    #[inline(always)]
    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    #[inline]
    pub fn set(&self, value: u64) {
        self.0.store(value, Relaxed);
    }

    #[inline]
    pub fn add(&self, amount: u64) {
        self.set(self.get().wrapping_add(amount));
    }
}

/// Operations and the bytes they moved.
#[derive(Default)]
pub struct Volume {
    operations: Tally,
    /// The bytes beyond a word for each operation, so that counting a word is one addition.
    surplus: Tally,
}

impl Volume {
    const WORD: u64 = 8;

    #[inline]
    pub fn count(&self, bytes: usize) {
        self.operations.add(1);
        if bytes as u64 != Self::WORD {
            self.surplus.add((bytes as u64).wrapping_sub(Self::WORD));
        }
    }

    pub fn operations(&self) -> u64 {
        self.operations.get()
    }

    /// Up to a word off while the thread is counting.
    pub fn bytes(&self) -> u64 {
        (self.operations() * Self::WORD).saturating_add_signed(self.surplus.get() as i64)
    }
}

#[derive(Default)]
#[repr(align(128))]
pub struct Thread {
    /// Unique among live threads, and as low as possible.
    pub index: usize,
    /// The address of the biased lock that the thread holds as its owner, or zero.
    pub(super) inside: AtomicUsize,
    /// Not zero if the thread has made plain stores to a window since it last flushed.
    pub unfenced: Tally,
    /// Not zero while the thread holds an engine, whose MPI calls come back through the hook.
    pub in_engine: Tally,
    /// How long the thread's last yield took, which tells who else wants its core.
    pub last_yield_nanos: Tally,
    /// Until when, counted from start-up, that yield is trusted.
    pub yield_trusted_nanos: Tally,
    /// Not zero if another thread drove an engine during that yield.
    pub met_a_sibling: Tally,
    /// The operations done by loads and stores: those that may only read, and those that write.
    pub mapped: [Volume; 2],
    /// The operations that went to remote peers.
    pub sent: Volume,
    /// The time that the thread has spent in waits.
    pub waiting_nanos: Tally,
    pub pacing: Pacing,
}

/// When a thread that may be polling next has to poll the host, or yield. Times are nanoseconds.
#[derive(Default)]
pub struct Pacing {
    /// The calls left until the next look at the clock.
    pub calls_left: Tally,
    /// The calls between the last look and the next.
    pub calls: Tally,
    /// Not zero if a wait has done what was due, so that the end of its call need not.
    pub has_waited: Tally,
    /// When the last look ended, counted from start-up.
    pub resumed: Tally,
    /// What a poll of the host costs if it has nothing to do.
    pub idle_poll: Tally,
    /// The requests from other hosts seen so far, and until when more are expected.
    pub mpi_requests: Tally,
    pub serving_until: Tally,
    /// How many operations the thread had written or sent at the last look.
    pub writes: Tally,
    /// For how long it has run without adding to that.
    pub reading: Tally,
    /// For how long it has run without a yield.
    pub since_yield: Tally,
    /// The calls from the host's progress loop since the last yield there.
    pub hook_calls: Tally,
}

impl Thread {
    pub fn mapped_writes(&self) -> &Volume {
        &self.mapped[1]
    }
}

struct Records {
    all: Vec<&'static Thread>,
    /// Sorted by falling index.
    unused: Vec<&'static Thread>,
}

static RECORDS: Mutex<Records> = Mutex::new(Records { all: Vec::new(), unused: Vec::new() });

/// The records that belong to a thread.
static LIVE: AtomicU64 = AtomicU64::new(0);

/// Gives the record back when its thread ends.
struct Lease;

impl Drop for Lease {
    fn drop(&mut self) {
        if let Some(record) = slot::replace(None) {
            let unused = &mut RECORDS.lock().unused;
            LIVE.fetch_sub(1, Relaxed);
            unused.insert(unused.partition_point(|other| other.index > record.index), record);
        }
    }
}

thread_local! {
    static LEASE: Lease = const { Lease };
}

/// The caller's record, unless it has none yet.
#[inline]
pub fn registered() -> Option<&'static Thread> {
    slot::get()
}

#[inline]
pub fn current() -> &'static Thread {
    registered().unwrap_or_else(register)
}

#[cold]
fn register() -> &'static Thread {
    let mut records = RECORDS.lock();
    let record = records.unused.pop().unwrap_or_else(|| {
        let record = Box::leak(Box::new(Thread { index: records.all.len(), ..Thread::default() }));
        records.all.push(record);
        record
    });
    slot::replace(Some(record));
    LIVE.fetch_add(1, Relaxed);
    // Fails only in another thread-local's destructor; the record then stays taken.
    let _ = LEASE.try_with(|_| ());
    record
}

/// Whether a live thread has used Farside, other than the caller and the background thread.
pub fn has_other_users() -> bool {
    LIVE.load(Relaxed) > 2
}

/// The sum of one tally over all threads, past and present.
pub fn total(tally: impl Fn(&Thread) -> u64) -> u64 {
    RECORDS.lock().all.iter().map(|record| tally(record)).sum()
}

/// Makes the caller pass for another thread: the simulator runs many on one.
#[cfg(test)]
pub fn impersonate(record: Option<&'static Thread>) -> Option<&'static Thread> {
    slot::replace(record)
}

#[cfg(test)]
impl Thread {
    /// Makes a run independent of those that have used the record before.
    pub fn forget_counts(&self) {
        self.pacing.calls_left.set(0);
        self.mapped.iter().for_each(|volume| volume.operations.set(0));
    }

    /// A record that belongs to no thread.
    pub fn leaked(index: usize) -> &'static Self {
        Box::leak(Box::new(Self { index, ..Self::default() }))
    }
}
