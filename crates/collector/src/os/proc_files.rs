//! What `/proc` says of one of the program's threads or processes.

use procfs::FromRead;
use procfs::process::{Schedstat, Stat};
use std::fs;
use std::io::{self, Read};
use taut_ingest::input::{Mapping, SchedStat};
use taut_ingest::time::SECOND;
use taut_symbols::Registers;

/// None if the thread has ended.
pub fn thread_stat(pid: u32, tid: u32) -> Option<Stat> {
    Stat::from_file(format!("/proc/{pid}/task/{tid}/stat"))
        .ok()
        .filter(|stat| !matches!(stat.state, 'Z' | 'X'))
}

pub fn sched_stat(pid: u32, tid: u32) -> Option<SchedStat> {
    match Schedstat::from_file(format!("/proc/{pid}/task/{tid}/schedstat")) {
        Ok(exact) => Some(SchedStat {
            running_ns: exact.sum_exec_runtime,
            runnable_ns: exact.run_delay,
            switches: exact.pcount,
        }),
        // Not every kernel is built with it.
        Err(_) => thread_stat(pid, tid).map(|stat| SchedStat {
            running_ns: (stat.utime + stat.stime) * (SECOND / procfs::ticks_per_second()),
            ..SchedStat::default()
        }),
    }
}

/// The number of a waiting thread's system call in decimal, and then its arguments and two pointers in hexadecimal.
fn syscall_line(pid: u32, tid: u32) -> io::Result<String> {
    let mut line = [0; 256];
    let length = fs::File::open(format!("/proc/{pid}/task/{tid}/syscall"))?.read(&mut line)?;
    Ok(String::from_utf8_lossy(&line[..length]).into())
}

fn hexadecimal(word: &str) -> Option<u64> {
    u64::from_str_radix(word.strip_prefix("0x")?, 16).ok()
}

/// Where a thread waits, or none if it is running or about to.
pub fn blocked_registers(pid: u32, tid: u32) -> io::Result<Option<Registers>> {
    let line = syscall_line(pid, tid)?;
    let mut last = line.split_whitespace().rev().map(hexadecimal);
    let pointers =
        last.next().flatten().zip(last.next().flatten()).filter(|&(instruction, _)| instruction != 0);
    let argument = last.next_back().and(last.next_back()).flatten();
    Ok(pointers.map(|(instruction, stack)| {
        Registers::from_pointers(instruction, stack).with_first_argument(argument)
    }))
}

/// The system call in which a thread waits, and its first four arguments.
pub fn blocked_call(pid: u32, tid: u32) -> Option<(libc::c_long, [u64; 4])> {
    let line = syscall_line(pid, tid).ok()?;
    let mut words = line.split_whitespace();
    let (number, mut argument) = (words.next()?.parse().ok()?, || hexadecimal(words.next()?));
    Some((number, [argument()?, argument()?, argument()?, argument()?]))
}

/// Empty if the process has ended, or hides them.
pub fn executable_mappings(pid: u32) -> Vec<Mapping> {
    Mapping::parse_all(&fs::read(format!("/proc/{pid}/maps")).unwrap_or_default())
}

/// Each argument is followed by a zero byte. Empty if the process has ended.
pub fn command_line_of(pid: u32) -> Vec<u8> {
    fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default()
}
