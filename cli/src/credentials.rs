//! The flags for TLS and SASL. None takes a secret, since other users can read a command line.

use std::path::{Path, PathBuf};

use ottla_client::{ClientBuilder, Sasl, Tls};
use ottla_sasl::{Secret, is_secret_setting, read_password};

use crate::failure::Failure;

#[derive(Debug, Default, PartialEq, clap::Args)]
pub(crate) struct Credentials {
    /// Encrypt, and trust this system's CAs
    #[arg(long, global = true)]
    tls: bool,

    /// Encrypt, and trust only the CAs in this PEM file, or in this directory's files
    #[arg(long, global = true, value_name = "PATH")]
    tls_ca: Option<PathBuf>,

    /// Encrypt, and present the client certificate in this PEM file
    #[arg(long, global = true, value_name = "FILE")]
    tls_cert: Option<PathBuf>,

    /// That certificate's private key [default: the one in --tls-cert]
    #[arg(long, global = true, value_name = "FILE")]
    tls_key: Option<PathBuf>,

    /// A file with that key's password
    #[arg(long, global = true, value_name = "FILE")]
    tls_key_password_file: Option<PathBuf>,

    /// Authenticate as this user
    #[arg(long, global = true, value_name = "NAME")]
    user: Option<String>,

    /// A file with that user's password
    #[arg(long, global = true, value_name = "FILE")]
    password_file: Option<PathBuf>,

    /// The SASL mechanism [default: scram-sha-512]
    #[arg(long, global = true, value_name = "MECHANISM", ignore_case = true)]
    sasl: Option<Mechanism>,
}

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
enum Mechanism {
    Plain,
    #[value(name = "scram-sha-256")]
    ScramSha256,
    #[value(name = "scram-sha-512")]
    ScramSha512,
}

impl Credentials {
    pub(crate) fn apply(&self, mut builder: ClientBuilder) -> Result<ClientBuilder, Failure> {
        if let Some(tls) = self.tls()? {
            builder = builder.tls(tls);
        }
        let (user, file) = match (&self.user, &self.password_file, self.sasl) {
            (None, None, None) => return Ok(builder),
            (Some(user), Some(file), _) => (user, file),
            _ => {
                return Err(Failure::bad_input(
                    "authentication takes both --user and --password-file",
                ));
            }
        };
        let password = password_in(file)?;
        Ok(builder.sasl(match self.sasl.unwrap_or(Mechanism::ScramSha512) {
            Mechanism::Plain => Sasl::plain(user, password.expose()),
            Mechanism::ScramSha256 => Sasl::scram_sha256(user, password.expose()),
            Mechanism::ScramSha512 => Sasl::scram_sha512(user, password.expose()),
        }))
    }

    fn tls(&self) -> Result<Option<Tls>, Failure> {
        let mut tls = self.tls_ca.as_ref().map_or_else(Tls::system_roots, Tls::ca_file);
        match &self.tls_cert {
            Some(chain) => tls = tls.identity_files(chain, self.tls_key.as_ref().unwrap_or(chain)),
            None if self.tls_key.is_some() || self.tls_key_password_file.is_some() => {
                return Err(Failure::bad_input("a key is of no use without --tls-cert"));
            }
            None => {}
        }
        if let Some(file) = &self.tls_key_password_file {
            tls = tls.key_password(password_in(file)?.expose());
        }
        Ok((self.tls || self.tls_ca.is_some() || self.tls_cert.is_some()).then_some(tls))
    }
}

pub(crate) fn password_in(file: &Path) -> Result<Secret, Failure> {
    read_password(file).map_err(|why| Failure::bad_input(format!("{file:?}: {why}")))
}

/// Refuses a setting that must not be on a command line. `instead` says where it belongs.
pub fn refuse_secret(key: &str, instead: &str) -> Result<(), Failure> {
    if is_secret_setting(key.trim()) {
        let message = format!("{key:?} is a secret, and other users can read a command line");
        return Err(Failure::bad_input(message).advise(instead));
    }
    Ok(())
}
