//! `--target hw` and `hw_emu`, with scripts in place of the vendor's tools.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::process::Command;

use kernway_container::{Container, Target};

use crate::node::KERNWAY;
use crate::skip::skip;
use crate::workshop::{Run, assert_mentions};
use crate::workspace::Workspace;

/// Records its arguments, and makes the file after `-o`.
const MOCK_TOOL: &str = r#"#!/bin/sh
top=$(dirname "$0")/../..
echo "$(basename "$0") $*" >> "$top/calls"
while [ $# -gt 0 ]; do
    [ "$1" = -o ] && cp "$top/bitstream.xclbin" "$2"
    shift
done
exit 0
"#;

/// `None`, and a skip, unless all of these programs and the OpenCL headers are installed.
pub fn workspace_with(programs: &[&str]) -> Option<Workspace> {
    let files = programs.iter().map(|program| format!("/usr/bin/{program}")).chain(["/usr/include/CL/cl.h".into()]);
    let missing: Vec<_> = files.filter(|file| !Path::new(file).exists()).collect();
    if !missing.is_empty() {
        skip(&format!("this needs {}", missing.join(" and ")));
        return None;
    }
    let workspace = Workspace::new();
    workspace
        .write("bitstream.xclbin", Container { target: Target::Hardware, ..Container::default() }.write().unwrap());
    Some(workspace)
}

impl Workspace {
    pub fn install(&self, tool: &str, script: &str) {
        let file = format!("vendor/bin/{tool}");
        self.write(&file, script);
        fs::set_permissions(self.path(&file), Permissions::from_mode(0o755)).unwrap();
    }

    pub fn mock(&self, tools: &[&str]) {
        tools.iter().for_each(|tool| self.install(tool, MOCK_TOOL));
    }

    /// `kernway project`, which sees no vendor's tool or platform but the test's.
    pub fn project(&self, arguments: &str) -> Command {
        let mut command = self.kernway(&format!("project {arguments}"));
        for variable in ["XILINX_VITIS", "XILINX_SDX", "XILINX_SDACCEL", "XILINX_XRT"] {
            command.env_remove(variable);
        }
        let path = format!("{}:/usr/bin:/bin", self.path("vendor/bin").display());
        command.env("PATH", path).env("PLATFORM_REPO_PATHS", self.path("platforms"));
        command
    }

    /// What the tools were called with since the last time, with paths relative to the workspace.
    fn calls(&self) -> Vec<String> {
        let calls = fs::read_to_string(self.path("calls")).unwrap_or_default();
        self.write("calls", "");
        let top = format!("{}/", self.path("").canonicalize().unwrap().display());
        calls.lines().map(|line| line.replace(&top, "")).collect()
    }
}

#[test]
fn without_the_vendors_tools_the_commands_are_printed_with_what_is_missing() {
    let Some(workspace) = workspace_with(&[]) else { return };
    let printed = workspace.project("build scale --target hw").exits_with(1);
    assert_mentions(&printed.out, &["xocc -t hw --platform zcu102 ", "-c -k scale", "aarch64-linux-gnu-g++"]);
    assert_mentions(&printed.err, &["xocc is missing", "zcu102.xpfm is missing", "--platform"]);
    assert!(!workspace.path("scale/kernway-build").exists());
    assert_eq!(workspace.project("build scale --target hw --dry-run").succeeds().out, printed.out);
    assert_eq!(workspace.project("run scale --target hw").exits_with(1).out, printed.out);
}

#[test]
fn xocc_gets_the_mapped_flags_and_runs_again_only_for_a_change() {
    let Some(workspace) = workspace_with(&["aarch64-linux-gnu-g++"]) else { return };
    workspace.mock(&["xocc"]);
    workspace.edit("scale/project.sdx", r#"target="hw""#, r#"target="hw" kernelDebug="true""#);
    workspace.edit("scale/project.sdx", r#"xoccOptions="-DOFFSET=7""#, r#"maxMemoryPorts="true" xoccOptions="-DA;b""#);
    workspace.edit("scale/project.sdx", r#"insertapm="false""#, r#"insertapm="true""#);
    workspace.edit("scale/project.sdx", r#"name="left" slr="""#, r#"name="left" slr="SLR1""#);
    workspace.write("scale/src/scale.cl", "#include <outer.h>\n");
    workspace.write("scale/src/outer.h", "#include \"inner.h\"\n");
    workspace.write("scale/src/inner.h", "");
    workspace.project("build scale --target hw").succeeds();
    let calls = workspace.calls();
    let start = "xocc -t hw --platform zcu102 --save-temps --optimize quick --clkid 1";
    assert_mentions(
        &calls[0],
        &[
            &format!("{start} -c -k scale -g --max_memory_ports scale "),
            "-I scale/src ",
            "-DA;b -o binary_container_1/scale.xo scale/src/scale.cl",
        ],
    );
    assert_mentions(
        &calls[1],
        &[
            &format!("{start} -l --nk scale:2:left.right --slr left:SLR1 -g "),
            "--profile_kernel data:all:all:all:counters --sys_config ocl ",
            "-o binary_container_1.xclbin binary_container_1/scale.xo",
        ],
    );
    // The file says gensdcard.
    let on_card = workspace.path("scale/kernway-build/Debug.hw/package/sd_card/binary_container_1.xclbin");
    assert_eq!(fs::read(on_card).unwrap(), fs::read(workspace.path("bitstream.xclbin")).unwrap());

    workspace.project("build scale --target hw").succeeds();
    assert_eq!(workspace.calls(), [""; 0]);
    // A card made without the tool does not cost the bitstream.
    workspace.write("scale/src/scale.cl", "kernel void scale(global int *out) {}");
    workspace.project("package scale").env("PATH", "/usr/bin:/bin").succeeds();
    workspace.write("scale/src/scale.cl", "#include <outer.h>\n");
    workspace.project("build scale --target hw").succeeds();
    assert_eq!(workspace.calls(), [""; 0]);
    workspace.write("scale/src/inner.h", "// changed\n");
    workspace.project("build scale --target hw").succeeds();
    assert_eq!(workspace.calls()[0], calls[0]);
}

#[test]
fn a_header_reached_through_a_config_file_is_tracked() {
    let Some(workspace) = workspace_with(&["aarch64-linux-gnu-g++"]) else { return };
    workspace.mock(&["xocc"]);
    workspace.edit("scale/project.sdx", "-DOFFSET=7", "--config outer.cfg");
    workspace.write("scale/outer.cfg", "config=inner.cfg\n");
    workspace.write("scale/src/scale.cl", "#include <far.h>\n");
    for (header, config) in [("", ""), ("// changed", ""), ("// changed", "define=MORE")] {
        workspace.write("scale/far/far.h", header);
        workspace.write("scale/inner.cfg", format!("include=far\n{config}"));
        workspace.project("build scale --target hw").succeeds();
        assert_mentions(&workspace.calls().concat(), &["-c -k scale", "-I scale/far "]);
    }
}

#[test]
fn vitis_links_with_a_config_file_and_hw_emu_runs_on_the_vendors_runtime() {
    let Some(workspace) = workspace_with(&["g++"]) else { return };
    workspace.mock(&["v++"]);
    workspace.install("emconfigutil", "#!/bin/sh\necho \"$*\" > emconfig.json\n");
    let host = "#include <stdio.h>\n#include <stdlib.h>\nint main() { puts(getenv(\"XCL_EMULATION_MODE\")); }";
    workspace.write("vitis/app/src/host.cpp", host);
    assert_eq!(workspace.project("run vitis/app_system --target hw_emu").succeeds().out, "hw_emu\n");
    let calls = workspace.calls();
    assert_mentions(&calls[0], &["v++ -t hw_emu --platform board_202110_1 --save-temps -c -k negate -g ", "FROM=10"]);
    assert_mentions(&calls[1], &["-l --config negation-link.cfg ", "-o negation.xclbin negation/negate.xo"]);
    let built = |name: &str| workspace.read(&format!("vitis/app_system/kernway-build/Emulation-SW.hw_emu/{name}"));
    assert_eq!(built("negation-link.cfg"), "[connectivity]\nnk=negate:2:first.second\nsp=second.in:DDR[1]\n");
    assert_eq!(built("emconfig.json"), "--od . --nd 1 --platform board_202110_1\n");

    let for_zynq = workspace.project("build vitis/app_system --target hw --platform zcu104_base -n").succeeds().out;
    assert_mentions(&for_zynq, &["aarch64-linux-gnu-g++", "--package -t hw --platform zcu104_base"]);
}

#[test]
fn sds_gets_the_accelerators_clocks_monitors_and_boot_choice() {
    let Some(workspace) = workspace_with(&[]) else { return };
    workspace.mock(&["sds++", "sdscc"]);
    let settings = r#"dmclkid="2" gensdcard="false" insertapm="true" enableHwSwTrace="true""#;
    workspace.edit("native/project.sdx", r#"dmclkid="2""#, settings);
    workspace.project("build native --target hw -j 1").succeeds();
    let ending = "-trace -sds-sys-config linux -sds-pf zed";
    let compile = |name: &str| {
        let accelerator = "-sds-hw square square.c -clkid 2 -sds-end";
        let files = format!("-o src/{name}.o native/src/{name}.c");
        format!("sdscc -Wall -O0 -g -I native/src -c -fmessage-length=0 {files} {accelerator} {ending}")
    };
    let link = format!(
        "sds++ --remote_ip_cache native/kernway-build/Debug.hw/ip_cache -o squares.elf src/main.o src/square.o \
         -dmclkid 2 -mno-boot-files -apm {ending}"
    );
    assert_eq!(workspace.calls(), [compile("main"), compile("square"), link]);
    assert!(!workspace.path("native/kernway-build/Debug.hw/package").exists());
}

#[test]
fn stand_ins_are_never_taken_for_the_vendors_tools() {
    let Some(workspace) = workspace_with(&["g++"]) else { return };
    fs::create_dir_all(workspace.path("vendor/bin")).unwrap();
    symlink(KERNWAY, workspace.path("vendor/bin/v++")).unwrap();
    assert_mentions(&workspace.project("build vitis/app_system --target hw").exits_with(1).err, &["v++ is missing"]);

    fs::remove_file(workspace.path("vendor/bin/v++")).unwrap();
    workspace.mock(&["v++"]);
    let emulated = Container { emulation: Some(Default::default()), ..Container::default() };
    workspace.write("bitstream.xclbin", emulated.write().unwrap());
    let printed = workspace.project("build vitis/app_system --target hw").exits_with(1);
    assert_mentions(&printed.err, &["negation.xclbin", "is an emulation container"]);
}

#[test]
fn a_failing_tool_fails_the_build_with_its_message() {
    let Some(workspace) = workspace_with(&[]) else { return };
    workspace.mock(&["sdscc"]);
    workspace.install("sds++", "#!/bin/sh\necho 'timing is not met'\nexit 3\n");
    assert_mentions(&workspace.project("build native --target hw").exits_with(1).err, &["timing is not met"]);
}

#[test]
fn the_platform_is_found_by_option_path_or_uid() {
    let Some(workspace) = workspace_with(&[]) else { return };
    let platform = |options: &str| {
        let script = workspace.project(&format!("build scale --target hw -n {options}")).succeeds().out;
        let word = script.split_whitespace().skip_while(|word| *word != "--platform").nth(1).unwrap();
        word.trim_matches('\'').rsplitn(3, '/').take(2).map(str::to_owned).collect::<Vec<_>>()
    };
    workspace.edit("scale/project.sdx", "xilinx.com:zcu102:zcu102:1.0", "acme:board:base:1.2(custom)");
    workspace.write("platforms/by_uid/acme_board_base_1_2.xpfm", "");
    assert_eq!(platform(""), ["acme_board_base_1_2.xpfm", "by_uid"]);
    workspace.write("scale/zcu102/zcu102.xpfm", "");
    assert_eq!(platform(""), ["zcu102.xpfm", "zcu102"]);

    workspace.write("platforms/deep/export/other/other.xpfm", "");
    for option in
        ["other", "platforms/deep", "./platforms/deep/export/other/", "platforms/deep/export/other/other.xpfm"]
    {
        assert_eq!(platform(&format!("--platform {option}")), ["other.xpfm", "other"]);
    }
    workspace.write("here/mine.xpfm", "");
    assert_eq!(platform("--platform here"), ["mine.xpfm", "here"]);
    workspace.mock(&["xocc"]);
    workspace.write("vendor/platforms/zed/zed.xpfm", "");
    let printed = workspace.project("build scale --target hw -n --platform zed").succeeds();
    assert_mentions(&printed.out, &["--platform zed ", "arm-linux-gnueabihf-g++"]);
    assert!(!printed.err.contains("xpfm"), "{}", printed.err);
    let refusal = workspace.project("build scale --target hw --platform gone/x.xpfm").exits_with(1).err;
    assert_mentions(&refusal, &["there is no platform at gone/x.xpfm"]);
}
