//! Answers the host's requests.

use std::io;
use std::path::Path;
use std::sync::Arc;

use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio_util::sync::CancellationToken;

use crate::changes::{self, ManifestCache};
use crate::children;
use crate::exec::Commands;
use crate::monitor::Budget;
use crate::mux::{Mux, Stream};
use crate::protocol::{Reply, Request, Setup, receive, send};
use crate::relay::{self, Relay};

/// What lasts as long as the sandbox. A copied sandbox keeps it for its new channel.
pub struct Server {
    commands: Arc<Commands>,
    manifest: ManifestCache,
    relay: Relay,
}

impl Server {
    pub fn new(budget: Option<Budget>, manifest: ManifestCache) -> io::Result<Arc<Self>> {
        // Keeps the agent's tools from opening the channel through /proc/1/fd.
        #[cfg(target_os = "linux")]
        rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable)?;

        // The host may ignore these, and its sandbox's programs would inherit that.
        for signal in [libc::SIGHUP, libc::SIGQUIT] {
            // SAFETY: takes no pointers, and installs no handler.
            unsafe { libc::signal(signal, libc::SIG_DFL) };
        }
        Ok(Arc::new(Self {
            commands: Arc::new(Commands::new(budget)?),
            manifest,
            relay: Relay::default(),
        }))
    }

    /// Answers requests until `channel` closes. Dropping the future closes every stream.
    pub async fn serve(
        self: &Arc<Self>,
        channel: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    ) {
        let (mux, mut incoming, driver) = Mux::with_driver(channel, yamux::Mode::Server);
        self.relay.use_channel(mux);
        let closed = CancellationToken::new();
        let _close = closed.clone().drop_guard();
        let accept = async {
            while let Some(stream) = incoming.recv().await {
                tokio::spawn(self.clone().answer(stream, closed.clone()));
            }
        };
        tokio::select! { () = driver => {}, () = accept => {} }
    }

    /// Reads one request from `stream`, and answers it. `closed` says that its channel has closed.
    async fn answer(
        self: Arc<Self>,
        mut stream: Stream,
        closed: CancellationToken,
    ) -> io::Result<()> {
        #[cfg_attr(not(target_os = "linux"), allow(unused_mut))]
        let mut request = receive(&mut stream).await?;
        #[cfg(target_os = "linux")]
        if let Request::Exec(command) | Request::ExecBeside(command, _) = &mut request
            && crate::pod::processes::is_pod()
        {
            if let Err(error) = crate::pod::processes::require_time_left() {
                return send(&mut stream, &Reply::Failed(error.to_string())).await;
            }
            crate::pod::environment::complete(command);
        }
        let commands = &self.commands;
        let result = match request {
            Request::Setup(setup) => self.set_up(setup).await,
            Request::Exec(command) => commands.run(command, &mut stream, &closed).await,
            Request::Follow => commands.follow(&mut stream, &closed).await,
            Request::AwaitCommand => commands.await_main().await,
            Request::ExecBeside(command, role) => {
                commands.run_beside(command, role, &mut stream).await
            }
            Request::Stop => {
                children::kill_all();
                Ok(())
            }
            Request::List(area, folders) => {
                changes::list(area, &folders, &self.manifest, &mut stream).await
            }
            Request::Read(area, paths) => changes::read(area, &paths, &mut stream).await,
            Request::Connect(port) => return relay::connect(port, stream).await,
        };
        let reply = result.map_or_else(|error| Reply::Failed(error.to_string()), |()| Reply::End);
        send(&mut stream, &reply).await?;
        stream.shutdown().await
    }

    async fn set_up(&self, setup: Setup) -> io::Result<()> {
        for (path, content) in setup.files {
            if let Some(folder) = Path::new(&path).parent() {
                std::fs::create_dir_all(folder)?;
            }
            std::fs::write(path, content)?;
        }
        self.relay.listen(&setup.forward).await
    }
}
