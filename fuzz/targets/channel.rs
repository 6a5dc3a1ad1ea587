//! Plays a hostile guest: the input is all that it sends down the channel.

#![no_main]

use ftl_guest::mux;
use ftl_guest::protocol::{Destination, Reply, Request, receive, send};
use tokio::io::AsyncRead;

/// A reply that was accepted must survive being sent again.
async fn read_replies(mut stream: impl AsyncRead + Unpin) {
    while let Ok(reply) = receive::<Reply>(&mut stream).await {
        let mut wire = Vec::new();
        send(&mut wire, &reply).await.unwrap();
        let again: Reply = receive(&mut wire.as_slice()).await.unwrap();
        assert_eq!(format!("{reply:?}"), format!("{again:?}"));
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let runtime = tokio::runtime::Builder::new_current_thread().build();
    runtime.unwrap().block_on(async {
        read_replies(input).await;
        let _ = receive::<Request>(&mut &*input).await;

        let channel = tokio::io::join(std::io::Cursor::new(input.to_vec()), tokio::io::sink());
        let (mux, mut incoming, driver) = mux::Mux::with_driver(channel, yamux::Mode::Client);
        tokio::spawn(driver);
        if let Ok(stream) = mux.open().await {
            read_replies(stream).await;
        }
        while let Some(mut stream) = incoming.recv().await {
            let _ = receive::<Destination>(&mut stream).await;
        }
    });
});
