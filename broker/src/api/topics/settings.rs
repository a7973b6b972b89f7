//! What the four APIs for settings share: how they name whose settings are meant.

use std::collections::BTreeSet;
use std::sync::Arc;

use ottla_controller::{Scope, check_topic_name};
use ottla_ids::NodeId;
use ottla_protocol::{ErrorCode, Request};

use crate::api::Call;
use crate::api::admin::{Admin, Alteration};
use crate::api::codes::ApiError;
use crate::config::{Config, Edit, Edits, Source};
use crate::security::{Operation, Resource};

pub(in crate::api) const TOPIC: i8 = 2;
pub(in crate::api) const BROKER: i8 = 4;
pub(in crate::api) const BROKER_LOGGERS: i8 = 8;
pub(in crate::api) const CLIENT_METRICS: i8 = 16;
pub(in crate::api) const GROUP: i8 = 32;

/// Something that Kafka's protocol lets have settings.
pub(in crate::api) enum ConfigResource {
    Stored(Scope),
    /// Has no settings in Ottla.
    WithoutSettings,
}

impl ConfigResource {
    /// The owner that a request names, if the client may do `operation` on it.
    pub(in crate::api) fn named<R: Request>(
        call: &Call<'_, R>,
        operation: Operation,
        kind: i8,
        name: &str,
    ) -> Result<Self, ApiError> {
        let resource = match kind {
            TOPIC => Resource::Topic(name),
            GROUP => Resource::Group(name),
            _ => Resource::Cluster,
        };
        call.authorize(operation, resource)?;
        let invalid = |message| ApiError::new(ErrorCode::INVALID_REQUEST, message);
        match kind {
            TOPIC => {
                check_topic_name(name)?;
                Ok(Self::Stored(Scope::Topic(name.to_owned())))
            }
            BROKER if name.is_empty() => Ok(Self::Stored(Scope::Cluster)),
            BROKER => match name.parse() {
                Ok(id) => Ok(Self::Stored(Scope::Broker(NodeId::new(id)))),
                Err(_) => Err(invalid("A broker is named by its number.")),
            },
            GROUP if name.is_empty() => Err(invalid("A group has a name.")),
            GROUP => Ok(Self::Stored(Scope::Group(name.to_owned()))),
            BROKER_LOGGERS | CLIENT_METRICS => Ok(Self::WithoutSettings),
            _ => Err(invalid("This type of resource is unknown.")),
        }
    }
}

/// A change of settings. `None` if there is nothing to change.
type Plan = Result<Option<(Scope, Edits)>, ApiError>;

/// Checks what can be told of a change without knowing the present settings.
pub(in crate::api) fn plan<R: Request>(
    call: &Call<'_, R>,
    kind: i8,
    name: &str,
    edits: impl Iterator<Item = Result<(String, Edit), &'static str>>,
) -> Plan {
    let invalid = |message| ApiError::new(ErrorCode::INVALID_REQUEST, message);
    let owner = ConfigResource::named(call, Operation::AlterConfigs, kind, name)?;
    let mut edits = edits.collect::<Result<Vec<_>, _>>().map_err(invalid)?;
    edits.sort_by(|a, b| a.0.cmp(&b.0));
    if edits.windows(2).any(|pair| pair[0].0 == pair[1].0) {
        return Err(invalid("A setting is named twice."));
    }
    match owner {
        ConfigResource::Stored(scope) => Ok(Some((scope, edits))),
        ConfigResource::WithoutSettings
            if edits.iter().all(|(_, edit)| matches!(edit, Edit::Delete)) =>
        {
            Ok(None)
        }
        ConfigResource::WithoutSettings => {
            let message = "Ottla has none of Kafka's loggers, and collects no metrics of clients.";
            Err(ApiError::new(ErrorCode::INVALID_CONFIG, message))
        }
    }
}

/// Carries out the plans that have not been refused. Gives a result for each, in order.
pub(in crate::api) async fn alter<R: Request>(
    call: &Call<'_, R>,
    mut plans: Vec<Plan>,
    how: Alteration,
    admin: &Admin,
    config: &Arc<Config>,
) -> Vec<Result<(), ApiError>> {
    let image = admin.partitions.image();
    for (scope, edits) in plans.iter_mut().flatten().flatten() {
        config.drop_restatements(&image, scope, edits);
    }
    let changes = plans.iter().flatten().flatten().cloned().map(Ok).collect();
    let mut outcomes =
        admin.alter(changes, how, config.clone(), call.purgatory()).await.into_iter();
    let mut without_effect = BTreeSet::new();
    let outcome = |plan: Plan| {
        let Some((scope, edits)) = plan? else { return Ok(()) };
        outcomes.next().expect("each change has an outcome")?;
        let inert = edits.into_iter().filter(|(name, edit)| edit.has_no_effect(&scope, name));
        without_effect.extend(inert.map(|(name, _)| name));
        Ok(())
    };
    let outcomes = plans.into_iter().map(outcome).collect();
    if !without_effect.is_empty() && !how.validate_only {
        let names = Vec::from_iter(without_effect).join(", ");
        tracing::warn!("these settings were changed, but have no effect in Ottla: {names}");
    }
    outcomes
}

pub(in crate::api) fn source_code(source: Source) -> i8 {
    match source {
        Source::Topic => 1,
        Source::DynamicBroker => 2,
        Source::DynamicCluster => 3,
        Source::StaticBroker => 4,
        Source::Default => 5,
        Source::Group => 8,
    }
}
