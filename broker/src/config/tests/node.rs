use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use super::{assert_refused, builder, config};
use crate::config::spec::Kind;
use crate::config::{Config, foreign, table};

#[test]
fn defaults_need_no_settings() {
    let config = Config::default();
    assert_eq!((config.node_id.get(), &config.rack), (1, &None));
    assert_eq!(config.log_dirs, [PathBuf::from("./data")]);
    assert!((1..=8).contains(&config.network_threads));
    assert_eq!((config.memory_budget_bytes, config.max_request_bytes), (128 << 20, 100 << 20));
    assert_eq!((config.send_buffer_bytes, config.connections.max), (None, None));
    assert!(config.auto_create_topics && config.delete_topic_enable);
    assert!(config.warnings().is_empty());
}

#[test]
fn each_setting_reaches_its_field() {
    let c = config(
        "broker.id=2 broker.rack=r log.dir=a,b num.network.threads=3 num.io.threads=4 \
         queued.max.requests=5 queued.max.request.bytes=7 socket.request.max.bytes=6 \
         socket.send.buffer.bytes=8 socket.receive.buffer.bytes=9 max.connections=10 \
         connections.max.idle.ms=11 auto.create.topics.enable=FALSE num.partitions=12 \
         max.partitions.per.node=13 fetch.max.bytes=1400 producer.id.expiration.ms=15 \
         producer.id.expiration.check.interval.ms=16 log.flush.offset.checkpoint.interval.ms=17 \
         log.disk.reserve.bytes=18",
    );
    assert_eq!((c.node_id.get(), c.rack.as_deref()), (2, Some("r")));
    assert_eq!(c.log_dirs, ["a", "b"].map(PathBuf::from));
    assert_eq!([c.network_threads, c.io_threads, c.queued_max_requests], [3, 4, 5]);
    assert_eq!([c.max_request_bytes, c.memory_budget_bytes], [6, 7]);
    assert_eq!(
        [c.send_buffer_bytes, c.receive_buffer_bytes, c.connections.max],
        [8, 9, 10].map(Some)
    );
    assert_eq!((c.auto_create_topics, c.delete_topic_enable), (false, true));
    assert_eq!((c.default_partitions, c.default_replication_factor), (12, 1));
    assert_eq!((c.max_partitions, c.fetch_max_bytes, c.disk_reserve_bytes), (13, 1400, 18));
    let expiry = c.producer_id_expiration_check_interval;
    assert_eq!(
        [c.max_idle, c.producer_id_expiration, expiry, c.checkpoint_interval],
        [11, 15, 16, 17].map(Duration::from_millis)
    );
}

#[test]
fn flags_win_whatever_their_order() {
    let flags = Config::builder().node_id(5).data_dir("a,b");
    let config = flags.set("node.id", "2").set("log.dirs", "c").build().unwrap();
    assert_eq!((config.node_id.get(), config.log_dirs), (5, vec![PathBuf::from("a,b")]));
    assert_refused(builder("").node_id(-1).build(), "--node-id=\"-1\"");
    assert_refused(builder("").data_dir("").build(), "--data-dir=\"\"");
}

#[test]
fn older_name_gives_way_but_not_in_silence() {
    let config = config("log.dir=a log.dirs=b node.id=2 broker.id=2");
    assert_eq!(config.log_dirs, [PathBuf::from("b")]);
    assert_eq!(config.warnings(), ["log.dir is ignored, since log.dirs is set"]);
    assert_refused(builder("node.id=1 broker.id=2").build(), "node.id differs");
}

#[test]
fn directories_must_be_apart() {
    config("log.dirs=a,ab,a/../c");
    for dirs in ["a,a", "a,./a/", "a/b,a"] {
        assert_refused(builder(&format!("log.dirs={dirs}")).build(), "overlaps");
    }
    assert_refused(builder("log.dirs=").build(), "name from 1");
    assert_refused(builder("log.dirs=a,,b").build(), "no empty item");
}

#[test]
fn default_partition_count_must_fit_the_node() {
    assert_refused(builder("num.partitions=100001").build(), "use at most 100000");
}

#[test]
fn endless_idle_time_can_be_added_to_an_instant() {
    for ms in [-1, i64::MAX] {
        let idle = config(&format!("connections.max.idle.ms={ms}")).max_idle;
        assert!(idle > Duration::from_secs(1 << 28) && Instant::now().checked_add(idle).is_some());
    }
}

#[test]
fn promise_that_ottla_cannot_keep_stops_start_up() {
    for (setting, why) in [
        ("authorizer.class.name=com.example.Authorizer", "; use org.apache.kafka.metadata"),
        ("create.topic.policy.class.name=Policy", "Java classes"),
        ("default.replication.factor=3", "single node"),
        ("offsets.topic.replication.factor=3", "single node"),
    ] {
        assert_refused(builder(setting).build(), why);
    }
    config("authorizer.class.name= process.roles=controller,broker");
}

#[test]
fn unknown_key_warns_with_the_nearest() {
    for (typed, meant) in [
        ("num.partition", "num.partitions"),
        ("LOG_DIRS", "log.dirs"),
        ("segment.bytes", "log.segment.bytes"),
        ("replica.lag.time.ms", "replica.lag.time.max.ms"),
    ] {
        let expected = format!("\"{typed}\" is not a broker setting; the nearest is {meant}");
        assert_eq!(config(&format!("{typed}=1")).warnings(), [expected]);
    }
}

#[test]
fn warnings_are_few_and_hide_values() {
    let noise = (0..500).map(|n| format!("x{n}=hunter2 listener.name.a{n}.b=hunter2 "));
    let builder = builder(&format!("{}ssl.keystore.password=hunter2", noise.collect::<String>()));
    assert!(!format!("{builder:?}").contains("hunter2"));
    let config = builder.build().unwrap();
    assert_eq!(config.warnings().len(), 22);
    assert!(config.warnings()[21].ends_with("and 401 more"));
    assert!(!format!("{config:?}").contains("hunter2"));
}

#[test]
fn value_in_an_error_is_escaped_and_short() {
    let result = builder("").set("node.id", format!("\x1b[2J\n{}", "9".repeat(1 << 20))).build();
    assert_refused(result, r#"node.id="\u{1b}[2J\n999"#);
}

#[test]
fn every_range_is_checked_at_both_ends() {
    for (name, key) in table::broker_names() {
        let (Kind::Int(min, max) | Kind::IntOrMinusOne(min, max)) = key.kind else { continue };
        for outside in [i128::from(min) - 1, i128::from(max) + 1] {
            assert_refused(builder(&format!("{name}={outside}")).build(), "a whole number");
        }
        for inside in [min, max] {
            match builder(&format!("{name}={inside}")).build() {
                Ok(config) => {
                    config.levels(&Default::default()).resolve("t", &Default::default());
                }
                Err(error) => assert!(!error.to_string().contains("a whole number"), "{error}"),
            }
        }
    }
}

#[test]
fn table_has_valid_defaults_and_no_name_twice() {
    for key in table::BROKER.iter().chain(table::TOPIC) {
        assert!(key.default.is_none_or(|text| key.parse(text).is_ok()), "{}", key.name);
    }
    let mut seen = BTreeSet::new();
    let ours = table::broker_names().map(|(name, _)| name);
    ours.chain(foreign::kafka_keys()).for_each(|name| assert!(seen.insert(name), "{name}"));
    // A layer files broker keys and the defaults of topic keys under their names in the table.
    let mut seen = BTreeSet::new();
    table::BROKER.iter().chain(table::TOPIC).for_each(|key| assert!(seen.insert(key.name)));
}
