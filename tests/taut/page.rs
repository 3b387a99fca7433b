//! The server of `taut view`.

use crate::harness::{TestDir, eventually};
use std::io::{Read, Write};
use std::net::TcpStream;

#[test]
fn the_server_keeps_nothing_for_a_refused_request() {
    let dir = TestDir::with(&[]);
    dir.simulate(2, 10);
    let mut server = dir.start("taut view r.rec");
    let address = server.line();
    let (host, path) = address.trim_start_matches("http://").split_once('/').unwrap();
    let status = |request: String| {
        let (mut stream, mut answer) = (TcpStream::connect(host).unwrap(), String::new());
        stream.set_read_timeout(Some(std::time::Duration::from_secs(120))).unwrap();
        stream.write_all(request.as_bytes()).unwrap();
        stream.read_to_string(&mut answer).unwrap();
        answer[9..12].parse::<u16>().unwrap()
    };
    let sockets = || dir.run(&format!("find /proc/{}/fd -lname 'socket:*' | wc -l", server.child.id()));
    let before = sockets();
    for rest in [
        "Content-Length: 5\r\n\r\nhello".into(),
        "Content-Length: 999999999999999\r\n\r\nhello".into(),
        "Transfer-Encoding: chunked\r\n\r\n5\r\nhello".into(),
        format!("Cookie: {}", "x".repeat(1 << 20)),
    ] {
        for method in ["GET", "POST"].repeat(10) {
            assert_eq!(status(format!("{method} / HTTP/1.1\r\nHost: {host}\r\n{rest}")), 400);
        }
    }
    eventually(|| (sockets() == before).then_some(()));
    assert_eq!(status(format!("GET /{path} HTTP/1.0\r\nHost: {host}\r\n\r\n")), 200);
}

#[test]
fn the_server_answers_only_on_loopback_to_its_own_name_and_token() {
    let dir = TestDir::with(&[]);
    dir.simulate(2, 10);
    let mut server = dir.start("taut view r.rec");
    let address = server.line();
    let (host, path) = address.trim_start_matches("http://").split_once('/').unwrap();
    let status = |name: &str, path: &str| {
        let (mut stream, mut answer) = (TcpStream::connect(host).unwrap(), String::new());
        write!(stream, "GET /{path} HTTP/1.1\r\nHost: {name}\r\nConnection: close\r\n\r\n").unwrap();
        stream.read_to_string(&mut answer).unwrap();
        answer[9..12].parse::<u16>().unwrap()
    };
    assert_eq!([status(host, path), status("localhost:9", &format!("{path}lanes"))], [200; 2]);
    assert_eq!(
        [
            status("localhost.example", path),
            status(host, ""),
            status(host, &path[1..]),
            status(host, "lanes")
        ],
        [403; 4]
    );
    assert_eq!(status(host, &format!("{path}view?lanes=99&from=5&to=1&columns=x")), 400);
    let port: u16 = host.rsplit(':').next().unwrap().parse().unwrap();
    assert!(dir.run("cat /proc/net/tcp").contains(&format!("0100007F:{port:04X} 00000000:0000 0A")));
    assert_ne!(dir.start("taut view r.rec").line().rsplit('/').nth(1), address.rsplit('/').nth(1));
}
