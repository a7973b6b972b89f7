//! Linearizable reads.

use super::*;

#[test]
fn a_read_covers_what_another_node_has_just_committed() {
    let mut world = World::founded(0);
    let leader = world.controller(1);
    let distant = world.others(leader)[0];
    world.sim.set_link_latency(name(leader), name(distant), Duration::from_millis(80));
    for number in 0..5 {
        world.ask(leader, async move |quorum| create(&quorum, number).await).unwrap();
        let topics = world.ask(distant, async |quorum| {
            quorum.newest_position().await.unwrap();
            quorum.image().topics().len()
        });
        assert_eq!(topics, usize::from(number) + 1);
    }
}

#[test]
fn a_read_waits_behind_no_command() {
    let mut world = World::founded(0);
    world.converge(&VOTERS);
    let follower = world.others(world.controller(1))[0];
    let commands = world.begin(follower, async |quorum| {
        futures_util::future::join_all((0..250).map(|number| create(&quorum, number))).await
    });
    world.pass(10);

    let topics = world.ask(follower, async |quorum| {
        quorum.newest_position().await.unwrap();
        quorum.image().topics().len()
    });

    assert!(topics < 50, "the read came after {topics} commands");
    assert!(world.finish(commands).iter().all(Result::is_ok));
}

#[test]
fn a_leader_that_is_cut_off_gives_no_read_index() {
    let mut world = World::founded(0);
    let leader = world.controller(1);
    world.converge(&VOTERS);
    world.isolate(leader);
    let read = world.ask(leader, async |quorum| quorum.newest_position().await);
    assert!(matches!(read, Err(QuorumError::NoLeader)), "{read:?}");
}
