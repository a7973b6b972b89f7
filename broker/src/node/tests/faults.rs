//! Nothing that was committed is lost, whatever happens to leaders, links and power.

use std::process::Command;

use ottla_controller::Fault;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::*;

#[test]
fn a_leader_that_loses_power_is_replaced_and_nothing_is_lost() {
    for seed in 0..3 {
        let mut world = World::founded(seed);
        world.work(&VOTERS, 3);
        let leader = world.controller(1);
        let others = world.others(leader);

        world.cut_power(leader);

        world.work(&others, 3);
        world.until("it is fenced", |world| world.is_fenced(others[0], leader));
        world.start(leader);
        world.work(&VOTERS, 3);
        world.converge(&VOTERS);
    }
}

#[test]
fn a_quorum_whose_round_trips_take_a_fifth_of_a_second_still_commits() {
    let mut world = World::founded(0);
    for (a, b) in [(1, 2), (1, 3), (2, 3)] {
        world.sim.set_link_latency(name(a), name(b), Duration::from_millis(100));
    }
    world.pass(2000);
    let leader = world.controller(1);
    world.work(&[leader], 3);
}

#[test]
fn a_cluster_that_loses_power_all_at_once_returns_unaided_with_every_commit() {
    for seed in 0..3 {
        let mut world = World::founded(seed);
        for round in 0..4 {
            world.work(&VOTERS, 2);
            world.pass(round * 3 + seed);
            VOTERS.into_iter().for_each(|node| world.cut_power(node));
            VOTERS.into_iter().for_each(|node| world.start(node));
        }
        world.work(&VOTERS, 2);
        world.converge(&VOTERS);
    }
}

#[test]
fn a_leader_that_is_cut_off_answers_neither_writes_nor_reads() {
    let mut world = World::founded(0);
    let leader = world.controller(1);
    world.converge(&VOTERS);
    world.isolate(leader);
    world.pass(1000);
    let other = world.others(leader)[0];
    let read = async |quorum: Quorum| {
        quorum.submit(|image| Decision { records: Vec::new(), reply: image.topics().len() }).await
    };
    world.ask(other, async |quorum| create(&quorum, 1).await).unwrap();

    assert!(matches!(world.ask(leader, read), Err(QuorumError::NoLeader)));
    let refused = world.ask(leader, async |quorum| create(&quorum, 2).await);
    assert!(matches!(refused, Err(QuorumError::NoLeader)), "{refused:?}");

    world.heal(leader);
    assert_eq!(world.ask(leader, read).unwrap(), 1);
    world.converge(&VOTERS);
}

#[test]
fn a_change_whose_answer_is_lost_is_not_made_twice() {
    let mut world = World::founded(0);
    let leader = world.controller(1);
    let follower = world.others(leader)[0];
    world.converge(&VOTERS);

    world.sim.partition_oneway(name(leader), name(follower));
    let job = world.begin(follower, async |quorum| quorum.allocate_producer_ids().await);
    world.pass(6000);
    world.sim.repair_oneway(name(leader), name(follower));

    let lost = world.finish(job);
    assert!(matches!(lost, Err(QuorumError::Unknown)), "{lost:?}");
    let next = world.ask(leader, async |quorum| quorum.allocate_producer_ids().await);
    assert_eq!(next.unwrap(), 1000..2000);
}

#[test]
fn a_change_sent_to_a_dead_leader_is_made_by_the_next() {
    let mut world = World::founded(0);
    let leader = world.controller(1);
    world.converge(&VOTERS);
    world.cut_power(leader);
    let follower = world.others(leader)[0];
    world.ask(follower, async |quorum| create(&quorum, 1).await).unwrap();
}

#[test]
fn a_distant_node_gets_its_turn_while_the_leader_is_busy() {
    let mut world = World::founded(0);
    let leader = world.controller(1);
    let distant = world.others(leader)[0];
    world.sim.set_link_latency(name(leader), name(distant), Duration::from_millis(40));
    world.work(&[distant], 10);
    assert!(world.blocks_of(leader) >= 5);
}

#[test]
fn random_faults_lose_no_commit() {
    let seeds = std::env::var("OTTLA_SEEDS").map_or(3, |seeds| seeds.parse().unwrap());
    let blocks: usize = (0..seeds).map(|seed| storm(seed).0.len()).sum();
    assert!(blocks as u64 > 30 * seeds, "{blocks}");
}

/// Each run has a process of its own: Tokio numbers tasks across the process, other tests' too, and
/// drops those of a killed node in an order that follows from their numbers.
#[test]
fn a_seed_replays_exactly() {
    const IS_RUN: &str = "OTTLA_REPLAY";
    if std::env::var_os(IS_RUN).is_some() {
        return eprint!("{:?}", storm(7));
    }
    let run = || {
        let mut test = Command::new(std::env::current_exe().unwrap());
        test.args(["--exact", "--nocapture", std::thread::current().name().unwrap()]);
        let output = test.env(IS_RUN, "1").output().unwrap();
        let history = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.success() && history.starts_with("({0: "), "{history}");
        history
    };
    assert_eq!(run(), run());
}

/// Returns who got each block, and a digest of all that each disk saw.
fn storm(seed: u64) -> (BTreeMap<i64, i32>, Vec<u64>) {
    let (mut world, mut dice) = (World::new(seed), StdRng::seed_from_u64(seed));
    let nodes = [1, 2, 3, 4];
    world.start_serving(&nodes);
    world.set_load(true);
    let (mut down, mut cut_off) = (BTreeSet::new(), BTreeSet::new());
    for _ in 0..12 {
        let node = dice.random_range(1..=4);
        match dice.random_range(0..6) {
            0 | 1 if down.insert(node) => world.cut_power(node),
            2 if cut_off.insert(node) => world.isolate(node),
            3 if world.serves(node) && down.insert(node) => world.end(node, Order::Stop),
            _ => {
                std::mem::take(&mut down).into_iter().for_each(|node| world.start(node));
                std::mem::take(&mut cut_off).into_iter().for_each(|node| world.heal(node));
            }
        }
        world.pass(dice.random_range(0..2000));
    }
    down.into_iter().for_each(|node| world.start(node));
    cut_off.into_iter().for_each(|node| world.heal(node));
    world.work(&nodes, 2);
    let wiped = dice.random_range(1..=4);
    world.wipe(wiped);
    world.start(wiped);
    world.work(&nodes, 2);
    world.converge(&nodes);
    let shared = world.shared.borrow();
    (shared.blocks.clone(), shared.disks.values().map(SimDisk::digest).collect())
}

async fn pass_on_to(node: i32) -> turmoil::Result {
    let listener = turmoil::net::TcpListener::bind("0.0.0.0:9093").await?;
    loop {
        let (mut caller, _) = listener.accept().await?;
        tokio::spawn(async move {
            let mut callee = turmoil::net::TcpStream::connect((name(node), 9093)).await?;
            tokio::io::copy_bidirectional(&mut caller, &mut callee).await
        });
    }
}

#[test]
fn a_leader_that_can_call_the_others_but_not_be_called_is_replaced() {
    let mut world = World { is_gated: true, ..World::new(0) };
    for node in VOTERS {
        world.sim.host(format!("gate{node}"), move || pass_on_to(node));
    }
    world.start_serving(&VOTERS);
    world.converge(&VOTERS);
    let leader = world.controller(1);
    let others = world.others(leader);

    world.sim.crash(format!("gate{leader}"));

    // Its heartbeats reach its successor, so it is not fenced.
    world.until("it is found unreachable", |world| {
        world.quorum(others[0]).image().faults(NodeId::new(leader)).contains(&Fault::Unreachable)
    });
    world.work(&others, 3);
    world.converge(&others);
    world.sim.bounce(format!("gate{leader}"));
    world.converge(&VOTERS);
}

#[test]
fn a_node_that_loses_the_race_for_a_change_does_not_hold_up_the_next() {
    let mut world = World::founded(0);
    world.converge(&VOTERS);
    let leader = world.controller(1);
    let loser = world.others(leader)[0];
    let same_topic = async |quorum: Quorum| quorum.create_topics(vec![new_topic(1)], false).await;
    let [won, lost] = [leader, loser].map(|node| world.begin(node, same_topic));
    assert!(world.finish(won).unwrap()[0].is_ok() && world.finish(lost).unwrap()[0].is_err());

    let began = world.sim.elapsed();
    world.ask(leader, async |quorum| create(&quorum, 2).await).unwrap();

    let took = world.sim.elapsed() - began;
    assert!(took < Duration::from_millis(120), "{took:?} passed on the simulated clock");
}
