//! Unwinding, and names from every form of debug information.

use crate::harness::{SAMPLERS, TestDir};
use crate::stacks::assert_lines_resolve;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};

#[test]
fn h9_stacks_reach_their_root_through_hard_frames() {
    let dir = TestDir::with(&[]);
    dir.plugin("plugin.so", "preloaded", "-fomit-frame-pointer -s");
    for (compiler, sampler) in [("gcc", SAMPLERS[0]), ("gcc", SAMPLERS[1]), ("clang", SAMPLERS[0])] {
        dir.build(compiler, "frames.c", "-fomit-frame-pointer -o frames");
        dir.run("rm -rf r.rec");
        let mut job = dir.start(&format!("taut record -o r.rec {sampler} -- frames"));
        // A stack that is deeper than the kernel's copy is whole only if it still stands when the collector unwinds it.
        for waits in [1.0, 2.0] {
            dir.report_when(|report| report.of("marks", "waiting", "count") == waits);
            writeln!(job.child.stdin.as_ref().unwrap()).unwrap();
        }
        assert!(job.wait().success());
        let report = dir.report("");
        for way in ["signal", "vdso", "libc", "realigned", "stripped", "large"] {
            report.assert_cpu(&format!("through_{way}"), 0.1, 0.3);
        }
        let shallow = dir.report(&format!("--to {}", report.of("spans", "shallow", "last_end_seconds")));
        assert!(shallow.share_of_whole_stacks() >= 0.99, "{compiler} {sampler}: {}", shallow["stacks"]);
        report.assert_cpu("main", 0.9, 0.15);
        assert!(dir.run("taut report").contains("% reach their root"));
    }
}

#[test]
fn h9_a_real_stripped_program() {
    let dir = TestDir::with(&[]);
    let report = dir.record("", "pigz -c taut >out.gz");
    dir.run("pigz -dc out.gz | cmp - taut");
    assert!(report.share_of_whole_stacks() >= 0.99, "{}", report["stacks"]);
    assert!(report.cpu("deflate") + report.misplaced_seconds() > 0.7 * report.number("/cpu_seconds"));
}

#[test]
fn h10_lines_and_inlines_from_each_form_of_dwarf() {
    const SEPARATE: &str = "objcopy --only-keep-debug shares shares.debug; strip shares;";
    let forms = [
        ("gcc", "-gdwarf-4", String::new()),
        ("gcc", "-gdwarf-5 -no-pie", String::new()),
        ("clang", "-gdwarf-5", String::new()),
        ("gcc", "-g -gz=zlib", String::new()),
        ("gcc", "-g", "objcopy --compress-debug-sections=zstd shares".into()),
        ("gcc", "-gdwarf-5 -gsplit-dwarf", String::new()),
        ("gcc", "-gdwarf-4 -gsplit-dwarf", "dwp -e shares; rm *.dwo".into()),
        (
            "gcc",
            "-g -Wl,--build-id=none",
            format!("{SEPARATE} objcopy --add-gnu-debuglink=shares.debug shares"),
        ),
        (
            "gcc",
            "-g -Wl,--build-id=0xabcdef12",
            format!("{SEPARATE} mkdir -p ids/.build-id/ab; mv shares.debug ids/.build-id/ab/cdef12.debug"),
        ),
    ];
    for (compiler, flags, afterwards) in forms {
        let dir = TestDir::with(&[]);
        dir.build(compiler, "shares.c", &format!("{flags} -o shares"));
        dir.prepare(&afterwards);
        assert_lines_resolve(&dir, "--set source-lines.debug-folders=ids", &format!("{flags} {afterwards}"))
            .assert_clean();
    }
}

#[test]
fn mini_debug_info_names_what_is_not_exported() {
    let dir = TestDir::with(&["shares.c"]);
    dir.prepare(
        "objcopy --only-keep-debug shares mini; objcopy --strip-debug mini; xz mini; strip shares
         objcopy --add-section .gnu_debugdata=mini.xz shares",
    );
    let report = dir.record("", "shares short");
    report.assert_sampled(report.of("functions", "heavy", "self_seconds"), 0.3, 0.25);
}

/// As a server of debuginfod that has one file. It ends at a connection with no request.
fn serve_debug_file(listener: &TcpListener, build_id: &str, file: &[u8]) {
    for connection in listener.incoming().map(Result::unwrap) {
        let request = Vec::from_iter(
            BufReader::new(&connection).lines().map_while(Result::ok).take_while(|line| !line.is_empty()),
        );
        let Some(first) = request.first() else { return };
        let (status, body) = if first.contains(&format!("/buildid/{build_id}/debuginfo")) {
            (200, file)
        } else {
            (404, &[][..])
        };
        let head =
            format!("HTTP/1.1 {status} -\r\nContent-Length: {}\r\nConnection: close\r\n\r\n", body.len());
        (&connection).write_all(&[head.as_bytes(), body].concat()).unwrap();
    }
}

#[test]
fn debuginfod_gives_lines_and_a_silent_server_holds_nothing_up() {
    const BUILD_ID: &str = "0123456789abcdef0123456789abcdef01234567";
    let dir = TestDir::with(&[]);
    dir.build("cc", "shares.c", &format!("-g -Wl,--build-id=0x{BUILD_ID} -o shares"));
    dir.prepare("objcopy --only-keep-debug shares served; strip shares");
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let taut = format!("DEBUGINFOD_URLS=http://{} taut record -fo r.rec --", listener.local_addr().unwrap());
    assert_eq!(dir.attempt(&format!("{taut} sh -c 'shares short; exit 7'")).status.code(), Some(7));
    dir.report("").assert_warns("no debug files came from DEBUGINFOD_URLS in time");

    let (listener, file) =
        (TcpListener::bind("127.0.0.1:0").unwrap(), std::fs::read(dir.path("served")).unwrap());
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || serve_debug_file(&listener, BUILD_ID, &file));
    dir.run("rm -r r.rec");
    let mut job = dir.start(&format!(
        "env DEBUGINFOD_URLS=http://{address} taut record -o r.rec -- sh -c 'shares short; read line'"
    ));
    dir.report_when(|report| report.cpu("heavy") > 0.0 && report["lines"][0]["function"] == "burn");
    writeln!(job.child.stdin.as_ref().unwrap()).unwrap();
    assert!(job.wait().success());
    TcpStream::connect(address).unwrap();
}
