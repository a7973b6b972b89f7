//! The rest of the [table](super::table): the settings of a group, and those that Kafka lets change
//! on a running broker. Most of those tune something which Ottla lacks.

use std::time::Duration;

use super::spec::Kind::{Bool, Int, List, Number, OneOf, Text};
use super::spec::Spec;
use super::table::{INT, LONG, NEVER, keys};

const NO_POOL: &str = "No effect. Ottla has no such pool of threads";
const NO_BUFFER: &str = "No effect. Ottla has no such buffer";
const AT_ONCE: &str = "No effect. An assignment is computed as soon as it is needed";
const NO_SHARE: &str = "No effect. Ottla has no share groups";
const NO_STREAMS: &str = "No effect. Ottla has no streams groups";
const NO_TIERS: &str = "No effect. Ottla has no tiered storage";

keys! {
    /// Of a node. Tools that set them on Kafka go on working.
    TUNING:

    CLEANUP_PAUSED: bool = Spec::new(ottla_controller::CLEANUP_PAUSED, Bool,
        "Whether retention and compaction delete nothing, except in the internal topics. A \
         [recovery](recovery.md) sets it for the cluster. Ottla's own").default("false");
    _ = Spec::new("leader.replication.throttled.rate", Int(0, LONG),
        "No effect. Replication is not throttled").no_effect();
    _ = Spec::new("follower.replication.throttled.rate", Int(0, LONG),
        "No effect. Replication is not throttled").no_effect();
    _ = Spec::new("replica.alter.log.dirs.io.max.bytes.per.second", Int(0, LONG),
        "No effect. Replicas do not move between directories").no_effect();
    _ = Spec::new("background.threads", Int(1, INT), NO_POOL).default("10").no_effect();
    _ = Spec::new("num.recovery.threads.per.data.dir", Int(1, INT), NO_POOL)
        .default("2").no_effect();
    REPLICA_FETCHERS: Option<usize> = Spec::new("num.replica.fetchers", Int(1, INT),
        "Threads that copy from leaders, up to 64. By default half of `num.network.threads`. A \
         change holds from the node's next start");
    _ = Spec::new("log.cleaner.threads", Int(1, INT), NO_POOL).default("1").no_effect();
    _ = Spec::new("log.cleaner.io.buffer.size", Int(0, INT), NO_BUFFER)
        .default("524288").no_effect();
    _ = Spec::new("log.cleaner.io.buffer.load.factor", Number, NO_BUFFER).default("0.9").no_effect();
    _ = Spec::new("log.cleaner.io.max.bytes.per.second", Number,
        "No effect. Compaction is not throttled").default("1.7976931348623157E308").no_effect();
    _ = Spec::new("metric.reporters", List, "No effect. Metrics are served at `http.listener`")
        .default("").no_effect();
    _ = Spec::new("group.coordinator.cached.buffer.max.bytes", Int(524_288, INT), NO_BUFFER)
        .default("1048588").no_effect();
    _ = Spec::new("group.consumer.assignment.interval.ms", Int(0, INT), AT_ONCE)
        .default("1000").no_effect();
    _ = Spec::new("group.consumer.assignor.offload.enable", Bool, AT_ONCE)
        .default("true").no_effect();
    _ = Spec::new("group.share.assignment.interval.ms", Int(0, INT), NO_SHARE)
        .default("1000").no_effect();
    _ = Spec::new("group.share.assignor.offload.enable", Bool, NO_SHARE).default("true").no_effect();
    _ = Spec::new("share.coordinator.cached.buffer.max.bytes", Int(524_288, INT), NO_SHARE)
        .default("1048588").no_effect();
    _ = Spec::new("errors.deadletterqueue.auto.create.topics.enable", Bool, NO_SHARE)
        .default("false").no_effect();
    _ = Spec::new("errors.deadletterqueue.topic.name.prefix", Text, NO_SHARE)
        .default("dlq.").no_effect();
    _ = Spec::new("group.streams.assignment.interval.ms", Int(0, INT), NO_STREAMS)
        .default("1000").no_effect();
    _ = Spec::new("group.streams.assignor.offload.enable", Bool, NO_STREAMS)
        .default("true").no_effect();
    _ = Spec::new("follower.fetch.last.tiered.offset.enable", Bool, NO_TIERS)
        .default("false").no_effect();
    _ = Spec::new("remote.fetch.max.wait.ms", Int(1, INT), NO_TIERS).default("500").no_effect();
    _ = Spec::new("remote.list.offsets.request.timeout.ms", Int(1, LONG), NO_TIERS)
        .default("30000").no_effect();
    _ = Spec::new("remote.log.index.file.cache.total.size.bytes", Int(1, LONG), NO_TIERS)
        .default("1073741824").no_effect();
    _ = Spec::new("remote.log.manager.copier.thread.pool.size", Int(1, INT), NO_TIERS)
        .default("10").no_effect();
    _ = Spec::new("remote.log.manager.copy.max.bytes.per.second", Int(1, LONG), NO_TIERS)
        .default(NEVER).no_effect();
    _ = Spec::new("remote.log.manager.expiration.thread.pool.size", Int(1, INT), NO_TIERS)
        .default("10").no_effect();
    _ = Spec::new("remote.log.manager.fetch.max.bytes.per.second", Int(1, LONG), NO_TIERS)
        .default(NEVER).no_effect();
    _ = Spec::new("remote.log.manager.follower.thread.pool.size", Int(1, INT), NO_TIERS)
        .default("2").no_effect();
    _ = Spec::new("remote.log.reader.threads", Int(1, INT), NO_TIERS).default("10").no_effect();
}

keys! {
    /// The settings of a group.
    GROUP:

    GROUP_SESSION: Option<Duration> = Spec::new("consumer.session.timeout.ms", Int(1, INT),
        "How long a member of a consumer group may stay silent")
        .synonym("group.consumer.session.timeout.ms");
    GROUP_HEARTBEAT: Option<Duration> = Spec::new("consumer.heartbeat.interval.ms", Int(1, INT),
        "How often a member of a consumer group is told to send a heartbeat").synonym("group.consumer.heartbeat.interval.ms");

    _ = Spec::new("consumer.assignment.interval.ms", Int(0, INT), AT_ONCE)
        .default("1000").no_effect();
    _ = Spec::new("consumer.assignor.offload.enable", Bool, AT_ONCE).default("true").no_effect();
    _ = Spec::new("share.session.timeout.ms", Int(1, INT), NO_SHARE).default("45000").no_effect();
    _ = Spec::new("share.heartbeat.interval.ms", Int(1, INT), NO_SHARE).default("5000").no_effect();
    _ = Spec::new("share.record.lock.duration.ms", Int(1000, INT), NO_SHARE)
        .default("30000").no_effect();
    _ = Spec::new("share.delivery.count.limit", Int(2, INT), NO_SHARE).default("5").no_effect();
    _ = Spec::new("share.partition.max.record.locks", Int(100, INT), NO_SHARE)
        .default("2000").no_effect();
    _ = Spec::new("share.auto.offset.reset", Text, NO_SHARE).default("latest").no_effect();
    _ = Spec::new("share.isolation.level", OneOf(&["read_committed", "read_uncommitted"]), NO_SHARE)
        .default("read_uncommitted").no_effect();
    _ = Spec::new("share.renew.acknowledge.enable", Bool, NO_SHARE).default("true").no_effect();
    _ = Spec::new("share.assignment.interval.ms", Int(0, INT), NO_SHARE).default("1000").no_effect();
    _ = Spec::new("share.assignor.offload.enable", Bool, NO_SHARE).default("true").no_effect();
    _ = Spec::new("errors.deadletterqueue.topic.name", Text, NO_SHARE).default("").no_effect();
    _ = Spec::new("errors.deadletterqueue.copy.record.enable", Bool, NO_SHARE)
        .default("false").no_effect();
    _ = Spec::new("streams.session.timeout.ms", Int(1, INT), NO_STREAMS)
        .default("45000").no_effect();
    _ = Spec::new("streams.heartbeat.interval.ms", Int(1, INT), NO_STREAMS)
        .default("5000").no_effect();
    _ = Spec::new("streams.num.standby.replicas", Int(0, INT), NO_STREAMS).default("0").no_effect();
    _ = Spec::new("streams.num.warmup.replicas", Int(0, INT), NO_STREAMS).default("2").no_effect();
    _ = Spec::new("streams.initial.rebalance.delay.ms", Int(0, INT), NO_STREAMS)
        .default("3000").no_effect();
    _ = Spec::new("streams.assignment.interval.ms", Int(0, INT), NO_STREAMS)
        .default("1000").no_effect();
    _ = Spec::new("streams.assignor.offload.enable", Bool, NO_STREAMS).default("true").no_effect();
    _ = Spec::new("streams.assignor.name", Text, NO_STREAMS).no_effect();
    _ = Spec::new("streams.task.offset.interval.ms", Int(1, INT), NO_STREAMS)
        .default("60000").no_effect();
    _ = Spec::new("streams.rack.aware.assignment.tags", List, NO_STREAMS).default("").no_effect();
    _ = Spec::new("streams.acceptable.recovery.lag", Int(0, LONG), NO_STREAMS)
        .default("10000").no_effect();
}
