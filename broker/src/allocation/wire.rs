//! The sequencer's messages, to and from the API's. Decoding skips a kind that it does not know.

use gpubroker_proto::v1::{self, part_decision, part_news};

use crate::sequencer::{Decision, Gathered, News, PartId};

/// The metadata in which a node that joins gives its name.
pub(super) const NODE_NAME: &str = "gpubroker-node-bin";

pub(super) fn encode_news(part: PartId, news: News) -> v1::PartNews {
    let news = match news {
        News::Gathered(Gathered { launch, local_size, world_size, waits, age }) => {
            let age = age.and_then(|age| age.try_into().ok());
            part_news::News::Gathered(v1::PartGathered { launch, local_size, world_size, waits, age })
        }
        News::Fits => part_news::News::Fits(true),
        News::Failed(cause) => {
            let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
            part_news::News::Failed(format!("{}: {cause}", crate::text::plain(&host)))
        }
        News::GoesAlone => part_news::News::GoesAlone(true),
    };
    v1::PartNews { part: part.0, news: Some(news) }
}

pub(super) fn decode_news(message: v1::PartNews) -> Option<(PartId, News)> {
    let news = match message.news? {
        part_news::News::Gathered(v1::PartGathered { launch, local_size, world_size, waits, age }) => {
            let age = age.and_then(|age| age.try_into().ok());
            News::Gathered(Gathered { launch, local_size, world_size, waits, age })
        }
        part_news::News::Fits(_) => News::Fits,
        part_news::News::Failed(cause) => News::Failed(cause),
        part_news::News::GoesAlone(_) => News::GoesAlone,
    };
    Some((PartId(message.part), news))
}

pub(super) fn encode_decision(part: PartId, decision: Decision) -> v1::PartDecision {
    let with_sequencer = decision == Decision::Turn { with_sequencer: true };
    let decision = match decision {
        Decision::Turn { .. } => part_decision::Decision::Turn(true),
        Decision::Pause => part_decision::Decision::Pause(true),
        Decision::Go => part_decision::Decision::Go(true),
        Decision::Abort(cause) => part_decision::Decision::Abort(cause),
        Decision::GoAlone => part_decision::Decision::GoAlone(true),
    };
    v1::PartDecision { part: part.0, decision: Some(decision), with_sequencer }
}

pub(super) fn decode_decision(message: v1::PartDecision) -> Option<(PartId, Decision)> {
    let decision = match message.decision? {
        part_decision::Decision::Turn(_) => Decision::Turn { with_sequencer: message.with_sequencer },
        part_decision::Decision::Pause(_) => Decision::Pause,
        part_decision::Decision::Go(_) => Decision::Go,
        part_decision::Decision::Abort(cause) => Decision::Abort(cause),
        part_decision::Decision::GoAlone(_) => Decision::GoAlone,
    };
    Some((PartId(message.part), decision))
}
