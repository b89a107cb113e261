//! `project package`, with Debian's cross compilers, `bootgen` and QEMU.

use std::fs;

use serde_json::Value;

use crate::hardware::workspace_with;
use crate::workshop::{Run, assert_mentions};
use crate::workspace::Workspace;

const CARD: &str = "scale/kernway-build/Debug.hw/package/sd_card";

/// A runtime whose call has the most arguments of any, and prints some.
const RUNTIME: &str = r#"#include <stdio.h>
int clEnqueueReadBufferRect(void *a, void *b, unsigned blocking, void *d, void *e, void *f, size_t g, size_t h,
                            size_t i, size_t j, void *k, unsigned count, void *m, void *event) {
    printf("%u %zu %zu %u %s\n", blocking, g, j, count, (char *)event);
    return -5;
}"#;

const CALLER: &str = r#"#include <CL/cl.h>
#include <stdio.h>
int main() {
    puts("started");
    return -clEnqueueReadBufferRect(0, 0, 1, 0, 0, 0, 7, 8, 9, 10, 0, 12, 0, (cl_event *)"last");
}"#;

const SOFTWARE_PLATFORM: &str = r#"<sdx:platform xmlns:sdx="http://www.xilinx.com/sdx" sdx:name="zcu102">
  <sdx:systemConfigurations sdx:defaultConfiguration="bare">
    <sdx:configuration sdx:name="bare">
      <sdx:bootImages><sdx:image sdx:bif="bare/bare.bif"/></sdx:bootImages>
      <sdx:processorGroup sdx:cpuType="cortex-a53"><sdx:os sdx:name="standalone"/></sdx:processorGroup>
    </sdx:configuration>
    <sdx:configuration sdx:name="ocl">
      <sdx:bootImages><sdx:image sdx:bif="ocl/boot/linux.bif" sdx:imageData="ocl/image"/></sdx:bootImages>
      <sdx:processorGroup sdx:cpuType="cortex-a53"><sdx:os sdx:name="linux"/></sdx:processorGroup>
    </sdx:configuration>
  </sdx:systemConfigurations>
</sdx:platform>"#;

const BOOT_DESCRIPTION: &str = "/* for <linux> */\nall:\n{\n  [bootloader, destination_cpu=a53-0] <ocl/boot/fsbl.elf>
  [destination_device=pl] <bitstream>\n  [destination_cpu=a53-0] <uboot,ocl/boot/u-boot.elf>\n}\n";

impl Workspace {
    /// The card's files, and what it lacks.
    #[track_caller]
    fn package(&self, arguments: &str) -> (Vec<String>, String) {
        let printed = self.project(&format!("package {arguments} --json")).succeeds().out;
        let card = &serde_json::from_str::<Value>(&printed).unwrap()["card"];
        (serde_json::from_value(card["files"].clone()).unwrap(), card["lacks"].to_string())
    }

    /// A boot program that holds `mark`, by which it can be found in a boot image.
    fn boot_program(&self, compiler: &str, file: &str, mark: &str) {
        self.write(file, "");
        self.write("boot.s", format!(".globl _start\n_start: b _start\n.asciz \"{mark}\"\n.balign 4\n"));
        let options = ["-nostdlib", "-static", "-Wl,-Ttext=0,--build-id=none,-N", "boot.s", "-o", file];
        self.command(compiler).args(options).succeeds();
    }

    fn holds(&self, file: &str, mark: &str) -> bool {
        fs::read(self.path(file)).unwrap().windows(mark.len()).any(|part| part == mark.as_bytes())
    }
}

#[test]
fn a_card_without_the_vendors_tools_has_no_bitstream_and_says_so() {
    let Some(workspace) = workspace_with(&["aarch64-linux-gnu-g++"]) else { return };
    let (files, lacks) = workspace.package("scale");
    assert_eq!(files, ["binary_container_1.sw_emu.xclbin", "data/numbers.txt", "init.sh", "scaler.exe"]);
    assert_mentions(
        &lacks,
        &["binary_container_1.xclbin: ", "bitstream", "BOOT.BIN", "image.ub", "libxilinxopencl.so"],
    );
    assert_mentions(&workspace.read(&format!("{CARD}/init.sh")), &["./scaler.exe"]);

    let emulated = format!("{CARD}/binary_container_1.sw_emu.xclbin");
    let refusal = workspace.project(&format!("package scale --container {emulated}")).exits_with(1).err;
    assert_mentions(&refusal, &["holds no bitstream"]);
    workspace.rename(&emulated, &format!("{CARD}/binary_container_1.xclbin"));
    assert_mentions(&workspace.package("scale").1, &["binary_container_1.xclbin: it is an emulation container"]);

    // What the user adds stays, and what Kernway no longer needs goes.
    workspace.write(&format!("{CARD}/image.ub"), "linux");
    let (files, lacks) = workspace.package("scale --container bitstream.xclbin");
    assert_eq!(files, ["binary_container_1.xclbin", "data/numbers.txt", "image.ub", "init.sh", "scaler.exe"]);
    assert!(!lacks.contains("xclbin") && !lacks.contains("image.ub"), "{lacks}");
}

#[test]
fn a_packaged_host_starts_under_qemu_and_calls_the_boards_runtime() {
    for (platform, triple, qemu) in
        [("zcu102", "aarch64-linux-gnu", "qemu-aarch64"), ("zed", "arm-linux-gnueabihf", "qemu-arm")]
    {
        let Some(workspace) = workspace_with(&[&format!("{triple}-g++"), qemu]) else { continue };
        workspace.write("scale/src/host.cpp", CALLER);
        workspace.package(&format!("scale --platform {platform}"));
        let start = |libraries: &str| {
            let mut command = workspace.command(qemu);
            command.args(["-L", &format!("/usr/{triple}"), "-E", &format!("LD_LIBRARY_PATH={libraries}")]);
            command.arg(format!("{CARD}/scaler.exe"));
            command
        };
        let printed = start(CARD).exits_with(1);
        assert_eq!(printed.out, "started\n");
        assert_mentions(&printed.err, &["needs the OpenCL runtime of the board"]);

        workspace.write("sysroot/usr/lib/runtime.c", RUNTIME);
        let options = ["-shared", "-fPIC", "sysroot/usr/lib/runtime.c", "-o", "sysroot/usr/lib/libxilinxopencl.so"];
        workspace.command(format!("{triple}-gcc")).args(options).succeeds();
        assert_eq!(start("sysroot/usr/lib").exits_with(5).out, "started\n1 7 10 12 last\n");
    }
}

#[test]
fn a_sysroot_takes_the_place_of_the_stub() {
    let Some(workspace) = workspace_with(&[]) else { return };
    workspace.write("sysroot/usr/lib/libxilinxopencl.so", "");
    workspace.write("sysroot/usr/include/xrt/xrt.h", "");
    let script = workspace.project("package scale --sysroot sysroot -n").succeeds().out;
    assert_mentions(&script, &["--sysroot=", "sysroot/usr/include/xrt", "-lxilinxopencl"]);
    assert!(!script.contains("runtime_stub"), "{script}");
}

#[test]
fn the_system_configuration_chooses_the_files_of_boot_bin() {
    let Some(workspace) = workspace_with(&["aarch64-linux-gnu-g++", "bootgen"]) else { return };
    let software = |name: &str| format!("platforms/my boards/sw/{name}");
    workspace.write("platforms/my boards/zcu102.xpfm", "");
    workspace.write(&software("zcu102.spfm"), SOFTWARE_PLATFORM);
    workspace.write(&software("ocl/boot/linux.bif"), BOOT_DESCRIPTION);
    workspace.write(&software("ocl/image/image.ub"), "linux");
    workspace.write(&software("ocl/image/init.sh"), "true");
    workspace.boot_program("aarch64-linux-gnu-gcc", &software("ocl/boot/fsbl.elf"), "first stage");
    assert_mentions(&workspace.package("scale").1, &["BOOT.BIN: the boot file ocl/boot/u-boot.elf is missing"]);

    workspace.boot_program("aarch64-linux-gnu-gcc", &software("ocl/boot/u-boot.elf"), "second stage");
    let (files, lacks) = workspace.package("scale");
    assert_mentions(&files.join(" "), &["BOOT.BIN", "image.ub", "platform_init.sh"]);
    assert_mentions(&lacks, &["the bitstream in BOOT.BIN"]);
    assert!(["XNLX", "first stage", "second stage"].iter().all(|it| workspace.holds(&format!("{CARD}/BOOT.BIN"), it)));

    workspace.edit("scale/project.sdx", r#"sysConfig="ocl""#, r#"sysConfig="other""#);
    assert_mentions(&workspace.project("package scale").exits_with(1).err, &["zcu102.spfm", "\"other\"", "bare"]);
}

#[test]
fn an_sdsoc_card_for_zynq_7000_runs_its_accelerators_as_software() {
    let Some(workspace) = workspace_with(&["arm-linux-gnueabihf-g++", "bootgen", "qemu-arm"]) else { return };
    workspace.boot_program("arm-linux-gnueabihf-gcc", "boot/fsbl.elf", "first stage");
    workspace.boot_program("arm-linux-gnueabihf-gcc", "boot/u-boot.elf", "second stage");
    let (files, lacks) = workspace.package("native --boot-files boot");
    assert_eq!(files, ["BOOT.BIN", "init.sh", "squares.elf"]);
    assert_mentions(&lacks, &["the accelerators", "sds++", "image.ub"]);
    let card = "native/kernway-build/Debug.hw/package/sd_card";
    assert!(workspace.holds(&format!("{card}/BOOT.BIN"), "second stage"));
    let mut qemu = workspace.command("qemu-arm");
    let on_arm = qemu.args(["-L", "/usr/arm-linux-gnueabihf", &format!("{card}/squares.elf")]).succeeds().out;
    assert_eq!(on_arm, workspace.project("run native").succeeds().out);

    workspace.edit("native/project.sdx", r#"os="linux""#, r#"os="standalone""#);
    assert_mentions(&workspace.project("package native").exits_with(1).err, &["arm-none-eabi-gcc"]);
}

#[test]
fn init_sh_starts_the_program_with_its_containers_or_the_users_arguments() {
    let Some(workspace) = workspace_with(&["g++"]) else { return };
    let host = "#include <stdio.h>\nint main(int, char **words) { puts(words[1]); }";
    workspace.write("vitis/app/src/host.cpp", host);
    workspace.package("vitis/app_system");
    let script = workspace.path("vitis/app_system/kernway-build/Emulation-SW.hw/package/sd_card/init.sh");
    assert_eq!(workspace.command(&script).succeeds().out, "negation.xclbin\n");
    assert_eq!(workspace.command(&script).arg("a b").succeeds().out, "a b\n");
}

#[test]
fn emulation_makes_no_card_though_the_file_asks_for_one() {
    let Some(workspace) = workspace_with(&[]) else { return };
    let script = workspace.project("build scale -n --platform boards/zed.xpfm").succeeds().out;
    assert_mentions(&script, &["--platform zed"]);
    assert!(!script.contains("linux-gnu") && !script.contains("init.sh"), "{script}");
}
