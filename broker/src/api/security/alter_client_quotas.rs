//! AlterClientQuotas.

use std::net::IpAddr;
use std::num::NonZero;

use ottla_controller::Image;
use ottla_controller::access::{Entity, Name, QuotaChange, QuotaKind};
use ottla_network::Outcome;
use ottla_protocol::ErrorCode;
use ottla_protocol::alter_client_quotas::{
    AlterClientQuotasRequest, AlterClientQuotasResponse, Entry, EntryResult,
};

use super::quotas::{ADDRESS, CLIENT_ID, RATES, USER};
use crate::api::admin::check_count;
use crate::api::codes::{ApiError, code_and_message};
use crate::api::{Admin, Call};
use crate::security::{Operation, Resource};

pub(in crate::api) async fn handle(
    call: Call<'_, AlterClientQuotasRequest>,
    request: AlterClientQuotasRequest,
    admin: &Admin,
) -> Outcome {
    let AlterClientQuotasRequest { entries, validate_only } = request;
    let allowed =
        call.authorize(Operation::AlterConfigs, Resource::Cluster).map_err(ApiError::from);
    let allowed = allowed.and_then(|()| check_count(entries.len()));
    let invalid = |message| ApiError::new(ErrorCode::INVALID_REQUEST, message);
    let planned = entries.iter().map(|it| allowed.clone().and_then(|()| plan(it).map_err(invalid)));
    let alter =
        move |image: &Image, changes: &[_]| image.alter_quotas(changes).dry_run_if(validate_only);
    let outcomes = admin.change_access(planned.collect(), call.purgatory(), alter).await;

    let result = |(entry, outcome): (Entry, _)| {
        let (error_code, error_message) = code_and_message(outcome);
        EntryResult { error_code, error_message, entity: entry.entity }
    };
    let entries = entries.into_iter().zip(outcomes).map(result).collect();
    call.reply(&AlterClientQuotasResponse { entries, ..Default::default() })
}

fn plan(entry: &Entry) -> Result<QuotaChange, &'static str> {
    let (mut entity, mut changes) = (Entity::default(), Vec::new());
    for part in &entry.entity {
        let place = match &*part.entity_type {
            USER => &mut entity.user,
            CLIENT_ID => &mut entity.client_id,
            ADDRESS => &mut entity.address,
            _ => return Err("An entity type is unknown."),
        };
        let name = match part.entity_name.as_deref() {
            None => Name::Default,
            Some(text) if part.entity_type == ADDRESS => {
                let address: IpAddr = text.parse().map_err(|_| "Name an IPv4 or IPv6 address.")?;
                Name::Given(address.to_canonical().to_string().into())
            }
            Some(text) => Name::Given(text.into()),
        };
        if place.replace(name).is_some() {
            return Err("An entity type is named twice.");
        }
    }
    for change in &entry.ops {
        let fits = |kind| (kind == QuotaKind::Connections) == entity.address.is_some();
        let known = RATES.into_iter().find(|&(key, kind, _)| change.key == key && fits(kind));
        let (_, kind, scale) = known.ok_or("This type of entity has no such quota.")?;
        let is_valid = change.value > 0.0 && (scale > 1 || change.value.fract() == 0.0);
        let units = (change.value * scale as f64).round().max(1.0) as u64;
        let rate = NonZero::new(units).filter(|_| is_valid);
        if changes.iter().any(|&(other, _)| other == kind) {
            return Err("A quota is named twice.");
        } else if rate.is_none() && !change.remove {
            return Err("A quota is above 0, and one on bytes or connections is a whole number.");
        }
        changes.push((kind, rate.filter(|_| !change.remove)));
    }
    Ok((entity, changes))
}
