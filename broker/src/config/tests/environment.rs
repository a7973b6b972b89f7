use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::Path;

use ottla_ids::NodeId;

use super::super::{foreign, table};
use super::{Config, ConfigBuilder, assert_refused, pairs};

fn variables(text: &str) -> impl Iterator<Item = (OsString, OsString)> {
    pairs(text).map(|(variable, value)| (variable.into(), value.into()))
}

fn from(text: &str) -> ConfigBuilder {
    Config::builder().environment(variables(text)).unwrap()
}

#[test]
fn both_spellings_set_a_key() {
    let config = from("KAFKA_NODE_ID=7 KAFKA_CFG_LOG_DIRS=/a NUM_PARTITIONS=9").build().unwrap();
    assert_eq!(config.node_id, NodeId::new(7));
    assert_eq!(config.log_dirs, [Path::new("/a")]);
    assert_eq!(config.default_partitions, 1);
    assert!(config.warnings().is_empty(), "{:?}", config.warnings());
}

#[test]
fn the_longer_prefix_wins_in_any_order() {
    for text in [
        "KAFKA_CFG_NUM_PARTITIONS=3 KAFKA_NUM_PARTITIONS=2",
        "KAFKA_NUM_PARTITIONS=2 KAFKA_CFG_NUM_PARTITIONS=3",
    ] {
        assert_eq!(from(text).build().unwrap().default_partitions, 3);
    }
}

#[test]
fn variables_override_the_file_and_yield_to_pairs_and_flags() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "num.io.threads=3\nnum.partitions=3\nbroker.rack=file\n").unwrap();
    let text = "KAFKA_NUM_PARTITIONS=4 KAFKA_BROKER_RACK=variable KAFKA_NODE_ID=4";
    let builder = Config::builder().file(&file).unwrap().environment(variables(text)).unwrap();

    let config = builder.set("broker.rack", "pair").node_id(5).build().unwrap();

    assert_eq!((config.io_threads, config.default_partitions), (3, 4));
    assert_eq!((config.rack.as_deref(), config.node_id), (Some("pair"), NodeId::new(5)));
}

/// The variables are those of the Dockerfile, less the directory.
#[test]
fn an_images_addresses_apply_only_where_they_fit() {
    let image = "OTTLA_DEFAULT_LISTENERS=PLAINTEXT://0.0.0.0:9092 \
        OTTLA_DEFAULT_ADVERTISED_LISTENERS=PLAINTEXT://127.0.0.1:9092";
    for (more, expected) in [
        ("", "0.0.0.0:9092 127.0.0.1:9092"),
        ("KAFKA_LISTENERS=PLAINTEXT://:9092", ":9092 127.0.0.1:9092"),
        ("KAFKA_ADVERTISED_LISTENERS=PLAINTEXT://far:1", "0.0.0.0:9092 far:1"),
        ("KAFKA_ADVERTISED_LISTENERS=SASL_PLAINTEXT://far:1", "0.0.0.0:1 far:1"),
        ("KAFKA_LISTENERS=PLAINTEXT://own:9092", "own:9092 own:9092"),
    ] {
        let config = from(&format!("{image} {more}")).build().unwrap();
        let [listener] = &config.listeners[..] else { panic!("{:?}", config.listeners) };
        let public = listener.advertised.as_ref().unwrap_or(&listener.bind);
        assert_eq!(format!("{} {public}", listener.bind), expected);
    }
    assert_refused(from("OTTLA_DEFAULT_LOG_DIRZ=a").build(), "the nearest is log.dir");
}

#[test]
fn no_key_is_mistaken_for_a_variable_of_the_image() {
    for name in table::broker_names().map(|(name, _)| name).chain(foreign::kafka_keys()) {
        let variable = format!("KAFKA_{}", name.replace('.', "_").to_uppercase());
        let read = super::super::environment::read([(variable.into(), "a://b".into())]).unwrap();
        assert_eq!(Vec::from_iter(read.settings.iter().map(|given| &*given.name)), [name]);
    }
}

#[test]
fn variables_that_are_not_settings_pass_in_silence() {
    let text = "KAFKA_HEAP_OPTS=-Xmx1G KAFKA_OPTS= KAFKA_HOME=/opt/kafka KAFKA_VERSION=4.4.0 \
        KAFKA_JMX_PORT=9101 KAFKA_LOG4J_LOGGERS=kafka=WARN KAFKA_KRAFT_CLUSTER_ID=abc \
        KAFKA_SSL_KEYSTORE_FILENAME=a.jks KAFKA_PORT=tcp://10.0.0.7:9092 \
        KAFKA_SERVICE_HOST=10.0.0.7 KAFKA_SERVICE_PORT=9092 KAFKA_SERVICE_PORT_CLIENT=9092 \
        KAFKA_PORT_9092_TCP=tcp://10.0.0.7:9092 KAFKA_PORT_9092_TCP_PORT=9092 \
        KAFKA_UI_PORT=tcp://10.0.0.8:80 KAFKA_UI_SERVICE_HOST=10.0.0.8 KAFKAESQUE=1 PATH=/bin";
    assert_eq!(from(text).build().unwrap().warnings(), [""; 0]);
}

#[test]
fn errors_name_the_variable() {
    assert_refused(
        from("KAFKA_CFG_NUM_PARTITIONS=many").build(),
        r#"KAFKA_CFG_NUM_PARTITIONS: num.partitions="many": "#,
    );
    assert_refused(from("KAFKA_LISTENERS=PLAINTEXT://:9093").build(), "KAFKA_LISTENERS: ");
}

#[test]
fn warnings_name_the_variable_and_never_its_value() {
    let text = "KAFKA_NUM_PARTITONS=hunter2 KAFKA_CFG_A__B___C_D=hunter2 \
        KAFKA_CREATE_TOPICS=hunter2 KAFKA_\x1b[2J=hunter2 KAFKA_SSL_KEYSTORE_PASSWORD=hunter2 \
        KAFKA_LOG_PREALLOCATE=true";
    let builder = from(text);
    let shown = format!("{}{builder:?}", builder.clone().build().unwrap().warnings().join("|"));

    for expected in [
        "KAFKA_NUM_PARTITONS: ",
        "num.partitions",
        "KAFKA_CFG_A__B___C_D: ",
        "a_b-c.d",
        "KAFKA_CREATE_TOPICS: ",
        "no effect in Ottla: KAFKA_LOG_PREALLOCATE, KAFKA_SSL_KEYSTORE_PASSWORD",
    ] {
        assert!(shown.contains(expected), "{shown:?} lacks {expected:?}");
    }
    assert!(!shown.contains("hunter2") && !shown.contains(char::is_control), "{shown:?}");
}

#[test]
fn a_value_that_is_not_text_is_refused_only_where_it_is_used() {
    let read = |variable: &[u8]| {
        let variable = [variable, b"/d\xe4ten"].map(|bytes| OsString::from_vec(bytes.to_vec()));
        Config::builder().environment([variable.into()])
    };
    assert_refused(read(b"KAFKA_LOG_DIRS"), "KAFKA_LOG_DIRS: the value is not UTF-8");
    for variable in [&b"KAFKA_HOME"[..], b"KAFKA_\xff", b"\xff"] {
        assert_eq!(read(variable).unwrap().build().unwrap().log_dirs, Config::default().log_dirs);
    }
}
