//! `check`: compares a run with the reference interpreter.

use anyhow::{Context, Result, bail, ensure};
use kernway::{Compiler, Finding, OutputError, Problem};
use serde_json::{Value, json};

use super::args::CheckArgs;
use super::model::Terminal;
use super::run;
use crate::terminal;

pub fn check(CheckArgs { run: args, dump, reference, tolerance, json }: &CheckArgs) -> Result<()> {
    let dump = &dump.patterns;
    ensure!(dump.is_empty() || args.output.is_some(), "--dump needs a file to save to; add --output OUT.npz");
    let mut model = run::prepare(args)?;
    let source = match reference {
        Some(name) => Some(kernway_store::ModelFile::locate(name, &Terminal)?),
        None => (!model.file.is_module).then(|| model.file.clone()),
    };
    if let (Some(source), Some(output)) = (&source, &args.output) {
        super::refuse_to_overwrite(&source.path, &[], output)?;
    }
    // The module that `run` would use, so that no fault of it can be missed.
    let module = if model.file.is_module { kernway::Module::open(&model.file.path)? } else { model.compiled()? };
    let session = run::load_verified(&module, &model, args)?;
    let inputs = run::inputs(&model, &session, args)?;

    let Some(source) = source else {
        ensure!(dump.is_empty(), "a module keeps no intermediate tensors; --dump needs --reference MODEL.onnx");
        terminal::note(
            "a module does not hold its model, so only its checksums and its outputs' NaNs and infinities are \
             checked\nto compare it with the reference and name a node, add --reference MODEL.onnx",
        );
        let outputs = session.run(&inputs).with_context(|| run::cannot_run(args))?;
        args.output.iter().try_for_each(|path| run::save(outputs.iter(), path))?;
        return conclude(&[], outputs.non_finite()?, "every output is finite", *json);
    };
    ensure!(!source.is_module, "--reference needs the model itself, and {} is a module", source.path.display());
    model.file = source;
    let check = |compiler: Compiler| compiler.check(&model.file.path, &session, &inputs, *tolerance);
    let report = model.with_values(|| model.with_compiler("check", check))?;
    if report.is_reseeded {
        terminal::note("the model draws fresh random numbers, so a copy with a fixed seed was checked");
    }
    match &args.output {
        Some(path) if dump.is_empty() => run::save(session.run(&inputs)?.iter(), path)?,
        Some(path) => {
            let module = model.keeping(dump, |compiler| compiler.compile(&model.file.path))?;
            let found = run::load(&module, &model.device, args)?.run(&inputs)?;
            let wanted = model.keeping(dump, |compiler| compiler.interpret(&model.file.path, &inputs))?;
            let wanted: Vec<_> = wanted.iter().map(|(name, tensor)| (format!("reference:{name}"), tensor)).collect();
            run::save(found.iter().chain(wanted.iter().map(|(name, tensor)| (name.as_str(), *tensor))), path)?;
        }
        None => {}
    }
    let verdict = format!("{} agrees with the reference, and no node turns NaN", model.device);
    conclude(&report.outputs, report.finding, &verdict, *json)
}

fn conclude(outputs: &[OutputError], finding: Option<Finding>, if_none: &str, json: bool) -> Result<()> {
    if json {
        let output = |output: &OutputError| {
            let OutputError { name, error, tolerance, .. } = output;
            json!({ "name": name, "error": error, "tolerance": tolerance, "agrees": error <= tolerance })
        };
        let outputs = Value::from_iter(outputs.iter().map(output));
        terminal::print_json(&json!({ "outputs": outputs, "finding": finding.as_ref().map(finding_json) }))?;
    } else {
        let row = |OutputError { name, error, tolerance, .. }: &OutputError| {
            let status = if error <= tolerance { "agrees" } else { "DEPARTS" };
            let limit = if *tolerance == 0.0 { "must be exact".into() } else { format!("tolerance {tolerance:.1e}") };
            [status.into(), name.clone(), format!("error {error:.1e}"), limit]
        };
        let verdict = finding.as_ref().map_or(if_none.into(), |finding| finding.to_string().replace('\n', "\n  "));
        terminal::print(terminal::table(&Vec::from_iter(outputs.iter().map(row)), 0) + &verdict)?;
    }
    match finding {
        Some(Finding { node: Some(node), .. }) => bail!("the check failed at node {node:?}"),
        Some(_) => bail!("the check failed"),
        None => Ok(()),
    }
}

fn finding_json(Finding { problem, node, kernel, detail, .. }: &Finding) -> Value {
    let problem = match problem {
        Problem::Nan => "nan",
        Problem::Infinity => "infinity",
        _ => "departure",
    };
    let (kernel, fused) = kernel.clone().unzip();
    json!({ "problem": problem, "node": node, "kernel": kernel, "fused_nodes": fused, "detail": detail })
}
