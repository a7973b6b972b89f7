//! What a server keeps in place of a password.

use std::fmt;
use std::num::NonZero;
use std::ops::RangeInclusive;

use ring::{digest, hmac, pbkdf2};
use subtle::ConstantTimeEq;

use crate::Secret;

/// SCRAM's hash functions, numbered as Kafka's protocol has them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Hash {
    /// SHA-256.
    Sha256 = 1,
    /// SHA-512.
    Sha512 = 2,
}

/// Enough to check a password, and to prove that one can. Not enough to authenticate.
#[derive(Clone, PartialEq, Eq)]
pub struct Credential {
    /// The function that all of it was made with.
    pub hash: Hash,
    /// The rounds of PBKDF2.
    pub iterations: u32,
    /// Told to anybody who claims to be the user.
    pub salt: Vec<u8>,
    /// SCRAM's `StoredKey`, which checks a client's proof.
    pub stored_key: Vec<u8>,
    /// SCRAM's `ServerKey`, which makes the server's proof.
    pub server_key: Vec<u8>,
}

impl Hash {
    /// Both, the weaker first.
    pub const ALL: [Self; 2] = [Self::Sha256, Self::Sha512];

    /// The one with this number.
    pub fn numbered(number: i8) -> Option<Self> {
        Self::ALL.into_iter().find(|&hash| hash as i8 == number)
    }

    /// The length of a digest.
    pub fn output_bytes(self) -> usize {
        self.algorithm().digest_algorithm().output_len()
    }

    /// SCRAM's `SaltedPassword`. Takes milliseconds, on purpose.
    pub fn salt(self, password: &Secret, salt: &[u8], iterations: u32) -> Vec<u8> {
        let algorithm = match self {
            Self::Sha256 => pbkdf2::PBKDF2_HMAC_SHA256,
            Self::Sha512 => pbkdf2::PBKDF2_HMAC_SHA512,
        };
        let iterations = NonZero::new(iterations).unwrap_or(NonZero::<u32>::MIN);
        let mut salted = vec![0; self.output_bytes()];
        pbkdf2::derive(algorithm, iterations, salt, password.expose().as_bytes(), &mut salted);
        salted
    }

    pub(crate) fn digest(self, bytes: &[u8]) -> Vec<u8> {
        digest::digest(self.algorithm().digest_algorithm(), bytes).as_ref().to_vec()
    }

    pub(crate) fn sign(self, key: &[u8], message: &[u8]) -> Vec<u8> {
        hmac::sign(&hmac::Key::new(self.algorithm(), key), message).as_ref().to_vec()
    }

    pub(crate) fn client_key(self, salted_password: &[u8]) -> Vec<u8> {
        self.sign(salted_password, b"Client Key")
    }

    fn algorithm(self) -> hmac::Algorithm {
        match self {
            Self::Sha256 => hmac::HMAC_SHA256,
            Self::Sha512 => hmac::HMAC_SHA512,
        }
    }
}

impl Credential {
    /// The iterations that Kafka stores. The least is the usual number.
    pub const ITERATIONS: RangeInclusive<u32> = 4096..=16384;

    /// For `password`, with the usual iterations. `random` must be unpredictable. Takes
    /// milliseconds.
    pub fn new(hash: Hash, password: &Secret, random: [u8; 16]) -> Self {
        let (salt, iterations) = (Self::salt_from(random), *Self::ITERATIONS.start());
        Self::of_salted(hash, &hash.salt(password, &salt, iterations), salt, iterations)
    }

    /// A salt like those of Kafka's own clients: 25 letters and digits.
    pub fn salt_from(random: [u8; 16]) -> Vec<u8> {
        let mut number = u128::from_be_bytes(random);
        let digit = |_| {
            let digit = b"0123456789abcdefghijklmnopqrstuvwxyz"[(number % 36) as usize];
            number /= 36;
            digit
        };
        (0..25).map(digit).collect()
    }

    /// For a password that a client has [salted](Hash::salt).
    pub fn of_salted(hash: Hash, salted_password: &[u8], salt: Vec<u8>, iterations: u32) -> Self {
        let stored_key = hash.digest(&hash.client_key(salted_password));
        let server_key = hash.sign(salted_password, b"Server Key");
        Self { hash, iterations, salt, stored_key, server_key }
    }

    /// Whether it was made from `password`. Takes milliseconds.
    pub fn fits(&self, password: &Secret) -> bool {
        self.has_key(&self.hash.client_key(&self.hash.salt(password, &self.salt, self.iterations)))
    }

    pub(crate) fn has_key(&self, client_key: &[u8]) -> bool {
        self.hash.digest(client_key).ct_eq(&self.stored_key).into()
    }
}

/// Leaves out what a guess at the password could be checked against.
impl fmt::Debug for Credential {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credential").field("hash", &self.hash).finish_non_exhaustive()
    }
}
