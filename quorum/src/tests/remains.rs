//! Putting a log together from damaged copies.

use openraft::EntryPayload;

use super::*;
use crate::engine::{self, Entry, LogId};
use crate::remains::Remains;

/// A digit is the term of the entry at that index, and any other character a damaged entry.
fn remains(terms: &str) -> Remains {
    let entry = |(index, term): (u64, char)| {
        let log_id = LogId::new_term_index(term.to_digit(10)?.into(), index);
        Some((index, Entry { log_id, payload: EntryPayload::Blank }))
    };
    Remains { snapshot: None, entries: (0..).zip(terms.chars()).filter_map(entry).collect() }
}

/// What becomes of a voter at term 3 that holds `current`, and has set `aside` aside.
fn repaired(current: &str, aside: &str, others: &[&str]) -> Option<String> {
    let mut contents = Contents::empty(VOTER, Some(engine::vote_for_nobody(3)));
    contents.append_run(&remains(current).entries);
    let mut own = remains(aside);
    own.fill_from(&Vec::from_iter(others.iter().map(|it| remains(it))));
    let entries = own.extend(&contents)?.entries;
    Some(entries.values().map(|entry| entry.log_id.leader_id.term.to_string()).collect())
}

#[test]
fn gaps_are_filled_from_logs_that_share_a_later_entry() {
    assert_eq!(repaired("1", "1.2.3", &["11..3", "1..23"]).unwrap(), "11223");
    // The first shares an entry only once the second has given it.
    assert_eq!(repaired("1", "1...3", &["112", "..223"]).unwrap(), "11223");
}

#[test]
fn nothing_is_taken_from_a_log_that_may_have_diverged_before_the_gap() {
    assert_eq!(repaired("1", "1.33", &["1222"]), None);
    assert_eq!(repaired("1", "1.33", &["12"]), None);
}

#[test]
fn a_log_loses_no_entry_and_gains_none_past_its_vote() {
    assert_eq!(repaired("13", "1.22", &["1222"]), None);
    assert_eq!(repaired("1", "1.44", &["1444"]), None);
}
