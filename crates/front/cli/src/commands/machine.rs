//! `devices` and `doctor`: what this machine has.

use std::io::Cursor;

use anyhow::{Context, Result, ensure};
use indicatif::DecimalBytes;
use kernway::{Compiler, Device, LoadOptions};
use kernway_base::CpuLevel;
use kernway_drivers::cpu;
use serde_json::json;

use crate::arrays::npz;
use crate::cache::Cache;
use crate::terminal;

const TRIAL_MODEL: &[u8] = include_bytes!("../../../../../examples/digits/digits.onnx");
const TRIAL_INPUTS: &[u8] = include_bytes!("../../../../../examples/digits/zero_to_nine.npz");

pub fn devices(json: bool) -> Result<()> {
    if !json {
        return terminal::print(format!("{}  {}", Device::Cpu, describe_cpu()?));
    }
    let (level, caches) = (cpu::host_level()?, cpu::host_caches());
    let targets = CpuLevel::ALL.into_iter().rev().filter(|target| *target <= level).map(CpuLevel::name);
    terminal::print_json(&json!([{
        "name": Device::Cpu.to_string(), "description": cpu::cpu_name(), "targets": targets.collect::<Vec<_>>(),
        "threads": cpu::default_threads(), "memory_bytes": cpu::memory_limit(),
        "l1_bytes": caches.l1_bytes, "l2_bytes": caches.l2_bytes,
    }]))
}

pub fn doctor(device: &Device) -> Result<()> {
    // Each with whether Kernway needs it. Without a cache it is only slower.
    let findings = [
        ("cpu", describe_cpu(), true),
        ("llvm", describe_llvm(), true),
        ("cache", describe_cache(), false),
        ("trial", try_a_model(device), true),
    ];
    let mut rows = Vec::new();
    for (topic, finding, needed) in &findings {
        let (status, text) = match finding {
            Ok(text) => ("ok", text.clone()),
            Err(error) => (if *needed { "FAILED" } else { "warning" }, format!("{error:#}")),
        };
        let labels = [[status, *topic]].into_iter().chain(std::iter::repeat(["", ""]));
        rows.extend(labels.zip(text.lines()).map(|([status, topic], line)| [status, topic, line].map(String::from)));
    }
    terminal::print(terminal::table(&rows, 0))?;
    let failed: Vec<_> = findings.iter().filter(|(_, finding, needed)| *needed && finding.is_err()).collect();
    ensure!(failed.is_empty(), "{} of the {} checks failed", failed.len(), findings.len());
    Ok(())
}

fn describe_cpu() -> Result<String> {
    let (name, level, threads) = (cpu::cpu_name(), cpu::host_level()?, cpu::default_threads());
    let (caches, memory) = (cpu::host_caches(), DecimalBytes(cpu::memory_limit()));
    let (l1, l2) = (caches.l1_bytes >> 10, caches.l2_bytes >> 10);
    Ok(format!("{name}: {level}, {threads} threads, {l1} KiB L1 and {l2} KiB L2 a core, {memory} of memory"))
}

fn describe_llvm() -> Result<String> {
    let llvm = kernway_pipeline::llvm().context("compiling needs LLVM; running a .kwm module does not")?;
    Ok(format!("{} at {}", llvm.version, llvm.path.display()))
}

fn describe_cache() -> Result<String> {
    let cache = Cache::locate()?;
    let folder = cache.folder.display();
    cache.create_folder()?;
    tempfile::tempfile_in(&cache.folder).with_context(|| format!("cannot write to {folder}; set XDG_CACHE_HOME"))?;
    let entries = cache.entries();
    let (used, limit) = (DecimalBytes(entries.iter().map(|entry| entry.bytes).sum()), DecimalBytes(cache.limit_bytes));
    Ok(format!("{folder}: {} modules, {used} of at most {limit}", entries.len()))
}

fn try_a_model(device: &Device) -> Result<String> {
    let _spinner = terminal::spinner("trying a small model");
    let session = Compiler::new().compile_bytes(TRIAL_MODEL)?.load_with(&LoadOptions::new().device(device.clone()))?;
    let outputs = session.run(&npz::read(Cursor::new(TRIAL_INPUTS))?)?;
    let digits = outputs["digit"].values::<i64>()?;
    ensure!(digits.iter().copied().eq(0..10), "a model read the digits 0 to 9 as {digits:?}; please report this");
    Ok(format!("compiled a small network for {}, ran it on {device}, and got the right answer", session.target()))
}
