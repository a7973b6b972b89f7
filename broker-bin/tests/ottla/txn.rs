//! `ottla txn`.

use ottla_client::{Client, Record, Sasl};
use serde_json::json;

use crate::harness::Node;

/// Leaves a transaction of `id` open, with one record in topic `t`.
fn leave_open(node: &Node, id: &str) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async {
        let client = Client::connect(&node.address).await.unwrap();
        let mut producer = client.producer().build_transactional(id).await.unwrap();
        let transaction = producer.begin().await.unwrap();
        transaction.enqueue(Record::new("t").value("open")).await.unwrap().await.unwrap();
        std::mem::forget(transaction);
    });
}

#[test]
fn the_transaction_that_holds_readers_back_is_named_and_aborted() {
    let node = Node::with("--set transaction.state.log.num.partitions=1");
    node.feed("produce t", "a\n").ok();
    ["slow", "later"].into_iter().for_each(|id| leave_open(&node, id));

    let open = node.run("txn list --topic t --json").json();
    let facts =
        |it: &serde_json::Value| json!([it["id"], it["first_offset"], it["holds_readers_back"]]);
    assert_eq!(facts(&open["open"][0]), json!(["slow", 1, true]));
    assert_eq!(facts(&open["open"][1]), json!(["later", 2, false]));
    assert!(node.run("txn list").ok().contains("Ongoing"));
    let partitions = node.run("txn describe slow --json").json()["partitions"].take();
    assert_eq!(partitions, json!([{"topic": "t", "partition": 0}]));

    node.run("txn abort slow").exits(2, "add --yes");
    node.run("txn abort --hanging-in t --yes").exits(4, "no transaction hangs");
    node.run("txn abort slow --yes").ok();
    node.run("txn abort slow --yes").exits(1, "nothing to abort");
    node.run("txn describe nobody").exits(4, "no such transactional id");
    let open = node.run("txn list --topic t --json").json();
    assert_eq!(facts(&open["open"][0]), json!(["later", 2, true]));
}

#[test]
fn transactions_are_listed_to_a_user_who_may_describe_only_their_ids() {
    let directory = tempfile::TempDir::new().unwrap();
    let at = directory.path().display();
    let settings = format!(
        "listeners=SASL_PLAINTEXT://127.0.0.1:0
         authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
         super.users=User:root
         first.user.name=root
         first.user.password.file={at}/password"
    );
    std::fs::write(format!("{at}/password"), "pw").unwrap();
    std::fs::write(format!("{at}/node.properties"), settings).unwrap();
    let node = Node::with(&format!("--config {at}/node.properties"));
    let run =
        |user, line: &str| node.run(&format!("{line} --user {user} --password-file {at}/password"));
    run("root", &format!("user set ann --new-password-file {at}/password")).ok();
    run("root", "acl allow ann describe --transactional-id hers").ok();
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let client = Client::builder(&node.address).sasl(Sasl::scram_sha512("root", "pw"));
        let client = client.connect().await.unwrap();
        for id in ["hers", "another"] {
            client.producer().build_transactional(id).await.unwrap();
        }
    });

    let listed = run("ann", "txn list --json").json();

    let [only] = &listed["transactions"].as_array().unwrap()[..] else { panic!("{listed}") };
    assert_eq!(only["id"], "hers");
}
