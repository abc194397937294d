//! The hub's sockets: admitting callers, and one task for each that proved the key.
//!
//! Strangers never reach the hub. They hold a bounded number of descriptors for a bounded time.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use rankwire_runtime::transport::JobKey;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;
use tokio::time::{self, MissedTickBehavior};

use crate::control::reader::Reader;
use crate::control::sealed::{Session, WriteHalf};
use crate::control::vigil::Sign;
use crate::control::wire::{Down, Hello, Role, Up, frame};
use crate::control::{handshake, listener};

/// Long enough for a rank that shares its core with hundreds of others.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(30);

/// Tells one connection from another.
pub(crate) type LinkId = u64;

#[derive(Debug)]
pub(crate) enum Event {
    Opened(Link, Role),
    Frame(LinkId, Up),
    Closed(LinkId, io::Error),
}

/// The hub's handle on a connection. Dropping it sends what is queued and hangs up.
#[derive(Debug)]
pub(crate) struct Link {
    pub id: LinkId,
    /// The hub's address that the caller reached.
    pub reached: IpAddr,
    /// The caller's address.
    pub from: IpAddr,
    pub sign: Sign,
    outbox: mpsc::UnboundedSender<Arc<[u8]>>,
}

impl Link {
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
    id: LinkId,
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
    let sign = reader.vigil.sign.clone();
    let mut event = Event::Opened(Link { id, reached, from, sign, outbox }, role);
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
