//! The table of handlers. Each API has a file of its own, and is handed only the services that it
//! uses.
//!
//! Handlers run on the connection's processor, so they must not block.

mod admin;
mod call;
mod cluster;
mod codes;
mod context;
mod groups;
mod records;
mod security;
mod topics;
mod transactions;

use std::ops::RangeInclusive;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Instant;

pub(crate) use admin::Admin;
use bytes::Bytes;
use call::Call;
use context::ConnectionContext;
use ottla_controller::access::QuotaKind;
use ottla_network::{Handler, Outcome, Peer};
use ottla_protocol::add_offsets_to_txn::AddOffsetsToTxnRequest;
use ottla_protocol::add_partitions_to_txn::AddPartitionsToTxnRequest;
use ottla_protocol::alter_client_quotas::AlterClientQuotasRequest;
use ottla_protocol::alter_configs::AlterConfigsRequest;
use ottla_protocol::alter_partition_reassignments::AlterPartitionReassignmentsRequest;
use ottla_protocol::alter_stray_logs::AlterStrayLogsRequest;
use ottla_protocol::alter_user_scram_credentials::AlterUserScramCredentialsRequest;
use ottla_protocol::api_versions::ApiVersionsRequest;
use ottla_protocol::consumer_group_describe::ConsumerGroupDescribeRequest;
use ottla_protocol::consumer_group_heartbeat::ConsumerGroupHeartbeatRequest;
use ottla_protocol::create_acls::CreateAclsRequest;
use ottla_protocol::create_partitions::CreatePartitionsRequest;
use ottla_protocol::create_topics::CreateTopicsRequest;
use ottla_protocol::delete_acls::DeleteAclsRequest;
use ottla_protocol::delete_groups::DeleteGroupsRequest;
use ottla_protocol::delete_records::DeleteRecordsRequest;
use ottla_protocol::delete_topics::DeleteTopicsRequest;
use ottla_protocol::describe_acls::DescribeAclsRequest;
use ottla_protocol::describe_client_quotas::DescribeClientQuotasRequest;
use ottla_protocol::describe_cluster::DescribeClusterRequest;
use ottla_protocol::describe_configs::DescribeConfigsRequest;
use ottla_protocol::describe_groups::DescribeGroupsRequest;
use ottla_protocol::describe_health::DescribeHealthRequest;
use ottla_protocol::describe_log_dirs::DescribeLogDirsRequest;
use ottla_protocol::describe_producers::DescribeProducersRequest;
use ottla_protocol::describe_quorum::DescribeQuorumRequest;
use ottla_protocol::describe_releases::DescribeReleasesRequest;
use ottla_protocol::describe_stray_logs::DescribeStrayLogsRequest;
use ottla_protocol::describe_topic_partitions::DescribeTopicPartitionsRequest;
use ottla_protocol::describe_transactions::DescribeTransactionsRequest;
use ottla_protocol::describe_user_scram_credentials::DescribeUserScramCredentialsRequest;
use ottla_protocol::discard_damaged_records::DiscardDamagedRecordsRequest;
use ottla_protocol::elect_leaders::ElectLeadersRequest;
use ottla_protocol::end_txn::EndTxnRequest;
use ottla_protocol::fetch::FetchRequest;
use ottla_protocol::find_coordinator::FindCoordinatorRequest;
use ottla_protocol::heartbeat::HeartbeatRequest;
use ottla_protocol::incremental_alter_configs::IncrementalAlterConfigsRequest;
use ottla_protocol::init_producer_id::InitProducerIdRequest;
use ottla_protocol::join_group::JoinGroupRequest;
use ottla_protocol::leave_group::LeaveGroupRequest;
use ottla_protocol::list_config_resources::ListConfigResourcesRequest;
use ottla_protocol::list_groups::ListGroupsRequest;
use ottla_protocol::list_offsets::ListOffsetsRequest;
use ottla_protocol::list_partition_reassignments::ListPartitionReassignmentsRequest;
use ottla_protocol::list_transactions::ListTransactionsRequest;
use ottla_protocol::metadata::MetadataRequest;
use ottla_protocol::offset_commit::OffsetCommitRequest;
use ottla_protocol::offset_delete::OffsetDeleteRequest;
use ottla_protocol::offset_fetch::OffsetFetchRequest;
use ottla_protocol::offset_for_leader_epoch::OffsetForLeaderEpochRequest;
use ottla_protocol::produce::ProduceRequest;
use ottla_protocol::sasl_authenticate::SaslAuthenticateRequest;
use ottla_protocol::sasl_handshake::SaslHandshakeRequest;
use ottla_protocol::sync_group::SyncGroupRequest;
use ottla_protocol::txn_offset_commit::TxnOffsetCommitRequest;
use ottla_protocol::unregister_broker::UnregisterBrokerRequest;
use ottla_protocol::update_features::UpdateFeaturesRequest;
use ottla_protocol::write_txn_markers::WriteTxnMarkersRequest;
use ottla_protocol::{ApiKey, Request, RequestPrefix, decode_request};
pub(crate) use records::fetch::FetchSessions;
pub(crate) use records::produce::{RefusedBatches, Validator};
pub(crate) use transactions::init_producer_id::ProducerIds;

use crate::config::Config;
use crate::coordinators::{GroupCoordinator, TransactionCoordinator};
use crate::metrics::RequestMeters;
use crate::partitions::Partitions;
use crate::security::{Authorizer, FrameRoute, QuotaManager, SaslAuthenticator};

/// What handlers may be given.
pub(crate) struct Services {
    pub(crate) config: Arc<Config>,
    pub(crate) partitions: Arc<Partitions>,
    pub(crate) admin: Admin,
    pub(crate) fetch_sessions: Arc<FetchSessions>,
    pub(crate) groups: GroupCoordinator,
    pub(crate) transactions: TransactionCoordinator,
    pub(crate) producer_ids: ProducerIds,
    pub(crate) validator: Validator,
    pub(crate) refused_batches: RefusedBatches,
    pub(crate) authenticator: SaslAuthenticator,
    /// `None` lets everyone do everything.
    pub(crate) authorizer: Option<Authorizer>,
    pub(crate) quotas: Arc<QuotaManager>,
    /// `None` if the node serves no metrics.
    pub(crate) meters: Option<RequestMeters>,
}

/// A future is as large as the largest that it may await, and is copied as it is passed on. So all
/// handlers but the two busiest go on the heap, or every request would copy 50 KiB.
macro_rules! pinned {
    (produce, $handler:expr) => {
        pin!($handler)
    };
    (fetch, $handler:expr) => {
        pin!($handler)
    };
    ($other:ident, $handler:expr) => {
        Box::pin($handler)
    };
}

macro_rules! handlers {
    ($($request:ty, $versions:expr => $group:ident::$module:ident($($service:ident),*);)+) => {
        /// Every API that is served, and its versions. ApiVersions answers from this.
        const SERVED: &[(ApiKey, RangeInclusive<i16>)] = &[$((<$request>::KEY, $versions)),+];

        /// `None` if the API or its version is not served.
        async fn dispatch(connection: &ApiHandler, prefix: RequestPrefix, frame: Bytes) -> Option<Outcome> {
            Some(match prefix.key {
                $(<$request>::KEY if ($versions).contains(&prefix.version) => {
                    match decode_request::<$request>(frame) {
                        Ok((header, request)) => {
                            let call = Call::new(&connection.client, prefix, header.client_id);
                            let quota = call.quota(QuotaKind::RequestTime);
                            let mut handler = pinned!($module, $group::$module::handle(call, request, $(&connection.services.$service),*));
                            connection.client.throttle.charge_time(quota, handler.as_mut()).await
                        }
                        Err(error) => Outcome::close(error),
                    }
                })+
                _ => return None,
            })
        }
    };
}

handlers! {
    ProduceRequest, 3..=13 => records::produce(partitions, transactions, validator, refused_batches);
    FetchRequest, 4..=18 => records::fetch(partitions, fetch_sessions, config);
    ListOffsetsRequest, 1..=11 => records::list_offsets(partitions);
    MetadataRequest, 0..=13 => topics::metadata(partitions, admin, config);
    OffsetCommitRequest, 2..=10 => groups::offset_commit(groups, partitions);
    OffsetFetchRequest, 1..=10 => groups::offset_fetch(groups, partitions);
    FindCoordinatorRequest, 0..=6 => groups::find_coordinator(partitions, admin, config);
    JoinGroupRequest, 0..=9 => groups::join_group(groups);
    HeartbeatRequest, 0..=4 => groups::heartbeat(groups);
    LeaveGroupRequest, 0..=5 => groups::leave_group(groups);
    SyncGroupRequest, 0..=5 => groups::sync_group(groups);
    DescribeGroupsRequest, 0..=6 => groups::describe_groups(groups);
    ListGroupsRequest, 0..=5 => groups::list_groups(groups);
    ApiVersionsRequest, 0..=5 => cluster::api_versions(admin, config);
    CreateTopicsRequest, 2..=7 => topics::create_topics(partitions, admin, config);
    DeleteTopicsRequest, 1..=6 => topics::delete_topics(partitions, admin, config);
    DeleteRecordsRequest, 0..=2 => records::delete_records(partitions);
    InitProducerIdRequest, 0..=5 => transactions::init_producer_id(producer_ids, transactions);
    AddPartitionsToTxnRequest, 0..=3 => transactions::add_partitions_to_txn(transactions, partitions);
    AddOffsetsToTxnRequest, 0..=4 => transactions::add_offsets_to_txn(transactions, admin, config);
    EndTxnRequest, 0..=5 => transactions::end_txn(transactions, producer_ids);
    WriteTxnMarkersRequest, 1..=2 => transactions::write_txn_markers(transactions);
    TxnOffsetCommitRequest, 0..=6 => transactions::txn_offset_commit(transactions, groups, partitions);
    DescribeProducersRequest, 0..=0 => records::describe_producers(partitions);
    DescribeTransactionsRequest, 0..=0 => transactions::describe_transactions(transactions);
    ListTransactionsRequest, 0..=2 => transactions::list_transactions(transactions, partitions);
    DeleteGroupsRequest, 0..=3 => groups::delete_groups(groups);
    OffsetDeleteRequest, 0..=0 => groups::offset_delete(groups, partitions);
    ConsumerGroupHeartbeatRequest, 0..=1 => groups::consumer_group_heartbeat(groups);
    ConsumerGroupDescribeRequest, 0..=1 => groups::consumer_group_describe(groups);
    OffsetForLeaderEpochRequest, 2..=4 => records::offset_for_leader_epoch(partitions);
    CreatePartitionsRequest, 0..=3 => topics::create_partitions(admin);
    DescribeConfigsRequest, 1..=4 => topics::describe_configs(partitions, config);
    AlterConfigsRequest, 0..=2 => topics::alter_configs(admin, config);
    IncrementalAlterConfigsRequest, 0..=1 => topics::incremental_alter_configs(admin, config);
    ListConfigResourcesRequest, 0..=1 => topics::list_config_resources(partitions);
    DescribeClusterRequest, 0..=2 => cluster::describe_cluster(partitions, config);
    DescribeQuorumRequest, 0..=2 => cluster::describe_quorum(admin);
    DescribeTopicPartitionsRequest, 0..=0 => topics::describe_topic_partitions(partitions, config);
    DescribeLogDirsRequest, 1..=5 => cluster::describe_log_dirs(partitions);
    ElectLeadersRequest, 0..=2 => topics::elect_leaders(admin);
    AlterPartitionReassignmentsRequest, 0..=1 => topics::alter_partition_reassignments(admin, config);
    ListPartitionReassignmentsRequest, 0..=0 => topics::list_partition_reassignments(admin);
    UnregisterBrokerRequest, 0..=0 => cluster::unregister_broker(admin);
    UpdateFeaturesRequest, 0..=2 => cluster::update_features(admin);
    DescribeAclsRequest, 1..=3 => security::describe_acls(partitions);
    CreateAclsRequest, 1..=3 => security::create_acls(admin);
    DeleteAclsRequest, 1..=3 => security::delete_acls(admin);
    DescribeClientQuotasRequest, 0..=1 => security::describe_client_quotas(partitions);
    AlterClientQuotasRequest, 0..=1 => security::alter_client_quotas(admin);
    DescribeUserScramCredentialsRequest, 0..=0 => security::describe_user_scram_credentials(partitions);
    AlterUserScramCredentialsRequest, 0..=0 => security::alter_user_scram_credentials(admin, config);
    SaslHandshakeRequest, 0..=1 => security::sasl_handshake();
    SaslAuthenticateRequest, 0..=2 => security::sasl_authenticate(authenticator);
    DescribeStrayLogsRequest, 0..=0 => cluster::describe_stray_logs(partitions);
    AlterStrayLogsRequest, 0..=0 => cluster::alter_stray_logs(admin, config);
    DescribeReleasesRequest, 0..=0 => cluster::describe_releases(admin);
    DescribeHealthRequest, 0..=0 => cluster::describe_health(admin, config);
    DiscardDamagedRecordsRequest, 0..=0 => records::discard_damaged_records(partitions);
}

/// Serves one connection.
pub(crate) struct ApiHandler {
    services: Arc<Services>,
    client: Arc<ConnectionContext>,
}

impl ApiHandler {
    pub(crate) fn new(services: Arc<Services>, peer: &Peer) -> Self {
        Self { client: Arc::new(ConnectionContext::new(peer, &services)), services }
    }

    /// Deals with a frame that must not reach the table, since its sender has not authenticated.
    async fn intercept(&self, frame: &[u8]) -> Option<Outcome> {
        if self.client.throttle.exceeds_connection_rate() {
            return Some(Outcome::close("its address is past its connection_creation_rate"));
        }
        let Some(sasl) = self.client.sasl() else {
            let why = "none of ssl.principal.mapping.rules fits its certificate";
            return self.client.principal().is_none().then(|| Outcome::close(why));
        };
        match sasl.route(RequestPrefix::peek(frame).ok().map(|prefix| prefix.key)) {
            FrameRoute::Handler => None,
            FrameRoute::Refuse(why) => Some(Outcome::close(why)),
            FrameRoute::Authenticator => {
                Some(match self.services.authenticator.step(&self.client, sasl, frame).await {
                    Ok(reply) => Outcome::reply(Bytes::from(reply.message)),
                    Err(failure) => Outcome::close(failure),
                })
            }
        }
    }
}

impl Handler for ApiHandler {
    fn may_overlap(&self, frame: &[u8]) -> bool {
        RequestPrefix::peek(frame).is_ok_and(|prefix| prefix.key == ProduceRequest::KEY)
    }

    fn is_admitted(&self) -> bool {
        self.client.principal().is_some()
    }

    fn poll_revoked(&self, cx: &mut Context<'_>) -> Poll<&'static str> {
        match self.client.sasl().is_some_and(|sasl| sasl.is_revoked(cx)) {
            true => Poll::Ready("its user has been deleted"),
            false => Poll::Pending,
        }
    }

    fn muted_until(&self) -> Option<Instant> {
        self.client.throttle.muted_until().map(Instant::from)
    }

    async fn handle(&mut self, frame: Bytes) -> Outcome {
        if let Some(outcome) = self.intercept(&frame).await {
            return outcome;
        }
        let prefix = match RequestPrefix::peek(&frame) {
            Ok(prefix) => prefix,
            Err(error) => return Outcome::close(error),
        };
        let RequestPrefix { key, version, .. } = prefix;
        match dispatch(self, prefix, frame).await {
            Some(outcome) => outcome,
            None if key == ApiVersionsRequest::KEY => {
                cluster::api_versions::refuse_version(Call::new(&self.client, prefix, None))
            }
            // Without the version's schema there is no way to word a refusal.
            None => Outcome::close(format_args!("API {key} is not served at version {version}")),
        }
    }
}
