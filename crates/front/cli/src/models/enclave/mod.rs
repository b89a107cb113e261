//! `enclave`: makes a Gramine application of the small runtime and a module.

mod bundle;
mod manifest;
mod memory;
mod program;

use std::fs;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use kernway_base::{CpuLevel, Isa, LibraryCall};
use kernway_module::{Module, Program, Weight};
use serde_json::json;

use self::bundle::Bundle;
use self::manifest::Manifest;
use self::program::Runner;
use super::args::ModelArgs;
use super::model::Model;
use crate::terminal;

const PLAIN_MODULE: &str = "plain/model.kwm";

#[derive(Args)]
pub struct EnclaveArgs {
    #[command(flatten)]
    model: ModelArgs,
    /// The folder to make
    #[arg(short, long, value_name = "DIR")]
    output: PathBuf,
    /// How many threads run the model in the enclave [default: as on this machine]
    #[arg(long, value_name = "N", value_parser = threads)]
    threads: Option<usize>,
    /// The enclave's size, such as 2G, which is rounded up to a power of two [default: from the module's plan]
    #[arg(long, value_name = "SIZE", value_parser = memory::parse_size)]
    memory: Option<u64>,
    /// Gramine's secret provisioning server, which gives the key to an enclave that it has attested
    #[arg(long, value_name = "HOST:PORT", requires = "key_ca", value_parser = server)]
    key_server: Option<String>,
    /// The certificates that the key server's must descend from
    #[arg(long, value_name = "CA.crt", requires = "key_server")]
    key_ca: Option<PathBuf>,
}

pub fn enclave(args: &EnclaveArgs) -> Result<()> {
    make(args).with_context(|| format!("cannot make an enclave of {}", args.model.model.display()))
}

fn make(args: &EnclaveArgs) -> Result<()> {
    let runner = Runner::find()?;
    let mut bundle = Bundle::start(&args.output)?;
    let model = Model::prepare(&args.model)?;
    let module = Module::open(bundle.add_with(PLAIN_MODULE, |path| Ok(model.module()?.save(path)?))?)?;
    module.verify_weights()?;
    let (levels, programs): (Vec<_>, Vec<_>) = programs_for_sgx(&module)?.into_iter().unzip();

    let threads = args.threads.unwrap_or_else(kernway_drivers::cpu::default_threads);
    let of_arrays = model.inputs.iter().map(|(name, tensor)| (name.clone(), tensor.shape().to_vec()));
    let shapes: Vec<_> = args.model.shapes.iter().cloned().chain(of_arrays).collect();
    let needs = memory::Needs::of(&programs, &shapes, threads)?;
    let image = module.image()?;
    let module_bytes = image.pieces.iter().map(|piece| piece.len() as u64).sum();
    let enclave_bytes = needs.enclave_bytes(module_bytes, args.memory)?;

    let mut trusted = vec![bundle.add_trusted(manifest::PROGRAM, &runner.path)?];
    for (name, path) in &runner.libraries {
        trusted.push(bundle.add_trusted(&format!("lib/{name}"), path)?);
    }
    if let Some(path) = &args.key_ca {
        check_certificates(path)?;
        trusted.push(bundle.add_trusted(manifest::CERTIFICATES, path)?);
    }
    let digest = blake3::Hash::from_bytes(image.digest).to_hex();
    let manifest = Manifest {
        trusted,
        loader: runner.loader.as_deref(),
        digest: &digest,
        levels: &levels,
        threads,
        enclave_bytes,
        key_server: args.key_server.as_deref(),
    };
    bundle.add_text("kernway.manifest.template", &manifest.text())?;
    bundle.add_script("enclave.sh", include_str!("enclave.sh"))?;
    bundle.add_folders(&["model", "data/in", "data/out"])?;
    bundle.finish(json!({
        "digest": digest.as_str(),
        "threads": threads,
        "enclave_bytes": enclave_bytes,
        "module_bytes": module_bytes,
        "working_bytes": needs.working_bytes,
    }))?;

    if args.memory.is_none() {
        needs.caveats().iter().for_each(terminal::note);
    }
    terminal::print(next_steps(args, enclave_bytes))
}

fn programs_for_sgx(module: &Module) -> Result<Vec<(CpuLevel, &Program<Weight>)>> {
    let mut programs = Vec::new();
    for program in module.programs() {
        let Isa::Cpu(level) = program.target else { continue };
        if level.is_arm() {
            continue;
        }
        let mut starts = program.plan.kernels.iter().filter_map(|kernel| program.code.get(kernel.offset as usize..));
        ensure!(
            !starts.any(|code| code.starts_with(LibraryCall::CPU_MARK)),
            "it calls outside libraries, and an enclave opens none; compile it without --libs"
        );
        programs.push((level, program));
    }
    if programs.is_empty() {
        let known = module.programs().iter().map(|program| program.target.to_string());
        let targets = Vec::from_iter(known.chain(module.unknown_targets().iter().cloned())).join(", ");
        bail!("it has code only for {targets}, and SGX runs x86-64; compile it with --target x86-64-v3");
    }
    Ok(programs)
}

/// A private key given by mistake would be shipped with the bundle.
fn check_certificates(path: &Path) -> Result<()> {
    let name = path.display();
    let text = fs::read(path).with_context(|| format!("cannot read {name}"))?;
    let text = String::from_utf8_lossy(&text);
    ensure!(!text.contains("PRIVATE KEY"), "{name} holds a private key; give --key-ca only the certificates");
    ensure!(text.contains("-----BEGIN CERTIFICATE-----"), "{name} holds no certificate in the PEM format");
    Ok(())
}

fn next_steps(args: &EnclaveArgs, enclave_bytes: u64) -> String {
    let script = args.output.join("enclave.sh");
    let script = script.to_string_lossy();
    let script = shlex::try_quote(&script).unwrap_or(script.clone());
    let start: &[_] = match args.key_server {
        Some(_) => &[("sign", "for SGX"), ("start", "gets the key from the server, and runs")],
        None => &[("try KEY", "runs with no SGX; for a real enclave, add --key-server")],
    };
    let prepare = [("seal KEY", "encrypts the module, which is in the clear until then"), ("put KEY IN.npz", "")];
    let steps = prepare.iter().chain(start).chain(&[("get KEY FOLDER", "decrypts the outputs")]);
    let rows: Vec<_> = steps.map(|(step, what)| [format!("  {script} {step}"), what.to_string()]).collect();
    let table = terminal::table(&rows, 0);
    format!("made an enclave of {} MiB; with Gramine installed, go on with:\n{}", enclave_bytes >> 20, table.trim_end())
}

fn threads(text: &str) -> Result<usize, String> {
    let most = kernway_drivers::cpu::MAX_THREADS;
    let threads = text.parse().map(NonZeroUsize::get).ok().filter(|threads| *threads <= most);
    threads.ok_or_else(|| format!("choose from 1 to {most}"))
}

fn server(text: &str) -> Result<String, &'static str> {
    let is_valid = |(host, port): (&str, &str)| {
        manifest::is_plain(host) && !host.contains('/') && port.parse::<u16>().is_ok_and(|port| port > 0)
    };
    text.split_once(':').is_some_and(is_valid).then(|| text.into()).ok_or("write it as keys.example.com:4433")
}
