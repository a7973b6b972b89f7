//! How soon, on the simulated clock, the cluster does without a node.

use super::*;

const SESSION: Duration = Duration::from_secs(3);

fn with_topic() -> World {
    let mut world = World::founded(0);
    let (id, mut topic) = new_topic(1);
    topic.layout = Layout::Counts { partitions: 3, replication_factor: 3 };
    world.ask(1, async move |quorum| quorum.create_topics(vec![(id, topic)], false).await).unwrap();
    world.converge(&VOTERS);
    world
}

fn leaders(world: &World, asked: i32) -> BTreeSet<i32> {
    let topic = world.quorum(asked).image().topic("t1").cloned().unwrap();
    topic.partitions().iter().filter_map(|it| Some(it.leader()?.get())).collect()
}

#[test]
fn a_killed_process_is_fenced_within_a_second_even_if_it_was_the_controller() {
    for (seed, node) in (0..).zip(VOTERS) {
        let mut world = World::founded(seed);
        world.converge(&VOTERS);
        let other = world.others(node)[0];

        world.end(node, Order::Kill);

        let took = world.until("it is fenced", |world| world.is_fenced(other, node));
        assert!(took < Duration::from_secs(1), "node {node}: {took:?}");
    }
}

#[test]
fn a_silent_node_is_fenced_when_its_session_ends_and_rejoins_by_itself() {
    let mut world = World::founded(0);
    world.converge(&VOTERS);
    let leader = world.controller(1);
    let silent = world.others(leader)[0];
    let epoch =
        |world: &World| world.quorum(leader).image().broker(NodeId::new(silent)).unwrap().epoch();
    let before = epoch(&world);

    world.others(silent).into_iter().for_each(|other| world.sim.hold(name(silent), name(other)));
    let took = world.until("it is fenced", |world| world.is_fenced(leader, silent));
    assert!((SESSION * 2 / 3..SESSION * 4 / 3).contains(&took), "{took:?}");

    world.others(silent).into_iter().for_each(|other| world.sim.release(name(silent), name(other)));
    world.converge(&VOTERS);
    assert_eq!((world.controller(silent), epoch(&world)), (leader, before));
}

#[test]
fn an_idle_cluster_fences_nobody_and_writes_nothing() {
    let mut world = World::founded(0);
    world.converge(&VOTERS);
    world.pass(500);
    let before = world.quorum(1).position();
    world.pass(4 * SESSION.as_millis() as u64);
    assert_eq!(world.quorum(1).position(), before);
}

#[test]
fn a_controller_that_stops_has_a_successor_and_leads_nothing_by_the_time_it_ends() {
    let mut world = with_topic();
    let leader = world.controller(1);
    let other = world.others(leader)[0];
    assert_eq!(leaders(&world, other).len(), 3);

    world.order(leader, Order::Stop);
    world.until("others lead", |world| !leaders(world, other).contains(&leader));
    assert!(!world.is_fenced(other, leader), "it still serves");
    world.until("it ends", |world| !world.serves(leader));

    assert!(world.is_fenced(other, leader));
    assert_ne!(world.controller(other), leader);

    world.start(leader);
    world.until("it leads again", |world| leaders(world, other).len() == 3);
}

#[test]
fn only_a_node_that_stopped_in_order_may_lead_while_the_last_leader_is_away() {
    for is_orderly in [true, false] {
        let mut world = with_topic();
        world.end(1, Order::Stop);
        // It leaves the ISR as one of the last two, and so stays eligible while it is down.
        world.order(2, Order::Stop);
        world.until("it has handed over", |world| leaders(world, 3) == [3].into());
        if is_orderly {
            world.until("it ends", |world| !world.serves(2));
        }
        [2, 3].into_iter().for_each(|node| world.cut_power(node));

        world.start_serving(&[1, 2]);
        world.until("the last leader is fenced", |world| world.is_fenced(2, 3));

        assert_eq!(leaders(&world, 2), BTreeSet::from_iter(is_orderly.then_some(2)));
    }
}

#[test]
fn the_last_nodes_to_stop_do_not_wait_for_a_majority() {
    let mut world = World::founded(0);
    for node in VOTERS {
        world.order(node, Order::Stop);
        let took = world.until("it ends", |world| !world.serves(node));
        assert!(took < SESSION / 3, "node {node}: {took:?}");
    }
}
