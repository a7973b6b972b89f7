//! A certificate's subject, spelled as Java's `X500Principal` does, since access rules name it so,
//! and the few other fields that rustls does not give.

use std::fmt::Write;
use std::iter;

use pkcs8::ObjectIdentifier;
use pkcs8::der::asn1::AnyRef;
use pkcs8::der::{Decode, Encode, Reader, SliceReader, Tag, TagNumber, Tagged};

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
const EXTENSIONS: Tag = Tag::ContextSpecific { constructed: true, number: TagNumber(3) };

/// `None` if the certificate is malformed.
pub(super) fn of(certificate: &[u8]) -> Option<String> {
    let show = |part| {
        let attributes: Option<Vec<_>> = items(part)?.into_iter().map(attribute).collect();
        Some(attributes?.join("+"))
    };
    let parts: Option<Vec<_>> = subject_parts(certificate)?.into_iter().rev().map(show).collect();
    Some(parts?.join(","))
}

/// The subject's last CN, which is its most specific.
pub(super) fn common_name(certificate: &[u8]) -> Option<String> {
    let pairs = subject_parts(certificate)?.into_iter().filter_map(items).flatten();
    pairs.rev().find_map(|pair| match items(pair)?[..] {
        [kind, value] if kind.decode_as::<ObjectIdentifier>().ok()? == COMMON_NAME => text(value),
        _ => None,
    })
}

/// The kind and the value of each extension. `None` if the certificate is malformed.
pub(super) fn extensions(certificate: &[u8]) -> Option<Vec<(ObjectIdentifier, &[u8])>> {
    let Some(wrapped) = signed_fields(certificate)?.into_iter().find(|it| it.tag() == EXTENSIONS)
    else {
        return Some(Vec::new());
    };
    let extensions = items(*items(wrapped)?.first()?)?.into_iter().map(|extension| {
        let fields = items(extension)?;
        Some((fields.first()?.decode_as().ok()?, fields.last()?.value()))
    });
    extensions.collect()
}

/// An extension's value that is a list of identifiers.
pub(super) fn identifiers(list: &[u8]) -> Option<Vec<ObjectIdentifier>> {
    items(AnyRef::from_der(list).ok()?)?.into_iter().map(|it| it.decode_as().ok()).collect()
}

fn signed_fields(certificate: &[u8]) -> Option<Vec<AnyRef<'_>>> {
    items(*items(AnyRef::from_der(certificate).ok()?)?.first()?)
}

fn subject_parts(certificate: &[u8]) -> Option<Vec<AnyRef<'_>>> {
    let fields = signed_fields(certificate)?.into_iter();
    // After the optional version come the serial number, the algorithm, the issuer and the dates.
    items(fields.filter(|it| !it.tag().is_context_specific()).nth(4)?)
}

fn items(list: AnyRef<'_>) -> Option<Vec<AnyRef<'_>>> {
    let mut reader = SliceReader::new(list.value()).ok()?;
    iter::from_fn(|| (!reader.is_finished()).then(|| AnyRef::decode(&mut reader).ok())).collect()
}

fn attribute(pair: AnyRef<'_>) -> Option<String> {
    let [kind, value] = items(pair)?[..] else { return None };
    let kind = kind.decode_as::<ObjectIdentifier>().ok()?.to_string();
    let keyword = KEYWORDS.iter().find(|(number, _)| *number == kind).map(|(_, word)| *word);
    if let Some((keyword, text)) = keyword.zip(text(value)) {
        return Some(format!("{keyword}={}", escaped(&text)));
    }
    let mut shown = format!("{}=#", keyword.unwrap_or(&kind));
    value.to_der().ok()?.iter().try_for_each(|byte| write!(shown, "{byte:02x}")).ok()?;
    Some(shown)
}

fn text(value: AnyRef<'_>) -> Option<String> {
    match value.tag() {
        Tag::Utf8String | Tag::PrintableString | Tag::Ia5String | Tag::TeletexString => {
            String::from_utf8(value.value().to_vec()).ok()
        }
        Tag::BmpString => {
            let (units, []) = value.value().as_chunks() else { return None };
            char::decode_utf16(units.iter().copied().map(u16::from_be_bytes))
                .map(Result::ok)
                .collect()
        }
        _ => None,
    }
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
}
