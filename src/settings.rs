//! What a user can tune, from code or from `FARSIDE_*` variables.

use std::env;
use std::ops::RangeInclusive;
use std::time::Duration;

use crate::error::{Error, Result};

const POSTED_RECEIVES: RangeInclusive<usize> = 1..=1024;
const FRAME_BYTES: RangeInclusive<usize> = 2048..=1 << 20;
const BUFFER_MIB: RangeInclusive<usize> = 1..=1 << 16;

/// Settings for start-up. A `FARSIDE_*` variable overrides the value set here.
///
/// Values are checked at start-up, where a bad one on any rank is an error on all.
///
/// ```
/// let settings = farside::Settings::default().posted_receives(16).shared_memory(false);
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Settings {
    pub(crate) posted_receives: usize,
    pub(crate) frame_bytes: usize,
    pub(crate) buffer_mib: usize,
    pub(crate) shared_memory: bool,
    pub(crate) stall_after: Option<Duration>,
    pub(crate) print_stats: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            posted_receives: 8,
            // Under the 64 KiB up to which Open MPI sends over TCP without a handshake.
            frame_bytes: 63 << 10,
            buffer_mib: 64,
            shared_memory: true,
            stall_after: Some(Duration::from_secs(60)),
            print_stats: false,
        }
    }
}

impl Settings {
    /// How many receives stay posted for frames: 1 to 1,024, 8 by default.
    /// The variable is `FARSIDE_POSTED_RECEIVES`.
    pub fn posted_receives(self, count: usize) -> Self {
        Self { posted_receives: count, ..self }
    }

    /// The largest message that small operations are gathered into: 2 KiB to 1 MiB, 63 KiB by
    /// default. The least value of all ranks counts. The variable is `FARSIDE_FRAME_BYTES`.
    pub fn frame_bytes(self, bytes: usize) -> Self {
        Self { frame_bytes: bytes, ..self }
    }

    /// How many MiB a process may hold in frames, as origin and as target together: 1 to 65,536,
    /// 64 by default. The least value of all ranks counts. The variable is `FARSIDE_BUFFER_MIB`.
    pub fn buffer_mib(self, mib: usize) -> Self {
        Self { buffer_mib: mib, ..self }
    }

    /// Whether this rank shares memory with the others on its host; on by default. When off, it
    /// uses MPI messages for all but shared windows. The variable is `FARSIDE_SHARED_MEMORY`.
    pub fn shared_memory(self, on: bool) -> Self {
        Self { shared_memory: on, ..self }
    }

    /// How long a wait lasts before it reports what it waits for: a minute by default, `None` for
    /// never. The variable is `FARSIDE_STALL_SECONDS`, which takes a number or `off`.
    pub fn stall_after(self, after: Option<Duration>) -> Self {
        Self { stall_after: after, ..self }
    }

    /// Whether each rank prints its [`Stats`](crate::Stats) when MPI is finalised; off by default.
    /// The variable is `FARSIDE_STATS`.
    pub fn print_stats(self, on: bool) -> Self {
        Self { print_stats: on, ..self }
    }

    /// Applies the environment and checks every value.
    pub(crate) fn resolve(self) -> Result<Self> {
        self.resolve_from(|name| {
            env::var_os(name).map(|value| value.to_string_lossy().into_owned())
        })
    }

    /// Values from the builder take the same path as text, so both are checked alike.
    fn resolve_from(self, variable: impl Fn(&str) -> Option<String>) -> Result<Self> {
        let setting = |name, built: &dyn ToString| Setting {
            name,
            value: variable(name)
                .filter(|value| !value.trim().is_empty())
                .unwrap_or_else(|| built.to_string()),
        };
        let stall = self.stall_after.map_or("off".into(), |after| after.as_secs_f64().to_string());
        Ok(Self {
            posted_receives: setting("FARSIDE_POSTED_RECEIVES", &self.posted_receives)
                .number(POSTED_RECEIVES)?,
            frame_bytes: setting("FARSIDE_FRAME_BYTES", &self.frame_bytes).number(FRAME_BYTES)?,
            buffer_mib: setting("FARSIDE_BUFFER_MIB", &self.buffer_mib).number(BUFFER_MIB)?,
            shared_memory: setting("FARSIDE_SHARED_MEMORY", &self.shared_memory).switch()?,
            stall_after: setting("FARSIDE_STALL_SECONDS", &stall).seconds()?,
            print_stats: setting("FARSIDE_STATS", &self.print_stats).switch()?,
        })
    }
}

struct Setting {
    name: &'static str,
    value: String,
}

impl Setting {
    fn parse<T>(self, expected: &str, parse: impl FnOnce(&str) -> Option<T>) -> Result<T> {
        let Self { name, value } = self;
        parse(&value.trim().to_ascii_lowercase()).ok_or_else(|| Error::Setting {
            name,
            value,
            expected: expected.into(),
        })
    }

    fn number(self, range: RangeInclusive<usize>) -> Result<usize> {
        let expected = format!("a whole number from {} to {}", range.start(), range.end());
        self.parse(&expected, |text| text.parse().ok().filter(|number| range.contains(number)))
    }

    fn switch(self) -> Result<bool> {
        self.parse("on or off (or 1 or 0, true or false, yes or no)", |text| match text {
            "on" | "1" | "true" | "yes" => Some(true),
            "off" | "0" | "false" | "no" => Some(false),
            _ => None,
        })
    }

    fn seconds(self) -> Result<Option<Duration>> {
        self.parse("a number of seconds above zero, or off", |text| match text {
            "off" | "never" | "false" | "no" => Some(None),
            _ => {
                let seconds = text.parse().ok().filter(|&seconds: &f64| seconds > 0.0)?;
                Some(Duration::try_from_secs_f64(seconds).ok())
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with(name: &str, value: &str) -> Result<Settings> {
        Settings::default().resolve_from(|asked| (asked == name).then(|| value.into()))
    }

    #[test]
    fn values_may_have_any_case_and_spaces() {
        assert!(!with("FARSIDE_SHARED_MEMORY", " OFF\n").unwrap().shared_memory);
        assert_eq!(with("FARSIDE_POSTED_RECEIVES", " 3 ").unwrap().posted_receives, 3);
        assert_eq!(with("FARSIDE_STALL_SECONDS", "Off").unwrap().stall_after, None);
        let stall = with("FARSIDE_STALL_SECONDS", "0.25").unwrap().stall_after;
        assert_eq!(stall, Some(Duration::from_millis(250)));
        assert_eq!(with("FARSIDE_STATS", " "), Ok(Settings::default()));
    }

    #[test]
    fn zero_negative_and_garbled_values_are_refused_by_name() {
        for name in [
            "FARSIDE_POSTED_RECEIVES",
            "FARSIDE_FRAME_BYTES",
            "FARSIDE_BUFFER_MIB",
            "FARSIDE_STALL_SECONDS",
        ] {
            for value in ["0", "-4", "4x", "nan"] {
                let message = with(name, value).unwrap_err().to_string();
                assert!(message.contains(name) && message.contains(value), "{message}");
            }
        }
    }

    #[test]
    fn the_builder_is_checked_too_and_a_variable_overrides_it() {
        let built = Settings::default().posted_receives(0);
        std::assert_matches!(built.clone().resolve_from(|_| None), Err(Error::Setting { .. }));
        let variable = |name: &str| (name == "FARSIDE_POSTED_RECEIVES").then(|| "2".into());
        assert_eq!(built.resolve_from(variable).unwrap().posted_receives, 2);
    }
}
