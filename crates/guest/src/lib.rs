//! The guest: the program that runs as process 1 inside every sandbox.
//!
//! It talks to the host over one stream, the channel, which is its stdin and stdout except in a
//! [`pod`] or a [`vm`]. It imports nothing from the rest of FTL. It runs as the agent's user, so the
//! host trusts nothing that it says.

mod changes;
mod children;
#[cfg(target_os = "linux")]
mod container;
pub mod copy;
mod exec;
#[cfg(target_os = "linux")]
pub mod filter;
pub mod helper_commands;
mod monitor;
pub mod mux;
pub mod pod;
#[cfg(target_os = "linux")]
pub mod program;
pub mod protocol;
pub mod proxy_socket;
mod pty;
pub mod relay;
mod server;
#[cfg(feature = "source")]
pub mod source;
#[cfg(target_os = "linux")]
mod unpack;
pub mod vm;

use std::io::{self, Write};
use std::os::fd::AsFd;
use std::process::ExitCode;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::unix::pipe;

use self::changes::ManifestCache;
use self::monitor::Budget;
use self::server::Server;

/// The argument that makes the `ftl` program act as the guest.
pub const ARGUMENT: &str = "--ftl-guest";

/// Runs the guest until the host closes the channel.
pub fn main() -> ExitCode {
    exit_code(run(serve_standard_streams()))
}

fn exit_code(result: io::Result<()>) -> ExitCode {
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            let _ = writeln!(io::stderr(), "ftl guest: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run(work: impl Future<Output = io::Result<()>>) -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let result = runtime.block_on(work);
    // A thread may still wait for the agent, which ends with this process.
    runtime.shutdown_background();
    result
}

/// The guest signals every process that it can see, which is only safe in its own namespace.
fn require_process_1() -> io::Result<()> {
    if std::process::id() != 1 {
        return Err(io::Error::other("runs only as process 1 of a sandbox"));
    }
    Ok(())
}

async fn serve_standard_streams() -> io::Result<()> {
    require_process_1()?;
    let input = io::stdin().as_fd().try_clone_to_owned()?;
    let output = io::stdout().as_fd().try_clone_to_owned()?;
    // With the usual 64 KiB, the two sides of a download take turns instead of working at once.
    #[cfg(target_os = "linux")]
    let _ = rustix::pipe::fcntl_setpipe_size(&input, 512 << 10);
    let channel = tokio::io::join(
        pipe::Receiver::from_owned_fd(input)?,
        pipe::Sender::from_owned_fd(output)?,
    );
    serve(channel, ManifestCache::default()).await
}

/// Answers the host's requests until `channel` closes.
async fn serve(
    channel: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    manifest: ManifestCache,
) -> io::Result<()> {
    let server = Server::new(Budget::from_environment(), manifest)?;
    server.serve(channel).await;
    Ok(())
}
