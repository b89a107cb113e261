#!/bin/sh
# The commands that prepare, sign and start this enclave. They need Gramine.
set -eu

usage() {
    cat >&2 <<END
usage: $0 COMMAND

On a machine that you trust:
  seal KEY            encrypt the module, and remove the plain copy; makes the file KEY if it is missing
  put KEY IN.npz...   encrypt inputs; each file is one run
  get KEY FOLDER      decrypt the outputs
  sign [OPTION]...    sign the enclave; the options are those of gramine-sgx-sign, such as --key
  try KEY             run under gramine-direct, which needs no SGX and protects nothing
  try-sgx KEY         run under gramine-sgx with KEY in the manifest, which protects nothing either
On the host:
  start               run the signed enclave, which gets KEY from the key server
END
    exit 2
}

fail() {
    echo "error: $1" >&2
    exit 1
}

need() {
    for tool; do
        command -v "$tool" >/dev/null ||
            fail "$tool is missing; install Gramine, as https://gramine.readthedocs.io describes"
    done
}

# The user's paths start where the script was called, and Gramine's in the bundle.
outside() {
    case $1 in /*) printf %s "$1" ;; *) printf %s "$caller/$1" ;; esac
}

# The tool reports each success on standard error too.
crypt() {
    said=$(gramine-sgx-pf-crypt "$@" 2>&1) || {
        echo "$said" >&2
        return 1
    }
}

take_key() {
    key=$(outside "$1")
    [ -f "$key" ] && [ "$(wc -c <"$key")" -eq 16 ] || fail "$1 is not a key of 16 bytes, as \`seal\` makes"
    # The tool decrypts only whole files, so a small one stands for the module.
    [ -e model/key-check ] || return 0
    scratch=$(mktemp)
    crypt decrypt -w "$key" -i model/key-check -o "$scratch" 2>/dev/null && fits=yes || fits=
    rm -f "$scratch"
    [ -n "$fits" ] || fail "this bundle was not encrypted with $1; give the key that sealed it"
}

need_apart() {
    case $(realpath -m -- "$1")/ in "$bundle"/*) fail "keep $2 outside the bundle, which goes to the host" ;; esac
}

note() {
    problems="$problems
  $1"
}

need_sealed() {
    [ ! -e plain/model.kwm ] || fail "the module is not encrypted yet; run \`$0 seal KEY\`"
}

# Writes trial.manifest, which holds the key, and so lasts only as long as this script.
make_trial() {
    need_sealed
    need gramine-manifest
    trap 'rm -f trial.manifest trial.manifest.sgx trial.sig' EXIT
    trap 'exit 1' HUP INT TERM
    umask 077
    {
        grep -v -e secret_prov -e SECRET_PROVISION -e remote_attestation -e domain_names kernway.manifest.template
        echo "fs.insecure__keys.default = \"$(od -An -v -tx1 "$key" | tr -d ' \n')\""
    } | gramine-manifest - trial.manifest
}

caller=$PWD
cd -P -- "$(dirname -- "$(realpath -- "$0")")"
bundle=$PWD
# Copies may leave out empty folders.
mkdir -p model data/in data/out
command=${1:-}
[ $# -eq 0 ] || shift

case $command:$# in
seal:1)
    need gramine-sgx-pf-crypt
    [ -e plain/model.kwm ] || fail "the module is encrypted already"
    key=$(outside "$1")
    need_apart "$key" "the key"
    [ -e "$key" ] || (umask 077 && crypt gen-key -w "$key")
    take_key "$1"
    # An encrypted file holds its own path, which must be the manifest's.
    crypt encrypt -w "$key" -i plain/model.kwm -o model/model.kwm
    crypt encrypt -w "$key" -i bundle.json -o model/key-check
    rm -r plain
    ;;
put:[01]) usage ;;
put:*)
    need gramine-sgx-pf-crypt
    take_key "$1"
    shift
    names=/
    for input; do
        name=${input##*/}
        case $name in
        .*) fail "$input is a hidden file; rename it" ;;
        *.[nN][pP][zZ]) name=${name%.*}.npz ;;
        *) fail "$input is not an .npz file" ;;
        esac
        [ -f "$(outside "$input")" ] || fail "there is no file $input"
        case $names in */"$name"/*) fail "two inputs are named $name; rename one" ;; esac
        names=$names$name/
    done
    for input; do
        name=${input##*/}
        name=${name%.*}.npz
        crypt encrypt -w "$key" -i "$(outside "$input")" -o "data/in/$name"
        # An earlier answer would pass for this input's.
        rm -f "data/out/$name" "data/out/${name%.*}.error"
    done
    ;;
get:2)
    need gramine-sgx-pf-crypt
    take_key "$1"
    folder=$(outside "$2")
    need_apart "$folder" "the outputs"
    [ -n "$(ls data/out)" ] || fail "there are no outputs yet"
    # Outputs have their inputs' names, and so would replace them.
    [ ! -e "$folder" ] || [ -e "$folder/.kernway-outputs" ] || [ -z "$(ls -A "$folder")" ] ||
        fail "$2 holds other files, which outputs could replace; name a new folder"
    mkdir -p "$folder"
    : >"$folder/.kernway-outputs"
    trap 'rm -f "$folder/.partial"' EXIT
    problems=
    for input in data/in/*; do
        [ -e "$input" ] || continue
        name=${input##*/}
        # What an earlier run of that name left there would pass for this one's.
        rm -f "$folder/$name" "$folder/${name%.*}.error"
        [ -e "data/out/$name" ] || [ -e "data/out/${name%.*}.error" ] || note "$name has no answer; run the enclave"
    done
    for output in data/out/*; do
        name=${output##*/}
        if crypt decrypt --verify -w "$key" -i "$output" -o "$folder/.partial"; then
            rm -f "$folder/${name%.*}.npz" "$folder/${name%.*}.error"
            mv "$folder/.partial" "$folder/$name"
            case $name in *.error) note "a run failed; its cause is in $2/$name" ;; esac
        else
            note "$output is damaged, or was changed or renamed"
        fi
    done
    [ -z "$problems" ] || fail "some outputs are missing:$problems"
    ;;
try:1)
    need gramine-direct
    take_key "$1"
    make_trial
    # Gramine joins the program's two streams, and it prints only errors.
    gramine-direct trial >&2
    ;;
try-sgx:1)
    need gramine-sgx-sign gramine-sgx
    take_key "$1"
    make_trial
    gramine-sgx-sign --manifest trial.manifest --output trial.manifest.sgx >/dev/null
    gramine-sgx trial >&2
    ;;
sign:*)
    grep -q SECRET_PROVISION_SERVERS kernway.manifest.template ||
        fail "this enclave could never get its key; make the bundle again with --key-server, or use \`try-sgx\`"
    need_sealed
    need gramine-manifest gramine-sgx-sign
    # A trial that was killed has left the key.
    rm -f trial.manifest trial.manifest.sgx trial.sig
    gramine-manifest kernway.manifest.template kernway.manifest
    gramine-sgx-sign --manifest kernway.manifest --output kernway.manifest.sgx "$@"
    ;;
start:0)
    need gramine-sgx
    [ -e kernway.manifest.sgx ] || fail "the enclave is not signed; run \`$0 sign\`"
    exec gramine-sgx kernway >&2
    ;;
*) usage ;;
esac
