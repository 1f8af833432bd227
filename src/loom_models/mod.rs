//! Small concurrent programs on the shipped code, each run by loom in every order that matters.
//!
//! `calls.rs`, `epoch_queue.rs` and `inbox.rs` are declared by the private modules that they test.

mod handles;
mod locks;
pub mod loopback;
mod progress;
mod windows;

use std::sync::Arc;

use loom::thread::JoinHandle;

use crate::sync::{Thread, UnsafeCell, asymmetric, thread};

/// Explores every order with up to so many preemptions; `LOOM_MAX_PREEMPTIONS` overrides that.
pub fn model(preemptions: usize, body: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(preemptions);
    builder.max_branches = 20_000;
    let body = Arc::new(body);
    // The model's first thread has too small a stack for a window.
    builder.check(move || {
        asymmetric::prepare();
        let body = body.clone();
        spawn(0, move || body()).join().unwrap();
    });
}

/// Starts a thread whose record has this index.
pub fn spawn<T: Send + 'static>(
    index: usize,
    body: impl FnOnce() -> T + Send + 'static,
) -> JoinHandle<T> {
    let run = move || {
        thread::impersonate(Some(Thread::leaked(index)));
        body()
    };
    loom::thread::Builder::new().stack_size(32 << 10).spawn(run).unwrap()
}

/// Runs `here` and `there` side by side on `shared`.
fn race<S: Send + Sync + 'static, A, B: Send + 'static>(
    shared: &Arc<S>,
    here: impl FnOnce(&S) -> A,
    there: impl FnOnce(&S) -> B + Send + 'static,
) -> (A, B) {
    let other = shared.clone();
    let other = spawn(1, move || there(&other));
    (here(shared), other.join().unwrap())
}

/// Plain data: loom fails the model unless its accesses are ordered.
#[derive(Default)]
pub struct Data(UnsafeCell<u32>);

// SAFETY: loom runs one thread at a time.
unsafe impl Sync for Data {}

impl Data {
    pub fn bump(&self) {
        // SAFETY: as for `Sync`.
        self.0.with_mut(|value| unsafe { *value += 1 });
    }

    pub fn get(&self) -> u32 {
        // SAFETY: as for `Sync`.
        self.0.with(|value| unsafe { *value })
    }
}
