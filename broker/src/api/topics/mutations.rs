//! The quota on partitions that are created or deleted (KIP-599).

use ottla_controller::access::QuotaKind;
use ottla_protocol::{ErrorCode, Request};

use crate::api::Call;
use crate::api::codes::ApiError;
use crate::api::context::ConnectionContext;
use crate::security::MILLION;
use crate::security::Quota;

/// The quota, as one request finds it.
pub(in crate::api) struct MutationQuota<'a> {
    client: &'a ConnectionContext,
    quota: Option<Quota>,
    refuses: bool,
}

impl<'a> MutationQuota<'a> {
    /// Before version `strict_from` a client does not know the refusal, and is only slowed down.
    pub(in crate::api) fn of<R: Request>(call: &'a Call<'_, R>, strict_from: i16) -> Self {
        let quota = call.quota(QuotaKind::Mutations);
        let refuses = call.throttle.charge(quota, 0) > 0 && call.version() >= strict_from;
        Self { client: call, quota, refuses }
    }

    pub(in crate::api) fn admit(&self) -> Result<(), ApiError> {
        match self.refuses {
            true => Err(ErrorCode::THROTTLING_QUOTA_EXCEEDED.into()),
            false => Ok(()),
        }
    }

    /// Gives the throttle time in milliseconds.
    pub(in crate::api) fn charge(self, partitions: usize) -> i32 {
        self.client.throttle.charge(self.quota, partitions.saturating_mul(MILLION))
    }
}
