//! Certificates and keys as PEM, however an editor or a settings file has laid it out.

use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use pkcs8::EncryptedPrivateKeyInfoRef;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use super::Error;

/// Several times all the public CAs together.
const MAX_FILE_BYTES: usize = 1 << 20;
const REENCRYPT: &str = "convert it with: openssl pkcs8 -topk8 -v2 aes256 -in old.pem -out new.pem";

/// The certificates and keys of one text. Whatever lies between them is passed over, and line
/// breaks count as any other space.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Pem(Vec<(String, Vec<u8>)>);

impl Pem {
    /// Reads a file of at most 1 MiB. Blocks.
    ///
    /// # Errors
    /// If it cannot be read, or is not PEM. For one of Java's key stores, the error has the command
    /// that converts it.
    pub fn read(path: &Path) -> Result<Self, Error> {
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes))
            .map_err(|error| Error::new(format_args!("cannot read the file: {error}")))?;
        // Only a name that is safe to paste goes into a command.
        let is_plain = |char: char| char.is_ascii_alphanumeric() || "/._-".contains(char);
        let name = path.to_str().filter(|name| name.chars().all(is_plain)).unwrap_or("FILE");
        match bytes[..] {
            [0xfe, 0xed, 0xfe, 0xed, ..] | [0xce, 0xce, 0xce, 0xce, ..] => {
                Err(Error::new(format_args!(
                    "this is a JKS store; convert it to PEM with: keytool -importkeystore \
                     -srckeystore {name} -destkeystore store.p12 -deststoretype PKCS12 && \
                     openssl pkcs12 -in store.p12 -nodes -out store.pem"
                )))
            }
            [0x30, 0x80..=0x83, ..] => Err(Error::new(format_args!(
                "this is a PKCS#12 store or other DER; convert a store to PEM with: openssl pkcs12 \
                 -in {name} -nodes -out store.pem"
            ))),
            _ if bytes.len() > MAX_FILE_BYTES => Err(Error::new("the file is over 1 MiB")),
            _ => Self::parse(&bytes),
        }
    }

    /// Reads a text that is at hand.
    ///
    /// # Errors
    /// If it has no `-----BEGIN` block, or a damaged one. The error quotes none of it.
    pub fn parse(text: &[u8]) -> Result<Self, Error> {
        // A byte-order mark chooses UTF-16 instead. Bytes that do not decode matter only inside a
        // block, which is then not base64.
        let (text, ..) = encoding_rs::UTF_8.decode(text);
        let blocks: Vec<_> =
            text.split("-----BEGIN ").skip(1).map(block).collect::<Result<_, _>>()?;
        if blocks.is_empty() {
            return Err(Error::new(
                "this is not PEM: it has no -----BEGIN line in UTF-8, or in UTF-16 with a byte-order mark",
            ));
        }
        Ok(Self(blocks))
    }

    pub(super) fn certificates(&self) -> Result<Vec<CertificateDer<'static>>, Error> {
        let blocks = self.0.iter().filter(|(label, _)| label == "CERTIFICATE");
        let found = Vec::from_iter(blocks.map(|(_, der)| der.clone().into()));
        if found.is_empty() { Err(Error::new("there is no certificate in it")) } else { Ok(found) }
    }

    pub(super) fn key(&self, password: Option<&str>) -> Result<PrivateKeyDer<'static>, Error> {
        let mut keys = self.0.iter().filter(|(label, _)| label.ends_with("PRIVATE KEY"));
        let (label, der) =
            keys.next().ok_or_else(|| Error::new("there is no private key in it"))?;
        if keys.next().is_some() {
            return Err(Error::new("there are several private keys in it; keep one"));
        }
        Ok(match label.as_str() {
            "RSA PRIVATE KEY" => PrivateKeyDer::Pkcs1(der.clone().into()),
            "EC PRIVATE KEY" => PrivateKeyDer::Sec1(der.clone().into()),
            "ENCRYPTED PRIVATE KEY" => PrivateKeyDer::Pkcs8(decrypt(der, password)?.into()),
            _ => PrivateKeyDer::Pkcs8(der.clone().into()),
        })
    }
}

/// Leaves out the contents, which may be a key.
impl fmt::Debug for Pem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pem").field("blocks", &self.0.len()).finish()
    }
}

/// `text` follows a `-----BEGIN `.
fn block(text: &str) -> Result<(String, Vec<u8>), Error> {
    let cut_short = || Error::new("a -----BEGIN line has no -----END line to match");
    let (label, rest) = text.split_once("-----").ok_or_else(cut_short)?;
    let (body, _) = rest.split_once(&format!("-----END {label}-----")).ok_or_else(cut_short)?;
    if body.contains("Proc-Type:") {
        return Err(Error::new(format_args!("the key has OpenSSL's old encryption; {REENCRYPT}")));
    }
    let der = BASE64_STANDARD.decode(String::from_iter(body.split_whitespace()));
    Ok((label.to_owned(), der.map_err(|_| Error::new("a block is not valid base64"))?))
}

fn decrypt(der: &[u8], password: Option<&str>) -> Result<Vec<u8>, Error> {
    let unknown = |_| Error::new(format_args!("the key's encryption is not PBES2; {REENCRYPT}"));
    let encrypted = EncryptedPrivateKeyInfoRef::try_from(der).map_err(unknown)?;
    let password = password.ok_or_else(|| Error::new("the key is encrypted; give its password"))?;
    let key = encrypted.decrypt(password).map_err(|_| Error::new("the key's password is wrong"))?;
    Ok(key.as_bytes().to_vec())
}

#[cfg(all(test, not(ottla_loom)))]
mod tests {
    use super::*;

    const CLEAN: &str = "-----BEGIN CERTIFICATE-----\nAQID\nBAU=\n-----END CERTIFICATE-----\n";

    #[test]
    fn layout_and_encoding_do_not_matter() {
        let utf16 =
            Vec::from_iter(format!("\u{feff}{CLEAN}").encode_utf16().flat_map(u16::to_le_bytes));
        for text in [
            CLEAN.replace('\n', "\r\n").into_bytes(),
            CLEAN.replace('\n', " ").into_bytes(),
            CLEAN.replace('\n', " \n\n\t").into_bytes(),
            format!("\u{feff}Bag Attributes: é\n{CLEAN}trailing").into_bytes(),
            utf16,
        ] {
            assert_eq!(Pem::parse(&text).unwrap().certificates().unwrap()[0][..], [1, 2, 3, 4, 5]);
        }
    }

    #[test]
    fn what_is_not_pem_is_named() {
        let file = tempfile::NamedTempFile::new().unwrap();
        for (bytes, expected) in [
            (&b"\xfe\xed\xfe\xed\0\0\0\x02"[..], "keytool -importkeystore -srckeystore /"),
            (b"\x30\x82\x01\x02", "openssl pkcs12 -in /"),
            (b"", "no -----BEGIN"),
            (&CLEAN.as_bytes()[..35], "no -----END"),
            (CLEAN.replace("AQ", "A?").as_bytes(), "base64"),
            (CLEAN.replace("AQ", "Proc-Type: 4,ENCRYPTED").as_bytes(), "openssl pkcs8"),
            (&vec![b' '; MAX_FILE_BYTES + 1], "over 1 MiB"),
        ] {
            std::fs::write(&file, bytes).unwrap();
            let error = Pem::read(file.path()).unwrap_err().to_string();
            assert!(error.contains(expected), "{error}");
        }
    }
}
