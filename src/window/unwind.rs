//! What happens when user code fails or panics inside a scope.

use std::fmt::Display;

use scopeguard::{ScopeGuard, guard};

use crate::raw::{self, Left, Runtime, Watchdog};
use crate::{Error, Result};

/// Runs `body`, then `close`, also if `body` fails or panics. The first error wins.
#[inline(always)]
pub(crate) fn then_close<R, E: From<Error>>(
    body: impl FnOnce() -> Result<R, E>,
    close: impl Fn() -> Result<()> + Copy,
) -> Result<R, E> {
    #[cold]
    #[inline(never)]
    fn close_quietly(close: impl Fn() -> Result<()>) {
        drop(close());
    }

    let on_failure = guard(close, close_quietly);
    let value = body()?;
    let close = ScopeGuard::into_inner(on_failure);
    Ok(close().map(|()| value)?)
}

/// Runs `body`, and ends the job if it panics: closing `scope` would need the peers, which may be
/// waiting for something that this rank will now never do.
#[inline(always)]
pub(crate) fn or_abort<R>(window: &raw::Window, scope: &str, body: impl FnOnce() -> R) -> R {
    let on_panic = guard((), |()| {
        window.runtime().abort(&format!("{}: a panic in {scope} ends the job", window.name()))
    });
    let outcome = body();
    ScopeGuard::into_inner(on_panic);
    outcome
}

/// Passes on the `outcome` of a closure whose scope cannot close without the peers. After an error
/// the peers may never come, so this starts a `watchdog`. The caller keeps that until the scope has
/// closed.
#[inline(always)]
pub(crate) fn watched<R, E: Display>(
    window: &raw::Window,
    left: Left,
    watchdog: &mut Option<Watchdog>,
    outcome: Result<R, E>,
) -> Result<R, E> {
    outcome.inspect_err(|error| *watchdog = Some(window.start_watchdog(left, error.to_string())))
}

/// Ends the job if a destructor makes a collective call during a panic, which no peer expects.
#[inline]
pub(crate) fn refuse_collective<'a>(runtime: impl FnOnce() -> &'a Runtime) {
    if std::thread::panicking() {
        runtime().abort("a collective call during a panic ends the job");
    }
}
