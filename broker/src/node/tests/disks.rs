//! Voters whose metadata disk is hung or full.

use tokio::time::timeout;

use super::*;

const FAULTS: [fn(&World, i32, bool); 2] = [hang, fill];

fn hang(world: &World, node: i32, is_on: bool) {
    world.host(node).hold_jobs("quorum-io", is_on);
}

fn fill(world: &World, node: i32, is_on: bool) {
    let disk = world.disk(node);
    disk.set_capacity(if is_on { disk.used_bytes() } else { u64::MAX });
}

#[test]
fn a_voter_that_cannot_write_goes_on_learning_and_changing_the_metadata() {
    for (set_fault, role) in FAULTS.into_iter().flat_map(|it| [(it, 0), (it, 1)]) {
        let mut world = World::founded(0);
        let sick = world.roles()[role];
        set_fault(&world, sick, true);
        world.work(&VOTERS, 20);
        world.converge(&VOTERS);

        set_fault(&world, sick, false);
        world.work(&VOTERS, 3);
        VOTERS.into_iter().for_each(|node| world.cut_power(node));
        world.start_serving(&VOTERS);
        world.work(&VOTERS, 3);
    }
}

#[test]
fn a_controller_whose_disk_is_full_hands_over() {
    let mut world = World::founded(0);
    let [leader, other, _] = world.roles();
    fill(&world, leader, true);
    world.until("it hands over", |world| {
        world.quorum(other).leader().is_some_and(|it| it.get() != leader)
    });
    world.work(&VOTERS, 3);
}

#[test]
fn an_entry_that_is_only_in_a_voters_memory_does_not_count_towards_a_commit() {
    for (set_fault, role) in FAULTS.into_iter().flat_map(|it| [(it, 0), (it, 1)]) {
        let mut world = World::founded(0);
        world.converge(&VOTERS);
        let roles @ [leader, _, away] = world.roles();
        world.isolate(away);
        set_fault(&world, roles[role], true);

        let block = world.ask(leader, async |quorum| {
            timeout(Duration::from_secs(2), quorum.allocate_producer_ids()).await
        });

        assert!(!matches!(block, Ok(Ok(_))), "{block:?}");
    }
}

#[test]
fn a_vote_that_is_only_in_a_voters_memory_elects_nobody() {
    for role in [1, 2] {
        let mut world = World::founded(0);
        world.converge(&VOTERS);
        world.pass(3000);
        let roles @ [leader, a, b] = world.roles();
        hang(&world, roles[role], true);
        world.cut_power(leader);

        for _ in 0..200 {
            world.pass(50);
            assert!(!world.leads(a) && !world.leads(b));
        }

        hang(&world, roles[role], false);
        world.work(&[a, b], 3);
    }
}

#[test]
fn a_voter_stops_and_starts_on_a_disk_with_no_room() {
    let mut world = World::founded(0);
    let [leader, sick, other] = world.roles();
    fill(&world, sick, true);
    world.work(&VOTERS, 3);
    world.end(sick, Order::Kill);
    world.work(&[leader, other], 3);

    world.start_serving(&[sick]);

    world.work(&VOTERS, 3);
    world.end(sick, Order::Stop);
}

#[test]
fn a_voter_that_cannot_write_replays_a_snapshot_and_does_not_acknowledge_it() {
    let mut world = World::founded(0);
    let [leader, sick, _] = world.roles();
    hang(&world, sick, true);
    world.isolate(sick);
    world.outgrow_log(leader);

    world.heal(sick);

    world.until("it has the topics", |world| world.quorum(sick).image().topics().len() == 10);
    world.pass(3000);
    let members = world.ask(leader, async |quorum| quorum.describe().await).unwrap().members;
    assert!(members.iter().any(|it| it.node.get() == sick && it.held < Some(50)), "{members:?}");
    world.cut_power(sick);
    world.start_serving(&[sick]);
    world.converge(&VOTERS);
}
