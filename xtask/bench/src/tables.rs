//! Every row, with what Ottla must reach in it and the goal beyond that.

use std::time::Duration;

use kafka_protocol::records::Compression;

use crate::clients::{ClientLoad, Verb};
use crate::figure::{
    CPU_PER_GIB, CPU_PER_RECORD, DISK_BYTES, ELAPSED, GIB, IDLE_CPU, IDLE_MEMORY, LONGEST_WAIT,
    MIB, P50, P99, P999, PEAK_MEMORY, RECORD_RATE, REQUEST_RATE, THROUGHPUT, rate,
};
use crate::results::{JAVA, KAFKA, LIBRDKAFKA};
use crate::row::{Row, Table, Tier};
use crate::sick_disks::DiskFault;
use crate::workloads::Durability::{Shipped, Synced, Unsynced};
use crate::workloads::{INGEST, Neighbour, SMALL, Workload, Writes, many_partitions};

/// Ottla would keep half of its descriptors for connections, while Kafka's files may take them all.
const FEW_CONNECTIONS: &str = "max.connections=512";

/// In the order of a run: what a run that is cut short would miss most comes first.
pub(crate) fn all() -> Vec<Table> {
    vec![
        one_node(),
        three_nodes(),
        like_for_like(),
        partitions(),
        coordinators(),
        clients(),
        neighbours(),
        sick_disks(),
    ]
}

/// One node of Ottla beside one of Kafka, each with its defaults.
fn table(heading: &'static str, rows: Vec<Row>) -> Table {
    Table {
        heading,
        rivals: &[KAFKA],
        nodes: 1,
        ottla_settings: Vec::new(),
        kafka_settings: Vec::new(),
        first_warm_up: Duration::from_secs(20),
        rows,
    }
}

fn one_node() -> Table {
    let sustained = Writes { durability: Shipped, max_bytes: 12 * GIB, ..INGEST };
    let large = Writes { records_per_batch: 2400, ..sustained };
    let small = Writes { durability: Shipped, ..SMALL };
    let rows = [
        Row::new("small", "one 100 B record in each request", Workload::Write(small))
            .shows([REQUEST_RATE.must(2.0).goal(3.0), CPU_PER_RECORD]),
        Row::new("delivery", "a lone record, to a parked fetch", Workload::Delivery(Shipped))
            .warm_up_seconds(8)
            .shows([P50.must(0.7).goal(1.0), P99, CPU_PER_RECORD]),
        Row::new("sustained", "16 KiB batches", Workload::Sustained(sustained))
            .warm_up_seconds(3)
            .shows([THROUGHPUT.must(1.3).goal(2.0), CPU_PER_GIB.must(2.0).goal(3.0), DISK_BYTES]),
        Row::new("sustained-large", "258 KiB batches", Workload::Sustained(large))
            .warm_up_seconds(1)
            .shows([THROUGHPUT, CPU_PER_GIB, DISK_BYTES.at_most(1.25)]),
        Row::new("memory", "resident", Workload::Memory)
            .shows([IDLE_MEMORY.at_most(20.0), PEAK_MEMORY]),
    ];
    table("One node, both at their defaults", rows.map(|row| row.tier(Tier::Headline)).into())
}

fn three_nodes() -> Table {
    let ingest = Writes { partitions: 12, connections: 6, max_bytes: 256 * MIB, ..INGEST };
    let small = Writes { records_per_batch: 1, max_bytes: 48 * MIB, ..ingest };
    let sustained = Writes { durability: Shipped, max_bytes: 7 * GIB, ..ingest };
    let shipped_small = Workload::Write(Writes { durability: Shipped, ..small });
    let headline = [
        Row::new("cluster-small", "one 100 B record in each request", shipped_small)
            .shows([REQUEST_RATE.must(8.0).goal(15.0), CPU_PER_RECORD]),
        Row::new("cluster-delivery", "a lone record", Workload::Delivery(Shipped))
            .warm_up_seconds(10)
            .shows([P50.must(1.1).goal(1.5), P99, CPU_PER_RECORD]),
        Row::new("cluster-sustained", "16 KiB batches", Workload::Sustained(sustained))
            .warm_up_seconds(5)
            .shows([THROUGHPUT.must(2.5).goal(4.0), CPU_PER_GIB, DISK_BYTES]),
    ];
    let unsynced = [
        Row::new("cluster-unsynced-small", "neither syncs", Workload::Write(small))
            .shows([REQUEST_RATE, CPU_PER_RECORD]),
        Row::new("cluster-unsynced-ingest", "neither syncs", Workload::Write(ingest))
            .shows([THROUGHPUT, CPU_PER_GIB]),
        Row::new("cluster-unsynced-delivery", "neither syncs", Workload::Delivery(Unsynced))
            .shows([P50, P99, CPU_PER_RECORD]),
    ];
    let mut rows = Vec::from(headline.map(|row| row.tier(Tier::Headline)));
    rows.extend(unsynced.map(|row| row.warm_up_seconds(8).tier(Tier::Named)));
    rows.push(
        Row::new("cluster-failover", "`kill -9` of a leader", Workload::Failover(small))
            .shows([ELAPSED]),
    );
    let first_warm_up = Duration::from_secs(45);
    Table { nodes: 3, first_warm_up, ..table("Three nodes, both at their defaults", rows) }
}

fn like_for_like() -> Table {
    let zstd = Writes {
        records_per_batch: 160,
        compression: Compression::Zstd,
        max_bytes: 256 * MIB,
        ..INGEST
    };
    let synced = Writes { records_per_batch: 9, partitions: 1, durability: Synced, ..SMALL };
    let rows = vec![
        Row::new("unsynced-small", "one 100 B record in each request", Workload::Write(SMALL))
            .shows([REQUEST_RATE.must(5.0).goal(6.5), CPU_PER_RECORD]),
        Row::new("unsynced-ingest", "16 KiB batches", Workload::Write(INGEST))
            .warm_up_seconds(3)
            .shows([CPU_PER_GIB.must(3.0).goal(4.0), THROUGHPUT]),
        Row::new("unsynced-zstd", "zstd batches of 160 records", Workload::Write(zstd))
            .warm_up_seconds(4)
            .shows([CPU_PER_GIB, THROUGHPUT]),
        Row::new("unsynced-delivery", "a lone record", Workload::Delivery(Unsynced))
            .warm_up_seconds(8)
            .shows([P50.must(1.4).goal(1.7), P99.must(2.0).goal(3.0), CPU_PER_RECORD]),
        Row::new("catch-up", "a backlog in the page cache", Workload::CatchUp)
            .warm_up_seconds(4)
            .shows([THROUGHPUT.must(1.1).goal(1.5), CPU_PER_GIB.must(1.1).goal(1.5)]),
        Row::new("synced-1", "both sync, 1 KiB batches, 1 partition", Workload::Write(synced))
            .warm_up_seconds(2)
            .shows([THROUGHPUT, CPU_PER_GIB]),
        Row::new("restart", "`kill -9` to the next acknowledgement", Workload::Restart)
            .shows([ELAPSED]),
    ];
    table("One node, like for like", rows)
}

fn partitions() -> Table {
    let writing = |name, count, durability, throughput| {
        let title = if durability == Synced { "both sync" } else { "neither syncs" };
        Row::new(name, title, Workload::WriteToKept(many_partitions(count, durability)))
            .warm_up_seconds(2)
            .shows([throughput, CPU_PER_GIB])
    };
    let rows = vec![
        writing("partitions-64-unsynced", 64, Unsynced, THROUGHPUT.must(3.0).goal(4.0)),
        writing("partitions-64-synced", 64, Synced, THROUGHPUT.must(80.0).goal(120.0)),
        writing("partitions-1000-unsynced", 1000, Unsynced, THROUGHPUT).tier(Tier::Named),
        writing("partitions-1000-synced", 1000, Synced, THROUGHPUT),
        Row::new("partitions-10000-idle", "no load", Workload::Idle).shows([IDLE_CPU]),
        writing("partitions-10000-unsynced", 10_000, Unsynced, THROUGHPUT.must(5.0).goal(8.0)),
        Row::new("partitions-10000-delivery", "in a fetch session", Workload::SessionDelivery)
            .warm_up_seconds(3)
            .shows([CPU_PER_RECORD])
            .tier(Tier::Named),
        writing("partitions-10000-synced", 10_000, Synced, THROUGHPUT.must(60.0).goal(100.0)),
        Row::new("partitions-10000-memory", "resident", Workload::Memory)
            .shows([PEAK_MEMORY.at_most(256.0)]),
        Row::new("partitions-10000-restart", "after `kill -9`", Workload::RestartWithMany)
            .shows([ELAPSED]),
        Row::new("partitions-10000-descriptors", "`ulimit -n 1024`", Workload::FewDescriptors)
            .shows([THROUGHPUT, CPU_PER_GIB])
            .tier(Tier::Named),
    ];
    Table {
        ottla_settings: vec![FEW_CONNECTIONS],
        first_warm_up: Duration::from_secs(6),
        ..table("Many partitions", rows)
    }
}

fn coordinators() -> Table {
    let rows = vec![
        Row::new("transactions", "one producer", Workload::Transactions).shows([rate("commits/s")]),
    ];
    table("Transactions, groups, topics and connections", rows)
}

fn clients() -> Table {
    let client = |name, title, verb| Row::new(name, title, Workload::Client(ClientLoad { verb }));
    let judged = [CPU_PER_RECORD.must(3.0).goal(5.0), RECORD_RATE];
    let rows = vec![
        client("client-producer", "100 B records", Verb::Produce).warm_up_seconds(10).shows(judged),
        client("client-consumer", "the same", Verb::Consume).warm_up_seconds(10).shows(judged),
        client("client-send", "awaiting each", Verb::Send).shows([CPU_PER_RECORD, RECORD_RATE]),
    ];
    Table { rivals: &[JAVA, LIBRDKAFKA], ..table("The Rust client", rows) }
}

fn neighbours() -> Table {
    let beside = |name, title, neighbour| {
        Row::new(name, title, Workload::Beside(neighbour)).shows([P50, P999])
    };
    let rows = vec![
        beside("beside-nothing", "an idle node", Neighbour::Nothing),
        beside("beside-deletion", "2 GiB are deleted", Neighbour::Deletion)
            .shows([P50, P999.at_most(5000.0)]),
        beside("beside-cold", "a consumer reads from the disk", Neighbour::ColdReader),
        beside("beside-slow", "a consumer takes its replies slowly", Neighbour::SlowReader),
        beside("beside-compaction", "512 MiB are compacted", Neighbour::Compaction),
        beside("beside-connections", "5,000 fetches are parked", Neighbour::ParkedFetches),
    ];
    let ottla_settings = vec!["log.cleaner.backoff.ms=100"];
    Table { rivals: &[], ottla_settings, ..table("Synced delivery beside other work", rows) }
}

fn sick_disks() -> Table {
    let sick = |name, title, fault| {
        Row::new(name, title, Workload::Sick(fault)).shows([LONGEST_WAIT]).tier(Tier::Named)
    };
    let rows = vec![
        sick("sick-full", "its disk is full", DiskFault::Full),
        sick("sick-hung", "its disk hangs", DiskFault::Hung),
    ];
    table("One sick node of three", rows)
}
