//! SCRAM (RFC 5802), without channel binding. Each step is a type, and consumes the one before.
//!
//! | Client | Server |
//! |---|---|
//! | [`ScramClient::new`] | [`ScramServer::read`], [`ScramServer::challenge`] |
//! | [`ScramClient::answer`] | [`Challenge::verify`] |
//! | [`ClientFinal::confirm`] | |

use std::fmt;
use std::ops::RangeInclusive;

use base64::prelude::{BASE64_STANDARD as BASE64, Engine};
use subtle::ConstantTimeEq;

use crate::{Credential, Error, Hash, Secret};

/// No channel binding, and no wish to act as another.
const HEADER: &str = "n,,";
/// A server could use fewer to make the password easy to guess, or more to hold a client up.
const ITERATIONS: RangeInclusive<u32> = 4096..=65536;
const MALFORMED: Error = Error::Malformed("a SCRAM message is malformed");

/// A client that has said who it is.
#[derive(Debug)]
pub struct ScramClient {
    hash: Hash,
    password: Secret,
    nonce: String,
    bare: String,
}

/// A client that has sent its proof.
pub struct ClientFinal {
    server_signature: Vec<u8>,
}

/// A server that has heard who the client claims to be.
#[derive(Debug)]
pub struct ScramServer {
    user: String,
    header: String,
    nonce: String,
    bare: String,
}

/// A server that waits for the proof.
#[derive(Debug)]
pub struct Challenge {
    claim: ScramServer,
    credential: Credential,
    nonce: String,
    message: String,
}

impl ScramClient {
    /// Also gives the first message. `random` must be unpredictable.
    pub fn new(hash: Hash, user: &str, password: &Secret, random: [u8; 24]) -> (Self, Vec<u8>) {
        Self::with_nonce(hash, user, password, BASE64.encode(random))
    }

    fn with_nonce(hash: Hash, user: &str, password: &Secret, nonce: String) -> (Self, Vec<u8>) {
        let bare = format!("n={},r={nonce}", escaped(user));
        let message = format!("{HEADER}{bare}").into_bytes();
        (Self { hash, password: password.clone(), nonce, bare }, message)
    }

    /// Gives the proof that the server's `challenge` asks for. Takes milliseconds.
    ///
    /// # Errors
    /// If the challenge is malformed, is for another authentication, or has odd iterations.
    pub fn answer(self, challenge: &[u8]) -> Result<(ClientFinal, Vec<u8>), Error> {
        let Self { hash, password, bare, .. } = &self;
        let challenge = text(challenge)?;
        let [nonce, salt, iterations] = fields(challenge, ["r=", "s=", "i="])?;
        if nonce.strip_prefix(&self.nonce).is_none_or(str::is_empty) {
            return Err(Error::Malformed("the challenge is for another exchange"));
        }
        let odd = Error::Malformed("the server asks for under 4,096 or over 65,536 iterations");
        let iterations = iterations.parse().ok().filter(|it| ITERATIONS.contains(it)).ok_or(odd)?;
        let salt = decoded(salt)?;
        let salted = hash.salt(password, &salt, iterations);
        let credential = Credential::of_salted(*hash, &salted, salt, iterations);

        let unproved = format!("c={},r={nonce}", BASE64.encode(HEADER));
        let (mask, server_signature) = signatures(&credential, [bare, challenge, &unproved]);
        let proof = BASE64.encode(xor(&hash.client_key(&salted), &mask));
        Ok((ClientFinal { server_signature }, format!("{unproved},p={proof}").into_bytes()))
    }
}

impl ClientFinal {
    /// Checks the server's last message.
    ///
    /// # Errors
    /// Unless it shows that the server has this user's credential.
    pub fn confirm(self, verdict: &[u8]) -> Result<(), Error> {
        if verdict.starts_with(b"e=") {
            return Err(Error::Credentials);
        }
        let [signature] = fields(text(verdict)?, ["v="])?;
        let is_right = decoded(signature)?.ct_eq(&self.server_signature).into();
        if is_right { Ok(()) } else { Err(Error::Impostor) }
    }
}

impl fmt::Debug for ClientFinal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClientFinal").finish_non_exhaustive()
    }
}

impl ScramServer {
    /// Reads a client's first message.
    ///
    /// # Errors
    /// If it is malformed, or asks for channel binding, a delegation token or another's identity.
    pub fn read(message: &[u8]) -> Result<Self, Error> {
        let message = text(message)?;
        let [binding, acts_as, bare] = Vec::from_iter(message.splitn(3, ','))[..] else {
            return Err(MALFORMED);
        };
        let [user, nonce] = fields(bare, ["n=", "r="])?;
        if !matches!(binding, "n" | "y") {
            return Err(Error::Malformed("channel binding is not offered"));
        }
        if !acts_as.is_empty() && acts_as.strip_prefix("a=") != Some(user) {
            return Err(Error::Malformed("a user cannot act as another"));
        }
        if bare.split(',').any(|field| field.eq_ignore_ascii_case("tokenauth=true")) {
            return Err(Error::Malformed("there are no delegation tokens"));
        }
        let plain = user.replace("=2C", ",").replace("=3D", "=");
        if user.is_empty() || nonce.is_empty() || escaped(&plain) != user {
            return Err(MALFORMED);
        }
        let header = format!("{binding},{acts_as},");
        Ok(Self { user: plain, header, nonce: nonce.to_owned(), bare: bare.to_owned() })
    }

    /// Who the client says that it is: any text.
    pub fn user(&self) -> &str {
        &self.user
    }

    /// Also gives the message that asks for proof. `random` must be unpredictable.
    pub fn challenge(self, credential: Credential, random: [u8; 24]) -> (Challenge, Vec<u8>) {
        self.challenge_with(credential, &BASE64.encode(random))
    }

    fn challenge_with(self, credential: Credential, own_nonce: &str) -> (Challenge, Vec<u8>) {
        let nonce = format!("{}{own_nonce}", self.nonce);
        let salt = BASE64.encode(&credential.salt);
        let message = format!("r={nonce},s={salt},i={}", credential.iterations);
        (
            Challenge { claim: self, credential, nonce, message: message.clone() },
            message.into_bytes(),
        )
    }
}

impl Challenge {
    /// Who the client says that it is: any text.
    pub fn user(&self) -> &str {
        self.claim.user()
    }

    /// Checks the client's proof, and gives the server's own.
    ///
    /// # Errors
    /// If the proof is wrong, or was made for another authentication.
    pub fn verify(self, answer: &[u8]) -> Result<Vec<u8>, Error> {
        let Self { claim, credential, .. } = &self;
        let (unproved, proof) = text(answer)?.rsplit_once(",p=").ok_or(MALFORMED)?;
        let [header, nonce] = fields(unproved, ["c=", "r="])?;
        // librdkafka before 2.6.1 sends its own part of the nonce twice.
        let is_fresh = nonce == self.nonce || nonce.strip_prefix(&claim.nonce) == Some(&self.nonce);
        if !is_fresh || decoded(header)? != claim.header.as_bytes() {
            return Err(Error::Malformed("the proof is for another exchange"));
        }
        let (mask, signature) = signatures(credential, [&claim.bare, &self.message, unproved]);
        let proof = decoded(proof)?;
        if proof.len() != mask.len() || !credential.has_key(&xor(&proof, &mask)) {
            return Err(Error::Credentials);
        }
        Ok(format!("v={}", BASE64.encode(signature)).into_bytes())
    }
}

/// The client's and the server's, over all that was said before the proof.
fn signatures(credential: &Credential, said: [&str; 3]) -> (Vec<u8>, Vec<u8>) {
    let sign = |key| credential.hash.sign(key, said.join(",").as_bytes());
    (sign(&credential.stored_key), sign(&credential.server_key))
}

/// The values of the first fields, which must have these `keys`. Any further ones are extensions.
fn fields<'a, const N: usize>(message: &'a str, keys: [&str; N]) -> Result<[&'a str; N], Error> {
    let values = message.split(',').zip(keys).map_while(|(field, key)| field.strip_prefix(key));
    Vec::from_iter(values).try_into().map_err(|_| MALFORMED)
}

fn escaped(user: &str) -> String {
    user.replace('=', "=3D").replace(',', "=2C")
}

fn text(message: &[u8]) -> Result<&str, Error> {
    str::from_utf8(message).map_err(|_| MALFORMED)
}

fn decoded(base64: &str) -> Result<Vec<u8>, Error> {
    BASE64.decode(base64).map_err(|_| MALFORMED)
}

fn xor(one: &[u8], other: &[u8]) -> Vec<u8> {
    one.iter().zip(other).map(|(a, b)| a ^ b).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn challenge(
        user: &str,
        password: &str,
        credential: Credential,
        seed: u8,
    ) -> (Challenge, ClientFinal, Vec<u8>) {
        let (opening, first) = ScramClient::new(credential.hash, user, &password.into(), [1; 24]);
        let (challenge, second) =
            ScramServer::read(&first).unwrap().challenge(credential, [seed; 24]);
        let (answer, third) = opening.answer(&second).unwrap();
        (challenge, answer, third)
    }

    fn credential(hash: Hash) -> Credential {
        Credential::new(hash, &"right".into(), [7; 16])
    }

    #[test]
    fn the_figures_of_rfc_7677_come_out() {
        let (hash, password) = (Hash::Sha256, "pencil".into());
        let salt = decoded("W22ZaJ0SNY7soEsUEjb6gQ==").unwrap();
        let credential =
            Credential::of_salted(hash, &hash.salt(&password, &salt, 4096), salt, 4096);
        let (opening, first) =
            ScramClient::with_nonce(hash, "user", &password, "rOprNGfwEbeRWgbNEkqO".into());
        let (challenge, second) = ScramServer::read(&first)
            .unwrap()
            .challenge_with(credential, "%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0");
        let (answer, third) = opening.answer(&second).unwrap();
        let fourth = challenge.verify(&third).unwrap();

        assert!(third.ends_with(b",p=dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ="));
        assert_eq!(fourth, b"v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=");
        assert_eq!(answer.confirm(&fourth), Ok(()));
    }

    #[test]
    fn only_the_right_password_gets_in() {
        for hash in Hash::ALL {
            let verdict = |password, credential| {
                let (challenge, _, proof) = challenge("a,=2C", password, credential, 2);
                assert_eq!(challenge.user(), "a,=2C");
                challenge.verify(&proof).map(drop)
            };
            assert_eq!(verdict("right", credential(hash)), Ok(()));
            assert_eq!(verdict("wrong", credential(hash)), Err(Error::Credentials));
            assert_eq!(
                verdict("", Credential::decoy(Some(hash), "a", b"key", [].iter())),
                Err(Error::Credentials)
            );
            assert!(
                credential(hash).fits(&"right".into()) && !credential(hash).fits(&"Right".into())
            );
        }
    }

    #[test]
    fn an_overheard_exchange_is_of_no_use_to_either_end() {
        let [(first, _, proof), (second, answer, _)] =
            [2, 3].map(|seed| challenge("a", "right", credential(Hash::Sha256), seed));
        assert!(second.verify(&proof).is_err());
        assert_eq!(answer.confirm(&first.verify(&proof).unwrap()), Err(Error::Impostor));
    }

    #[test]
    fn odd_claims_and_challenges_are_refused() {
        for claim in [
            "",
            "n,,",
            "p=tls,,n=a,r=b",
            "n,a=root,n=a,r=b",
            "n,,n=a=,r=b",
            "n,,n=,r=b",
            "n,,n=a,r=b,tokenauth=true",
        ] {
            assert!(ScramServer::read(claim.as_bytes()).is_err(), "{claim}");
        }
        for challenge in
            ["r=ab,s=AA==,i=1", "r=ab,s=AA==,i=999999", "r=a,s=AA==,i=4096", "r=xb,s=AA==,i=4096"]
        {
            let (opening, _) = ScramClient::with_nonce(Hash::Sha256, "a", &"p".into(), "a".into());
            assert!(opening.answer(challenge.as_bytes()).is_err(), "{challenge}");
        }
    }
}
