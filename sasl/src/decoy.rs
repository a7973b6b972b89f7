//! Credentials for users who do not exist, so that an authentication does not tell which names do.

use crate::{Credential, Hash};

const BASE_36: &[u8] = b"0123456789abcdefghijklmnopqrstuvwxyz";
const ALPHANUMERIC: &[u8] = b"0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";

/// What an unauthenticated client can see of a credential besides chance: its iterations, and how
/// its salt was made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Profile {
    hash: Hash,
    iterations: u32,
    salt: SaltKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum SaltKind {
    /// From [`Credential::salt_from`].
    Ottla,
    /// 130 random bits in base 36, as Kafka's Java client makes it.
    Java,
    /// Each with its length. librdkafka and franz-go send bytes.
    Hex(usize),
    Alphanumeric(usize),
    Bytes(usize),
}

impl Profile {
    /// That of `credential`.
    pub fn of(credential: &Credential) -> Self {
        let salt = &credential.salt[..];
        let is_from = |alphabet: &[u8]| salt.iter().all(|byte| alphabet.contains(byte));
        let kind = match salt.len() {
            len if is_from(&BASE_36[..16]) => SaltKind::Hex(len),
            25 if is_from(BASE_36) && salt[24] <= b'f' => SaltKind::Ottla,
            20..=26 if is_from(BASE_36) => SaltKind::Java,
            len if is_from(ALPHANUMERIC) => SaltKind::Alphanumeric(len),
            len => SaltKind::Bytes(len),
        };
        Self { hash: credential.hash, iterations: credential.iterations, salt: kind }
    }
}

impl Credential {
    /// Stands in for a `user` who does not exist, or has no credential for `hash`. It resembles one
    /// of `profiles`, which are those of the real users, so that only those who know `secret` can
    /// tell. No password fits it, and the same arguments give the same decoy.
    pub fn decoy<'a>(
        hash: Option<Hash>,
        user: &str,
        secret: &[u8],
        profiles: impl Iterator<Item = &'a Profile>,
    ) -> Self {
        let seed = Hash::Sha256.sign(secret, user.as_bytes());
        let fitting = Vec::from_iter(profiles.filter(|it| hash.is_none_or(|hash| hash == it.hash)));
        let choice = u32::from_be_bytes(*seed.first_chunk().expect("a digest is longer")) as usize;
        let Profile { hash, iterations, salt } = match choice.checked_rem(fitting.len()) {
            Some(index) => *fitting[index],
            None => Profile {
                hash: hash.unwrap_or(Hash::Sha256),
                iterations: *Self::ITERATIONS.start(),
                salt: SaltKind::Ottla,
            },
        };
        let salt = salt.make((0u32..).flat_map(|block| hash.sign(&seed, &block.to_be_bytes())));
        Self { hash, iterations, salt, stored_key: Vec::new(), server_key: Vec::new() }
    }
}

impl SaltKind {
    /// `noise` is endless.
    fn make(self, mut noise: impl Iterator<Item = u8>) -> Vec<u8> {
        let mut byte = || noise.next().expect("the noise is endless");
        let mut text = |alphabet: &[u8], len| {
            let digit =
                |_| alphabet[usize::from(u16::from_be_bytes([byte(), byte()])) % alphabet.len()];
            Vec::from_iter((0..len).map(digit))
        };
        match self {
            Self::Hex(len) => text(&BASE_36[..16], len),
            Self::Alphanumeric(len) => text(ALPHANUMERIC, len),
            Self::Bytes(len) => noise.take(len).collect(),
            Self::Ottla => Credential::salt_from(std::array::from_fn(|_| byte())),
            Self::Java => {
                // 2^130 is too large for a u128, so the last digit is drawn by itself.
                let last = text(BASE_36, 1);
                let bound = u128::MAX / 9;
                let mut number = u128::from_be_bytes(std::array::from_fn(|_| byte())) % bound;
                let mut digits = last;
                while number > 0 {
                    digits.push(BASE_36[(number % 36) as usize]);
                    number /= 36;
                }
                digits.reverse();
                digits
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn real(salt: &[u8], iterations: u32) -> Credential {
        Credential::of_salted(Hash::Sha512, &[0; 64], salt.to_vec(), iterations)
    }

    fn decoys(secret: &[u8], profiles: &[Profile]) -> Vec<Credential> {
        let decoy = |n: u32| Credential::decoy(None, &n.to_string(), secret, profiles.iter());
        (0..200).map(decoy).collect()
    }

    #[test]
    fn decoys_have_the_profiles_of_the_real_users_and_no_other() {
        let salts = [&Credential::salt_from([7; 16])[..], &[200; 64], &[b'a'; 32], &[b'Z'; 40]];
        let mut profiles = salts.map(|salt| Profile::of(&real(salt, 8192))).to_vec();
        profiles.sort_unstable();
        let mut seen = Vec::from_iter(decoys(b"k", &profiles).iter().map(Profile::of));
        seen.sort_unstable();
        seen.dedup();
        assert_eq!(seen, profiles);
    }

    #[test]
    fn decoys_for_javas_salts_vary_in_length_as_those_do() {
        let profile = Profile::of(&real(b"1z2y3x4w5v6u7t8s9r0qapbocn", 4096));
        let salts = Vec::from_iter(decoys(b"k", &[profile]).into_iter().map(|it| it.salt));
        let long = Vec::from_iter(salts.iter().filter(|salt| salt.len() == 26));
        // 1 - 36^25 / 2^130 is 41%.
        assert!((60..105).contains(&long.len()) && long.iter().all(|salt| salt[0] == b'1'));
        assert!(salts.iter().all(|salt| salt.len() <= 26 && salt[0] != b'0'));
    }

    #[test]
    fn a_decoy_follows_from_the_secret() {
        assert_eq!(decoys(b"k", &[]), decoys(b"k", &[]));
        assert_ne!(decoys(b"k", &[])[0], decoys(b"l", &[])[0]);
    }
}
