//! Never double-book, and never leak.

mod chaos;
mod descendants;
mod fence;
mod hardware;
mod limits;
mod queue;
mod restart;
mod users;
