//! The README's quick start, typed into a shell.

use std::path::Path;
use std::process::{Command, Stdio};

use crate::harness::{Node, run};

const README: &str = include_str!("../../../README.md");

/// The test's node stands for `ottla serve`, since port 9092 may be somebody's.
#[test]
fn the_quick_start_prints_what_it_shows() {
    let session = README.split_once("```console\n").unwrap().1.split_once("```").unwrap().0;
    let node = Node::start();
    let binaries = Path::new(env!("CARGO_BIN_EXE_ottla")).parent().unwrap();
    let steps: Vec<_> =
        session.split("$ ").skip(1).map(|step| step.split_once('\n').unwrap()).collect();
    assert!(
        README.contains("\nottla serve ")
            && session.contains("ottla produce")
            && session.contains("ottla consume")
    );

    for (typed, shown) in steps {
        let mut shell = Command::new("/bin/sh");
        shell
            .args(["-c", &format!("exec 2>&1; {typed}")])
            .stdin(Stdio::null())
            .stdout(Stdio::piped());
        shell
            .env_clear()
            .env("PATH", binaries)
            .env("OTTLA_BOOTSTRAP", &node.address)
            .current_dir(node.directory());
        assert_eq!(run(&mut shell, b"").ok(), shown, "{typed}");
    }
}
