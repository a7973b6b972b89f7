//! Voters whose metadata has rotted.

use super::*;

const LOG: &str = "/data/__cluster_metadata";
const SEGMENT: &str = "/data/__cluster_metadata/00000000000000000000.log";
const STATE: &str = "/data/__cluster_metadata.state";

impl World {
    /// Flips two bits, which no checksum corrects, so many hundredths of the way into a file.
    pub(super) fn rot(&self, node: i32, path: &str, percent: u64) {
        let disk = self.disk(node);
        let at = (disk.read(path).unwrap().len() as u64 - 5) * percent / 100;
        // Too far apart for both to fall on a batch's leader epoch, which means nothing here.
        [at, at + 4].into_iter().for_each(|at| disk.flip_byte(path, at).unwrap());
    }

    /// The machine goes silent, and its disk keeps all that was written.
    fn crash(&mut self, node: i32) {
        let disk = self.disk(node).backup(self.seed);
        self.cut_power(node);
        self.shared.borrow_mut().disks.insert(node, disk);
    }

    fn has_set_aside(&self, node: i32) -> bool {
        self.disk(node).list(PATH).unwrap().iter().any(|name| name.ends_with(".old"))
    }

    /// Shows that `node` has its vote and all entries, by doing without the controller or another.
    fn rely_on(&mut self, node: i32) {
        self.converge(&VOTERS);
        let spare = self.roles().into_iter().find(|&it| it != node).unwrap();
        self.cut_power(spare);
        self.work(&self.others(spare), 3);
    }
}

fn busy_world(seed: u64) -> World {
    let mut world = World::founded(seed);
    world.work(&VOTERS, 10);
    world.converge(&VOTERS);
    world
}

#[test]
fn a_controller_with_rot_in_its_log_fills_a_voter_whose_disk_was_replaced() {
    let mut world = busy_world(0);
    let [leader, replaced, _] = world.roles();
    world.rot(leader, SEGMENT, 30);
    world.disk(leader).drop_caches();

    world.wipe(replaced);
    world.start_serving(&[replaced]);

    assert!(world.leads(leader));
    world.work(&VOTERS, 3);
    world.end(leader, Order::Stop);
    world.start_serving(&[leader]);
    assert!(!world.has_set_aside(leader), "it had repaired its files as it stopped");
    world.rely_on(replaced);
}

#[test]
fn a_voter_that_starts_on_damaged_files_gets_back_its_entries_and_its_vote() {
    let damages: [fn(&World, i32); 5] = [
        |world, node| world.rot(node, SEGMENT, 0),
        |world, node| world.rot(node, SEGMENT, 60),
        |world, node| world.rot(node, STATE, 50),
        |world, node| world.disk(node).remove(STATE).unwrap(),
        |world, node| world.disk(node).remove(LOG).unwrap(),
    ];
    for (seed, damage) in (0..).zip(damages) {
        let mut world = busy_world(seed);
        let node = world.roles()[seed as usize % 2];
        world.crash(node);
        damage(&world, node);

        world.start_serving(&[node]);

        world.rely_on(node);
        assert!(world.has_set_aside(node));
    }
}

#[test]
fn a_damaged_voter_and_one_that_lags_elect_nobody() {
    let mut world = busy_world(0);
    let [leader, damaged, lagging] = world.roles();
    world.isolate(lagging);
    world.work(&[leader, damaged], 3);

    // Only the leader has those blocks whole now, and the other two would be a majority.
    world.cut_power(leader);
    world.crash(damaged);
    world.rot(damaged, SEGMENT, 97);
    world.heal(lagging);
    // The second start finds no damage, and must remember it.
    for _ in 0..2 {
        world.start(damaged);
        world.pass(8000);
        assert!(!world.serves(damaged) && !world.leads(lagging));
        world.cut_power(damaged);
    }

    world.start_serving(&[leader, damaged]);
    world.work(&VOTERS, 3);
}

#[test]
fn voters_that_are_each_damaged_in_another_place_make_up_for_each_other() {
    for (seed, places) in (0..).zip([[20, 50, 80], [100, 0, 40], [80, 20, 50], [0, 40, 100]]) {
        let mut world = busy_world(seed);
        for node in VOTERS {
            // After a crash, no checkpoint covers the damage.
            if seed < 2 { world.end(node, Order::Stop) } else { world.crash(node) }
        }
        VOTERS.into_iter().zip(places).for_each(|(node, place)| world.rot(node, SEGMENT, place));
        // Alone, it sets its files aside and waits.
        world.start(1);
        world.pass(3000);
        world.cut_power(1);

        world.start_serving(&VOTERS);

        world.work(&VOTERS, 3);
        world.rely_on(1);
    }
}

#[test]
fn one_voters_snapshot_and_the_others_logs_make_a_whole() {
    const SNAPSHOT: &str = "/data/__cluster_metadata.snapshot";
    let mut world = World::founded(0);
    world.outgrow_log(1);
    world.converge(&VOTERS);
    VOTERS.into_iter().for_each(|node| world.crash(node));
    world.rot(1, SNAPSHOT, 10);
    world.rot(2, SNAPSHOT, 70);
    world.rot(3, SEGMENT, 95);

    world.start_serving(&VOTERS);

    assert!(VOTERS.into_iter().all(|node| world.has_set_aside(node)));
    assert_eq!(world.quorum(1).image().topics().len(), 10);
    world.rely_on(1);
}

#[test]
fn with_no_whole_copy_of_an_entry_nothing_is_destroyed_until_an_operator_recovers() {
    let mut world = busy_world(0);
    VOTERS.into_iter().for_each(|node| world.end(node, Order::Stop));
    let at = world.disk(1).read(SEGMENT).unwrap().len() as u64 / 2;
    // One of them is sure to be under a checksum.
    for (node, at) in VOTERS.into_iter().flat_map(|node| [(node, at), (node, at + 30)]) {
        world.disk(node).flip_byte(SEGMENT, at).unwrap();
    }
    let damaged = VOTERS.map(|node| world.disk(node).read(SEGMENT).unwrap());

    VOTERS.into_iter().for_each(|node| world.start(node));
    world.pass(15_000);

    assert!(!VOTERS.into_iter().any(|node| world.serves(node)));
    world.cut_power(1);
    assert_eq!(world.recover(1, &[]), Ok(vec![]));
    world.start_serving(&[1]);
    world.converge(&VOTERS);
    world.work(&VOTERS, 3);
    let aside = SEGMENT.replace("metadata/", "metadata.old/");
    assert_eq!(VOTERS.map(|node| world.disk(node).read(&aside).unwrap()), damaged);
}
