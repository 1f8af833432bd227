//! The `FARSIDE_*` variables that only the drop-in has. The others are in [`farside::Settings`].

use std::sync::OnceLock;
use std::time::Duration;

use farside::Error;

use crate::failure::Outcome;

/// Reads a variable. `parse` gets it in lower case without spaces around, and empty if unset.
pub fn read<T>(name: &'static str, expected: &str, parse: fn(&str) -> Option<T>) -> Outcome<T> {
    let value = std::env::var_os(name).unwrap_or_default().to_string_lossy().into_owned();
    let parsed = parse(&value.trim().to_ascii_lowercase());
    parsed.ok_or_else(|| Error::Setting { name, value, expected: expected.into() }.into())
}

pub fn switch(value: &str) -> Option<bool> {
    match value.to_ascii_lowercase().as_str() {
        "on" | "1" | "true" | "yes" => Some(true),
        "off" | "0" | "false" | "no" => Some(false),
        _ => None,
    }
}

pub fn prints_stats() -> bool {
    read("FARSIDE_STATS", "on or off", switch).unwrap_or(false)
}

pub fn wants_host_windows() -> Outcome<bool> {
    static WANTED: OnceLock<bool> = OnceLock::new();
    if let Some(&wanted) = WANTED.get() {
        return Ok(wanted);
    }
    read("FARSIDE_WINDOWS", "farside or host", |value| match value {
        "" | "farside" => Some(false),
        "host" => Some(true),
        _ => None,
    })
    .inspect(|&wanted| _ = WANTED.set(wanted))
}

/// How long a process waits for others that have started at the same time to show Farside.
pub fn start_limit() -> Outcome<Duration> {
    read("FARSIDE_START_SECONDS", "a number of seconds above zero, or off", |value| match value {
        "" => Some(Duration::from_secs(20)),
        "off" => Some(Duration::MAX),
        _ => Duration::try_from_secs_f64(value.parse().ok()?).ok().filter(|limit| !limit.is_zero()),
    })
}
