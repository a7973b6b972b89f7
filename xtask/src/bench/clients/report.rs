//! The table of the client rows.

use super::{CONSUMER, Lap, Laps, Library, PRODUCER, SEND};
use crate::bench::report::{Summary, number, or_dash, spread, verdict};

/// How many times less CPU than the better peer Ottla's client is meant to use.
const TARGET: f64 = 5.0;

const TITLES: [(&str, &str); 3] = [
    (PRODUCER, "Producer: 100 B records, idempotent, 128 KiB batches"),
    (CONSUMER, "Consumer: the same records, CRC checked"),
    (SEND, "Producer, awaiting each send"),
];

type Of = fn(&Lap) -> Option<f64>;

pub(in crate::bench) fn markdown(laps: &Laps) -> String {
    let mut text = "| Client | Figure | Java | librdkafka | Ottla | Spreads | Times better than the better peer | Goal |\n\
                    |---|---|--:|--:|--:|--:|--:|---|\n"
        .to_owned();
    let summary = |row, library, of: Of| {
        Summary::of("", laps.get(row)?.get(&library)?.iter().filter_map(of).collect())
    };
    for (row, title) in TITLES.into_iter().filter(|(row, _)| laps.contains_key(row)) {
        let figures: [(_, _, Of, _); 2] =
            [(title, "CPU-µs/record", Lap::cpu_micros, true), ("", "records/s", Lap::rate, false)];
        for (title, unit, of, is_cost) in figures {
            let all = [Library::Java, Library::Librdkafka, Library::Ottla];
            let all @ [java, librdkafka, ottla] = all.map(|library| summary(row, library, of));
            let against = |peer: Option<Summary>| {
                let ratio = peer?.median / ottla?.median;
                Some(if is_cost { ratio } else { ratio.recip() })
            };
            // With a peer missing, the better one is not known.
            let ratio = against(java).zip(against(librdkafka)).map(|(a, b)| a.min(b));
            text += &format!(
                "| {title} | {unit} | {} | {} | {} | {} |\n",
                all.map(|side| or_dash(side.map(|side| number(side.median)))).join(" | "),
                all.map(spread).join(", "),
                or_dash(ratio.map(number)),
                verdict((is_cost && row != SEND).then_some(TARGET), ratio),
            );
        }
    }
    let awaited = |of| {
        let [each, batched] = [SEND, PRODUCER].map(|row| summary(row, Library::Ottla, of));
        Some(each?.median / batched?.median)
    };
    if let Some((cpu, rate)) = awaited(Lap::cpu_micros).zip(awaited(Lap::rate)) {
        text += &format!(
            "\nAwaiting each send takes {} times the CPU of batching, and {} times as long.\n",
            number(cpu),
            number(rate.recip()),
        );
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The producer's line of CPU costs, given each library's microseconds per record.
    fn line(costs: &[(Library, f64)]) -> String {
        let lap = |cpu| Lap { records: 1_000_000, seconds: 1.0, client_cpu_seconds: Some(cpu) };
        let row = costs.iter().map(|&(library, cpu)| (library, vec![lap(cpu)]));
        markdown(&[(PRODUCER, row.collect())].into()).lines().nth(2).unwrap().to_owned()
    }

    #[test]
    fn the_target_is_set_against_the_better_peer() {
        let line = line(&[(Library::Java, 2.0), (Library::Librdkafka, 1.0), (Library::Ottla, 0.5)]);
        assert!(
            line.ends_with("| 2.00 | 1.00 | 0.50 | -, -, - | 2.00 | 5: **missed** |"),
            "{line}"
        );
    }

    #[test]
    fn no_target_is_met_with_a_peer_missing() {
        let line = line(&[(Library::Java, 2.0), (Library::Ottla, 0.5)]);
        assert!(line.ends_with("| - | 5 |"), "{line}");
    }
}
