//! Checks, from Linux, that the workspace compiles for macOS. Nothing is linked or run.

use std::fs;

use anyhow::{Context, Result};

use crate::arm::cross_compiler;
use crate::shell::{cargo, run, succeeds, target_folder};

const TRIPLE: &str = "aarch64-apple-darwin";

/// `ring` and `blake3` compile C even for a check. This is all that they need of Apple's SDK, which may not be copied.
const HEADERS: [(&str, &str); 3] = [
    ("TargetConditionals.h", "#define TARGET_OS_OSX 1\n"),
    ("assert.h", "#define assert(x) ((void)0)\n#define static_assert _Static_assert\n"),
    (
        "string.h",
        "#include <stddef.h>\nvoid *memcpy(void *, const void *, size_t);\nvoid *memset(void *, int, size_t);\n",
    ),
];

pub fn check(arguments: &[&str]) -> Result<()> {
    let folder = target_folder().join("macos");
    let sdk = folder.join("sdk");
    fs::create_dir_all(&sdk)?;
    HEADERS.iter().try_for_each(|(name, text)| fs::write(sdk.join(name), text))?;
    let mut names = ["clang".to_owned()].into_iter().chain((14..=26).rev().map(|major| format!("clang-{major}")));
    let clang = names.find(|name| succeeds(name, &["--version"])).context("this needs clang; apt install clang")?;

    let mut check = cargo(&["check", "--workspace", "--locked", "--ignore-rust-version", "--target", TRIPLE]);
    check.arg("--target-dir").arg(&folder).args(arguments).env("RUSTC", cross_compiler(TRIPLE)?);
    check.env("CC_aarch64_apple_darwin", clang).env("AR_aarch64_apple_darwin", "ar");
    check.env("CFLAGS_aarch64_apple_darwin", format!("-ffreestanding -nostdlibinc -isystem '{}'", sdk.display()));
    check.env("CC_SHELL_ESCAPED_FLAGS", "1");
    run(check.env("SDKROOT", sdk).env("CARGO_INCREMENTAL", "0").env("CARGO_PROFILE_DEV_OPT_LEVEL", "0"))
}
