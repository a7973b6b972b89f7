//! Frames of every API, in both directions. What has been encoded once never changes again.

use bytes::Bytes;
use ottla_protocol::schema::{self, Reflect, Visitor, specimen};
use ottla_protocol::{
    Request, RequestPrefix, TopicId, decode_request, decode_response, encode_request,
    encode_response,
};

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    struct Seeds(Vec<Vec<u8>>);

    impl Visitor for Seeds {
        fn visit<R: Request<Response: Reflect> + Reflect>(&mut self) {
            for version in R::VERSIONS {
                let request = specimen::<R>(version, "t", TopicId::from_bytes([1; 16]));
                self.0.push(
                    encode_request(0, version, Some("c"), &request)
                        .expect("a specimen encodes")
                        .into(),
                );
            }
        }
    }

    let mut seeds = Seeds(Vec::new());
    schema::visit_all(&mut seeds);
    seeds.0
}

/// The input is a request. Less its API key and version, it is also read as a response.
pub(crate) fn run(input: &[u8]) {
    struct Decode(RequestPrefix, Bytes);

    impl Visitor for Decode {
        fn visit<R: Request<Response: Reflect> + Reflect>(&mut self) {
            let Self(RequestPrefix { key, version, .. }, frame) = self;
            if *key == R::KEY {
                settles(frame.clone(), |frame| {
                    encode_request(0, *version, None, &decode_request::<R>(frame).ok()?.1).ok()
                });
                settles(frame.slice(4..), |frame| {
                    let (_, response) = decode_response::<R>(*version, frame).ok()?;
                    Some(encode_response::<R>(0, *version, &response).ok()?.bytes)
                });
            }
        }
    }

    if let Ok(prefix) = RequestPrefix::peek(input) {
        schema::visit_all(&mut Decode(prefix, Bytes::copy_from_slice(input)));
    }
}

fn settles(frame: Bytes, recode: impl Fn(Bytes) -> Option<Bytes>) {
    if let Some(once) = recode(frame) {
        assert_eq!(recode(once.clone()), Some(once));
    }
}
