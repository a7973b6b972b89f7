//! What holds for every command: flags, help, and an unreachable cluster.

use std::net::TcpListener;
use std::process::Command;

use nix::sys::signal::Signal;

use crate::harness::{Node, Running, dead_address, ottla, run};

#[test]
fn a_mistake_in_the_flags_is_exit_2_and_prints_no_data() {
    let node = Node::start();
    for (line, saying) in [
        ("topic", "Usage"),
        ("topic list --boot x", "--boot"),
        ("topic list --timeout 10", "30s"),
        ("topic list --timeout 0s", "1 ms"),
        ("topic list --timeout 500000000000y", "24 days"),
        ("topic list -X client.idd=x", "did you mean client.id?"),
        ("topic list -X linger.ms", "KEY=VALUE"),
        ("topic list -b host:port", "host:port"),
        ("topic alter t", "--set"),
        ("topic trim t --before yesterday", "15m-ago"),
        ("group reset g --topic t --to 2026-01-31T09:00:00", "zone"),
        ("serve --listen 127.0.0.1:0 --timeout 1s", "reaching a cluster"),
        ("serve --listen 127.0.0.1:0 --json", "--log-format"),
        ("log verify . -X a=b", "reaching a cluster"),
        ("produce t -f %s", "-f"),
        ("produce t -X lingr.ms=1", "did you mean linger.ms?"),
        ("produce t --tombstone", "key"),
        ("produce t -k a --key-separator :", "cannot be used with"),
        ("produce t --input raw --key-separator :", "--input lines"),
        ("produce t --keep-partition", "--input envelope"),
        ("consume t -g g -p 0", "cannot be used with"),
        ("consume t --json --output raw", "--json"),
        ("consume t --follow --to end", "cannot be used with"),
    ] {
        assert_eq!(node.run(line).exits(2, saying).text(), "", "{line}");
    }
}

#[test]
fn the_flag_overrides_the_variable_and_may_stand_anywhere() {
    let (node, (_held, dead)) = (Node::start(), dead_address());
    for line in ["-b @ topic list", "topic -b @ list", "topic list --bootstrap @"] {
        run(ottla(&line.replace('@', &node.address)).env("OTTLA_BOOTSTRAP", &dead), b"").ok();
    }
}

#[test]
fn a_dead_or_silent_address_is_exit_3_and_is_named() {
    let ((_held, dead), listener) = (dead_address(), TcpListener::bind("127.0.0.1:0").unwrap());
    let silent = listener.local_addr().unwrap().to_string();
    for line in
        ["topic list", "group list", "cluster describe", "cluster health", "produce t", "consume t"]
    {
        for address in [&dead, &silent] {
            run(&mut ottla(&format!("{line} -b {address} --timeout 200ms")), b"a\n")
                .exits(3, address);
        }
    }
}

#[test]
fn ctrl_c_ends_a_wait_with_130() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    for line in ["topic list", "produce t", "consume t"] {
        let waiting = Running::start(&mut ottla(&format!(
            "{line} -b {} --timeout 1h",
            listener.local_addr().unwrap()
        )));
        let _connection = listener.accept().unwrap();
        waiting.signal(Signal::SIGINT);
        waiting.end().exits(130, "");
    }
}

#[test]
fn bash_completes_a_flag_and_other_shells_get_a_script() {
    let script = run(&mut ottla("completions bash"), b"").ok()
        + "COMP_WORDS=(ottla topic create --if); COMP_CWORD=3; _ottla ottla --if create; echo $COMPREPLY";
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, script).unwrap();
    assert_eq!(Command::new("bash").arg(file.path()).output().unwrap().stdout, b"--if-missing\n");
    for shell in ["zsh", "fish"] {
        assert!(run(&mut ottla(&format!("completions {shell}")), b"").ok().contains("if-missing"));
    }
}
