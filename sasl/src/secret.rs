//! Passwords: holding one, and where they come from.

use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use subtle::ConstantTimeEq;

use crate::Hash;

const MAX_PASSWORD_FILE_BYTES: usize = 4096;

/// Text that is never shown, and is compared in constant time.
#[derive(Clone, Default)]
pub struct Secret(String);

impl Secret {
    /// The text.
    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl<T: Into<String>> From<T> for Secret {
    fn from(text: T) -> Self {
        Self(text.into())
    }
}

impl PartialEq for Secret {
    fn eq(&self, other: &Self) -> bool {
        // Digests have one length, whatever the texts'.
        let digest = |secret: &Self| Hash::Sha256.digest(secret.0.as_bytes());
        digest(self).ct_eq(&digest(other)).into()
    }
}

impl Eq for Secret {}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("[hidden]")
    }
}

/// Whether the setting of this name, a broker's or a client's, holds a password or a private key.
pub fn is_secret_setting(name: &str) -> bool {
    let ends = [
        ".password",
        ".passphrase",
        ".secret",
        ".secret.key",
        "sasl.jaas.config",
        "ssl.keystore.key",
    ];
    ends.iter().any(|end| name.ends_with(end))
}

/// The password in a file: its one line, less the line's end. The file is UTF-8, or UTF-16 with a
/// byte-order mark. Blocks.
///
/// # Errors
/// What is wrong with the file.
pub fn read_password(path: &Path) -> Result<Secret, String> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_PASSWORD_FILE_BYTES as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| format!("cannot read the file: {error}"))?;
    Ok(password_in(&bytes)?)
}

fn password_in(file: &[u8]) -> Result<Secret, &'static str> {
    if file.len() > MAX_PASSWORD_FILE_BYTES {
        return Err("the file is over 4 KiB; is it the right one?");
    }
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(file);
    if is_malformed || text.contains('\0') {
        return Err(
            "the file is neither UTF-8 nor UTF-16 with a byte-order mark; save it as UTF-8",
        );
    }
    let lines = text.split(['\r', '\n']);
    match Vec::from_iter(lines.filter(|line| !line.trim().is_empty()))[..] {
        [] => Err("the password is empty"),
        [line] if line.trim() != line => {
            Err("the password starts or ends with a space; remove that")
        }
        [line] => Ok(line.into()),
        _ => Err("the file has several lines; keep only the password"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_file_gives_the_same_password_however_it_was_saved() {
        for file in ["a b", "a b\n", "a b\r\n", "\u{feff}a b\r\n\r\n", "\na b", "a b\n  \n"] {
            assert_eq!(password_in(file.as_bytes()).unwrap().expose(), "a b");
        }
        for utf16 in [b"\xff\xfe\xe9\0\n\0", b"\xfe\xff\0\xe9\0\n"] {
            assert_eq!(password_in(utf16).unwrap().expose(), "é");
        }
        for file in [&b""[..], b"\n", b"a\nb", b"a \n", b"caf\xe9", b"\xff\xfea", b"a\0"] {
            assert!(password_in(file).is_err(), "{file:?}");
        }
    }
}
