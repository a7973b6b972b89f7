//! Every advertised version of every API works.

use std::ops::RangeInclusive;

use anyhow::{Context, Result};
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::{ApiKey, ApiVersionsRequest, FindCoordinatorRequest};
use ottla_harness::wait_for;
use ottla_harness::wire::{self, TIMEOUT, request};

use crate::compare::Expected;
use crate::run::Run;
use crate::show::{SERVED_APIS, Show};

const RANGES: &str = "0:0-13 1:4-18 2:1-11 3:0-13 8:2-10 9:1-10 10:0-6 11:0-9 12:0-4 13:0-5 14:0-5 \
    15:0-6 16:0-5 17:0-1 18:0-5 19:2-7 20:1-6 21:0-2 22:0-5 23:2-4 24:0-3 25:0-4 26:0-5 27:1-2 28:0-6 \
    29:1-3 30:1-3 31:1-3 32:1-4 33:0-2 35:1-5 36:0-2 37:0-3 42:0-3 43:0-2 44:0-1 45:0-1 46:0-0 \
    47:0-0 48:0-1 49:0-1 50:0-0 51:0-0 57:0-2 60:0-2 61:0-0 64:0-0 65:0-0 66:0-2 68:0-1 69:0-1 74:0-1 \
    75:0-0";

pub(super) fn advertised(run: &Run, api: ApiKey) -> Result<RangeInclusive<i16>> {
    let response = run.call(0, &ApiVersionsRequest::default())?;
    let found = response.api_keys.iter().find(|listed| listed.api_key == api as i16);
    let found = found.with_context(|| format!("{api:?} is not advertised"))?;
    Ok(found.min_version..=found.max_version)
}

/// ApiVersions from a client of this `name`, which it must give from version 3 on.
pub(crate) fn hello(name: &str) -> ApiVersionsRequest {
    ApiVersionsRequest::default()
        .with_client_software_name(request::text(name))
        .with_client_software_version(request::text("1.0"))
}

pub(crate) fn api_versions(run: &mut Run) -> Result<()> {
    for version in 0..=4 {
        run.ask("ranges", version, &hello("xtask"), format!("ok {RANGES}"))?;
    }
    run.ask("a software name with a space", 3, &hello("x task"), "INVALID_REQUEST")?;

    let cluster = run.call(12, &request::metadata(&[]))?.cluster_id.context("no cluster id")?;
    let node = run.names.node;
    for (label, cluster, node, expected) in [
        ("no ids", None, -1, "ok"),
        ("the right ids", Some(&*cluster), node, "ok"),
        ("another cluster", Some("elsewhere"), node, "REBOOTSTRAP_REQUIRED"),
        ("another node", Some(&*cluster), node + 1, "REBOOTSTRAP_REQUIRED"),
        ("a cluster without a node", Some(&*cluster), -1, "INVALID_REQUEST"),
        ("a node without a cluster", None, node, "INVALID_REQUEST"),
    ] {
        // `kafka-protocol` stops at version 4. Version 5 adds two fields before the tags.
        let mut body = wire::body(4, &hello("xtask"))?.to_vec();
        body.pop();
        body.push(cluster.map_or(0, |id| id.len() as u8 + 1));
        body.extend(cluster.unwrap_or_default().bytes().chain(node.to_be_bytes()).chain([0]));
        let mut connection = run.connect()?;
        connection.write(&wire::raw_frame(ApiKey::ApiVersions as i16, 5, 2, 0, &body)?)?;
        let seen = connection.receive::<ApiVersionsRequest>(5)?.show(&run.names);
        run.see(&format!("{label} (v5)"), seen, expected);
    }

    let listed = run.call(0, &ApiVersionsRequest::default())?.api_keys;
    let mut shared = listed.iter().filter(|api| ottla_protocol::ApiKey(api.api_key).is_kafkas());
    let untested = shared.any(|api| !SERVED_APIS.contains(&api.api_key));
    let why = "each API that Ottla advertises needs a scenario";
    run.see("other APIs", untested, Expected::different("true", "false", why));
    Ok(())
}

pub(crate) fn api_versions_from_the_future(run: &mut Run) -> Result<()> {
    let mut connection = run.connect()?;
    connection.write(&wire::raw_frame(ApiKey::ApiVersions as i16, 99, 2, 0, b"unknowable")?)?;
    let refusal = connection.receive::<ApiVersionsRequest>(0)?.show(&run.names);
    run.see("v99, read as v0", refusal, "UNSUPPORTED_VERSION 18:0-5");
    let retry = connection.call(3, &hello("xtask"))?.show(&run.names);
    run.see("v3 on the same connection", retry, "ok");
    Ok(())
}

pub(crate) fn every_produce(run: &mut Run) -> Result<()> {
    let topic = run.topic("t", 1, &[])?;
    let write = request::produce(&topic, run.batch(&["a"]));
    for version in advertised(run, ApiKey::Produce)? {
        if version >= 3 {
            run.ask("one record", version, &write, format!("ok base={}", version - 3))?;
            continue;
        }
        // These are advertised only because librdkafka infers its codecs from them. Their layout
        // is that of version 3 without the transactional id.
        let body = wire::body(3, &write)?;
        let mut connection = run.connect()?;
        connection.write(&wire::raw_frame(ApiKey::Produce as i16, version, 1, 0, &body[2..])?)?;
        let seen = if connection.read()?.is_some() { "answered" } else { "closed" };
        run.see(&format!("one record (v{version})"), seen, "closed");
    }
    run.see_ends("only v3 and later wrote", &topic, &[11])
}

pub(crate) fn every_fetch(run: &mut Run) -> Result<()> {
    let topic = run.topic("t", 1, &[])?;
    run.append(&topic, 0, run.batch(&["a", "b"]))?;
    for version in advertised(run, ApiKey::Fetch)? {
        run.ask("two records", version, &request::fetch(&topic, 0), "ok ok hw=2 0..2 a b")?;
    }
    Ok(())
}

pub(crate) fn every_list_offsets(run: &mut Run) -> Result<()> {
    let topic = run.topic("t", 1, &[])?;
    run.append(&topic, 0, run.batch(&["a", "b"]))?;
    for version in advertised(run, ApiKey::ListOffsets)? {
        run.ask("latest", version, &request::list_offsets(&topic, request::LATEST), "ok offset=2")?;
    }
    Ok(())
}

pub(crate) fn every_metadata(run: &mut Run) -> Result<()> {
    let topic = run.topic("t", 1, &[])?;
    let describe = request::metadata(&[&topic.name]).with_allow_auto_topic_creation(true);
    for version in advertised(run, ApiKey::Metadata)? {
        run.ask("one topic", version, &describe, "self@here ok partitions=1 leader=self isr=self")?;
    }
    Ok(())
}

pub(crate) fn every_create_and_delete(run: &mut Run) -> Result<()> {
    for version in advertised(run, ApiKey::CreateTopics)? {
        let name = run.name(&format!("c{version}"));
        let create = request::create_topics([request::new_topic(&name, 2, &[])]);
        run.ask("create", version, &create, "ok")?;
        let topic = run.connect()?.await_topic(&name)?;
        run.see_ends("created", &topic, &[0, 0])?;
    }
    for version in advertised(run, ApiKey::DeleteTopics)? {
        let topic = run.topic(&format!("d{version}"), 1, &[])?;
        let delete = if version < 6 {
            request::delete_topics(&[&topic.name])
        } else {
            let name = Some(request::topic_name(&topic.name));
            request::delete_topics(&[])
                .with_topics(vec![DeleteTopicState::default().with_name(name)])
        };
        run.ask("delete", version, &delete, "ok")?;
        run.connect()?.await_deletion(&topic.name)?;
    }
    Ok(())
}

pub(crate) fn every_init_producer_id(run: &mut Run) -> Result<()> {
    super::idempotence::new_producer(run)?;
    for version in advertised(run, ApiKey::InitProducerId)? {
        run.ask("a new producer", version, &request::init_producer_id(), "ok id=some epoch=0")?;
    }
    Ok(())
}

pub(crate) fn every_find_coordinator(run: &mut Run) -> Result<()> {
    let single = FindCoordinatorRequest::default().with_key(request::text("g"));
    let keys = |keys: &[&str]| {
        let keys = keys.iter().map(|key| request::text(key)).collect();
        FindCoordinatorRequest::default().with_coordinator_keys(keys)
    };
    // Kafka creates its offsets topic on the first request, and has no coordinator until then.
    wait_for("a coordinator", TIMEOUT, || {
        Ok((run.call(0, &single)?.error_code == 0).then_some(()))
    })?;
    for version in advertised(run, ApiKey::FindCoordinator)? {
        let find = if version < 4 { &single } else { &keys(&["g"]) };
        run.ask("a group", version, find, "ok self@here")?;
    }
    run.ask("several groups", 4, &keys(&["g", "", "h"]), "ok self@here ok self@here ok self@here")?;
    run.ask("an unknown key type", 3, &single.with_key_type(9), "INVALID_REQUEST")?;
    run.ask("an unknown key type", 4, &keys(&["g"]).with_key_type(9), "INVALID_REQUEST")
}
