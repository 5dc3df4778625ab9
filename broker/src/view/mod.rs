//! The broker's state as messages of the API.

pub mod devices;
pub mod grant;
pub mod json;
pub mod lease;
pub mod privacy;
pub mod reason;
pub mod status;
pub mod topology;

use prost_types::Timestamp;
use uzers::{Users, UsersCache};

use crate::{clock, ids::Moment};

/// The login name, or else the number. A user's first look-up can block, and may cross the network.
pub fn user(uid: u32) -> String {
    thread_local!(static USERS: UsersCache = UsersCache::new());
    let user = USERS.with(|users| users.get_user_by_uid(uid));
    user.map_or_else(|| uid.to_string(), |user| user.name().to_string_lossy().into_owned())
}

fn duration(duration: Option<std::time::Duration>) -> Option<prost_types::Duration> {
    duration?.try_into().ok()
}

fn timestamp(moment: Moment) -> Option<Timestamp> {
    Some(clock::wall_time(moment).into())
}
