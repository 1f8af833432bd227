//! What happens when user code panics inside a scope.

use std::mem;

use crate::Result;
use crate::raw::{self, Runtime};

/// Runs its closure when dropped.
pub(super) struct OnDrop<F: FnMut()>(pub F);

impl<F: FnMut()> Drop for OnDrop<F> {
    #[inline]
    fn drop(&mut self) {
        (self.0)();
    }
}

/// Runs `body`, then `close`, also if `body` panics. The first error wins.
#[inline]
pub(super) fn then_close<R>(
    body: impl FnOnce() -> Result<R>,
    close: impl Fn() -> Result<()>,
) -> Result<R> {
    let on_panic = OnDrop(|| drop(close()));
    let outcome = body();
    mem::forget(on_panic);
    let closed = close();
    outcome.and_then(|value| closed.map(|()| value))
}

/// Runs `body`, and ends the job if it panics: closing `scope` would need the peers, which may be
/// waiting for something that this rank will now never do.
#[inline]
pub(super) fn or_abort<R>(window: &raw::Window, scope: &str, body: impl FnOnce() -> R) -> R {
    let on_panic = OnDrop(|| {
        window.runtime().abort(&format!("{}: a panic in {scope} ends the job", window.name()))
    });
    let outcome = body();
    mem::forget(on_panic);
    outcome
}

/// Ends the job if a destructor makes a collective call during a panic, which no peer expects.
#[inline]
pub(super) fn refuse_collective(runtime: &Runtime) {
    if std::thread::panicking() {
        runtime.abort("a collective call during a panic ends the job");
    }
}
