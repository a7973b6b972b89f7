//! The table of the client rows.

use ottla_harness::console;

use super::{CONSUMER, ClientSample, Library, PRODUCER, SEND, Samples};
use crate::report::{Summary, goal, number, or_dash, spread};

/// How many times less CPU than the better of the others Ottla's client is meant to use.
const TARGET: f64 = 5.0;

const TITLES: [(&str, &str); 3] = [
    (PRODUCER, "Producer: 100 B records, idempotent, 128 KiB batches"),
    (CONSUMER, "Consumer: the same records, CRC checked"),
    (SEND, "Producer, awaiting each send"),
];

type Of = fn(&ClientSample) -> Option<f64>;

pub(crate) fn markdown(samples: &Samples) -> String {
    let header = [
        "Client",
        "Figure",
        "Java",
        "librdkafka",
        "Ottla",
        "Spreads",
        "Times better than the next best",
        "Goal",
    ];
    let mut table = console::Table::new(&header, 2..7);
    let summary = |row, library, of: Of| {
        Summary::of(samples.get(row)?.get(&library)?.iter().filter_map(of).collect())
    };
    for (row, title) in TITLES.into_iter().filter(|(row, _)| samples.contains_key(row)) {
        let figures: [(_, _, Of, _); 2] = [
            (title, "CPU-µs/record", ClientSample::cpu_micros, true),
            ("", "records/s", ClientSample::rate, false),
        ];
        for (title, unit, of, is_cost) in figures {
            let all = [Library::Java, Library::Librdkafka, Library::Ottla];
            let all @ [java, librdkafka, ottla] = all.map(|library| summary(row, library, of));
            let against = |other: Option<Summary>| {
                let ratio = other?.median / ottla?.median;
                Some(if is_cost { ratio } else { ratio.recip() })
            };
            // With a library missing, the better one is not known.
            let ratio = against(java).zip(against(librdkafka)).map(|(a, b)| a.min(b));
            let medians = all.map(|side| or_dash(side.map(|side| number(side.median))));
            let judged = [
                all.map(spread).join(", "),
                or_dash(ratio.map(number)),
                goal((is_cost && row != SEND).then_some(TARGET), ratio),
            ];
            table
                .add_row([title, unit].map(str::to_owned).into_iter().chain(medians).chain(judged));
        }
    }
    let mut text = table.to_string();
    let awaited = |of| {
        let [each, batched] = [SEND, PRODUCER].map(|row| summary(row, Library::Ottla, of));
        Some(each?.median / batched?.median)
    };
    if let Some((cpu, rate)) = awaited(ClientSample::cpu_micros).zip(awaited(ClientSample::rate)) {
        text += &format!(
            "\n\nAwaiting each send takes {} times the CPU of batching, and {} times as long.",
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
        let sample =
            |cpu| ClientSample { records: 1_000_000, seconds: 1.0, client_cpu_seconds: Some(cpu) };
        let row = costs.iter().map(|&(library, cpu)| (library, vec![sample(cpu)]));
        let table = markdown(&[(PRODUCER, row.collect())].into());
        Vec::from_iter(table.lines().nth(2).unwrap().split_whitespace()).join(" ")
    }

    #[test]
    fn the_target_is_set_against_the_better_of_the_others() {
        let line = line(&[(Library::Java, 2.0), (Library::Librdkafka, 1.0), (Library::Ottla, 0.5)]);
        assert!(
            line.ends_with("| 2.00 | 1.00 | 0.50 | -, -, - | 2.00 | 5: **missed** |"),
            "{line}"
        );
    }

    #[test]
    fn no_target_is_met_with_a_library_missing() {
        let line = line(&[(Library::Java, 2.0), (Library::Ottla, 0.5)]);
        assert!(line.ends_with("| - | 5 |"), "{line}");
    }
}
