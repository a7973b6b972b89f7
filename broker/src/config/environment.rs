//! Settings from variables, as Kafka's container images spell them.
//!
//! The images of Apache and Confluent read `KAFKA_LOG_DIRS` as `log.dirs`. Bitnami's reads
//! `KAFKA_CFG_LOG_DIRS`. Many other variables start with `KAFKA_` too, and are passed over.

use std::ffi::OsString;

use super::error::{Given, Origin};
use super::{ConfigError, table};

/// Begins a variable with which an image or a package replaces one of Ottla's defaults.
const DEFAULT_PREFIX: &str = "OTTLA_DEFAULT_";

/// Variables of the images that are no settings, but explain why one is missing. They are kept
/// under these names until that has been checked.
pub(super) const HINTS: [&str; 3] = [INITIAL_CONTROLLERS, JAAS_FILE, KEYSTORE_FILENAME];
pub(super) const INITIAL_CONTROLLERS: &str = "initial.controllers";
/// A property of the JVM, among its options.
pub(super) const JAAS_FILE: &str = "java.security.auth.login.config";
pub(super) const KEYSTORE_FILENAME: &str = "ssl.keystore.filename";

/// What the images and Kafka's scripts read for themselves, less `KAFKA_`. A `*` stands for any
/// text. A listener that counted on those about security lacks its key or its users, and says so.
const NOT_SETTINGS: &[&str] = &[
    // The JVM, its logging and the installation.
    "*_OPTS",
    "DEBUG",
    "HOME",
    "JMX_*",
    "LOG4J_*",
    "OPTS",
    "TOOLS_LOG4J_*",
    "VERSION",
    // Formatting, which a node does by itself.
    "CLUSTER_ID",
    "ENABLE_KRAFT",
    "KRAFT_CLUSTER_ID",
    "SKIP_KRAFT_STORAGE_INIT",
    // Files and accounts from which an image makes settings.
    "*_PASSWORD_FILE",
    "CERTIFICATE_PASSWORD",
    "CLIENT_LISTENER_NAME",
    "CLIENT_PASSWORDS",
    "CLIENT_USERS",
    "CONTROLLER_PASSWORD",
    "CONTROLLER_USER",
    "INTER_BROKER_PASSWORD",
    "INTER_BROKER_USER",
    "MOUNTED_CONF_DIR",
    "SSL_*_CREDENTIALS",
    "SSL_*_FILENAME",
    "TLS_TYPE",
];

#[derive(Default)]
pub(super) struct Variables {
    /// Of two for one key, the later is to win.
    pub(super) settings: Vec<Given>,
    /// For keys that nothing else sets.
    pub(super) defaults: Vec<Given>,
}

pub(super) fn read(
    variables: impl IntoIterator<Item = (OsString, OsString)>,
) -> Result<Variables, ConfigError> {
    let mut variables = Vec::from_iter(variables);
    variables.sort_by_cached_key(|(variable, _)| {
        (variable.as_encoded_bytes().starts_with(b"KAFKA_CFG_"), variable.clone())
    });
    let mut found = Variables::default();
    for (variable, value) in variables {
        let variable = variable.to_string_lossy();
        let default = variable.strip_prefix(DEFAULT_PREFIX);
        let Some(rest) = default.or(variable.strip_prefix("KAFKA_")) else { continue };
        let mut name = key_name(rest.strip_prefix("CFG_").unwrap_or(rest));
        let mut text = value.to_string_lossy().into_owned();
        let origin = Origin::Variable(variable.as_ref().into());
        if table::broker_names().any(|(known, _)| known == name) {
            // Repairing it could name another directory than was meant.
            if value.to_str().is_none() {
                return Err(ConfigError::new(&origin, "the value is not UTF-8; set it again"));
            }
        } else if let Some(path) = jaas_file(&text).filter(|_| rest.ends_with("OPTS")) {
            (name, text) = (JAAS_FILE.to_owned(), path);
        } else if !HINTS.contains(&&*name)
            && (is_for_the_image(rest) || is_service_address(rest, &text))
        {
            continue;
        }
        let list = if default.is_some() { &mut found.defaults } else { &mut found.settings };
        list.push(Given { name, text, origin });
    }
    Ok(found)
}

/// The JAAS file that the JVM's `options` name.
fn jaas_file(options: &str) -> Option<String> {
    let (_, rest) = options.split_once(&format!("-D{JAAS_FILE}="))?;
    rest.split_whitespace().next().map(str::to_owned)
}

/// One underscore is a dot, two are an underscore, and three are a hyphen.
fn key_name(spelling: &str) -> String {
    spelling.to_lowercase().replace('_', ".").replace("...", "-").replace("..", "_")
}

fn is_for_the_image(rest: &str) -> bool {
    NOT_SETTINGS.iter().any(|pattern| match pattern.split_once('*') {
        Some((start, end)) => rest.strip_prefix(start).is_some_and(|rest| rest.ends_with(end)),
        None => rest == *pattern,
    })
}

/// Kubernetes tells each pod where every service is, so one that is called `kafka` or `kafka-ui`
/// gives `KAFKA_SERVICE_HOST`, `KAFKA_UI_PORT=tcp://10.0.0.7:80`, `KAFKA_PORT_9092_TCP_ADDR` and
/// the like.
fn is_service_address(rest: &str, value: &str) -> bool {
    let words: Vec<_> = rest.split('_').collect();
    let is_link = words.last() == Some(&"PORT") && value.contains("://");
    is_link
        || words.windows(2).any(|pair| matches!(pair, ["SERVICE", "HOST" | "PORT"]))
        || words.windows(3).any(|run| matches!(run, ["PORT", _, "TCP" | "UDP" | "SCTP"]))
}
