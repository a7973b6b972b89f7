//! The responses about settings, partitions and the cluster.

use kafka_protocol::messages::{
    AlterConfigsResponse, BrokerId, CreatePartitionsResponse, DeleteRecordsResponse,
    DescribeAclsResponse, DescribeClusterResponse, DescribeConfigsResponse,
    DescribeLogDirsResponse, DescribeTopicPartitionsResponse, IncrementalAlterConfigsResponse,
    ListConfigResourcesResponse, ListPartitionReassignmentsResponse, OffsetForLeaderEpochResponse,
    UpdateFeaturesResponse,
};

use super::{Line, Names, Show, line, throttle};

fn resource(kind: i8, name: &str) -> Line {
    let kind = match kind {
        2 => "topic".to_owned(),
        4 => "broker".to_owned(),
        32 => "group".to_owned(),
        other => other.to_string(),
    };
    line().word(format_args!("{kind}:{name}"))
}

fn source(source: i8) -> String {
    match source {
        1 => "topic".to_owned(),
        2 => "broker".to_owned(),
        3 => "cluster".to_owned(),
        4 => "static".to_owned(),
        5 => "default".to_owned(),
        other => other.to_string(),
    }
}

impl Show for DescribeConfigsResponse {
    fn show(&self, _: &Names) -> String {
        let resources = self.results.iter().map(|result| {
            let configs = result.configs.iter().map(|config| {
                let start = line()
                    .field(&config.name, config.value.as_deref().unwrap_or("null"))
                    .field("from", source(config.config_source))
                    .rare("type", config.config_type, 0)
                    .rare("read_only", config.read_only, false)
                    .rare("sensitive", config.is_sensitive, false);
                // Their order is their precedence.
                config.synonyms.iter().fold(start, |line, synonym| {
                    let name = format!("{}:{}", source(synonym.source), synonym.name);
                    line.field(&name, synonym.value.as_deref().unwrap_or("null"))
                })
            });
            resource(result.resource_type, &result.resource_name)
                .error(result.error_code)
                .field("keys", result.configs.len())
                .sorted(configs)
        });
        throttle(self.throttle_time_ms).sorted(resources).end()
    }
}

impl Show for AlterConfigsResponse {
    fn show(&self, _: &Names) -> String {
        let resources = self
            .responses
            .iter()
            .map(|r| resource(r.resource_type, &r.resource_name).error(r.error_code));
        throttle(self.throttle_time_ms).sorted(resources).end()
    }
}

impl Show for IncrementalAlterConfigsResponse {
    fn show(&self, _: &Names) -> String {
        let resources = self
            .responses
            .iter()
            .map(|r| resource(r.resource_type, &r.resource_name).error(r.error_code));
        throttle(self.throttle_time_ms).sorted(resources).end()
    }
}

/// Leaves out the topics and groups of other runs.
impl Show for ListConfigResourcesResponse {
    fn show(&self, names: &Names) -> String {
        let ours = self.config_resources.iter().filter(|r| {
            ![2, 32].contains(&r.resource_type) || r.resource_name.starts_with(&names.prefix)
        });
        let resources = ours.map(|r| resource(r.resource_type, &r.resource_name));
        throttle(self.throttle_time_ms).error(self.error_code).sorted(resources).end()
    }
}

impl Show for CreatePartitionsResponse {
    fn show(&self, names: &Names) -> String {
        let topics =
            self.results.iter().map(|t| line().word(names.named(&t.name)).error(t.error_code));
        throttle(self.throttle_time_ms).sorted(topics).end()
    }
}

impl Show for DescribeClusterResponse {
    fn show(&self, names: &Names) -> String {
        let start = throttle(self.throttle_time_ms).error(self.error_code);
        if self.error_code != 0 {
            return start.end();
        }
        let brokers = self.brokers.iter().map(|broker| {
            line()
                .word(names.endpoint(broker.broker_id, &broker.host, broker.port))
                .rare("rack", broker.rack.as_deref().unwrap_or("null"), "null")
                .rare("fenced", broker.is_fenced, false)
        });
        start
            .field("endpoint_type", self.endpoint_type)
            .field("cluster", if self.cluster_id.is_empty() { "none" } else { "some" })
            .field("controller", names.node(self.controller_id))
            .rare("operations", self.cluster_authorized_operations, i32::MIN)
            .sorted(brokers)
            .end()
    }
}

impl Show for DescribeTopicPartitionsResponse {
    fn show(&self, names: &Names) -> String {
        let nodes = |ids: &Option<Vec<BrokerId>>| {
            ids.as_ref().map_or("null".into(), |ids| names.nodes(ids))
        };
        let topics = self.topics.iter().map(|topic| {
            let partitions = topic.partitions.iter().map(|p| {
                line()
                    .word(p.partition_index)
                    .error(p.error_code)
                    .field("leader", names.node(p.leader_id))
                    .field("epoch", p.leader_epoch)
                    .field("replicas", names.nodes(&p.replica_nodes))
                    .field("isr", names.nodes(&p.isr_nodes))
                    .rare("elr", nodes(&p.eligible_leader_replicas), "")
                    .rare("last_elr", nodes(&p.last_known_elr), "")
                    .rare("offline", names.nodes(&p.offline_replicas), "")
            });
            let start = line()
                .word(names.topic(topic.name.as_ref(), topic.topic_id))
                .error(topic.error_code)
                .rare("internal", topic.is_internal, false);
            if topic.error_code != 0 {
                return start;
            }
            start
                .rare("operations", topic.topic_authorized_operations, i32::MIN)
                .field("partitions", topic.partitions.len())
                .sorted(partitions)
        });
        let next = self.next_cursor.as_ref().map_or("none".to_owned(), |cursor| {
            format!("{}/{}", names.named(&cursor.topic_name), cursor.partition_index)
        });
        throttle(self.throttle_time_ms).sorted(topics).field("next", next).end()
    }
}

/// Leaves out the topics of other runs.
impl Show for DescribeLogDirsResponse {
    fn show(&self, names: &Names) -> String {
        let bytes = |count: i64| if count > 0 { "some".to_owned() } else { count.to_string() };
        let directories = self.results.iter().map(|directory| {
            let ours =
                directory.topics.iter().filter(|topic| topic.name.starts_with(&names.prefix));
            let partitions = ours.flat_map(|topic| {
                topic.partitions.iter().map(|p| {
                    line()
                        .word(format_args!("{}/{}", names.named(&topic.name), p.partition_index))
                        .field("size", p.partition_size)
                        .rare("lag", p.offset_lag, 0)
                        .rare("future", p.is_future_key, false)
                })
            });
            line()
                .error(directory.error_code)
                .field(
                    "path",
                    if directory.log_dir.starts_with('/') { "absolute" } else { "relative" },
                )
                .field("total", bytes(directory.total_bytes))
                .field("usable", bytes(directory.usable_bytes))
                .sorted(partitions)
        });
        throttle(self.throttle_time_ms).error(self.error_code).sorted(directories).end()
    }
}

impl Show for OffsetForLeaderEpochResponse {
    fn show(&self, names: &Names) -> String {
        let partitions = self.topics.iter().flat_map(|topic| {
            topic.partitions.iter().map(|p| {
                line()
                    .word(format_args!("{}/{}", names.named(&topic.topic), p.partition))
                    .error(p.error_code)
                    .field("epoch", p.leader_epoch)
                    .field("end", p.end_offset)
            })
        });
        throttle(self.throttle_time_ms).sorted(partitions).end()
    }
}

impl Show for DeleteRecordsResponse {
    fn show(&self, names: &Names) -> String {
        let partitions = self.topics.iter().flat_map(|topic| {
            topic.partitions.iter().map(|p| {
                line()
                    .word(format_args!("{}/{}", names.named(&topic.name), p.partition_index))
                    .error(p.error_code)
                    .field("start", p.low_watermark)
            })
        });
        throttle(self.throttle_time_ms).sorted(partitions).end()
    }
}

impl Show for ListPartitionReassignmentsResponse {
    fn show(&self, _: &Names) -> String {
        throttle(self.throttle_time_ms)
            .error(self.error_code)
            .field("topics", self.topics.len())
            .end()
    }
}

impl Show for DescribeAclsResponse {
    fn show(&self, _: &Names) -> String {
        let line = throttle(self.throttle_time_ms).error(self.error_code);
        line.field("resources", self.resources.len()).end()
    }
}

impl Show for UpdateFeaturesResponse {
    fn show(&self, _: &Names) -> String {
        let results = self.results.iter().map(|it| line().word(&it.feature).error(it.error_code));
        throttle(self.throttle_time_ms).error(self.error_code).sorted(results).end()
    }
}
