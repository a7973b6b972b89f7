//! Every scenario. To add one, write its function and give it a line here.

use anyhow::Result;

use super::raw::{
    batches, connections, fetch, idempotence, metadata, offsets, produce, topics, versions,
};
use super::run::Run;
use super::{clients, files};

#[derive(Debug)]
pub(super) struct Scenario {
    pub(super) name: &'static str,
    pub(super) play: fn(&mut Run<'_>) -> Result<()>,
    /// Broker settings, the same for both brokers.
    pub(super) settings: &'static [&'static str],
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

pub(super) const SCENARIOS: &[Scenario] = &[
    scenario!(versions::tables_match_kafkas_schemas),
    scenario!(versions::api_versions),
    scenario!(versions::api_versions_from_the_future),
    scenario!(versions::every_produce),
    scenario!(versions::every_fetch),
    scenario!(versions::every_list_offsets),
    scenario!(versions::every_metadata),
    scenario!(versions::every_create_and_delete),
    scenario!(versions::every_init_producer_id),
    scenario!(versions::every_find_coordinator),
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
    scenario!(fetch::sessions),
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
    scenario!(clients::java_million),
    scenario!(clients::librdkafka_million),
    scenario!(clients::kafka_python_million),
    scenario!(clients::kcat_million),
    scenario!(clients::acks),
    scenario!(clients::codecs),
    scenario!(clients::topic_codec),
    scenario!(clients::each_reads_what_the_others_wrote),
    scenario!(clients::append_time),
    scenario!(clients::time_lookups),
    scenario!(clients::admin),
    scenario!(clients::writing_through_a_crash),
    scenario!(files::large_fetches_use_sendfile),
    scenario!(files::kafkas_dump_tool_reads_segments),
    scenario!(connections::idle_means_idle, TUNED),
    scenario!(idempotence::expired_state_is_not_an_error, TUNED),
    scenario!(clients::producer_outlives_its_state, TUNED),
    scenario!(metadata::broker_defaults, TUNED),
    scenario!(fetch::restart_fences_the_old_epoch, TUNED),
];
