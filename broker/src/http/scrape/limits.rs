//! How near the node is to the limits at which it slows new producers down.

use crate::http::Vitals;
use crate::http::page::Page;

pub(super) fn write(page: &mut Page, vitals: &Vitals) {
    let (Some(serving), Some(partitions)) = (vitals.serving.get(), vitals.partitions()) else {
        return;
    };
    let data_dirs =
        partitions.data_dirs().iter().map(|data_dir| data_dir.storage.producers_and_limit());
    let producers = data_dirs.map(|(count, limit)| count as f64 / limit.max(1) as f64);
    let fullest_tables = partitions.data_dirs().iter().map(|it| it.fullest_producer_table());
    let mut family = page.gauge(
        "ottla_limit_usage_ratio",
        "The share of a limit that is used. At 1, new producers, groups or ids wait or are refused.",
    );
    for (limit, usage) in [
        ("producers_per_node", producers.fold(0.0, f64::max)),
        ("producers_per_partition", fullest_tables.fold(0.0, f64::max)),
        ("groups", serving.groups.group_usage()),
        ("group_bytes", serving.groups.memory_usage()),
        ("transactional_ids", serving.transactions.id_usage()),
        ("transaction_partitions", serving.transactions.partition_usage()),
    ] {
        family.add(&[("limit", limit)], usage);
    }
}
