use std::path::PathBuf;

use tempfile::NamedTempFile;

use super::assert_refused;
use crate::config::{Config, ConfigBuilder, ConfigError, properties};

fn file(bytes: impl AsRef<[u8]>) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    file
}

fn load(bytes: impl AsRef<[u8]>) -> Result<Config, ConfigError> {
    Config::builder().file(file(bytes)).and_then(ConfigBuilder::build)
}

#[test]
fn syntax_is_that_of_java() {
    let cases: &[(&str, &[(&str, &str)])] = &[
        (
            "a=1\nb:2\nc 3\nd\t=\x0c4\ne",
            &[("a", "1"), ("b", "2"), ("c", "3"), ("d", "4"), ("e", "")],
        ),
        ("a=1\r\nb=2\rc=3", &[("a", "1"), ("b", "2"), ("c", "3")]),
        ("a==1\nb : :2\nc=x # y", &[("a", "=1"), ("b", ":2"), ("c", "x # y")]),
        (" # C:\\users \\\n\t! x\na=1", &[("a", "1")]),
        ("a=1,\\\r\n   #2,\\\n\nb=3", &[("a", "1,#2,"), ("b", "3")]),
        ("a=1\\\\\nb=2\\", &[("a", "1\\"), ("b", "2")]),
        ("\\\n#a=1\nb\\\n c=2", &[("bc", "2")]),
        (r"a\=\ b=\t\q\u00e9\ud83d\ude00", &[("a= b", "\tqé😀")]),
    ];
    for (text, expected) in cases {
        let read = properties::read(file(text).path()).unwrap();
        let read: Vec<_> = read.iter().map(|given| (&*given.name, &*given.text)).collect();
        assert_eq!(read, *expected, "{text:?}");
    }
}

#[test]
fn every_common_encoding_gives_the_same_settings() {
    let text = "log.dirs=/données  \r\n";
    let marked = format!("\u{feff}{text}");

    for bytes in [
        text.into(),
        marked.clone().into_bytes(),
        [b"# Latin-1: caf\xe9\n".to_vec(), marked.clone().into_bytes()].concat(),
        marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
    ] {
        assert_eq!(load(bytes).unwrap().log_dirs, [PathBuf::from("/données")]);
    }
}

#[test]
fn unreadable_file_is_refused_with_the_cause() {
    let unmarked: Vec<u8> = "node.id=2".encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_refused(load(unmarked), "UTF-16");
    assert_refused(load([0xff, 0xfe, b'a']), "not valid UTF-16LE");
    assert_refused(load(b"\nlog.dirs=/donn\xe9es"), ":2: log.dirs: this line is not valid UTF-8");
    assert_refused(load("\nlog.dirs=C:\\users"), ":2: log.dirs: \\u needs");
    assert_refused(load(r"broker.rack=\ud83d"), ":1: broker.rack: \\u needs");
    assert_refused(Config::builder().file("no\nsuch"), "no\\nsuch: cannot read");
    load(vec![b'#'; properties::MAX_FILE_BYTES]).unwrap();
    assert_refused(load(vec![b'#'; properties::MAX_FILE_BYTES + 1]), "at most 1 MiB");
}

#[test]
fn error_names_the_file_and_the_line() {
    let file = file("# one\nbroker.rack=a\\\n b\nnum.io.threads=many\n");
    let error = Config::builder().file(&file).unwrap().build().unwrap_err();
    let path = file.path().display();
    let expected = format!("{path}:4: num.io.threads=\"many\": use a whole number from 1 to 1024");
    assert_eq!(error.to_string(), expected);
}

#[test]
fn later_setting_wins_even_over_a_malformed_one() {
    let file = file("node.id=2\nnode.id=3\nnum.partitions=x");
    let config = Config::builder().file(file).unwrap().set("num.partitions", "6").build().unwrap();
    assert_eq!((config.node_id.get(), config.default_partitions), (3, 6));
}

#[test]
fn settings_of_a_stock_kafka_node_are_accepted() {
    let stock = "
        process.roles=broker,controller
        node.id=1
        controller.quorum.bootstrap.servers=localhost:9093
        listeners=PLAINTEXT://:9092,CONTROLLER://:9093
        inter.broker.listener.name=PLAINTEXT
        advertised.listeners=PLAINTEXT://localhost:9092,CONTROLLER://localhost:9093
        controller.listener.names=CONTROLLER
        listener.security.protocol.map=CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SSL:SSL,SASL_SSL:SASL_SSL
        num.network.threads=3
        socket.send.buffer.bytes=102400
        log.dirs=/var/kafka
        num.recovery.threads.per.data.dir=1
        offsets.topic.replication.factor=1
        share.coordinator.state.topic.replication.factor=1
        share.coordinator.state.topic.min.isr=1
        transaction.state.log.replication.factor=1
        transaction.state.log.min.isr=1
        log.retention.hours=168
        log.segment.bytes=1073741824
        log.retention.check.interval.ms=300000";
    let config = load(stock).unwrap();
    let [listener] = &config.listeners[..] else { panic!("{:?}", config.listeners) };
    assert_eq!(listener.bind.to_string(), ":9092");
    assert_eq!(listener.advertised.as_ref().unwrap().to_string(), "localhost:9092");
    assert_eq!((config.network_threads, config.send_buffer_bytes), (3, Some(102_400)));
    assert_eq!(
        config.warnings(),
        [
            "PLAINTEXT listens on :9092 with no authentication, so whoever can reach it gets in",
            "these settings of Kafka's have no effect in Ottla: num.recovery.threads.per.data.dir, \
             share.coordinator.state.topic.min.isr, share.coordinator.state.topic.replication.factor",
        ]
    );
}
