//! What the four APIs for settings share: how they name whose settings are meant.

use ottla_controller::{Scope, check_topic_name};
use ottla_protocol::{ErrorCode, Request};
use ottla_replication::NodeId;

use super::Call;
use super::access::{Operation, Resource};
use super::codes::Refusal;
use crate::config::{Edit, Edits, Source};

pub(super) const TOPIC: i8 = 2;
pub(super) const BROKER: i8 = 4;
pub(super) const BROKER_LOGGERS: i8 = 8;
pub(super) const CLIENT_METRICS: i8 = 16;
pub(super) const GROUP: i8 = 32;

/// Something that Kafka's protocol lets have settings.
pub(super) enum Owner {
    Stored(Scope),
    /// Takes its settings from the node.
    Group,
    /// Has no settings in Ottla.
    Bare,
}

impl Owner {
    /// The owner that a request names, if the client may do `operation` on it.
    pub(super) fn named<R: Request>(
        call: &Call<'_, R>,
        operation: Operation,
        kind: i8,
        name: &str,
    ) -> Result<Self, Refusal> {
        let resource = match kind {
            TOPIC => Resource::Topic(name),
            GROUP => Resource::Group(name),
            _ => Resource::Cluster,
        };
        call.authorize(operation, resource)?;
        let invalid = |message| Refusal::new(ErrorCode::INVALID_REQUEST, message);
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
            GROUP => Ok(Self::Group),
            BROKER_LOGGERS | CLIENT_METRICS => Ok(Self::Bare),
            _ => Err(invalid("This type of resource is unknown.")),
        }
    }
}

/// Checks what can be told of a change without knowing the present settings.
pub(super) fn plan<R: Request>(
    call: &Call<'_, R>,
    kind: i8,
    name: &str,
    edits: impl Iterator<Item = Result<(String, Edit), &'static str>>,
) -> Result<(Scope, Edits), Refusal> {
    let invalid = |message| Refusal::new(ErrorCode::INVALID_REQUEST, message);
    let Owner::Stored(scope) = Owner::named(call, Operation::AlterConfigs, kind, name)? else {
        let message = "In Ottla only topics and brokers have settings that can be changed.";
        return Err(Refusal::new(ErrorCode::INVALID_CONFIG, message));
    };
    let mut edits = edits.collect::<Result<Vec<_>, _>>().map_err(invalid)?;
    edits.sort_by(|a, b| a.0.cmp(&b.0));
    if edits.windows(2).any(|pair| pair[0].0 == pair[1].0) {
        return Err(invalid("A setting is named twice."));
    }
    Ok((scope, edits))
}

pub(super) fn source_code(source: Source) -> i8 {
    match source {
        Source::Topic => 1,
        Source::DynamicBroker => 2,
        Source::DynamicCluster => 3,
        Source::StaticBroker => 4,
        Source::Default => 5,
    }
}
