//! The features that ApiVersions lists and UpdateFeatures changes.

use std::ops::RangeInclusive;

use ottla_controller::FormatLevel;
use ottla_protocol::describe_releases::FORMAT_FEATURE;
use ottla_quorum::Quorum;

/// Kafka's own features, each at the one level that describes what is served here.
const FIXED: [(&str, i16); 3] = [
    // The group protocol of KIP-848.
    ("group.version", 1),
    // Kafka's tools expect every cluster to have it. This is Kafka 4.0-IV3, the first release with
    // the lowest API versions that are served here.
    ("metadata.version", 25),
    // The transaction protocol of KIP-890.
    ("transaction.version", 2),
];

pub(super) struct Feature {
    pub(super) name: &'static str,
    /// By this node.
    pub(super) supported: RangeInclusive<i16>,
    pub(super) finalized: i16,
}

/// In order of name. Only the format level ever changes.
pub(super) fn all(quorum: &Quorum) -> Vec<Feature> {
    let levels = &quorum.release().levels;
    let format = Feature {
        name: FORMAT_FEATURE,
        supported: on_wire(*levels.start())..=on_wire(*levels.end()),
        finalized: on_wire(quorum.with_image(|image| image.format_level())),
    };
    let fixed = |(name, level)| Feature { name, supported: level..=level, finalized: level };
    let mut all = Vec::from_iter(FIXED.map(fixed).into_iter().chain([format]));
    all.sort_by_key(|feature| feature.name);
    all
}

pub(super) fn on_wire(level: FormatLevel) -> i16 {
    level.get().cast_signed()
}
