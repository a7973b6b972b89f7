//! What clients were told, and whether the logs bear it out.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::str::FromStr;

use anyhow::{Context, Result, bail, ensure};

/// The value of one record, as `writer:number`. A writer sends its numbers in rising order, once
/// each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Value {
    /// Stands for one producer.
    pub writer: u32,
    /// Counts that producer's records.
    pub number: u64,
}

/// What a writer was told of a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Outcome {
    /// It is written.
    Acknowledged {
        /// Where to.
        partition: i32,
        /// And at which offset, if the broker said.
        offset: Option<i64>,
    },
    /// It is certainly not.
    Failed,
    /// It may be.
    Unknown,
}

/// The records of one partition in the end, with their offsets.
pub type Log = Vec<(i64, Value)>;

/// All that the clients of one topic have done and seen.
#[derive(Debug, Default, Hash)]
pub struct History {
    sends: BTreeMap<Value, Outcome>,
    /// By reader and partition, in the order read.
    reads: BTreeMap<(u32, i32), Log>,
    /// Each is a writer and some of its numbers.
    transactions: Vec<(u32, Range<u64>)>,
}

impl History {
    /// Shared a record. Call it with [`Outcome::Unknown`] before the send, and again with the
    /// answer.
    pub fn sent(&mut self, value: Value, outcome: Outcome) {
        self.sends.insert(value, outcome);
    }

    /// Shared that these records are one transaction, which is in the logs whole or not at all. Its
    /// outcome is that of each record, and the logs are those that a reader of committed records
    /// sees.
    pub fn bound(&mut self, writer: u32, numbers: Range<u64>) {
        self.transactions.push((writer, numbers));
    }

    /// Shared that `reader`, which reads every partition once from its start, was given a record.
    pub fn read(&mut self, reader: u32, partition: i32, offset: i64, value: Value) {
        self.reads.entry((reader, partition)).or_default().push((offset, value));
    }

    /// How many records were acknowledged.
    pub fn acknowledged(&self) -> usize {
        self.sends
            .values()
            .filter(|outcome| matches!(outcome, Outcome::Acknowledged { .. }))
            .count()
    }

    /// Checks that no acknowledged record was lost, and none doubled, reordered or made up, and
    /// that nobody read what was then taken back. `logs` has the topic's partitions, by index.
    ///
    /// # Errors
    /// Describes the first broken promise that it finds.
    pub fn check(&self, logs: &[Log]) -> Result<()> {
        let mut places = BTreeMap::new();
        for (partition, log) in (0..).zip(logs) {
            let mut last_numbers = BTreeMap::new();
            for &(offset, value) in log {
                if let Some((other, at)) = places.insert(value, (partition, offset)) {
                    bail!(
                        "{value} is doubled: at {at} of partition {other}, and {offset} of {partition}"
                    );
                }
                let last = last_numbers.insert(value.writer, value.number);
                ensure!(
                    last < Some(value.number),
                    "{value} is out of order, at {offset} of partition {partition}"
                );
                let outcome =
                    self.sends.get(&value).with_context(|| format!("{value} was never sent"))?;
                ensure!(
                    *outcome != Outcome::Failed,
                    "{value} is written, though it had failed for certain"
                );
            }
        }
        for (value, outcome) in &self.sends {
            let &Outcome::Acknowledged { partition, offset } = outcome else { continue };
            let promise = format_args!("was acknowledged at {offset:?} of partition {partition}");
            let &(found_in, at) =
                places.get(value).with_context(|| format!("{value} {promise}, and is lost"))?;
            let is_there = found_in == partition && offset.is_none_or(|offset| offset == at);
            ensure!(is_there, "{value} {promise}, and is at {at} of {found_in}");
        }
        for &(writer, ref numbers) in &self.transactions {
            let is_there = |&number: &u64| places.contains_key(&Value { writer, number });
            let (there, missing): (Vec<_>, Vec<_>) = numbers.clone().partition(is_there);
            ensure!(
                there.is_empty() || missing.is_empty(),
                "a transaction of writer {writer} is torn: it has {there:?} and lacks {missing:?}"
            );
        }
        for (&(reader, partition), read) in &self.reads {
            let log = logs.get(partition as usize).context("a partition is missing")?;
            if let Some((place, seen)) =
                read.iter().enumerate().find(|&(place, seen)| log.get(place) != Some(seen))
            {
                bail!(
                    "reader {reader} saw {seen:?} in partition {partition}, which has {:?} there",
                    log.get(place)
                );
            }
        }
        Ok(())
    }
}

/// Checks that `outputs` has each value of `inputs` exactly once, and no other.
///
/// # Errors
/// Names the first value that is missing, doubled or no input.
pub fn check_copy(inputs: &[Log], outputs: &[Log]) -> Result<()> {
    let mut counts = BTreeMap::from_iter(inputs.iter().flatten().map(|&(_, value)| (value, 0)));
    for (_, value) in outputs.iter().flatten() {
        *counts
            .get_mut(value)
            .with_context(|| format!("{value} was copied, and is no input"))? += 1;
    }
    match counts.iter().find(|&(_, &count)| count != 1) {
        Some((value, count)) => bail!("{value} was copied {count} times"),
        None => Ok(()),
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.writer, self.number)
    }
}

/// Ignores spaces after it, with which a record can be padded.
impl FromStr for Value {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let parts = text.trim_end().split_once(':');
        let (writer, number) =
            parts.with_context(|| format!("{text:?} is no value of a writer's"))?;
        Ok(Self { writer: writer.parse()?, number: number.parse()? })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_wrong_log_is_named() {
        let value = |number| Value { writer: 0, number };
        let mut history = History::default();
        history.sent(value(0), Outcome::Acknowledged { partition: 0, offset: Some(0) });
        history.sent(value(1), Outcome::Unknown);
        history.sent(value(2), Outcome::Unknown);
        history.sent(value(3), Outcome::Failed);
        history.read(0, 0, 0, value(0));
        history.read(0, 0, 1, value(1));
        let check = |numbers: &[u64]| {
            history.check(&[(0..).zip(numbers.iter().copied().map(value)).collect()])
        };

        assert!(check(&[0, 1]).is_ok() && check(&[0, 1, 2]).is_ok());
        for (numbers, complaint) in [
            (&[1, 2][..], "is lost"),
            (&[0, 1, 1], "is doubled"),
            (&[0, 2, 1], "out of order"),
            (&[0, 1, 3], "had failed"),
            (&[0, 1, 9], "never sent"),
            (&[0, 2], "reader 0 saw"),
        ] {
            assert!(check(numbers).unwrap_err().to_string().contains(complaint), "{numbers:?}");
        }
    }

    #[test]
    fn a_torn_transaction_and_a_wrong_copy_are_named() {
        let value = |number| Value { writer: 0, number };
        let logs = |numbers: &[u64]| [(0..).zip(numbers.iter().copied().map(value)).collect()];
        let mut history = History::default();
        (0..2).for_each(|number| history.sent(value(number), Outcome::Unknown));
        history.bound(0, 0..2);
        assert!(history.check(&logs(&[])).is_ok() && history.check(&logs(&[0, 1])).is_ok());
        assert!(history.check(&logs(&[1])).unwrap_err().to_string().contains("is torn"));

        assert!(check_copy(&logs(&[0, 1]), &logs(&[1, 0])).is_ok());
        for (copy, complaint) in
            [(&[0][..], "0 times"), (&[0, 1, 1], "2 times"), (&[7], "no input")]
        {
            let error = check_copy(&logs(&[0, 1]), &logs(copy)).unwrap_err();
            assert!(error.to_string().contains(complaint), "{error}");
        }
    }
}
