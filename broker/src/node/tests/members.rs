//! Founding a cluster, and joining one with an empty disk.

use super::*;

#[test]
fn empty_nodes_found_one_cluster_once_every_voter_is_there() {
    for (seed, last) in (0..).zip(VOTERS) {
        let mut world = World::new(seed);
        world.start(last);
        world.cut_power(last);
        let first = VOTERS.into_iter().filter(|&node| node != last);
        first.clone().for_each(|node| world.start(node));
        world.pass(5000);
        assert!(first.into_iter().all(|node| !world.serves(node)));

        world.start(last);

        world.converge(&VOTERS);
        assert_eq!(world.members(last), [VOTERS.to_vec(), vec![]]);
    }
}

#[test]
fn a_power_cut_at_any_moment_of_the_founding_is_survived() {
    for moment in 0..12 {
        let mut world = World::new(moment);
        VOTERS.into_iter().for_each(|node| world.start(node));
        world.pass(moment * 40);
        VOTERS.into_iter().for_each(|node| world.cut_power(node));
        world.start_serving(&VOTERS);
        world.converge(&VOTERS);
    }
}

#[test]
fn a_wiped_founder_founds_no_second_cluster() {
    let mut world = World::founded(0);
    let cluster = world.quorum(1).image().cluster_id();
    VOTERS.into_iter().for_each(|node| world.cut_power(node));
    world.wipe(1);
    world.start(1);
    world.pass(6000);
    assert!(!world.serves(1));

    world.start_serving(&[2, 3]);

    world.converge(&VOTERS);
    assert_eq!(world.quorum(1).image().cluster_id(), cluster);
}

#[test]
fn a_wiped_voter_does_not_vote_as_its_old_self_but_gets_a_vote_back() {
    let mut world = World::founded(0);
    let leader = world.controller(1);
    let [forgetful, stale] = world.others(leader)[..] else { unreachable!() };
    world.isolate(stale);
    world.work(&[leader, forgetful], 3);

    // Only the leader has those blocks now, and the other two would be a majority.
    world.cut_power(leader);
    world.wipe(forgetful);
    world.heal(stale);
    world.start(forgetful);
    world.pass(8000);
    assert!(!world.serves(forgetful));
    assert!(!world.leads(stale));

    world.start(leader);
    world.work(&VOTERS, 3);
    assert_eq!(world.members(leader), [VOTERS.to_vec(), vec![]]);
    world.cut_power(leader);
    world.work(&[forgetful, stale], 3);
}

#[test]
fn a_learner_that_comes_after_the_log_was_purged_gets_a_snapshot() {
    let mut world = World::founded(0);
    world.outgrow_log(1);

    // Until a cut comes too late to catch it half way.
    for moment in 1.. {
        world.start(4);
        world.pass(moment * 20);
        if world.serves(4) {
            break;
        }
        world.cut_power(4);
    }

    world.converge(&[1, 2, 3, 4]);
    assert_eq!(world.quorum(4).image().topics().len(), 10);
    assert_eq!(world.members(4), [VOTERS.to_vec(), vec![4]]);
    world.cut_power(4);
    let data_dir = Folder::open(&world.shared.borrow().disks[&4].disk(), PATH).unwrap();
    assert!(data_dir.has_file("__cluster_metadata.snapshot").unwrap());
}

#[test]
fn a_learner_leaves_the_quorum_when_it_is_unregistered() {
    let mut world = World::founded(0);
    world.start_serving(&[4]);
    world.end(4, Order::Stop);
    world.pass(4000);
    assert_eq!(world.members(1)[1], [4]);

    let unregister = |image: &Image| image.unregister_broker(NodeId::new(4));
    world.ask(1, async move |quorum| quorum.submit(unregister).await).unwrap().unwrap();

    world.pass(500);
    assert_eq!(world.members(1), [VOTERS.to_vec(), vec![]]);
}

#[test]
fn a_node_of_another_cluster_does_not_start() {
    let other = World::founded(1).shared.borrow().disks[&3].clone();
    other.kill();
    let mut world = World::founded(0);
    world.cut_power(3);
    world.shared.borrow_mut().disks.insert(3, other);

    world.start(3);

    world.until("it gives up", |world| !world.shared.borrow().errors.is_empty());
    let error = world.shared.borrow_mut().errors.remove(0);
    assert!(error.contains("the voters are in cluster"), "{error}");
    world.work(&[1, 2], 3);
}

#[test]
fn a_member_of_a_cluster_does_not_start_alone() {
    let disk = World::founded(0).shared.borrow().disks[&1].clone();
    disk.kill();
    let mut sim = turmoil::Builder::new().build();
    sim.client("n1", async move {
        let config = Config::builder().data_dir(PATH).build()?;
        let error = Node::start_simulated(config, &disk, 0).await.unwrap_err();
        assert!(error.to_string().contains("--peers"), "{error}");
        Ok(())
    });
    sim.run().unwrap();
}

#[test]
fn a_single_node_grows_into_three_voters_and_one_of_them_retires() {
    let mut world = World { voters: &[], ..World::new(0) };
    world.start_serving(&[1]);
    world.work(&[1], 2);
    world.end(1, Order::Stop);

    world.voters = &VOTERS;
    VOTERS.into_iter().for_each(|node| world.start_serving(&[node]));
    world.work(&VOTERS, 2);
    world.converge(&VOTERS);
    assert_eq!(world.members(1), [VOTERS.to_vec(), vec![]]);

    world.end(1, Order::Stop);
    let unregister = |image: &Image| image.unregister_broker(NodeId::new(1));
    world.ask(2, async move |quorum| quorum.submit(unregister).await).unwrap().unwrap();
    world.voters = &[2, 3];
    for node in [2, 3] {
        world.end(node, Order::Stop);
        world.start_serving(&[node]);
    }
    world.work(&[2, 3], 2);
    world.pass(500);
    assert_eq!(world.members(2), [vec![2, 3], vec![]]);
}
