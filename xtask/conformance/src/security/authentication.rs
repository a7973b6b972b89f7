//! SASL and mutual TLS, with right and wrong credentials.

use anyhow::Result;
use kafka_protocol::messages::ApiVersionsRequest;
use ottla_harness::certificates;
use ottla_harness::wire::{Connection, request};

use super::{Listener, acl, add, address, codes, handshake, plain};
use crate::drivers::{Driver, Library};
use crate::external::tools::{CONFIGS, Shell};
use crate::run::Run;

fn is_served(connection: &mut Connection) -> &'static str {
    if connection.call(12, &request::metadata(&[])).is_ok() { "served" } else { "closed" }
}

pub(crate) fn sasl_exchange(run: &mut Run) -> Result<()> {
    let login = address(run, Listener::SaslPlaintext)?;
    let mut stranger = Connection::open(login)?;
    run.see("ApiVersions first", codes(&stranger.call(0, &ApiVersionsRequest::default())?), "ok");
    run.see("Metadata first", is_served(&mut stranger), "closed");

    let mut connection = Connection::open(login)?;
    let offer = connection.call(1, &handshake("GSSAPI"))?;
    let seen = format!("{} {:?} {}", codes(&offer), offer.mechanisms, is_served(&mut connection));
    run.see("another mechanism", seen, "UNSUPPORTED_SASL_MECHANISM \"PLAIN\" closed");

    for version in 0..=2 {
        for (password, expected) in
            [("pw", "ok served"), ("guess", "SASL_AUTHENTICATION_FAILED closed")]
        {
            let mut connection = Connection::open(login)?;
            connection.call(1, &handshake("PLAIN"))?;
            let outcome = codes(&connection.call(version, &plain("ann", password))?);
            run.see(
                &format!("{password} (v{version})"),
                format!("{outcome} {}", is_served(&mut connection)),
                expected,
            );
        }
    }
    for (message, expected) in
        [(b"\0\0\0\x07\0ann\0pw", "Some(0) served"), (b"\0\0\0\x07\0ann\0no", "None closed")]
    {
        let mut connection = Connection::open(login)?;
        connection.call(0, &handshake("PLAIN"))?;
        connection.write(message)?;
        let answer = connection.read()?.map(|it| it.len());
        run.see("a bare message", format!("{answer:?} {}", is_served(&mut connection)), expected);
    }
    run.see(
        "a handshake without SASL",
        codes(&run.call(1, &handshake("PLAIN"))?),
        "ILLEGAL_SASL_STATE",
    );
    run.see(
        "a password without SASL",
        codes(&run.call(2, &plain("ann", "pw"))?),
        "ILLEGAL_SASL_STATE",
    );
    Ok(())
}

pub(crate) fn every_client_by_every_mechanism(run: &mut Run) -> Result<()> {
    see_authentication(
        run,
        &[Library::Java, Library::Librdkafka, Library::Rust],
        &["app", "forged"],
    )
}

pub(crate) fn further_libraries(run: &mut Run) -> Result<()> {
    see_authentication(
        run,
        &[Library::Sarama, Library::KafkaGo, Library::KafkaJs, Library::Aiokafka],
        &[],
    )
}

/// Creates the user `app`, whose password is `right`.
pub(crate) fn add_user(run: &mut Run) -> Result<()> {
    let shell = Shell::start(run)?;
    [256, 512].into_iter().try_for_each(|hash| {
        let set = format!(
            "--alter --entity-type users --entity-name app --add-config SCRAM-SHA-{hash}=[password=right]"
        );
        shell.see(run, CONFIGS, &set, "exit=0")
    })
}

/// Tries each mechanism with the right and a wrong password, and each of `identities`.
fn see_authentication(run: &mut Run, libraries: &[Library], identities: &[&str]) -> Result<()> {
    let (topic, tls) = (run.topic("t", 1, &[])?, certificates()?);
    add_user(run)?;
    add(
        run,
        Vec::from(
            ["app", r"CN=app,O=Shop\,Inc"].map(|it| acl(it, "allow write topic", &topic.name)),
        ),
    )?;

    let [secure, mutual] = [address(run, Listener::SaslSsl)?, address(run, Listener::MutualTls)?];
    let mut attempts = Vec::new();
    for mechanism in ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] {
        for (password, expected) in [("right", "written"), ("wrong", "refused")] {
            let settings = format!(
                "security.protocol=SASL_SSL sasl.mechanism={mechanism} sasl.username=app sasl.password={password}"
            );
            attempts.push((format!("{mechanism}, {password}"), secure, settings, expected));
        }
    }
    for &name in identities {
        let expected = if name == "app" { "written" } else { "refused" };
        let file = Driver::path(&tls.join(format!("{name}.pem")))?;
        let settings = format!(
            "security.protocol=SSL ssl.certificate.location={file} ssl.key.location={file}"
        );
        attempts.push((format!("certificate {name}"), mutual, settings, expected));
    }
    let ca = Driver::path(&tls.join("ca.pem"))?;
    for &library in libraries {
        let driver = Driver::start(run, library)?;
        for (label, address, settings, expected) in &attempts {
            let seen = driver
                .call(format!("login {} {address} ssl.ca.location={ca} {settings}", topic.name))?;
            run.see(&format!("{library}, {label}"), seen.concat(), expected);
        }
    }
    let each = attempts.iter().filter(|(.., expected)| *expected == "written").count();
    run.see_ends("what got in", &topic, &[(each * libraries.len()).try_into()?])
}
