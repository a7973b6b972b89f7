//! Three voters with no settings but their addresses, which all lose power at once.

use super::*;

/// Whether the records that were acknowledged are all there after the power cut.
fn survives(seed: u64, settings: &[(&str, &str)]) -> bool {
    let configs = (0..3).map(|node| {
        let builder = builder(node, "0@n0:9093,1@n1:9093,2@n2:9093");
        settings.iter().fold(builder, |b, (k, v)| b.set(k, v)).build().unwrap()
    });
    let is_whole = Rc::new(Cell::new(false));
    let result = is_whole.clone();
    simulate_nodes(seed, configs.collect(), async move |fleet| {
        let mut producer = create(1, &[0, 1, 2], &[]).await;
        let values = Vec::from_iter((0..20).map(|number| number.to_string()));
        for value in &values {
            producer.produce("t", 0, batch(value)).await.unwrap();
        }
        tokio::join!(biased; fleet.cut_power(0), fleet.cut_power(1), fleet.cut_power(2));
        tokio::join!(biased; fleet.start(0), fleet.start(1), fleet.start(2));
        eventually(async || partition(0).await.is_some_and(|it| it.isr_nodes.len() == 3)).await;
        let leader = partition(0).await.unwrap().leader_id as usize;
        let mut client = led_by(leader, &[0, 1, 2]).await;
        client.produce("t", 0, batch("after")).await.unwrap();
        result.set(client.read_all("t", 0).await.unwrap().starts_with(&values));
    });
    is_whole.get()
}

#[test]
fn a_default_cluster_loses_no_acknowledged_record_when_all_nodes_lose_power() {
    for seed in 0..4 {
        assert!(survives(seed, &[]), "seed {seed}");
    }
}

/// Shows that the test above can tell a sync from none.
#[test]
fn a_cluster_that_relies_on_replicas_alone_can_lose_records_when_all_nodes_lose_power() {
    assert!(!(0..4).all(|seed| survives(seed, UNSYNCED)));
}
