//! `doctor`: what works here, and on a device.

use std::io::Cursor;

use anyhow::{Context, Result, ensure};
use indicatif::DecimalBytes;
use kernway::{Compiler, Device, DeviceKind, LoadOptions};
use kernway_base::{Libraries, Library};

use super::args::DoctorArgs;
use super::arrays::npz;
use super::suite;
use crate::commands::devices::summary;
use crate::terminal;

const TRIAL_MODEL: &[u8] = include_bytes!("../../../../../examples/digits/digits.onnx");
const TRIAL_INPUTS: &[u8] = include_bytes!("../../../../../examples/digits/zero_to_nine.npz");

pub fn doctor(args: &DoctorArgs) -> Result<()> {
    const FAILED: &str = "FAILED";
    if let Some((runner, target)) = args.runner.as_ref().zip(args.target.as_ref()) {
        let passes = suite::run_through(runner, target, &args.cases)?;
        let failed = passes.iter().filter(|passed| !**passed).count();
        ensure!(failed == 0, "{failed} of the {} cases failed", passes.len());
        return Ok(());
    }
    let device = args.device.as_ref().map_or(Ok(Device::Cpu), |name| args.network.choose(name))?;
    let needed_if = |needed| if needed { FAILED } else { "optional" };
    // Compilers are needed here, and drivers where the device is.
    let is_local_cuda = matches!(device, Device::Cuda(_));
    let is_local_wgpu = matches!(device, Device::Wgpu(_) | Device::Vulkan(_) | Device::Metal(_));
    // Each with its status if it is missing. Without a cache Kernway is only slower.
    let mut findings = vec![
        ("cpu", describe_device(&Device::Cpu), FAILED),
        ("llvm", describe_llvm(device.kind()), needed_if(matches!(device.kind(), DeviceKind::Cpu | DeviceKind::Hip))),
        ("cuda", describe_gpus(DeviceKind::Cuda), needed_if(is_local_cuda)),
        ("nvrtc", describe_nvrtc(), needed_if(device.kind() == DeviceKind::Cuda)),
        ("hip", describe_gpus(DeviceKind::Hip), needed_if(matches!(device, Device::Hip(_)))),
        ("opencl", describe_gpus(DeviceKind::OpenCl), needed_if(matches!(device, Device::OpenCl(_)))),
        ("wgpu", describe_gpus(DeviceKind::Wgpu), needed_if(is_local_wgpu)),
        ("driver", crate::commands::icd::describe_driver(), "optional"),
        ("cache", describe_cache(), "warning"),
    ];
    for needed in kernway_toolchain::Toolchain::default().requirements() {
        let found = needed.found.map(|path| format!("{} at {}", needed.name, path.display()));
        findings.push(("project", found.map_err(anyhow::Error::msg), "optional"));
    }
    let node = matches!(device, Device::Remote(_)).then(|| describe_device(&device));
    let is_reached = node.as_ref().is_none_or(Result::is_ok);
    findings.extend(node.map(|found| ("node", found.map(|summary| format!("{device} is {summary}")), FAILED)));
    let is_wanted = |library: &Library| args.libraries.iter().any(|wanted| wanted.to_string() == library.name());
    let libraries: Libraries = Library::ALL.into_iter().filter(is_wanted).collect();
    for library in Library::ALL {
        let is_for_cpu = matches!(library, Library::Blas | Library::Xnnpack);
        let is_needed = is_wanted(&library)
            && if is_for_cpu {
                device == Device::Cpu
            } else {
                is_local_cuda || is_local_wgpu || matches!(device, Device::Hip(_))
            };
        if is_needed || is_for_cpu {
            findings.push((library.name(), describe_library(library), needed_if(is_needed)));
        }
    }
    let failures = |findings: &[(_, Result<_>, &str)]| {
        findings.iter().filter(|(_, finding, status)| finding.is_err() && *status == FAILED).count()
    };
    let has_tools = failures(&findings) == 0;
    // A kernel's fault can spoil the device for the whole process, so chosen cases run with nothing before them.
    if args.cases.is_empty() && is_reached {
        findings.push(("trial", try_a_model(&device), FAILED));
    }
    let mut rows = Vec::new();
    for (topic, finding, missing) in &findings {
        let (status, text) = match finding {
            Ok(text) => ("ok", text.clone()),
            Err(error) => (*missing, format!("{error:#}")),
        };
        let labels = [[status, *topic]].into_iter().chain(std::iter::repeat(["", ""]));
        rows.extend(labels.zip(text.lines()).map(|([status, topic], line)| [status, topic, line].map(String::from)));
    }
    terminal::print(terminal::table(&rows, 0))?;
    let (mut failed, mut checks) = (failures(&findings), findings.len());
    if args.device.is_some() && has_tools {
        let passes = suite::run(&device, args.precision, libraries, &args.cases)?;
        failed += passes.iter().filter(|passed| !**passed).count();
        checks += passes.len();
        // The cases pass without it, on our own kernels.
        for library in libraries.iter().filter(|&library| kernway_drivers::is_dropped(library)) {
            terminal::print(format!(
                "{FAILED:8}  {library} did not agree with Kernway's own kernels, and was dropped"
            ))?;
            (failed, checks) = (failed + 1, checks + 1);
        }
    }
    ensure!(failed == 0, "{failed} of the {checks} checks failed");
    Ok(())
}

fn describe_device(device: &Device) -> Result<String> {
    Ok(summary(&device.info()?))
}

fn describe_llvm(kind: DeviceKind) -> Result<String> {
    if kind == DeviceKind::Hip {
        kernway_pipeline::check_llvm_for_hip()?;
    }
    let llvm = kernway_pipeline::llvm().context("compiling for the CPU needs LLVM; running a .kwm module does not")?;
    Ok(format!("{} at {}", llvm.version, llvm.path.display()))
}

fn describe_gpus(kind: DeviceKind) -> Result<String> {
    let lines: Vec<_> = kind.devices()?.iter().map(|info| format!("{} is {}", info.device, summary(info))).collect();
    let complaint = match kind {
        DeviceKind::OpenCl => {
            "no device; install your device's OpenCL driver, or pocl-opencl-icd to run on the processor"
        }
        _ => "the driver is installed, but finds no device",
    };
    ensure!(!lines.is_empty(), "{complaint}");
    Ok(lines.join("\n"))
}

fn describe_nvrtc() -> Result<String> {
    let nvrtc = kernway_pipeline::nvrtc()?;
    Ok(format!("{} at {}", nvrtc.version, nvrtc.path.display()))
}

fn describe_library(library: Library) -> Result<String> {
    Ok(kernway_drivers::find_library(library)?.display().to_string())
}

fn describe_cache() -> Result<String> {
    let cache = kernway_store::Cache::locate()?;
    let folder = cache.folder.display();
    cache.create_folder()?;
    tempfile::tempfile_in(&cache.folder).with_context(|| format!("cannot write to {folder}; set XDG_CACHE_HOME"))?;
    let entries = cache.entries();
    let (used, limit) = (DecimalBytes(entries.iter().map(|entry| entry.bytes).sum()), DecimalBytes(cache.limit_bytes));
    Ok(format!("{folder}: {} modules, {used} of at most {limit}", entries.len()))
}

fn try_a_model(device: &Device) -> Result<String> {
    let _spinner = terminal::spinner("trying a small model");
    let session = Compiler::new()
        .device(device.clone())
        .compile_bytes(TRIAL_MODEL)?
        .load_with(&LoadOptions::new().device(device.clone()))?;
    let outputs = session.run(&npz::read(Cursor::new(TRIAL_INPUTS))?)?;
    let digits = outputs["digit"].values::<i64>()?;
    ensure!(digits.iter().copied().eq(0..10), "a model read the digits 0 to 9 as {digits:?}; please report this");
    Ok(format!("compiled a small network for {}, ran it on {device}, and got the right answer", session.target()))
}
