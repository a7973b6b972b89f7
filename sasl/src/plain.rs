//! PLAIN (RFC 4616): one message, with the password in it.

use crate::{Error, Secret};

/// What a client sends.
pub fn message(user: &str, password: &Secret) -> Vec<u8> {
    ["", user, password.expose()].join("\0").into_bytes()
}

/// The user and the password in a client's message.
///
/// # Errors
/// If it is malformed, or asks to act as somebody else.
pub fn read(message: &[u8]) -> Result<(String, Secret), Error> {
    let malformed = Error::Malformed("the message is not a name and a password");
    match Vec::from_iter(str::from_utf8(message).map_err(|_| malformed)?.splitn(4, '\0'))[..] {
        [_, "", _] | [_, _, ""] => Err(malformed),
        [acts_as, user, password] if acts_as.is_empty() || acts_as == user => {
            Ok((user.to_owned(), password.into()))
        }
        [_, _, _] => Err(Error::Malformed("a user cannot act as another")),
        _ => Err(malformed),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_name_and_a_password_are_taken() {
        let expected = Ok(("ann".to_owned(), "pw".into()));
        assert_eq!(read(&message("ann", &"pw".into())), expected);
        assert_eq!(read(b"ann\0ann\0pw"), expected);
        for bad in
            [&b"root\0ann\0pw"[..], b"\0ann\0", b"\0\0pw", b"ann\0pw", b"\0a\0b\0c", b"\0\xff\0p"]
        {
            assert!(read(bad).is_err(), "{bad:?}");
        }
    }
}
