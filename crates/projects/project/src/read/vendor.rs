//! One `.sdx`, `.prj` or `.sprj` file, with the Eclipse files beside it.

use std::fs;
use std::path::Path;

use super::origin::Origin;
use super::xml::{Element, Xml};
use super::{cproject, launch};
use crate::error::{Result, cannot};
use crate::flags::{self, MAX_COMPUTE_UNITS};
use crate::model::{
    Accelerator, Board, ComputeUnit, Configuration, Container, Kernel, Kind, Project, Target, board_name,
};

const ROOTS: [(&str, Role, Kind); 7] = [
    ("OpenCLProject", Role::Whole, Kind::Sdaccel),
    ("SDSProject", Role::Whole, Kind::Sdsoc),
    ("SdkProject", Role::Whole, Kind::Software),
    ("SystemProject", Role::System, Kind::Vitis),
    ("AcceleratedHostProject", Role::Host, Kind::Vitis),
    ("HwLinkProject", Role::Link, Kind::Vitis),
    ("HwKernelProject", Role::Kernels, Kind::Vitis),
];

/// The build options that have a field in the model.
const MAPPED_OPTIONS: [&str; 15] = [
    "target",
    "kernelDebug",
    "hardwareOptimizationLevel",
    "hardwareToolchain",
    "emulationToolchain",
    "gensdcard",
    "generateSdCard",
    "genbitstream",
    "dmclkid",
    "insertapm",
    "enableHwSwTrace",
    "traceApplication",
    "estimateSpeedup",
    "xoccOptions",
    "configSettings",
];

/// The part of a system that a file describes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Whole,
    System,
    Host,
    /// Its kernels have no source, and their `folder` is their project's name.
    Link,
    /// Its kernels are in one container, named for the project.
    Kernels,
}

pub struct VendorFile {
    pub role: Role,
    pub project: Project,
    /// The name of the system that it belongs to.
    pub system: Option<String>,
    /// For each configuration, the members.
    pub members: Vec<Vec<Member>>,
}

pub struct Member {
    pub name: String,
    pub configuration: Option<String>,
}

/// The model's paths are made relative to `root`, or else to the file's folder.
pub fn read(file: &Path, root: Option<&Path>) -> Result<VendorFile> {
    let mut warnings = Vec::new();
    let xml = Xml::read(file, &ROOTS.map(|(name, ..)| name), &mut warnings)?;
    let document = xml.parse()?;
    let top = xml.root(&document);
    let (_, role, kind) = ROOTS.into_iter().find(|(name, ..)| top.is(name)).unwrap_or(ROOTS[0]);

    let folder = fs::canonicalize(super::folder_of(file)).map_err(cannot("read", file))?;
    let root = root.unwrap_or(&folder).to_owned();
    let origin = Origin { root, folder, name: top.required("name")?, location: top.owned("location") };
    let mut configurations = Vec::new();
    let mut members = Vec::new();
    for element in top.children("configuration") {
        configurations.push(configuration(element, &origin)?);
        members.push(members_of(element)?);
    }
    if role != Role::System {
        cproject::apply(&origin, &mut configurations, &mut warnings)?;
    }
    if matches!(role, Role::Whole | Role::Host) {
        let arguments = launch::arguments(&origin, &origin.name, &mut warnings);
        configurations.iter_mut().for_each(|it| it.host.arguments = arguments.clone());
    }

    let platform = top.get("platform").or(top.get("platformUID")).unwrap_or_default();
    let project = Project {
        name: origin.name,
        kind,
        platform: board_name(platform).to_owned(),
        location: origin.location,
        board: board(top),
        configurations,
        file: file.to_owned(),
        folder: origin.folder,
        warnings,
    };
    Ok(VendorFile { role, project, system: top.owned("systemProject"), members })
}

fn board(top: Element) -> Board {
    Board {
        file: top.owned("platform").filter(|platform| board_name(platform) != platform),
        uid: top.owned("platformUID"),
        system_configuration: top.owned("sysConfig"),
        os: top.owned("os"),
        cpu: top.owned("cpu"),
        cpu_instance: top.owned("cpuInstance"),
        sysroot: top.owned("sysroot"),
        linux_image: top.owned("linuxImage"),
        root_file_system: top.owned("rootFSLocation"),
    }
}

fn members_of(configuration: Element) -> Result<Vec<Member>> {
    let applications = configuration.children("configBuildOptions").flat_map(|it| it.children("applications"));
    applications
        .map(|it| Ok(Member { name: it.required("name")?, configuration: it.owned("appBuildConfig") }))
        .collect()
}

fn configuration(element: Element, origin: &Origin) -> Result<Configuration> {
    let mut found = Configuration { name: element.required("name")?, place: element.place(), ..Default::default() };
    found.host.folder = origin.member_folder();
    // Where no toolchain is named, the configuration's id holds the processor.
    let id = element.get("id").filter(|id| ["aarch", "arm"].iter().any(|processor| id.contains(processor)));
    found.toolchain = id.map(|id| id.trim_end_matches(|c: char| c.is_ascii_digit()).trim_end_matches('.').to_owned());
    // `lastBuildOptions` only records the previous build.
    let Some(options) = element.children("configBuildOptions").next() else { return Ok(found) };

    for group in [options].into_iter().chain(options.children("sdsBuildOptions")).chain(options.children("options")) {
        read_build_options(group, &mut found)?;
    }
    found.kernel_options = tool_options(options, origin)?;
    found.link_options = found.kernel_options.clone();
    for it in options.children("binaryContainers") {
        let (name, options) = (it.required("name")?, tool_options(it, origin)?);
        found.containers.push(Container { name, options, kernels: kernels(it, origin)?, place: it.place() });
    }
    let loose = kernels(options, origin)?;
    if !loose.is_empty() {
        let name = origin.name.clone();
        found.containers.push(Container { name, options: Vec::new(), kernels: loose, place: options.place() });
    }
    for it in options.descendants("accelerator") {
        let (name, clock) = (it.required("name")?, it.number("clkid")?);
        let source = it.owned("filepath").or(it.owned("location")).unwrap_or_default();
        found.accelerators.push(Accelerator { name, source, clock, place: it.place() });
    }
    Ok(found)
}

fn read_build_options(group: Element, found: &mut Configuration) -> Result<()> {
    if let Some(target) = group.get("target") {
        found.target = flags::target(target).map_err(|cause| group.place().error(cause))?;
    }
    if let Some(level) = group.get("hardwareOptimizationLevel") {
        found.optimization = Some(level.trim_start_matches(['O', 'o', '_']).to_ascii_lowercase());
    }
    let (emulation, hardware) = (group.owned("emulationToolchain"), group.owned("hardwareToolchain"));
    let toolchain = if found.target == Target::Hardware { hardware.or(emulation) } else { emulation.or(hardware) };
    found.toolchain = toolchain.or(found.toolchain.take());
    found.sd_card = group.switch("gensdcard")?.or(group.switch("generateSdCard")?).or(found.sd_card);
    found.bitstream = group.switch("genbitstream")?.or(found.bitstream);
    found.data_motion_clock = group.number("dmclkid")?.or(found.data_motion_clock);
    for (name, field) in [
        ("kernelDebug", &mut found.kernel_debug),
        ("insertapm", &mut found.performance_monitor),
        ("enableHwSwTrace", &mut found.trace_hardware),
        ("traceApplication", &mut found.trace_application),
        ("estimateSpeedup", &mut found.estimate_speedup),
    ] {
        *field = group.switch(name)?.unwrap_or(*field);
    }
    let is_mapped = |name: &str| MAPPED_OPTIONS.iter().any(|mapped| mapped.eq_ignore_ascii_case(name));
    let other = group.attributes().filter(|(name, _)| !is_mapped(name));
    found.other.extend(other.map(|(name, value)| (name.to_owned(), value.to_owned())));
    Ok(())
}

fn kernels(parent: Element, origin: &Origin) -> Result<Vec<Kernel>> {
    let kernel = |it: Element| {
        let name = it.required("name")?;
        Ok(Kernel {
            source: it.owned("sourceFile").unwrap_or_default(),
            folder: it.owned("projectName").or(origin.member_folder()),
            max_memory_ports: it.switch("maxMemoryPorts")?.unwrap_or(false),
            options: tool_options(it, origin)?,
            compute_units: compute_units(it, &name)?,
            place: it.place(),
            name,
        })
    };
    parent.children("kernels").map(kernel).collect()
}

fn compute_units(kernel: Element, name: &str) -> Result<Vec<ComputeUnit>> {
    let chosen = |value: Option<String>| value.filter(|value| !value.eq_ignore_ascii_case("auto"));
    let mut units = Vec::new();
    for it in kernel.children("computeUnits") {
        let memory = it.children("args").filter_map(|arg| Some((arg.owned("name")?, chosen(arg.owned("memory"))?)));
        units.push(ComputeUnit { name: it.required("name")?, slr: chosen(it.owned("slr")), memory: memory.collect() });
    }
    let count = kernel.number("numComputeUnits")?.unwrap_or(0) as usize;
    if count > MAX_COMPUTE_UNITS {
        return Err(kernel.place().error(format!("a kernel may have at most {MAX_COMPUTE_UNITS} compute units")));
    }
    let unnamed = (units.len() + 1..=count).map(|number| format!("{name}_{number}"));
    units.extend(unnamed.map(|name| ComputeUnit { name, ..Default::default() }));
    Ok(units)
}

/// `xoccOptions`, and Vitis's `configSettings`, which are the lines of a config file.
fn tool_options(element: Element, origin: &Origin) -> Result<Vec<String>> {
    let mut options = origin.options(element.get("xoccOptions").unwrap_or_default(), &element.place())?;
    let settings = element.get("configSettings").into_iter();
    let lines: Vec<_> = settings.chain(element.children("configSettings").map(Element::content)).collect();
    options.extend(flags::config_arguments(&lines.join("\n")).into_iter().map(|(_, argument)| argument));
    Ok(options)
}
