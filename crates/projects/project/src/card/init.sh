#!/bin/sh
# Prepares the board's runtime and starts the program. Any arguments take the place of the project's.
cd "$(dirname "$0")" || exit
[ -f platform_init.sh ] && sh ./platform_init.sh
[ -f platform_desc.txt ] && cp platform_desc.txt /etc/xocl.txt
[ -f zocl.ko ] && [ ! -d /sys/module/zocl ] && insmod zocl.ko
[ -d embedded_root ] && export XILINX_OPENCL="$PWD/embedded_root"
[ -d embedded_root ] || export XILINX_XRT="${XILINX_XRT:-/usr}"
export LD_LIBRARY_PATH="$PWD${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}" XCL_BINDIR="$PWD"
