//! Damaged files, and a disk with no room.

use openraft::{EntryPayload, LogIdOptionExt};

use super::*;
use crate::contents::{Loss, LostEntries};
use crate::engine::{Entry, LogId, Records};
use crate::files::{SNAPSHOT, STATE};
use crate::restart::{TERMS_SKIPPED, VoterLog, VoterPoll};

fn parts(disk: &SimDisk) -> [String; 3] {
    let path = |name| format!("{PATH}/{name}");
    [segment(disk, METADATA_LOG), path(SNAPSHOT.name), path(STATE.name)]
}

#[test]
fn a_running_node_writes_damaged_files_again_from_memory() {
    for (part, is_cached) in (0..3).flat_map(|part| [(part, true), (part, false)]) {
        let (disk, _) = used_disk();
        let image = run(async {
            let scrub_interval = Some(Duration::from_secs(60));
            let options = QuorumOptions { scrub_interval, ..options(&disk, 0).unwrap() };
            let quorum = Quorum::start_with(options, SIZES).await.unwrap();
            create(&quorum, 9).await.unwrap();
            rot(&disk, &parts(&disk)[part]);
            if !is_cached {
                disk.drop_caches();
            }
            tokio::time::sleep(Duration::from_secs(61)).await;
            quorum.image()
        });
        disk.power_cut();
        assert_eq!(run(start(&disk, TINY)).unwrap().image(), image, "part {part}");
    }
}

#[test]
fn a_power_cut_at_any_step_of_a_rewrite_keeps_the_damaged_files_and_the_memory_of_the_loss() {
    let (source, _) = used_disk();
    let damaged = segment(&source, METADATA_LOG);
    rot(&source, &damaged);
    source.power_cut();
    let expected = open_files(&source.backup(0)).contents().clone();
    assert!(expected.state.loss.entries != LostEntries::None);

    for cut in 0.. {
        let disk = source.backup(cut);
        let mut files = open_files(&disk);
        disk.cut_power_at(disk.operations() + cut);
        let is_done = files.write(&expected).is_ok();
        disk.power_cut();

        let mut files = open_files(&disk);
        assert_eq!(*files.contents(), expected, "cut at {cut}");
        files.write(&expected).unwrap();
        let aside = segment(&disk, "__cluster_metadata.old");
        assert_eq!(disk.read(aside).unwrap(), source.read(&damaged).unwrap());
        if is_done {
            break;
        }
    }
}

#[test]
fn rot_in_an_entry_that_was_synced_just_before_a_power_cut_is_not_taken_for_a_torn_tail() {
    let (source, _) = used_disk();
    for seed in 0..20 {
        let disk = source.backup(seed);
        let mut acknowledged = None;
        change_files(&disk, |contents| {
            let log_id = LogId::new_term_index(contents.term(), contents.last().next_index());
            // A torn write leaves such zeros too.
            let payload = EntryPayload::Normal(Records(vec![0; 300]));
            contents.append([Entry { log_id, payload }]);
            acknowledged = Some(log_id);
        });
        disk.power_cut();
        rot(&disk, &segment(&disk, METADATA_LOG));
        disk.drop_caches();

        let lost = open_files(&disk).contents().state.loss.entries;

        assert!(lost >= LostEntries::UpTo(acknowledged.unwrap()), "seed {seed}: {lost:?}");
    }
}

#[test]
fn a_lone_node_with_damage_says_what_to_do_and_changes_nothing() {
    for part in 0..3 {
        let (disk, _) = used_disk();
        rot(&disk, &parts(&disk)[part]);
        disk.power_cut();
        let bytes = || parts(&disk).map(|path| disk.read(path).unwrap());
        let before = bytes();

        let error = run(start(&disk, TINY)).unwrap_err().to_string();

        assert!(error.contains("ottla cluster recover"), "{error}");
        assert_eq!(bytes(), before);
    }
}

#[test]
fn a_lone_node_waits_for_room_and_answers_nothing_meanwhile() {
    let disk = SimDisk::new(0);
    run(async {
        let quorum = start_registered(&disk, SIZES).await;
        disk.set_capacity(disk.used_bytes());
        let mut created = std::pin::pin!(create(&quorum, 1));
        assert!(tokio::time::timeout(Duration::from_secs(60), &mut created).await.is_err());
        assert_eq!(quorum.image().topics().len(), 0);
        disk.set_capacity(u64::MAX);
        created.await.unwrap();
    });
    disk.power_cut();
    assert_eq!(run(start(&disk, SIZES)).unwrap().image().topics().len(), 1);
}

fn log(node: u64, term: u64, last: u64, loss: Loss) -> VoterLog {
    let last = Some(LogId::new_term_index(3, last));
    VoterLog { voter: node.into(), last, acknowledged: Vec::new(), leads: false, term, loss }
}

/// Of `voters` in all.
fn with_poll<T>(own: VoterLog, others: &[VoterLog], voters: u64, read: fn(&VoterPoll) -> T) -> T {
    let members = Vec::from_iter((1..=voters).map(Voter::from));
    let asked = members.iter().map(|voter| voter.node).collect();
    read(&VoterPoll { own, others: others.to_vec(), members: &members, asked: &asked })
}

#[test]
fn a_lost_vote_is_bounded_only_by_voters_that_meet_every_majority() {
    let own = log(1, 3, 9, Loss { vote: true, entries: LostEntries::None });
    let others = [2, 3, 4].map(|node| log(node, node + 3, 9, Loss::default()));
    let term = |heard, voters| {
        with_poll(own.clone(), &others[..heard], voters, |it| it.last_possible_term())
    };
    assert_eq!([term(1, 3), term(2, 3)], [None, Some(6)]);
    assert_eq!([term(2, 5), term(3, 5)], [None, Some(7 + TERMS_SKIPPED)]);
}

#[test]
fn entries_lost_up_to_an_unknown_end_are_bounded_by_all_others_or_a_current_leader() {
    let lost = Loss { vote: false, entries: LostEntries::Unknown };
    let end = |own_term, others: &[VoterLog]| {
        with_poll(log(1, own_term, 2, lost), others, 3, |it| it.lost_entries_end())
            .map(|id| id.index)
    };
    let [short, long] = [log(2, 3, 5, Loss::default()), log(3, 3, 9, Loss::default())];
    let leader = [VoterLog { leads: true, ..long.clone() }];
    assert_eq!(end(3, std::slice::from_ref(&short)), None);
    assert_eq!(end(3, &[short.clone(), log(3, 3, 2, lost)]), None);
    assert_eq!(end(3, &[short, long]), Some(9));
    assert_eq!([end(3, &leader), end(4, &leader)], [Some(9), None]);
}
