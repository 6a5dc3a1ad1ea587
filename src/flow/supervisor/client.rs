//! Talks to the supervisors of other processes.

use std::io;
use std::time::Duration;

use futures_util::future::join_all;
use serde::Serialize;
use tokio::net::UnixStream;
use tokio::sync::mpsc;
use tokio::time::timeout;

use ftl_core::domain::task::Live;
use ftl_core::runtime::{self, Scope};
use ftl_guest::protocol::{receive, send};

use super::messages::{Reply, Request, Status};
use super::queue::Place;
use super::socket;

/// How long a supervisor may take over a request that it answers from memory.
const PATIENCE: Duration = Duration::from_secs(3);
const MESSAGES_IN_FLIGHT: usize = 64;
const RETRY_INTERVAL: Duration = Duration::from_millis(5);

/// Sends `request` to the holder of `place`, and returns the connection for reading the replies.
async fn open(place: &Place, request: &Request) -> io::Result<UnixStream> {
    let connect = async {
        loop {
            match socket::connect(&place.socket()).await {
                // A supervisor takes its place a moment before it listens.
                Err(error) if error.kind() == io::ErrorKind::NotFound && place.is_held() => {
                    tokio::time::sleep(RETRY_INTERVAL).await;
                }
                other => return other,
            }
        }
    };
    let mut stream = timeout(PATIENCE, connect).await??;
    send(&mut stream, request).await?;
    Ok(stream)
}

/// Sends a request that has one quick reply.
pub async fn call(place: &Place, request: &Request) -> io::Result<Reply> {
    let exchange = async { receive(&mut open(place, request).await?).await };
    timeout(PATIENCE, exchange).await?
}

/// Returns the status of each place's turn, or None for a turn that has ended. A supervisor that
/// does not answer, perhaps because it is suspended, counts as working.
pub fn statuses(places: &[Place]) -> Vec<Option<Status>> {
    let status = async |place: &Place| match call(place, &Request::Status).await {
        Ok(Reply::Status(status)) => Some(status).filter(|status| !status.has_ended),
        _ => place.is_held().then(|| Status {
            last_step: "its supervisor does not answer".into(),
            ..Status::default()
        }),
    };
    if places.is_empty() {
        return Vec::new();
    }
    runtime::block_on(join_all(places.iter().map(status))).unwrap_or_default()
}

/// Sums up the turns of one task, which are in their queue's order.
pub fn live(turns: &[Status]) -> Option<Live> {
    Some(Live {
        activity: turns.first()?.activity,
        is_in_background: turns.iter().any(|turn| turn.is_in_background),
    })
}

/// A lasting connection to a supervisor, over which this end sends messages of the type `Sent`.
pub struct Connection<Sent> {
    pub replies: mpsc::Receiver<Reply>,
    pub sender: mpsc::Sender<Sent>,
    _scope: Scope,
}

impl<Sent: Serialize + Send + Sync + 'static> Connection<Sent> {
    pub fn open(place: &Place, request: &Request) -> io::Result<Self> {
        let scope = Scope::new()?;
        // The system accepts a connection even for a process that is suspended.
        scope.block_on(call(place, &Request::Status))?;
        let (mut incoming, mut outgoing) = scope.block_on(open(place, request))?.into_split();
        let (received, replies) = mpsc::channel(MESSAGES_IN_FLIGHT);
        let (sender, mut unsent) = mpsc::channel::<Sent>(MESSAGES_IN_FLIGHT);
        scope.spawn(async move {
            while let Ok(reply) = receive(&mut incoming).await
                && received.send(reply).await.is_ok()
            {}
        });
        scope.spawn(async move {
            while let Some(message) = unsent.recv().await
                && send(&mut outgoing, &message).await.is_ok()
            {}
        });
        Ok(Self {
            replies,
            sender,
            _scope: scope,
        })
    }
}
