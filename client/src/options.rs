//! The options that producers, consumers and administration share.

use std::time::Duration;

use ottla_network::{Host, tls};

use crate::security::SecurityOptions;
use crate::{Client, Endpoint, Error, ErrorKind, Result, Sasl, Tls, settings};

const MAX_CLIENT_ID_BYTES: usize = 255;

#[derive(Clone, Debug)]
pub(crate) struct Options {
    pub(crate) client_id: String,
    pub(crate) connect_timeout: Duration,
    pub(crate) request_timeout: Duration,
    /// Whether the user chose it.
    has_request_timeout: bool,
    pub(crate) call_timeout: Duration,
    pub(crate) max_idle: Duration,
    pub(crate) metadata_max_age: Duration,
    pub(crate) max_reply_bytes: usize,
    pub(crate) tls: Option<tls::Client>,
    pub(crate) sasl: Option<Sasl>,
}

/// Sets up a [`Client`]. Made by [`Client::builder`]. Mistakes are reported on connecting.
#[derive(Clone, Debug)]
#[must_use]
pub struct ClientBuilder {
    bootstrap: String,
    options: Options,
    security: SecurityOptions,
    host: Host,
    config_error: Option<Error>,
}

impl ClientBuilder {
    /// The keys that [`set`](Self::set) takes, for a program that has one list of settings for
    /// several builders.
    pub const KEYS: &[&str] = &[
        "bootstrap.servers",
        "client.id",
        "connections.max.idle.ms",
        "default.api.timeout.ms",
        "metadata.max.age.ms",
        "receive.message.max.bytes",
        "request.timeout.ms",
        "sasl.jaas.config",
        "sasl.mechanism",
        "sasl.mechanisms",
        "sasl.password",
        "sasl.username",
        "security.protocol",
        "socket.connection.setup.timeout.ms",
        "ssl.ca.location",
        "ssl.certificate.location",
        "ssl.endpoint.identification.algorithm",
        "ssl.key.location",
        "ssl.key.password",
    ];

    pub(crate) fn new(bootstrap: &str) -> Self {
        let options = Options {
            client_id: "ottla".to_owned(),
            connect_timeout: Duration::from_secs(10),
            request_timeout: Duration::from_secs(30),
            has_request_timeout: false,
            call_timeout: Duration::from_secs(30),
            max_idle: Duration::from_secs(180),
            metadata_max_age: Duration::from_secs(300),
            max_reply_bytes: 256 << 20,
            tls: None,
            sasl: None,
        };
        Self {
            bootstrap: bootstrap.to_owned(),
            options,
            security: SecurityOptions::default(),
            host: Host::real(),
            config_error: None,
        }
    }

    /// `client.id`: the name in the broker's logs and quotas, of up to 255 bytes. Default: `ottla`.
    pub fn client_id(mut self, id: impl Into<String>) -> Self {
        self.options.client_id = id.into();
        self
    }

    /// `socket.connection.setup.timeout.ms`: how long [`connect`](Self::connect) keeps trying, and
    /// how long any later connection may take to open. Default: 10 s.
    pub fn connect_timeout(mut self, timeout: Duration) -> Self {
        self.options.connect_timeout = timeout;
        self
    }

    /// `request.timeout.ms`: how long a broker may take over one request, beyond any wait that the
    /// request asks for, before its connection is given up. Default: 30 s, but for commits, offset
    /// look-ups and the like at most half the [`call_timeout`](Self::call_timeout), which leaves
    /// time to try again.
    pub fn request_timeout(mut self, timeout: Duration) -> Self {
        (self.options.request_timeout, self.options.has_request_timeout) = (timeout, true);
        self
    }

    /// `default.api.timeout.ms`: the deadline, retries included, of each call that has none of its
    /// own. Default: 30 s.
    pub fn call_timeout(mut self, timeout: Duration) -> Self {
        self.options.call_timeout = timeout;
        self
    }

    /// `connections.max.idle.ms`: how long a connection may go unused before the client closes it.
    /// Keep it below the limit of any proxy on the way, which may forget a connection and tell
    /// neither end. Default: 3 minutes.
    pub fn max_idle(mut self, time: Duration) -> Self {
        self.options.max_idle = time;
        self
    }

    /// `metadata.max.age.ms`: how soon new partitions are noticed. A change of leader is noticed at
    /// once. Default: 5 minutes.
    pub fn metadata_max_age(mut self, age: Duration) -> Self {
        self.options.metadata_max_age = age;
        self
    }

    /// `receive.message.max.bytes`: the largest reply that is accepted. Default: 256 MiB.
    pub fn max_reply_bytes(mut self, bytes: usize) -> Self {
        self.options.max_reply_bytes = bytes;
        self
    }

    /// Encrypts every connection, and checks that each broker's certificate is for its address.
    pub fn tls(mut self, tls: Tls) -> Self {
        self.security.set_tls(tls);
        self
    }

    /// `sasl.mechanism`, `sasl.username` and `sasl.password`: authenticates on every connection,
    /// and again whenever the broker wants.
    pub fn sasl(mut self, sasl: Sasl) -> Self {
        self.security.set_sasl(sasl);
        self
    }

    /// Sets an option by Kafka's name for it, which must be among [`Self::KEYS`].
    pub fn set(mut self, key: &str, value: &str) -> Self {
        if let Err(config_error) = self.try_set(key, value) {
            self.config_error.get_or_insert(config_error);
        }
        self
    }

    /// Runs the client on the turmoil host of its caller, with `seed` for its random choices.
    /// Outside the API promise.
    #[cfg(feature = "sim")]
    #[doc(hidden)]
    pub fn simulated(self, seed: u64) -> Self {
        Self { host: Host::simulated(seed), ..self }
    }

    /// Connects to one of the bootstrap addresses and learns the cluster's brokers. Addresses that
    /// are dead do no harm while one answers.
    ///
    /// Cancelling it leaves nothing behind.
    ///
    /// # Errors
    /// On a mistake in the options, if the peer is not a Kafka broker, if either side refuses
    /// the other's credentials, or if none answers within the
    /// [`connect_timeout`](Self::connect_timeout).
    pub async fn connect(self) -> Result<Client> {
        let client = self.connect_lazy()?;
        let retry = client.retry("connect").within(client.options().connect_timeout);
        // A SASL listener answers ApiVersions, and closes the connection at any other request.
        let may_want_sasl = |error: &Error| {
            let hung_up = error.last_cause().is_some_and(|it| it.kind() == ErrorKind::Disconnected);
            hung_up && client.options().sasl.is_none()
        };
        match retry.run(|| client.refresh(&[])).await {
            Err(error) if may_want_sasl(&error) => {
                Err(error.context("the broker may want SASL authentication"))
            }
            outcome => outcome.map(|_| client),
        }
    }

    /// Makes a client that connects when it is first used, for a program that may start before its
    /// brokers do. Needs no runtime.
    ///
    /// # Errors
    /// On a mistake in the options.
    pub fn connect_lazy(self) -> Result<Client> {
        let Self { bootstrap, mut options, security, host, config_error } = self;
        config_error.map_or(Ok(()), Err)?;
        (options.tls, options.sasl) = security.resolve()?;
        options.check()?;
        Ok(Client::new(host, Endpoint::parse_list(&bootstrap)?, options))
    }

    fn try_set(&mut self, key: &str, value: &str) -> Result<()> {
        let options = &mut self.options;
        let millis = || settings::millis(key, value);
        match key {
            "bootstrap.servers" => self.bootstrap = value.to_owned(),
            "client.id" => options.client_id = value.to_owned(),
            "connections.max.idle.ms" => options.max_idle = millis()?,
            "default.api.timeout.ms" => options.call_timeout = millis()?,
            "metadata.max.age.ms" => options.metadata_max_age = millis()?,
            "receive.message.max.bytes" => options.max_reply_bytes = settings::parse(key, value)?,
            "request.timeout.ms" => {
                (options.request_timeout, options.has_request_timeout) = (millis()?, true)
            }
            "socket.connection.setup.timeout.ms" => options.connect_timeout = millis()?,
            _ if self.security.try_set(key, value)? => {}
            _ => return Err(settings::unknown(key, Self::KEYS)),
        }
        Ok(())
    }
}

impl Options {
    /// The options of a connection that calls share. One unanswered request must not use up the
    /// whole deadline of a call.
    pub(crate) fn for_calls(&self) -> Self {
        let half = (self.call_timeout / 2).max(Duration::from_secs(1));
        let request_timeout = match self.has_request_timeout {
            true => self.request_timeout,
            false => self.request_timeout.min(half),
        };
        Self { request_timeout, ..self.clone() }
    }

    fn check(&self) -> Result<()> {
        settings::check_timeout("connections.max.idle.ms", self.max_idle)?;
        settings::check_timeout("default.api.timeout.ms", self.call_timeout)?;
        settings::check_timeout("metadata.max.age.ms", self.metadata_max_age)?;
        settings::check_timeout("request.timeout.ms", self.request_timeout)?;
        settings::check_timeout("socket.connection.setup.timeout.ms", self.connect_timeout)?;
        if self.client_id.len() > MAX_CLIENT_ID_BYTES {
            return Err(Error::config(format!("client.id is over {MAX_CLIENT_ID_BYTES} bytes")));
        }
        Ok(())
    }
}
