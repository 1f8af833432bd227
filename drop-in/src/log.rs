//! `FARSIDE_LOG`: tracing events on standard error, each line with its rank.

use std::fmt;
use std::time::Instant;

use tracing::level_filters::LevelFilter;
use tracing_subscriber::fmt::{format::Writer, time::FormatTime};

use crate::failure::Outcome;
use crate::settings;

/// The start of a line: who writes it, and the seconds since start-up.
struct Prefix {
    process: String,
    start: Instant,
}

impl FormatTime for Prefix {
    fn format_time(&self, line: &mut Writer<'_>) -> fmt::Result {
        write!(line, "[{}] {:.6}", self.process, self.start.elapsed().as_secs_f64())
    }
}

/// Turns the log on if the environment asks for it. `process` names this process on each line.
pub fn start(process: impl FnOnce() -> String) -> Outcome {
    let level = settings::read("FARSIDE_LOG", "off, error, warn, info, debug or trace", |value| {
        Some(match value {
            "" | "0" | "off" | "false" | "no" => LevelFilter::OFF,
            "error" => LevelFilter::ERROR,
            "warn" | "warning" => LevelFilter::WARN,
            "info" => LevelFilter::INFO,
            "debug" | "1" | "on" | "true" | "yes" => LevelFilter::DEBUG,
            "trace" => LevelFilter::TRACE,
            _ => return None,
        })
    })?;
    if level == LevelFilter::OFF {
        return Ok(());
    }
    let prefix = Prefix { process: process(), start: Instant::now() };
    let log = tracing_subscriber::fmt().with_max_level(level).with_timer(prefix);
    // After an earlier session the log is on already.
    _ = log.with_writer(std::io::stderr).try_init();
    Ok(())
}
