//! UpdateFeatures: finalizes the levels of features.

use crate::table::table;
use crate::{ErrorCode, Str};

table! {
    api UpdateFeatures = 57, versions 0..=2, flexible 0..;
    UpdateFeaturesRequest => UpdateFeaturesResponse;

    /// Asks for all of the updates, or none.
    struct UpdateFeaturesRequest {
        timeout_ms: i32 = 60_000,
        feature_updates: Vec<FeatureUpdate>,
        validate_only: bool [1..],
    }

    /// The level that one feature is to have.
    struct FeatureUpdate {
        feature: Str,
        max_version_level: i16,
        allow_downgrade: bool [0..=0],
        /// 1 for an upgrade, 2 for a downgrade that loses nothing, and 3 for any downgrade.
        upgrade_type: i8 [1..] = 1,
    }

    /// Whether they were made.
    struct UpdateFeaturesResponse {
        throttle_time_ms: i32,
        error_code: ErrorCode,
        error_message: Option<Str> = Some(Str::EMPTY),
        results: Vec<FeatureResult> [0..=1],
    }

    /// The outcome for one feature.
    struct FeatureResult {
        feature: Str,
        error_code: ErrorCode,
        error_message: Option<Str> = Some(Str::EMPTY),
    }
}
