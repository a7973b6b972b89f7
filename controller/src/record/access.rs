//! The records of users, ACLs and quotas.

use std::fmt;
use std::num::NonZero;

use ottla_sasl::{Credential, Hash};
use serde::{Deserialize, Serialize};

use super::Kind;
use crate::access::{
    Acl, Entity, Name, Operation, Pattern, Permission, Rates, ResourceType, UserChange,
};

/// The numbers are those of Kafka's protocol.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct AclRecord {
    resource_type: i8,
    pattern: i8,
    name: String,
    principal: String,
    host: String,
    operation: i8,
    permission: i8,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct CredentialRecord {
    pub(crate) user: String,
    /// Kafka's number for the SCRAM mechanism.
    hash: i8,
    /// `None` removes the credential.
    keys: Option<Keys>,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
struct Keys {
    iterations: u32,
    salt: Vec<u8>,
    stored_key: Vec<u8>,
    server_key: Vec<u8>,
}

/// A name is absent, the default or given. A rate of 0 is none.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct QuotaRecord {
    user: Option<Option<String>>,
    client_id: Option<Option<String>>,
    produce_rate: u64,
    consume_rate: u64,
}

/// Extends a [`QuotaRecord`], with the same conventions.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct AllQuotasRecord {
    bytes: QuotaRecord,
    address: Option<Option<String>>,
    request_time_rate: u64,
    mutation_rate: u64,
    connection_rate: u64,
}

impl Kind {
    pub(crate) fn credential(user: &str, change: &UserChange) -> Self {
        let (hash, keys) = match change.clone() {
            UserChange::Set(Credential { hash, iterations, salt, stored_key, server_key }) => {
                (hash, Some(Keys { iterations, salt, stored_key, server_key }))
            }
            UserChange::Remove(hash) => (hash, None),
        };
        Self::Credential(CredentialRecord { user: user.to_owned(), hash: hash as i8, keys })
    }

    pub(crate) fn quota(entity: &Entity, rates: Rates) -> Self {
        let text = |name: &Name| match name {
            Name::Default => None,
            Name::Given(name) => Some(name.to_string()),
        };
        let [produce_rate, consume_rate, request_time_rate, mutation_rate, connection_rate] =
            rates.map(|rate| rate.map_or(0, NonZero::get));
        let (user, client_id) =
            (entity.user.as_ref().map(text), entity.client_id.as_ref().map(text));
        let bytes = QuotaRecord { user, client_id, produce_rate, consume_rate };
        match (entity.address.as_ref().map(text), request_time_rate, mutation_rate) {
            (None, 0, 0) if connection_rate == 0 => Self::Quota(bytes),
            (address, ..) => Self::AllQuotas(AllQuotasRecord {
                bytes,
                address,
                request_time_rate,
                mutation_rate,
                connection_rate,
            }),
        }
    }
}

impl From<&Acl> for AclRecord {
    fn from(acl: &Acl) -> Self {
        Self {
            resource_type: acl.resource_type as i8,
            pattern: acl.pattern as i8,
            name: acl.name.clone(),
            principal: acl.principal.clone(),
            host: acl.host.clone(),
            operation: acl.operation as i8,
            permission: acl.permission as i8,
        }
    }
}

impl AclRecord {
    /// `None` if a number is unknown.
    pub(crate) fn read(&self) -> Option<Acl> {
        Some(Acl {
            resource_type: ResourceType::from_code(self.resource_type)?,
            pattern: Pattern::from_code(self.pattern)?,
            name: self.name.clone(),
            principal: self.principal.clone(),
            host: self.host.clone(),
            operation: Operation::from_code(self.operation)?,
            permission: Permission::from_code(self.permission)?,
        })
    }
}

impl CredentialRecord {
    /// `None` if the hash is unknown.
    pub(crate) fn read(&self) -> Option<UserChange> {
        let hash = Hash::numbered(self.hash)?;
        Some(match self.keys.clone() {
            Some(Keys { iterations, salt, stored_key, server_key }) => {
                UserChange::Set(Credential { hash, iterations, salt, stored_key, server_key })
            }
            None => UserChange::Remove(hash),
        })
    }
}

impl fmt::Debug for CredentialRecord {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CredentialRecord").field("user", &self.user).finish_non_exhaustive()
    }
}

impl QuotaRecord {
    pub(crate) fn read(&self) -> (Entity, Rates) {
        let (user, client_id) = (self.user.as_ref().map(name), self.client_id.as_ref().map(name));
        let rates = [self.produce_rate, self.consume_rate, 0, 0, 0];
        (Entity { user, client_id, address: None }, rates.map(NonZero::new))
    }
}

impl AllQuotasRecord {
    pub(crate) fn read(&self) -> (Entity, Rates) {
        let (entity, [produce, consume, ..]) = self.bytes.read();
        let [time, mutations, connections] =
            [self.request_time_rate, self.mutation_rate, self.connection_rate].map(NonZero::new);
        let entity = Entity { address: self.address.as_ref().map(name), ..entity };
        (entity, [produce, consume, time, mutations, connections])
    }
}

fn name(text: &Option<String>) -> Name {
    text.as_deref().map_or(Name::Default, |it| Name::Given(it.into()))
}
