//! ApiVersions: the handshake.

use ottla_network::Outcome;
use ottla_protocol::api_versions::{
    ApiVersion, ApiVersionsRequest, ApiVersionsResponse, FinalizedFeature, SupportedFeature,
};
use ottla_protocol::produce::ProduceRequest;
use ottla_protocol::{ErrorCode, Request};

use super::features::{self, Feature};
use crate::api::{Admin, Call, SERVED};
use crate::config::Config;
use crate::partitions::Partitions;

/// Needs no authorization: a client asks this before it can say who it is.
pub(in crate::api) async fn handle(
    call: Call<'_, ApiVersionsRequest>,
    request: ApiVersionsRequest,
    admin: &Admin,
    config: &Config,
) -> Outcome {
    if let Err(error_code) = check(&request, call.version(), &admin.partitions, config) {
        return call.reply(&ApiVersionsResponse { error_code, ..Default::default() });
    }
    let supported = |feature: &Feature| SupportedFeature {
        name: feature.name.into(),
        min_version: *feature.supported.start(),
        max_version: *feature.supported.end(),
    };
    let finalized = |feature: &Feature| FinalizedFeature {
        name: feature.name.into(),
        min_version_level: feature.finalized,
        max_version_level: feature.finalized,
    };
    let features = features::all(&admin.quorum);
    call.reply(&ApiVersionsResponse {
        api_keys: advertised().collect(),
        supported_features: features.iter().map(supported).collect(),
        // It must rise whenever a finalized level changes, and levels only rise.
        finalized_features_epoch: features.iter().map(|it| i64::from(it.finalized)).sum(),
        finalized_features: features.iter().map(finalized).collect(),
        ..Default::default()
    })
}

/// Tells a client from the future which versions of this API to try instead.
pub(in crate::api) fn refuse_version(call: Call<'_, ApiVersionsRequest>) -> Outcome {
    call.reply(&ApiVersionsResponse {
        error_code: ErrorCode::UNSUPPORTED_VERSION,
        api_keys: advertised().filter(|api| api.api_key == ApiVersionsRequest::KEY.0).collect(),
        ..Default::default()
    })
}

fn advertised() -> impl Iterator<Item = ApiVersion> {
    SERVED.iter().map(|(key, versions)| ApiVersion {
        api_key: key.0,
        // Unless it sees Produce v0, librdkafka before 2.11.1 silently stops compressing.
        min_version: if *key == ProduceRequest::KEY { 0 } else { *versions.start() },
        max_version: *versions.end(),
    })
}

fn check(
    request: &ApiVersionsRequest,
    version: i16,
    partitions: &Partitions,
    config: &Config,
) -> Result<(), ErrorCode> {
    let software = [&request.client_software_name, &request.client_software_version];
    if version >= 3 && !software.into_iter().all(|text| is_software_name(text)) {
        return Err(ErrorCode::INVALID_REQUEST);
    }
    match (&request.cluster_id, request.node_id) {
        (None, -1) => Ok(()),
        (None, _) | (_, -1) => Err(ErrorCode::INVALID_REQUEST),
        (Some(cluster), node) => {
            let ours = partitions.image().cluster_id().map(|id| id.to_string());
            let is_us = ours.as_deref() == Some(cluster) && node == config.node_id.get();
            if is_us { Ok(()) } else { Err(ErrorCode::REBOOTSTRAP_REQUIRED) }
        }
    }
}

/// Letters and digits, with dots and dashes between them.
fn is_software_name(text: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_alphanumeric();
    text.starts_with(is_plain)
        && text.ends_with(is_plain)
        && text.chars().all(|c| is_plain(c) || c == '.' || c == '-')
}
