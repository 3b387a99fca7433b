//! `taut view`

use crate::page::{Server, Subject};
use std::path::{Path, PathBuf};
use std::sync::Arc;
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

pub fn run(arguments: &Arguments) -> anyhow::Result<()> {
    let (path, recording) = super::open(arguments.recording.as_deref())?;
    let summarise = |path: &Path| {
        let summary = Summary::of(&super::open(Some(path))?.1, &Filter::default(), &|_| ())?;
        anyhow::Ok(Arc::new((path.display().to_string(), summary)))
    };
    let before = arguments.against.as_deref().map(summarise).transpose()?;
    let subject =
        |recording| Subject { title: path.display().to_string(), recording, before: before.clone() };
    let server = Server::bind(arguments.port.unwrap_or(0))?;
    let (port, system) = (server.port, rustix::system::uname());
    // No browser is started, since any user could read the token in its command line.
    super::print(&format!("http://127.0.0.1:{port}/{}/\n", server.token))?;
    eprintln!("taut: open that address in a browser; Ctrl-C stops. From another machine, first run there:");
    eprintln!(
        "taut:   ssh -N -L {port}:127.0.0.1:{port} {}    # with -J LOGIN-NODE if this is a compute node",
        system.nodename().to_string_lossy()
    );
    server.serve(subject(recording), &|| Ok(subject(super::open(Some(&path))?.1)));
    Ok(())
}
