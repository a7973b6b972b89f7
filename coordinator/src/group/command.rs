//! What a group can be asked, and what it replies.
//!
//! A group keeps the strings and bytes of a command for as long as it needs them, so they must be
//! copies, and not slices of a request's frame.

use ottla_protocol::consumer_group_heartbeat::{ConsumerGroupHeartbeatResponse, TopicPartitions};
use ottla_protocol::join_group::{JoinGroupResponse, Protocol};
use ottla_protocol::offset_fetch::TopicOffsets;
use ottla_protocol::sync_group::{Assignment, SyncGroupResponse};
use ottla_protocol::{ErrorCode, Str, TopicId, consumer_group_describe, describe_groups};

use crate::Producer;
use crate::runtime::{Access, Request};

/// One kind of [`Command`].
pub trait TypedCommand: Into<Command> {
    /// What the command gives if it succeeds.
    type Reply;

    /// Takes the command's own reply out of `reply`.
    ///
    /// # Panics
    /// If `reply` is to another kind of command.
    fn unwrap_reply(reply: Reply) -> Self::Reply;
}

macro_rules! commands {
    ($($name:ident => $reply:ty,)+) => {
        /// Any command. Each variant is described at its struct.
        #[derive(Clone, Debug)]
        #[allow(missing_docs)]
        pub enum Command {
            $($name($name),)+
        }

        /// What the [`Command`] of the same name gives.
        #[derive(Clone, Debug, PartialEq)]
        #[allow(missing_docs)]
        pub enum Reply {
            $($name($reply),)+
        }

        $(
            impl From<$name> for Command {
                fn from(command: $name) -> Self {
                    Self::$name(command)
                }
            }

            impl TypedCommand for $name {
                type Reply = $reply;

                fn unwrap_reply(reply: Reply) -> $reply {
                    match reply {
                        Reply::$name(reply) => reply,
                        _ => panic!(concat!("not the reply to ", stringify!($name))),
                    }
                }
            }
        )+
    };
}

commands! {
    JoinGroup => JoinGroupResponse,
    SyncGroup => SyncGroupResponse,
    Heartbeat => (),
    LeaveGroup => Vec<ErrorCode>,
    DescribeClassic => describe_groups::DescribedGroup,
    ConsumerHeartbeat => ConsumerGroupHeartbeatResponse,
    DescribeConsumer => consumer_group_describe::DescribedGroup,
    CommitOffsets => Vec<ErrorCode>,
    FetchOffsets => Vec<TopicOffsets>,
    DeleteOffsets => Vec<ErrorCode>,
    DeleteGroup => (),
}

/// Who a request claims to come from.
#[derive(Clone, Debug, Default)]
pub struct MemberIdentity {
    /// Empty if the sender is no member, or none yet.
    pub member_id: Str,
    /// The name that a static member keeps across its restarts.
    pub instance_id: Option<Str>,
}

/// The client of a member, as operators are shown it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ClientInfo {
    /// From the request's header.
    pub id: Str,
    /// Where it connects from.
    pub host: Str,
}

/// Enters a classic group. Answered when the rebalance has gathered its members.
#[derive(Clone, Debug)]
pub struct JoinGroup {
    /// The member that joins.
    pub identity: MemberIdentity,
    /// The client that the member runs in.
    pub client: ClientInfo,
    /// How long the member may go without a heartbeat.
    pub session_timeout_ms: i32,
    /// How long a rebalance should wait for it. If negative, as long as its session.
    pub rebalance_timeout_ms: i32,
    /// The kind of group, such as `consumer` or `connect`.
    pub protocol_type: Str,
    /// The protocols that it speaks, the preferred one first.
    pub protocols: Vec<Protocol>,
    /// Whether it understands MEMBER_ID_REQUIRED.
    pub can_rejoin_with_id: bool,
    /// Whether it understands `skip_assignment`.
    pub can_skip_assignment: bool,
}

/// Asks for a member's assignment in a classic group. Answered once the leader's is stored.
#[derive(Clone, Debug, Default)]
pub struct SyncGroup {
    /// The member that asks.
    pub identity: MemberIdentity,
    /// The generation that it joined.
    pub generation: i32,
    /// If given, it must be the group's.
    pub protocol_type: Option<Str>,
    /// If given, it must be the one that the group has chosen.
    pub protocol: Option<Str>,
    /// Every member's assignment, if the sender is the leader.
    pub assignments: Vec<Assignment>,
}

/// Keeps a member in its classic group.
#[derive(Clone, Debug)]
pub struct Heartbeat {
    /// The member.
    pub identity: MemberIdentity,
    /// The generation that it joined.
    pub generation: i32,
}

/// Removes members from a group of either protocol. Gives a result for each, in order.
#[derive(Clone, Debug)]
pub struct LeaveGroup {
    /// A static member can be named by its instance id alone.
    pub members: Vec<MemberIdentity>,
}

/// Shows a classic group, or one that has only offsets.
#[derive(Clone, Debug)]
pub struct DescribeClassic;

/// Joins, stays in or leaves a consumer group. `None` means "as before" throughout.
#[derive(Clone, Debug, Default)]
pub struct ConsumerHeartbeat {
    /// The member. One that joins without a member id is given one.
    pub identity: MemberIdentity,
    /// The client that the member runs in.
    pub client: ClientInfo,
    /// The member's epoch, or 0 to join, -1 to leave, -2 to leave and keep its partitions.
    pub epoch: i32,
    /// The member's rack.
    pub rack_id: Option<Str>,
    /// How long it may take to give up a partition.
    pub rebalance_timeout_ms: Option<i32>,
    /// The topics that it reads by name.
    pub topic_names: Option<Vec<Str>>,
    /// And those that it reads by a pattern. An empty one matches nothing.
    pub pattern: Option<Str>,
    /// The assignor that it would like.
    pub assignor: Option<Str>,
    /// The partitions that it holds.
    pub owned: Option<Vec<TopicPartitions>>,
    /// The topics that its pattern may match. `None` is all of them.
    pub topic_filter: Option<TopicFilter>,
}

/// Says of a topic's name whether ACLs let a client describe it. When its results change, so must
/// the [version](crate::runtime::Topics::version) of the topics.
#[derive(Clone)]
pub struct TopicFilter(pub std::sync::Arc<dyn Fn(&str) -> bool + Send + Sync>);

impl std::fmt::Debug for TopicFilter {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("TopicFilter")
    }
}

/// Shows a consumer group.
#[derive(Clone, Debug)]
pub struct DescribeConsumer;

/// Stores offsets. Gives a result for each, in order.
#[derive(Clone, Debug)]
pub struct CommitOffsets {
    /// The member that commits.
    pub identity: MemberIdentity,
    /// Its generation or member epoch. Negative for a sender that is no member.
    pub epoch: i32,
    /// Whether it understands the errors of consumer groups.
    pub knows_member_epochs: bool,
    /// How long the offsets are kept from now, in place of the node's retention.
    pub retention_ms: Option<i64>,
    /// What to store. Of several for one partition, the last counts.
    pub offsets: Vec<NewOffset>,
    /// If given, they count only once this producer's transaction commits.
    pub producer: Option<Producer>,
}

/// How far a group has read one partition.
#[derive(Clone, Debug)]
pub struct NewOffset {
    /// The topic.
    pub topic_id: TopicId,
    /// The partition.
    pub partition: i32,
    /// The next record to read.
    pub offset: i64,
    /// The epoch of the last record read, or -1.
    pub leader_epoch: i32,
    /// The offset metadata, which only clients interpret.
    pub metadata: Str,
}

/// Reads committed offsets. Gives the topics and partitions in the order asked.
#[derive(Clone, Debug, Default)]
pub struct FetchOffsets {
    /// The id and epoch of a member of a consumer group, which are then checked.
    pub member: Option<(Str, i32)>,
    /// Names of topics with their partitions, or `None` for all that have an offset.
    pub topics: Option<Vec<(Str, Vec<i32>)>>,
    /// Whether to refuse an offset that an open transaction may yet replace.
    pub requires_stable: bool,
}

/// Forgets offsets of topics that the group does not read. Gives a result for each, in order.
#[derive(Clone, Debug)]
pub struct DeleteOffsets {
    /// Names of topics, each with a partition.
    pub partitions: Vec<(Str, i32)>,
}

/// Removes a group that has no members, and its offsets.
#[derive(Clone, Debug)]
pub struct DeleteGroup;

impl Command {
    /// Whether the command can create a group.
    pub(crate) fn may_create_group(&self) -> bool {
        match self {
            Self::JoinGroup(join) => join.identity.member_id.is_empty(),
            Self::ConsumerHeartbeat(heartbeat) => heartbeat.epoch == 0,
            Self::CommitOffsets(commit) => commit.epoch < 0,
            _ => false,
        }
    }
}

impl Request for Command {
    fn access(&self) -> Access {
        match self {
            Self::Heartbeat(_)
            | Self::FetchOffsets(_)
            | Self::DescribeClassic(_)
            | Self::DescribeConsumer(_) => Access::Read,
            // A commit depends on the members, and not on earlier commits.
            Self::CommitOffsets(_) => Access::Pipelined,
            // These need not wait for commits. Whoever is handed a partition hears so from a later
            // record, and by then the commits of its last owner have been replayed.
            Self::JoinGroup(_)
            | Self::SyncGroup(_)
            | Self::LeaveGroup(_)
            | Self::ConsumerHeartbeat(_) => Access::Serial,
            // An offset that was still uncommitted would get no tombstone.
            Self::DeleteOffsets(_) | Self::DeleteGroup(_) => Access::Exclusive,
        }
    }

    fn too_large_code(&self) -> ErrorCode {
        match self {
            Self::CommitOffsets(_) => ErrorCode::INVALID_COMMIT_OFFSET_SIZE,
            _ => ErrorCode::UNKNOWN_SERVER_ERROR,
        }
    }

    fn held_bytes(&self) -> usize {
        fn list<T>(items: &[T], held: impl Fn(&T) -> usize) -> usize {
            size_of_val(items) + items.iter().map(held).sum::<usize>()
        }
        let text = |text: &Option<Str>| text.as_ref().map_or(0, |text| text.len());
        let who =
            |identity: &MemberIdentity| identity.member_id.len() + text(&identity.instance_id);
        let held = match self {
            Self::JoinGroup(join) => {
                let protocols = list(&join.protocols, |p| p.name.len() + p.metadata.len());
                who(&join.identity) + join.client.id.len() + join.protocol_type.len() + protocols
            }
            Self::SyncGroup(sync) => {
                let assignments =
                    list(&sync.assignments, |a| a.member_id.len() + a.assignment.len());
                who(&sync.identity) + text(&sync.protocol_type) + text(&sync.protocol) + assignments
            }
            Self::ConsumerHeartbeat(beat) => {
                let names = list(beat.topic_names.as_deref().unwrap_or(&[]), |name| name.len());
                let owned = list(beat.owned.as_deref().unwrap_or(&[]), |t| 4 * t.partitions.len());
                let options = text(&beat.rack_id) + text(&beat.pattern) + text(&beat.assignor);
                who(&beat.identity) + beat.client.id.len() + names + owned + options
            }
            Self::LeaveGroup(leave) => list(&leave.members, who),
            Self::CommitOffsets(commit) => {
                who(&commit.identity) + list(&commit.offsets, |offset| offset.metadata.len())
            }
            Self::DeleteOffsets(delete) => size_of_val(&*delete.partitions),
            // These hold nothing, or never wait.
            Self::DeleteGroup(_)
            | Self::Heartbeat(_)
            | Self::FetchOffsets(_)
            | Self::DescribeClassic(_)
            | Self::DescribeConsumer(_) => 0,
        };
        size_of::<Self>() + held
    }
}
