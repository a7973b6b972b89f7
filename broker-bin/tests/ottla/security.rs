//! `ottla user`, `acl` and `quota`, and the flags for TLS and SASL.

use std::fs;

use serde_json::json;
use tempfile::TempDir;

use crate::harness::{Node, ottla, run};

/// A locked node, and what gives the flags with which a user reaches it.
fn locked() -> (Node, impl Fn(&str) -> String) {
    let (directory, made) = (
        TempDir::new().unwrap(),
        rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap(),
    );
    let at = directory.path().display().to_string();
    let settings = format!(
        "listeners=SASL_SSL://127.0.0.1:0
         ssl.keystore.location={at}/node.pem
         authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
         super.users=User:root
         first.user.name=root
         first.user.password.file={at}/root"
    );
    let key = made.signing_key.serialize_pem() + &made.cert.pem();
    for (name, text) in [
        ("node.pem", &*key),
        ("root", "pw\r\n"),
        ("ann", "secret\n"),
        ("node.properties", &settings),
    ] {
        fs::write(directory.path().join(name), text).unwrap();
    }
    let flags = move |user: &str| {
        format!(
            "--tls-ca {0}/node.pem --user {user} --password-file {0}/{user}",
            directory.path().display()
        )
    };
    (Node::with(&format!("--config {at}/node.properties")), flags)
}

#[test]
fn a_user_gets_what_the_acls_allow_and_nothing_else() {
    let (node, flags) = locked();
    let (root, ann) =
        (|line| format!("{line} {}", flags("root")), |line| format!("{line} {}", flags("ann")));
    node.run(&ann("topic list")).exits(3, "cannot authenticate");
    node.feed(&root("user set ann --new-password-file /dev/stdin"), "secret").ok();
    assert_eq!(node.run(&root("user list --json")).json()["users"][0]["name"], "ann");
    node.run(&ann("user list")).exits(1, "no ACL");

    node.run(&root("acl allow ann read,write,create --topic app. --prefix")).ok();
    node.run(&root("acl deny * write --topic app.closed")).ok();
    node.feed(&ann("produce app.open"), "a\n").ok();
    assert_eq!(node.run(&ann("consume app.open")).ok(), "a\n");
    node.feed(&ann("produce app.closed"), "a\n").exits(1, "no ACL");
    node.run(&ann("consume app.open -g readers")).exits(1, "on the group");

    node.run(&root("acl delete ann --operations read")).exits(2, "add --yes");
    node.run(&root("acl delete ann --operations read,create --yes")).ok();
    node.run(&ann("consume app.open")).exits(1, "on the topic");
    let left = json!([{
        "resource": "topic", "name": "app.", "pattern": "prefixed", "principal": "User:ann",
        "host": "*", "operation": "write", "permission": "allow",
    }]);
    assert_eq!(node.run(&root("acl list User:ann --json")).json()["acls"], left);
    node.run(&root("acl delete bob --yes")).exits(4, "no ACL matches");
    node.run(&root("user delete root --yes")).exits(2, "last super user");
    assert_eq!(node.run(&root("user list")).ok().matches("SCRAM-SHA-256").count(), 2);
    node.run(&root("user delete ann --yes")).ok();
    node.run(&root("user delete ann --yes")).exits(4, "no user");
}

#[test]
fn quotas_are_set_listed_and_deleted() {
    let node = Node::start();
    node.run("quota set --each-user --for-client app --produce 1000").ok();
    let expected = json!([{
        "user": null, "each_user": true, "client_id": "app", "each_client": false,
        "quota": "producer_byte_rate", "bytes_per_second": 1000,
    }]);
    assert_eq!(node.run("quota list --json").json()["quotas"], expected);
    node.run("quota delete --for-client app").exits(4, "no such quota");
    node.run("quota delete --each-user --for-client app").ok();
    node.run("acl list").exits(1, "authorizer.class.name");
}

#[test]
fn a_quota_takes_a_size_with_a_unit() {
    let node = Node::start();
    node.run("quota set --each-user --produce 2MB --consume 2MiB").ok();
    let quotas = node.run("quota list --json").json()["quotas"].take();
    assert_eq!([0, 1].map(|at| &quotas[at]["bytes_per_second"]), [2_000_000, 2_097_152]);
    node.run("quota set --each-user --produce 0").exits(2, "at least 1 byte");
}

#[test]
fn a_secret_on_the_command_line_is_refused_and_not_repeated() {
    for line in ["topic list -X sasl.password=hunter2", "serve --set ssl.key.password=hunter2"] {
        assert!(!run(&mut ottla(line), b"").exits(2, "is a secret").stderr.contains("hunter2"));
    }
}
