//! A change whose request or reply is lost is never reported as one that had no effect.

use ottla_client::admin::{Admin, Creation};
use ottla_client::{Client, ErrorKind, Start};
use ottla_protocol::Request;
use ottla_protocol::create_partitions::CreatePartitionsRequest;
use ottla_protocol::create_topics::CreateTopicsRequest;
use ottla_protocol::delete_groups::DeleteGroupsRequest;
use ottla_protocol::delete_records::DeleteRecordsRequest;
use ottla_protocol::delete_topics::DeleteTopicsRequest;
use ottla_protocol::offset_commit::OffsetCommitRequest;

use super::{append, group_at, now_ms};
use crate::harness::{Broker, Fault, Proxy, eventually, unique};

async fn start() -> (Broker, Proxy, Admin) {
    let broker = Broker::start().await;
    let proxy = Proxy::start(&broker).await;
    let admin = Client::connect(proxy.bootstrap()).await.unwrap().admin();
    (broker, proxy, admin)
}

fn once<R: Request>(proxy: &Proxy, fault: Fault) {
    let mut fault = Some(fault);
    proxy.set(move |api| fault.take_if(|_| api == R::KEY));
}

#[tokio::test]
async fn refusal_after_a_lost_reply_leaves_the_outcome_open() {
    let ((_broker, proxy, admin), name) = (start().await, unique("topic"));

    once::<CreateTopicsRequest>(&proxy, Fault::LoseRequest);
    assert_eq!(admin.create_topic(unique("topic")).await.unwrap(), Creation::Created);

    once::<CreateTopicsRequest>(&proxy, Fault::LoseReply);
    let error = admin.create_topic(&name).await.unwrap_err();
    assert_eq!((error.kind(), error.maybe_written()), (ErrorKind::TopicExists, true));

    once::<CreatePartitionsRequest>(&proxy, Fault::LoseReply);
    assert!(admin.create_partitions(&name, 2).await.unwrap_err().maybe_written());
}

#[tokio::test]
async fn changes_that_can_be_repeated_succeed_despite_a_lost_reply() {
    let (broker, proxy, admin) = start().await;
    let topic = broker.topic(1).await;
    append(&broker, &topic, 0, &[now_ms(); 2]).await;

    once::<DeleteRecordsRequest>(&proxy, Fault::LoseReply);
    admin.plan_trim(&topic, Start::Offset(1)).await.unwrap().apply().await.unwrap();
    once::<OffsetCommitRequest>(&proxy, Fault::LoseReply);
    let group = group_at(&admin, &topic, Start::Earliest).await;
    assert_eq!(admin.group_lag(&group).await.unwrap()[0].committed(), Some(1));

    once::<DeleteGroupsRequest>(&proxy, Fault::LoseReply);
    admin.delete_group(&group).await.unwrap();
    assert_eq!(admin.describe_group(&group).await.unwrap_err().kind(), ErrorKind::UnknownGroup);
    once::<DeleteTopicsRequest>(&proxy, Fault::LoseReply);
    admin.delete_topic(&topic).await.unwrap();
    eventually("it is gone", async || admin.describe_topic(&topic).await.is_err()).await;
}
