//! `taut view`

use crate::page::Server;
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Arguments {
    /// The recording [default: the newest *.rec in this folder]
    #[arg(value_name = "REC")]
    recording: Option<PathBuf>,
    /// Listen on this port of 127.0.0.1 [default: any that is free]
    #[arg(long)]
    port: Option<u16>,
}

pub fn run(arguments: &Arguments) -> anyhow::Result<()> {
    let (path, recording) = super::open(arguments.recording.as_deref())?;
    let server = Server::bind(arguments.port.unwrap_or(0))?;
    let (port, system) = (server.port, rustix::system::uname());
    // No browser is started, since any user could read the token in its command line.
    super::print(&format!("http://127.0.0.1:{port}/{}/\n", server.token))?;
    eprintln!("taut: open that address in a browser; Ctrl-C stops. From another machine, first run there:");
    eprintln!(
        "taut:   ssh -N -L {port}:127.0.0.1:{port} {}    # with -J LOGIN-NODE if this is a compute node",
        system.nodename().to_string_lossy()
    );
    server.serve(&path.display().to_string(), &recording);
    Ok(())
}
