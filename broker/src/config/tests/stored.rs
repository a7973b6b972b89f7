//! Stored settings that only a newer release could have written.

use std::sync::{Arc, Mutex};

use ottla_controller::{Scope, Settings};
use ottla_record::Rules;
use ottla_replication::AckFsync;

use super::config;
use super::topic::overrides;
use crate::config::{Config, Edit, Source, TopicConfig};

fn resolve(cluster: &str, own: &str) -> TopicConfig {
    let config = config("log.ack.fsync=never");
    config.levels_of(&Settings::new(), &overrides(cluster)).resolve("t", &overrides(own))
}

fn edited(scope: &Scope, stored: &str, set: &str, replaces: bool) -> Option<Settings> {
    let edits = overrides(set).into_iter().map(|(name, text)| (name, Edit::Set(text))).collect();
    let mut settings = overrides(stored);
    Config::default().edit(scope, &edits, replaces, &mut settings).ok().map(|()| settings)
}

#[test]
fn an_unknown_name_or_codec_leaves_the_other_settings_in_effect() {
    let known = resolve("", "retention.ms=5");
    assert_eq!(known.retention_ms, Some(5));
    assert_eq!(resolve("new=1", "new=1 retention.ms=5 compression.type=brotli"), known);
}

#[test]
fn an_unreadable_setting_that_protects_records_stops_retention_and_compaction() {
    let cleans =
        |it: TopicConfig| [it.retention_ms.is_some(), it.retention_bytes.is_some(), it.compacts];
    let cluster = "log.cleanup.policy=compact,delete log.retention.bytes=1";
    assert_eq!(cleans(resolve(cluster, "")), [true; 3]);
    for own in [
        "cleanup.policy=compact,delete,archive",
        "retention.ms=30d",
        "retention.bytes=1TiB",
        "delete.retention.ms=-1",
        "min.compaction.lag.ms=1h",
    ] {
        assert_eq!(cleans(resolve(cluster, own)), [false; 3], "{own}");
    }
}

#[test]
fn an_unreadable_default_matters_only_to_the_topics_that_inherit_it() {
    assert_eq!(resolve("log.retention.ms=30d", "").retention_ms, None);
    assert_eq!(resolve("log.retention.ms=30d", "retention.ms=5").retention_ms, Some(5));
}

#[test]
fn an_unreadable_policy_that_names_compaction_still_needs_keys_and_refuses_delete_records() {
    let topic = resolve("", "cleanup.policy=compact,archive");
    assert_eq!(
        (topic.rules, topic.allows_delete_records),
        (Rules::default().requires_keys(true), false)
    );
}

#[test]
fn an_unreadable_setting_of_durability_syncs_every_write() {
    assert_eq!(resolve("", "").ack_fsync, AckFsync::Never);
    for own in ["ack.fsync=quorum", "flush.ms=1s"] {
        assert_eq!(resolve("", own).ack_fsync, AckFsync::Always, "{own}");
    }
}

#[test]
fn an_unreadable_value_is_described_as_it_is_stored() {
    let config = Config::default();
    let listed = config.levels(&Default::default()).describe_topic(&overrides("retention.ms=30d"));
    let retention = listed.into_iter().find(|it| it.name == "retention.ms").unwrap();
    assert_eq!((retention.value.as_deref(), retention.source), (Some("30d"), Source::Topic));
}

#[test]
fn unreadable_settings_block_no_edit_and_are_kept() {
    for (scope, unreadable, set) in [
        (Scope::Topic("t".into()), "retention.ms=30d", "segment.ms=5"),
        (Scope::Cluster, "log.retention.ms=30d", "log.roll.ms=5"),
        (
            Scope::Group("g".into()),
            "consumer.session.timeout.ms=1m",
            "consumer.heartbeat.interval.ms=6000",
        ),
    ] {
        let stored = format!("new=1 {unreadable}");
        let all = Some(overrides(&format!("{stored} {set}")));
        assert_eq!(edited(&scope, &stored, set, false), all);
        assert_eq!(edited(&scope, &stored, &format!("{unreadable} {set}"), true), all);
        assert_eq!(edited(&scope, &stored, set, true), Some(overrides(&format!("new=1 {set}"))));
        for refused in ["new=2", &format!("{unreadable}x")] {
            assert_eq!(edited(&scope, &stored, refused, false), None, "{refused}");
        }
    }
}

#[test]
fn each_unreadable_setting_is_logged_once_and_the_decoy_secret_never() {
    #[derive(Clone, Default)]
    struct Lines(Arc<Mutex<Vec<u8>>>);
    impl std::io::Write for Lines {
        fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
            self.0.lock().unwrap().write(bytes)
        }
        fn flush(&mut self) -> std::io::Result<()> {
            Ok(())
        }
    }
    let lines = Lines::default();
    let writer = lines.clone();
    let subscriber = tracing_subscriber::fmt().with_writer(move || writer.clone()).finish();
    // With one subscriber only, tracing would take another thread's lack of one for everybody's.
    let _second = tracing::Dispatch::new(tracing::subscriber::NoSubscriber::default());
    tracing::subscriber::with_default(subscriber, || {
        let config = Config::default();
        let cluster = overrides("internal.sasl.decoy.secret=hunter2");
        for topic in ["a", "b", "a"] {
            let own = overrides("new=hunter2 retention.ms=30d");
            config.levels_of(&Settings::new(), &cluster).resolve(topic, &own);
        }
    });
    let log = String::from_utf8(lines.0.lock().unwrap().clone()).unwrap();
    let expected =
        ["setting new, first found on topic a", r#"ms="30d" on topic a"#, r#"ms="30d" on topic b"#];
    assert_eq!(log.lines().count(), expected.len(), "{log}");
    assert!(expected.iter().all(|it| log.contains(it)) && !log.contains("hunter2"), "{log}");
}
