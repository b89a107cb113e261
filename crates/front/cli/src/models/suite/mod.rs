//! `doctor`'s suite: every kind of kernel, compiled and run on a device, against the reference interpreter.

mod cases;
mod net;
mod ordering;
mod quantized;
mod runner;

use std::panic::{AssertUnwindSafe, catch_unwind};

use anyhow::{Context, Result, anyhow, bail, ensure};
use kernway::{Device, DeviceKind, Limits, LoadOptions, Module, Precision, Session, Tensor};
use kernway_base::{CpuCaches, Isa, Libraries};
use kernway_graph::{Graph, Op, reference};
use kernway_module::Durability;
use kernway_pipeline::Target;
use rayon::prelude::*;

use self::cases::CASES;
use self::net::Net;
pub use self::runner::run_through;
use crate::terminal;

const F32_LIMIT: f64 = 1e-4;

const PRECISIONS: [(Precision, kernway_base::Precision); 4] = [
    (Precision::F32, kernway_base::Precision::F32),
    (Precision::Tf32, kernway_base::Precision::Tf32),
    (Precision::F16, kernway_base::Precision::F16),
    (Precision::Bf16, kernway_base::Precision::Bf16),
];

/// A case's module, and its session if that is loaded already.
type Prepared = (Module, Option<Session>);

struct Case {
    name: &'static str,
    graph: Graph,
    /// Inputs, and the reference's outputs for them.
    runs: Vec<(Vec<Tensor>, Vec<Tensor>)>,
}

/// Prints a line for each case and precision, and says which of them passed.
pub fn run(
    device: &Device,
    precision: Option<Precision>,
    libraries: Libraries,
    prefixes: &[String],
) -> Result<Vec<bool>> {
    let targets = targets(device, precision, libraries)?;
    let spinner = terminal::spinner("compiling the cases");
    let cases = chosen_cases(prefixes)?;

    // Only contractions depend on the precision, so the other cases are tried once.
    let trials = targets.iter().enumerate().flat_map(|(index, (precision, target))| {
        cases.iter().filter(move |case| index == 0 || case.has_contraction()).map(move |case| (case, precision, target))
    });
    let trials: Vec<_> = trials.collect();
    let load = |module: &Module| Ok(module.load_with(&LoadOptions::new().device(device.clone()))?);
    // A GPU's driver is slow to load code, so that is done in parallel too. A CPU's session holds threads, so it waits.
    let prepare = |&(case, _, target): &(&Case, _, &Target)| {
        without_panic(|| {
            let module = case.compile(target)?;
            let session = (device.kind() != DeviceKind::Cpu).then(|| load(&module)).transpose()?;
            Ok((module, session))
        })
    };
    let prepared: Vec<_> = trials.par_iter().with_max_len(1).map(prepare).collect();
    drop(spinner);

    // One at a time, and printed at once, so that a fault or a hang points to its case.
    let width = cases.iter().map(|case| case.name.len()).max().unwrap_or(0);
    let report = |((case, precision, _), prepared): ((&Case, &Precision, _), Result<Prepared>)| {
        let limit = if *precision == Precision::F32 { F32_LIMIT } else { 1e-2 };
        let session = prepared.and_then(|(module, session)| session.map_or_else(|| load(&module), Ok));
        let error = session.and_then(|session| without_panic(|| case.error(&session)));
        let (passed, status, text) = verdict(error, limit);
        terminal::print(format!("{status:8}  {precision:6}  {:width$}  {text}", case.name)).map(|()| passed)
    };
    trials.into_iter().zip(prepared).map(report).collect()
}

fn chosen_cases(prefixes: &[String]) -> Result<Vec<Case>> {
    let is_chosen = |name: &str| prefixes.is_empty() || prefixes.iter().any(|prefix| name.starts_with(prefix));
    let chosen = CASES.par_iter().with_max_len(1).filter(|(name, _)| is_chosen(name));
    let cases = chosen.map(|&(name, build)| Case::new(name, Net::of(build))).collect::<Result<Vec<_>>>()?;
    ensure!(!cases.is_empty(), "no case starts with {}; leave out --case to see them all", prefixes.join(" or "));
    Ok(cases)
}

/// Whether a case passed, a word for that, and the details.
fn verdict(error: Result<f64>, limit: f64) -> (bool, &'static str, String) {
    match error {
        Ok(error) if error <= limit => (true, "ok", format!("error {error:.1e}")),
        Ok(error) => (false, "FAILED", format!("error {error:.1e}, over the limit of {limit:.0e}")),
        Err(error) => (false, "FAILED", format!("{error:#}").replace('\n', "\n          ")),
    }
}

fn targets(device: &Device, wanted: Option<Precision>, libraries: Libraries) -> Result<Vec<(Precision, Target)>> {
    let info = device.info()?;
    let mut targets = match (info.targets.first().and_then(|best| Isa::parse(&best.to_string())), info.limits) {
        (Some(Isa::Cpu(level)), Limits::Cpu { l1_bytes, l2_bytes, .. }) => {
            let cpu = kernway_pipeline::Cpu {
                libraries,
                ..kernway_pipeline::Cpu::new(level, CpuCaches { l1_bytes, l2_bytes })
            };
            let supported = PRECISIONS.into_iter().filter(|(_, precision)| level.supports(*precision));
            supported
                .map(|(name, precision)| (name, Target::Cpu(kernway_pipeline::Cpu { precision, ..cpu })))
                .collect::<Vec<_>>()
        }
        (Some(Isa::Gpu(level)), Limits::Gpu { processors, block_threads: threads, shared_bytes, .. }) => {
            let avoids_wgmma = kernway_pipeline::avoids_wgmma();
            let target = |precision| kernway_pipeline::Gpu {
                level,
                precision,
                libraries,
                threads,
                shared_bytes,
                processors,
                avoids_wgmma,
            };
            let supported = PRECISIONS.into_iter().filter(|(_, precision)| level.supports(*precision));
            supported.map(|(name, precision)| (name, Target::Gpu(target(precision)))).collect()
        }
        _ => bail!("{device} is too old for Kernway's code; run on that GPU through OpenCL"),
    };
    targets.iter().try_for_each(|(_, target)| libraries.check_target(target.isa())).map_err(anyhow::Error::msg)?;
    if let Some(wanted) = wanted {
        targets.retain(|(precision, _)| *precision == wanted);
        ensure!(
            !targets.is_empty(),
            "precision {wanted} needs the tensor cores of cuda:sm_80 or later (or for 16 bits, HIP; or for bf16, AVX-512 BF16), \
             which {device} lacks; use f32"
        );
    }
    Ok(targets)
}

/// A bug that one case meets must not hide the results of the others.
fn without_panic<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| Err(anyhow!("Kernway panicked; please report this")))
}

impl Case {
    fn new(name: &'static str, net: Net) -> Result<Case> {
        let with_outputs = |inputs: Vec<Tensor>| reference::run(&net.graph, &inputs).map(|outputs| (inputs, outputs));
        let runs = net.runs().into_iter().map(with_outputs).collect::<Result<_, _>>();
        Ok(Case { name, runs: runs.with_context(|| format!("the reference cannot compute {name}"))?, graph: net.graph })
    }

    fn has_contraction(&self) -> bool {
        let is_contraction =
            |op: &Op| matches!(op, Op::MatMul | Op::Conv { .. } | Op::Attention { .. } | Op::Quantized(_));
        self.graph.ids().any(|id| is_contraction(&self.graph[id].op))
    }

    /// By way of a file, as a user's module goes. A mapped file outlives its removal.
    fn compile(&self, target: &Target) -> Result<Module> {
        let program = kernway_pipeline::compile(self.graph.clone(), target, &|_| ())?;
        let folder = tempfile::tempdir().context("cannot make a folder for the module; set TMPDIR")?;
        let path = folder.path().join("case.kwm");
        kernway_module::Module::from_programs(vec![program])?.save(&path, Durability::Buffered)?;
        Ok(Module::open(path)?)
    }

    /// The worst over all runs and outputs.
    fn error(&self, session: &Session) -> Result<f64> {
        let mut worst = 0.0;
        // The first run comes again at the end, to meet a recorded schedule and whatever the others left in memory.
        for (inputs, expected) in self.runs.iter().chain(self.runs.first()) {
            let named: Vec<_> = self.graph.inputs().iter().map(|port| &port.name).zip(inputs).collect();
            for ((_, found), expected) in session.run(&named)?.iter().zip(expected) {
                worst = relative_error(found, expected)?.max(worst);
            }
        }
        Ok(worst)
    }
}

/// The norm of the difference over the norm of `expected`. Integers must be exact.
fn relative_error(found: &Tensor, expected: &Tensor) -> Result<f64> {
    ensure!(found.shape() == expected.shape(), "an output has shape {:?}, not {:?}", found.shape(), expected.shape());
    let Ok(wanted) = expected.values::<f32>() else {
        ensure!(found == expected, "an output of {} differs", expected.dtype());
        return Ok(0.0);
    };
    let (mut difference, mut norm) = (0.0, f64::MIN_POSITIVE);
    for (index, (&found, &wanted)) in found.values::<f32>()?.iter().zip(wanted).enumerate() {
        let gap = f64::from(found) - f64::from(wanted);
        if !gap.is_finite() {
            bail!("element {index} of {:?} is {found}, not {wanted}", expected.shape());
        }
        difference += gap * gap;
        norm += f64::from(wanted).powi(2);
    }
    Ok((difference / norm).sqrt())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wrong_outputs_are_noticed() {
        let floats = |values: [f32; 2]| Tensor::new(&[2], &values).unwrap();
        assert_eq!(relative_error(&floats([3.0, 6.5]), &floats([3.0, 4.0])).unwrap(), 0.5);
        assert!(relative_error(&floats([3.0, f32::NAN]), &floats([3.0, 4.0])).is_err());
        assert!(relative_error(&Tensor::scalar(1i64), &Tensor::scalar(2i64)).is_err());
    }
}
