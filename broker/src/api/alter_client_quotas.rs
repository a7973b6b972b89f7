//! AlterClientQuotas. Only byte rates are taken, since no other quota is enforced.

use std::num::NonZero;

use ottla_controller::Image;
use ottla_controller::access::{Entity, Name, QuotaChange};
use ottla_network::Outcome;
use ottla_protocol::ErrorCode;
use ottla_protocol::alter_client_quotas::{
    AlterClientQuotasRequest, AlterClientQuotasResponse, Entry, EntryResult,
};

use super::access::{Operation, Resource};
use super::admin::check_count;
use super::codes::{Refusal, code_and_message};
use super::quotas::{CLIENT_ID, RATES, USER};
use super::{Admin, Call};

pub(super) async fn handle(
    call: Call<'_, AlterClientQuotasRequest>,
    request: AlterClientQuotasRequest,
    admin: &Admin,
) -> Outcome {
    let AlterClientQuotasRequest { entries, validate_only } = request;
    let allowed = call.authorize(Operation::AlterConfigs, Resource::Cluster).map_err(Refusal::from);
    let allowed = allowed.and_then(|()| check_count(entries.len()));
    let invalid = |message| Refusal::new(ErrorCode::INVALID_REQUEST, message);
    let planned = entries.iter().map(|it| allowed.clone().and_then(|()| plan(it).map_err(invalid)));
    let alter =
        move |image: &Image, changes: &[_]| image.alter_quotas(changes).unless(validate_only);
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
            _ => return Err("Ottla has quotas only for users and client ids."),
        };
        let name = part.entity_name.as_deref().map_or(Name::Default, |it| Name::Given(it.into()));
        if place.replace(name).is_some() {
            return Err("An entity type is named twice.");
        }
    }
    for change in &entry.ops {
        let known = RATES.into_iter().find(|(key, _)| change.key == *key);
        let (_, direction) =
            known.ok_or("Ottla has only producer_byte_rate and consumer_byte_rate.")?;
        let rate = NonZero::new(change.value as u64).filter(|_| change.value.fract() == 0.0);
        if changes.iter().any(|&(other, _)| other == direction) {
            return Err("A quota is named twice.");
        } else if rate.is_none() && !change.remove {
            return Err("A byte rate is a whole number above 0.");
        }
        changes.push((direction, rate.filter(|_| !change.remove)));
    }
    Ok((entity, changes))
}
