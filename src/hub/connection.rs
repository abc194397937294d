//! The hub's connections, each with a task that reads and one that writes.
//!
//! A connection reaches the hub only once it has proved the key, and has a limited time for that.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use rankwire_runtime::transport::JobKey;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;
use tokio::time::{self, MissedTickBehavior};

use crate::control::encrypted::{Session, WriteHalf};
use crate::control::heartbeat::ProbeFlag;
use crate::control::reader::Reader;
use crate::control::wire::{Down, Hello, Role, Up, frame};
use crate::control::{handshake, listener};

/// Long enough for a rank that shares its core with hundreds of others.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(30);

/// Tells one connection from another.
pub(crate) type ConnectionId = u64;

#[derive(Debug)]
pub(crate) enum Event {
    Opened(Connection, Role),
    Frame(ConnectionId, Up),
    Closed(ConnectionId, io::Error),
}

/// The hub's handle on a connection. Dropping it sends what is queued and closes the connection.
#[derive(Debug)]
pub(crate) struct Connection {
    pub id: ConnectionId,
    /// The hub's address that the caller reached.
    pub reached: IpAddr,
    /// The caller's address.
    pub from: IpAddr,
    pub probed: ProbeFlag,
    outbox: mpsc::UnboundedSender<Arc<[u8]>>,
}

impl Connection {
    pub fn send(&self, message: &Down) {
        self.send_frames(frame(message).into());
    }

    pub fn send_frames(&self, frames: Arc<[u8]>) {
        // A broken connection is reported by its reader.
        let _ = self.outbox.send(frames);
    }
}

/// Admits callers for ever. `expected` is how many the job has.
pub(crate) async fn admit(
    listener: TcpListener,
    key: JobKey,
    expected: usize,
    events: mpsc::Sender<Event>,
) {
    let mut ids = 0..;
    let handshake = |mut stream| {
        let (id, key, events) = (ids.next().unwrap_or_default(), key.clone(), events.clone());
        async move {
            let answer = handshake::answer(&mut stream, &key);
            if let Ok(Ok(session)) = time::timeout(HANDSHAKE_TIMEOUT, answer).await {
                tokio::spawn(serve(stream, session, id, events));
            }
        }
    };
    match listener::accept(listener, || expected, handshake).await {}
}

async fn serve(
    stream: TcpStream,
    session: Session,
    id: ConnectionId,
    events: mpsc::Sender<Event>,
) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let reached = stream.local_addr()?.ip().to_canonical();
    let from = stream.peer_addr()?.ip().to_canonical();
    let (reader, writer) = session.split(stream);
    let mut reader = Reader::new(reader, HANDSHAKE_TIMEOUT);
    let Hello { role, liveness } = reader.next().await?;
    reader.liveness = liveness;

    let (outbox, queued) = mpsc::unbounded_channel();
    // Apart from the reader, so that a failed write never hides the caller's last frames.
    tokio::spawn(write(writer, queued, reader.interval()));
    let probed = reader.heartbeat.probed.clone();
    let mut event = Event::Opened(Connection { id, reached, from, probed, outbox }, role);
    loop {
        let last = matches!(event, Event::Closed(..));
        if events.send(event).await.is_err() || last {
            return Ok(());
        }
        event = match reader.next().await {
            Ok(message) => Event::Frame(id, message),
            Err(error) => Event::Closed(id, error),
        };
    }
}

async fn write(
    mut writer: WriteHalf,
    mut queued: mpsc::UnboundedReceiver<Arc<[u8]>>,
    interval: Duration,
) -> io::Result<()> {
    let mut beats = time::interval_at(time::Instant::now() + interval, interval);
    beats.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        let frames = tokio::select! {
            _ = beats.tick() => frame(&Down::Beat).into(),
            frames = queued.recv() => match frames {
                Some(frames) => frames,
                None => return Ok(()),
            },
        };
        writer.write_all(&frames).await?;
    }
}
