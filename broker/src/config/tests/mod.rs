mod environment;
mod file;
mod listeners;
mod node;
mod peering;
mod released;
mod security;
mod stored;
mod topic;

use super::{Config, ConfigBuilder, ConfigError};

/// `settings` are `key=value`, with a space between two.
fn builder(settings: &str) -> ConfigBuilder {
    pairs(settings).fold(Config::builder(), |builder, (key, value)| builder.set(key, value))
}

fn config(settings: &str) -> Config {
    builder(settings).build().unwrap()
}

fn pairs(settings: &str) -> impl Iterator<Item = (&str, &str)> {
    settings.split_terminator(' ').map(|pair| pair.split_once('=').unwrap())
}

#[track_caller]
fn assert_refused<T>(result: Result<T, ConfigError>, expected: &str) {
    let Err(error) = result else { panic!("accepted, instead of: {expected}") };
    let message = error.to_string();
    assert!(message.contains(expected), "{message:?} lacks {expected:?}");
    assert!(!message.contains(char::is_control) && message.len() < 1000, "{message:?}");
}
