//! Keeping users, ACLs and quotas, by raw requests and with Kafka's tools.

use anyhow::Result;
use kafka_protocol::messages::alter_client_quotas_request::{EntityData, EntryData, OpData};
use kafka_protocol::messages::alter_user_scram_credentials_request::{
    ScramCredentialDeletion, ScramCredentialUpsertion,
};
use kafka_protocol::messages::describe_client_quotas_request::ComponentData;
use kafka_protocol::messages::describe_user_scram_credentials_request::UserName;
use kafka_protocol::messages::{
    AlterClientQuotasRequest, AlterUserScramCredentialsRequest, CreateAclsRequest,
    DescribeClientQuotasRequest, DescribeUserScramCredentialsRequest,
};
use ottla_harness::wire::request::{self, text};

use super::{acl, acl_count, acls_of, add, await_acl_count, codes, connect_as, deletion};
use crate::compare::Expected;
use crate::external::tools::{CONFIGS, Shell};
use crate::run::Run;

const ACLS: &str = "AclCommand";

fn sorted(items: impl Iterator<Item = String>) -> String {
    let mut items = Vec::from_iter(items);
    items.sort();
    format!("{} found={}", items.join(" "), items.len())
}

pub(crate) fn acls(run: &mut Run) -> Result<()> {
    let (name, others) = (run.name("ab"), acl_count(run)?);
    let read = |name: &str| acl("rules", "allow read topic", name);
    add(
        run,
        vec![
            read(&name),
            read(&run.name("a..")),
            read(&run.name("b..")),
            read("*"),
            acl("rules", "deny read group", &name),
        ],
    )?;
    let bad = vec![
        read(&name),
        read(""),
        read(&name).with_principal(text("rules")),
        read(&name).with_resource_type(4),
    ];
    let refused = codes(&run.call(1, &CreateAclsRequest::default().with_creations(bad))?);
    run.see(
        "a repeat, and bad rules",
        refused,
        "ok INVALID_REQUEST INVALID_REQUEST INVALID_REQUEST",
    );

    let all = || acls_of(Some("User:rules"));
    let named = || all().with_resource_name_filter(Some(text(&name)));
    for (version, label, filter, expected) in [
        (1, "all", all(), "found=5"),
        (2, "by name", named(), "found=2"),
        (3, "those that apply", named().with_pattern_type_filter(2), "found=4"),
        (3, "prefixes", all().with_pattern_type_filter(4), "found=2"),
        (3, "denials", all().with_permission_type(2), "found=1"),
        (3, "another operation", all().with_operation(2), "found=0"),
    ] {
        let found = run.call(version, &filter)?.resources.into_iter();
        let found = found
            .map(|it| format!("{}:{}:{}", it.resource_type, it.resource_name, it.pattern_type));
        run.see(label, sorted(found), expected);
    }
    for (version, filter, expected) in
        [(1, named().with_resource_type_filter(2), "found=1"), (2, all(), "found=4")]
    {
        let removed = run
            .call(version, &deletion(filter))?
            .filter_results
            .remove(0)
            .matching_acls
            .into_iter();
        let removed = removed.map(|it| {
            format!("{}:{}:{}:{}", it.resource_name, it.principal, it.operation, it.permission_type)
        });
        run.see("removing", sorted(removed), expected);
    }
    await_acl_count(run, others)
}

pub(crate) fn users(run: &mut Run) -> Result<()> {
    let name = run.name("u");
    let set = |mechanism, iterations| {
        ScramCredentialUpsertion::default()
            .with_name(text(&name))
            .with_mechanism(mechanism)
            .with_iterations(iterations)
            .with_salt("salt".into())
            .with_salted_password(vec![7; 32].into())
    };
    let remove = |mechanism| {
        ScramCredentialDeletion::default().with_name(text(&name)).with_mechanism(mechanism)
    };
    let describe = |run: &Run, times| {
        let users = vec![UserName::default().with_name(text(&name)); times];
        let reply =
            run.call(0, &DescribeUserScramCredentialsRequest::default().with_users(Some(users)))?;
        let infos = reply.results.iter().flat_map(|it| &it.credential_infos);
        Ok(format!(
            "{} {}",
            codes(&reply),
            sorted(infos.map(|it| format!("{}x{}", it.mechanism, it.iterations)))
        ))
    };
    for (label, upsertions, deletions, expected, then) in [
        (
            "too few iterations",
            vec![set(1, 4095)],
            vec![],
            "UNACCEPTABLE_CREDENTIAL",
            "RESOURCE_NOT_FOUND",
        ),
        ("too many", vec![set(1, 16385)], vec![], "UNACCEPTABLE_CREDENTIAL", "RESOURCE_NOT_FOUND"),
        (
            "no name",
            vec![set(1, 4096).with_name(text(""))],
            vec![],
            "UNACCEPTABLE_CREDENTIAL",
            "RESOURCE_NOT_FOUND",
        ),
        (
            "no such mechanism",
            vec![set(0, 4096)],
            vec![],
            "UNSUPPORTED_SASL_MECHANISM",
            "RESOURCE_NOT_FOUND",
        ),
        ("a user", vec![set(1, 5000)], vec![], "ok", "1x5000"),
        ("two changes", vec![set(1, 6000)], vec![remove(1)], "DUPLICATE_RESOURCE", "1x5000"),
        ("removing what is not there", vec![], vec![remove(2)], "RESOURCE_NOT_FOUND", "1x5000"),
        ("removing", vec![], vec![remove(1)], "ok", "RESOURCE_NOT_FOUND"),
    ] {
        let request = AlterUserScramCredentialsRequest::default()
            .with_upsertions(upsertions)
            .with_deletions(deletions);
        run.see(label, codes(&run.call(0, &request)?), expected);
        run.see_soon(&format!("{label}, described"), |run| describe(run, 1), then)?;
    }
    run.see("described twice", describe(run, 2)?, "DUPLICATE_RESOURCE");
    Ok(())
}

fn quota(entity: &[(&str, Option<&str>)], key: &str, value: f64) -> AlterClientQuotasRequest {
    let part = |&(kind, name): &(&str, Option<&str>)| {
        EntityData::default().with_entity_type(text(kind)).with_entity_name(name.map(text))
    };
    let change = OpData::default().with_key(text(key)).with_value(value);
    let entry =
        EntryData::default().with_entity(entity.iter().map(part).collect()).with_ops(vec![change]);
    AlterClientQuotasRequest::default().with_entries(vec![entry])
}

pub(crate) fn quotas(run: &mut Run) -> Result<()> {
    let (slow, each_client) = (("user", Some("slow")), ("client-id", None));
    for (label, request, expected) in [
        ("nobody", quota(&[], "producer_byte_rate", 1.0), "INVALID_REQUEST".into()),
        (
            "no such entity",
            quota(&[("team", None)], "producer_byte_rate", 1.0),
            "INVALID_REQUEST".into(),
        ),
        ("no such quota", quota(&[slow], "speed", 1.0), "INVALID_REQUEST".into()),
        ("zero", quota(&[slow], "producer_byte_rate", 0.0), "INVALID_REQUEST".into()),
        ("a fraction", quota(&[slow], "producer_byte_rate", 1.5), "INVALID_REQUEST".into()),
        (
            "time",
            quota(&[slow], "request_percentage", 1.0).with_validate_only(true),
            Expected::from("ok"),
        ),
        (
            "a dry run",
            quota(&[slow], "consumer_byte_rate", 1.0).with_validate_only(true),
            "ok".into(),
        ),
        ("writes", quota(&[slow], "producer_byte_rate", 1000.0), "ok".into()),
        ("reads", quota(&[slow, each_client], "consumer_byte_rate", 2000.0), "ok".into()),
    ] {
        run.see(label, codes(&run.call(1, &request)?), expected);
    }
    for (version, strict, expected) in [
        (0, false, "consumer_byte_rate=2000 producer_byte_rate=1000 found=2"),
        (1, true, "producer_byte_rate=1000 found=1"),
    ] {
        let user =
            ComponentData::default().with_entity_type(text("user")).with_match(Some(text("slow")));
        let request =
            DescribeClientQuotasRequest::default().with_components(vec![user]).with_strict(strict);
        let describe = |run: &Run| {
            let values =
                run.call(version, &request)?.entries.into_iter().flatten().flat_map(|it| it.values);
            Ok(sorted(values.map(|it| format!("{}={}", it.key, it.value))))
        };
        run.see_soon(&format!("described (v{version})"), describe, expected)?;
    }

    let topic = run.topic("t", 1, &[])?;
    add(run, vec![acl("slow", "allow all topic", &topic.name)])?;
    let outcome = |ms: i32| {
        if ms > 10_000 {
            "throttled"
        } else if ms == 0 {
            "free"
        } else {
            "brief"
        }
    };
    for (bytes, expected) in [(100, "free"), (100_000, "throttled")] {
        let write = request::produce(&topic, run.batch(&[&"x".repeat(bytes)]));
        let reply = connect_as(run, "slow")?.call(9, &write)?;
        run.see(
            &format!("writing {bytes} bytes"),
            format!("{} {}", codes(&reply), outcome(reply.throttle_time_ms)),
            format!("ok {expected}"),
        );
    }
    let read = connect_as(run, "slow")?.call(12, &request::fetch(&topic, 1))?;
    run.see("reading them", outcome(read.throttle_time_ms), "throttled");
    run.see(
        "reading them as another",
        outcome(run.call(12, &request::fetch(&topic, 1))?.throttle_time_ms),
        "free",
    );
    Ok(())
}

pub(crate) fn kafkas_tools(run: &mut Run) -> Result<()> {
    let shell = Shell::start(run)?;
    let listed = |run: &Run| {
        Ok(sorted(
            shell
                .lines(run, ACLS, "--list --topic $t --resource-pattern-type match", &[])?
                .into_iter(),
        ))
    };
    for (change, expected) in [
        (
            "--add --allow-principal User:tool --producer --topic $t",
            "operation=CREATE operation=DESCRIBE operation=WRITE",
        ),
        (
            "--add --deny-principal User:tool --deny-host 10.0.0.1 --operation Read --topic $ --resource-pattern-type prefixed",
            "host=10.0.0.1 permissionType=DENY)",
        ),
        ("--remove --force --topic $t --resource-pattern-type match", "exit=0 found=1"),
    ] {
        run.see(change, shell.lines(run, ACLS, change, &[])?.pop().unwrap_or_default(), "exit=0");
        run.see_soon("the rules", listed, expected)?;
    }
    for (entity, change, expected) in [
        (
            "users --entity-name $u",
            "--add-config SCRAM-SHA-512=[iterations=8192,password=pw]",
            "SCRAM-SHA-512=iterations=8192",
        ),
        (
            "users --entity-name $u",
            "--add-config producer_byte_rate=1024",
            "producer_byte_rate=1024.0",
        ),
        (
            "clients --entity-name $c",
            "--add-config consumer_byte_rate=2048",
            "consumer_byte_rate=2048.0",
        ),
    ] {
        shell.see(run, CONFIGS, &format!("--alter --entity-type {entity} {change}"), "exit=0")?;
        shell.see_soon(run, CONFIGS, &format!("--describe --entity-type {entity}"), expected)?;
    }
    for key in ["SCRAM-SHA-512", "producer_byte_rate"] {
        shell.see(
            run,
            CONFIGS,
            &format!("--alter --entity-type users --entity-name $u --delete-config {key}"),
            "exit=0",
        )?;
    }
    Ok(())
}
