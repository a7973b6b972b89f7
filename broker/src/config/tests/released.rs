//! The settings that an earlier release documents go on working.

use crate::config::spec::Status;
use crate::config::{table, topic};

#[test]
fn every_setting_of_0_1_0_keeps_its_name_its_values_and_its_effect() {
    for line in include_str!("released-0.1.0.txt").lines().filter(|line| !line.starts_with('#')) {
        let words = Vec::from_iter(line.split(' '));
        let [scope, effect, name, ref values @ ..] = words[..] else { panic!("{line}") };
        let key = match scope {
            "topic" => topic::key(name).ok(),
            _ => table::broker_names().find_map(|(known, key)| (known == name).then_some(key)),
        };
        let key = key.unwrap_or_else(|| panic!("{name} is no longer a {scope} setting"));
        for value in values {
            assert_eq!(key.parse(value).err(), None, "{name}={value}");
        }
        // A setting that could only be left at its default had no effect to lose.
        let only_took_default = *values == [key.default.unwrap_or_default()];
        let has_lost_effect = effect == "honoured" && key.status == Status::NoEffect;
        assert!(!has_lost_effect || only_took_default, "{name} no longer has an effect");
    }
}
