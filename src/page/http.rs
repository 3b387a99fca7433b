//! As much of HTTP as the page needs.
//!
//! Any user of the host can connect. So until a request is accepted, a connection gets one buffer of fixed size and a
//! deadline, and a request's body is never kept.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::time::{Duration, Instant};

/// A browser sends every cookie that any server on localhost has set.
const HEAD_BYTES: usize = 64 << 10;
const MAX_HEADERS: usize = 100;
const TIMEOUT: Duration = Duration::from_secs(30);

pub struct Request<'a> {
    pub target: &'a str,
    pub host: &'a str,
}

pub struct Response {
    pub status: u16,
    pub content_type: &'static str,
    pub body: String,
}

impl Response {
    pub fn refusal(status: u16, why: impl Into<String>) -> Self {
        Self { status, content_type: "text/plain", body: why.into() }
    }
}

/// Answers requests until one is refused, or the other end closes or falls silent.
pub fn serve_connection(mut stream: TcpStream, answer: impl Fn(Request) -> Response) -> io::Result<()> {
    // With Nagle's algorithm, a body would wait 40 ms behind its own header.
    stream.set_nodelay(true)?;
    stream.set_write_timeout(Some(TIMEOUT))?;
    let (mut buffer, mut filled, mut deadline) = (vec![0; HEAD_BYTES], 0, Instant::now() + TIMEOUT);
    loop {
        let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut head = httparse::Request::new(&mut headers);
        let parsed = head.parse(&buffer[..filled]);
        let header = |name: &str| {
            let found = head.headers.iter().find(|header| header.name.eq_ignore_ascii_case(name))?;
            Some(str::from_utf8(found.value).unwrap_or_default())
        };
        let (response, used) = match parsed {
            Ok(httparse::Status::Partial) if filled < HEAD_BYTES => {
                filled += read_before(deadline, &mut stream, &mut buffer[filled..])?;
                continue;
            }
            Ok(httparse::Status::Complete(used)) => {
                let has_body =
                    header("Transfer-Encoding").or(header("Content-Length").filter(|&length| length != "0"));
                let request = Request {
                    target: head.path.unwrap_or_default(),
                    host: header("Host").unwrap_or_default(),
                };
                match head.method == Some("GET") && has_body.is_none() {
                    true => (answer(request), used),
                    false => (Response::refusal(400, "Only GET without a body is answered."), used),
                }
            }
            _ => (Response::refusal(400, "The request is not HTTP, or is too long."), 0),
        };
        let keeps_alive = response.status == 200
            && head.version == Some(1)
            && header("Connection").is_none_or(|value| !value.eq_ignore_ascii_case("close"));
        send(&mut stream, &response, keeps_alive)?;
        if !keeps_alive {
            // Closing with bytes unread would reset the connection, and the answer could be lost.
            stream.shutdown(Shutdown::Write)?;
            loop {
                read_before(deadline, &mut stream, &mut buffer)?;
            }
        }
        buffer.copy_within(used..filled, 0);
        (filled, deadline) = (filled - used, Instant::now() + TIMEOUT);
    }
}

/// The end of the stream is an error too.
fn read_before(deadline: Instant, stream: &mut TcpStream, buffer: &mut [u8]) -> io::Result<usize> {
    stream.set_read_timeout(Some(
        deadline.checked_duration_since(Instant::now()).ok_or(io::ErrorKind::TimedOut)?,
    ))?;
    Some(stream.read(buffer)?).filter(|&count| count > 0).ok_or(io::ErrorKind::UnexpectedEof.into())
}

fn send(
    stream: &mut TcpStream,
    Response { status, content_type, body }: &Response,
    keeps_alive: bool,
) -> io::Result<()> {
    let reason = match status {
        200 => "OK",
        403 => "Forbidden",
        _ => "Bad Request",
    };
    let head = format!(
        "HTTP/1.1 {status} {reason}\r\nContent-Type: {content_type}; charset=utf-8\r\nContent-Length: {}\r\n\
         Cache-Control: no-store\r\nX-Content-Type-Options: nosniff\r\nConnection: {}\r\n\r\n",
        body.len(),
        if keeps_alive { "keep-alive" } else { "close" }
    );
    stream.write_all(head.as_bytes())?;
    stream.write_all(body.as_bytes())
}
