//! `exec --trace`, on programs whose calls and bytes are known.

use std::collections::BTreeMap;
use std::fs;
use std::process::Command;

use serde_json::Value;

use crate::skip::skip;
use crate::workshop::{Run, Workshop, assert_mentions, nodes};

pub struct Timeline(Vec<Value>);

impl Timeline {
    /// Reads `t.json`, and checks what a viewer needs: no two spans of a row overlap, and each row has a name.
    pub fn of(workshop: &Workshop) -> Timeline {
        let mut file: Value = serde_json::from_str(&workshop.read("t.json")).unwrap();
        let timeline = Timeline(serde_json::from_value(file["traceEvents"].take()).unwrap());
        let mut rows: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for span in timeline.0.iter().filter(|event| event["ph"] == "X") {
            rows.entry(span["tid"].as_u64().unwrap()).or_default().push((ns(&span["ts"]), end(span)));
        }
        for (row, mut spans) in rows {
            spans.sort_unstable();
            assert!(spans.is_sorted_by(|before, after| before.1 <= after.0));
            assert!(timeline.0.iter().any(|event| event["name"] == "thread_name" && event["tid"] == row));
        }
        timeline
    }

    /// Those of a category whose names are `name`, or all if that is empty.
    fn spans(&self, category: &str, name: &str) -> Vec<&Value> {
        self.0.iter().filter(|event| event["cat"] == category && (name.is_empty() || event["name"] == name)).collect()
    }

    /// Their count and their bytes.
    pub fn totals(&self, category: &str, name: &str) -> (usize, u64) {
        let spans = self.spans(category, name);
        (spans.len(), spans.iter().filter_map(|span| span["args"]["bytes"].as_u64()).sum())
    }

    fn processes(&self) -> Vec<&str> {
        let labels = self.0.iter().filter(|event| event["name"] == "process_name");
        labels.map(|label| label["args"]["name"].as_str().unwrap()).collect()
    }

    #[track_caller]
    fn assert_holds_counted_work(&self, times: usize) {
        let totals = |count, bytes| (times * count, times as u64 * bytes);
        assert_eq!(self.totals("write", ""), totals(3, 12_000));
        assert_eq!(self.totals("kernel", "widen"), totals(5, 60_000));
        assert_eq!(self.totals("read", ""), totals(2, 2000));
        for (call, count) in [("clSetKernelArg", 3), ("clEnqueueNDRangeKernel", 5), ("clEnqueueReadBuffer", 3)] {
            assert_eq!(self.totals("call", call), totals(count, 0), "{call}");
        }
    }
}

fn ns(microseconds: &Value) -> u64 {
    (microseconds.as_f64().unwrap() * 1000.0).round() as u64
}

fn end(span: &Value) -> u64 {
    ns(&span["ts"]) + ns(&span["dur"])
}

fn traced(workshop: &Workshop, mode: &str) -> Command {
    workshop.kernway(&format!("exec --trace t.json -- ./traced {mode}"))
}

#[test]
fn every_output_shows_the_true_counts_of_calls_and_bytes() {
    let Some(workshop) = Workshop::with("traced") else { return };
    let printed = workshop.kernway("exec --trace t.json --report r.html --profile-summary s.csv ./traced").succeeds();
    assert_eq!(printed.out, "");
    assert_mentions(&printed.err, &["5 kernel runs, 5 transfers on 1 device", "60.00 kB  kernel widen", "t.json"]);

    let timeline = Timeline::of(&workshop);
    timeline.assert_holds_counted_work(1);
    for own_call in ["clGetEventInfo", "clGetEventProfilingInfo", "clReleaseEvent", "clGetKernelInfo"] {
        assert_eq!(timeline.totals("call", own_call).0, 0, "{own_call}");
    }
    let reads = timeline.spans("call", "clEnqueueReadBuffer");
    assert_eq!(reads[0]["args"]["error"], "-30");
    for (kernel, call) in timeline.spans("kernel", "").iter().zip(timeline.spans("call", "clEnqueueNDRangeKernel")) {
        let times = [&call["ts"], &kernel["args"]["queued_us"], &kernel["args"]["submitted_us"], &kernel["ts"]];
        assert!(times.map(ns).is_sorted() && ns(&kernel["dur"]) > 0, "{kernel}");
        assert!(end(kernel) <= end(reads[1]), "a kernel ends after the read that waited for it");
    }

    let rows = [
        "\nclSetKernelArg,3,",
        "\nwiden,5,",
        ",widen,1000:1:1,10:1:1,5,",
        "\ncontext0:1,WRITE,3,",
        "\ncontext0:1,READ,2,",
        ",widen,5,12000,N/A,0.06,0.04,0.02,",
    ];
    assert_mentions(&workshop.read("s.csv"), &rows);
    let report = workshop.read("r.html");
    assert_mentions(&report, &["<td>5</td><td>60,000</td><td>20,000</td><td>40,000</td>", "<td>3</td><td>12,000</td>"]);
    assert!(!report.contains("src=") && !report.contains("href="), "the report needs another file");
}

#[test]
fn images_rectangles_maps_and_migrations_have_their_bytes() {
    let Some(workshop) = Workshop::with("traced") else { return };
    traced(&workshop, "shapes").succeeds();
    let timeline = Timeline::of(&workshop);
    for (category, name, bytes) in [
        ("write", "copy at creation", 4000),
        ("write", "write image", 160),
        ("read", "read rectangle", 40),
        ("other", "fill buffer", 2000),
        ("copy", "copy buffer", 300),
        ("read", "map buffer", 500),
        ("write", "unmap", 501),
        ("read", "migrate to host", 6000),
    ] {
        assert_eq!(timeline.totals(category, name), (1, bytes), "{name}");
    }
}

#[test]
fn a_program_cannot_tell_that_it_is_traced() {
    let Some(workshop) = Workshop::with("traced") else { return };
    let plain = workshop.kernway("exec ./traced observant").succeeds().out;
    assert_eq!(plain.matches("profiling -7").count(), 4);
    assert_eq!(traced(&workshop, "observant").succeeds().out, plain);
    assert!(Timeline::of(&workshop).spans("kernel", "widen").iter().all(|kernel| ns(&kernel["dur"]) > 0));
}

#[test]
fn a_killed_program_leaves_all_that_it_saw_end() {
    let Some(workshop) = Workshop::with("traced") else { return };
    traced(&workshop, "killed").exits_with(137);
    Timeline::of(&workshop).assert_holds_counted_work(1);
}

#[test]
fn failed_and_unfinished_commands_are_marked_and_move_nothing() {
    let Some(workshop) = Workshop::with("traced") else { return };
    assert_mentions(&traced(&workshop, "stuck").succeeds().err, &["2 failed or unfinished"]);
    let timeline = Timeline::of(&workshop);
    assert_eq!(timeline.totals("write", ""), (2, 0));
    assert_eq!(timeline.spans("write", "")[1]["args"]["error"], "unfinished");
}

#[test]
fn processes_that_run_at_once_or_fork_are_each_counted_once() {
    let Some(workshop) = Workshop::with("traced") else { return };
    workshop.kernway("exec --trace t.json sh -c").arg("./traced & ./traced forked; wait").succeeds();
    let timeline = Timeline::of(&workshop);
    timeline.assert_holds_counted_work(2);
    assert_eq!(timeline.processes().iter().filter(|name| name.starts_with("traced (process ")).count(), 2);
}

#[test]
fn nothing_is_lost_from_many_threads_and_the_report_stays_small() {
    let Some(workshop) = Workshop::with("traced") else { return };
    workshop.kernway("exec --trace t.json --report r.html ./traced threads").succeeds();
    let timeline = Timeline::of(&workshop);
    assert_eq!(timeline.totals("call", "clEnqueueFillBuffer").0, 28_000);
    assert_eq!(timeline.totals("other", "fill buffer"), (28_000, 112_000));
    let report = workshop.read("r.html");
    assert_mentions(&report, &["shortest spans are not drawn", "<td>28,000</td><td>112,000</td>"]);
    assert!(report.len() < 5 << 20);
}

#[test]
fn all_nodes_and_the_moves_between_them_are_on_one_timeline() {
    let Some(workshop) = Workshop::with("traced") else { return };
    let nodes = nodes(2);
    workshop.exec_on(&nodes, "--trace t.json ./traced relay").succeeds();
    let timeline = Timeline::of(&workshop);
    assert_eq!(timeline.totals("move", ""), (1, 4000));
    assert_mentions(&timeline.processes().join("\n"), &[&nodes[0].address, &nodes[1].address]);
}

#[test]
fn a_name_stays_text_in_every_output_and_the_report_draws() {
    let Some(workshop) = Workshop::with("traced") else { return };
    let name = "=a,\"b\"<script>\u{1b}<!--";
    fs::rename(workshop.path("traced"), workshop.path(name)).unwrap();
    let mut exec = workshop.kernway("exec --trace t.json --report r.html --profile-summary s.csv");
    exec.arg(format!("./{name}")).succeeds();
    assert!(Timeline::of(&workshop).processes()[0].starts_with(name));
    assert_mentions(&workshop.read("s.csv"), &[r#""Profiled application: =a,""b""<script>\u{1b}<!--""#]);
    let report = workshop.read("r.html");
    assert_eq!((report.matches("<script").count(), report.matches("<!--").count()), (2, 0));

    let mut browser = workshop.command("chromium");
    browser.args(["--headless", "--no-sandbox", "--disable-background-networking", "--user-data-dir=browser"]);
    let Ok(page) = browser.arg("--dump-dom").arg(workshop.path("r.html")).output() else {
        return skip("drawing the report needs chromium");
    };
    // The script gives the canvas its height.
    assert_mentions(&String::from_utf8_lossy(&page.stdout), &["style=\"height: ", "Trace of =a,\"b\"&lt;script&gt;"]);
}

#[test]
fn a_program_without_opencl_gives_an_empty_timeline_and_a_bad_output_is_refused_first() {
    let workshop = Workshop::new();
    assert_mentions(&workshop.kernway("exec --trace t.json --report r.html true").succeeds().err, &["no OpenCL call"]);
    assert!(Timeline::of(&workshop).0.is_empty());
    for (output, cause) in [("absent/t.json", "absent"), (".", "it is a folder")] {
        let printed = workshop.kernway(&format!("exec --trace {output} touch ran")).exits_with(1);
        assert_mentions(&printed.err, &["cannot write", cause]);
    }
    assert!(!workshop.path("ran").exists());
}

#[test]
fn an_output_replaces_only_an_earlier_one_of_its_kind() {
    let workshop = Workshop::new();
    fs::write(workshop.path("k.h"), "#define K 3\n").unwrap();
    fs::write(workshop.path("t.json"), "").unwrap();
    for _ in 0..2 {
        workshop.kernway("exec --trace t.json --report r.html --profile-summary s.csv true").succeeds();
    }
    for (outputs, cause) in [
        ("--trace k.h", "not an earlier output"),
        ("--profile-summary k.h", "not an earlier output"),
        ("--report t.json", "not an earlier output"),
        ("--trace same --report ./same", "two outputs"),
        ("--report absent/r.html", "no folder absent"),
    ] {
        assert_mentions(&workshop.kernway(&format!("exec {outputs} touch ran")).exits_with(1).err, &[cause]);
    }
    assert_eq!(workshop.read("k.h"), "#define K 3\n");
    assert!(!workshop.path("ran").exists());
}
