use super::{assert_refused, builder, config};
use crate::config::listeners::HostPort;
use crate::config::{ConfigBuilder, Listener};

const PUBLIC: &str = "listeners=PLAINTEXT://:9092 advertised.listeners=PLAINTEXT://old:9092";

/// Each listener as `NAME BIND ADVERTISED`.
fn listeners(builder: ConfigBuilder) -> Vec<String> {
    let show = |Listener { name, bind, advertised }: &Listener| {
        format!("{name} {bind} {}", advertised.as_ref().map_or("-".into(), HostPort::to_string))
    };
    builder.build().unwrap().listeners.iter().map(show).collect()
}

#[test]
fn default_listener_is_on_loopback() {
    assert_eq!(listeners(builder("")), ["PLAINTEXT 127.0.0.1:9092 -"]);
}

#[test]
fn listen_flag_drops_the_advertised_address_of_the_file() {
    assert_eq!(listeners(builder(PUBLIC).listen("localhost:0")), ["PLAINTEXT localhost:0 -"]);
    assert_eq!(listeners(builder(PUBLIC).advertise("new:1")), ["PLAINTEXT :9092 new:1"]);
    assert_eq!(listeners(builder(PUBLIC).advertise("new:1").listen(":2")), ["PLAINTEXT :2 new:1"]);
    assert_refused(builder(PUBLIC).listen("0.0.0.0:1").build(), "--listen=\"0.0.0.0:1\"");
}

#[test]
fn flags_apply_to_the_first_listener_for_clients() {
    let settings = "listeners=C://:1,in://a:2,OUT://b:3 controller.listener.names=c \
                    advertised.listeners=OUT://c:4 \
                    listener.security.protocol.map=IN:PLAINTEXT,out:plaintext,C:SSL";
    assert_eq!(listeners(builder(settings).listen("z:9")), ["IN z:9 -", "OUT b:3 c:4"]);
}

#[test]
fn ipv6_address_is_stored_without_brackets() {
    let bind = &config("listeners=PLAINTEXT://[::1]:0").listeners[0].bind;
    assert_eq!((&*bind.host, bind.to_string().as_str()), ("::1", "[::1]:0"));
}

#[test]
fn address_that_no_client_could_use_is_refused() {
    for host in ["", "0.0.0.0", "[::]"] {
        assert_refused(builder(&format!("listeners=PLAINTEXT://{host}:1")).build(), "--advertise");
        assert_refused(builder("").advertise(&format!("{host}:1")).build(), "no client can");
    }
    assert_refused(builder("").advertise("host:0").build(), "no client can");
}

#[test]
fn malformed_listeners_are_refused() {
    for address in ["9092", "host:", "host:65536", "::1:9092", "[x]:1", "a b:1", "PLAINTEXT://a:1"]
    {
        assert_refused(builder("").listen(address).build(), "--listen=");
    }
    let many: Vec<_> = (0..33).map(|n| format!("L{n}://a:{n}")).collect();
    for (settings, expected) in [
        ("listeners=localhost:9092", "NAME://HOST:PORT"),
        ("listeners=", "add a listener"),
        ("listeners=C://a:1 controller.listener.names=C", "add a listener"),
        ("listeners=PLAINTEXT://a:1,plaintext://a:2", "only once"),
        ("listeners=INSIDE://a:1", "INSIDE has no protocol"),
        ("listeners=PLAINTEXT://a:1 advertised.listeners=OTHER://a:1", "OTHER is not among"),
        ("listener.security.protocol.map=A:TLS", "NAME:PROTOCOL"),
        ("listener.security.protocol.map=PLAINTEXT:SSL,PLAINTEXT:PLAINTEXT", "only once"),
        (&format!("listeners={}", many.join(",")), "at most 32"),
    ] {
        assert_refused(builder(settings).build(), expected);
    }
}

#[test]
fn secure_listener_is_never_served_in_the_clear() {
    for settings in [
        "listeners=SSL://a:1",
        "listeners=PLAINTEXT://a:1,sasl_ssl://a:2",
        "listeners=OUT://a:1 listener.security.protocol.map=OUT:SASL_SSL",
        "listener.security.protocol.map=PLAINTEXT:SSL",
    ] {
        assert_refused(builder(settings).build(), "uses TLS");
        assert_refused(builder(settings).listen("a:1").build(), "uses TLS");
    }
}

#[test]
fn member_of_a_cluster_does_not_start_alone() {
    let node = "listeners=PLAINTEXT://a:1,C://a:2 controller.listener.names=C";
    config(&format!("{node} controller.quorum.voters=1@a:2"));
    config(&format!("{node} controller.quorum.bootstrap.servers=a:2"));
    for setting in [
        "controller.quorum.bootstrap.servers=a:2,b:2",
        "controller.quorum.bootstrap.servers=a:3",
        "process.roles=broker",
    ] {
        assert_refused(builder(&format!("{node} {setting}")).build(), "single node");
    }
}

#[test]
fn advertising_a_node_left_on_loopback_warns() {
    let config = config("advertised.listeners=PLAINTEXT://far:9092");
    assert!(config.warnings()[0].contains("listens on 127.0.0.1:9092 alone"));
}
