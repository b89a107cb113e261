#!/bin/bash
# Runs stencil.c over 8 nodes, each in a network namespace of its own on one switch. The machine's network is untouched.
#
#   examples/stencil/run.sh [OPTIONS OF kernway exec]        for instance: --report stencil.html
#
# It needs cc, iproute2, ocl-icd-opencl-dev, an OpenCL driver such as pocl-opencl-icd, and root or user namespaces.
# KERNWAY names the binary, and NODES sets another count.
set -euo pipefail
here=$(dirname "$(readlink -f "$0")")
kernway=${KERNWAY:-$here/../../target/release/kernway}
PATH=$PATH:/usr/sbin:/sbin

if [ -z "${STENCIL_FOLDER:-}" ]; then
    STENCIL_FOLDER=$(mktemp -d)
    export STENCIL_FOLDER
    trap 'rm -rf "$STENCIL_FOLDER"' EXIT
    cc -O2 -o "$STENCIL_FOLDER/stencil" "$here/stencil.c" -lOpenCL
    unshare --user --map-root-user --net --mount setpriv --pdeathsig KILL bash "$0" "$@"
    exit
fi

# From here on, this is the client's namespace, and the switch is in it.
ip link add switch type bridge
ip address add 10.25.0.254/24 dev switch
ip link set switch up

key=$STENCIL_FOLDER/key
nodes=()
for number in $(seq "${NODES:-8}"); do
    namespace=$STENCIL_FOLDER/node$number address=10.25.0.$number
    touch "$namespace"
    unshare --net="$namespace" true
    ip link add "port$number" type veth peer name eth0 netns "$namespace"
    ip link set "port$number" master switch up
    nsenter --net="$namespace" sh -c "ip link set lo up && ip address add $address/24 dev eth0 && ip link set eth0 up"
    # The first node makes the key. Each says when it listens, and ends with this script.
    exec {said}< <(exec nsenter --net="$namespace" setpriv --pdeathsig TERM \
        "$kernway" serve --quiet --listen "$address" --key-file "$key")
    read -r -u "$said"
    nodes+=(--nodes "$address")
done

"$kernway" exec "${nodes[@]}" --key-file "$key" "$@" -- "$STENCIL_FOLDER/stencil"
