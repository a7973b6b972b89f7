//! Positions in a partition, as they are typed.

use std::time::SystemTime;

use chrono::DateTime;
use ottla_client::Start;

use crate::units::duration;

pub(crate) fn position(text: &str) -> Result<Start, &'static str> {
    position_at(text, SystemTime::now()).ok_or(
        "expected start, end, an offset, end-10, 15m-ago, or a time with its zone, \
         as in 2026-01-31T09:00:00Z",
    )
}

fn position_at(text: &str, now: SystemTime) -> Option<Start> {
    Some(match (text, text.strip_prefix("end-"), text.strip_suffix("-ago")) {
        ("start", ..) => Start::Earliest,
        ("end", ..) => Start::Latest,
        (_, Some(back), _) => Start::BeforeEnd(count(back)?),
        (_, _, Some(age)) => Start::Time(now.checked_sub(duration(age).ok()?)?),
        _ => match count(text) {
            Some(offset) => Start::Offset(offset.try_into().ok()?),
            None => Start::Time(DateTime::parse_from_rfc3339(text).ok()?.into()),
        },
    })
}

/// Takes no sign: other tools give `+5` and `-5` meanings of their own.
fn count(text: &str) -> Option<u64> {
    text.parse().ok().filter(|_| !text.starts_with('+'))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn every_form_of_position_is_read() {
        let at = |seconds| SystemTime::UNIX_EPOCH + Duration::from_secs(seconds);
        for (text, expected) in [
            ("start", Start::Earliest),
            ("end", Start::Latest),
            ("1234", Start::Offset(1234)),
            ("end-10", Start::BeforeEnd(10)),
            ("15m-ago", Start::Time(at(100))),
            ("1.5m-ago", Start::Time(at(910))),
            ("2000ms-ago", Start::Time(at(998))),
            ("2026-01-31T09:00:00Z", Start::Time(at(1_769_850_000))),
            ("2026-01-31 10:00:00+01:00", Start::Time(at(1_769_850_000))),
        ] {
            assert_eq!(position_at(text, at(1000)), Some(expected), "{text}");
        }
    }

    #[test]
    fn nothing_ambiguous_is_guessed_at() {
        let overflowing = ["9223372036854775808", "99999999999999999d-ago"];
        let vague = [
            "",
            "-5",
            "+5",
            "end-",
            "15-ago",
            "15m",
            "1,5h-ago",
            "2026-01-31",
            "2026-01-31T09:00:00",
        ];
        for text in overflowing.into_iter().chain(vague) {
            assert!(position(text).is_err(), "{text}");
        }
    }
}
