//! How many bytes a second users and clients may write and read.

use ottla_protocol::Str;
use ottla_protocol::alter_client_quotas::{AlterClientQuotasRequest, Change, EntityPart, Entry};
use ottla_protocol::describe_client_quotas::{self as described, DescribeClientQuotasRequest};

use super::Admin;
use super::route::check_code;
use crate::{Error, Result};

const USER: &str = "user";
const CLIENT_ID: &str = "client-id";

/// The entity that a quota applies to. The default is nobody: name a user, a client id or both.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[must_use]
pub struct QuotaEntity {
    user: Option<Option<String>>,
    client_id: Option<Option<String>>,
}

/// What a quota limits, on each broker.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum QuotaType {
    /// `producer_byte_rate`.
    Produce,
    /// `consumer_byte_rate`.
    Consume,
}

/// One quota of one entity.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Quota {
    entity: QuotaEntity,
    quota_type: QuotaType,
    bytes_per_second: u64,
}

impl Admin {
    /// The byte rates of users and client ids. Kafka's other quotas are left out.
    ///
    /// Cancelling it changes nothing.
    pub async fn list_quotas(&self) -> Result<Vec<Quota>> {
        let attempt = || async {
            let (reply, from) =
                self.try_at_controller(&DescribeClientQuotasRequest::default()).await?;
            check_code(reply.error_code, reply.error_message.as_deref(), &from)
                .map(|()| reply.entries)
        };
        let entries = self.read("list quotas".to_owned(), attempt).await?;
        let mut quotas = Vec::from_iter(entries.iter().flatten().flat_map(Quota::read));
        quotas.sort();
        Ok(quotas)
    }

    /// Sets some rates of `entity`, in bytes a second, all or none. `None` removes one.
    ///
    /// If cancelled, they may have been set.
    pub async fn set_quotas(
        &self,
        entity: &QuotaEntity,
        quotas: &[(QuotaType, Option<u64>)],
    ) -> Result<()> {
        let parts = [(USER, &entity.user), (CLIENT_ID, &entity.client_id)].into_iter();
        let entity = parts.filter_map(|(kind, name)| {
            Some(EntityPart {
                entity_type: kind.into(),
                entity_name: name.as_ref()?.as_deref().map(Str::copy_of),
            })
        });
        let change = |&(quota_type, bytes): &(QuotaType, Option<u64>)| Change {
            key: quota_type.key().into(),
            value: bytes.unwrap_or(0) as f64,
            remove: bytes.is_none(),
        };
        let entries =
            vec![Entry { entity: entity.collect(), ops: quotas.iter().map(change).collect() }];
        let request = AlterClientQuotasRequest { entries, validate_only: false };
        let attempt = || async {
            let (reply, from) = self.try_at_controller(&request).await?;
            let result = reply.entries.first().ok_or_else(|| Error::missing_from_reply(&from))?;
            check_code(result.error_code, result.error_message.as_deref(), &from)
        };
        self.retry("set quotas").run(attempt).await
    }
}

impl QuotaEntity {
    /// This user, or with `None` each user who has no quota of their own.
    pub fn of_user(self, name: Option<&str>) -> Self {
        Self { user: Some(name.map(str::to_owned)), ..self }
    }

    /// This client id, or with `None` each one that has no quota of its own.
    pub fn of_client_id(self, id: Option<&str>) -> Self {
        Self { client_id: Some(id.map(str::to_owned)), ..self }
    }

    /// What was given to [`Self::of_user`], if anything.
    pub fn user(&self) -> Option<Option<&str>> {
        self.user.as_ref().map(Option::as_deref)
    }

    /// What was given to [`Self::of_client_id`], if anything.
    pub fn client_id(&self) -> Option<Option<&str>> {
        self.client_id.as_ref().map(Option::as_deref)
    }
}

impl QuotaType {
    /// Kafka's name for it.
    pub fn key(self) -> &'static str {
        match self {
            Self::Produce => "producer_byte_rate",
            Self::Consume => "consumer_byte_rate",
        }
    }
}

impl Quota {
    /// Whom it is for.
    pub fn entity(&self) -> &QuotaEntity {
        &self.entity
    }

    /// What it limits.
    pub fn quota_type(&self) -> QuotaType {
        self.quota_type
    }

    /// The limit, which each broker applies by itself.
    pub fn bytes_per_second(&self) -> u64 {
        self.bytes_per_second
    }

    fn read(entry: &described::Entry) -> impl Iterator<Item = Self> {
        let name = |kind| {
            let part = entry.entity.iter().find(|part| part.entity_type == kind)?;
            Some(part.entity_name.as_deref().map(str::to_owned))
        };
        let entity = QuotaEntity { user: name(USER), client_id: name(CLIENT_ID) };
        entry.values.iter().filter_map(move |it| {
            let quota_type = [QuotaType::Produce, QuotaType::Consume]
                .into_iter()
                .find(|quota_type| it.key == quota_type.key())?;
            Some(Self { entity: entity.clone(), quota_type, bytes_per_second: it.value as u64 })
        })
    }
}
