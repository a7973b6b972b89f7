//! Every scenario. To add one, write its function and give it a line here. If it needs nothing but
//! a socket, make that line `raw!` and record Kafka's transcript with `--record`.

use std::time::Instant;

use anyhow::Result;
use ottla_harness::{BrokerKind, Kafka};

use crate::compare::Outcome;
use crate::external::{
    assignors, clients, cluster_tools, connect, differences, exactly_once, files, franz_go, groups,
    libraries, mirror, rust, schemas, tool_modes, tools,
};
use crate::raw::{
    batches, classic_groups, cluster, commits, configs, connections, consumer_groups, features,
    fetch, group_admin, idempotence, lifecycle, metadata, offsets, produce, sessions, topics,
    transactions, versions,
};
use crate::run::{Run, Target};
use crate::security::{self, authentication, authorization, management};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Depth {
    Quick,
    Usual,
    Full,
}

#[derive(Debug)]
pub(crate) struct Scenario {
    pub(crate) name: &'static str,
    body: fn(&mut Run<'_>) -> Result<()>,
    /// Broker settings, the same for both brokers.
    pub(crate) settings: &'static [&'static str],
    /// Whether `cargo test` runs it too, against Kafka's transcript.
    pub(crate) is_raw: bool,
    /// False for a promise that Kafka does not make, or output that cannot be compared.
    pub(crate) on_kafka: bool,
    /// Whether a quick run leaves Kafka out.
    pub(crate) is_lengthy: bool,
    /// The shallowest run that includes it.
    pub(crate) depth: Depth,
    /// Whether it runs at the same time as the adjacent scenarios that do so too.
    pub(crate) side_by_side: bool,
    /// Whether it needs a cluster. Adjacent scenarios with the same settings must agree on this.
    pub(crate) on_three_nodes: bool,
}

impl Scenario {
    const fn on_ottla_alone(self) -> Self {
        Self { on_kafka: false, ..self }
    }

    /// For a scenario that takes Kafka long, and that a quick run may therefore leave to Ottla.
    const fn lengthy(self) -> Self {
        Self { is_lengthy: true, ..self }
    }

    /// For a scenario whose client takes a minute or more to build or to run, whatever the broker.
    const fn slowest(self) -> Self {
        Self { depth: Depth::Usual, ..self }
    }

    /// For another project's whole suite or service.
    const fn in_full_runs(self) -> Self {
        Self { depth: Depth::Full, ..self }
    }

    /// For a scenario that leaves a core idle, times nothing and leaves the broker's process alone.
    const fn side_by_side(self) -> Self {
        Self { side_by_side: true, ..self }
    }

    const fn on_three_nodes(self) -> Self {
        Self { on_three_nodes: true, ..self }
    }

    pub(crate) fn runs_on(&self, kind: BrokerKind, is_quick: bool) -> bool {
        kind == BrokerKind::Ottla || (self.on_kafka && !(is_quick && self.is_lengthy))
    }

    /// `kafka` has the tools and the Java client, which no raw scenario needs.
    pub(crate) fn run(
        &self,
        kind: BrokerKind,
        target: Target<'_>,
        kafka: Option<&Kafka>,
    ) -> Outcome {
        let start = Instant::now();
        let mut run = Run::new(kind, target, kafka);
        let error = run.learn_node_id().and_then(|()| (self.body)(&mut run)).err();
        Outcome { kind, observations: run.finish(), error, took: start.elapsed() }
    }
}

/// Names a scenario after its function.
macro_rules! scenario {
    ($module:ident::$function:ident) => {
        scenario!($module::$function, &[])
    };
    ($module:ident::$function:ident, $settings:expr) => {
        Scenario {
            name: concat!(stringify!($module), "::", stringify!($function)),
            body: $module::$function,
            settings: $settings,
            is_raw: false,
            on_kafka: true,
            is_lengthy: false,
            depth: Depth::Quick,
            side_by_side: false,
            on_three_nodes: false,
        }
    };
}

/// A scenario that speaks the protocol itself, and looks at no process.
macro_rules! raw {
    ($($arguments:tt)*) => {
        Scenario { is_raw: true, ..scenario!($($arguments)*) }
    };
}

/// Settings whose effect would not show, or not soon enough, at their defaults.
const NON_DEFAULT: &[&str] = &[
    "connections.max.idle.ms=2000",
    "producer.id.expiration.ms=1000",
    "producer.id.expiration.check.interval.ms=1000",
    "auto.create.topics.enable=false",
    "num.partitions=3",
];

/// Leaders move only when a scenario says so.
const FIXED_LEADERS: &[&str] = &["auto.leader.rebalance.enable=false"];

/// Short timers for groups, for retention and compaction, and for Kafka's return from a crash.
const SHORT_TIMERS: &[&str] = &[
    // Kafka is always given this, and the client's tests look for it among the settings.
    "node.id=1",
    "offsets.topic.num.partitions=3",
    "transaction.state.log.num.partitions=3",
    "transaction.abort.timed.out.transaction.cleanup.interval.ms=200",
    "group.initial.rebalance.delay.ms=0",
    "group.min.session.timeout.ms=500",
    "group.consumer.heartbeat.interval.ms=200",
    "group.consumer.min.heartbeat.interval.ms=200",
    "group.consumer.session.timeout.ms=6000",
    "group.consumer.min.session.timeout.ms=6000",
    "group.consumer.assignment.interval.ms=0",
    "log.initial.task.delay.ms=100",
    "log.retention.check.interval.ms=200",
    "log.cleaner.backoff.ms=200",
    "broker.heartbeat.interval.ms=500",
    "broker.session.timeout.ms=5000",
];

pub(crate) const SCENARIOS: &[Scenario] = &[
    scenario!(schemas::tables_match_kafkas_schemas),
    scenario!(assignors::range_and_round_robin_are_javas).on_ottla_alone(),
    raw!(versions::api_versions),
    raw!(versions::api_versions_from_the_future),
    raw!(versions::every_produce),
    raw!(versions::every_fetch),
    raw!(versions::every_list_offsets),
    raw!(versions::every_metadata),
    raw!(versions::every_create_and_delete),
    raw!(versions::every_init_producer_id),
    raw!(versions::every_find_coordinator),
    // It is timed, which a test may not be.
    scenario!(classic_groups::a_lone_member_waits_for_nobody).on_ottla_alone(),
    raw!(batches::bad_framing),
    raw!(batches::bad_headers),
    raw!(batches::bad_records),
    raw!(batches::too_large),
    raw!(batches::timestamps),
    raw!(batches::zstd_on_old_versions),
    raw!(batches::topic_codec_recompresses),
    raw!(produce::acks),
    raw!(produce::failing_acks_0_closes),
    raw!(produce::unknown_targets),
    raw!(produce::several_partitions),
    raw!(fetch::offsets_in_and_out_of_range),
    raw!(fetch::unknown_targets),
    raw!(fetch::leader_epochs),
    raw!(fetch::size_limits),
    raw!(fetch::long_poll_waits),
    raw!(fetch::min_bytes),
    raw!(fetch::deletion_ends_a_wait),
    raw!(offsets::lookups_see_records),
    raw!(offsets::nothing_has_its_own_value),
    raw!(offsets::special_times),
    raw!(offsets::bad_lookups),
    raw!(idempotence::sequences),
    raw!(idempotence::epochs),
    raw!(idempotence::unknown_producers),
    raw!(idempotence::init_producer_id),
    raw!(metadata::auto_creation),
    raw!(metadata::invalid_names),
    raw!(metadata::by_id),
    raw!(metadata::all_topics),
    raw!(metadata::authorized_operations),
    raw!(features::every_version),
    raw!(features::upgrade_types_and_dry_runs),
    raw!(topics::names),
    raw!(topics::counts),
    raw!(topics::manual_assignments),
    raw!(topics::settings),
    raw!(topics::dry_run_makes_the_same_checks),
    raw!(topics::deletion),
    raw!(topics::recreation),
    raw!(connections::replies_keep_request_order),
    raw!(connections::malformed_frames_close),
    // It measures the memory of the broker's process.
    scenario!(connections::a_count_is_only_a_claim),
    raw!(idempotence::retry_is_recognised_after_a_crash),
    scenario!(clients::java_million).side_by_side().lengthy(),
    scenario!(clients::librdkafka_million).side_by_side().lengthy(),
    scenario!(clients::kafka_python_million).side_by_side().slowest(),
    scenario!(clients::kcat_million).side_by_side().lengthy(),
    scenario!(clients::acks).lengthy(),
    scenario!(clients::codecs).lengthy(),
    scenario!(clients::topic_codec).lengthy(),
    scenario!(clients::each_reads_what_the_others_wrote).lengthy(),
    scenario!(clients::append_time).lengthy(),
    scenario!(clients::time_lookups).lengthy(),
    scenario!(clients::admin).lengthy(),
    scenario!(clients::writing_through_a_crash).lengthy(),
    scenario!(groups::members_start_a_second_apart).slowest(),
    scenario!(differences::a_topic_is_created_on_first_use).slowest(),
    scenario!(files::large_fetches_use_sendfile),
    scenario!(files::kafkas_dump_tool_reads_segments),
    raw!(connections::idle_means_idle, NON_DEFAULT),
    raw!(idempotence::expired_state_is_not_an_error, NON_DEFAULT),
    scenario!(clients::producer_outlives_its_state, NON_DEFAULT).lengthy(),
    raw!(metadata::broker_defaults, NON_DEFAULT),
    raw!(fetch::restart_fences_the_old_epoch, NON_DEFAULT),
    raw!(sessions::only_changes_are_sent, SHORT_TIMERS),
    raw!(sessions::ids_and_epochs, SHORT_TIMERS),
    raw!(sessions::an_empty_incremental_fetch_waits, SHORT_TIMERS),
    raw!(sessions::no_partition_starves, SHORT_TIMERS),
    raw!(cluster::growing, SHORT_TIMERS),
    raw!(cluster::describing_the_cluster, SHORT_TIMERS),
    raw!(cluster::paging_through_partitions, SHORT_TIMERS),
    raw!(cluster::log_directories, SHORT_TIMERS),
    raw!(cluster::ends_of_epochs, SHORT_TIMERS),
    raw!(configs::describing, SHORT_TIMERS),
    raw!(configs::altering, SHORT_TIMERS),
    raw!(configs::refusals_and_dry_runs_change_nothing, SHORT_TIMERS),
    raw!(configs::changes_apply_live, SHORT_TIMERS),
    raw!(configs::listing_resources, SHORT_TIMERS),
    raw!(lifecycle::deleting_records, SHORT_TIMERS),
    raw!(lifecycle::retention_by_time, SHORT_TIMERS),
    raw!(lifecycle::retention_by_size, SHORT_TIMERS),
    raw!(lifecycle::rolling_by_age, SHORT_TIMERS),
    raw!(lifecycle::compaction, SHORT_TIMERS),
    raw!(lifecycle::compaction_with_retention, SHORT_TIMERS),
    raw!(classic_groups::every_version, SHORT_TIMERS),
    raw!(classic_groups::bad_joins, SHORT_TIMERS),
    raw!(classic_groups::unknown_and_stale_members, SHORT_TIMERS),
    raw!(classic_groups::rebalance, SHORT_TIMERS),
    raw!(classic_groups::timeouts, SHORT_TIMERS),
    raw!(classic_groups::a_parked_sync_is_answered, SHORT_TIMERS),
    raw!(classic_groups::static_members, SHORT_TIMERS),
    raw!(commits::every_path_returns_every_field, SHORT_TIMERS),
    raw!(commits::bad_commits, SHORT_TIMERS),
    raw!(commits::deletion, SHORT_TIMERS),
    raw!(commits::offsets_go_with_their_topic, SHORT_TIMERS),
    raw!(consumer_groups::every_version, SHORT_TIMERS),
    raw!(consumer_groups::bad_heartbeats, SHORT_TIMERS),
    raw!(consumer_groups::commits_are_fenced, SHORT_TIMERS),
    raw!(consumer_groups::a_partition_moves_only_once_released, SHORT_TIMERS),
    raw!(consumer_groups::a_member_that_will_not_release_is_removed, SHORT_TIMERS),
    raw!(consumer_groups::static_members, SHORT_TIMERS),
    raw!(consumer_groups::the_two_protocols_share_group_ids, SHORT_TIMERS),
    raw!(group_admin::listing, SHORT_TIMERS),
    raw!(group_admin::describing, SHORT_TIMERS),
    raw!(group_admin::deleting, SHORT_TIMERS),
    raw!(group_admin::the_offsets_topic, SHORT_TIMERS),
    raw!(transactions::the_older_protocol, SHORT_TIMERS),
    raw!(transactions::version_two, SHORT_TIMERS),
    raw!(transactions::fencing, SHORT_TIMERS),
    raw!(transactions::bad_requests, SHORT_TIMERS),
    raw!(transactions::offsets, SHORT_TIMERS),
    raw!(transactions::timeouts_and_deleted_topics, SHORT_TIMERS),
    raw!(transactions::describing, SHORT_TIMERS),
    scenario!(exactly_once::each_reads_what_the_others_commit, SHORT_TIMERS)
        .side_by_side()
        .lengthy(),
    scenario!(exactly_once::a_successor_fences, SHORT_TIMERS).side_by_side().lengthy(),
    scenario!(exactly_once::copying_is_exactly_once, SHORT_TIMERS).side_by_side().lengthy(),
    scenario!(exactly_once::kafkas_tool, SHORT_TIMERS).side_by_side().lengthy(),
    scenario!(tools::topics, SHORT_TIMERS).side_by_side().lengthy(),
    scenario!(tools::configs, SHORT_TIMERS).side_by_side().lengthy(),
    scenario!(tools::consumer_groups, SHORT_TIMERS).side_by_side().lengthy(),
    scenario!(tools::offsets_records_and_log_directories, SHORT_TIMERS).side_by_side().lengthy(),
    scenario!(tools::console, SHORT_TIMERS).side_by_side().lengthy(),
    scenario!(clients::each_reads_what_retention_and_compaction_leave, SHORT_TIMERS)
        .side_by_side()
        .lengthy(),
    scenario!(tools::perf_tests, SHORT_TIMERS).lengthy(),
    scenario!(groups::share_rebalance_and_lose_a_member, SHORT_TIMERS).side_by_side().lengthy(),
    scenario!(groups::static_members_return_without_a_rebalance, SHORT_TIMERS)
        .side_by_side()
        .lengthy(),
    scenario!(groups::libraries_share_a_group, SHORT_TIMERS).side_by_side().lengthy(),
    scenario!(groups::the_broker_matches_patterns, SHORT_TIMERS).side_by_side().lengthy(),
    scenario!(groups::a_running_group_changes_its_protocol, SHORT_TIMERS).side_by_side().lengthy(),
    scenario!(rust::its_test_suite_passes, SHORT_TIMERS),
    scenario!(rust::shares_a_group_under_each_assignor, SHORT_TIMERS).side_by_side(),
    scenario!(rust::keys_land_where_the_others_put_them, SHORT_TIMERS).side_by_side(),
    scenario!(libraries::sarama, SHORT_TIMERS).side_by_side().slowest(),
    scenario!(libraries::franz_go, SHORT_TIMERS).side_by_side().slowest(),
    scenario!(libraries::kafka_go, SHORT_TIMERS).side_by_side().slowest(),
    scenario!(libraries::kafkajs, SHORT_TIMERS).side_by_side().slowest(),
    scenario!(libraries::aiokafka, SHORT_TIMERS).side_by_side().slowest(),
    scenario!(groups::further_libraries_follow_a_change_of_protocol, SHORT_TIMERS).slowest(),
    // Java cannot read its subscription, and Kafka's coordinator reads it as Java does.
    scenario!(groups::kafka_go_follows_a_change_of_protocol, SHORT_TIMERS)
        .on_ottla_alone()
        .slowest(),
    scenario!(differences::a_compacted_topic_of_several_segments_is_read, SHORT_TIMERS).slowest(),
    // Kafka's restart outlasts the members' sessions, and kafka-python may not recover from that.
    scenario!(groups::resume_after_a_broker_crash, SHORT_TIMERS).on_ottla_alone(),
    raw!(group_admin::state_outlives_a_crash, SHORT_TIMERS),
    raw!(transactions::an_open_transaction_outlives_a_crash, SHORT_TIMERS).lengthy(),
    scenario!(files::kafkas_dump_tool_reads_compacted_logs_and_groups, SHORT_TIMERS),
    raw!(authentication::sasl_exchange, security::SETTINGS),
    raw!(management::acls, security::SETTINGS),
    raw!(management::users, security::SETTINGS),
    raw!(management::quotas, security::SETTINGS),
    raw!(authorization::every_api_under_each_acl, security::SETTINGS),
    scenario!(management::kafkas_tools, security::SETTINGS).lengthy(),
    scenario!(authentication::every_client_by_every_mechanism, security::SETTINGS).lengthy(),
    scenario!(authentication::further_libraries, security::SETTINGS).slowest(),
    scenario!(connect::copies_a_file_while_workers_change).in_full_runs(),
    scenario!(mirror::copies_records_settings_and_offsets).in_full_runs(),
    scenario!(franz_go::on_one_node, franz_go::WITH_SCRAM).in_full_runs(),
    scenario!(franz_go::on_three_nodes).on_three_nodes().in_full_runs(),
    scenario!(differences::a_topic_is_created_again_under_its_producer, FIXED_LEADERS)
        .on_three_nodes()
        .slowest(),
    scenario!(differences::transactions_follow_each_other_at_once, FIXED_LEADERS)
        .on_three_nodes()
        .slowest(),
    scenario!(differences::a_transaction_outlasts_its_timeout, FIXED_LEADERS)
        .on_three_nodes()
        .slowest(),
    scenario!(differences::every_node_is_killed_under_live_producers, FIXED_LEADERS)
        .on_three_nodes()
        .slowest(),
    scenario!(tool_modes::topics_and_settings, FIXED_LEADERS)
        .on_three_nodes()
        .on_ottla_alone()
        .slowest(),
    scenario!(tool_modes::the_cluster, FIXED_LEADERS).on_three_nodes().on_ottla_alone().slowest(),
    scenario!(tool_modes::finalizing_an_upgrade, FIXED_LEADERS).on_three_nodes().on_ottla_alone(),
    scenario!(tool_modes::groups_and_transactions, FIXED_LEADERS).on_three_nodes().on_ottla_alone(),
    scenario!(cluster_tools::reassignment, FIXED_LEADERS).on_three_nodes().lengthy(),
    scenario!(cluster_tools::elections, FIXED_LEADERS).on_three_nodes().lengthy(),
    scenario!(cluster_tools::quorum_and_members, FIXED_LEADERS).on_three_nodes().lengthy(),
];
