use std::num::NonZero;

use ottla_controller::access::Operation::{self, All, Describe, Read, Write};
use ottla_controller::access::Pattern::{self, Literal, Prefixed};
use ottla_controller::access::Permission::{self, Allow, Deny};
use ottla_controller::access::ResourceType::Topic;
use ottla_controller::access::{
    AccessError, Acl, AclFilter, Asker, Entity, Name, PatternFilter, QuotaKind, UserChange,
};
use ottla_controller::{Delta, Image, Record, Scope, Settings, TopicError};
use ottla_sasl::{Credential, Hash};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::Cluster;

fn rule(permission: Permission, operation: Operation, pattern: Pattern, name: &str) -> Acl {
    let (name, principal, host) = (name.into(), "User:ann".into(), "*".into());
    Acl { resource_type: Topic, pattern, name, principal, host, operation, permission }
}

fn with(rules: &[Acl]) -> Cluster {
    let mut cluster = Cluster::with_brokers(0);
    assert!(cluster.run(|image| image.create_acls(rules)).iter().all(Result::is_ok));
    cluster
}

fn ann(address: &str) -> Asker<'static> {
    Asker { principal: "User:ann", address: address.parse().unwrap() }
}

fn judge(rules: &[Acl], operation: Operation, name: &str) -> Option<Permission> {
    with(rules).image.acls().judge(ann("10.1.2.3"), operation, Topic, name)
}

fn credential(hash: Hash) -> Credential {
    Credential { hash, iterations: 4096, salt: vec![1], stored_key: vec![2], server_key: vec![3] }
}

#[test]
fn a_denial_wins_and_only_an_allowance_implies_describing() {
    let rules = [rule(Allow, All, Literal, "*"), rule(Deny, Write, Prefixed, "pay")];
    assert_eq!(judge(&rules, Write, "payroll"), Some(Deny));
    assert_eq!(judge(&rules, Describe, "payroll"), Some(Allow));
    assert_eq!(judge(&rules, Write, "pa"), Some(Allow));

    let rules = [rule(Allow, Read, Literal, "t")];
    assert_eq!([Describe, Write].map(|it| judge(&rules, it, "t")), [Some(Allow), Some(Deny)]);
    assert_eq!(judge(&rules, Read, "t2"), None);
}

#[test]
fn a_rule_holds_for_its_principal_and_its_hosts() {
    for (principal, host, address, expected) in [
        ("User:*", "*", "::1", Allow),
        ("User:bob", "*", "::1", Deny),
        ("User:ann", "0:0:0:0:0:0:0:1", "::1", Allow),
        ("User:ann", "10.1.2.3", "10.1.2.4", Deny),
        ("User:ann", "10.1.0.0/16", "10.1.2.4", Allow),
        ("User:ann", "10.1.0.0/16", "10.2.2.4", Deny),
        ("User:ann", "::/0", "10.2.2.4", Deny),
    ] {
        let acl = Acl {
            principal: principal.into(),
            host: host.into(),
            ..rule(Allow, Read, Literal, "t")
        };
        let verdict = with(&[acl]).image.acls().judge(ann(address), Read, Topic, "t");
        assert_eq!(verdict, Some(expected), "{principal} {host} {address}");
    }
}

#[test]
fn some_topic_is_allowed_unless_a_denial_covers_all_that_is() {
    let some = |rules: &[Acl]| with(rules).image.acls().allow_some(ann("::1"), Write, Topic);
    let allowed = rule(Allow, Write, Prefixed, "ab");
    assert!(some(&[allowed.clone(), rule(Deny, Write, Literal, "ab")]));
    assert!(!some(&[allowed.clone(), rule(Deny, Write, Prefixed, "a")]));
    assert!(!some(&[allowed, rule(Deny, All, Literal, "*")]));
    assert!(!some(&[rule(Allow, Read, Literal, "*")]));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn every_prefix_of_a_name_is_found_and_no_other(
        prefixes in prop::collection::btree_set("[aéè]{1,4}", 0..20),
        name in "[aéè]{0,5}",
    ) {
        let cluster = with(&Vec::from_iter(prefixes.iter().map(|it| rule(Allow, Read, Prefixed, it))));
        let filter = AclFilter { pattern: PatternFilter::Applying, name: Some(name.clone()), ..Default::default() };
        let found = Vec::from_iter(cluster.image.acls().matching(&filter).map(|acl| acl.name));
        let expected = prefixes.into_iter().rev().filter(|prefix| name.starts_with(prefix));
        prop_assert_eq!(found, Vec::from_iter(expected));
    }
}

#[test]
fn removing_every_rule_leaves_no_trace() {
    let rules = [rule(Allow, Read, Literal, "t"), rule(Deny, Read, Prefixed, "t")];
    let mut cluster = with(&[&rules[..], &rules[..]].concat());
    let denials = AclFilter { permission: Some(Deny), ..Default::default() };
    let removed = cluster.run(|image| image.delete_acls(&[denials, AclFilter::default()]));
    assert_eq!(removed, [[rules[1].clone()], [rules[0].clone()]]);
    assert_eq!(cluster.image, with(&[]).image);
}

#[test]
fn the_first_user_is_made_only_while_there_is_none() {
    let mut cluster = with(&[]);
    let both = Hash::ALL.map(credential);
    assert!(cluster.run(|image| image.create_first_user("root", &both)));
    assert!(!cluster.run(|image| image.create_first_user("other", &both)));

    let changes =
        [Hash::Sha256, Hash::Sha256].map(|it| ("root".to_owned(), UserChange::Remove(it)));
    assert_eq!(
        cluster.run(|image| image.alter_users(&changes)),
        [Ok(()), Err(AccessError::NoCredential)]
    );
    assert!(cluster.image.users().credentials("root").eq([&both[1]]));
    assert!(!format!("{:?}{:?}", cluster.image, cluster.log).contains("stored_key"));
}

#[test]
fn the_most_specific_quota_decides_and_says_who_shares_it() {
    let given = |name: &str| Some(Name::Given(name.into()));
    let (users, clients) =
        ([given("ann"), Some(Name::Default), None], [given("app"), Some(Name::Default), None]);
    let mut cluster = with(&[]);
    for (rate, place) in (1..).zip((0..8).rev()) {
        let entity = Entity {
            user: users[place / 3].clone(),
            client_id: clients[place % 3].clone(),
            address: None,
        };
        let change = (entity, vec![(QuotaKind::Produce, NonZero::new(rate))]);
        assert_eq!(cluster.run(|image| image.alter_quotas(&[change])), [Ok(())]);

        let sharers = Entity {
            address: None,
            user: given("ann").filter(|_| place < 6),
            client_id: given("app").filter(|_| place % 3 < 2),
        };
        let quotas = cluster.image.quotas();
        assert_eq!(
            quotas.of("ann", "app", QuotaKind::Produce),
            NonZero::new(rate).zip(Some(sharers))
        );
        assert_eq!(quotas.of("ann", "app", QuotaKind::Consume), None);
    }
}

#[test]
fn users_rules_and_quotas_keep_their_bytes_and_outlive_a_snapshot() {
    let mut cluster = with(&[rule(Allow, Read, Prefixed, "t")]);
    cluster.run(|image| image.create_first_user("u", &[credential(Hash::Sha512)]));
    let entity = Entity {
        user: Some(Name::Default),
        client_id: Some(Name::Given("c".into())),
        address: None,
    };
    cluster
        .run(|image| image.alter_quotas(&[(entity, vec![(QuotaKind::Consume, NonZero::new(5))])]));
    let mut restored = Image::default();
    restored.restore(&cluster.image.snapshot(), &mut Delta::default()).unwrap();
    assert_eq!(restored, cluster.image);

    cluster.run(|image| image.delete_acls(&[AclFilter::default()]));
    let acl = &b"\x02\x04\x01t\x08User:ann\x01*\x03\x03"[..];
    let user = b"\x0e\x01u\x02\x01\x80\x20\x01\x01\x01\x02\x01\x03";
    let quota = b"\x0f\x01\x00\x01\x01\x01c\x00\x05";
    assert_eq!(
        Record::encode_all(&cluster.log[1..]),
        [&[1, 4, 12], acl, user, quota, &[13], acl].concat()
    );
}

#[test]
fn a_groups_settings_and_an_addresss_quota_keep_their_bytes_and_outlive_a_snapshot() {
    let mut cluster = with(&[]);
    let edit = |_: &Scope, (): &(), settings: &mut Settings| {
        settings.insert("k".into(), "v".into());
        Ok::<_, TopicError>(())
    };
    cluster.run(|image| image.alter_settings(&[(Scope::Group("g".into()), ())], edit));
    let entity = Entity { address: Some(Name::Default), ..Entity::default() };
    let change = (entity, vec![(QuotaKind::Connections, NonZero::new(5))]);
    cluster.run(|image| image.alter_quotas(&[change]));
    let mut restored = Image::default();
    restored.restore(&cluster.image.snapshot(), &mut Delta::default()).unwrap();
    assert_eq!(restored, cluster.image);

    let (group, quota) = (&b"\x12\x01g\x01\x01k\x01v"[..], b"\x13\0\0\0\0\x01\0\0\0\x05");
    assert_eq!(Record::encode_all(&cluster.log[1..]), [&[2, 2], group, quota].concat());
}

#[test]
fn a_decoy_does_not_follow_from_the_clusters_id() {
    let decoy = |secrets: &[u8]| {
        let mut cluster = with(&[]);
        for &secret in secrets {
            cluster.run(|image| image.ensure_decoy_secret([secret; 16]));
        }
        (cluster.image.cluster_id(), cluster.image.credential_or_decoy("nobody", None))
    };
    let (one, other) = (decoy(&[1]), decoy(&[2]));
    assert!(one.0 == other.0 && one.1 != other.1);
    assert_eq!(decoy(&[1, 2]), one, "the first key stands");
}
