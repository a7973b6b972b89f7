//! UpdateFeatures: finalizes an upgrade. As in Kafka 4, one update that fails stops them all.

use ottla_controller::FormatLevel;
use ottla_network::Outcome;
use ottla_protocol::ErrorCode;
use ottla_protocol::describe_releases::FORMAT_FEATURE;
use ottla_protocol::update_features::{
    FeatureResult, FeatureUpdate, UpdateFeaturesRequest, UpdateFeaturesResponse,
};

use super::features::{self, Feature};
use crate::api::codes::{ApiError, code_and_message};
use crate::api::{Admin, Call};
use crate::security::{Operation, Resource};

const UPGRADE: i8 = 1;
const UNSAFE_DOWNGRADE: i8 = 3;

pub(in crate::api) async fn handle(
    call: Call<'_, UpdateFeaturesRequest>,
    request: UpdateFeaturesRequest,
    admin: &Admin,
) -> Outcome {
    let outcome = match call.authorize(Operation::Alter, Resource::Cluster) {
        Ok(()) => update(&request, admin).await,
        Err(code) => Err(code.into()),
    };
    let done = |update: &FeatureUpdate| FeatureResult {
        feature: update.feature.clone(),
        error_code: ErrorCode::NONE,
        error_message: None,
    };
    let results = request.feature_updates.iter().filter(|_| outcome.is_ok()).map(done).collect();
    let (error_code, error_message) = code_and_message(outcome);
    call.reply(&UpdateFeaturesResponse { error_code, error_message, results, ..Default::default() })
}

async fn update(request: &UpdateFeaturesRequest, admin: &Admin) -> Result<(), ApiError> {
    let features = features::all(&admin.quorum);
    for update in &request.feature_updates {
        check(update, &features).map_err(|why| invalid(update, why))?;
    }
    let mut updates = request.feature_updates.iter();
    let Some(update) = updates.rfind(|it| it.feature == FORMAT_FEATURE) else {
        return Ok(());
    };
    let level = FormatLevel::new(update.max_version_level.cast_unsigned());
    let validate_only = request.validate_only;
    let finalize =
        admin.quorum.submit(move |it| it.finalize_upgrade(level).dry_run_if(validate_only));
    finalize.await?.map_err(|why| invalid(update, why.to_string()))?;
    if !validate_only {
        tracing::info!("the cluster's format level is finalized at {level}");
    }
    Ok(())
}

/// Whether each node supports a format level is left to the controller.
fn check(update: &FeatureUpdate, features: &[Feature]) -> Result<(), String> {
    let Some(feature) = features.iter().find(|it| update.feature == it.name) else {
        return Err("Ottla has no such feature.".to_owned());
    };
    let (level, finalized) = (update.max_version_level, feature.finalized);
    let is_upgrade = update.upgrade_type == UPGRADE && !update.allow_downgrade;
    Err(if !(UPGRADE..=UNSAFE_DOWNGRADE).contains(&update.upgrade_type) {
        "The upgrade type is unknown.".to_owned()
    } else if level < 0 {
        "A level cannot be negative.".to_owned()
    } else if level > finalized && !is_upgrade {
        "A downgrade cannot raise a level.".to_owned()
    } else if level != finalized && update.feature != FORMAT_FEATURE {
        format!("Ottla has it only at level {finalized}. Upgrades go by {FORMAT_FEATURE}.")
    } else {
        return Ok(());
    })
}

fn invalid(update: &FeatureUpdate, why: String) -> ApiError {
    let (level, feature) = (update.max_version_level, &*update.feature);
    let message = format_args!("Invalid update version {level} for feature {feature:.100}. {why}");
    ApiError::new(ErrorCode::INVALID_UPDATE_VERSION, message)
}
