//! The template that `gramine-manifest` completes, in the syntax of Gramine 1.9.

use kernway_base::CpuLevel;

use super::bundle::FORMAT_VERSION;

pub const PROGRAM: &str = "bin/kernway-run";
pub const CERTIFICATES: &str = "key-server-ca.crt";
const PROVISIONER: &str = "libsecret_prov_attest.so";
/// Gramine's own: for messages between processes, for timers, and for a pipe's handshake.
const HELPER_THREADS: usize = 3;

pub struct TrustedFile {
    /// From the bundle's folder.
    pub name: String,
    pub sha256: String,
}

pub struct Manifest<'a> {
    pub trusted: Vec<TrustedFile>,
    pub loader: Option<&'a str>,
    pub digest: &'a str,
    /// Those that the module has code for.
    pub levels: &'a [CpuLevel],
    pub threads: usize,
    pub enclave_bytes: u64,
    pub key_server: Option<&'a str>,
}

/// Whether `text` means itself both to TOML, in a string, and to Jinja.
pub fn is_plain(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"/._+-".contains(&byte))
}

impl Manifest<'_> {
    /// All keys are dotted, with no table headers, so that a line added at the end means what it says.
    pub fn text(&self) -> String {
        let Manifest { digest, threads, .. } = self;
        let (size, max_threads) = (self.enclave_bytes >> 20, threads + HELPER_THREADS);
        let [avx, avx512] = [CpuLevel::X86_64V3, CpuLevel::X86_64V4].map(|needed| {
            if self.levels.iter().all(|level| level.includes(needed)) { "required" } else { "unspecified" }
        });
        let [mounts, trusted] = [self.mounts(), self.trusted_files()]
            .map(|entries| entries.iter().map(|entry| format!("  {{ {entry} }},\n")).collect::<String>());
        let provisioning = self.key_server.map(provisioning).unwrap_or_default();
        format!(
            r#"# Made by `kernway enclave`, in bundle format {FORMAT_VERSION}.

libos.entrypoint = "/{PROGRAM}"
# The digest makes the module part of the enclave's measurement, though its file is encrypted.
loader.argv = [
  "kernway-run", "/model/model.kwm", "/data/in", "/data/out", "--threads", "{threads}", "--private",
  "--digest", "{digest}",
]
loader.log_level = "error"
loader.env.LD_LIBRARY_PATH = "/lib"
# Otherwise glibc reserves 64 MiB of the enclave for each thread.
loader.env.MALLOC_ARENA_MAX = "1"

sys.disallow_subprocesses = true
sys.stack.size = "2M"

fs.root.type = "tmpfs"
fs.mounts = [
{mounts}]

sgx.debug = false
sgx.file_check_policy = "strict"
sgx.enclave_size = "{size}M"
sgx.max_threads = {max_threads}
sgx.cpu_features.avx = "{avx}"
sgx.cpu_features.avx512 = "{avx512}"
sgx.trusted_files = [
{trusted}]
{provisioning}"#
        )
    }

    fn mounts(&self) -> Vec<String> {
        let mount = |path: &str, source: &str| format!(r#"path = "{path}", uri = "file:{source}""#);
        let mut mounts: Vec<_> =
            self.trusted.iter().map(|file| mount(&format!("/{}", file.name), &file.name)).collect();
        let loader = self.loader.and_then(|path| Some((path, path.rsplit_once('/')?)));
        if let Some((path, (_, name))) = loader.filter(|(_, (folder, _))| *folder != "/lib") {
            mounts.push(mount(path, &format!("lib/{name}")));
        }
        mounts.extend(self.key_server.map(|_| mount(&format!("/lib/{PROVISIONER}"), &provisioner_path())));
        let encrypted =
            |name| format!(r#"type = "encrypted", {}, key_name = "default""#, mount(&format!("/{name}"), name));
        mounts.extend(["model", "data"].map(encrypted));
        mounts
    }

    fn trusted_files(&self) -> Vec<String> {
        let ours = self.trusted.iter().map(|file| format!(r#"uri = "file:{}", sha256 = "{}""#, file.name, file.sha256));
        // `gramine-manifest` hashes what comes with Gramine.
        ours.chain(self.key_server.map(|_| format!(r#"uri = "file:{}""#, provisioner_path()))).collect()
    }
}

fn provisioner_path() -> String {
    format!("{{{{ gramine.runtimedir() }}}}/{PROVISIONER}")
}

fn provisioning(server: &str) -> String {
    format!(
        r#"
# Before `main`, this library has the server attest the enclave, and installs the key that it sends.
loader.env.LD_PRELOAD = "/lib/{PROVISIONER}"
loader.env.SECRET_PROVISION_CONSTRUCTOR = "1"
loader.env.SECRET_PROVISION_SET_KEY = "default"
loader.env.SECRET_PROVISION_CA_CHAIN_PATH = "/{CERTIFICATES}"
loader.env.SECRET_PROVISION_SERVERS = "{server}"
sys.enable_extra_runtime_domain_names_conf = true
sgx.remote_attestation = "dcap"
"#
    )
}
