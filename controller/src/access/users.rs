//! The users who log in with a password.

use std::collections::BTreeMap;

use ottla_sasl::{Credential, Hash};
use rpds::RedBlackTreeMapSync;

use super::{AccessError, MAX_ENTRIES, MAX_TEXT_BYTES};
use crate::record::Kind;
use crate::{Decision, Image, Record};

/// Each user's credentials, of which there is at least one.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Users(RedBlackTreeMapSync<String, BTreeMap<Hash, Credential>>);

/// What is to become of one of a user's credentials.
#[derive(Clone, Debug)]
pub enum UserChange {
    /// Adds it, or replaces the one with its hash.
    Set(Credential),
    /// Removes it. A user who has none left is gone.
    Remove(Hash),
}

impl Users {
    /// Every user's name, sorted.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    /// Those of one user, the weaker hash first. None for a stranger.
    pub fn credentials<'a>(&'a self, user: &str) -> impl Iterator<Item = &'a Credential> + use<'a> {
        self.0.get(user).into_iter().flat_map(BTreeMap::values)
    }

    pub(crate) fn snapshot(&self) -> impl Iterator<Item = Kind> {
        self.names().flat_map(|user| {
            self.credentials(user).map(|it| Kind::credential(user, &UserChange::Set(it.clone())))
        })
    }

    /// Fails, with nothing changed, if there is nothing to remove.
    pub(crate) fn change(&mut self, user: &str, change: &UserChange) -> Result<(), AccessError> {
        let mut credentials = self.0.get(user).cloned().unwrap_or_default();
        match change {
            UserChange::Set(credential) => {
                drop(credentials.insert(credential.hash, credential.clone()))
            }
            UserChange::Remove(hash) => {
                drop(credentials.remove(hash).ok_or(AccessError::NoCredential)?)
            }
        }
        match credentials.is_empty() {
            true => drop(self.0.remove_mut(user)),
            false => self.0.insert_mut(user.to_owned(), credentials),
        }
        Ok(())
    }

    fn check(&self, user: &str, change: &UserChange) -> Result<(), AccessError> {
        Err(AccessError::Unacceptable(match change {
            _ if !(1..=MAX_TEXT_BYTES).contains(&user.len()) => {
                "A user's name has 1 to 1,024 bytes."
            }
            UserChange::Remove(_) => return Ok(()),
            UserChange::Set(it) if !Credential::ITERATIONS.contains(&it.iterations) => {
                "A credential has 4,096 to 16,384 iterations."
            }
            UserChange::Set(it) if !(1..=MAX_TEXT_BYTES).contains(&it.salt.len()) => {
                "A salt has 1 to 1,024 bytes."
            }
            _ if self.0.size() >= MAX_ENTRIES && !self.0.contains_key(user) => {
                return Err(AccessError::Full("users"));
            }
            _ => return Ok(()),
        }))
    }
}

impl Image {
    /// The users.
    pub fn users(&self) -> &Users {
        &self.users
    }

    /// Makes the changes in order, each to the user named with it. The reply has a result for each.
    ///
    /// Refused are a name or salt outside 1 to 1,024 bytes, iterations outside 4,096 to 16,384, a
    /// new user when there are 100,000, and the removal of a credential that does not exist.
    pub fn alter_users(
        &self,
        changes: &[(String, UserChange)],
    ) -> Decision<Vec<Result<(), AccessError>>> {
        let (mut draft, mut records) = (self.users.clone(), Vec::new());
        let alter = |(user, change): &(String, UserChange)| {
            draft.check(user, change)?;
            draft.change(user, change)?;
            records.push(Record(Kind::credential(user, change)));
            Ok(())
        };
        let reply = changes.iter().map(alter).collect();
        Decision { records, reply }
    }

    /// Creates `user` if the cluster has none at all, and says whether it did.
    pub fn create_first_user(&self, user: &str, credentials: &[Credential]) -> Decision<bool> {
        let wanted = credentials.iter().filter(|_| self.users.0.is_empty());
        let changes = wanted.map(|it| (user.to_owned(), UserChange::Set(it.clone())));
        let Decision { records, .. } = self.alter_users(&Vec::from_iter(changes));
        Decision { reply: !records.is_empty(), records }
    }
}
