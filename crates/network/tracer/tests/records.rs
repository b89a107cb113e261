//! The file of records, as version 1 lays it out.

use std::{fs, io};

use kernway_base::{TraceEvent, TraceKind};
use kernway_tracer::Process;

/// A process 42 named `host`, a `clFinish` that gave -36, and a kernel with 64 bytes.
const VERSION_1: &[u8] = b"\x08\0\0\0\x00\x01\x04host\x2a\
    \x0e\0\0\0\x01\x08clFinish\x00\x64\x05\x47\
    \x14\0\0\0\x02\x01\x03add\x03cpu\x03q 0\x01\x02\x03\x04\x40\x00\
    \0\0\0\0";

fn read(bytes: &[u8]) -> io::Result<(Process, Vec<TraceEvent>)> {
    let folder = tempfile::tempdir()?;
    fs::write(folder.path().join("0.kwtrace"), bytes)?;
    let mut events = Vec::new();
    let mut processes = kernway_tracer::read(folder.path(), |_, event| {
        events.push(event);
        Ok(())
    })?;
    Ok((processes.remove(0), events))
}

#[test]
fn version_1_is_read() {
    let (process, events) = read(VERSION_1).unwrap();
    assert_eq!((process.program.as_str(), process.id, process.is_cut), ("host", 42, false));
    let [call, kernel] = &events[..] else { panic!("{events:?}") };
    assert_eq!((call.name.as_str(), call.start_ns, call.end_ns), ("clFinish", 100, 105));
    assert_eq!(call.details, [("error".to_owned(), "-36".to_owned())]);
    assert_eq!((kernel.kind, kernel.place.as_str(), kernel.end_ns, kernel.bytes), (TraceKind::Kernel, "cpu", 4, 64));
}

#[test]
fn a_file_that_ends_early_gives_its_whole_records() {
    let (_, all) = read(VERSION_1).unwrap();
    for length in 0..VERSION_1.len() {
        let whole = [30, 54].iter().filter(|end| **end <= length).count();
        assert_eq!(read(&VERSION_1[..length]).unwrap().1, all[..whole]);
    }
}

#[test]
fn a_damaged_record_marks_the_trace_and_another_version_is_refused() {
    let changed = |at: usize| read(&[&VERSION_1[..at], &[9], &VERSION_1[at + 1..]].concat());
    let (process, events) = changed(16).unwrap();
    assert!(process.is_cut && events.len() == 1);
    assert!(changed(5).unwrap_err().to_string().contains("version 9"));
}
