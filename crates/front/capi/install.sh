#!/bin/sh
# Lays out the built libraries under PREFIX, with their header and pkg-config file. It may be moved afterwards.
# TOOLS starts the names of cross binutils, as aarch64-linux-gnu- does.
set -eu
built=${1:?usage: install.sh BUILT PREFIX [TOOLS]} prefix=${2:?} tools=${3:-}
here=$(dirname "$0")
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT
mkdir -p "$prefix/include" "$prefix/lib/pkgconfig"

"${tools}strip" -o "$work/libkernway_runtime.so" "$built/libkernway_runtime.so"

# Rust's archive shows its standard library too, which clashes with any other Rust library in the same program. So it
# becomes one object, of what the API reaches, in which nothing else is global.
"${tools}nm" --dynamic --defined-only --format=just-symbols "$work/libkernway_runtime.so" >"$work/exported"
sed 's/.*/EXTERN(&)/' "$work/exported" >"$work/roots.ld"
"${tools}ld" --relocatable --gc-sections --force-group-allocation --undefined kernway_version \
    -o "$work/kernway.o" "$work/roots.ld" "$built/libkernway_runtime.a"
"${tools}objcopy" --keep-global-symbols "$work/exported" --strip-unneeded \
    --remove-section .llvmbc --remove-section .llvmcmd "$work/kernway.o"
"${tools}ar" crsD "$work/libkernway_runtime.a" "$work/kernway.o"

cat >"$work/kernway.pc" <<END
prefix=\${pcfiledir}/../..
includedir=\${prefix}/include
libdir=\${prefix}/lib

Name: kernway
Description: Loads and runs Kernway's CPU modules
Version: $(sed -n 's/^version = "\(.*\)"$/\1/p' "$here/../../../Cargo.toml")
Cflags: -I\${includedir}
Libs: -L\${libdir} -lkernway_runtime
Libs.private: -lpthread -ldl -lm
END

install -m 644 "$here/include/kernway.h" "$prefix/include"
install -m 644 "$work/libkernway_runtime.so" "$work/libkernway_runtime.a" "$prefix/lib"
install -m 644 "$work/kernway.pc" "$prefix/lib/pkgconfig"
