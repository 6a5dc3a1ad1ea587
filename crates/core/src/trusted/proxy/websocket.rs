//! Carries a WebSocket. What a host with secrets sends is scrubbed message by message.

use std::io;

use bytes::Bytes;
use http::{HeaderMap, Method, Request, Version, header};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};

use super::scrub::Scrubber;
use super::{COPY_BUFFER, splice};

const FINAL: u8 = 0x80;
const EXTENSION_BITS: u8 = 0x70;
const CONTROL: u8 = 0x08;
const OPCODE: u8 = 0x0f;
const CONTINUATION: u8 = 0;
const MAX_CONTROL_LENGTH: usize = 125;
/// A longer message is passed on in fragments, so that memory stays bounded.
const FRAGMENT: usize = 256 << 10;

pub(super) fn is_requested<B>(request: &Request<B>) -> bool {
    request.method() == Method::GET
        && request.version() == Version::HTTP_11
        && has_upgrade_header(request.headers())
}

/// Whether the `Upgrade` header names WebSocket.
pub(super) fn has_upgrade_header(headers: &HeaderMap) -> bool {
    headers
        .get(header::UPGRADE)
        .is_some_and(|name| name.as_bytes().eq_ignore_ascii_case(b"websocket"))
}

pub(super) async fn relay(client: OnUpgrade, server: OnUpgrade, scrub: Option<Scrubber>) {
    let Ok((client, server)) = tokio::try_join!(client, server) else {
        return;
    };
    let mut client = TokioIo::new(client);
    let mut server = TokioIo::new(server);
    let Some(scrub) = scrub else {
        return splice(&mut client, &mut server).await;
    };
    let (mut from_client, mut to_client) = tokio::io::split(client);
    let (from_server, mut to_server) = tokio::io::split(server);
    let upward = async {
        tokio::io::copy(&mut from_client, &mut to_server).await?;
        to_server.shutdown().await
    };
    let downward = async {
        let ending = scrub_frames(BufReader::new(from_server), &mut to_client, scrub).await;
        to_client.shutdown().await?;
        ending
    };
    // Either way the client learns from the missing close frame that the connection broke.
    let _ = tokio::try_join!(upward, downward);
}

/// Copies the server's frames to the client, scrubbed, until the server hangs up or breaks the
/// protocol (RFC 6455, section 5.2).
async fn scrub_frames(
    mut server: impl AsyncRead + Unpin,
    client: &mut (impl AsyncWrite + Unpin),
    mut scrub: Scrubber,
) -> io::Result<()> {
    let mut opcode = CONTINUATION;
    let mut message = Vec::new();
    loop {
        let flags = server.read_u8().await?;
        let mut left = match server.read_u8().await? {
            126 => server.read_u16().await?.into(),
            127 => server.read_u64().await?,
            // Masked or compressed bytes cannot be searched.
            128.. => return Err(io::ErrorKind::InvalidData.into()),
            short => short.into(),
        };
        let is_control = flags & CONTROL != 0;
        if flags & EXTENSION_BITS != 0 || (is_control && left > MAX_CONTROL_LENGTH as u64) {
            return Err(io::ErrorKind::InvalidData.into());
        }
        if is_control {
            let clean = scrub.whole(&read_some(&mut server, &mut left).await?);
            write_frame(client, flags, &clean[..clean.len().min(MAX_CONTROL_LENGTH)]).await?;
            continue;
        }
        if flags & OPCODE != CONTINUATION {
            opcode = flags & OPCODE;
        }
        while left > 0 {
            message.extend_from_slice(&scrub.push(read_some(&mut server, &mut left).await?, false));
            if message.len() >= FRAGMENT {
                write_frame(client, opcode, &message).await?;
                opcode = CONTINUATION;
                message = Vec::new();
            }
        }
        if flags & FINAL != 0 {
            message.extend_from_slice(&scrub.push(Bytes::new(), true));
            write_frame(client, FINAL | opcode, &message).await?;
            message.clear();
        }
    }
}

async fn read_some(server: &mut (impl AsyncRead + Unpin), left: &mut u64) -> io::Result<Bytes> {
    let mut bytes = vec![0; (*left).min(COPY_BUFFER as u64) as usize];
    *left -= server.read_exact(&mut bytes).await? as u64;
    Ok(bytes.into())
}

async fn write_frame(
    client: &mut (impl AsyncWrite + Unpin),
    flags: u8,
    payload: &[u8],
) -> io::Result<()> {
    let mut frame = vec![flags];
    match payload.len() {
        length @ ..=125 => frame.push(length as u8),
        length @ ..=0xffff => frame.extend([126].into_iter().chain((length as u16).to_be_bytes())),
        length => frame.extend([127].into_iter().chain((length as u64).to_be_bytes())),
    }
    frame.extend_from_slice(payload);
    client.write_all(&frame).await?;
    client.flush().await
}
