//! A CA of this run's own, and the certificates that it has signed.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use anyhow::Result;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType, IsCa, KeyPair,
};

use crate::{empty_directory, target_dir};

/// A directory that [`write_certificates`] has filled, once for this process.
pub fn certificates() -> Result<PathBuf> {
    static IS_WRITTEN: Mutex<bool> = Mutex::new(false);
    let mut is_written = IS_WRITTEN.lock().expect("nothing panics under this lock");
    let directory = target_dir().join("tls");
    if !*is_written {
        empty_directory(&directory)?;
        write_certificates(&directory)?;
        *is_written = true;
    }
    Ok(directory)
}

/// Writes `ca.pem`, and `node.pem`, `app.pem` and `forged.pem`, which each hold a key too. The last
/// has the subject and issuer of `app.pem`, but another key has signed it.
pub fn write_certificates(directory: &Path) -> Result<()> {
    let (trusted, untrusted) = (new_ca()?, new_ca()?);
    fs::write(directory.join("ca.pem"), trusted.pem())?;
    for (file, name, issuer) in
        [("node", "node", &trusted), ("app", "app", &trusted), ("forged", "app", &untrusted)]
    {
        let key = new_key()?;
        let certificate = params(name, &["127.0.0.1"])?.signed_by(&key, issuer)?;
        fs::write(directory.join(format!("{file}.pem")), key.serialize_pem() + &certificate.pem())?;
    }
    Ok(())
}

fn new_ca() -> Result<CertifiedIssuer<'static, KeyPair>> {
    let mut params = params("Authority", &[])?;
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    Ok(CertifiedIssuer::self_signed(params, new_key()?)?)
}

/// P-256, as in the manual's own steps.
fn new_key() -> Result<KeyPair> {
    Ok(KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?)
}

fn params(name: &str, hosts: &[&str]) -> Result<CertificateParams> {
    let mut params = CertificateParams::new(Vec::from_iter(hosts.iter().map(|&it| it.to_owned())))?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::OrganizationName, "Shop,Inc");
    params.distinguished_name.push(DnType::CommonName, name);
    Ok(params)
}
