//! `FARSIDE_LOG`: tracing events on standard error, each line with its rank.

use std::fmt;
use std::time::Instant;

use farside::Error;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::fmt::{format::Writer, time::FormatTime};

const VARIABLE: &str = "FARSIDE_LOG";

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
pub fn start(process: impl FnOnce() -> String) -> farside::Result<()> {
    let value = std::env::var_os(VARIABLE).unwrap_or_default().to_string_lossy().into_owned();
    let level = match value.trim().to_ascii_lowercase().as_str() {
        "" | "0" | "off" | "false" | "no" => return Ok(()),
        "error" => LevelFilter::ERROR,
        "warn" | "warning" => LevelFilter::WARN,
        "info" => LevelFilter::INFO,
        "debug" | "1" | "on" | "true" | "yes" => LevelFilter::DEBUG,
        "trace" => LevelFilter::TRACE,
        _ => {
            let expected = "off, error, warn, info, debug or trace".into();
            return Err(Error::Setting { name: VARIABLE, value, expected });
        }
    };
    let prefix = Prefix { process: process(), start: Instant::now() };
    let log = tracing_subscriber::fmt().with_max_level(level).with_timer(prefix);
    // After an earlier session the log is on already.
    _ = log.with_writer(std::io::stderr).try_init();
    Ok(())
}
