mod container;

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use kernway::DeviceKind;
use kernway_base::{Dim, GpuLevel, Isa, display_shape};
use kernway_expr::{Lowering, is_source_file};
use kernway_module::plan::Port;
use kernway_module::{Module, Program, Weight, plan_arena};
use kernway_onnx::{Model, Options};
use serde_json::{Value, json};

use crate::models::model::Terminal;
use crate::terminal;

/// One set of facts, gathered for people and for programs together.
#[derive(Default)]
struct Description {
    rows: Vec<[String; 2]>,
    json: Value,
}

pub fn inspect(
    name: &Path,
    shapes: &[(String, Vec<usize>)],
    operators: &[(String, PathBuf)],
    json: bool,
) -> Result<()> {
    let file = kernway_store::ModelFile::locate(name, &Terminal)?;
    let is_container = container::is_container(&file.path);
    anyhow::ensure!(
        shapes.is_empty() || !(file.is_module || is_container),
        "{} is already compiled; --shape needs the .onnx file",
        name.display()
    );
    let description = {
        let _spinner = terminal::spinner("reading");
        if is_container {
            container::describe(&file.path)
        } else if super::arrays::is_params(&file.path) {
            describe_params(&file.path)
        } else if file.is_module {
            describe_module(&file.path)
        } else {
            describe_model(&file.path, shapes, operators)
        }
    };
    let description = description.with_context(|| format!("cannot inspect {}", name.display()))?;
    if json { terminal::print_json(&description.json) } else { terminal::print(terminal::table(&description.rows, 0)) }
}

fn describe_model(
    path: &Path,
    shapes: &[(String, Vec<usize>)],
    operators: &[(String, PathBuf)],
) -> Result<Description> {
    let (Model { graphs, outline }, text) = if is_source_file(path) {
        let graph = kernway_expr::model(&kernway_expr::Program::read(path)?, shapes, Lowering::Fast)?;
        (Model { graphs: vec![graph], outline: None }, "program of tensor expressions")
    } else {
        let options = Options { operators: kernway_store::operators(operators)?, ..Options::with_shapes(shapes) };
        (kernway_onnx::import_model(path, &options)?, "ONNX model; all its operators are supported")
    };
    let mut description = Description::default();
    description.add("kind", "model", text);
    let plan = outline.map_or_else(|| kernway_pipeline::interface(&graphs[0]), |outline| outline.interface);
    description.add_ports("input", &plan.inputs, &plan.symbols);
    description.add_ports("output", &plan.outputs, &plan.symbols);
    let mut constants = HashSet::new();
    for graph in &graphs {
        let uses = graph.use_counts();
        constants.extend(graph.ids().filter(|id| uses[id.index()] > 0).filter_map(|id| graph.as_constant(id)));
    }
    let bytes: usize = constants.iter().map(|tensor| tensor.bytes().len()).sum();
    description.json["weight_bytes"] = bytes.into();
    description.rows.push(["weights".into(), size(bytes)]);
    Ok(description)
}

fn describe_params(path: &Path) -> Result<Description> {
    let tensors = kernway::tvm::read_params(path)?;
    let mut description = Description::default();
    let bytes: usize = tensors.iter().map(|(_, tensor)| tensor.bytes().len()).sum();
    description.add("kind", "params", &format!("TVM parameters; {} in all", size(bytes)));
    let ports = tensors.into_iter().map(|(name, tensor)| Port {
        name,
        dtype: tensor.dtype(),
        shape: tensor.shape().iter().map(|&extent| extent.into()).collect(),
    });
    description.add_ports("tensor", &ports.collect::<Vec<_>>(), &[]);
    Ok(description)
}

fn describe_module(path: &Path) -> Result<Description> {
    let module = Module::open(path)?;
    module.verify_weights()?;
    let mut description = Description::default();
    description.add("kind", "module", "Kernway module; its plan, code and weights match their checksums");
    if let Some(Program { plan, .. }) = module.programs().first() {
        description.add_ports("input", &plan.inputs, &plan.symbols);
        description.add_ports("output", &plan.outputs, &plan.symbols);
    }
    let mut targets: Vec<_> = module.programs().iter().map(describe_program).collect();
    for name in module.unknown_targets() {
        targets.push((json!({ "name": name, "runs_here": false }), format!("{name}: unknown to this version")));
    }
    description.add_list("target", targets);
    Ok(description)
}

fn describe_program(Program { target, plan, code, weights, flow }: &Program<Weight>) -> (Value, String) {
    let weight_bytes: usize = weights.iter().map(|weight| weight.bytes().len()).sum();
    // With free dimensions, it depends on the run.
    let arena_bytes = plan_arena(plan, &[]).ok().filter(|_| flow.is_none()).map(|arena| arena.bytes);
    let runs_here = runs_here(*target);
    let plans = flow.iter().flat_map(|flow| &flow.segments).chain([plan]);
    let (steps, kernels) = (plans.map(|plan| plan.steps.len()).sum::<usize>(), plan.kernels.len());
    let json = json!({
        "name": target.to_string(), "runs_here": runs_here, "steps": steps, "kernels": kernels,
        "code_bytes": code.len(), "weight_bytes": weight_bytes, "arena_bytes": arena_bytes,
    });
    let arena = arena_bytes.map_or(String::new(), |bytes| format!(", {} of working memory", size(bytes)));
    let here = if runs_here { "" } else { "; does not run on this machine" };
    let (code, weights) = (size(code.len()), size(weight_bytes));
    (json, format!("{target}: {steps} steps, {kernels} kernels, {code} of code, {weights} of weights{arena}{here}"))
}

fn runs_here(target: Isa) -> bool {
    let kind = match target {
        Isa::Cpu(_) => DeviceKind::Cpu,
        Isa::Gpu(GpuLevel::Cuda(_)) => DeviceKind::Cuda,
        Isa::Gpu(GpuLevel::Hip(_)) => DeviceKind::Hip,
        Isa::Gpu(GpuLevel::OpenCl) => DeviceKind::OpenCl,
        Isa::Gpu(GpuLevel::Wgpu) => DeviceKind::Wgpu,
    };
    let mut runnable = kind.devices().into_iter().flatten().flat_map(|info| info.targets);
    runnable.any(|runnable| runnable.to_string() == target.to_string())
}

impl Description {
    fn add(&mut self, label: &str, value: &str, text: &str) {
        self.json[label] = value.into();
        self.rows.push([label.into(), text.into()]);
    }

    /// A row for each item, and one JSON array named by the plural of `label`.
    fn add_list(&mut self, label: &str, items: impl IntoIterator<Item = (Value, String)>) {
        let (values, texts): (Vec<_>, Vec<_>) = items.into_iter().unzip();
        self.json[format!("{label}s")] = values.into();
        self.rows.extend(texts.into_iter().map(|text| [label.into(), text]));
    }

    fn add_ports(&mut self, label: &str, ports: &[Port], symbols: &[String]) {
        let extent = |dim: &Dim| dim.as_const().map_or_else(|| dim.named(symbols).into(), Value::from);
        let describe = |Port { name, dtype, shape }: &Port| {
            let json =
                json!({ "name": name, "dtype": dtype.name(), "shape": Value::from_iter(shape.iter().map(extent)) });
            (json, format!("{name}: {dtype} {}", display_shape(shape, symbols)))
        };
        self.add_list(label, ports.iter().map(describe));
    }
}

fn size(bytes: usize) -> String {
    indicatif::DecimalBytes(bytes as u64).to_string()
}
