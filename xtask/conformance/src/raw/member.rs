//! A member of a classic group, whose every request the scenario sends itself.

use anyhow::{Context, Result};
use bytes::Bytes;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::{
    GroupId, HeartbeatRequest, JoinGroupRequest, LeaveGroupRequest, OffsetCommitRequest,
    SyncGroupRequest,
};
use kafka_protocol::protocol::StrBytes;
use ottla_harness::wire::request::text;
use ottla_harness::wire::{Connection, Topic, check, group};

use crate::run::Run;
use crate::show::Show;

/// A timeout that is longer than any scenario.
pub(super) const LONG_MS: i32 = 120_000;

#[derive(Debug, Clone)]
pub(super) struct Member {
    /// What observations call it.
    name: &'static str,
    pub(super) generation: i32,
    /// Holds its group, its ids and its timeouts.
    pub(super) join: JoinGroupRequest,
}

impl Member {
    /// Its protocol type is made up and its metadata is its name, since both are opaque.
    pub(super) fn new(group: &GroupId, name: &'static str) -> Self {
        let join = JoinGroupRequest::default()
            .with_group_id(group.clone())
            .with_session_timeout_ms(LONG_MS)
            .with_rebalance_timeout_ms(LONG_MS)
            .with_protocol_type(text("test"));
        Self { name, generation: -1, join }.speaking(&["p"])
    }

    /// With these protocols, the favourite first.
    pub(super) fn speaking(mut self, protocols: &[&str]) -> Self {
        let protocol = |name: &&str| {
            JoinGroupRequestProtocol::default()
                .with_name(text(name))
                .with_metadata(self.name.into())
        };
        self.join.protocols = protocols.iter().map(protocol).collect();
        self
    }

    /// As a consumer of `topic`.
    pub(super) fn consuming(mut self, topic: &Topic) -> Self {
        // Version 0 of a subscription: one topic, and no user data.
        let head = [0, 0, 0, 0, 0, 1, 0, topic.name.len() as u8];
        self.join.protocols[0].metadata =
            [&head, topic.name.as_bytes(), &[0xff; 4]].concat().into();
        self.join.protocol_type = text("consumer");
        self
    }

    pub(super) fn with_instance(mut self, instance: &str) -> Self {
        self.join.group_instance_id = Some(text(instance));
        self
    }

    pub(super) fn with_id(mut self, id: &str) -> Self {
        self.join.member_id = text(id);
        self
    }

    pub(super) fn in_generation(&self, generation: i32) -> Self {
        Self { generation, ..self.clone() }
    }

    fn adopt(&mut self, run: &mut Run, id: StrBytes) {
        run.names.members.push((id.to_string(), self.name.to_owned()));
        self.join.member_id = id;
    }

    /// Sends a JoinGroup that may have to wait, having first asked for an id if it needs one.
    pub(super) fn begin_join(&mut self, run: &mut Run, version: i16) -> Result<Connection> {
        if version >= 4 && self.join.member_id.is_empty() && self.join.group_instance_id.is_none() {
            let response = run.call(version, &self.join)?;
            let label = format!("{} asks for an id (v{version})", self.name);
            run.see(&label, response.show(&run.names), "MEMBER_ID_REQUIRED");
            self.adopt(run, response.member_id);
        }
        let mut connection = run.connect()?;
        connection.send(version, &self.join)?;
        Ok(connection)
    }

    /// Takes the answer to [`Self::begin_join`], and returns it as text.
    pub(super) fn end_join(
        &mut self,
        run: &mut Run,
        version: i16,
        mut connection: Connection,
    ) -> Result<String> {
        let response = connection.receive::<JoinGroupRequest>(version)?.context("closed")?;
        if response.error_code == 0 {
            self.adopt(run, response.member_id.clone());
            self.generation = response.generation_id;
        }
        Ok(response.show(&run.names))
    }

    /// Joins, and observes the answer.
    pub(super) fn see_join(&mut self, run: &mut Run, version: i16, expected: &str) -> Result<()> {
        let connection = self.begin_join(run, version)?;
        let seen = self.end_join(run, version, connection)?;
        run.see(&format!("{} joins (v{version})", self.name), seen, expected);
        Ok(())
    }

    /// Joins a new group as its only member, and leaves it stable.
    pub(super) fn join_alone(mut self, run: &mut Run) -> Result<Self> {
        self.see_join(run, 9, "ok generation=1")?;
        check(run.call(5, &self.sync(&[&self]))?.error_code)?;
        Ok(self)
    }

    /// Takes the stable group that this member alone is in through a rebalance that adds `other`.
    pub(super) fn admit(&mut self, run: &mut Run, other: &mut Self) -> Result<()> {
        let parked = other.begin_join(run, 9)?;
        run.ask_soon("the leader is told", 4, &self.heartbeat(), "REBALANCE_IN_PROGRESS")?;
        let rejoined = self.begin_join(run, 9)?;
        let seen = other.end_join(run, 9, parked)?;
        run.see("the follower's answer", seen, format!("ok leader={} members=0", self.name));
        let seen = self.end_join(run, 9, rejoined)?;
        run.see("the leader's answer", seen, format!("ok leader={} members=2", self.name));

        let mut parked = run.connect()?;
        parked.send(5, &other.sync(&[]))?;
        let own = format!("ok assignment=for-{}", self.name);
        run.ask("the leader assigns", 5, &self.sync(&[self, other]), own)?;
        let seen = parked.receive::<SyncGroupRequest>(5)?.show(&run.names);
        run.see("the follower's share", seen, format!("ok assignment=for-{}", other.name));
        Ok(())
    }

    /// Gives each of `members` the assignment `for-NAME`.
    pub(super) fn sync(&self, members: &[&Self]) -> SyncGroupRequest {
        let assignments = members.iter().map(|member| {
            SyncGroupRequestAssignment::default()
                .with_member_id(member.join.member_id.clone())
                .with_assignment(Bytes::from(format!("for-{}", member.name)))
        });
        SyncGroupRequest::default()
            .with_group_id(self.join.group_id.clone())
            .with_generation_id(self.generation)
            .with_member_id(self.join.member_id.clone())
            .with_group_instance_id(self.join.group_instance_id.clone())
            .with_protocol_type(Some(self.join.protocol_type.clone()))
            .with_protocol_name(Some(text("p")))
            .with_assignments(assignments.collect())
    }

    pub(super) fn heartbeat(&self) -> HeartbeatRequest {
        HeartbeatRequest::default()
            .with_group_id(self.join.group_id.clone())
            .with_generation_id(self.generation)
            .with_member_id(self.join.member_id.clone())
            .with_group_instance_id(self.join.group_instance_id.clone())
    }

    pub(super) fn leave(&self, version: i16) -> LeaveGroupRequest {
        let leave = LeaveGroupRequest::default().with_group_id(self.join.group_id.clone());
        if version < 3 {
            return leave.with_member_id(self.join.member_id.clone());
        }
        let identity = MemberIdentity::default()
            .with_member_id(self.join.member_id.clone())
            .with_group_instance_id(self.join.group_instance_id.clone());
        leave.with_members(vec![identity])
    }

    /// Commits `offset` for partition 0.
    pub(super) fn commit(&self, topic: &Topic, offset: i64) -> OffsetCommitRequest {
        group::commit(&self.join.group_id, topic, &[(0, offset)])
            .with_generation_id_or_member_epoch(self.generation)
            .with_member_id(self.join.member_id.clone())
            .with_group_instance_id(self.join.group_instance_id.clone())
    }
}
