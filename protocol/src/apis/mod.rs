//! A table per API. The `table` module explains how to read and write one.

pub mod api_versions;
pub mod create_topics;
pub mod delete_topics;
pub mod fetch;
pub mod find_coordinator;
pub mod init_producer_id;
pub mod list_offsets;
pub mod metadata;
pub mod produce;

#[cfg(feature = "schema")]
pub(crate) fn visit_all(visitor: &mut impl crate::schema::Visitor) {
    visitor.visit::<api_versions::ApiVersionsRequest>();
    visitor.visit::<create_topics::CreateTopicsRequest>();
    visitor.visit::<delete_topics::DeleteTopicsRequest>();
    visitor.visit::<fetch::FetchRequest>();
    visitor.visit::<find_coordinator::FindCoordinatorRequest>();
    visitor.visit::<init_producer_id::InitProducerIdRequest>();
    visitor.visit::<list_offsets::ListOffsetsRequest>();
    visitor.visit::<metadata::MetadataRequest>();
    visitor.visit::<produce::ProduceRequest>();
}
