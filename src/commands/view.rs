//! `taut view`

use crate::page::{Server, Subject};
use std::path::{Path, PathBuf};
use taut_analysis::{Filter, Summary};

#[derive(clap::Args)]
pub struct Arguments {
    /// The recording [default: the newest *.rec in this folder]
    #[arg(value_name = "REC")]
    recording: Option<PathBuf>,
    /// Also show how the flame graph differs from that of this earlier recording
    #[arg(long, value_name = "BEFORE")]
    against: Option<PathBuf>,
    /// Listen on this port of 127.0.0.1 [default: any that is free]
    #[arg(long)]
    port: Option<u16>,
}

fn open(path: Option<&Path>, against: Option<&Path>) -> anyhow::Result<(PathBuf, Subject)> {
    let summary = |path| anyhow::Ok(Summary::of(&super::open(Some(path))?.1, &Filter::default(), &|_| ())?);
    let ((path, recording), before) = (super::open(path)?, against.map(summary).transpose()?);
    Ok((path.clone(), Subject { title: path.display().to_string(), recording, before }))
}

pub fn run(arguments: &Arguments) -> anyhow::Result<()> {
    let against = arguments.against.as_deref();
    let (path, subject) = open(arguments.recording.as_deref(), against)?;
    let server = Server::bind(arguments.port.unwrap_or(0))?;
    let (port, system) = (server.port, rustix::system::uname());
    // No browser is started, since any user could read the token in its command line.
    super::print(&format!("http://127.0.0.1:{port}/{}/\n", server.token))?;
    eprintln!("taut: open that address in a browser; Ctrl-C stops. From another machine, first run there:");
    eprintln!(
        "taut:   ssh -N -L {port}:127.0.0.1:{port} {}    # with -J LOGIN-NODE if this is a compute node",
        system.nodename().to_string_lossy()
    );
    server.serve(subject, &|| Ok(open(Some(&path), against)?.1));
    Ok(())
}
