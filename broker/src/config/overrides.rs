//! Variables that replace what the file says. An image or a deployment can set one without the
//! file's author knowing, so each is logged, and none may take a protection away.

use std::collections::BTreeMap;

use super::error::{Given, Origin, Shown};
use super::layer::Layer;
use super::security::shared_protocol;
use super::spec::{Spec, trim};
use super::{ConfigError, listeners, table};

type Written = BTreeMap<String, Given>;

const LISTENER_KEYS: [&Spec; 3] =
    [table::LISTENERS.spec(), table::PROTOCOL_MAP.spec(), table::CONTROLLER_LISTENERS.spec()];

/// Gives a warning for each key of `file` that a variable has changed in `all`.
pub(super) fn check(file: &Written, all: &Written) -> Result<Vec<String>, ConfigError> {
    let mut warnings = Vec::new();
    for (name, old) in file {
        let Some(new) = all.get(name).filter(|new| is_variable(new)) else { continue };
        if is_weaker(name, trim(&old.text), trim(&new.text)) {
            return Err(refuse(new, old, format_args!("turns off what {old} asks for")));
        }
        if trim(&old.text) != trim(&new.text) {
            let (variable, name) = (new.origin.spelling(name), Shown(name));
            warnings.push(format!("{}{name} is overridden by {variable}", old.origin));
        }
    }
    check_added(file, all)?;
    check_listeners(file, all).map(|()| warnings)
}

/// A variable can also undo what the file asks for through a key that the file leaves unset.
fn check_added(file: &Written, all: &Written) -> Result<(), ConfigError> {
    let set = |key: &Spec| file.get(key.name).filter(|it| !trim(&it.text).is_empty());
    for (name, new) in
        all.iter().filter(|(name, new)| is_variable(new) && !file.contains_key(*name))
    {
        let undone = if name == table::ALLOW_BY_DEFAULT.name {
            set(table::AUTHORIZER).filter(|_| is_weaker(name, "false", trim(&new.text)))
        } else if name.ends_with(table::CLIENT_AUTH.name) && !is_for_sasl_listener(name, all) {
            let spelt_otherwise = file.iter().find(|(own, _)| own.eq_ignore_ascii_case(name));
            let old = spelt_otherwise.map(|(_, old)| old).or(set(table::CLIENT_AUTH));
            old.filter(|old| is_weaker(name, trim(&old.text), trim(&new.text)))
        } else {
            None
        };
        if let Some(old) = undone {
            return Err(refuse(new, old, format_args!("turns off what {old} asks for")));
        }
    }
    Ok(())
}

/// Such a listener asks for certificates only by a key of its own.
fn is_for_sasl_listener(name: &str, all: &Written) -> bool {
    let is_its_key = |listener: &listeners::Declared| {
        let own = format!("listener.name.{}.{}", listener.name, table::CLIENT_AUTH.name);
        listener.protocol.has_sasl && own.eq_ignore_ascii_case(name)
    };
    protocols(all).is_ok_and(|listeners| listeners.iter().any(is_its_key))
}

fn is_weaker(name: &str, old: &str, new: &str) -> bool {
    if name.ends_with(table::CLIENT_AUTH.name) {
        old == "required" && new != old
    } else if name == table::ALLOW_BY_DEFAULT.name {
        old.eq_ignore_ascii_case("false") && new.eq_ignore_ascii_case("true")
    } else {
        name == table::AUTHORIZER.name && !old.is_empty() && new.is_empty()
    }
}

/// A listener keeps the TLS and SASL that the file gives it. One that the file does not have needs
/// what all of the file's listeners for clients have.
fn check_listeners(file: &Written, all: &Written) -> Result<(), ConfigError> {
    let variable =
        LISTENER_KEYS.iter().filter_map(|key| all.get(key.name)).find(|it| is_variable(it));
    let (Some(new), Some(old)) = (variable, file.get(table::LISTENERS.name)) else { return Ok(()) };
    // A malformed value is either overridden, or reported by the checks that follow.
    let (Ok(before), Ok(after)) = (protocols(file), protocols(all)) else { return Ok(()) };
    let for_clients = before.iter().filter(|it| !it.is_for_peers).map(|it| it.protocol);
    let shared = for_clients.reduce(shared_protocol).unwrap_or_default();
    for listener in after {
        let wanted = match before.iter().find(|it| it.name == listener.name) {
            Some(same) => same.protocol,
            None if listener.is_for_peers => continue,
            None => shared,
        };
        if shared_protocol(listener.protocol, wanted) != wanted {
            let (name, protocol) = (listener.name, listener.protocol);
            let problem = format_args!("makes {name} only {protocol}, where the file has {wanted}");
            return Err(refuse(new, old, problem));
        }
    }
    Ok(())
}

fn protocols(written: &Written) -> Result<Vec<listeners::Declared>, ConfigError> {
    let mut settings = Layer::default();
    for key in LISTENER_KEYS {
        written.get(key.name).map(|given| settings.set(key, given.clone())).transpose()?;
    }
    listeners::declared(&settings)
}

fn refuse(new: &Given, old: &Given, problem: std::fmt::Arguments<'_>) -> ConfigError {
    let place = old.origin.to_string();
    let place = place.trim_end_matches([':', ' ']);
    new.refuse(format_args!("this {problem} ({place}); unset the variable"))
}

fn is_variable(given: &Given) -> bool {
    matches!(given.origin, Origin::Variable(_))
}
