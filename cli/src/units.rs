//! Durations and sizes, as they are typed and shown.

use std::fmt::Display;
use std::time::Duration;

use bytesize::ByteSize;

/// Reads `30s`, `15m` or `1h30m`. A number needs its unit, since Kafka's tools would take
/// milliseconds and most others seconds.
pub(crate) fn duration(text: &str) -> Result<Duration, String> {
    humantime::parse_duration(text).map_err(|error| format!("{error}; try 30s, 15m or 1h30m"))
}

/// Reads a size of at least one byte: `1048576`, `1MiB`, or `1MB` for a million.
pub(crate) fn size(text: &str) -> Result<u64, String> {
    match text.parse::<ByteSize>().map_err(|error| format!("{error}; try 1000, 5MB or 5MiB"))? {
        ByteSize(0) => Err("expected at least 1 byte".to_owned()),
        ByteSize(bytes) => Ok(bytes),
    }
}

/// `1m 30s`, in a form that [`duration`] reads.
pub(crate) fn show_duration(duration: Duration) -> impl Display {
    humantime::format_duration(duration)
}

/// `1.5 MiB`, in a form that [`size`] reads.
pub(crate) fn show_size(bytes: u64) -> impl Display {
    ByteSize(bytes).display().iec()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_keep_the_meaning_that_they_had_in_0_1_0() {
        let units = [("ms", 1), ("s", 1000), ("m", 60_000), ("h", 3_600_000), ("d", 86_400_000)];
        for (unit, unit_ms) in units {
            for number in ["0", "1", "007", "1000", "1769850000000"] {
                let expected = u128::from(number.parse::<u64>().unwrap()) * unit_ms;
                assert_eq!(duration(&format!("{number}{unit}")).unwrap().as_millis(), expected);
            }
        }
    }

    #[test]
    fn durations_may_have_fractions_and_several_units_but_never_none() {
        for text in
            ["1h30m", "1.5h", "90min", &show_duration(Duration::from_secs(5400)).to_string()]
        {
            assert_eq!(duration(text), Ok(Duration::from_secs(5400)), "{text}");
        }
        for text in ["", "10", "s", "-5s", "+5s", "5S", "5x"] {
            assert!(duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_bare_size_is_bytes_and_only_an_i_makes_a_unit_binary() {
        for (text, bytes) in [
            ("1000", 1000),
            ("+1000", 1000),
            ("18446744073709551615", u64::MAX),
            ("2K", 2000),
            ("2KB", 2000),
            ("2KiB", 2048),
            ("2M", 2_000_000),
            ("2m", 2_000_000),
            ("2G", 2_000_000_000),
            (&show_size(3 << 19).to_string(), 3 << 19),
        ] {
            assert_eq!(size(text), Ok(bytes), "{text}");
        }
        for text in ["", "0", "0.5", "-1", "MB", "5Mbit"] {
            assert!(size(text).is_err(), "{text}");
        }
    }
}
