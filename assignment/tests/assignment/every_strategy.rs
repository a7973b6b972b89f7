//! What holds whatever the strategy.

use ottla_assignment::{Group, Member, Strategy};

use crate::case::Case;

const ALL: [Strategy; 4] =
    [Strategy::Range, Strategy::RoundRobin, Strategy::Sticky, Strategy::CooperativeSticky];

#[test]
fn each_wanted_partition_goes_to_one_subscriber() {
    for seed in 0..500 {
        let case = Case::generate(seed, 12, 8, 20);
        for strategy in [Strategy::Range, Strategy::RoundRobin, Strategy::Sticky] {
            let assigned = Vec::from_iter(case.assign(strategy).into_keys());
            assert_eq!(assigned, case.wanted(), "{strategy:?}, seed {seed}");
        }
    }
}

#[test]
fn order_and_repeats_in_the_description_do_not_matter() {
    for seed in 0..200 {
        let case = Case::generate(seed, 12, 8, 20);
        let (mut other, mut backwards) = (case.clone(), Group::new());
        for id in (0..case.members.len()).rev() {
            other.members[id].wants.extend(case.members[id].wants.iter().rev());
            other.members[id].claims.reverse();
            backwards.member(Member::new(id.to_string())).member(other.member(id));
        }
        for (topic, &count) in case.topics.iter().enumerate().rev() {
            backwards.topic(topic, 99).topic(topic, count);
        }
        for strategy in ALL {
            assert_eq!(strategy.assign(&backwards), strategy.assign(&case.group()), "seed {seed}");
        }
    }
}

#[test]
fn a_group_may_lack_members_or_partitions() {
    for strategy in ALL {
        let mut group = Group::new();
        group.topic("unread", i32::MAX).topic("empty", 0).topic("negative", -1);
        assert_eq!(strategy.assign(&group).iter().count(), 0);

        group.member(Member::new("a").subscribe(["empty", "negative", "missing"]));
        let assignment = strategy.assign(&group);
        assert_eq!(Vec::from_iter(assignment.iter()), [("a", &[][..])]);
        assert_eq!(assignment.of("stranger"), []);
    }
}
