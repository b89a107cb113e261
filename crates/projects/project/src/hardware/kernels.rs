//! The `xocc` and `v++` commands that the vendor's IDE would put in a makefile.

use std::ffi::OsString;
use std::path::PathBuf;

use super::options::{files_read, read_flags, with_absolute_paths};
use super::tools::VendorTool;
use super::{Context, words};
use crate::error::Result;
use crate::flags::Flags;
use crate::model::{Container, Kernel, Processor, Target};
use crate::paths;
use crate::plan::Plan;

pub fn add_containers(context: &Context, tool: &VendorTool, plan: &mut Plan) -> Result<()> {
    let unbuilt = context.configuration.containers.iter().filter(|it| context.given_container(&it.name).is_none());
    for container in unbuilt {
        let build = ContainerBuild { context, tool, container, name: paths::as_file_name(&container.name) };
        let objects = container.kernels.iter().map(|kernel| build.compile(kernel, plan)).collect::<Result<_>>()?;
        let linked = build.link(objects, plan)?;
        plan.containers.push(linked);
    }
    if context.options.target == Target::HardwareEmulation {
        let mut line = vec![tool.companion("emconfigutil")];
        line.extend(words(["--od", ".", "--nd", "1", "--platform"]).into_iter().chain([context.platform.argument()]));
        plan.add_command("write emconfig.json".into(), line, Vec::new(), "emconfig.json");
    }
    Ok(())
}

struct ContainerBuild<'a> {
    context: &'a Context<'a>,
    tool: &'a VendorTool,
    container: &'a Container,
    /// The container's name, as a file's.
    name: String,
}

impl ContainerBuild<'_> {
    /// Gives the object, relative to the plan's folder unless it is the user's own.
    fn compile(&self, kernel: &Kernel, plan: &mut Plan) -> Result<PathBuf> {
        let Context { project, configuration, .. } = self.context;
        let source = project.kernel_source(kernel)?;
        if paths::has_extension(&source, &["xo"]) {
            return Ok(source);
        }
        let stem = format!("{}/{}", self.name, paths::as_file_name(&kernel.name));
        let object = format!("{stem}.xo");
        let mut line = self.start();
        line.extend(words(["-c", "-k", &kernel.name]));
        line.extend(configuration.kernel_debug.then(|| "-g".into()));
        if kernel.max_memory_ports {
            let option = if self.tool.is_vitis() { "--hls.max_memory_ports" } else { "--max_memory_ports" };
            line.extend(words([option, &kernel.name]));
        }
        line.extend(words(["--messageDb", &format!("{stem}.mdb")]));
        line.extend(self.work_options(&kernel.name, &format!("compile_{}_{}", self.name, kernel.name)));

        let mut own = vec!["-I".into(), source.parent().unwrap_or(&source).into()];
        let options = [&configuration.kernel_options[..], &kernel.options].concat();
        own.extend(with_absolute_paths(project, &options));
        // A config file's relative folders would mean nothing in the build folder.
        let flags = read_flags(project, &options);
        for folder in flags.compile_job(Some(&kernel.name)).include_folders {
            if !own.iter().any(|word| *word == folder) {
                own.extend(["-I".into(), folder.into()]);
            }
        }
        own.extend(["-o".into(), object.clone().into(), source.into()]);
        let inputs = [files_read(&own), flags.config_files].concat();
        line.extend(own);
        plan.add_command(format!("compile kernel {} with {}", kernel.name, self.tool.name), line, inputs, &object);
        Ok(object.into())
    }

    fn link(&self, objects: Vec<PathBuf>, plan: &mut Plan) -> Result<PathBuf> {
        let Context { project, configuration, platform, processor, .. } = self.context;
        let (name, is_vitis) = (&self.name, self.tool.is_vitis());
        let options = [&configuration.link_options[..], &self.container.options].concat();
        let own = with_absolute_paths(project, &options);
        let mut inputs = [files_read(&own), read_flags(project, &options).config_files].concat();
        inputs.extend(objects.iter().map(|object| plan.folder.join(object)));

        let mut line = self.start();
        line.push("-l".into());
        let connectivity = self.connectivity(&options)?;
        if is_vitis {
            let lines: String = connectivity.iter().map(|(key, value)| format!("{key}={value}\n")).collect();
            let file = format!("{name}-link.cfg");
            inputs.push(plan.add_file(&file, format!("[connectivity]\n{lines}")));
            line.extend(words(["--config", &file]));
        } else {
            line.extend(connectivity.iter().flat_map(|(key, value)| words([&format!("--{key}"), value])));
        }
        line.extend(configuration.kernel_debug.then(|| "-g".into()));
        line.extend(words(["--messageDb", &format!("{name}.mdb")]));
        line.extend(self.work_options("link", &format!("link_{name}")));
        if !self.is_from_2017() {
            line.extend(["--remote_ip_cache".into(), plan.folder.join("ip_cache").into()]);
        }
        line.extend(self.instruments());
        let system = platform.system.name.as_ref().or(project.board.system_configuration.as_ref());
        if let Some(system) = system.filter(|_| !is_vitis && *processor != Processor::X86_64) {
            line.extend(words(["--sys_config", system]));
        }
        let output = format!("{name}.xclbin");
        line.extend(own.into_iter().chain(words(["-o", &output])).chain(objects.into_iter().map(Into::into)));
        Ok(plan.add_command(format!("link {output} with {}", self.tool.name), line, inputs, &output))
    }

    fn start(&self) -> Vec<OsString> {
        let Context { configuration, options, platform, .. } = self.context;
        let mut line = vec![self.tool.command(), "-t".into(), options.target.name().into()];
        line.extend(["--platform".into(), platform.argument(), "--save-temps".into()]);
        line.extend(configuration.optimization.iter().flat_map(|level| words(["--optimize", level])));
        if let Some(clock) = configuration.data_motion_clock.filter(|_| !self.tool.is_vitis()) {
            line.extend(words(["--clkid", &clock.to_string()]));
        }
        line
    }

    /// Only the tools of 2017 name platforms with colons. They lack the options that choose folders.
    fn is_from_2017(&self) -> bool {
        self.context.platform.argument().as_encoded_bytes().iter().filter(|&&byte| byte == b':').count() == 3
    }

    /// Keeps the tool's intermediate files apart from those of other steps.
    fn work_options(&self, solution: &str, solution_of_2017: &str) -> Vec<OsString> {
        if self.is_from_2017() {
            return words(["--xp", &format!("misc:solution_name=_xocc_{solution_of_2017}")]);
        }
        let (mut line, folder) = match self.tool.is_vitis() {
            true => (words(["--advanced.misc", &format!("solution_name={solution}")]), format!("{}.build", self.name)),
            false => (words(["--xp", &format!("misc:solution_name={solution}")]), self.name.clone()),
        };
        let (reports, logs) = (format!("{folder}/reports"), format!("{folder}/logs"));
        line.extend(words(["--temp_dir", &folder, "--report_dir", &reports, "--log_dir", &logs]));
        line
    }

    /// A kernel with an `--nk` among the `options` gets none from the file's units.
    fn connectivity(&self, options: &[String]) -> Result<Vec<(&'static str, String)>> {
        let mut flags = Flags::default();
        let parsed = flags.parse(options, &|path| self.context.project.resolve(path));
        parsed.map_err(|error| self.container.place.error(error))?;
        let mut entries = Vec::new();
        for Kernel { name, compute_units: units, .. } in &self.container.kernels {
            if flags.link.compute_units.iter().any(|units| units.kernel == *name) {
                continue;
            }
            let names: Vec<_> = units.iter().map(|unit| unit.name.as_str()).collect();
            let names = if units.is_empty() { String::new() } else { format!(":{}", names.join(".")) };
            entries.push(("nk", format!("{name}:{}{names}", units.len().max(1))));
            for unit in units {
                entries.extend(unit.memory.iter().map(|(port, bank)| ("sp", format!("{}.{port}:{bank}", unit.name))));
                entries.extend(unit.slr.iter().map(|region| ("slr", format!("{}:{region}", unit.name))));
            }
        }
        Ok(entries)
    }

    /// What the link adds around the kernels: monitors on their ports, and for `v++` the clock.
    fn instruments(&self) -> Vec<OsString> {
        let configuration = self.context.configuration;
        let mut line = Vec::new();
        if configuration.trace_hardware || configuration.performance_monitor {
            let ports = if configuration.trace_hardware { "all:all:all" } else { "all:all:all:counters" };
            line.extend(match self.tool.is_vitis() {
                true => words(["--profile.data", ports]),
                false => words(["--profile_kernel", &format!("data:{ports}")]),
            });
        }
        if let Some(clock) = configuration.data_motion_clock.filter(|_| self.tool.is_vitis()) {
            line.extend(words(["--clock.defaultId", &clock.to_string()]));
        }
        line
    }
}
