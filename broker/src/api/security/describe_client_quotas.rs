//! DescribeClientQuotas.

use ottla_controller::access::{Entity, Name, Rates};
use ottla_network::Outcome;
use ottla_protocol::describe_client_quotas::{
    Component, DescribeClientQuotasRequest, DescribeClientQuotasResponse, EntityPart, Entry, Value,
};
use ottla_protocol::{ErrorCode, Str};

use super::quotas::{ADDRESS, CLIENT_ID, RATES, USER};
use crate::api::Call;
use crate::api::codes::ApiError;
use crate::partitions::Partitions;
use crate::security::{Operation, Resource};

/// The kinds of match.
const EXACT: i8 = 0;
const DEFAULT: i8 = 1;
const EITHER: i8 = 2;

pub(in crate::api) async fn handle(
    call: Call<'_, DescribeClientQuotasRequest>,
    request: DescribeClientQuotasRequest,
    partitions: &Partitions,
) -> Outcome {
    let allowed =
        call.authorize(Operation::DescribeConfigs, Resource::Cluster).map_err(ApiError::from);
    call.reply(&match allowed.and_then(|()| check(&request.components)) {
        Ok(()) => {
            let image = partitions.image();
            let found = image.quotas().iter().filter(|(entity, _)| fits(&request, entity));
            DescribeClientQuotasResponse {
                entries: Some(found.map(describe).collect()),
                ..Default::default()
            }
        }
        Err(refusal) => DescribeClientQuotasResponse {
            error_code: refusal.code,
            error_message: refusal.message,
            entries: None,
            ..Default::default()
        },
    })
}

fn check(components: &[Component]) -> Result<(), ApiError> {
    for (at, it) in components.iter().enumerate() {
        if ![USER, CLIENT_ID, ADDRESS].contains(&&*it.entity_type) {
            return Err(ApiError::new(
                ErrorCode::UNSUPPORTED_VERSION,
                "An entity type is unknown.",
            ));
        }
        let is_repeated = components[..at].iter().any(|other| other.entity_type == it.entity_type);
        if is_repeated
            || !matches!((it.match_type, &it.r#match), (EXACT, Some(_)) | (DEFAULT | EITHER, None))
        {
            let message = "Name each entity type once, and give a name only for an exact match.";
            return Err(ApiError::new(ErrorCode::INVALID_REQUEST, message));
        }
    }
    Ok(())
}

fn parts(entity: &Entity) -> impl Iterator<Item = (&'static str, Option<&str>)> {
    let all = [(USER, &entity.user), (CLIENT_ID, &entity.client_id), (ADDRESS, &entity.address)];
    all.into_iter().filter_map(|(kind, name)| {
        Some(match name.as_ref()? {
            Name::Default => (kind, None),
            Name::Given(name) => (kind, Some(&**name)),
        })
    })
}

fn fits(request: &DescribeClientQuotasRequest, entity: &Entity) -> bool {
    let has = |wanted: &Component| {
        parts(entity).any(|(kind, name)| {
            wanted.entity_type == kind
                && (wanted.match_type == EITHER || wanted.r#match.as_deref() == name)
        })
    };
    request.components.iter().all(has)
        && (!request.strict || parts(entity).count() == request.components.len())
}

fn describe((entity, rates): (&Entity, &Rates)) -> Entry {
    let part = |(kind, name): (&'static str, Option<&str>)| EntityPart {
        entity_type: kind.into(),
        entity_name: name.map(Str::copy_of),
    };
    let values = RATES.into_iter().filter_map(|(key, kind, scale)| {
        Some(Value { key: key.into(), value: rates[kind as usize]?.get() as f64 / scale as f64 })
    });
    Entry { entity: parts(entity).map(part).collect(), values: values.collect() }
}
