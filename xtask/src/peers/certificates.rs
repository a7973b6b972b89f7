//! An authority of this run's own, and the certificates that it has signed.

use std::fs;
use std::path::PathBuf;
use std::sync::Mutex;

use anyhow::Result;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType, IsCa, KeyPair,
};

use super::{empty_directory, target};

/// The directory with `ca.pem`, and with `node.pem`, `app.pem` and `forged.pem`, which each hold a key
/// too. The last is like `app.pem`, but for its authority's key.
pub(crate) fn certificates() -> Result<PathBuf> {
    static IS_MADE: Mutex<bool> = Mutex::new(false);
    let mut is_made = IS_MADE.lock().expect("nothing panics under it");
    let directory = target().join("peers/tls");
    if !*is_made {
        empty_directory(&directory)?;
        let authority = || {
            let mut params = params("Authority", &[])?;
            params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
            anyhow::Ok(CertifiedIssuer::self_signed(params, KeyPair::generate()?)?)
        };
        let (ours, forger) = (authority()?, authority()?);
        fs::write(directory.join("ca.pem"), ours.pem())?;
        for (file, name, issuer) in
            [("node", "node", &ours), ("app", "app", &ours), ("forged", "app", &forger)]
        {
            let key = KeyPair::generate()?;
            let certificate = params(name, &["127.0.0.1"])?.signed_by(&key, issuer)?;
            fs::write(
                directory.join(format!("{file}.pem")),
                key.serialize_pem() + &certificate.pem(),
            )?;
        }
        *is_made = true;
    }
    Ok(directory)
}

fn params(name: &str, hosts: &[&str]) -> Result<CertificateParams> {
    let mut params = CertificateParams::new(Vec::from_iter(hosts.iter().map(|&it| it.to_owned())))?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::OrganizationName, "Shop,Inc");
    params.distinguished_name.push(DnType::CommonName, name);
    Ok(params)
}
