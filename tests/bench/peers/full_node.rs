//! A node whose GPUs are all leased in 800 shares, with a long queue behind them.

use std::{collections::VecDeque, thread};

use gpubroker_proto::v1;
use tokio::{
    runtime::Runtime,
    sync::oneshot,
    task::{JoinSet, LocalSet},
};

use super::{Broker, Connection, Updates, next_grant, patiently, runtime};
use crate::Result;

const LEASES: u64 = 800;
/// In millionths of a GPU.
const SHARE: u64 = 8_000_000 / LEASES;
/// Waiters that join together while the queue is filled.
const BATCH: usize = 250;

#[derive(Clone, Copy)]
pub enum Waiters {
    Alike,
    /// Each asks for a share of another size.
    Unlike,
}

pub struct FullNode {
    shares: Connection,
    holders: VecDeque<(v1::Grant, Updates)>,
    waiters: Connection,
    kind: Waiters,
    joined: u64,
    runtime: Runtime,
}

impl FullNode {
    pub fn new(broker: &Broker, kind: Waiters, waiters: usize) -> Result<Self> {
        let runtime = runtime()?;
        let open = || runtime.block_on(Connection::open(broker));
        let (shares, holders) = (open()?.for_share(SHARE), VecDeque::new());
        let mut node = Self { shares, holders, waiters: open()?, kind, joined: 0, runtime };
        for _ in 0..LEASES {
            node.holders.push_back(patiently(&node.runtime, async {
                let mut updates = node.shares.acquire().await?;
                Ok((next_grant(&mut updates).await?, updates))
            })?);
        }
        for joined in (0..waiters).step_by(BATCH) {
            node.add_waiters(BATCH.min(waiters - joined))?;
        }
        Ok(node)
    }

    /// Returns once they are in the queue. Each reads its updates, and keeps what it is granted.
    pub fn add_waiters(&mut self, count: usize) -> Result<()> {
        let (joining, mut joins) = (LocalSet::new(), JoinSet::new());
        for _ in 0..count {
            self.joined += 1;
            let waiter = self.waiters.clone().for_share(match self.kind {
                Waiters::Alike => SHARE,
                Waiters::Unlike => SHARE + self.joined,
            });
            let join = async move {
                let mut updates = waiter.queue().await?;
                tokio::spawn(async move { while let Ok(Some(_)) = updates.message().await {} });
                Ok(())
            };
            joins.spawn_local_on(join, &joining);
        }
        patiently(&self.runtime, joining.run_until(async { joins.join_all().await.into_iter().collect() }))
    }

    /// Releases the oldest of the first 800 leases.
    pub fn end_a_job(&mut self) -> Result<()> {
        let (grant, updates) = self.holders.pop_front().ok_or("nobody holds a share")?;
        patiently(&self.runtime, self.shares.release(grant, updates))
    }

    /// The waiters go on reading their updates meanwhile, on another thread.
    pub fn during<T>(&self, work: impl FnOnce() -> T) -> T {
        let runtime = &self.runtime;
        thread::scope(|scope| {
            let (_is_working, has_ended) = oneshot::channel::<()>();
            scope.spawn(|| runtime.block_on(has_ended));
            work()
        })
    }
}
