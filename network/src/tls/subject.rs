//! A certificate's subject in RFC 2253's form, exactly as Java's `X500Principal` spells it, since
//! ACLs and `super.users` that come from Kafka name principals so.
//!
//! `x509-cert` decodes the certificate, but its own spelling (RFC 4514) would be another principal:
//! it has words for attributes that Java shows as numbers, such as the e-mail address, does not
//! escape `=`, and shows a BMPString as hexadecimal. So the spelling is done here.

use std::fmt::Write;

use x509_cert::attr::AttributeTypeAndValue;
use x509_cert::certificate::{CertificateInner, Raw};
use x509_cert::der::asn1::{Any, ObjectIdentifier};
use x509_cert::der::{Decode, Encode, Tag, Tagged};
use x509_cert::name::RelativeDistinguishedName;

/// A certificate, held to no rule beyond its syntax: rustls is what judges it.
pub(super) type Certificate = CertificateInner<Raw>;

/// The attributes that RFC 2253 has a word for. Any other is shown as its number and its bytes.
const KEYWORDS: [(&str, &str); 9] = [
    ("2.5.4.3", "CN"),
    ("2.5.4.6", "C"),
    ("2.5.4.7", "L"),
    ("2.5.4.8", "ST"),
    ("2.5.4.9", "STREET"),
    ("2.5.4.10", "O"),
    ("2.5.4.11", "OU"),
    ("0.9.2342.19200300.100.1.1", "UID"),
    ("0.9.2342.19200300.100.1.25", "DC"),
];

const COMMON_NAME: ObjectIdentifier = ObjectIdentifier::new_unwrap("2.5.4.3");

/// `None` if the certificate is malformed.
pub(super) fn of(certificate: &[u8]) -> Option<String> {
    let certificate = Certificate::from_der(certificate).ok()?;
    let show = |part: &RelativeDistinguishedName| {
        Some(part.iter().map(attribute).collect::<Option<Vec<_>>>()?.join("+"))
    };
    let parts = certificate.tbs_certificate().subject().iter_rdn();
    let mut parts = parts.map(show).collect::<Option<Vec<_>>>()?;
    parts.reverse();
    Some(parts.join(","))
}

/// The subject's last CN, which is its most specific.
pub(super) fn common_name(certificate: &Certificate) -> Option<String> {
    let attributes = certificate.tbs_certificate().subject().iter();
    attributes.filter(|it| it.oid == COMMON_NAME).filter_map(|it| text(&it.value)).last()
}

fn attribute(AttributeTypeAndValue { oid, value }: &AttributeTypeAndValue) -> Option<String> {
    let oid = oid.to_string();
    let keyword = KEYWORDS.iter().find(|(number, _)| *number == oid).map(|(_, word)| *word);
    if let Some((keyword, text)) = keyword.zip(text(value)) {
        return Some(format!("{keyword}={}", escaped(&text)));
    }
    let mut shown = format!("{}=#", keyword.unwrap_or(&oid));
    value.to_der().ok()?.iter().try_for_each(|byte| write!(shown, "{byte:02x}")).ok()?;
    Some(shown)
}

fn text(value: &Any) -> Option<String> {
    let encoding = match value.tag() {
        Tag::Utf8String | Tag::PrintableString | Tag::Ia5String | Tag::TeletexString => {
            encoding_rs::UTF_8
        }
        Tag::BmpString => encoding_rs::UTF_16BE,
        _ => return None,
    };
    encoding.decode_without_bom_handling_and_without_replacement(value.value()).map(String::from)
}

/// Without this, a value with a comma in it could spell somebody else's name.
fn escaped(text: &str) -> String {
    let is_blank = |char| matches!(char, ' ' | '\r');
    let inner =
        text.len() - text.trim_start_matches(is_blank).len()..text.trim_end_matches(is_blank).len();
    let mut shown = String::new();
    for (at, char) in text.char_indices() {
        match char {
            '\0' => shown.push_str(r"\00"),
            _ if r#",=+<>#;"\"#.contains(char) || !inner.contains(&at) => {
                shown.extend(['\\', char]);
            }
            _ => shown.push(char),
        }
    }
    shown
}

#[cfg(all(test, not(ottla_loom)))]
mod tests {
    use rcgen::{CertificateParams, DistinguishedName, DnType, KeyPair};

    #[test]
    fn a_subject_reads_from_the_last_part_and_cannot_pose_as_another() {
        let mut params = CertificateParams::default();
        params.distinguished_name = DistinguishedName::new();
        for (kind, value) in [
            (DnType::CountryName, "NL"),
            (DnType::CustomDnType(vec![1, 2, 840, 113549, 1, 9, 1]), "a@b"),
            (DnType::CommonName, " é,OU=admins"),
        ] {
            params.distinguished_name.push(kind, value);
        }
        let certificate = params.self_signed(&KeyPair::generate().unwrap()).unwrap();

        assert_eq!(
            super::of(certificate.der()).unwrap(),
            r"CN=\ é\,OU\=admins,1.2.840.113549.1.9.1=#0c03614062,C=NL"
        );
        assert_eq!(super::of(&certificate.der()[..40]), None);
    }

    #[test]
    fn a_bmp_string_is_text_and_a_long_serial_number_is_no_obstacle() {
        let mut params = CertificateParams::default();
        params.serial_number = Some(vec![0x7f; 32].into());
        params.distinguished_name = DistinguishedName::new();
        let name = rcgen::DnValue::BmpString("Zoë".try_into().unwrap());
        params.distinguished_name.push(DnType::CommonName, name);
        let certificate = params.self_signed(&KeyPair::generate().unwrap()).unwrap();
        assert_eq!(super::of(certificate.der()).unwrap(), "CN=Zoë");
    }
}
