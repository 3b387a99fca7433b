//! The service of `docs/how-to/rust.md`. For each line that it gets, it logs the request and answers with a digest.
//! It brings its own clients, over loopback. Give it `--mended` for the mended form.

use std::fs::File;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Mutex;
use std::thread;
use std::time::Instant;

const CLIENTS: usize = 4;
const REQUESTS: usize = 500;

#[inline(never)]
fn digest(request: &str) -> u64 {
    let mut hasher = DefaultHasher::new();
    (0..100_000).for_each(|_| request.hash(&mut hasher));
    hasher.finish()
}

#[inline(never)]
fn answer(request: &str, log: &Mutex<File>, is_mended: bool) -> io::Result<u64> {
    let early = is_mended.then(|| digest(request));
    let mut log = log.lock().unwrap();
    let digest = early.unwrap_or_else(|| digest(request));
    log.write_all(format!("{request} {digest}\n").as_bytes())?;
    Ok(digest)
}

fn serve(mut stream: &TcpStream, log: &Mutex<File>, is_mended: bool) -> io::Result<()> {
    for request in BufReader::new(stream).lines() {
        stream.write_all(format!("{}\n", answer(&request?, log, is_mended)?).as_bytes())?;
    }
    Ok(())
}

fn ask(address: SocketAddr) -> io::Result<()> {
    let mut stream = &TcpStream::connect(address)?;
    let mut answers = BufReader::new(stream).lines();
    for number in 0..REQUESTS {
        stream.write_all(format!("get {number}\n").as_bytes())?;
        answers.next().transpose()?;
    }
    Ok(())
}

fn main() -> io::Result<()> {
    let is_mended = std::env::args().any(|argument| argument == "--mended");
    let (listener, log) = (TcpListener::bind("127.0.0.1:0")?, &Mutex::new(File::create("service.log")?));
    let (address, start) = (listener.local_addr()?, Instant::now());
    let named = |name: &str| thread::Builder::new().name(name.into());
    thread::scope(|scope| {
        (0..CLIENTS).try_for_each(|_| {
            named("client").spawn_scoped(scope, move || ask(address).unwrap())?;
            let (stream, _) = listener.accept()?;
            named("worker").spawn_scoped(scope, move || serve(&stream, log, is_mended).unwrap()).map(drop)
        })
    })?;
    println!("{:.0} requests a second", (CLIENTS * REQUESTS) as f64 / start.elapsed().as_secs_f64());
    Ok(())
}
