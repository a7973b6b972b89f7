//! Settings files, and what a stranger sends before it has logged in.

use std::fs;

use base64::prelude::{BASE64_STANDARD, Engine};
use ottla_broker::Config;
use ottla_network::tls::{Identity, Pem};
use ottla_sasl::scram::ScramServer;
use ottla_sasl::{Credential, Hash, plain};
use tempfile::NamedTempFile;

pub(crate) fn settings_seeds() -> Vec<Vec<u8>> {
    let made = rcgen::generate_simple_self_signed([]).expect("a certificate");
    let key = (made.signing_key.serialize_pem() + &made.cert.pem()).replace('\n', " \\\n");
    let seeds = [
        "\u{feff}# a\r\nnode.id : 2\r\nlog.dirs=a,\\\n  b\\u00e9\nlog.retention.hours 5\nmemory.limit.bytes=9".to_owned(),
        "listeners=A://[::1]:1,C://:2\ncontroller.listener.names=C\ncontroller.quorum.voters=1@h:2\n\
         listener.security.protocol.map=A:SASL_PLAINTEXT,C:SASL_PLAINTEXT\nsuper.users=User:a;User:b\n\
         sasl.jaas.config=ScramLoginModule required username='a' password=\"b\" user_c=d;".to_owned(),
        format!("listeners=SSL://h:1\nssl.principal.mapping.rules=RULE:^CN=(.*)$/$1/L,DEFAULT\nssl.keystore.key={key}"),
    ];
    seeds.map(String::into_bytes).into()
}

/// An error or a warning must be one line of text, whatever the file holds.
pub(crate) fn settings(input: &[u8]) {
    // These would have names looked up, and files opened.
    if ["overrides", "location", "file"]
        .iter()
        .any(|key| String::from_utf8_lossy(input).contains(key))
    {
        return;
    }
    let file = NamedTempFile::new().expect("a file");
    fs::write(&file, input).expect("a file takes bytes");
    let said = match Config::builder().file(&file).and_then(|settings| settings.build()) {
        Ok(config) => config.warnings().concat(),
        Err(error) => error.to_string(),
    };
    assert!(!said.contains(char::is_control), "{said:?}");
}

pub(crate) fn login_seeds() -> Vec<Vec<u8>> {
    let certificate = rcgen::generate_simple_self_signed([]).expect("a certificate").cert;
    let scram = format!("n,a=a=2C,n=a=2C,r=x|c=bixhPWE9MkMs,r=x{},p=AAAA", "A".repeat(32));
    vec![b"a\0a\0p".into(), scram.into(), certificate.der().to_vec()]
}

/// As PLAIN, as SCRAM's two messages with a bar between them, and as a certificate.
pub(crate) fn login(input: &[u8]) {
    let _either_way = plain::read(input);
    let mut messages = input.splitn(2, |&byte| byte == b'|');
    if let Some(Ok(claim)) = messages.next().map(ScramServer::read) {
        let (challenge, _) =
            claim.challenge(Credential::decoy(Some(Hash::Sha256), "", b"", [].iter()), [0; 24]);
        assert!(
            challenge.verify(messages.next().unwrap_or_default()).is_err(),
            "a stranger got in"
        );
    }
    let text = format!(
        "-----BEGIN CERTIFICATE-----{}-----END CERTIFICATE-----",
        BASE64_STANDARD.encode(input)
    );
    let pem = Pem::parse(text.as_bytes()).expect("it is PEM");
    assert!(Identity::new(&pem, &pem, None).is_err(), "it has no key");
}
