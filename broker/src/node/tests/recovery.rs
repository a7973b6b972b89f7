//! `ottla cluster recover`, and the voters that it gives up.

use super::*;
use crate::Recovery;

const FIVE: [i32; 5] = [1, 2, 3, 4, 5];

impl World {
    /// Recovers a node that does not run. Gives the lost voters, or the error.
    pub(super) fn recover(&mut self, node: i32, lost: &'static [i32]) -> Result<Vec<i32>, String> {
        self.shared.borrow_mut().runs += 1;
        let (config, run) =
            (self.shared.borrow().configs[&node].clone(), self.shared.borrow().runs);
        let (disk, (done, outcome)) = (self.disk(node), std::sync::mpsc::channel());
        let recover = async move {
            let recovery = Recovery::plan_simulated(config, lost, &disk, run).await?;
            let lost = recovery.outline().lost_voters.iter().map(|it| it.get()).collect();
            recovery.carry_out().await.map(|()| lost)
        };
        self.sim.client(format!("operator{run}"), async move {
            Ok(done.send(recover.await.map_err(|error| error.to_string()))?)
        });
        self.finish(outcome)
    }

    #[track_caller]
    fn assert_refuses(&mut self, node: i32, lost: &'static [i32], why: &str) {
        let error = self.recover(node, lost).unwrap_err();
        assert!(error.contains(why), "{error}");
    }

    fn has_topic(&self, node: i32, topic: &str) -> bool {
        self.quorum(node).image().topic(topic).is_some()
    }
}

/// Node 1 is off. It has topic t0, and has missed t1 and the blocks that came after.
fn with_node_1_behind() -> World {
    let mut world = World::founded(0);
    world.ask(1, async |quorum| create(&quorum, 0).await).unwrap();
    world.converge(&VOTERS);
    world.pass(100);
    world.cut_power(1);
    world.work(&[2, 3], 3);
    world.ask(2, async |quorum| create(&quorum, 1).await).unwrap();
    world.converge(&[2, 3]);
    world
}

#[test]
fn a_survivor_becomes_a_quorum_again_and_gives_out_nothing_that_the_lost_voters_did() {
    let mut world = with_node_1_behind();
    let epochs = |image: &Image| {
        let partitions = image.topic("t0").unwrap().partitions().iter();
        let leaders = Vec::from_iter(partitions.map(|it| it.leader_epoch()));
        (leaders, Vec::from_iter(image.brokers().map(|it| it.epoch())))
    };
    // Each restart raises the epochs.
    for node in [2, 3, 2, 3] {
        world.cut_power(node);
        world.start_serving(&[node]);
    }
    let (lost_leader_epochs, lost_broker_epochs) = epochs(&world.quorum(3).image());
    [2, 3].into_iter().for_each(|node| world.wipe(node));
    world.start(2);

    world.assert_refuses(1, &[], "add --lost 3");
    assert_eq!(world.recover(1, &[3]), Ok(vec![2, 3]));
    assert_eq!(world.recover(1, &[3]), Ok(vec![]), "a second run has nothing to do");
    world.start_serving(&[1]);

    let (leader_epochs, broker_epochs) = epochs(&world.quorum(1).image());
    assert!(leader_epochs.iter().min() > lost_leader_epochs.iter().max());
    assert!(broker_epochs.iter().min() > lost_broker_epochs.iter().max());
    world.start_serving(&[3]);
    world.work(&VOTERS, 3);
    world.converge(&VOTERS);
    assert_eq!(world.members(1), [VOTERS.to_vec(), vec![]]);
    world.cut_power(1);
    world.work(&[2, 3], 3);
    assert!(world.has_topic(2, "t0"));
}

#[test]
fn old_voters_that_come_back_with_their_disks_join_the_recovered_cluster() {
    // Of five, since four can start without a word from the fifth.
    const OLD: [i32; 4] = [2, 3, 4, 5];
    let mut world = World { voters: &FIVE, ..World::new(0) };
    world.start_serving(&FIVE);
    world.cut_power(1);
    world.work(&[2], 1);
    world.ask(2, async |quorum| create(&quorum, 1).await).unwrap();
    world.converge(&OLD);
    world.pass(100);
    OLD.into_iter().for_each(|node| world.cut_power(node));
    world.recover(1, &OLD).unwrap();
    world.start_serving(&[1]);
    world.ask(1, async |quorum| create(&quorum, 2).await).unwrap();
    // They hear each other first.
    for node in OLD {
        world.sim.set_link_latency(name(1), name(node), Duration::from_millis(80));
    }
    let segment = |log: &str| format!("/data/{log}/{:020}.log", 0);
    let before = world.disk(2).read(segment("__cluster_metadata")).unwrap();

    world.start_serving(&OLD);

    for node in FIVE {
        assert!(world.has_topic(node, "t2") && !world.has_topic(node, "t1"));
    }
    let after = world.disk(2).read(segment("__cluster_metadata.old")).unwrap();
    assert!(after == before, "the old voters have elected a leader");
    world.work(&FIVE, 1);
}

#[test]
fn old_voters_that_were_only_cut_off_stop_once_they_reach_the_recovered_node() {
    let mut world = with_node_1_behind();
    [2, 3].into_iter().for_each(|node| world.cut_power(node));
    world.recover(1, &[2, 3]).unwrap();
    world.isolate(1);
    world.start_serving(&VOTERS);
    world.work(&VOTERS, 3);

    world.heal(1);
    let began = world.sim.elapsed();
    while world.serves(2) || world.serves(3) {
        assert!(world.sim.elapsed() - began < DEADLINE, "the old voters go on");
        world.sim.step().unwrap();
    }

    let errors = std::mem::take(&mut world.shared.borrow_mut().errors);
    assert!(
        errors.len() == 2 && errors.iter().all(|it| it.contains("was recovered")),
        "{errors:?}"
    );
    assert!(world.leads(1) && !world.has_topic(1, "t1"));
    [2, 3].into_iter().for_each(|node| world.cut_power(node));
    world.start_serving(&[2, 3]);
    world.work(&VOTERS, 3);
    world.converge(&VOTERS);
}

#[test]
fn a_recovery_is_refused_while_the_quorum_lives_or_can_or_another_node_has_more() {
    let mut world = with_node_1_behind();
    world.assert_refuses(2, &[], "in use");
    world.assert_refuses(1, &[2, 3], "the quorum is alive");
    world.assert_refuses(1, &[4], "not one of the other voters");
    world.cut_power(3);
    world.pass(3000);
    world.assert_refuses(1, &[3], "a majority of the voters still has the metadata");
    world.cut_power(2);
    world.assert_refuses(1, &[], "add --lost 2,3");

    world.start_serving(&VOTERS);
    assert!(world.has_topic(1, "t1"));
}

#[test]
fn of_two_survivors_the_one_with_more_is_recovered_and_the_other_joins_it() {
    let mut world = World::new(0);
    world.voters = &FIVE;
    world.start_serving(&FIVE);
    world.cut_power(1);
    world.work(&[2], 3);
    world.ask(2, async |quorum| create(&quorum, 1).await).unwrap();
    world.pass(100);
    [3, 4, 5].into_iter().for_each(|node| world.wipe(node));
    world.pass(3000);
    world.assert_refuses(1, &[3, 4, 5], "node 2 has newer metadata");

    world.cut_power(2);
    world.start(1);
    world.pass(1000);
    assert_eq!(world.recover(2, &[3, 4, 5]), Ok(vec![3, 4, 5]));
    world.start_serving(&[2]);

    world.converge(&[1, 2]);
    assert!(world.has_topic(1, "t1"));
}

#[test]
fn two_nodes_that_were_recovered_apart_end_in_one_cluster() {
    for pause_ms in [0, 6000] {
        let mut world = with_node_1_behind();
        [2, 3].into_iter().for_each(|node| world.cut_power(node));
        world.recover(1, &[2, 3]).unwrap();
        world.recover(2, &[1, 3]).unwrap();

        world.start(2);
        world.pass(pause_ms);
        world.start_serving(&[1, 3]);

        world.work(&VOTERS, 3);
        world.converge(&VOTERS);
    }
}
