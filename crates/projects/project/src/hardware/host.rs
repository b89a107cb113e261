//! The host program for the board's own processor and runtime.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use super::{Context, tools, words};
use crate::error::{Error, Result};
use crate::kit::Kit;
use crate::model::Processor;
use crate::plan::{HostBuild, HostToolchain, Plan};

const SYSTEM_HEADERS: &str = "/usr/include";

pub fn add_program(context: &Context, kit: &Kit, plan: &mut Plan, missing: &mut Vec<String>) -> Result<()> {
    let Context { project, configuration, sources, processor, .. } = context;
    let (prefix, bare_prefix, package) = match processor {
        Processor::Aarch64 => ("aarch64-linux-gnu-", "aarch64-none-elf-", "g++-aarch64-linux-gnu"),
        Processor::Arm32 => ("arm-linux-gnueabihf-", "arm-none-eabi-", "g++-arm-linux-gnueabihf"),
        Processor::X86_64 => ("", "", "g++"),
    };
    if context.is_bare_metal() {
        return Err(configuration.place.error(format!(
            "the program is for a board with no Linux, so it needs {bare_prefix}gcc and a board support package\n\
             build it with the vendor's IDE; Kernway drives sds++ for an SDSoC project, if that is installed"
        )));
    }
    let (c, cpp) = (format!("{prefix}gcc"), format!("{prefix}g++"));
    if tools::find_program(&cpp).is_none() {
        missing.push(format!("{cpp} is missing: on Debian, `apt install {package}`"));
    }
    let sysroot = sysroot(context, plan)?;
    let compiler = |name: String| {
        let sysroot = sysroot.iter().map(|folder| format!("--sysroot={}", folder.display()).into());
        [name.into()].into_iter().chain(sysroot).collect()
    };
    let (c, cpp) = (compiler(c), compiler(cpp));
    let mut toolchain =
        HostToolchain { c, cpp, is_native: false, system_include_folders: kit.include_folders(), runtime: Vec::new() };

    let mut stub = None;
    if project.kind.has_containers() {
        let installed = || tools::installed_runtime().filter(|_| *processor == Processor::X86_64);
        let in_sysroot = sysroot.map(|root| root.join("usr")).filter(|it| it.join("lib/libxilinxopencl.so").exists());
        match in_sysroot.or_else(installed) {
            Some(root) => use_runtime(&root, &mut toolchain),
            None => stub = Some(use_stub(&mut toolchain, plan)?),
        }
    }
    HostBuild { project, configuration, sources, toolchain: &toolchain }.add_to(plan);
    if let Some(link) = plan.steps.last_mut() {
        link.inputs.extend(stub);
    }
    Ok(())
}

fn sysroot(context: &Context, plan: &mut Plan) -> Result<Option<PathBuf>> {
    if let Some(folder) = context.options.sysroot.as_ref().filter(|folder| !folder.is_dir()) {
        return Err(Error::new(format!("the sysroot {} is not a folder", folder.display())));
    }
    let sysroot = context.options.sysroot.clone().or_else(|| context.existing(&context.project.board.sysroot));
    if sysroot.is_none() && context.processor != Processor::X86_64 {
        let risk = "the program is built against the cross compiler's C library, and will not start with an older one";
        plan.warnings.push(format!("there is no sysroot: {risk}; name the board's with --sysroot"));
    }
    Ok(sysroot)
}

/// `root` has the vendor's `include` and `lib`, which come before the kit's.
fn use_runtime(root: &Path, toolchain: &mut HostToolchain) {
    // A sysroot's own `include` must stay behind the compiler's C++ headers, and is searched anyway.
    let own = [root.join("include/xrt"), root.join("include")];
    let is_system = |folder: &PathBuf| folder.join("stdlib.h").exists();
    let hls_folders = toolchain.system_include_folders.split_off(1);
    let own = own.into_iter().filter(|folder| folder.is_dir() && !is_system(folder));
    let has_headers = root.join("include/CL/cl.h").exists() || root.join("include/CL/cl_ext_xilinx.h").exists();
    let kit = toolchain.system_include_folders.pop().filter(|_| !has_headers);
    toolchain.system_include_folders = own.chain(kit).chain(hls_folders).collect();

    let libraries = root.join("lib");
    toolchain.runtime = vec!["-L".into(), libraries.clone().into(), "-lxilinxopencl".into()];
    toolchain.runtime.extend(libraries.join("libxrt_coreutil.so").exists().then(|| "-lxrt_coreutil".into()));
    toolchain.runtime.extend(words(["-Xlinker", "-rpath-link", "-Xlinker"]).into_iter().chain([libraries.into()]));
}

/// Gives the stub's object. It forwards every function that this machine's `cl.h` declares.
fn use_stub(toolchain: &mut HostToolchain, plan: &mut Plan) -> Result<PathBuf> {
    let header = fs::read_to_string(Path::new(SYSTEM_HEADERS).join("CL/cl.h"))
        .map_err(|cause| Error::new(format!("cannot read CL/cl.h: {cause}\n`apt install opencl-headers` brings it")))?;
    let declared = header.split("CL_API_CALL").skip(1).filter_map(|rest| rest.split('(').next());
    let forwards: Vec<_> = declared.map(|name| format!("FORWARD({})", name.trim())).collect();
    let content = format!("{}{}\n", include_str!("runtime_stub.c"), forwards.join(" "));
    let source = plan.add_file("objects/runtime_stub.c", content);

    // A sibling call would write to the stack of a caller that passed fewer words.
    let options = words(["-O1", "-fno-optimize-sibling-calls", "-fPIC", "-c", "objects/runtime_stub.c", "-o"]);
    let object = "objects/runtime_stub.o";
    let line: Vec<OsString> = [toolchain.c.clone(), options, words([object])].concat();
    let object = plan.add_command("compile the stub of libxilinxopencl".into(), line, vec![source], object);
    toolchain.runtime = vec![object.clone().into()];
    // OpenCL's headers suit every processor.
    for compiler in [&mut toolchain.c, &mut toolchain.cpp] {
        compiler.extend(words(["-idirafter", SYSTEM_HEADERS]));
    }
    Ok(object)
}
