//! Trace events.

/// A `tracing` event whose subscriber cannot unwind into Farside, where a panic could free a
/// buffer that an operation still uses. The panic hook has printed its message.
macro_rules! event {
    ($level:ident, $($content:tt)+) => {{
        let event = || tracing::event!(tracing::Level::$level, $($content)+);
        let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(event));
    }};
}
pub(crate) use event;
