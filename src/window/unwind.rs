//! What happens when user code fails or panics inside a scope.

use std::mem;

use crate::Result;
use crate::raw::{self, Left, Lookout, Runtime};

/// Runs its closure when dropped.
pub(super) struct OnDrop<F: FnMut()>(pub F);

impl<F: FnMut()> Drop for OnDrop<F> {
    #[inline(always)]
    fn drop(&mut self) {
        (self.0)();
    }
}

/// Runs `body`, then `close`, also if `body` fails or panics. The first error wins.
#[inline(always)]
pub(super) fn then_close<R>(
    body: impl FnOnce() -> Result<R>,
    close: impl Fn() -> Result<()> + Copy,
) -> Result<R> {
    #[cold]
    #[inline(never)]
    fn close_quietly(close: impl Fn() -> Result<()>) {
        drop(close());
    }

    let on_failure = OnDrop(move || close_quietly(close));
    let value = body()?;
    mem::forget(on_failure);
    close().map(|()| value)
}

/// Runs `body`, and ends the job if it panics: closing `scope` would need the peers, which may be
/// waiting for something that this rank will now never do.
#[inline(always)]
pub(super) fn or_abort<R>(window: &raw::Window, scope: &str, body: impl FnOnce() -> R) -> R {
    let on_panic = OnDrop(|| {
        window.runtime().abort(&format!("{}: a panic in {scope} ends the job", window.name()))
    });
    let outcome = body();
    mem::forget(on_panic);
    outcome
}

/// Passes on the `outcome` of a closure whose scope cannot close without the peers. After an error
/// they may never come, so `lookout`, which must outlive the closing, then watches over it.
#[inline(always)]
pub(super) fn watched<R>(
    window: &raw::Window,
    left: Left,
    lookout: &mut Option<Lookout>,
    outcome: Result<R>,
) -> Result<R> {
    outcome.inspect_err(|error| *lookout = Some(window.look_out(left, error)))
}

/// Ends the job if a destructor makes a collective call during a panic, which no peer expects.
#[inline]
pub(super) fn refuse_collective(runtime: &Runtime) {
    if std::thread::panicking() {
        runtime.abort("a collective call during a panic ends the job");
    }
}
