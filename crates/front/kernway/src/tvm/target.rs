//! TVM's targets: `KIND -OPTION=VALUE ...`, the same as a JSON object, or a tag.

use std::collections::BTreeMap;

use kernway_base::{CpuLevel, Gfx, GpuLevel, Isa};
use serde_json::Value;

use super::processors;
use crate::{Device, DeviceKind, Error, ErrorKind, Library, Result, Target};

const CHOICES: &str = "cpu, x86-64, x86-64-v3, x86-64-v4, x86-64-v3-vnni, x86-64-v4-vnni, x86-64-v4-bf16, aarch64, \
                       aarch64-dot, cuda:sm_NN (75 and up), hip:gfx90a, hip:gfx942, hip:gfx1100, opencl or wgpu";
const KINDS: &str = "llvm c cuda nvptx opencl rocm metal vulkan webgpu";
/// These decide what is compiled.
const HEEDED: &str = "mcpu mattr mtriple target arch libs";
/// These steer TVM's own schedules and runtime. Kernway takes a device's limits from the device.
const IGNORED: &str = "keys device model tag host from-device num-cores system-lib link-params runtime executor \
    interface-api unpacked-api mfloat-abi mabi opt-level jit cl-opt vector-width constants-byte-alignment \
    workspace-byte-alignment thread-warp-size registers-per-block l2-cache-size-bytes texture-spatial-limit \
    texture-depth-limit image-base-address-alignment target-device-type driver-version vulkan-api-version device-name device-type \
    driver-name supported-subgroup-operations";
const IGNORED_PREFIXES: [&str; 4] = ["max-", "fast-math", "supports-", "feature."];

type Options = BTreeMap<String, String>;

/// A target as Kernway or TVM writes it, and the libraries that its `-libs` names.
///
/// ```
/// # use kernway::{Library, Target};
/// let parsed = kernway::tvm::parse_target("llvm -mcpu=skylake-avx512 -libs=cblas")?;
/// assert_eq!(parsed, (Target::X86_64V4, vec![Library::Blas]));
/// # Ok::<(), kernway::Error>(())
/// ```
pub fn parse_target(text: &str) -> Result<(Target, Vec<Library>)> {
    let spelled = text.trim_start_matches('\u{feff}').trim().to_lowercase();
    let parsed = match own_target(&spelled) {
        Some(target) => Ok((target, Vec::new())),
        None => translate(&spelled),
    };
    parsed.map_err(|cause| Error::new(ErrorKind::Unsupported, format!("target {text:?} is not supported{cause}")))
}

fn own_target(name: &str) -> Option<Target> {
    if name == "cpu" { Some(Target::HostCpu) } else { Isa::parse(name).map(Target::of_isa) }
}

/// An error is the rest of a sentence.
fn translate(text: &str) -> Result<(Target, Vec<Library>), String> {
    let (kind, options) = match processors::expand_tag(text) {
        Some(expanded) => split_words(&expanded)?,
        None if text.starts_with('{') => split_object(text)?,
        None => split_words(text)?,
    };
    let is_among = |name: &str, names: &str| names.split(' ').any(|known| known == name);
    if !is_among(&kind, KINDS) {
        return Err(match text.strip_prefix("hip:") {
            Some(chip) => no_code_for(chip),
            None => format!("; use {CHOICES}, or a target string of TVM's"),
        });
    }
    let is_known = |name: &&String| {
        is_among(name, HEEDED)
            || is_among(name, IGNORED)
            || IGNORED_PREFIXES.iter().any(|start| name.starts_with(start))
    };
    if let Some(name) = options.keys().find(|name| !is_known(name)) {
        return Err(format!(": -{name} is no known option; Kernway heeds -mcpu, -mattr, -mtriple, -arch and -libs"));
    }
    let chip = options.get("arch").or(options.get("mcpu")).map(String::as_str);
    let name = match kind.as_str() {
        "llvm" | "c" => cpu_name(&options)?,
        "cuda" | "nvptx" => cuda_name(chip)?,
        "rocm" => hip_name(chip)?,
        "opencl" => kind,
        _ => "wgpu".into(),
    };
    let target = own_target(&name).ok_or_else(|| no_code_for(chip.unwrap_or(&name)))?;
    Ok((target, list(&options, "libs").map(library).collect::<Result<_, _>>()?))
}

fn no_code_for(chip: &str) -> String {
    let known = Gfx::ALL.map(Gfx::name).join(", ");
    format!(": Kernway makes no code for {chip}; of AMD's GPUs it knows {known}, and opencl or wgpu reaches any other")
}

fn split_words(text: &str) -> Result<(String, Options), String> {
    // `tvmc` takes the host's target after a comma. Kernway's host code is its runtime.
    let is_host = |(at, _): &(usize, &str)| matches!(text[at + 1..].split_whitespace().next(), Some("llvm" | "c"));
    let device = text.match_indices(',').find(is_host).map_or(text, |(at, _)| &text[..at]);
    let mut words = shlex::split(device).ok_or(": a quotation in it does not end")?.into_iter().peekable();
    let (kind, mut options) = (words.next().unwrap_or_default(), Options::new());
    while let Some(word) = words.next() {
        let option = word.strip_prefix('-').ok_or_else(|| format!(": {word:?} is not an option; write -NAME=VALUE"))?;
        let (name, value) = match option.split_once('=') {
            Some((name, value)) => (name, value.to_owned()),
            None => (option, words.next_if(|next| !next.starts_with('-')).unwrap_or_default()),
        };
        if options.insert(name.trim_start_matches('-').replace('_', "-"), value).is_some() {
            return Err(format!(": it gives -{name} twice"));
        }
    }
    Ok((kind, options))
}

fn split_object(text: &str) -> Result<(String, Options), String> {
    fn plain(value: &Value) -> String {
        match value {
            Value::String(text) => text.clone(),
            Value::Array(items) => items.iter().map(plain).collect::<Vec<_>>().join(","),
            other => other.to_string(),
        }
    }
    let object: BTreeMap<String, Value> = serde_json::from_str(text).map_err(|error| format!(": as JSON, {error}"))?;
    let mut options: Options = object.iter().map(|(name, value)| (name.replace('_', "-"), plain(value))).collect();
    if let Some(kind) = options.remove("kind") {
        return Ok((kind, options));
    }
    let tagged = options.get("tag").and_then(|tag| processors::expand_tag(tag));
    let (kind, mut defaults) = split_words(&tagged.ok_or(": it has no \"kind\", and no \"tag\" that Kernway knows")?)?;
    defaults.extend(options);
    Ok((kind, defaults))
}

fn list<'a>(options: &'a Options, name: &str) -> impl Iterator<Item = &'a str> {
    options.get(name).into_iter().flat_map(|items| items.split(',')).map(str::trim).filter(|item| !item.is_empty())
}

fn cpu_name(options: &Options) -> Result<String, String> {
    let triple = options.get("mtriple").or(options.get("target"));
    if let Some(triple) = triple.filter(|triple| triple.contains("windows") || triple.contains("mingw")) {
        return Err(format!(": Kernway's modules do not run on {triple}; name a Linux triple, or none"));
    }
    let model = options.get("mcpu").map(String::as_str);
    let has_dot = list(options, "mattr").any(|feature| feature == "+dotprod");
    let arm = if has_dot { CpuLevel::Aarch64Dot } else { CpuLevel::Aarch64 }.to_string();
    match triple.and_then(|triple| triple.split('-').next()) {
        Some("aarch64" | "arm64") => return Ok(arm),
        None if model.is_some_and(processors::is_arm) || list(options, "mattr").any(|feature| feature == "+neon") => {
            return Ok(arm);
        }
        Some("x86_64" | "amd64") | None => {}
        Some(other) => return Err(format!(": Kernway makes no code for {other} processors; use {CHOICES}")),
    }
    let mut level = match model {
        None if triple.is_none() && !options.contains_key("mattr") => return Ok("cpu".into()),
        Some("native") if !options.contains_key("mattr") => return Ok("cpu".into()),
        Some("native") => kernway_drivers::cpu::host_level().map_err(|error| format!(": {error}"))?,
        Some(model) => processors::x86_level(model)
            .ok_or_else(|| format!(": -mcpu={model} is no known processor; use x86-64, x86-64-v3 or x86-64-v4"))?,
        None => CpuLevel::X86_64,
    };
    for feature in list(options, "mattr") {
        level = match (feature.strip_prefix('-'), feature.trim_start_matches('+')) {
            (Some("avx512f" | "avx512bw" | "avx512cd" | "avx512dq" | "avx512vl"), _) => level.min(CpuLevel::X86_64V3),
            (Some("avxvnni" | "avx512vnni" | "avx512bf16"), _) => level.base(),
            (Some("avx" | "avx2" | "fma" | "f16c" | "bmi" | "bmi2"), _) => CpuLevel::X86_64,
            (Some(lost), _) if lost.starts_with("sse") => CpuLevel::X86_64,
            // The Xeon Phi has these, and not the rest of x86-64-v4.
            (None, "avx2" | "avx512f" | "avx512cd" | "avx512er" | "avx512pf") => level.max(CpuLevel::X86_64V3),
            (None, "avxvnni") => level.max(CpuLevel::X86_64V3Vnni),
            (None, "avx512vnni") => level.max(CpuLevel::X86_64V4Vnni),
            (None, "avx512bf16") => level.max(CpuLevel::X86_64V4Bf16),
            (None, gained) if gained.starts_with("avx512") => level.max(CpuLevel::X86_64V4),
            _ => level,
        };
    }
    Ok(level.to_string())
}

/// With no architecture TVM asks this machine's first GPU, and so does this.
fn cuda_name(arch: Option<&str>) -> Result<String, String> {
    let Some(arch) = arch else {
        let best = Device::Cuda(0).info().ok().and_then(|info| info.targets.first().map(Target::to_string));
        return best.ok_or(": it names no architecture, and this machine has no CUDA device; add -arch=sm_NN".into());
    };
    let digits = arch.strip_prefix("sm_").map(|rest| rest.trim_end_matches(['a', 'f']));
    match digits.and_then(|digits| digits.parse().ok()) {
        Some(..GpuLevel::OLDEST_CUDA) => Err(": CUDA code needs sm_75 or later; run on that GPU through opencl".into()),
        Some(capability) => Ok(GpuLevel::Cuda(capability).to_string()),
        None => Err(format!(": {arch:?} is not an architecture; write -arch=sm_90 or the like")),
    }
}

/// Likewise. Features, as in `gfx90a:xnack-`, change nothing.
fn hip_name(chip: Option<&str>) -> Result<String, String> {
    let Some(chip) = chip else {
        let first =
            DeviceKind::Hip.devices().ok().and_then(|devices| Some(devices.first()?.targets.first()?.to_string()));
        return first
            .ok_or(": it names no processor, and this machine has no HIP device; add -mcpu=gfx90a or the like".into());
    };
    Ok(format!("hip:{}", chip.split(':').next().unwrap_or(chip)))
}

fn library(name: &str) -> Result<Library, String> {
    let name = if name == "mkl" { "blas" } else { name };
    name.parse().map_err(|error| format!(": {error}"))
}
