//! The responses of the group coordinator.

use kafka_protocol::messages::{
    ConsumerGroupDescribeResponse, ConsumerGroupHeartbeatResponse, DeleteGroupsResponse,
    DescribeGroupsResponse, HeartbeatResponse, JoinGroupResponse, LeaveGroupResponse,
    ListGroupsResponse, OffsetCommitResponse, OffsetDeleteResponse, OffsetFetchResponse,
    SyncGroupResponse, consumer_group_describe_response,
};
use kafka_protocol::protocol::StrBytes;

use super::{Line, Names, Show, line, throttle};

fn text(text: &Option<StrBytes>) -> String {
    match text.as_deref() {
        None => "null".to_owned(),
        Some(text) if text.len() > 40 => format!("({}-bytes)", text.len()),
        Some(text) => text.to_owned(),
    }
}

fn indexes(partitions: &[i32]) -> String {
    let mut partitions = partitions.to_vec();
    partitions.sort_unstable();
    partitions.iter().map(i32::to_string).collect::<Vec<_>>().join("+")
}

impl Show for JoinGroupResponse {
    fn show(&self, names: &Names) -> String {
        let start = throttle(self.throttle_time_ms).error(self.error_code);
        // Beside an error, clients read nothing but the id that they are told to use.
        if self.error_code != 0 {
            return start.field("generation", self.generation_id).end();
        }
        let members = self.members.iter().map(|member| {
            line()
                .word(names.member(&member.member_id))
                .rare("instance", text(&member.group_instance_id), "null")
                .field("metadata", member.metadata.escape_ascii())
        });
        start
            .field("generation", self.generation_id)
            .field("type", text(&self.protocol_type))
            .field("protocol", text(&self.protocol_name))
            .field("leader", names.member(&self.leader))
            .field("member", names.member(&self.member_id))
            .rare("skip_assignment", self.skip_assignment, false)
            .field("members", self.members.len())
            .sorted(members)
            .end()
    }
}

impl Show for SyncGroupResponse {
    fn show(&self, _: &Names) -> String {
        let line = throttle(self.throttle_time_ms)
            .error(self.error_code)
            .field("assignment", self.assignment.escape_ascii());
        if self.error_code != 0 {
            return line.end();
        }
        line.field("type", text(&self.protocol_type))
            .field("protocol", text(&self.protocol_name))
            .end()
    }
}

impl Show for HeartbeatResponse {
    fn show(&self, _: &Names) -> String {
        throttle(self.throttle_time_ms).error(self.error_code).end()
    }
}

impl Show for LeaveGroupResponse {
    fn show(&self, names: &Names) -> String {
        let members = self.members.iter().map(|member| {
            line()
                .word(names.member(&member.member_id))
                .rare("instance", text(&member.group_instance_id), "null")
                .error(member.error_code)
        });
        throttle(self.throttle_time_ms).error(self.error_code).sorted(members).end()
    }
}

impl Show for OffsetCommitResponse {
    fn show(&self, names: &Names) -> String {
        let partitions = self.topics.iter().flat_map(|topic| {
            let name = names.topic(Some(&topic.name), topic.topic_id);
            topic.partitions.iter().map(move |p| {
                line().word(format_args!("{name}/{}", p.partition_index)).error(p.error_code)
            })
        });
        throttle(self.throttle_time_ms).sorted(partitions).end()
    }
}

impl Show for OffsetFetchResponse {
    fn show(&self, names: &Names) -> String {
        // The two layouts have types of their own, with the same fields.
        macro_rules! offsets {
            ($name:expr, $partitions:expr) => {{
                let name = $name;
                $partitions.iter().map(move |p| {
                    line()
                        .word(format_args!("{name}/{}", p.partition_index))
                        .error(p.error_code)
                        .field("offset", p.committed_offset)
                        .field("epoch", p.committed_leader_epoch)
                        .field("metadata", text(&p.metadata))
                })
            }};
        }
        let listed = |start: Line, code, offsets: Vec<Line>| {
            start.error(code).field("offsets", offsets.len()).sorted(offsets.into_iter())
        };
        let start = throttle(self.throttle_time_ms);
        if self.groups.is_empty() {
            let all = self.topics.iter().flat_map(|t| offsets!(names.named(&t.name), t.partitions));
            return listed(start, self.error_code, all.collect()).end();
        }
        let groups = self.groups.iter().map(|group| {
            let all = group
                .topics
                .iter()
                .flat_map(|t| offsets!(names.topic(Some(&t.name), t.topic_id), t.partitions));
            listed(line().word(&*group.group_id), group.error_code, all.collect())
        });
        start.sorted(groups).end()
    }
}

impl Show for OffsetDeleteResponse {
    fn show(&self, names: &Names) -> String {
        let partitions = self.topics.iter().flat_map(|topic| {
            let name = names.named(&topic.name);
            topic.partitions.iter().map(move |p| {
                line().word(format_args!("{name}/{}", p.partition_index)).error(p.error_code)
            })
        });
        throttle(self.throttle_time_ms).error(self.error_code).sorted(partitions).end()
    }
}

/// Leaves out the groups of other runs.
impl Show for ListGroupsResponse {
    fn show(&self, names: &Names) -> String {
        let ours = || self.groups.iter().filter(|group| group.group_id.starts_with(&names.prefix));
        let groups = ours().map(|group| {
            line()
                .word(&*group.group_id)
                .field("protocol_type", &group.protocol_type)
                .rare("state", &*group.group_state, "")
                .rare("type", &*group.group_type, "")
        });
        let line = throttle(self.throttle_time_ms).error(self.error_code);
        line.field("groups", ours().count()).sorted(groups).end()
    }
}

impl Show for DescribeGroupsResponse {
    fn show(&self, names: &Names) -> String {
        let groups = self.groups.iter().map(|group| {
            let members = group.members.iter().map(|member| {
                line()
                    .word(names.member(&member.member_id))
                    .rare("instance", text(&member.group_instance_id), "null")
                    .field("client", format_args!("{}@{}", member.client_id, member.client_host))
                    .field("metadata", member.member_metadata.escape_ascii())
                    .field("assignment", member.member_assignment.escape_ascii())
            });
            line()
                .word(&*group.group_id)
                .error(group.error_code)
                .field("state", &group.group_state)
                .field("type", &group.protocol_type)
                .field("protocol", &group.protocol_data)
                .rare("operations", group.authorized_operations, i32::MIN)
                .field("members", group.members.len())
                .sorted(members)
        });
        throttle(self.throttle_time_ms).sorted(groups).end()
    }
}

impl Show for DeleteGroupsResponse {
    fn show(&self, _: &Names) -> String {
        let groups = self.results.iter().map(|g| line().word(&*g.group_id).error(g.error_code));
        throttle(self.throttle_time_ms).sorted(groups).end()
    }
}

/// Where epochs start, and by how much they rise, is each broker's own affair.
fn epoch(epoch: i32) -> String {
    if epoch > 0 { "some".to_owned() } else { epoch.to_string() }
}

impl Show for ConsumerGroupHeartbeatResponse {
    fn show(&self, names: &Names) -> String {
        let start = throttle(self.throttle_time_ms).error(self.error_code);
        if self.error_code != 0 {
            return start.end();
        }
        let start = start
            .field("member", self.member_id.as_ref().map_or("null", |id| names.member(id)))
            .field("epoch", epoch(self.member_epoch));
        if self.member_epoch < 0 {
            return start.end();
        }
        let start = start.field("interval", self.heartbeat_interval_ms);
        let Some(assignment) = &self.assignment else { return start.word("unchanged").end() };
        let topics = assignment.topic_partitions.iter().map(|topic| {
            let name = names.topic(Some(&Default::default()), topic.topic_id);
            line().word(format_args!("{name}/{}", indexes(&topic.partitions)))
        });
        start.word("assigned").sorted(topics).end()
    }
}

impl Show for ConsumerGroupDescribeResponse {
    fn show(&self, names: &Names) -> String {
        let held = |start: Line, assignment: &consumer_group_describe_response::Assignment| {
            start.sorted(assignment.topic_partitions.iter().map(|topic| {
                let name = names.topic(Some(&topic.topic_name), topic.topic_id);
                line().word(format_args!("{name}/{}", indexes(&topic.partitions)))
            }))
        };
        let groups = self.groups.iter().map(|group| {
            let start = line().word(&*group.group_id).error(group.error_code);
            if group.error_code != 0 {
                return start;
            }
            let members = group.members.iter().map(|member| {
                let topics = member.subscribed_topic_names.iter();
                let regex = member.subscribed_topic_regex.as_deref().unwrap_or_default();
                let start = line()
                    .word(names.member(&member.member_id))
                    .rare("instance", text(&member.instance_id), "null")
                    .rare("rack", text(&member.rack_id), "null")
                    .field("epoch", epoch(member.member_epoch))
                    .field("client", format_args!("{}@{}", member.client_id, member.client_host))
                    .field("type", member.member_type)
                    .rare("regex", regex, "")
                    .sorted(topics.map(|name| line().word(names.named(name))));
                let start = held(start.word("assigned"), &member.assignment);
                held(start.word("target"), &member.target_assignment)
            });
            start
                .field("state", &group.group_state)
                .field("epoch", epoch(group.group_epoch))
                .field("assignor", &group.assignor_name)
                .rare("operations", group.authorized_operations, i32::MIN)
                .field("members", group.members.len())
                .sorted(members)
        });
        throttle(self.throttle_time_ms).sorted(groups).end()
    }
}
