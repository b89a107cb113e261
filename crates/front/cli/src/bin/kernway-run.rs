//! `kernway-run`: the small runtime as a program, for enclaves and boards. Arrays in files go in and come out.
//!
//! It is in the command's package so that whatever installs the one installs the other. It must use none of that
//! package's dependencies that hold the compiler, the network or a GPU driver.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use clap::Parser;
use kernway_arrays::{npz, with_narrow_types};
use kernway_base::{Durability, write_atomically};
use kernway_module::Module;
use kernway_runtime::{Outputs, Session};

/// Run a compiled module on the CPU, with no compiler, network or GPU code
#[derive(Parser)]
#[command(name = "kernway-run", version)]
struct Args {
    /// A .kwm file
    module: PathBuf,
    /// An .npz file with arrays named as the model's inputs, or a folder of such files
    input: PathBuf,
    /// The .npz file to write, or a folder that gets one for each input file
    output: PathBuf,
    /// [default: the cores that this process may use]
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroUsize>,
    /// Refuse any module but the one with this digest
    #[arg(long, value_name = "HEX")]
    digest: Option<String>,
    /// Write the cause of a failed run to NAME.error beside its output, and do not print it: it may quote the data
    #[arg(long)]
    private: bool,
}

fn main() -> ExitCode {
    match run(&Args::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            report(&error);
            ExitCode::FAILURE
        }
    }
}

fn report(error: &anyhow::Error) {
    let _ = writeln!(std::io::stderr(), "error: {error:#}");
}

fn run(args: &Args) -> Result<()> {
    let session = load(args)?;
    let (jobs, mut outputs, mut failed) = (jobs(args)?, Outputs::default(), 0);
    for (input, output) in &jobs {
        if args.private {
            let _ = fs::remove_file(output.with_extension("error"));
        }
        let Err(error) = run_one(&session, input, output, &mut outputs) else { continue };
        failed += 1;
        // In a folder, an earlier run's answer would pass for this one's.
        if args.input.is_dir() {
            let _ = fs::remove_file(output);
        }
        if args.private {
            let path = output.with_extension("error");
            fs::write(&path, format!("{error:#}\n")).with_context(|| format!("cannot write {}", path.display()))?;
        } else {
            report(&error);
        }
    }
    let place = if args.private { "; the .error files among the outputs say why" } else { "" };
    ensure!(failed == 0, "{failed} of {} runs failed{place}", jobs.len());
    Ok(())
}

fn load(args: &Args) -> Result<Session> {
    let module = Module::open(&args.module)?;
    let found = blake3::Hash::from_bytes(module.image()?.digest).to_hex();
    if let Some(wanted) = args.digest.as_ref().filter(|wanted| !wanted.eq_ignore_ascii_case(&found)) {
        bail!("{} is another module: its digest is {found}, not {wanted}", args.module.display());
    }
    // The digest covers only the weights' checksum.
    module.verify_weights()?;
    Ok(Session::load(&module, args.threads.map(NonZeroUsize::get))?)
}

/// Each input file with its output file.
fn jobs(Args { module, input, output, .. }: &Args) -> Result<Vec<(PathBuf, PathBuf)>> {
    if let Ok(existing) = fs::canonicalize(output) {
        let is_source = [module, input].iter().any(|source| fs::canonicalize(source).is_ok_and(|s| s == existing));
        ensure!(!is_source, "the output {} is the module or the input; name another", output.display());
    }
    if !input.is_dir() {
        return Ok(vec![(input.clone(), output.clone())]);
    }
    let list = || fs::read_dir(input)?.map(|entry| Ok(entry?.file_name())).collect::<std::io::Result<Vec<_>>>();
    let mut names = list().with_context(|| format!("cannot list {}", input.display()))?;
    names.retain(|name| Path::new(name).extension().is_some_and(|extension| extension.eq_ignore_ascii_case("npz")));
    ensure!(!names.is_empty(), "{} holds no .npz file", input.display());
    names.sort();
    fs::create_dir_all(output).with_context(|| format!("cannot make the folder {}", output.display()))?;
    Ok(names.iter().map(|name| (input.join(name), output.join(name))).collect())
}

fn run_one(session: &Session, input: &Path, output: &Path, outputs: &mut Outputs) -> Result<()> {
    let arrays = File::open(input).map_err(Into::into).and_then(npz::read);
    let arrays = arrays.with_context(|| format!("cannot read inputs from {}", input.display()))?;
    let arrays = with_narrow_types(arrays, session.input_types())?;
    session.run(&arrays, outputs).with_context(|| format!("cannot run on {}", input.display()))?;
    let named: Vec<_> = outputs.iter().collect();
    let arrays = named.iter().map(|(name, tensor)| (name.as_ref(), *tensor));
    write_atomically(output, Durability::Buffered, |file| npz::write(BufWriter::new(file), arrays))
        .with_context(|| format!("cannot write {}", output.display()))
}
