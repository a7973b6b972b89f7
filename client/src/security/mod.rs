//! The options for TLS and SASL.

mod tls;

use ottla_sasl::{Hash, Jaas, Mechanism, Secret};

use self::tls::PemSource;
pub use self::tls::Tls;
use crate::{Error, Result, settings};

/// A SASL mechanism, and the user that the client authenticates as. `Debug` does not show the
/// password.
#[derive(Clone, Debug)]
#[must_use]
pub struct Sasl {
    pub(crate) mechanism: Mechanism,
    pub(crate) user: String,
    pub(crate) password: Secret,
}

/// The security settings of a builder. They may come in any order, so they are checked together.
#[derive(Clone, Debug, Default)]
pub(crate) struct SecurityOptions {
    protocol: Option<SecurityProtocol>,
    tls: Option<Tls>,
    mechanism: Option<Mechanism>,
    user: Option<String>,
    password: Option<Secret>,
}

/// A value of `security.protocol`.
#[derive(Clone, Copy, Debug)]
struct SecurityProtocol {
    uses_tls: bool,
    uses_sasl: bool,
}

impl Sasl {
    /// PLAIN, which sends the password as it is. Use it only under [`Tls`].
    pub fn plain(user: impl Into<String>, password: impl Into<String>) -> Self {
        Self::new(Mechanism::Plain, user, password)
    }

    /// SCRAM-SHA-256, which never sends the password, and has the broker prove itself too.
    pub fn scram_sha256(user: impl Into<String>, password: impl Into<String>) -> Self {
        Self::new(Mechanism::Scram(Hash::Sha256), user, password)
    }

    /// SCRAM-SHA-512, which works as [`scram_sha256`](Self::scram_sha256) does.
    pub fn scram_sha512(user: impl Into<String>, password: impl Into<String>) -> Self {
        Self::new(Mechanism::Scram(Hash::Sha512), user, password)
    }

    fn new(mechanism: Mechanism, user: impl Into<String>, password: impl Into<String>) -> Self {
        Self { mechanism, user: user.into(), password: password.into().into() }
    }
}

impl SecurityOptions {
    pub(crate) fn set_tls(&mut self, tls: Tls) {
        self.tls = Some(tls);
    }

    pub(crate) fn set_sasl(&mut self, Sasl { mechanism, user, password }: Sasl) {
        (self.mechanism, self.user, self.password) = (Some(mechanism), Some(user), Some(password));
    }

    /// Says whether `key` is one of those for security.
    pub(crate) fn try_set(&mut self, key: &str, value: &str) -> Result<bool> {
        let file = || Some(PemSource::File(value.into()));
        match key {
            "security.protocol" => {
                let protocols = [
                    ("PLAINTEXT", SecurityProtocol { uses_tls: false, uses_sasl: false }),
                    ("SSL", SecurityProtocol { uses_tls: true, uses_sasl: false }),
                    ("SASL_PLAINTEXT", SecurityProtocol { uses_tls: false, uses_sasl: true }),
                    ("SASL_SSL", SecurityProtocol { uses_tls: true, uses_sasl: true }),
                ];
                self.protocol = Some(settings::choice(key, value, &protocols)?);
            }
            "sasl.mechanism" | "sasl.mechanisms" => {
                self.mechanism =
                    Some(settings::choice(key, value, &Mechanism::ALL.map(|it| (it.name(), it)))?);
            }
            "sasl.username" => self.user = Some(value.to_owned()),
            "sasl.password" => self.password = Some(value.into()),
            "sasl.jaas.config" => {
                let jaas = Jaas::parse(value)
                    .map_err(|advice| Error::config(format!("{key}: {advice}")))?;
                (self.user, self.password) = jaas.own.unzip();
            }
            "ssl.ca.location" => self.tls().roots = file(),
            "ssl.certificate.location" => self.tls().certificate = file(),
            "ssl.key.location" => self.tls().key = file(),
            "ssl.key.password" => self.tls().key_password = Some(value.into()),
            "ssl.endpoint.identification.algorithm" => {
                let choices = [("https", true), ("none", false), ("", false)];
                self.tls().checks_name = settings::choice(key, value, &choices)?;
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// Without `security.protocol`, whatever was set up is used. Reads files.
    pub(crate) fn resolve(self) -> Result<(Option<ottla_network::tls::Client>, Option<Sasl>)> {
        let has_sasl = self.mechanism.is_some() || self.user.is_some() || self.password.is_some();
        let implied = SecurityProtocol { uses_tls: self.tls.is_some(), uses_sasl: has_sasl };
        let SecurityProtocol { uses_tls, uses_sasl } = self.protocol.unwrap_or(implied);
        if (self.tls.is_some() && !uses_tls) || (has_sasl && !uses_sasl) {
            return Err(Error::config(
                "security.protocol leaves out the TLS or SASL that is set up",
            ));
        }
        let sasl = match (self.mechanism, self.user, self.password) {
            _ if !uses_sasl => None,
            (Some(mechanism), Some(user), Some(password)) if !user.is_empty() => {
                Some(Sasl { mechanism, user, password })
            }
            _ => {
                return Err(Error::config(
                    "SASL authentication takes sasl.mechanism, sasl.username and sasl.password",
                ));
            }
        };
        let tls = uses_tls.then(|| self.tls.unwrap_or_else(Tls::system_roots).load());
        Ok((tls.transpose()?, sasl))
    }

    fn tls(&mut self) -> &mut Tls {
        self.tls.get_or_insert_with(Tls::system_roots)
    }
}
