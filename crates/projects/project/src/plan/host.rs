//! The steps that compile and link the host program.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::{Action, Plan, Step};
use crate::error::Place;
use crate::kit::Kit;
use crate::model::{Configuration, Kind, Processor, Project};
use crate::scan::Scan;
use crate::sources::HostSources;
use crate::{path_options, paths};

/// The starts of the options that only `sds++` has, and how many values follow each.
const SDS_OPTIONS: [(&str, usize); 14] = [
    ("-sds-end", 0),
    ("-sds-hw", 2),
    ("-sds-", 1),
    ("-perf-", 1),
    ("-hls-", 1),
    ("-clkid", 1),
    ("-dmclkid", 1),
    ("-poll-mode", 1),
    ("-target-os", 1),
    ("-mno-bitstream", 0),
    ("-mno-boot-files", 0),
    ("-verbose", 0),
    ("-files", 1),
    ("-emulation", 1),
];

const ARM_OPTIONS: [&str; 11] = [
    "-mcpu",
    "-mfpu",
    "-mfloat",
    "-march=arm",
    "-mtune=cortex",
    "-marm",
    "-mthumb",
    "--sysroot",
    "-specs",
    "-Wl,-T",
    "-Wl,--start-group,-lxil",
];

/// The vendor's runtime and simulation models, by the starts of their names. The kit stands in for those that matter.
const VENDOR_LIBRARIES: [&str; 6] = ["xil", "xrt", "sds_lib", "hlsm", "Ip_", "lmx"];

/// The compilers and libraries that a host program is built with.
pub(crate) struct HostToolchain {
    /// Each a program, and any arguments that always go with it.
    pub c: Vec<OsString>,
    pub cpp: Vec<OsString>,
    /// Whether the program runs on this machine in place of the board.
    pub is_native: bool,
    pub system_include_folders: Vec<PathBuf>,
    /// What links the OpenCL runtime.
    pub runtime: Vec<OsString>,
}

impl HostToolchain {
    pub fn native(kit: &Kit) -> HostToolchain {
        let compiler = |variable: &str, usual: &str| {
            let named = env::var(variable).ok().and_then(|line| shlex::split(&line)).filter(|words| !words.is_empty());
            named.unwrap_or_else(|| vec![usual.to_owned()]).into_iter().map(OsString::from).collect()
        };
        HostToolchain {
            c: compiler("CC", "gcc"),
            cpp: compiler("CXX", "g++"),
            is_native: true,
            system_include_folders: kit.include_folders(),
            runtime: vec!["-L".into(), kit.library_folder().into(), "-lxilinxopencl".into()],
        }
    }
}

pub(crate) struct HostBuild<'a> {
    pub project: &'a Project,
    pub configuration: &'a Configuration,
    pub sources: &'a HostSources,
    pub toolchain: &'a HostToolchain,
}

impl HostBuild<'_> {
    pub fn add_to(&self, plan: &mut Plan) {
        let forwarding = plan.folder.join("objects/include");
        let forwarded = plan.forward_headers(&self.sources.headers, &forwarding);
        let options = self.compile_options((!forwarded.is_empty()).then_some(&forwarding));
        let mut objects = Vec::new();
        for (source, _) in &self.sources.files {
            let mut step = self.compile(source, &options, &plan.folder);
            step.inputs.extend(forwarded.iter().cloned());
            objects.push(step.output.clone());
            plan.steps.push(step);
        }
        let link = self.link(objects, &plan.folder);
        plan.program = Some(link.output.clone());
        plan.steps.push(link);
    }

    /// The vendor compiles an OpenCL host's `.c` files as C++, so their callers declare them without `extern "C"`.
    fn is_c(&self, source: &Path) -> bool {
        let has_c_name = |file: &Path| paths::has_extension(file, &["c"]);
        let expects_cpp = |(file, scan): &(PathBuf, Scan)| has_c_name(file) && scan.names.contains("__cplusplus");
        let is_called_as_c = self.sources.scans().any(|scan| scan.has_extern_c);
        let as_cpp = !is_called_as_c || self.sources.files.iter().any(expects_cpp);
        has_c_name(source) && !(as_cpp && self.project.kind.has_containers())
    }

    /// On a 32-bit board, C may call `sds_alloc` without its header. Here that would cut the pointer in half.
    fn relies_on_undeclared_sds_lib(&self) -> bool {
        let includes = |it: &Scan| it.names.contains("sds_lib") || it.includes.iter().any(|it| it == "sds_lib.h");
        let calls = self.sources.scans().any(|scan| scan.names.contains("sds_alloc"));
        self.project.kind == Kind::Sdsoc && calls && !self.sources.scans().any(includes)
    }

    fn compile_options(&self, forwarding: Option<&PathBuf>) -> Vec<OsString> {
        let HostBuild { project, configuration, sources, toolchain } = self;
        let name = configuration.name.to_ascii_lowercase();
        let is_optimized = ["release", "system", "hardware"].iter().any(|sign| name.contains(sign));
        let mut options: Vec<OsString> = vec![if is_optimized { "-O2" } else { "-O0" }.into(), "-g".into()];
        if toolchain.is_native && project.processor(configuration) != Processor::X86_64 {
            // So `char` is as it is on Arm.
            options.push("-funsigned-char".into());
        }
        // Older library headers brought `NULL` with them.
        options.extend(["-include".into(), "stddef.h".into()]);
        if self.relies_on_undeclared_sds_lib() {
            options.extend(["-include".into(), "sds_lib.h".into()]);
        }
        match project.kind {
            Kind::Sdsoc => options.push("-D__SDSCC__".into()),
            Kind::Sdaccel => options.push(format!("-DSDX_PLATFORM={}", project.platform).into()),
            Kind::Vitis => options.push(format!("-DVITIS_PLATFORM={}", project.platform).into()),
            Kind::Software => {}
        }
        options.extend(configuration.host.defines.iter().map(|define| format!("-D{define}").into()));
        let searched = (sources.include_folders.iter().map(|folder| ("-I", folder)))
            .chain(toolchain.system_include_folders.iter().map(|folder| ("-isystem", folder)))
            // Only for quoted names: a user's `time.h` must not hide the system's.
            .chain(sources.source_folders.iter().chain(forwarding).map(|folder| ("-iquote", folder)))
            .chain(sources.source_folders.iter().map(|folder| ("-idirafter", folder)));
        options.extend(searched.flat_map(|(option, folder)| [option.into(), folder.into()]));
        options.extend(self.own_options(&configuration.host.compile_options));
        options
    }

    fn compile(&self, source: &Path, options: &[OsString], folder: &Path) -> Step {
        let spelled = paths::spell(&self.project.folder, source);
        let object =
            folder.join("objects").join(spelled.replace("../", "__/").trim_start_matches('/').to_owned() + ".o");
        let dependency_file = object.with_extension("d");
        let is_c = self.is_c(source);
        // These sources were written for GCC 6, which took more than today's compilers do.
        let (compiler, dialect) = match is_c {
            true => (&self.toolchain.c, ["-xc", "-std=gnu11", "-fcommon"]),
            false => (&self.toolchain.cpp, ["-xc++", "-std=gnu++14", "-fpermissive"]),
        };
        let fits_language = |option: &&OsString| {
            let standard = option.to_str().and_then(|option| option.strip_prefix("-std="));
            standard.is_none_or(|standard| standard.contains("++") != is_c)
        };
        let mut line = compiler.clone();
        line.extend(dialect.map(OsString::from));
        line.extend(options.iter().filter(fits_language).cloned());
        line.extend(["-MD".into(), "-MF".into(), dependency_file.clone().into()]);
        line.extend(["-c".into(), source.into(), "-o".into(), object.clone().into()]);
        let action = Action::Command { line, dependency_file: Some(dependency_file) };
        let (title, inputs) = (format!("compile {spelled}"), vec![source.to_owned()]);
        Step { title, action, inputs, output: object, place: Place::default() }
    }

    fn link(&self, mut inputs: Vec<PathBuf>, folder: &Path) -> Step {
        let HostBuild { project, configuration, toolchain, .. } = self;
        let host = &configuration.host;
        let name = paths::as_file_name(&project.name) + if project.kind.has_containers() { ".exe" } else { ".elf" };
        let mut line = toolchain.cpp.clone();
        line.extend(inputs.iter().map(OsString::from));

        let library_folders: Vec<_> = host.library_folders.iter().map(|it| project.resolve(it)).collect();
        for folder in library_folders.iter().filter(|folder| folder.is_dir()) {
            line.extend(["-L".into(), folder.into()]);
            if toolchain.is_native {
                line.extend(["-Xlinker".into(), "-rpath".into(), "-Xlinker".into(), folder.into()]);
            }
        }
        let own_options = self.own_options(&host.link_options);
        inputs.extend(own_options.iter().map(PathBuf::from).filter(|file| file.is_absolute() && file.is_file()));
        line.extend(own_options);
        // The vendor's models are what needs these two.
        let has_models = host.libraries.iter().any(|library| library.starts_with("hlsm"));
        for library in &host.libraries {
            let has_archive = library_folders.iter().any(|folder| folder.join(format!("lib{library}.a")).is_file());
            let is_vendors = VENDOR_LIBRARIES.iter().any(|start| library.starts_with(start))
                || has_models && ["mpfr", "gmp"].contains(&library.as_str());
            if has_archive || !is_vendors {
                line.push(format!("-l{library}").into());
            }
        }
        inputs.extend(path_options::archives(&line));
        if project.kind.has_containers() {
            line.extend(toolchain.runtime.iter().cloned());
        }
        line.extend(["-pthread".into(), "-lrt".into(), "-ldl".into(), "-o".into(), folder.join(&name).into()]);
        let action = Action::Command { line, dependency_file: None };
        Step { title: format!("link {name}"), action, inputs, output: folder.join(name), place: Place::default() }
    }

    /// The project's options that this toolchain can take, with their paths made absolute.
    fn own_options(&self, options: &[String]) -> Vec<OsString> {
        let is_for_arm = |option: &str| self.toolchain.is_native && ARM_OPTIONS.iter().any(|it| option.starts_with(it));
        let is_makefiles = |option: &str| option == "-c" || option.starts_with("-M");
        let kept = without_sds_options(options).into_iter().filter(|it| !is_makefiles(it) && !is_for_arm(it));
        let is_input = |file: &Path| paths::has_extension(file, &["o", "a", "so"]) && file.is_file();
        path_options::made_absolute(self.project, kept, is_input)
    }
}

/// What is left of `sds++`'s arguments for an ordinary compiler.
pub(crate) fn without_sds_options(options: &[String]) -> Vec<&str> {
    let (mut rest, mut kept) = (options.iter(), Vec::new());
    while let Some(option) = rest.next() {
        match SDS_OPTIONS.iter().find(|(start, _)| option.starts_with(start)) {
            Some((_, values)) => rest.by_ref().take(*values).for_each(drop),
            None => kept.push(option.as_str()),
        }
    }
    kept
}
