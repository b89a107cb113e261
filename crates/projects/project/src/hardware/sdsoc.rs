//! The `sds++` commands that the vendor's IDE would put in a makefile. Its link makes the bitstream and a card too.

use std::ffi::OsString;
use std::path::Path;

use super::options::{files_read, with_absolute_paths};
use super::tools::VendorTool;
use super::{Context, words};
use crate::model::Target;
use crate::plan::Plan;
use crate::{path_options, paths};

pub fn add_program(context: &Context, tool: &VendorTool, plan: &mut Plan) {
    let Context { project, configuration, sources, .. } = context;
    let (options, ending) = (compile_options(context), common_ending(context));
    let mut objects = Vec::new();
    for (source, _) in &sources.files {
        let spelled = paths::spell(&project.folder, source);
        let stem = Path::new(&spelled.replace("../", "__/").trim_start_matches('/')).with_extension("o");
        let mut object = stem.to_string_lossy().into_owned();
        if objects.contains(&object) {
            object = format!("{object}.{}.o", objects.len());
        }
        let mut own = [options.clone(), words(["-o", &object])].concat();
        own.push(source.into());
        let inputs = files_read(&own);
        let compiler = tool.companion(if paths::has_extension(source, &["c"]) { "sdscc" } else { "sds++" });
        let line = [vec![compiler], own, accelerators(context), ending.clone()].concat();
        plan.add_command(format!("compile {spelled} with {}", tool.name), line, inputs, &object);
        objects.push(object);
    }

    let (host, program) = (&configuration.host, paths::as_file_name(&project.name) + ".elf");
    let mut line = vec![tool.command(), "--remote_ip_cache".into(), plan.folder.join("ip_cache").into()];
    line.extend(host.library_folders.iter().flat_map(|folder| ["-L".into(), project.resolve(folder).into()]));
    let own = with_absolute_paths(project, &host.link_options);
    let mut inputs = files_read(&own);
    inputs.extend(objects.iter().map(|object| plan.folder.join(object)));
    line.extend(own.into_iter().chain(words(["-o", &program])).chain(objects.iter().map(Into::into)));
    line.extend(host.libraries.iter().map(|library| format!("-l{library}").into()));
    inputs.extend(path_options::archives(&line));
    line.extend(configuration.data_motion_clock.iter().flat_map(|clock| words(["-dmclkid", &clock.to_string()])));
    let is_emulated = context.options.target == Target::HardwareEmulation;
    let switches = [
        (configuration.bitstream == Some(false) && !context.options.package || is_emulated, "-mno-bitstream"),
        (!context.wants_card, "-mno-boot-files"),
        (configuration.performance_monitor, "-apm"),
    ];
    line.extend(switches.into_iter().filter(|(on, _)| *on).map(|(_, switch)| switch.into()));
    if is_emulated {
        line.extend(words(["-emulation", "debug"]));
    }
    line.extend(ending);
    plan.program = Some(plan.add_command(format!("link {program} with {}", tool.name), line, inputs, &program));
}

fn compile_options(Context { project, configuration, sources, .. }: &Context) -> Vec<OsString> {
    let host = &configuration.host;
    let is_release = configuration.name.to_ascii_lowercase().contains("release");
    let mut line = if is_release { words(["-Wall", "-O3"]) } else { words(["-Wall", "-O0", "-g"]) };
    line.extend(host.defines.iter().map(|define| format!("-D{define}").into()));
    let mut folders = sources.include_folders.clone();
    folders.extend(sources.source_folders.iter().filter(|it| !sources.include_folders.contains(it)).cloned());
    line.extend(folders.into_iter().flat_map(|folder| ["-I".into(), folder.into()]));
    line.extend(words(["-c", "-fmessage-length=0"]));
    // The IDE keeps parts of its make rules among the options.
    let is_new =
        |option: &&String| !option.starts_with("-M") && !["-c", "-fmessage-length=0"].contains(&option.as_str());
    let own: Vec<_> = host.compile_options.iter().filter(is_new).cloned().collect();
    let has_level = own.iter().any(|option| option.starts_with("-O"));
    line.retain(|option| !has_level || !option.as_encoded_bytes().starts_with(b"-O"));
    line.extend(with_absolute_paths(project, &own));
    line
}

/// Every source is told of every accelerator, since it may call one.
fn accelerators(Context { project, configuration, .. }: &Context) -> Vec<OsString> {
    let mut line = Vec::new();
    for accelerator in &configuration.accelerators {
        let source = project.resolve_in(configuration.host.folder.as_deref(), &accelerator.source);
        line.extend(words(["-sds-hw", &accelerator.name, paths::file_name(&source)]));
        line.extend(accelerator.clock.iter().flat_map(|clock| words(["-clkid", &clock.to_string()])));
        line.push("-sds-end".into());
    }
    line
}

/// What compiles and the link both end with.
fn common_ending(Context { project, configuration, options, platform, .. }: &Context) -> Vec<OsString> {
    let mut line = Vec::new();
    line.extend(configuration.trace_hardware.then(|| "-trace".into()));
    // An estimate takes the place of a bitstream, which a card needs.
    if configuration.estimate_speedup && !options.package {
        let functions: Vec<_> = configuration.accelerators.iter().map(|it| it.name.as_str()).collect();
        line.extend(words(["-perf-root", "main", "-perf-est", "swdata.xml", "-perf-funcs", &functions.join(",")]));
    }
    let system = platform.system.name.as_ref().or(project.board.system_configuration.as_ref());
    line.extend(system.iter().flat_map(|name| words(["-sds-sys-config", name])));
    line.extend(project.board.cpu.iter().flat_map(|name| words(["-sds-proc", name])));
    line.extend(["-sds-pf".into(), platform.folder_argument()]);
    line
}
