//! Small groups whose results were worked out by hand.

use ottla_assignment::{Group, Member, Strategy};

fn group<const N: usize>(
    topics: &[(&'static str, i32)],
    members: [Member<&'static str>; N],
) -> Group<&'static str> {
    let mut group = Group::new();
    for &(topic, count) in topics {
        group.topic(topic, count);
    }
    for member in members {
        group.member(member);
    }
    group
}

/// For example `a: x0 x1; b: x2`.
fn shown(strategy: Strategy, group: &Group<&str>) -> String {
    let assignment = strategy.assign(group);
    let shares = assignment.iter().map(|(id, share)| {
        share.iter().fold(format!("{id}:"), |text, (topic, index)| format!("{text} {topic}{index}"))
    });
    Vec::from_iter(shares).join("; ")
}

#[test]
fn range_cuts_each_topic_with_the_longer_runs_first() {
    let members = ["a", "b", "c"].map(|id| Member::new(id).subscribe(["x", "y"]));
    let group = group(&[("x", 5), ("y", 2)], members);
    assert_eq!(shown(Strategy::Range, &group), "a: x0 x1 y0; b: x2 x3 y1; c: x4");
}

#[test]
fn round_robin_carries_on_from_topic_to_topic() {
    let members = [("a", &["x", "y", "z"][..]), ("b", &["y", "z"]), ("c", &["x", "y"])]
        .map(|(id, topics)| Member::new(id).subscribe(topics.iter().copied()));
    let group = group(&[("x", 3), ("y", 2), ("z", 2)], members);
    assert_eq!(shown(Strategy::RoundRobin, &group), "a: x0 x2 z0; b: y0 z1; c: x1 y1");
}

#[test]
fn members_are_ordered_as_in_java() {
    let members = [
        Member::new("a"),
        Member::new("y").instance_id("9"),
        Member::new("z").instance_id("10"),
        Member::new("～"),
        Member::new("😀"),
    ];
    let group = group(&[("x", 5)], members.map(|member| member.subscribe(["x"])));
    for strategy in [Strategy::Range, Strategy::RoundRobin] {
        assert_eq!(shown(strategy, &group), "a: x2; y: x1; z: x0; ～: x4; 😀: x3");
    }
}

#[test]
fn sticky_spreads_each_topic_over_the_members() {
    let members = ["a", "b"].map(|id| Member::new(id).subscribe(["x", "y"]));
    let group = group(&[("x", 2), ("y", 2)], members);
    assert_eq!(shown(Strategy::Sticky, &group), "a: x0 y0; b: x1 y1");
}

#[test]
fn sticky_evens_out_through_a_member_in_between() {
    // No single move helps: a has only one more than b, and shares no topic with c.
    let members = [
        Member::new("a").subscribe(["x"]).owning([("x", 0), ("x", 1)], 1),
        Member::new("b").subscribe(["x", "y"]).owning([("y", 0)], 1),
        Member::new("c").subscribe(["y"]),
    ];
    let group = group(&[("x", 2), ("y", 1)], members);
    assert_eq!(shown(Strategy::Sticky, &group), "a: x0; b: x1; c: y0");
}

#[test]
fn the_latest_generation_settles_a_conflict() {
    for (generations, expected) in [([3, 4], "a: x0; b: x1"), ([4, 3], "a: x1; b: x0")] {
        let members = [("a", generations[0]), ("b", generations[1])].map(|(id, generation)| {
            Member::new(id).subscribe(["x"]).owning([("x", 1)], generation)
        });
        let group = group(&[("x", 2)], members);
        assert_eq!(shown(Strategy::Sticky, &group), expected);
        assert_eq!(shown(Strategy::CooperativeSticky, &group), expected);
    }
}
