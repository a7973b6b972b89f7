//! What each API lets a user do, under one set of rules after another.
//!
//! Each broker gets the same specimen of every request. Only denials are compared, since most
//! specimens make little sense beyond the names in them.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use ottla_protocol::init_producer_id::InitProducerIdRequest;
use ottla_protocol::schema::{self, Reflect, specimen};
use ottla_protocol::{Request, TopicId, decode_response, encode_request, encode_response};

use super::{add, await_rule_count, connect_as, deletion, rule, rule_count, rules_of};
use crate::interop::run::Run;
use crate::wire::Connection;

/// Rules for the user, and some of what must come of them. `..` stands for the start of the name.
const CASES: &[(&[&str], &str)] = &[
    (
        &[],
        "Produce=TOPIC Fetch=TOPIC Metadata=TOPIC JoinGroup=GROUP EndTxn=TRANSACTIONAL_ID CreateAcls=CLUSTER",
    ),
    (&["allow read topic"], "Produce=TOPIC Fetch=let Metadata=let"),
    (&["allow write topic"], "Produce=let Fetch=TOPIC Idempotence=let"),
    (&["allow describe topic"], "Fetch=TOPIC ListOffsets=let Idempotence=CLUSTER"),
    (&["allow create topic"], "Metadata=TOPIC CreateTopics=let"),
    (&["allow delete topic"], "DeleteRecords=let DeleteTopics=let"),
    (&["allow alter topic"], "AlterConfigs=TOPIC CreatePartitions=let"),
    (&["allow describe-configs topic"], "DescribeConfigs=let AlterConfigs=TOPIC"),
    (&["allow alter-configs topic"], "DescribeConfigs=let AlterConfigs=let"),
    (&["allow all topic .."], "Produce=let Fetch=let OffsetCommit=GROUP"),
    (&["allow all topic *", "deny write topic .."], "Produce=TOPIC Fetch=let Metadata=let"),
    (&["allow write topic", "deny all topic .."], "Produce=TOPIC Idempotence=CLUSTER"),
    (&["allow read topic", "deny describe topic"], "Fetch=let Metadata=TOPIC"),
    (&["allow read group"], "OffsetCommit=TOPIC JoinGroup=let"),
    (&["allow describe group"], "FindCoordinator=let JoinGroup=GROUP"),
    (&["allow delete group"], "DeleteGroups=let"),
    (&["allow read group ..", "allow read topic"], "OffsetCommit=let"),
    (&["allow describe transactional-id"], "EndTxn=TRANSACTIONAL_ID DescribeTransactions=let"),
    (
        &["allow write transactional-id"],
        "AddPartitionsToTxn=TOPIC AddOffsetsToTxn=GROUP EndTxn=let",
    ),
    (
        &["allow write transactional-id", "allow read group", "allow all topic"],
        "TxnOffsetCommit=let",
    ),
    (&["allow describe cluster"], "DescribeAcls=let CreateAcls=CLUSTER"),
    (&["allow alter cluster"], "DescribeAcls=let CreateAcls=let"),
    (&["allow create cluster"], "CreateTopics=let"),
    (&["allow cluster-action cluster"], "Fetch=TOPIC OffsetForLeaderEpoch=let"),
    (&["allow describe-configs cluster"], "DescribeClientQuotas=let AlterClientQuotas=CLUSTER"),
    (&["allow alter-configs cluster"], "AlterClientQuotas=let"),
    (&["allow idempotent-write cluster"], "Idempotence=let"),
    (&["allow all cluster"], "Produce=TOPIC DeleteTopics=let"),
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

pub(crate) fn every_api_under_each_rule(run: &mut Run) -> Result<()> {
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
    run.connect()?.transactor("warm", 60_000)?;

    for (number, (rules, expected)) in CASES.iter().enumerate() {
        let topic = run.topic(&format!("{number}-name"), 1, &[])?;
        let make = |words: &&str| match words.rsplit(' ').next() {
            Some("..") => rule("ann", words, &topic.name.replace("name", "..")),
            Some("*") => rule("ann", words, "*"),
            _ => rule("ann", words, &topic.name),
        };
        let others = rule_count(run)?;
        if !rules.is_empty() {
            add(run, rules.iter().map(make).collect())?;
        }
        let (mut seen, id) = (Vec::new(), TopicId::from_bytes(*topic.id.as_bytes()));
        let mut ann = connect_as(run, "ann")?;
        for &(_, api, version, probe) in &probes.0 {
            let verdict = probe(&mut ann, version, &topic.name, id)
                .with_context(|| format!("{api} under {rules:?}"))?;
            seen.push(format!("{api}={verdict}"));
        }
        run.see(&format!("{rules:?}"), seen.join(" "), expected);
        run.call(3, &deletion(rules_of(Some("User:ann"))))?;
        await_rule_count(run, others)?;
    }
    Ok(())
}

/// The kinds of resource that the answer denies, or `let`.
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
    Ok(if kinds.is_empty() { "let".to_owned() } else { kinds.join("+") })
}
