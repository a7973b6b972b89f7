//! The users who authenticate by SCRAM.

use ottla_protocol::alter_user_scram_credentials::{
    AlterUserScramCredentialsRequest, Deletion, Upsertion,
};
use ottla_protocol::describe_user_scram_credentials::{
    DescribeUserScramCredentialsRequest, UserResult,
};
use ottla_protocol::{ErrorCode, Str};
use ottla_sasl::{Credential, Hash, Mechanism, Secret};

use super::Admin;
use super::route::check_code;
use crate::error::quoted;
use crate::retry::Retry;
use crate::{Error, ErrorKind, Result};

/// A user of SCRAM.
#[derive(Clone, Debug)]
pub struct UserInfo {
    name: String,
    mechanisms: Vec<&'static str>,
}

impl Admin {
    /// The users, by name.
    ///
    /// Cancelling it changes nothing.
    pub async fn list_users(&self) -> Result<Vec<UserInfo>> {
        let attempt = || async {
            let request = DescribeUserScramCredentialsRequest { users: None };
            let (reply, from) = self.try_at_controller(&request).await?;
            check_code(reply.error_code, reply.error_message.as_deref(), &from)?;
            Ok(Vec::from_iter(reply.results.iter().map(UserInfo::read)))
        };
        let mut users = self.read("list the users".to_owned(), attempt).await?;
        users.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(users)
    }

    /// Creates a user or changes their password, for both SCRAM mechanisms. What is sent is enough
    /// to authenticate with, so use TLS. Connections that are open stay so.
    ///
    /// If it fails or is cancelled, one mechanism may have the new password and one the old.
    ///
    /// # Errors
    /// [`Config`](ErrorKind::Config) if the password is empty.
    #[doc(alias = "alter_user_scram_credentials")]
    pub async fn set_password(&self, user: &str, password: &str) -> Result<()> {
        if password.is_empty() {
            return Err(Error::config("the password is empty"));
        }
        let mut retry = self.retry(format!("set the password of {}", quoted(user)));
        // Kafka takes one change for each user in a request.
        for (done, hash) in Hash::ALL.into_iter().enumerate() {
            let salt = Credential::salt_from(self.client.host().random_bytes());
            let iterations = *Credential::ITERATIONS.start();
            let upsertions = vec![Upsertion {
                name: Str::copy_of(user),
                mechanism: hash as i8,
                iterations: iterations.cast_signed(),
                salted_password: hash.salt(&Secret::from(password), &salt, iterations).into(),
                salt: salt.into(),
            }];
            let request = AlterUserScramCredentialsRequest { upsertions, ..Default::default() };
            self.alter_user(&mut retry, &request).await.map_err(|error| partly(error, done > 0))?;
        }
        Ok(())
    }

    /// Removes a user's password. Their ACLs and quotas stay. Ottla closes their connections, and
    /// refuses to delete the last super user; Kafka does neither.
    ///
    /// If it fails or is cancelled, one mechanism may be left.
    ///
    /// # Errors
    /// [`UnknownUser`](ErrorKind::UnknownUser).
    pub async fn delete_user(&self, user: &str) -> Result<()> {
        let mut retry = self.retry(format!("delete user {}", quoted(user)));
        let mut has_deleted = false;
        // A user who deletes themselves must still be able to authenticate for the last request.
        let mut hashes = Hash::ALL;
        let own = self.client.options().sasl.as_ref();
        hashes.sort_by_key(|&it| {
            own.is_some_and(|own| own.mechanism == ottla_sasl::Mechanism::Scram(it))
        });
        for hash in hashes {
            let deletions = vec![Deletion { name: Str::copy_of(user), mechanism: hash as i8 }];
            let request = AlterUserScramCredentialsRequest { deletions, ..Default::default() };
            match self.alter_user(&mut retry, &request).await {
                Ok(()) => has_deleted = true,
                // An attempt whose answer was lost may be what has removed it.
                Err(error) if error.kind() == ErrorKind::UnknownUser => {
                    has_deleted |= error.maybe_written()
                }
                Err(error) => return Err(partly(error, has_deleted)),
            }
        }
        let unknown = format!("there is no user {}", quoted(user));
        if has_deleted {
            Ok(())
        } else {
            Err(Error::from_code(ErrorCode::RESOURCE_NOT_FOUND, Some(&unknown)))
        }
    }

    async fn alter_user(
        &self,
        retry: &mut Retry,
        request: &AlterUserScramCredentialsRequest,
    ) -> Result<()> {
        loop {
            let attempt = async {
                let (reply, from) = self.try_at_controller(request).await?;
                let result =
                    reply.results.first().ok_or_else(|| Error::missing_from_reply(&from))?;
                check_code(result.error_code, result.error_message.as_deref(), &from)
            };
            match retry.attempt(attempt).await {
                Ok(()) => return Ok(()),
                Err(error) => retry.pause(error).await?,
            }
        }
    }
}

fn partly(error: Error, has_changed_some: bool) -> Error {
    if has_changed_some { error.written(true) } else { error }
}

impl UserInfo {
    /// Their name. In ACLs it has `User:` before it.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The mechanisms for which they have a password, such as `SCRAM-SHA-256`.
    pub fn mechanisms(&self) -> &[&'static str] {
        &self.mechanisms
    }

    fn read(result: &UserResult) -> Self {
        let hashes = result.credential_infos.iter().filter_map(|it| Hash::numbered(it.mechanism));
        let mut mechanisms = Vec::from_iter(hashes.map(|hash| Mechanism::Scram(hash).name()));
        mechanisms.sort_unstable();
        Self { name: result.user.to_string(), mechanisms }
    }
}
