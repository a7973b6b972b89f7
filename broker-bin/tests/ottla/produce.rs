//! `ottla produce`.

use std::io::Write;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::harness::{Node, Running, eventually};

/// These fields of each record.
fn stored(node: &Node, topic: &str, fields: &[&str]) -> Value {
    let records = node.run(&format!("consume {topic} --json")).json_lines();
    records
        .iter()
        .map(|record| fields.iter().map(|&field| record[field].clone()).collect::<Value>())
        .collect()
}

#[test]
fn a_file_saved_on_windows_gives_the_clean_files_records() {
    let node = Node::start();

    node.feed("produce t", b"\xef\xbb\xbfa\r\n\r\n b \r\r\n\n\xef\xbb\xbf\xff")
        .exits(0, "3 written, 2 empty lines skipped\n");

    assert_eq!(node.run("consume t").stdout, b"a\n b \r\n\xef\xbb\xbf\xff\n");
    let summary = node.feed("produce u --keep-empty --json", "a\n\n").json();
    assert_eq!(summary, json!({"written": 2, "skipped": 0, "failed": 0, "unknown": 0}));
    assert_eq!(stored(&node, "u", &["value"]), json!([["a"], [""]]));
}

#[test]
fn input_that_is_not_lines_is_refused_with_its_cause() {
    let node = Node::start();
    for mode in ["lines", "envelope"] {
        for (input, saying) in
            [(&b"\xff\xfea\0\n\0"[..], "UTF-16"), (b"\xfe\xff\0a", "UTF-16"), (b"a\rb\r", "CR")]
        {
            node.feed(&format!("produce t --input {mode}"), input)
                .exits(2, saying)
                .exits(2, "Nothing was written");
        }
    }
    assert_eq!(node.run("topic list --json").json(), json!({"topics": []}));
}

#[test]
fn keys_split_at_the_first_separator_and_empty_is_not_null() {
    let node = Node::start();

    node.feed("produce t --key-separator :: -H b=1=2 -H a= -H b=3", "k::v::w\n::v\nk::\n").ok();
    node.feed(r"produce t --key-separator \t --tombstone", "k\t\nk\tv\n").ok();
    node.run("produce t -k gone --tombstone").ok();

    let expected =
        json!([["k", "v::w"], ["", "v"], ["k", ""], ["k", null], ["k", "v"], ["gone", null]]);
    assert_eq!(stored(&node, "t", &["key", "value"]), expected);
    let headers = json!([{"key": "b", "value": "1=2"}, {"key": "a", "value": ""}, {"key": "b", "value": "3"}]);
    assert_eq!(stored(&node, "t", &["headers"])[0][0], headers);
}

#[test]
fn a_bad_line_stops_the_run_and_what_came_before_is_counted() {
    let node = Node::start();

    node.feed("produce t --key-separator :", "no key\n")
        .exits(2, "line 1")
        .exits(2, "Nothing was written");
    node.feed("produce t --key-separator :", "a:1\n\nno key\nb:2\n")
        .exits(5, "line 3")
        .exits(5, "1 written");
    node.feed("produce t", format!("2\n{}\n3\n", "x".repeat(2 << 20)))
        .exits(5, "line 2")
        .exits(5, "max.request.size");

    assert_eq!(node.run("consume t").ok(), "1\n2\n");
}

#[test]
fn a_record_that_the_broker_refuses_is_never_exit_0() {
    let node = Node::with("--set auto.create.topics.enable=false");
    node.run("topic create t --set cleanup.policy=compact").ok();

    node.feed("produce t", "a\n").exits(2, "line 1").exits(2, "Nothing was written");
    let input = "{\"key\":\"k\",\"value\":\"a\"}\n{\"value\":\"b\"}\n";
    let summary = node.feed("produce t --input envelope --json", input).exits(5, "line 2").text();
    assert_eq!(summary, "{\"failed\":1,\"skipped\":0,\"unknown\":0,\"written\":1}\n");
    node.feed("produce u", "a\n").exits(4, "\"u\"");
    node.feed("produce t -p 1", "a\n").exits(4, "partition");
}

#[test]
fn raw_is_byte_for_byte_in_every_codec() {
    let (node, bytes) = (Node::start(), b"\xff\xfe\r\n\0\n");
    for flags in ["-z none --acks 1", "-z gzip", "-z snappy", "-z lz4", "-z zstd"] {
        node.feed(&format!("produce t --input raw {flags}"), bytes).exits(0, "1 written");
    }
    node.run("produce t --input raw").ok();

    assert_eq!(node.run("consume t --output raw").stdout, bytes.repeat(5));
    assert_eq!(stored(&node, "t", &["value"])[5], json!([""]));
}

#[test]
fn acks_0_does_not_claim_to_have_written() {
    let node = Node::start();
    node.feed("produce t --acks 0", "a\n").exits(0, "1 sent");
    eventually("it arrives", || node.run("consume t").ok() == "a\n");
}

#[test]
fn each_partitioner_places_a_key_as_its_client_does() {
    let node = Node::with("--set num.partitions=7");
    node.feed("produce java -k foobar", "v").ok();
    node.feed("produce librdkafka -k foobar --partitioner crc32", "v").ok();

    // Kafka's own test gives the murmur2 of this key, and zlib its CRC-32.
    assert_eq!(stored(&node, "java", &["partition"]), json!([[(-790_332_482 & i32::MAX) % 7]]));
    assert_eq!(stored(&node, "librdkafka", &["partition"]), json!([[0x9ef6_1f95_u32 % 7]]));
}

#[test]
fn envelopes_copy_a_topic_exactly() {
    let node = Node::with("--set num.partitions=3");
    let headers = json!([{"key": "h", "value": null}, {"key": "h", "value_base64": "gA=="}, {"key": "", "value": ""}]);
    let records = [
        json!({"topic": "a", "partition": 2, "offset": 0, "timestamp": 5, "key_base64": "/w==", "value": "é\n\0", "headers": headers}),
        json!({"topic": "a", "partition": 2, "offset": 1, "timestamp": 0, "key": "", "value": null, "headers": []}),
        json!({"topic": "a", "partition": 2, "offset": 2, "timestamp": 7, "key": null, "value_base64": "wyg=", "headers": []}),
    ];
    let input: String = records.iter().map(|record| format!("{record}\r\n")).collect();

    node.feed("produce a --input envelope --keep-partition", input).ok();
    let copy = node.run("consume a --output envelope").ok();
    node.feed("produce b --input envelope -p 0", &copy).ok();

    assert_eq!(node.run("consume a --json").json_lines(), records);
    assert_eq!(
        node.run("consume b --json").ok(),
        copy.replace(r#""a","partition":2"#, r#""b","partition":0"#)
    );
}

#[test]
fn no_doubtful_envelope_becomes_a_record() {
    let node = Node::start();
    for (line, saying) in [
        (r#"{"key":"k"}"#, "tombstone"),
        (r#"{"id":1}"#, "--input lines"),
        (r#"{"value":{"id":1}}"#, "string"),
        (r#"{"value":"a","value":"b"}"#, "duplicate"),
        (r#"{"value":"a","value_base64":"YQ=="}"#, "both"),
        (r#"{"value_base64":"a!"}"#, "value_base64"),
        (r#"{"value_base64":null}"#, "tombstone"),
        (r#"{"value":"a","timestamp":-5}"#, "timestamp"),
        (r#"{"value":"a","timestamp":"2026-01-31"}"#, "2026-01-31"),
        (r#"{"value":"a","headers":[{"value":"v"}]}"#, "key"),
        (r#"{"value":"a"} {"value":"b"}"#, "trailing"),
        (r#"[{"value":"a"}]"#, "one object"),
        ("{", "one object"),
    ] {
        node.feed("produce t --input envelope", format!("\n{line}\n"))
            .exits(2, "line 2")
            .exits(2, saying);
    }
    node.feed("produce t --input envelope --keep-partition", r#"{"value":"a"}"#)
        .exits(2, "partition");
}

#[test]
fn much_input_keeps_its_order_through_a_small_buffer() {
    let node = Node::start();
    let input: String = (0..100_000).map(|n| format!("{n}\n")).collect();

    node.feed("produce t -X buffer.memory=200000", &input).exits(0, "100000 written");

    assert!(node.run("consume t").ok() == input);
}

#[test]
fn slow_input_is_sent_as_it_comes_and_ctrl_c_gives_the_count() {
    let node = Node::start();
    let mut producer = Running::start(&mut node.command("produce t"));

    producer.0.stdin.as_mut().unwrap().write_all(b"a\nhalf a li").unwrap();
    eventually("it arrives", || node.run("consume t").text() == "a\n");
    producer.signal(Signal::SIGINT);

    producer.end().exits(130, "1 written");
    assert_eq!(node.run("consume t").ok(), "a\n");
}

#[test]
fn a_broker_that_falls_silent_is_exit_5_though_the_input_stays_open() {
    let node = Node::start();
    let mut producer = Running::start(&mut node.command("produce t --timeout 3s"));
    producer.0.stdin.as_mut().unwrap().write_all(b"a\n").unwrap();
    eventually("it arrives", || node.run("consume t").text() == "a\n");

    node.signal(Signal::SIGSTOP);
    producer.0.stdin.as_mut().unwrap().write_all(b"b\n").unwrap();

    producer.end().exits(5, "line 2").exits(5, "1 written, 1 of unknown outcome");
}

#[test]
fn a_line_of_spaces_is_empty_where_lines_have_keys() {
    let node = Node::start();

    node.feed("produce t --key-separator :", "a:1\n  \n\t\r\nb: \n")
        .exits(0, "2 written, 2 empty lines skipped");

    assert_eq!(stored(&node, "t", &["key", "value"]), json!([["a", "1"], ["b", " "]]));
}

#[test]
fn a_timestamp_in_another_unit_than_milliseconds_is_refused_with_its_cause() {
    let node = Node::start();
    let envelope = |timestamp| format!(r#"{{"value":"v","timestamp":{timestamp}}}"#);
    for (timestamp, unit) in [
        ("1769850000", "in seconds"),
        ("1769850000000000", "in microseconds"),
        ("1769850000000000000", "in nanoseconds"),
    ] {
        node.feed("produce t --input envelope", envelope(timestamp))
            .exits(2, unit)
            .exits(2, "Nothing was written");
    }

    node.feed("produce t --input envelope --any-timestamp", envelope("1769850000")).ok();
    assert_eq!(stored(&node, "t", &["timestamp"]), json!([[1_769_850_000]]));
}

#[test]
fn settings_on_both_sides_of_the_commands_name_all_hold() {
    let node = Node::start();

    node.feed("-X max.request.size=50 produce t -X linger.ms=1", [b'x'; 99])
        .exits(2, "max.request.size is 50");
    node.feed("-X max.request.size=50 produce t -X max.request.size=500", [b'x'; 99]).ok();
    node.run("topic -X security.protocol=plaintext list -X client.id=a --tls")
        .exits(2, "leaves out the TLS");
}
