//! AlterUserScramCredentials. Of a salted password, only the keys that follow from it are kept.

use std::collections::BTreeMap;
use std::sync::Arc;

use ottla_controller::Image;
use ottla_controller::access::{UserChange, Users};
use ottla_network::Outcome;
use ottla_protocol::alter_user_scram_credentials::{
    AlterUserScramCredentialsRequest as Request, AlterUserScramCredentialsResponse as Response,
    Upsertion, UserResult,
};
use ottla_protocol::{ErrorCode, Str};
use ottla_sasl::{Credential, Hash};

use crate::api::admin::check_count;
use crate::api::codes::{ApiError, code_and_message};
use crate::api::{Admin, Call};
use crate::config::{Config, Security};
use crate::security::{Operation, Resource};

pub(in crate::api) async fn handle(
    call: Call<'_, Request>,
    request: Request,
    admin: &Admin,
    config: &Arc<Config>,
) -> Outcome {
    let allowed = call.authorize(Operation::Alter, Resource::Cluster).map_err(ApiError::from);
    let allowed =
        allowed.and_then(|()| check_count(request.deletions.len() + request.upsertions.len()));
    let deletions = request.deletions.iter().map(|it| (&it.name, it.mechanism, None));
    let upsertions = request.upsertions.iter().map(|it| (&it.name, it.mechanism, Some(it)));
    let mut changes = BTreeMap::<&Str, _>::new();
    for (user, mechanism, upsertion) in deletions.chain(upsertions) {
        let change = allowed.clone().and_then(|()| match changes.contains_key(user) {
            true => Err(ApiError::new(ErrorCode::DUPLICATE_RESOURCE, "The user is named twice.")),
            false => Ok((user.to_string(), plan(mechanism, upsertion)?)),
        });
        changes.insert(user, change);
    }
    let (users, planned): (Vec<_>, Vec<_>) = changes.into_iter().unzip();
    let (config, has_other_way_in) = (config.clone(), call.is_external_super_user());
    let alter = move |image: &Image, changes: &[_]| {
        image.alter_users_except(changes, |users, user| {
            !has_other_way_in && is_last_admin(&config.security, users, user)
        })
    };
    let outcomes = admin.change_access(planned, call.purgatory(), alter).await;

    let result = |(user, outcome): (&Str, _)| {
        let (error_code, error_message) = code_and_message(outcome);
        UserResult { user: user.clone(), error_code, error_message }
    };
    call.reply(&Response {
        results: users.into_iter().zip(outcomes).map(result).collect(),
        ..Default::default()
    })
}

/// Whether no super user but `user` could authenticate. With no authorizer, every user is one.
fn is_last_admin(security: &Security, users: &Users, user: &str) -> bool {
    let can_authenticate = |name: &str| users.credentials(name).any(|it| security.accepts(it.hash));
    let is_other = |name: &str| name != user && can_authenticate(name);
    match &security.authorizer {
        None => !users.names().any(is_other),
        Some(rules) => {
            let mut admins = rules.super_users.iter().filter_map(|it| it.strip_prefix("User:"));
            admins.clone().any(|name| name == user) && !admins.any(is_other)
        }
    }
}

fn plan(mechanism: i8, upsertion: Option<&Upsertion>) -> Result<UserChange, ApiError> {
    let hash = Hash::numbered(mechanism).ok_or(ErrorCode::UNSUPPORTED_SASL_MECHANISM)?;
    let Some(Upsertion { iterations, salt, salted_password, .. }) = upsertion else {
        return Ok(UserChange::Remove(hash));
    };
    if salted_password.len() != hash.output_bytes() {
        let message = "The salted password does not have the length of its hash.";
        return Err(ApiError::new(ErrorCode::UNACCEPTABLE_CREDENTIAL, message));
    }
    let iterations = u32::try_from(*iterations).unwrap_or(0);
    Ok(UserChange::Set(Credential::of_salted(hash, salted_password, salt.to_vec(), iterations)))
}
