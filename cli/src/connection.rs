//! What the commands that talk to a cluster share: its address, settings and credentials.

use std::time::Duration;

use ottla_client::{Client, ClientBuilder};
use tokio::sync::watch;

use crate::credentials::{Credentials, refuse_secret};
use crate::failure::Failure;
use crate::interrupt::{Interrupter, Interruption};
use crate::units::duration;

const DEFAULT_BOOTSTRAP: &str = "127.0.0.1:9092";
/// clap's id for `-X`.
const SETTINGS: &str = "settings";
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug, clap::Args)]
pub(crate) struct ConnectionArgs {
    /// One or more brokers [default: $OTTLA_BOOTSTRAP, or 127.0.0.1:9092]
    #[arg(short, long, global = true, value_name = "HOST:PORT,..")]
    bootstrap: Option<String>,

    /// How long to keep trying each step [default: 10s]
    #[arg(long, global = true, value_name = "TIME", value_parser = duration)]
    timeout: Option<Duration>,

    /// A client setting, by Kafka's name for it; may be repeated
    #[arg(id = SETTINGS, short = 'X', global = true, value_name = "KEY=VALUE", value_parser = pair)]
    settings: Vec<(String, String)>,

    #[command(flatten)]
    credentials: Credentials,

    #[arg(skip)]
    interruption: watch::Sender<bool>,
}

impl ConnectionArgs {
    /// Takes `-X` from before, between and after the names of the commands. For a global flag,
    /// clap keeps only the last of those groups, which could drop `security.protocol` in silence.
    pub(crate) fn gather_settings(&mut self, whole: clap::Command) {
        fn add(command: clap::Command, flag: &clap::Arg) -> clap::Command {
            command.arg(flag.clone()).mut_subcommands(|inner| add(inner, flag))
        }
        if self.settings.is_empty() {
            return;
        }
        let whole = whole.mut_arg(SETTINGS, |flag| flag.global(false));
        let flag = whole.get_arguments().find(|flag| flag.get_id() == SETTINGS).cloned();
        let flag = flag.expect("it was just changed");
        let matches = whole.mut_subcommands(|command| add(command, &flag)).get_matches();
        let levels = std::iter::successors(Some(&matches), |it| Some(it.subcommand()?.1));
        let settings = levels.filter_map(|it| it.get_many::<(String, String)>(SETTINGS));
        self.settings = settings.flatten().cloned().collect();
    }

    pub(crate) fn timeout(&self) -> Duration {
        self.timeout.unwrap_or(DEFAULT_TIMEOUT)
    }

    pub(crate) async fn connect(&self) -> Result<Client, Failure> {
        self.connect_for(&[]).await
    }

    /// Connects with the settings of `-X`, except for `keys`, which the caller gives to its
    /// producer or consumer.
    pub(crate) async fn connect_for(&self, keys: &[&str]) -> Result<Client, Failure> {
        let known = || keys.iter().chain(ClientBuilder::KEYS).copied();
        if let Some((key, _)) =
            self.settings.iter().find(|(key, _)| known().all(|known| known != key))
        {
            let advice = match known().min_by_key(|known| strsim::levenshtein(key, known)) {
                Some(near) if strsim::levenshtein(key, near) <= 3 => {
                    format!("did you mean {near}?")
                }
                _ => format!("this command takes {}", known().collect::<Vec<_>>().join(", ")),
            };
            return Err(Failure::bad_input(format!("unknown setting {key:?}: {advice}")));
        }
        Ok(self.builder(keys)?.connect().await?)
    }

    /// The settings of `-X` whose keys are among `keys`, in order.
    pub(crate) fn settings<'a>(
        &'a self,
        keys: &[&str],
    ) -> impl Iterator<Item = (&'a str, &'a str)> {
        self.settings
            .iter()
            .map(|(key, value)| (&**key, &**value))
            .filter(|(key, _)| keys.contains(key))
    }

    pub(crate) fn interrupter(&self) -> Interrupter {
        let grace_period = self.timeout().saturating_mul(2);
        Interrupter { sender: self.interruption.clone(), grace_period }
    }

    /// While this is held, a signal gives the command twice its timeout to finish.
    pub(crate) fn interruption(&self) -> Interruption {
        Interruption(self.interruption.subscribe())
    }

    /// A client's builder with the settings of `-X`, except for the keys in `others`.
    pub(crate) fn builder(&self, others: &[&str]) -> Result<ClientBuilder, Failure> {
        for (key, _) in &self.settings {
            refuse_secret(key, "Use --password-file or --tls-key-password-file.")?;
        }
        let variable = std::env::var_os("OTTLA_BOOTSTRAP").filter(|value| !value.is_empty());
        let bootstrap =
            self.bootstrap.clone().or(variable.map(|value| value.to_string_lossy().into_owned()));
        let builder = Client::builder(bootstrap.as_deref().unwrap_or(DEFAULT_BOOTSTRAP))
            .connect_timeout(self.timeout())
            // Half, so that a request that is never answered leaves time for another.
            .request_timeout((self.timeout() / 2).max(self.timeout().min(Duration::from_secs(2))))
            .call_timeout(self.timeout());
        let builder = self.credentials.apply(builder)?;
        let ours = self.settings.iter().filter(|(key, _)| !others.contains(&&**key));
        Ok(ours.fold(builder, |builder, (key, value)| builder.set(key, value)))
    }

    /// Fails if these flags were given to a command that would ignore them.
    pub(crate) fn refuse(&self, command: &str) -> Result<(), Failure> {
        let is_unset =
            self.bootstrap.is_none() && self.timeout.is_none() && self.settings.is_empty();
        if is_unset && self.credentials == Credentials::default() {
            return Ok(());
        }
        let message = format!(
            "-b, --timeout, -X and the flags for TLS and SASL are for reaching a cluster, \
             which {command} does not do"
        );
        Err(Failure::bad_input(message).advise(format!("See `ottla {command} --help`.")))
    }
}

/// Reads `KEY=VALUE`.
pub(crate) fn pair(text: &str) -> Result<(String, String), &'static str> {
    match text.split_once('=') {
        Some((key, value)) if !key.is_empty() => Ok((key.to_owned(), value.to_owned())),
        _ => Err("expected KEY=VALUE"),
    }
}
