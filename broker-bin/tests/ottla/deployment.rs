//! Settings as images, units and older Kafkas supply them. None leaves a node alone or open by
//! mistake.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Command, Stdio};

use nix::sys::signal::Signal;
use tempfile::TempDir;

use crate::harness::{self, Ended};
use crate::serve::{ANY_PORT, Serving, ottla};

const LOCKED: &str = "listeners=SASL_PLAINTEXT://127.0.0.1:0";
const OPEN: &str = "listeners=PLAINTEXT://127.0.0.1:0";

fn shipped(name: &str) -> String {
    fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(name)).unwrap()
}

/// Both `file` and `variables` are `key=value`, with ` & ` between two.
fn serve(directory: &Path, file: &str, variables: &str) -> Command {
    fs::write(directory.join("node.properties"), file.replace(" & ", "\n")).unwrap();
    let mut command = ottla(directory, &["--config", "node.properties"]);
    command.envs(variables.split_terminator(" & ").map(|pair| pair.split_once('=').unwrap()));
    command
}

/// The Dockerfile's variables, with `volume` for its volume and on any port of loopback.
fn image_variables() -> String {
    let dockerfile = shipped("Dockerfile").replace("\\\n", " ");
    let line = dockerfile.lines().find_map(|line| line.strip_prefix("ENV ")).unwrap();
    let line = line.replace("/var/lib/ottla", "volume").replace("0.0.0.0:9092", "127.0.0.1:0");
    Vec::from_iter(line.split_whitespace()).join(" & ")
}

#[track_caller]
fn assert_refused(file: &str, variables: &str, saying: &str) -> Ended {
    let directory = TempDir::new().unwrap();
    harness::run(&mut serve(directory.path(), file, variables), b"").exits(2, saying)
}

fn run(node: &Serving, line: &str) -> Ended {
    harness::run(&mut harness::ottla(&format!("{line} -b {}", node.address)), b"")
}

#[test]
fn in_the_image_a_files_listeners_and_directory_hold() {
    let directory = TempDir::new().unwrap();
    let file = format!("{LOCKED} & log.dirs=own");
    let node = Serving::spawn(&mut serve(directory.path(), &file, &image_variables()));
    assert!(directory.path().join("own").is_dir() && !directory.path().join("volume").exists());
    assert_ne!(run(&node, "topic list --timeout 1s").code, Some(0));
    assert!(node.end_with(Signal::SIGTERM).1.contains("without authenticating"));
}

#[test]
fn a_file_cannot_leave_the_data_in_the_images_volume_behind() {
    let directory = TempDir::new().unwrap();
    Serving::spawn(&mut serve(directory.path(), "", &image_variables()));
    assert!(directory.path().join("volume").is_dir());
    let mut elsewhere = serve(directory.path(), "log.dirs=own", &image_variables());
    harness::run(&mut elsewhere, b"").exits(2, "there is in volume");
    let variables = format!("{} & KAFKA_LOG_DIR=own", image_variables());
    harness::run(&mut serve(directory.path(), "", &variables), b"").exits(2, "there is in volume");
}

#[test]
fn no_variable_takes_away_a_files_protection() {
    let acls = "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer";
    for (more, variable) in [
        ("", "KAFKA_LISTENERS=PLAINTEXT://127.0.0.1:0"),
        ("", "KAFKA_LISTENER_SECURITY_PROTOCOL_MAP=SASL_PLAINTEXT:PLAINTEXT"),
        (acls, "KAFKA_AUTHORIZER_CLASS_NAME="),
        ("ssl.client.auth=required", "KAFKA_CFG_SSL_CLIENT_AUTH=none"),
        ("ssl.client.auth=required", "KAFKA_LISTENER_NAME_SSL_SSL_CLIENT_AUTH=none"),
        (acls, "KAFKA_ALLOW_EVERYONE_IF_NO_ACL_FOUND=true"),
        ("allow.everyone.if.no.acl.found=false", "KAFKA_ALLOW_EVERYONE_IF_NO_ACL_FOUND=true"),
    ] {
        assert_refused(&format!("{LOCKED} & {more}"), variable, "unset the variable");
    }
}

#[test]
fn a_file_from_the_time_of_zookeeper_is_told_how_to_join_nodes() {
    let file = format!("{OPEN} & broker.id=3 & zookeeper.connect=zk1:2181,zk2:2181/kafka");
    let refusal = assert_refused(&file, "", "no ZooKeeper");
    assert!(refusal.stderr.contains("--peers"));
}

#[test]
fn settings_that_describe_a_cluster_never_yield_a_lone_node() {
    let node = format!("{OPEN},C://127.0.0.1:9093 & controller.listener.names=C");
    for (setting, variables) in [
        ("controller.quorum.bootstrap.servers=first.example:9093", ""),
        ("controller.quorum.voters=", ""),
        ("min.insync.replicas=2", ""),
        ("transaction.state.log.min.isr=2", ""),
        ("process.roles=broker", ""),
        ("", "KAFKA_ZOOKEEPER_CONNECT=zk:2181"),
        ("", "KAFKA_INITIAL_CONTROLLERS=1@a:9093:x,2@b:9093:y"),
    ] {
        assert_refused(&format!("{node} & {setting}"), variables, "join the nodes with --peers");
    }
}

#[test]
fn a_misspelt_key_for_the_voters_or_for_security_stops_start_up() {
    for (typed, meant) in [
        ("controller.quorum.voter=1@a:1", "controller.quorum.voters"),
        ("KAFKA_CONTROLLER_QUORUM_VOTERS=1@a:1", "controller.quorum.voters"),
        ("authoriser.class.name=x", "authorizer.class.name"),
        ("ssl.client-auth=required", "ssl.client.auth"),
    ] {
        assert_refused(&format!("{OPEN} & {typed}"), "", meant);
    }
}

#[test]
fn the_authorizers_of_older_kafkas_turn_acls_on() {
    for class in ["authorizer.AclAuthorizer", "auth.SimpleAclAuthorizer"] {
        let directory = TempDir::new().unwrap();
        let variable = format!("KAFKA_AUTHORIZER_CLASS_NAME=kafka.security.{class}");
        let node = Serving::spawn(&mut serve(directory.path(), OPEN, &variable));
        run(&node, "topic create t").exits(1, "no ACL");
    }
    let refusal = assert_refused("authorizer.class.name=my.Own", "", "StandardAuthorizer");
    assert!(!refusal.stderr.contains("remove"));
}

#[test]
fn a_cluster_whose_clients_authenticate_is_not_open_to_other_nodes_by_default() {
    // Nothing is bound before the settings are checked.
    let file = format!("{LOCKED} & controller.quorum.voters=1@node1.invalid:9093");
    assert_refused(&file, "", "add CONTROLLER:SSL");
}

#[test]
fn what_only_kafkas_images_or_older_kafkas_read_is_named_with_its_replacement() {
    let plain = format!("{LOCKED} & sasl.enabled.mechanisms=PLAIN");
    let template = r#"sasl.jaas.config=PlainLoginModule required user_ann="${env:ANN}";"#;
    for (file, variables, saying) in [
        (
            &*plain,
            "KAFKA_OPTS=-Dx=y -Djava.security.auth.login.config=a.conf",
            "JAAS files are not",
        ),
        (&format!("{plain} & {template}"), "", "placeholder"),
        ("listeners=SSL://127.0.0.1:0", "KAFKA_SSL_KEYSTORE_FILENAME=a.jks", "KEYSTORE_FILENAME"),
        (OPEN, "KAFKA_ADVERTISED_HOST_NAME=far", "set advertised.listeners"),
        (OPEN, "KAFKA_TLS_CLIENT_AUTH=required", "set ssl.client.auth"),
        ("port=1234", "", "set listeners"),
    ] {
        assert_refused(file, variables, saying);
    }
}

#[test]
fn listeners_follow_from_the_advertised_ones() {
    let directory = TempDir::new().unwrap();
    let variables = "KAFKA_ADVERTISED_LISTENERS=APPS://localhost:1234 & \
        KAFKA_LISTENER_SECURITY_PROTOCOL_MAP=APPS:PLAINTEXT";
    let node = Serving::spawn(serve(directory.path(), "", variables).args(ANY_PORT));
    run(&node, "topic list").ok();
}

#[test]
fn systemd_never_gives_up_on_the_unit() {
    let unit = shipped("deploy/ottla.service");
    // In any other section the key is ignored.
    let (unit_section, service) = unit.split_once("[Service]").unwrap();
    assert!(unit_section.lines().any(|line| line == "StartLimitIntervalSec=0"));
    assert!(service.lines().any(|line| line == "Restart=on-failure"));
}

#[test]
fn no_other_user_of_the_machine_can_read_the_credentials_on_disk() {
    let directory = TempDir::new().unwrap();
    let metadata = directory.path().join("data/__cluster_metadata");
    let mode = |path: &Path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    let start = || {
        let mut shell = Command::new("sh");
        shell.args(["-c", r#"umask 022 && exec "$0" serve --listen 127.0.0.1:0"#]);
        shell.arg(env!("CARGO_BIN_EXE_ottla")).current_dir(&directory).stderr(Stdio::piped());
        Serving::spawn(shell.env_clear()).end_with(Signal::SIGTERM);
    };
    start();
    let modes = Vec::from_iter(metadata.read_dir().unwrap().map(|it| mode(&it.unwrap().path())));
    assert!(!modes.is_empty() && modes.iter().all(|&mode| mode == 0o600), "{modes:?}");

    // As release 0.1.0 left it.
    fs::set_permissions(&metadata, fs::Permissions::from_mode(0o755)).unwrap();
    start();
    assert_eq!(mode(&metadata), 0o700);
}

#[test]
fn the_manuals_recipe_makes_every_secret_private() {
    let manual = shipped("docs/security.md");
    let blocks = manual.split("```sh\n").skip(1).map(|rest| rest.split_once("```").unwrap().0);
    let mut secrets = 0;
    // Each in a shell of its own, as a reader may run them.
    for block in blocks.filter(|block| block.contains("openssl")) {
        let directory = TempDir::new().unwrap();
        let lines = block.lines().filter(|line| !line.starts_with("ottla "));
        let script = format!("umask 022\n{}", Vec::from_iter(lines).join("\n"));
        let made =
            Command::new("sh").args(["-ec", &script]).current_dir(&directory).output().unwrap();
        assert!(made.status.success(), "{made:?}");
        for path in directory.path().read_dir().unwrap().map(|entry| entry.unwrap().path()) {
            let is_key = fs::read_to_string(&path).unwrap().contains("PRIVATE KEY");
            if is_key || path.extension().is_some_and(|it| it == "password") {
                assert_eq!(
                    fs::metadata(&path).unwrap().permissions().mode() & 0o777,
                    0o600,
                    "{path:?}"
                );
                secrets += 1;
            }
        }
    }
    assert!(secrets >= 9, "{secrets}");
}
