//! The bytes on disk. A change that fails here makes existing data directories unreadable.

use std::collections::BTreeSet;

use openraft::EntryPayload;

use super::*;
use crate::contents::{Loss, LostEntries, VoterState};
use crate::engine::{
    Entry, LogId, Membership, Records, Snapshot, SnapshotMeta, StoredMembership, Vote,
};
use crate::format;

/// A node id is a zigzag varint.
fn member(node: u8) -> Vec<u8> {
    [&[node * 2][..], &DIRECTORY.to_bytes()].concat()
}

/// Node 1 votes and node 2 learns.
fn members() -> (Membership, Vec<u8>) {
    let membership = Membership::new_with_defaults(vec![BTreeSet::from([1.into()])], [2.into()]);
    (membership, [vec![1, 1], member(1), vec![1], member(2)].concat())
}

#[test]
fn entries_keep_their_bytes() {
    let (membership, members) = members();
    for (payload, bytes) in [
        (EntryPayload::Blank, vec![7, 0]),
        (EntryPayload::Membership(membership), [vec![7, 1], members].concat()),
        (EntryPayload::Normal(Records(vec![8, 9])), vec![7, 2, 8, 9]),
    ] {
        let entry = Entry { log_id: LogId::new_term_index(7, 300), payload };
        assert_eq!(format::encode_entry(&entry), bytes);
        assert_eq!(format::decode_entry(300, &bytes).unwrap(), entry);
    }
}

#[test]
fn the_state_keeps_its_bytes() {
    let state = VoterState {
        voter: Voter::from(1),
        vote: Some(Vote::new_committed(7, Voter::from(2))),
        committed: Some(LogId::new_term_index(6, 300)),
        purged: Some(LogId::new_term_index(5, 4)),
        loss: Loss::default(),
    };
    let vote = [vec![1, 7], member(2), vec![1]].concat();
    let bytes = [member(1), vote, vec![1, 6, 0xac, 0x02], vec![1, 5, 4]].concat();
    assert_eq!(format::encode_state(&state), bytes);
    assert_eq!(format::decode_state(&bytes).unwrap(), state);

    let loss = Loss { vote: true, entries: LostEntries::UpTo(LogId::new_term_index(7, 9)) };
    let (state, bytes) = (VoterState { loss, ..state }, [bytes, vec![1, 1, 1, 7, 9]].concat());
    assert_eq!(format::encode_state(&state), bytes);
    assert_eq!(format::decode_state(&bytes).unwrap(), state);
}

#[test]
fn a_snapshot_keeps_its_bytes() {
    let (membership, members) = members();
    let meta = SnapshotMeta {
        last_log_id: Some(LogId::new_term_index(7, 6)),
        last_membership: StoredMembership::new(Some(LogId::new_term_index(5, 4)), membership),
    };
    let snapshot = Snapshot { meta, snapshot: Records(vec![8, 9]) };
    let bytes = [vec![1, 7, 6], vec![1, 5, 4], members, vec![8, 9]].concat();
    assert_eq!(format::encode_snapshot(&snapshot), bytes);
    let decoded = format::decode_snapshot(&bytes).unwrap();
    assert_eq!((decoded.meta, decoded.snapshot), (snapshot.meta, snapshot.snapshot));
}
