//! The quota on partitions that are created or deleted (KIP-599).

use ottla_controller::access::QuotaKind;
use ottla_protocol::{ErrorCode, Request};

use crate::api::Call;
use crate::api::client::Client;
use crate::api::codes::Refusal;
use crate::api::security::quotas::MILLION;
use crate::api::throttle::Allowance;

/// The quota, as one request finds it.
pub(in crate::api) struct MutationQuota<'a> {
    client: &'a Client,
    allowance: Option<Allowance>,
    refuses: bool,
}

impl<'a> MutationQuota<'a> {
    /// Before version `strict_from` a client does not know the refusal, and is only slowed down.
    pub(in crate::api) fn of<R: Request>(call: &'a Call<'_, R>, strict_from: i16) -> Self {
        let allowance = call.allowance(call.client_id(), QuotaKind::Mutations);
        let refuses = call.charge(allowance, 0) > 0 && call.version() >= strict_from;
        Self { client: call, allowance, refuses }
    }

    pub(in crate::api) fn admit(&self) -> Result<(), Refusal> {
        match self.refuses {
            true => Err(ErrorCode::THROTTLING_QUOTA_EXCEEDED.into()),
            false => Ok(()),
        }
    }

    /// Gives the throttle time in milliseconds.
    pub(in crate::api) fn charge(self, partitions: usize) -> i32 {
        self.client.charge(self.allowance, partitions.saturating_mul(MILLION))
    }
}
