use super::{assert_refused, builder, config};
use crate::config::ConfigBuilder;

const THREE: &str = "1@a:1,2@b:2,3@c:3";

/// As `BIND ADVERTISED`.
fn addresses(builder: ConfigBuilder) -> String {
    let peering = builder.build().unwrap().peering.unwrap();
    format!("{} {}", peering.bind, peering.advertised)
}

#[test]
fn voter_listens_at_its_own_entry_unless_told_otherwise() {
    let voter = || builder("").peers(THREE).node_id(2);
    assert_eq!(addresses(voter()), "b:2 b:2");
    assert_eq!(addresses(voter().cluster_listen(":9")), ":9 b:2");
    let kafka = "listeners=PLAINTEXT://a:9,C://:1 controller.listener.names=C";
    assert_eq!(addresses(builder(kafka).set("controller.quorum.voters", THREE)), ":1 a:1");
}

#[test]
fn node_beyond_the_voters_needs_an_address() {
    let learner = || builder("process.roles=broker").peers(THREE).node_id(4);
    assert_refused(learner().build(), "--cluster-listen");
    assert_refused(learner().cluster_listen(":4").build(), "--cluster-advertise");
    assert_eq!(addresses(learner().cluster_listen("d:4")), "d:4 d:4");
    assert_eq!(addresses(learner().cluster_listen(":4").cluster_advertise("d:5")), ":4 d:5");
    assert_refused(learner().set("process.roles", "broker,controller").build(), "use broker");
    assert_refused(builder("").cluster_listen("d:4").build(), "no --peers");
}

#[test]
fn cluster_replicates_by_default_as_far_as_it_has_voters() {
    let defaults = |builder: ConfigBuilder| {
        let config = builder.build().unwrap();
        (config.default_replication_factor, config.default_min_isr)
    };
    assert_eq!(defaults(builder("").peers("1@a:1")), (1, 1));
    assert_eq!(defaults(builder("").peers("1@a:1,2@a:2")), (2, 2));
    assert_eq!(defaults(builder("").peers(&format!("{THREE},4@d:4,5@e:5"))), (3, 2));
    let chosen = "default.replication.factor=4 min.insync.replicas=1";
    assert_eq!(defaults(builder(chosen).peers(THREE)), (4, 1));
}

#[test]
fn malformed_voters_are_refused() {
    let many: Vec<_> = (1..=10).map(|n| format!("{n}@a:{n}")).collect();
    for (voters, expected) in [
        ("a:1", "ID@HOST:PORT"),
        ("-1@a:1", "ID@HOST:PORT"),
        ("1@a", "HOST:PORT"),
        ("1@0.0.0.0:1", "no node can"),
        ("1@a:0", "no node can"),
        ("1@a:1,1@b:1", "only once"),
        ("1@a:1,2@a:1", "only one node"),
        (&many.join(","), "at most 9"),
    ] {
        assert_refused(builder("").peers(voters).build(), expected);
    }
}

#[test]
fn secure_listener_for_peers_is_never_served_in_the_clear() {
    let settings = "listeners=PLAINTEXT://a:9,C://a:1 controller.listener.names=C \
                    listener.security.protocol.map=C:SSL";
    config(settings);
    assert_refused(builder(settings).peers(THREE).build(), "C uses TLS");
}

#[test]
fn timeouts_must_outlast_what_they_wait_for() {
    assert_refused(builder("broker.heartbeat.interval.ms=2000").build(), "at least twice");
    assert_refused(builder("replica.lag.time.max.ms=500").build(), "use more than");
}
