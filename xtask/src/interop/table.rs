//! Every scenario. To add one, write its function and give it a line here.

use anyhow::Result;

use super::raw::{
    batches, classic_groups, cluster, commits, configs, connections, consumer_groups, fetch,
    group_admin, idempotence, lifecycle, metadata, offsets, produce, sessions, topics,
    transactions, versions,
};
use super::run::Run;
use super::secured::{self, decisions, logins, management};
use super::{
    assignors, clients, cluster_tools, connect, differences, exactly_once, files, franz_go, groups,
    libraries, mirror, rust, tool_modes, tools,
};
use crate::peers::Kind;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Depth {
    Quick,
    Usual,
    Full,
}

#[derive(Debug)]
pub(super) struct Scenario {
    pub(super) name: &'static str,
    pub(super) play: fn(&mut Run<'_>) -> Result<()>,
    /// Broker settings, the same for both brokers.
    pub(super) settings: &'static [&'static str],
    /// False for a promise that Kafka does not make, or output that cannot be compared.
    pub(super) on_kafka: bool,
    /// Whether a quick run leaves Kafka out.
    pub(super) is_lengthy: bool,
    /// The least run that includes it.
    pub(super) depth: Depth,
    /// Whether it runs at the same time as those of its neighbours that do so too.
    pub(super) side_by_side: bool,
    /// Whether it needs a cluster. Neighbours with the same settings must agree on this.
    pub(super) on_three_nodes: bool,
}

impl Scenario {
    const fn on_ottla_alone(self) -> Self {
        Self { on_kafka: false, ..self }
    }

    /// For a scenario that takes Kafka long, and in which Kafka meets nothing of ours.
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

    pub(super) fn runs_on(&self, kind: Kind, is_quick: bool) -> bool {
        kind == Kind::Ottla || (self.on_kafka && !(is_quick && self.is_lengthy))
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
            play: $module::$function,
            settings: $settings,
            on_kafka: true,
            is_lengthy: false,
            depth: Depth::Quick,
            side_by_side: false,
            on_three_nodes: false,
        }
    };
}

const TUNED: &[&str] = &[
    "connections.max.idle.ms=2000",
    "producer.id.expiration.ms=1000",
    "producer.id.expiration.check.interval.ms=1000",
    "auto.create.topics.enable=false",
    "num.partitions=3",
];

/// Leaders move only when a scenario says so.
const STILL: &[&str] = &["auto.leader.rebalance.enable=false"];

/// Short timers for groups, for retention and compaction, and for Kafka's return from a crash.
const QUICK: &[&str] = &[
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

pub(super) const SCENARIOS: &[Scenario] = &[
    scenario!(versions::tables_match_kafkas_schemas),
    scenario!(assignors::range_and_round_robin_are_javas).on_ottla_alone(),
    scenario!(versions::api_versions),
    scenario!(versions::api_versions_from_the_future),
    scenario!(versions::every_produce),
    scenario!(versions::every_fetch),
    scenario!(versions::every_list_offsets),
    scenario!(versions::every_metadata),
    scenario!(versions::every_create_and_delete),
    scenario!(versions::every_init_producer_id),
    scenario!(versions::every_find_coordinator),
    scenario!(classic_groups::a_lone_member_waits_for_nobody).on_ottla_alone(),
    scenario!(batches::bad_framing),
    scenario!(batches::bad_headers),
    scenario!(batches::bad_records),
    scenario!(batches::too_large),
    scenario!(batches::timestamps),
    scenario!(batches::zstd_on_old_versions),
    scenario!(batches::topic_codec_recompresses),
    scenario!(produce::acks),
    scenario!(produce::failing_acks_0_closes),
    scenario!(produce::unknown_targets),
    scenario!(produce::several_partitions),
    scenario!(fetch::offsets_in_and_out_of_range),
    scenario!(fetch::unknown_targets),
    scenario!(fetch::leader_epochs),
    scenario!(fetch::size_limits),
    scenario!(fetch::long_poll_waits),
    scenario!(fetch::min_bytes),
    scenario!(fetch::deletion_ends_a_wait),
    scenario!(offsets::lookups_see_records),
    scenario!(offsets::nothing_has_its_own_value),
    scenario!(offsets::special_times),
    scenario!(offsets::bad_lookups),
    scenario!(idempotence::sequences),
    scenario!(idempotence::epochs),
    scenario!(idempotence::unknown_producers),
    scenario!(idempotence::init_producer_id),
    scenario!(metadata::auto_creation),
    scenario!(metadata::invalid_names),
    scenario!(metadata::by_id),
    scenario!(metadata::all_topics),
    scenario!(metadata::authorized_operations),
    scenario!(topics::names),
    scenario!(topics::counts),
    scenario!(topics::manual_assignments),
    scenario!(topics::settings),
    scenario!(topics::dry_run_makes_the_same_checks),
    scenario!(topics::deletion),
    scenario!(topics::recreation),
    scenario!(connections::replies_keep_request_order),
    scenario!(connections::malformed_frames_close),
    scenario!(connections::a_count_is_only_a_claim),
    scenario!(idempotence::retry_is_recognised_after_a_crash),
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
    scenario!(connections::idle_means_idle, TUNED),
    scenario!(idempotence::expired_state_is_not_an_error, TUNED),
    scenario!(clients::producer_outlives_its_state, TUNED).lengthy(),
    scenario!(metadata::broker_defaults, TUNED),
    scenario!(fetch::restart_fences_the_old_epoch, TUNED),
    scenario!(sessions::only_changes_are_sent, QUICK),
    scenario!(sessions::ids_and_epochs, QUICK),
    scenario!(sessions::an_empty_incremental_fetch_waits, QUICK),
    scenario!(sessions::no_partition_starves, QUICK),
    scenario!(cluster::growing, QUICK),
    scenario!(cluster::describing_the_cluster, QUICK),
    scenario!(cluster::paging_through_partitions, QUICK),
    scenario!(cluster::log_directories, QUICK),
    scenario!(cluster::ends_of_epochs, QUICK),
    scenario!(configs::describing, QUICK),
    scenario!(configs::altering, QUICK),
    scenario!(configs::refusals_and_dry_runs_change_nothing, QUICK),
    scenario!(configs::changes_apply_live, QUICK),
    scenario!(configs::listing_resources, QUICK),
    scenario!(lifecycle::deleting_records, QUICK),
    scenario!(lifecycle::retention_by_time, QUICK),
    scenario!(lifecycle::retention_by_size, QUICK),
    scenario!(lifecycle::rolling_by_age, QUICK),
    scenario!(lifecycle::compaction, QUICK),
    scenario!(lifecycle::compaction_with_retention, QUICK),
    scenario!(classic_groups::every_version, QUICK),
    scenario!(classic_groups::bad_joins, QUICK),
    scenario!(classic_groups::strangers_and_stale_members, QUICK),
    scenario!(classic_groups::rebalance, QUICK),
    scenario!(classic_groups::timeouts, QUICK),
    scenario!(classic_groups::a_parked_sync_is_answered, QUICK),
    scenario!(classic_groups::static_members, QUICK),
    scenario!(commits::every_path_returns_every_field, QUICK),
    scenario!(commits::bad_commits, QUICK),
    scenario!(commits::deletion, QUICK),
    scenario!(commits::offsets_go_with_their_topic, QUICK),
    scenario!(consumer_groups::every_version, QUICK),
    scenario!(consumer_groups::bad_heartbeats, QUICK),
    scenario!(consumer_groups::commits_are_fenced, QUICK),
    scenario!(consumer_groups::a_partition_moves_only_once_released, QUICK),
    scenario!(consumer_groups::a_member_that_will_not_release_is_removed, QUICK),
    scenario!(consumer_groups::static_members, QUICK),
    scenario!(consumer_groups::the_two_protocols_share_group_ids, QUICK),
    scenario!(group_admin::listing, QUICK),
    scenario!(group_admin::describing, QUICK),
    scenario!(group_admin::deleting, QUICK),
    scenario!(group_admin::the_offsets_topic, QUICK),
    scenario!(transactions::the_older_protocol, QUICK),
    scenario!(transactions::version_two, QUICK),
    scenario!(transactions::fencing, QUICK),
    scenario!(transactions::bad_requests, QUICK),
    scenario!(transactions::offsets, QUICK),
    scenario!(transactions::timeouts_and_deleted_topics, QUICK),
    scenario!(transactions::describing, QUICK),
    scenario!(exactly_once::each_reads_what_the_others_commit, QUICK).side_by_side().lengthy(),
    scenario!(exactly_once::a_successor_fences, QUICK).side_by_side().lengthy(),
    scenario!(exactly_once::copying_is_exactly_once, QUICK).side_by_side().lengthy(),
    scenario!(exactly_once::kafkas_tool, QUICK).side_by_side().lengthy(),
    scenario!(tools::topics, QUICK).side_by_side().lengthy(),
    scenario!(tools::configs, QUICK).side_by_side().lengthy(),
    scenario!(tools::consumer_groups, QUICK).side_by_side().lengthy(),
    scenario!(tools::offsets_records_and_log_directories, QUICK).side_by_side().lengthy(),
    scenario!(tools::console, QUICK).side_by_side().lengthy(),
    scenario!(clients::each_reads_what_retention_and_compaction_leave, QUICK)
        .side_by_side()
        .lengthy(),
    scenario!(tools::perf_tests, QUICK).lengthy(),
    scenario!(groups::share_rebalance_and_lose_a_member, QUICK).side_by_side().lengthy(),
    scenario!(groups::static_members_return_without_a_rebalance, QUICK).side_by_side().lengthy(),
    scenario!(groups::libraries_share_a_group, QUICK).side_by_side().lengthy(),
    scenario!(groups::the_broker_matches_patterns, QUICK).side_by_side().lengthy(),
    scenario!(groups::a_running_group_changes_its_protocol, QUICK).side_by_side().lengthy(),
    scenario!(rust::its_test_suite_passes, QUICK),
    scenario!(rust::shares_a_group_under_each_assignor, QUICK).side_by_side(),
    scenario!(rust::keys_land_where_the_others_put_them, QUICK).side_by_side(),
    scenario!(libraries::sarama, QUICK).side_by_side().slowest(),
    scenario!(libraries::franz_go, QUICK).side_by_side().slowest(),
    scenario!(libraries::kafka_go, QUICK).side_by_side().slowest(),
    scenario!(libraries::kafkajs, QUICK).side_by_side().slowest(),
    scenario!(libraries::aiokafka, QUICK).side_by_side().slowest(),
    scenario!(groups::further_libraries_follow_a_change_of_protocol, QUICK).slowest(),
    // Java cannot read its subscription, and Kafka's coordinator reads it as Java does.
    scenario!(groups::kafka_go_follows_a_change_of_protocol, QUICK).on_ottla_alone().slowest(),
    scenario!(differences::a_compacted_topic_of_several_segments_is_read, QUICK).slowest(),
    // Kafka's restart outlasts the members' sessions, and kafka-python may not recover from that.
    scenario!(groups::resume_after_a_broker_crash, QUICK).on_ottla_alone(),
    scenario!(group_admin::state_outlives_a_crash, QUICK),
    scenario!(transactions::an_open_transaction_outlives_a_crash, QUICK).lengthy(),
    scenario!(files::kafkas_dump_tool_reads_compacted_logs_and_groups, QUICK),
    scenario!(logins::the_steps_of_a_login, secured::SETTINGS),
    scenario!(management::access_rules, secured::SETTINGS),
    scenario!(management::users, secured::SETTINGS),
    scenario!(management::quotas, secured::SETTINGS),
    scenario!(decisions::every_api_under_each_rule, secured::SETTINGS),
    scenario!(management::kafkas_tools, secured::SETTINGS).lengthy(),
    scenario!(logins::every_client_by_every_mechanism, secured::SETTINGS).lengthy(),
    scenario!(logins::further_libraries, secured::SETTINGS).slowest(),
    scenario!(connect::copies_a_file_while_workers_change).in_full_runs(),
    scenario!(mirror::copies_records_settings_and_offsets).in_full_runs(),
    scenario!(franz_go::on_one_node, franz_go::WITH_LOGINS).in_full_runs(),
    scenario!(franz_go::on_three_nodes).on_three_nodes().in_full_runs(),
    scenario!(differences::a_topic_is_created_again_under_its_producer, STILL)
        .on_three_nodes()
        .slowest(),
    scenario!(differences::transactions_follow_each_other_at_once, STILL)
        .on_three_nodes()
        .slowest(),
    scenario!(differences::a_transaction_outlasts_its_timeout, STILL).on_three_nodes().slowest(),
    scenario!(differences::every_node_is_killed_under_live_producers, STILL)
        .on_three_nodes()
        .slowest(),
    scenario!(tool_modes::topics_and_settings, STILL).on_three_nodes().on_ottla_alone().slowest(),
    scenario!(tool_modes::the_cluster, STILL).on_three_nodes().on_ottla_alone().slowest(),
    scenario!(tool_modes::groups_and_transactions, STILL).on_three_nodes().on_ottla_alone(),
    scenario!(cluster_tools::reassignment, STILL).on_three_nodes().lengthy(),
    scenario!(cluster_tools::elections, STILL).on_three_nodes().lengthy(),
    scenario!(cluster_tools::quorum_and_members, STILL).on_three_nodes().lengthy(),
];
