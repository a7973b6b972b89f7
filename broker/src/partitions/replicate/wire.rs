//! What travels between a follower and its leader, in postcard's encoding.
//!
//! A request is one value. A reply is a list of entries, and then the batches of each, in order.

use std::io;

use bytes::Bytes;
use ottla_ids::{BrokerEpoch, NodeId, TopicId};
use ottla_network::Reply;
use ottla_replication::{Answer, LeaderEpoch, Marks, News, Offset, Position, Tip};
use serde::{Deserialize, Serialize};

use crate::partitions::{Batches, Key};

/// The most partitions that one connection may follow.
pub(super) const MAX_PARTITIONS: usize = 1 << 20;

pub(super) type Answers<B> = Vec<(Key, Answer<B>)>;

#[derive(Serialize, Deserialize)]
pub(super) struct Request {
    /// A request without one only reports, and gets no reply.
    pub(super) fetch: Option<Fetch>,
    pub(super) reports: Vec<Report>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Fetch {
    pub(super) node: i32,
    pub(super) broker_epoch: i64,
    pub(super) max_wait_ms: u32,
    /// No further partition is read once the reply has this much.
    pub(super) max_bytes: u32,
    pub(super) partition_max_bytes: u32,
}

/// A partition and the follower's position in it, or none if it has stopped following.
#[derive(Serialize, Deserialize)]
pub(super) struct Report(WireKey, Option<(WireTip, [i64; 3])>);

#[derive(Serialize, Deserialize)]
struct Entry {
    key: WireKey,
    tip: WireTip,
    marks: [i64; 5],
    syncs: bool,
    news: WireNews,
    epochs: Vec<(i32, i64)>,
    producers: Vec<u8>,
}

#[derive(Serialize, Deserialize)]
enum WireNews {
    Nothing,
    Batches { len: usize },
    Diverged { epoch: i32, end: i64 },
    Restart,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct WireKey([u8; 16], i32);

#[derive(Clone, Copy, Serialize, Deserialize)]
struct WireTip(i32, i64, Option<i32>);

impl Request {
    /// With the length in front.
    pub(super) fn to_frame(&self) -> Vec<u8> {
        let mut frame = Vec::with_capacity(32 + 48 * self.reports.len());
        frame.extend([0; 4]);
        let mut frame = postcard::to_extend(self, frame).expect("plain values always encode");
        let len = frame.len() as u32 - 4;
        frame[..4].copy_from_slice(&len.to_be_bytes());
        frame
    }
}

impl Fetch {
    pub(super) fn follower(&self) -> (NodeId, BrokerEpoch) {
        (NodeId::new(self.node), BrokerEpoch::new(self.broker_epoch))
    }
}

impl Report {
    pub(super) fn new(key: Key, position: Option<Position>) -> Self {
        let offsets = |it: Position| [it.durable, it.durable_start, it.compacted].map(Offset::get);
        Self(key.into(), position.map(|it| (it.tip.into(), offsets(it))))
    }

    pub(super) fn into_parts(self) -> (Key, Option<Position>) {
        let position = self.1.map(|(tip, offsets)| {
            let [durable, durable_start, compacted] = offsets.map(Offset::new);
            Position { tip: tip.into(), durable, durable_start, compacted }
        });
        (self.0.into(), position)
    }
}

pub(super) fn encode_reply(answers: Answers<Batches>) -> Reply {
    let entry = |(key, answer): &(Key, Answer<Batches>)| {
        let Marks {
            high_watermark,
            start,
            compacted,
            compacted_by_all,
            tombstones_dropped_below,
            syncs,
        } = answer.marks;
        Entry {
            key: (*key).into(),
            tip: answer.tip.into(),
            marks: [high_watermark, start, compacted, compacted_by_all, tombstones_dropped_below]
                .map(Offset::get),
            syncs,
            news: match &answer.news {
                News::Nothing => WireNews::Nothing,
                News::Batches(batches) => WireNews::Batches { len: batches.len() },
                News::Diverged { epoch, end } => {
                    WireNews::Diverged { epoch: epoch.get(), end: end.get() }
                }
                News::Restart => WireNews::Restart,
            },
            epochs: answer.epochs.iter().map(|(epoch, first)| (epoch.get(), first.get())).collect(),
            producers: answer.producers.clone(),
        }
    };
    let entries: Vec<_> = answers.iter().map(entry).collect();
    let head = postcard::to_extend(&entries, Vec::with_capacity(8 + 48 * entries.len()));
    let mut reply = Reply::from(Bytes::from(head.expect("plain values always encode")));
    for (_, answer) in answers {
        if let News::Batches(batches) = answer.news {
            reply.push_region(batches, Bytes::new());
        }
    }
    reply
}

pub(super) fn decode_reply(frame: &[u8]) -> io::Result<Answers<&[u8]>> {
    let malformed = || io::Error::new(io::ErrorKind::InvalidData, "its reply is malformed");
    let (entries, mut rest) =
        postcard::take_from_bytes::<Vec<Entry>>(frame).map_err(|_| malformed())?;
    let answer = |Entry { key, tip, marks, syncs, news, epochs, producers }| {
        let news = match news {
            WireNews::Nothing => News::Nothing,
            WireNews::Batches { len } => {
                News::Batches(rest.split_off(..len).ok_or_else(malformed)?)
            }
            WireNews::Diverged { epoch, end } => {
                News::Diverged { epoch: LeaderEpoch::new(epoch), end: Offset::new(end) }
            }
            WireNews::Restart => News::Restart,
        };
        let [high_watermark, start, compacted, compacted_by_all, tombstones_dropped_below] =
            marks.map(Offset::new);
        let marks = Marks {
            high_watermark,
            start,
            compacted,
            compacted_by_all,
            tombstones_dropped_below,
            syncs,
        };
        let epoch = |(epoch, first)| (LeaderEpoch::new(epoch), Offset::new(first));
        let epochs = epochs.into_iter().map(epoch).collect();
        Ok((key.into(), Answer { tip: tip.into(), marks, news, epochs, producers }))
    };
    entries.into_iter().map(answer).collect()
}

impl From<Key> for WireKey {
    fn from((topic, index): Key) -> Self {
        Self(topic.to_bytes(), index)
    }
}

impl From<WireKey> for Key {
    fn from(WireKey(topic, index): WireKey) -> Self {
        (TopicId::from_bytes(topic), index)
    }
}

impl From<Tip> for WireTip {
    fn from(tip: Tip) -> Self {
        Self(tip.leader_epoch.get(), tip.end.get(), tip.last_epoch.map(LeaderEpoch::get))
    }
}

impl From<WireTip> for Tip {
    fn from(WireTip(leader_epoch, end, last_epoch): WireTip) -> Self {
        Self {
            leader_epoch: LeaderEpoch::new(leader_epoch),
            end: Offset::new(end),
            last_epoch: last_epoch.map(LeaderEpoch::new),
        }
    }
}
