//! Every row, with what Ottla must reach in it and the goal beyond that.

use std::time::Duration;

use kafka_protocol::records::Compression;

use crate::clients::{CommandLoad, LibraryLoad, Variant, Verb};
use crate::figure::{
    CPU_MILLIS, CPU_PER_GIB, CPU_PER_RECORD, DISK_BYTES, ELAPSED, GIB, IDLE_CPU, IDLE_MEMORY,
    LONGEST_WAIT, MIB, P50, P99, P999, PEAK_MEMORY, RECORD_RATE, REQUEST_RATE, THROUGHPUT,
    cpu_each, rate,
};
use crate::results::{JAVA, KAFKA, KCAT, LIBRDKAFKA, ROCKETMQ};
use crate::row::{Row, Table, Tier};
use crate::sick_disks::DiskFault;
use crate::workloads::Durability::{Shipped, Synced, Unsynced};
use crate::workloads::{
    GroupProtocol, INGEST, Link, Listener, Neighbour, PerfTest, SECURE_LISTENERS, SMALL, Workload,
    Writes, many_partitions,
};

/// Ottla would keep half of its descriptors for connections, while Kafka's files may take them all.
const FEW_CONNECTIONS: &str = "max.connections=512";
/// A new group waits 3 s for more members on Kafka, and 100 ms on Ottla.
const NO_INITIAL_DELAY: &str = "group.initial.rebalance.delay.ms=0";
/// Or else these timers, and not its work, would set Kafka's pace.
const NO_PAUSES: [&str; 3] = [
    "controller.quorum.append.linger.ms=0",
    "add.partitions.to.txn.retry.backoff.ms=1",
    "group.consumer.assignment.interval.ms=0",
];

/// In the order of a run: what a run that is cut short would miss most comes first.
pub(crate) fn all() -> Vec<Table> {
    vec![
        one_node(),
        three_nodes(),
        like_for_like(),
        partitions(),
        perf_tests(),
        coordinators(),
        libraries(),
        commands(),
        rocketmq(),
        long_link(),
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
        Row::new("catch-up", "a backlog in the page cache", Workload::CatchUp(Link::Loopback))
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
        Row::new("partitions-10000-metadata", "Metadata for all", Workload::Metadata)
            .warm_up_seconds(4)
            .shows([REQUEST_RATE.must(2.0).goal(4.0), cpu_each("CPU-µs/request")]),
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

/// The same with listeners for TLS and SCRAM, and groups that form at once.
fn secure_table(heading: &'static str, rows: Vec<Row>) -> Table {
    let settings = [&SECURE_LISTENERS[..], &[NO_INITIAL_DELAY]].concat();
    let kafka_settings = [&settings[..], &NO_PAUSES].concat();
    Table { ottla_settings: settings, kafka_settings, ..table(heading, rows) }
}

fn perf_tests() -> Table {
    let test = |name, title, consumes, has_tls| {
        let (must, goal) = if consumes { (3.0, 4.0) } else { (2.0, 3.0) };
        Row::new(name, title, Workload::PerfTest(PerfTest { consumes, has_tls }))
            .warm_up_seconds(5)
            .shows([CPU_PER_GIB.must(must).goal(goal), THROUGHPUT])
    };
    let rows = vec![
        test("perf-producer", "1 KB records", false, false),
        test("perf-consumer", "1 KB records", true, false),
        test("perf-producer-tls", "over TLS", false, true),
        test("perf-consumer-tls", "over TLS", true, true),
    ];
    let table = secure_table("Under Kafka's own tests, both at their defaults", rows);
    Table { first_warm_up: Duration::from_secs(12), ..table }
}

fn coordinators() -> Table {
    let row = |name, title, workload, [per_second, cpu]: [&'static str; 2]| {
        let (must, goal) = if name == "transactions" { (4.0, 8.0) } else { (2.0, 4.0) };
        let figures = [rate(per_second).must(must).goal(goal), cpu_each(cpu)];
        Row::new(name, title, workload).warm_up_seconds(8).shows(figures)
    };
    let commits = ["commits/s", "CPU-µs/commit"];
    let joins = ["joins/s", "CPU-µs/join"];
    let connects = ["connects/s", "CPU-µs/connect"];
    let rows = vec![
        row("transactions", "32 producers", Workload::Transactions, commits),
        row("commits", "offsets of 32 groups", Workload::Commits, commits),
        row("connects-tls", "TLS 1.3", Workload::Connects(Listener::Tls), connects),
        row("connects-scram", "SCRAM-SHA-512", Workload::Connects(Listener::Scram), connects),
        row("joins-classic", "500 members", Workload::Joins(GroupProtocol::Classic), joins),
        row("joins-consumer", "500 members", Workload::Joins(GroupProtocol::Consumer), joins),
        row("topics", "created", Workload::TopicCreation, ["topics/s", "CPU-µs/topic"])
            .warm_up_seconds(4),
    ];
    secure_table("Transactions, groups, connections and topics", rows)
}

fn long_link() -> Table {
    let row = Row::new("far-catch-up", "one connection", Workload::CatchUp(Link::Long));
    let table = table("Over 50 ms of round trip", vec![row.shows([THROUGHPUT])]);
    Table { first_warm_up: Duration::ZERO, ..table }
}

fn libraries() -> Table {
    let row = |name, title, verb, variant| {
        // Every variant shares most of its code with the plain row before it.
        Row::new(name, title, Workload::Library(LibraryLoad { verb, variant }))
            .warm_up_seconds(if variant == Variant::Plain { 6 } else { 3 })
            .shows([CPU_PER_RECORD.must(3.0).goal(5.0), RECORD_RATE])
    };
    let rows = vec![
        row("client-producer", "100 B records", Verb::Produce, Variant::Plain),
        row("client-producer-keyed", "with keys", Verb::Produce, Variant::Keyed),
        row("client-producer-lz4", "compressed", Verb::Produce, Variant::Lz4),
        row("client-producer-tls", "over TLS", Verb::Produce, Variant::Tls),
        row("client-consumer", "100 B records", Verb::Consume, Variant::Plain),
        row("client-consumer-lz4", "compressed", Verb::Consume, Variant::Lz4),
        row("client-consumer-tls", "over TLS", Verb::Consume, Variant::Tls),
        row("client-send", "awaiting each record", Verb::Send, Variant::Plain)
            .shows([CPU_PER_RECORD, RECORD_RATE]),
    ];
    Table { rivals: &[JAVA, LIBRDKAFKA], ..secure_table("The Rust client", rows) }
}

fn commands() -> Table {
    let row = |name, verb, lines| {
        let title = if lines == 1 { "one line" } else { "1 GB" };
        Row::new(name, title, Workload::Command(CommandLoad { verb, lines }))
            .shows([ELAPSED.must(1.5).goal(3.0), CPU_MILLIS])
    };
    let rows = vec![
        row("cli-produce-line", Verb::Produce, 1),
        row("cli-consume-line", Verb::Consume, 1),
        row("cli-produce-gb", Verb::Produce, 10_000_000),
        row("cli-consume-gb", Verb::Consume, 10_000_000),
    ];
    Table { rivals: &[KCAT], ..table("The command line", rows) }
}

fn rocketmq() -> Table {
    // As the 64 threads of RocketMQ's own benchmark, each connection awaits every record.
    let awaited =
        Writes { value_bytes: 1024, connections: 64, in_flight: 1, is_divided: true, ..SMALL };
    let row = |name, title, partitions| {
        let writes = Writes { partitions, durability: Shipped, max_bytes: 512 * MIB, ..awaited };
        Row::new(name, title, Workload::WriteToKept(writes))
            .warm_up_seconds(10)
            .shows([CPU_PER_RECORD.must(2.0), RECORD_RATE])
    };
    let rows =
        vec![row("rocketmq-64", "64 queues", 64), row("rocketmq-10000", "10,000 queues", 10_000)];
    let table = table("Beside RocketMQ, both syncing 1 KiB messages", rows);
    Table { rivals: &[ROCKETMQ], ottla_settings: vec![FEW_CONNECTIONS], ..table }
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
