//! Trace events, and the lines that Farside prints.

use std::io;

use rustix::io::{retry_on_intr, write};

/// Prints to standard error in one write if it can, so that ranks do not interleave. It bypasses
/// the lock of [`io::stderr`], whose holder may be waiting for this thread.
pub fn print_line(line: &str) {
    let line = format!("{line}\n");
    let mut rest = line.as_bytes();
    // A closed standard error is no reason to fail.
    while !rest.is_empty()
        && let Ok(written @ 1..) = retry_on_intr(|| write(io::stderr(), rest))
    {
        rest = &rest[written..];
    }
}

/// A `tracing` event whose subscriber cannot unwind into Farside, where a panic could free a
/// buffer that an operation still uses. The panic hook has printed its message.
macro_rules! event {
    ($level:ident, $($content:tt)+) => {{
        let event = || tracing::event!(tracing::Level::$level, $($content)+);
        let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(event));
    }};
}
pub(crate) use event;
