//! The `.deb`, and the same tree under a prefix.

use crate::machine::{DIGITS, Machine, RUN_DIGITS};
use crate::skip::skip;
use crate::workshop::{Run, assert_mentions};

/// Whatever is then written to the system goes to `changes`, and only this shell sees it. With `/run` hidden, the
/// package's scripts cannot reach the machine's systemd.
const OVERLAY_THE_SYSTEM: &str = r#"
    mkdir changes && mount -t tmpfs none changes && mount -t tmpfs none /run
    for folder in etc usr var; do
        mkdir changes/$folder changes/$folder.work
        mount -t overlay none -o lowerdir=/$folder,upperdir=changes/$folder,workdir=changes/$folder.work /$folder
    done
    rm -f /var/lib/man-db/auto-update
    export PATH=/usr/sbin:/usr/bin:/sbin:/bin
"#;

#[test]
fn the_deb_installs_offers_a_nodes_device_to_clinfo_and_removes_cleanly() {
    let Some(machine) = Machine::with(&["dpkg-shlibdeps"]) else { return };
    let with_own_mounts = |script: &str| machine.shell_under(&["unshare", "--mount"], script);
    let probe = format!("{OVERLAY_THE_SYSTEM} [ -z \"${{OCL_ICD_VENDORS-}}\" ] && ! dpkg --status kernway");
    if !with_own_mounts(&probe).output().is_ok_and(|output| output.status.success()) {
        return skip("installing the .deb needs root, overlay mounts, the system's own OpenCL, and no Kernway there");
    }
    machine.shell("rmdir changes; xtask package deb --out .").succeeds();
    let script = format!(
        r#"{OVERLAY_THE_SYSTEM}
        clinfo -l > before 2>&1; "$DEBUG/kernway" devices > devices-before
        dpkg --install kernway_*.deb >&2
        dpkg --verify kernway > damage
        clinfo -l > with-no-node 2>&1
        {RUN_DIGITS}
        if command -v systemd-analyze; then systemd-analyze verify --man=no kernway.service > unit 2>&1; id kernway; fi

        mkfifo announcement
        LD_DEBUG=files LD_DEBUG_OUTPUT="$PWD/loaded" kernway serve --quiet --listen 127.0.0.1:0 > announcement & node=$!
        trap 'kill $node' EXIT
        read -r _ _ address < announcement
        KERNWAY_NODES=$address clinfo -l > with-node
        KERNWAY_NODES=$address kernway devices > devices-with-node
        cat loaded.* > in-node

        dpkg --remove kernway >&2
        KERNWAY_NODES=$address clinfo -l > after 2>&1
        dpkg --purge kernway >&2
        find changes -iname '*kernway*' > left"#
    );
    assert_mentions(&with_own_mounts(&script).succeeds().out, &[DIGITS]);
    let read = |name| machine.0.read(name);
    assert_eq!([read("with-no-node"), read("after")], [read("before"), read("before")]);
    let listed = read("with-node");
    let ours = listed.split("Platform #").find(|platform| platform.contains(": Kernway\n")).expect(&listed);
    assert_mentions(ours, &["Device #0"]);
    let local = |name| read(name).lines().filter(|line| line.starts_with("opencl:")).count();
    assert_eq!(local("devices-with-node"), local("devices-before"));
    assert!(read("in-node").contains("libOpenCL.so.1") && !read("in-node").contains("libkernway_opencl"));
    assert_eq!([read("damage"), read("left")], ["", ""]);
    assert!(!std::fs::read_to_string(machine.0.path("unit")).unwrap_or_default().contains("kernway"));
}

#[test]
fn a_prefix_gets_the_command_the_driver_the_c_runtime_the_manual_and_completions() {
    let Some(machine) = Machine::with(&["cc", "pkg-config"]) else { return };
    let script = r#"prefix="$PWD/my prefix"
        (umask 077; DESTDIR="$PWD/staged" xtask install --prefix "$prefix")
        [ ! -e "$prefix" ]; mv "staged$prefix" "$prefix"
        find "$prefix" ! -perm -o+r > unreadable
        export PATH="$prefix/bin:/usr/bin:/bin"
        kernway exec -- clinfo -l
        kernway compile examples/digits/digits.onnx -o digits.kwm
        cat "$(cat "$prefix/etc/OpenCL/vendors/kernway.icd")" > /dev/null
        grep ExecStart "$prefix/lib/systemd/system/kernway.service"
        zcat "$prefix/share/man/man1/kernway-project-run.1.gz" > page

        . "$prefix/share/bash-completion/completions/kernway"
        complete_after() { COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _kernway kernway "${@: -1}" "${@: -2:1}"; }
        set +eu
        complete_after kernway serve --li; echo "completed: ${COMPREPLY[*]}"
        complete_after kernway wor; echo "hidden: [${COMPREPLY[*]}]"
        set -eu

        ln -s "$prefix" plain
        cc examples/c/digits.c $(PKG_CONFIG_PATH=plain/lib/pkgconfig pkg-config --cflags --libs kernway) -o digits
        LD_LIBRARY_PATH=plain/lib ./digits digits.kwm"#;
    let printed = machine.shell(script).succeeds().out;
    let expected = ["Platform #0: Kernway", "my prefix/bin/kernway\" serve", "completed: --listen\n", "hidden: []"];
    assert_mentions(&printed, &expected);
    assert_mentions(&machine.0.read("page"), &["kernway project run", "\\-\\-config"]);
    assert_eq!(machine.0.read("unreadable"), "");
}

#[test]
fn installing_with_no_prefix_or_where_nothing_can_be_written_is_refused() {
    let Some(machine) = Machine::with(&[]) else { return };
    assert_mentions(&machine.shell("xtask install").exits_with(1).err, &["--prefix /usr/local"]);
    assert_mentions(&machine.shell("xtask package rpm").exits_with(1).err, &["unknown argument rpm"]);
    assert_mentions(&machine.shell("touch file; xtask package --out file/out").exits_with(1).err, &["file/out"]);
}
