use std::collections::BTreeMap;

use ottla_controller::Image;
use ottla_record::{Compression, Rules, TimestampType};
use ottla_replication::AckFsync;
use ottla_storage::CompactionPolicy;

use super::{assert_refused, config, pairs};
use crate::config::check_topic_settings;

use crate::config::{ConfigError, Described, Source, TopicConfig};

pub(super) fn overrides(settings: &str) -> BTreeMap<String, String> {
    pairs(settings).map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
}

fn topic(broker: &str, own: &str) -> Result<TopicConfig, ConfigError> {
    check_topic_settings(&overrides(own))?;
    Ok(config(broker).levels(&Image::default()).resolve("t", &overrides(own)))
}

fn describe(broker: &str, own: &str, name: &str) -> (String, Source) {
    let all = config(broker).levels(&Image::default()).describe_topic(&overrides(own));
    let Described { value, source, .. } = all.into_iter().find(|one| one.name == name).unwrap();
    (value.unwrap(), source)
}

#[test]
fn default_topic_has_the_default_rules() {
    let topic = topic("", "").unwrap();
    assert_eq!(topic.rules, Rules::default());
    assert_eq!((topic.segment_bytes, topic.ack_fsync), (1 << 30, AckFsync::Always));
}

#[test]
fn topic_overrides_the_broker_which_overrides_the_default() {
    let broker = "message.max.bytes=1 max.decompressed.message.bytes=2 compression.type=lz4 \
                  log.message.timestamp.type=LogAppendTime log.message.timestamp.before.max.ms=3 \
                  log.segment.bytes=2000000 log.index.size.max.bytes=50 min.insync.replicas=2 \
                  controller.quorum.voters=1@a:1";
    let own = "compression.type=uncompressed message.timestamp.after.max.ms=4 \
               segment.bytes=3000000 index.interval.bytes=6";
    let expected = TopicConfig {
        rules: Rules::default()
            .max_batch_bytes(1)
            .max_decompressed_bytes(2)
            .timestamp_type(TimestampType::LogAppendTime)
            .max_timestamp_before_ms(3)
            .max_timestamp_after_ms(4)
            .compression(Some(Compression::None)),
        max_decompressed_bytes: 2,
        compression: Some(Compression::None),
        segment_bytes: 3_000_000,
        segment_index_bytes: 50,
        index_interval_bytes: 6,

        compaction: CompactionPolicy::default().max_decompressed_bytes(2),
        ..topic("", "").unwrap()
    };
    assert_eq!(topic(broker, own).unwrap(), expected);
    assert_eq!(describe(broker, own, "segment.bytes"), ("3000000".into(), Source::Topic));
    assert_eq!(describe(broker, own, "max.message.bytes"), ("1".into(), Source::StaticBroker));
    assert_eq!(describe(broker, own, "preallocate"), ("false".into(), Source::Default));
}

#[test]
fn every_codec_can_be_named() {
    for codec in [Compression::Gzip, Compression::Snappy, Compression::Lz4, Compression::Zstd] {
        assert_eq!(
            topic("", &format!("compression.type={codec}")).unwrap().compression,
            Some(codec)
        );
    }
}

#[test]
fn flushing_every_message_means_always() {
    let never = i64::MAX.to_string();
    for (broker, own, mode, flush) in [
        ("log.ack.fsync=never", "", AckFsync::Never, &*never),
        ("log.ack.fsync=never", "flush.messages=1", AckFsync::Always, "1"),
        ("log.flush.interval.messages=1", "", AckFsync::Always, "1"),
        ("log.flush.interval.messages=1", "ack.fsync=never", AckFsync::Never, &never),
        (
            "log.flush.interval.messages=1 log.ack.fsync=auto",
            &format!("flush.messages={never}"),
            AckFsync::Auto,
            &never,
        ),
        ("log.ack.fsync=always", &format!("flush.messages={never}"), AckFsync::Always, &never),
        ("", "ack.fsync=always flush.messages=1", AckFsync::Always, "1"),
    ] {
        assert_eq!(topic(broker, own).unwrap().ack_fsync, mode, "{broker} / {own}");
        assert_eq!(describe(broker, own, "ack.fsync").0, format!("{mode:?}").to_lowercase());
        assert_eq!(describe(broker, own, "flush.messages").0, flush);
    }
}

#[test]
fn any_flush_interval_is_honoured_by_syncing_every_write() {
    for own in ["flush.ms=0", "flush.ms=100", "flush.messages=5000"] {
        assert_eq!(topic("log.ack.fsync=never", own).unwrap().ack_fsync, AckFsync::Always);
        let (name, value) = own.split_once('=').unwrap();
        assert_eq!(describe("log.ack.fsync=never", own, name), (value.into(), Source::Topic));
    }
    let broker = "log.ack.fsync=never log.flush.interval.ms=9 log.flush.scheduler.interval.ms=9";
    assert_eq!(topic(broker, "").unwrap().ack_fsync, AckFsync::Always);
}

#[test]
fn listing_that_is_written_back_with_flush_messages_1_syncs() {
    for broker in ["", "log.ack.fsync=auto", "log.ack.fsync=never"] {
        let config = config(broker);
        let levels = config.levels(&Image::default());
        let listing = levels.describe_topic(&BTreeMap::new()).into_iter();
        let mut all = BTreeMap::from_iter(listing.map(|it| (it.name.into(), it.value.unwrap())));
        all.insert("flush.messages".into(), "1".into());
        assert_eq!(levels.resolve("t", &all).ack_fsync, AckFsync::Always, "{broker}");
    }
}

#[test]
fn bad_or_unsupported_override_is_refused() {
    for (own, expected) in [
        ("remote.storage.enable=true", "no remote storage"),
        ("segment.bytes=1048575", "from 1048576"),
        ("compression.type=none", "one of producer"),
        ("min.cleanable.dirty.ratio=NaN", "from 0 to 1"),
        ("leader.replication.throttled.replicas=1", "PARTITION:NODE"),
        (&format!("segment.bytes={:0>65}", 1 << 20), "over 64 bytes"),
        ("segment.byte=1", "not a topic setting; the nearest is segment.bytes"),
        ("message.max.bytes=1", "the nearest is max.message.bytes"),
        (&format!("{}=1", "k".repeat(30_000)), "not a topic setting"),
    ] {
        assert_refused(topic("", own), expected);
    }
}

#[test]
fn tuning_without_effect_is_accepted_and_listed() {
    let own = "preallocate=TRUE leader.replication.throttled.replicas=0:1,1:1";
    assert_eq!(topic("", own), topic("", ""));
    assert_eq!(describe("", own, "preallocate"), ("true".into(), Source::Topic));
}

#[test]
fn listing_can_be_sent_back_as_overrides() {
    let config = config("log.flush.interval.messages=1 compression.type=zstd");
    let config = config.levels(&Image::default());
    let listing = config.describe_topic(&BTreeMap::new());
    assert_eq!(listing.len(), 37 + 1, "Kafka's keys and ack.fsync");
    let all = listing.into_iter().map(|one| (one.name.to_owned(), one.value.unwrap())).collect();
    check_topic_settings(&all).unwrap();
    assert_eq!(config.resolve("t", &all), config.resolve("t", &BTreeMap::new()));
}
