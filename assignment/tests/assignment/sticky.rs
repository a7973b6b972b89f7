//! Sticky is the most even assignment, and then the one with the fewest moves.

use std::cmp::Reverse;

use ottla_assignment::Strategy;

use crate::case::{Case, Consumer, Holders, Partition, kept};

/// Less is better: the loads from the greatest down, and then what stayed with its owner.
type Score = (Vec<usize>, Reverse<usize>);

fn score(mut loads: Vec<usize>, kept: usize) -> Score {
    loads.sort_unstable_by(|a, b| b.cmp(a));
    (loads, Reverse(kept))
}

fn best_score(case: &Case, owners: &Holders, rest: &[Partition], loads: &mut [usize]) -> Score {
    let Some((partition, rest)) = rest.split_first() else { return score(loads.to_vec(), 0) };
    let scores = case.audience(partition.0).map(|member| {
        loads[member] += 1;
        let (best, Reverse(kept)) = best_score(case, owners, rest, loads);
        loads[member] -= 1;
        (best, Reverse(kept + usize::from(owners.get(partition) == Some(&member))))
    });
    scores.min().unwrap()
}

#[test]
fn sticky_matches_an_exhaustive_search() {
    for seed in 0..1500 {
        let case = Case::generate(seed, 4, 3, 3);
        let (owners, holders) = (case.owners(), case.assign(Strategy::Sticky));
        let best = best_score(&case, &owners, &case.wanted(), &mut vec![0; case.members.len()]);
        let ours = score(case.loads(&holders), kept(&owners, &holders));
        assert_eq!(ours, best, "seed {seed}: {case:?}");
    }
}

/// For each two members, the fewest moves that it adds to pass a partition from the one to the
/// other, through any others. Taking a partition back to its owner counts as -1.
fn chains(case: &Case, holders: &Holders) -> Vec<Vec<Option<i64>>> {
    let (owners, members) = (case.owners(), case.members.len());
    let mut costs = vec![vec![None; members]; members];
    let lower = |cost: &mut Option<i64>, to: i64| *cost = Some(cost.map_or(to, |old| old.min(to)));
    for (partition, &from) in holders {
        let owns = |member| i64::from(owners.get(partition) == Some(&member));
        for to in case.audience(partition.0) {
            lower(&mut costs[from][to], owns(from) - owns(to));
        }
    }
    for via in 0..members {
        for (from, to) in (0..members).flat_map(|from| (0..members).map(move |to| (from, to))) {
            if let Some((first, second)) = costs[from][via].zip(costs[via][to]) {
                lower(&mut costs[from][to], first.saturating_add(second));
            }
        }
    }
    costs
}

#[test]
fn no_chain_of_moves_improves_a_sticky_assignment() {
    let mut uneven = 0;
    for seed in 0..1500 {
        let mut case = Case::generate(seed, 16, 12, [3, 10, 30][seed as usize % 3]);
        if seed % 2 == 0 {
            // With much to keep and little to spare, chains get long.
            case.adopt(&case.assign(Strategy::Range));
        }
        let holders = case.assign(Strategy::Sticky);
        let loads = case.loads(&holders);
        for (from, row) in chains(&case, &holders).into_iter().enumerate() {
            for (to, cost) in row.into_iter().enumerate() {
                let Some(cost) = cost else { continue };
                assert!(loads[from] <= loads[to] + 1, "seed {seed}: {from} could relieve {to}");
                let as_even = from == to || loads[from] == loads[to] + 1;
                assert!(!as_even || cost >= 0, "seed {seed}: {from} to {to} would save a move");
            }
        }
        uneven += usize::from(loads.iter().max().unwrap() - loads.iter().min().unwrap() > 1);
    }
    assert!(uneven > 300, "only {uneven} groups could not be made even");
}

#[test]
fn a_large_group_moves_only_what_a_newcomer_takes() {
    let consumer = Consumer { wants: (0..100).collect(), ..Consumer::default() };
    let mut case = Case { topics: vec![100; 100], members: vec![consumer.clone(); 1000] };
    let before = case.assign(Strategy::Sticky);
    assert_eq!(case.loads(&before), [10; 1000]);

    case.adopt(&before);
    case.members.push(consumer);
    let after = case.assign(Strategy::Sticky);

    assert_eq!((case.loads(&after)[1000], kept(&before, &after)), (9, 10_000 - 9));
}

#[test]
fn a_chain_through_every_member_needs_no_deep_stack() {
    // Each member owns the topic of its number. The first has two, and the last none.
    let last = 20_000;
    let mut topics = vec![1; last];
    topics[0] = 2;
    let members = (0..=last).map(|id| Consumer {
        wants: vec![id.saturating_sub(1), id],
        claims: vec![(id, 0), (id, 1)],
        generation: 1,
    });
    let case = Case { topics, members: members.collect() };
    assert!(case.loads(&case.assign(Strategy::Sticky)).iter().all(|&load| load == 1));
}
