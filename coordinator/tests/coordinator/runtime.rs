//! What the runtime promises its driver, whatever the state machine.

use ottla_coordinator::Producer;
use ottla_coordinator::group::Group;
use ottla_coordinator::runtime::{Effect, Loader, ReplyToken, Shard, TxnMarker};
use ottla_protocol::ErrorCode;
use ottla_record::{Decision, Marker, Offset, ProducerId};

use crate::requests::{commit, member};
use crate::rig::World;

fn empty_shard(world: &World) -> Shard<Group> {
    world.with(|env| Loader::default().finish(world.settings.clone(), env))
}

fn marker(decided_at: Option<Offset>) -> TxnMarker {
    let producer = Producer { id: ProducerId::new(7), epoch: 0 };
    TxnMarker { producer, marker: Marker::new(Decision::Commit, 0), decided_at }
}

#[test]
fn plain_writes_share_a_batch_and_each_marker_keeps_where_it_was_decided() {
    let world = World::new();
    let mut shard = empty_shard(&world);
    let decided_at = Some(Offset::new(9));
    let mut batches = Vec::new();
    world.with(|env| {
        shard.write_marker(marker(None), ReplyToken(0));
        for (token, group) in [(1, "a"), (2, "b")] {
            let command = commit(member(""), -1, &[0], 1).into();
            shard.handle(&group.into(), command, ReplyToken(token), env);
        }
        shard.write_marker(marker(decided_at), ReplyToken(3));
        while let Some(pending) = shard.poll_batch(env.wall_ms) {
            let header = pending.batch.header();
            batches.push((header.is_control(), header.record_count(), pending.decided_at));
            shard.on_appended(Ok(Offset::new(batches.len() as i64)), env);
        }
    });
    assert_eq!(batches, [(true, 1, None), (false, 2, None), (true, 1, decided_at)]);
}

#[test]
fn a_shard_whose_log_takes_nothing_refuses_writes_once_its_backlog_is_full() {
    let world = World::new();
    let mut shard = empty_shard(&world);
    let refusal = (0..1_000_000).find_map(|token| {
        shard.write_marker(marker(None), ReplyToken(token));
        shard.poll_effect()
    });
    let Some(Effect::MarkerWritten(_, Err(error))) = refusal else { panic!("{refusal:?}") };
    assert_eq!(error.code, ErrorCode::COORDINATOR_NOT_AVAILABLE);

    let command = commit(member(""), -1, &[0], 1).into();
    world.with(|env| shard.handle(&"g".into(), command, ReplyToken(0), env));
    assert!(matches!(shard.poll_effect(), Some(Effect::Reply(_, Err(it))) if it == error));
}
