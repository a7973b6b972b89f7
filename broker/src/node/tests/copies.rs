//! Voters that start on a copy of a node's files.

use super::*;

#[test]
fn a_voter_from_a_snapshot_and_one_that_lags_elect_nobody() {
    for seed in 0..3 {
        let mut world = World::founded(seed);
        let leader = world.controller(1);
        let [restored, lagging] = world.others(leader)[..] else { unreachable!() };
        let snapshot = world.shared.borrow().disks[&restored].snapshot(seed);
        world.work(&VOTERS, 1);
        world.pass(200);
        world.isolate(lagging);
        world.work(&[leader, restored], 3);

        // Only the leader has those blocks now, and the other two would be a majority.
        world.cut_power(leader);
        world.cut_power(restored);
        world.shared.borrow_mut().disks.insert(restored, snapshot);
        world.heal(lagging);
        world.start(restored);
        world.pass(10_000);
        assert!(!world.serves(restored) && !world.leads(lagging));

        world.start(leader);
        world.work(&VOTERS, 3);
        world.converge(&VOTERS);
    }
}

#[test]
fn two_voters_start_without_the_third() {
    let mut world = World::founded(0);
    world.work(&VOTERS, 2);
    VOTERS.into_iter().for_each(|node| world.cut_power(node));
    world.start_serving(&[2, 3]);
    world.work(&[2, 3], 2);
    world.start(1);
    world.work(&VOTERS, 2);
}

/// Starts a clone of `node` on the host `n5`, and gives what became of it.
fn start_clone(world: &mut World, node: i32) -> Rc<RefCell<Option<String>>> {
    let voters = "1@n1:9093,2@n2:9093,3@n3:9093";
    let config = (Config::builder().node_id(node).data_dir(PATH).peers(voters))
        .listen("0.0.0.0:9092")
        .advertise("n5:9092")
        .cluster_listen("0.0.0.0:9093")
        .cluster_advertise("n5:9093");
    let disk = world.shared.borrow().disks[&node].backup(0);
    let outcome = Rc::new(RefCell::new(None));
    let ended = outcome.clone();
    world.sim.client("n5", async move {
        let started = Node::start_simulated(config.build()?, &disk, 99).await;
        ended.replace(Some(started.as_ref().map_or_else(ToString::to_string, |_| "serves".into())));
        std::future::pending().await
    });
    outcome
}

#[test]
fn a_clone_of_a_running_node_never_takes_its_place() {
    for (node, can_reach_it) in [1, 2, 4].into_iter().flat_map(|it| [(it, true), (it, false)]) {
        let mut world = World::founded(0);
        world.start_serving(&[4]);
        world.converge(&[1, 2, 3, 4]);
        world.pass(500);
        let before = world.quorum(1).image();

        let outcome = start_clone(&mut world, node);
        if !can_reach_it {
            world.sim.partition("n5", name(node));
        }
        world.pass(10_000);

        assert!(world.quorum(1).image() == before, "node {node} was fenced or replaced");
        match outcome.take() {
            Some(error) => assert!(error.contains("is already running at"), "{error}"),
            None => assert!(!can_reach_it),
        }
    }
}
