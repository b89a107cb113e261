//! The Python package, which holds the command and the OpenCL driver too.

use crate::machine::{DIGITS, Machine, RUN_DIGITS};
use crate::readme::python_example;
use crate::skip::skip;
use crate::workshop::{Run, assert_mentions};

const OWN_MOUNTS: [&str; 3] = ["unshare", "--map-root-user", "--mount"];

/// Uses the environment with nothing else of Kernway's, or of Rust's, on the `PATH`.
fn use_all_parts() -> String {
    format!(
        "export PATH=\"$PWD/environment/bin:/usr/bin:/bin\"
         python -c 'import kernway; print(kernway.__file__)'
         kernway exec -- clinfo -l
         {RUN_DIGITS}
         {}",
        python_example()
    )
}

#[track_caller]
fn assert_all_parts_worked(printed: &str) {
    assert_mentions(printed, &["/environment/lib/", "Platform #0: Kernway", "Device #0"]);
    assert_eq!(printed.matches(DIGITS).count(), 2, "{printed}");
}

#[test]
fn the_wheel_works_with_no_rust_names_the_package_for_llvm_and_uninstalls_whole() {
    let Some(machine) = Machine::with(&[]) else { return };
    let install = "xtask package wheel --out . && enter_new_environment && pip install kernway-*.whl";
    assert_mentions(&machine.shell(install).succeeds().out, &["-cp311-abi3-manylinux_2_"]);

    let system_llvm = "/usr/lib/*/libLLVM[-.]*";
    let has_llvm = machine.can(&format!("ls {system_llvm} | grep -E '(1[5-9]|2[0-9])'"));
    if has_llvm && machine.can(&format!("{} true", OWN_MOUNTS.join(" "))) {
        let hide_rust = "mount -t tmpfs none \"$(rustc --print sysroot)\"; unset KERNWAY_LLVM LLVM_CONFIG CONDA_PREFIX";
        let script = format!("{hide_rust}\n{}kernway doctor", use_all_parts());
        let printed = machine.shell_under(&OWN_MOUNTS, &script).succeeds().out;
        assert_all_parts_worked(&printed);
        assert_mentions(&printed, &["at libLLVM"]);

        let hide_llvm = format!("for file in {system_llvm}; do mount --bind /dev/null \"$file\"; done");
        for attempt in [format!("{RUN_DIGITS} --no-cache"), python_example()] {
            let script = format!("{hide_rust}; {hide_llvm}; rm -rf cache; PATH=environment/bin:/usr/bin\n{attempt}");
            let printed = machine.shell_under(&OWN_MOUNTS, &script).exits_with(1);
            assert_mentions(&printed.err, &["cannot open LLVM", "apt install libllvm"]);
        }
    } else {
        skip("hiding Rust needs user namespaces, and Debian's libllvm15 or later");
        assert_all_parts_worked(&machine.shell(&use_all_parts()).succeeds().out);
    }

    let uninstall = "environment/bin/python -m pip uninstall --yes kernway && find environment -iname '*kernway*'";
    assert_eq!(machine.shell(uninstall).succeeds().out, "");
}

#[test]
fn pip_installs_all_parts_from_a_git_url() {
    let Some(machine) = Machine::with(&[]) else { return };
    let install = "copy_checkout source; enter_new_environment; pip install \"git+file://$PWD/source\"; rm -rf source";
    assert_all_parts_worked(&machine.shell(&format!("{install}\n{}", use_all_parts())).succeeds().out);
}

#[test]
fn the_sdist_holds_the_whole_workspace_and_installs() {
    let Some(machine) = Machine::with(&[]) else { return };
    let install = "copy_checkout source; enter_new_environment
        (cd source; PATH=\"$(dirname \"$KERNWAY_TEST_PYTHON\"):$PATH\" PYTHONPATH=packages \
            python -Bc 'import wheel_backend; wheel_backend.build_sdist(\"..\")' >&2)
        comm -23 <(git -C source ls-files | sort) <(tar -tf kernway-*.tar.gz | cut -d/ -f2- | sort) > left-out
        rm -rf source; pip install kernway-*.tar.gz";
    assert_all_parts_worked(&machine.shell(&format!("{install}\n{}", use_all_parts())).succeeds().out);
    assert_eq!(machine.0.read("left-out"), "");
}
