//! The users who log in with a password.

use std::collections::BTreeMap;

use ottla_sasl::{Credential, Hash, Profile};
use rpds::RedBlackTreeMapSync;

use super::{AccessError, MAX_ENTRIES, MAX_TEXT_BYTES};
use crate::record::{Kind, Owner};
use crate::{Decision, Image, Record};

/// The key of the decoys, among the cluster's settings. No request reads or changes it.
pub const DECOY_SECRET: &str = "internal.sasl.decoy.secret";

/// Each user's credentials, of which there is at least one.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Users {
    by_name: RedBlackTreeMapSync<String, BTreeMap<Hash, Credential>>,
    /// How many credentials have each profile. None has 0.
    profiles: RedBlackTreeMapSync<Profile, usize>,
}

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
        self.by_name.keys().map(String::as_str)
    }

    /// Those of one user, the weaker hash first. None for a stranger.
    pub fn credentials<'a>(&'a self, user: &str) -> impl Iterator<Item = &'a Credential> + use<'a> {
        self.by_name.get(user).into_iter().flat_map(BTreeMap::values)
    }

    pub(crate) fn snapshot(&self) -> impl Iterator<Item = Kind> {
        self.names().flat_map(|user| {
            self.credentials(user).map(|it| Kind::credential(user, &UserChange::Set(it.clone())))
        })
    }

    /// Fails, with nothing changed, if there is nothing to remove.
    pub(crate) fn change(&mut self, user: &str, change: &UserChange) -> Result<(), AccessError> {
        let mut credentials = self.by_name.get(user).cloned().unwrap_or_default();
        let replaced = match change {
            UserChange::Set(credential) => {
                let profile = Profile::of(credential);
                self.profiles.insert_mut(profile, self.profiles.get(&profile).map_or(1, |n| n + 1));
                credentials.insert(credential.hash, credential.clone())
            }
            UserChange::Remove(hash) => {
                Some(credentials.remove(hash).ok_or(AccessError::NoCredential)?)
            }
        };
        if let Some(profile) = replaced.as_ref().map(Profile::of) {
            match self.profiles[&profile] - 1 {
                0 => drop(self.profiles.remove_mut(&profile)),
                left => self.profiles.insert_mut(profile, left),
            }
        }
        match credentials.is_empty() {
            true => drop(self.by_name.remove_mut(user)),
            false => self.by_name.insert_mut(user.to_owned(), credentials),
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
            _ if self.by_name.size() >= MAX_ENTRIES && !self.by_name.contains_key(user) => {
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
        self.alter_users_except(changes, |_, _| false)
    }

    /// Like [`Self::alter_users`], but removes no credential of a user who `is_last_admin` among
    /// the users that are left at that point.
    pub fn alter_users_except(
        &self,
        changes: &[(String, UserChange)],
        is_last_admin: impl Fn(&Users, &str) -> bool,
    ) -> Decision<Vec<Result<(), AccessError>>> {
        let (mut builder, mut records) = (self.users.clone(), Vec::new());
        let alter = |(user, change): &(String, UserChange)| {
            builder.check(user, change)?;
            if let UserChange::Remove(hash) = change
                && builder.credentials(user).any(|it| it.hash == *hash)
                && is_last_admin(&builder, user)
            {
                return Err(AccessError::Invalid(
                    "This is the last super user who can log in. Create another one first.",
                ));
            }
            builder.change(user, change)?;
            records.push(Record(Kind::credential(user, change)));
            Ok(())
        };
        let reply = changes.iter().map(alter).collect();
        Decision { records, reply }
    }

    /// What a login as `user` is checked against: their credential for `hash`, or for any, or else
    /// a decoy that is the same on every node. Either takes the same work.
    pub fn credential_or_decoy(&self, user: &str, hash: Option<Hash>) -> Credential {
        let secret = self.cluster_settings().get(DECOY_SECRET).map_or("", String::as_str);
        let decoy = Credential::decoy(hash, user, secret.as_bytes(), self.users.profiles.keys());
        let own = self.users.credentials(user).find(|it| hash.is_none_or(|hash| hash == it.hash));
        own.cloned().unwrap_or(decoy)
    }

    /// Makes `random` the key of the decoys, unless the cluster has one. It must be unpredictable.
    pub fn ensure_decoy_secret(&self, random: [u8; 16]) -> Decision<()> {
        let mut records = Vec::new();
        if !self.cluster_settings().contains_key(DECOY_SECRET) {
            let mut settings = self.cluster_settings().clone();
            settings.insert(DECOY_SECRET.into(), format!("{:032x}", u128::from_be_bytes(random)));
            records.push(Record(Kind::Settings { owner: Owner::Cluster, settings }));
        }
        Decision { records, reply: () }
    }

    /// Creates `user` if the cluster has none at all, and says whether it did.
    pub fn create_first_user(&self, user: &str, credentials: &[Credential]) -> Decision<bool> {
        let wanted = credentials.iter().filter(|_| self.users.by_name.is_empty());
        let changes = wanted.map(|it| (user.to_owned(), UserChange::Set(it.clone())));
        let Decision { records, .. } = self.alter_users(&Vec::from_iter(changes));
        Decision { reply: !records.is_empty(), records }
    }
}
