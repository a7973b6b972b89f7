//! A group grows and shrinks, and no partition moves until its owner has let go of it.

use ottla_assignment::{Assignment, Group, Member, Strategy};

const PARTITIONS: i32 = 6;

fn main() {
    let mut shares = Strategy::CooperativeSticky.assign(&Group::new());
    let mut generation = 0;
    for members in [&["ann"][..], &["ann", "bob"], &["ann", "bob", "cy"], &["bob", "cy"]] {
        println!("the members are {members:?}");
        // The first round takes partitions away, and a second hands them out.
        loop {
            shares = round(members, &shares, generation);
            generation += 1;
            let held = shares.iter().map(|(member, share)| {
                format!("{member} {:?}", Vec::from_iter(share.iter().map(|(_, number)| number)))
            });
            println!("  generation {generation}: {}", Vec::from_iter(held).join(", "));
            if shares.iter().map(|(_, share)| share.len()).sum::<usize>() == PARTITIONS as usize {
                break;
            }
        }
    }
}

/// Each member says what it holds, and is told what to hold next.
fn round<'a>(members: &[&str], last: &Assignment<&'a str>, generation: i32) -> Assignment<&'a str> {
    let mut group = Group::new();
    group.topic("orders", PARTITIONS);
    for &id in members {
        let owned = last.of(id).iter().copied();
        group.member(Member::new(id).subscribe(["orders"]).owning(owned, generation));
    }
    Strategy::CooperativeSticky.assign(&group)
}
