//! What must hold of every table, also in the versions that the oracle lacks.

use ottla_protocol::schema::{self, Reflect, Type};
use ottla_protocol::{
    Data, RecordKey, Request, decode_request, decode_response, encode_request, encode_response,
};

use crate::generate;

#[test]
fn every_version_reads_back_what_it_wrote() {
    struct RoundTrip;

    impl schema::Visitor for RoundTrip {
        fn visit<R: Request<Response: Reflect> + Reflect>(&mut self) {
            for (version, seed) in R::VERSIONS.flat_map(|each| (0..20).map(move |s| (each, s))) {
                let request: R = generate::message(version, seed);
                let frame = encode_request(1, version, None, &request).unwrap();
                assert_eq!(decode_request::<R>(frame).unwrap().1, request, "v{version}");

                let response = generate::message(version, seed);
                let frame = encode_response::<R>(1, version, &response).unwrap().bytes;
                assert_eq!(decode_response::<R>(version, frame), Ok((1, response)), "v{version}");
            }
        }
    }

    schema::visit_all(&mut RoundTrip);
}

/// The writer relies on both: it keeps the table's order, and does not ask whether tags exist yet.
#[test]
fn tags_rise_and_occur_only_in_flexible_versions() {
    fn check(ty: &Type, flexible_from: i16) {
        match ty {
            Type::Array(inner) | Type::Nullable(inner) => check(inner, flexible_from),
            Type::Struct(members) => {
                let tags = members.iter().filter_map(|member| member.tag);
                assert!(tags.is_sorted_by(|earlier, later| earlier < later), "{members:?}");
                for member in members {
                    let flexible = *member.versions.start() >= flexible_from;
                    assert!(member.tag.is_none() || flexible, "{member:?}");
                    check(&member.ty, flexible_from);
                }
            }
            _ => {}
        }
    }

    struct Tags;

    impl schema::Visitor for Tags {
        fn visit<R: Request<Response: Reflect> + Reflect>(&mut self) {
            check(&R::ty(), R::FLEXIBLE_FROM);
            check(&R::Response::ty(), R::FLEXIBLE_FROM);
        }
    }

    impl schema::DataVisitor for Tags {
        fn embedded<D: Data + Reflect>(&mut self) {
            check(&D::ty(), D::FLEXIBLE_FROM);
        }

        fn record<K: RecordKey<Value: Reflect> + Reflect>(&mut self) {
            check(&K::ty(), i16::MAX);
            check(&K::Value::ty(), K::Value::FLEXIBLE_FROM);
        }
    }

    schema::visit_all(&mut Tags);
    schema::visit_data(&mut Tags);
}
