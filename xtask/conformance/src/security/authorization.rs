//! What each API allows a user to do, under one set of ACLs after another.
//!
//! Each broker gets the same specimen of every request. Only denials are compared, since most
//! specimens make little sense beyond the names in them.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use ottla_harness::wire::Connection;
use ottla_protocol::init_producer_id::InitProducerIdRequest;
use ottla_protocol::schema::{self, Reflect, specimen};
use ottla_protocol::{Request, TopicId, decode_response, encode_request, encode_response};

use super::{acl, acl_count, acls_of, add, await_acl_count, connect_as, deletion};
use crate::run::Run;

/// ACLs for the user, and some of what must come of them. `..` stands for the start of the name.
const CASES: &[(&[&str], &str)] = &[
    (
        &[],
        "Produce=TOPIC Fetch=TOPIC Metadata=TOPIC JoinGroup=GROUP EndTxn=TRANSACTIONAL_ID CreateAcls=CLUSTER",
    ),
    (&["allow read topic"], "Produce=TOPIC Fetch=allowed Metadata=allowed"),
    (&["allow write topic"], "Produce=allowed Fetch=TOPIC Idempotence=allowed"),
    (&["allow describe topic"], "Fetch=TOPIC ListOffsets=allowed Idempotence=CLUSTER"),
    (&["allow create topic"], "Metadata=TOPIC CreateTopics=allowed"),
    (&["allow delete topic"], "DeleteRecords=allowed DeleteTopics=allowed"),
    (&["allow alter topic"], "AlterConfigs=TOPIC CreatePartitions=allowed"),
    (&["allow describe-configs topic"], "DescribeConfigs=allowed AlterConfigs=TOPIC"),
    (&["allow alter-configs topic"], "DescribeConfigs=allowed AlterConfigs=allowed"),
    (&["allow all topic .."], "Produce=allowed Fetch=allowed OffsetCommit=GROUP"),
    (&["allow all topic *", "deny write topic .."], "Produce=TOPIC Fetch=allowed Metadata=allowed"),
    (&["allow write topic", "deny all topic .."], "Produce=TOPIC Idempotence=CLUSTER"),
    (&["allow read topic", "deny describe topic"], "Fetch=allowed Metadata=TOPIC"),
    (&["allow read group"], "OffsetCommit=TOPIC JoinGroup=allowed"),
    (&["allow describe group"], "FindCoordinator=allowed JoinGroup=GROUP"),
    (&["allow delete group"], "DeleteGroups=allowed"),
    (&["allow read group ..", "allow read topic"], "OffsetCommit=allowed"),
    (&["allow describe transactional-id"], "EndTxn=TRANSACTIONAL_ID DescribeTransactions=allowed"),
    (
        &["allow write transactional-id"],
        "AddPartitionsToTxn=TOPIC AddOffsetsToTxn=GROUP EndTxn=allowed",
    ),
    (
        &["allow write transactional-id", "allow read group", "allow all topic"],
        "TxnOffsetCommit=allowed",
    ),
    (&["allow describe cluster"], "DescribeAcls=allowed CreateAcls=CLUSTER UpdateFeatures=CLUSTER"),
    (&["allow alter cluster"], "DescribeAcls=allowed CreateAcls=allowed UpdateFeatures=allowed"),
    (&["allow create cluster"], "CreateTopics=allowed"),
    (&["allow cluster-action cluster"], "Fetch=TOPIC OffsetForLeaderEpoch=allowed"),
    (&["allow describe-configs cluster"], "DescribeClientQuotas=allowed AlterClientQuotas=CLUSTER"),
    (&["allow alter-configs cluster"], "AlterClientQuotas=allowed"),
    (&["allow idempotent-write cluster"], "Idempotence=allowed"),
    (&["allow all cluster"], "Produce=TOPIC DeleteTopics=allowed"),
];

type Probe = fn(&mut Connection, i16, &str, TopicId) -> Result<String>;

/// By API key, with the API's name and its last version that names topics by name.
struct Probes(Vec<(i16, &'static str, i16, Probe)>);

impl schema::Visitor for Probes {
    fn visit<R: Request<Response: Reflect> + Reflect>(&mut self) {
        let version = match R::NAME {
            "ApiVersions" | "SaslHandshake" | "SaslAuthenticate" => return,
            _ if !R::KEY.is_kafkas() => return,
            "Produce" | "Fetch" => 12,
            "Metadata" | "OffsetCommit" | "OffsetFetch" => 9,
            "DeleteTopics" | "InitProducerId" | "TxnOffsetCommit" => 5,
            "AddPartitionsToTxn" => 3,
            _ => *R::VERSIONS.end(),
        };
        let probe: Probe = |connection, version, name, id| {
            denials(connection, version, &specimen::<R>(version, name, id))
        };
        // What deletes comes last.
        let place = R::KEY.0 + if matches!(R::NAME, "DeleteTopics") { 1000 } else { 0 };
        self.0.push((place, R::NAME, version, probe));
    }
}

pub(crate) fn every_api_under_each_acl(run: &mut Run) -> Result<()> {
    let mut probes = Probes(Vec::new());
    schema::visit_all(&mut probes);
    let idempotence: Probe = |connection, version, _, _| {
        denials(
            connection,
            version,
            &InitProducerIdRequest { transactional_id: None, ..Default::default() },
        )
    };
    probes.0.push((22, "Idempotence", 5, idempotence));
    probes.0.sort_by_key(|&(place, name, ..)| (place, name));
    run.group("warm")?;
    run.connect()?.txn_producer("warm", 60_000)?;

    for (number, (acls, expected)) in CASES.iter().enumerate() {
        let topic = run.topic(&format!("{number}-name"), 1, &[])?;
        let make = |words: &&str| match words.rsplit(' ').next() {
            Some("..") => acl("ann", words, &topic.name.replace("name", "..")),
            Some("*") => acl("ann", words, "*"),
            _ => acl("ann", words, &topic.name),
        };
        let others = acl_count(run)?;
        if !acls.is_empty() {
            add(run, acls.iter().map(make).collect())?;
        }
        let (mut seen, id) = (Vec::new(), TopicId::from_bytes(*topic.id.as_bytes()));
        let mut ann = connect_as(run, "ann")?;
        for &(_, api, version, probe) in &probes.0 {
            let outcome = probe(&mut ann, version, &topic.name, id)
                .with_context(|| format!("{api} under {acls:?}"))?;
            seen.push(format!("{api}={outcome}"));
        }
        run.see(&format!("{acls:?}"), seen.join(" "), expected);
        run.call(3, &deletion(acls_of(Some("User:ann"))))?;
        await_acl_count(run, others)?;
    }
    Ok(())
}

/// The kinds of resource that the answer denies, or `allowed`.
fn denials<R: Request>(connection: &mut Connection, version: i16, request: &R) -> Result<String> {
    let frame = encode_request(0, version, Some("xtask"), request)?;
    connection.write(&[&(frame.len() as u32).to_be_bytes()[..], &frame].concat())?;
    let (_, response) =
        decode_response::<R>(version, connection.read()?.context("the broker hung up")?)?;
    let errors = encode_response::<R>(0, version, &response)?.errors;
    let kinds = errors.iter().filter_map(|(code, _)| {
        Some(code.to_string().strip_suffix("_AUTHORIZATION_FAILED")?.to_owned())
    });
    let kinds = Vec::from_iter(BTreeSet::from_iter(kinds));
    Ok(if kinds.is_empty() { "allowed".to_owned() } else { kinds.join("+") })
}
