//! UpdateFeatures. No request here changes a level, since later scenarios share the broker.

use anyhow::Result;
use kafka_protocol::messages::update_features_request::FeatureUpdateKey;
use kafka_protocol::messages::{ApiKey, UpdateFeaturesRequest};
use ottla_harness::wire::request::{TIMEOUT_MS, text};

use super::versions::advertised;
use crate::compare::Expected;
use crate::run::Run;

/// Both brokers have finalized it at level 2, which is the highest.
const FEATURE: &str = "transaction.version";
const INVALID: &str = "INVALID_UPDATE_VERSION";

const SAFE_DOWNGRADE: i8 = 2;
const UNSAFE_DOWNGRADE: i8 = 3;

fn upgrade(feature: &str, level: i16) -> FeatureUpdateKey {
    FeatureUpdateKey::default().with_feature(text(feature)).with_max_version_level(level)
}

/// In the form of `version`.
fn downgrade(version: i16, level: i16) -> FeatureUpdateKey {
    match version {
        0 => upgrade(FEATURE, level).with_allow_downgrade(true),
        _ => upgrade(FEATURE, level).with_upgrade_type(SAFE_DOWNGRADE),
    }
}

fn request(updates: impl IntoIterator<Item = FeatureUpdateKey>) -> UpdateFeaturesRequest {
    UpdateFeaturesRequest::default()
        .with_timeout_ms(TIMEOUT_MS)
        .with_feature_updates(updates.into_iter().collect())
}

pub(crate) fn every_version(run: &mut Run) -> Result<()> {
    for version in advertised(run, ApiKey::UpdateFeatures)? {
        for (label, updates, expected) in [
            ("nothing", vec![], "ok"),
            ("the same level", vec![upgrade(FEATURE, 2)], "ok"),
            ("two features", vec![upgrade(FEATURE, 2), upgrade("group.version", 1)], "ok"),
            ("a downgrade to the same level", vec![downgrade(version, 2)], "ok"),
            ("an unknown feature", vec![upgrade("no.such.feature", 1)], INVALID),
            ("an unknown feature, switched off", vec![upgrade("no.such.feature", 0)], INVALID),
            ("a negative level", vec![upgrade(FEATURE, -1)], INVALID),
            ("too high a level", vec![upgrade(FEATURE, 99)], INVALID),
            ("an upgrade to a lower level", vec![upgrade(FEATURE, 1)], INVALID),
            ("a downgrade to a higher level", vec![downgrade(version, 3)], INVALID),
            (
                "a good and a bad one",
                vec![upgrade("group.version", 1), upgrade(FEATURE, 99)],
                INVALID,
            ),
        ] {
            run.ask(label, version, &request(updates), expected)?;
        }
    }
    Ok(())
}

pub(crate) fn upgrade_types_and_dry_runs(run: &mut Run) -> Result<()> {
    let of_type = |upgrade_type| upgrade(FEATURE, 2).with_upgrade_type(upgrade_type);
    let dry = |update| request([update]).with_validate_only(true);
    for version in [1, 2] {
        for (upgrade_type, expected) in [(0, INVALID), (UNSAFE_DOWNGRADE, "ok"), (4, INVALID)] {
            let label = format!("upgrade type {upgrade_type}");
            run.ask(&label, version, &request([of_type(upgrade_type)]), expected)?;
        }
        run.ask("a dry run", version, &dry(upgrade(FEATURE, 2)), "ok")?;
        run.ask("a dry run of too high a level", version, &dry(upgrade(FEATURE, 99)), INVALID)?;
        let refused =
            Expected::different("ok", INVALID, "Ottla has Kafka's features at fixed levels");
        run.ask("a dry run of a downgrade", version, &dry(downgrade(version, 1)), refused)?;
    }
    Ok(())
}
