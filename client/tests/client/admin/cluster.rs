//! The brokers, and calls that meet one which is down.

use std::time::Duration;

use ottla_client::ErrorKind;
use ottla_client::admin::{Creation, SettingSource};

use super::start;
use crate::harness::Broker;

#[tokio::test]
async fn cluster_names_its_broker_which_answers_and_shows_its_settings() {
    let (broker, admin) = start().await;

    let cluster = admin.describe_cluster().await.unwrap();

    let [only] = cluster.brokers() else { panic!("{cluster:?}") };
    assert_eq!(only.endpoint().to_string(), broker.bootstrap());
    assert!(cluster.id().is_some() && cluster.controller() == Some(only.id()));
    admin.ping(only.id()).await.unwrap();
    assert!(admin.ping(99).await.unwrap_err().to_string().contains("broker 99"));
    let settings = admin.broker_settings(only.id()).await.unwrap();
    let id = settings.iter().find(|setting| setting.key() == "node.id").unwrap();
    assert_eq!((id.value(), id.source()), (Some("1"), SettingSource::StartUp));
}

#[tokio::test]
async fn call_to_a_dead_broker_ends_with_the_address_and_nothing_written() {
    let broker = Broker::ottla(&[]).await;
    let admin = broker.client().await.admin().timeout(Duration::from_secs(1));
    broker.cluster().kill(1).await.unwrap();

    let error = admin.create_topic("t").await.unwrap_err();

    assert_eq!((error.kind(), error.maybe_written()), (ErrorKind::Timeout, false), "{error}");
    assert_eq!(error.endpoint().unwrap().to_string(), broker.bootstrap());
}

#[tokio::test]
async fn call_outlasts_a_restart() {
    let broker = Broker::ottla(&[]).await;
    let admin = broker.client().await.admin();
    broker.cluster().kill(1).await.unwrap();

    let (created, restarted) = tokio::join!(admin.create_topic("t"), broker.cluster().restart(1));

    restarted.unwrap();
    assert_eq!(created.unwrap(), Creation::Created);
}
