//! How large an enclave must be, from the module's plan. SGX fixes that size when the enclave is signed.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use kernway_base::{Dim, Symbol, display_shape, element_count};
use kernway_module::flow::{Action, Flow};
use kernway_module::plan::Plan;
use kernway_module::{Program, SizeError, Weight, plan_arena};

use crate::models::arrays::seeded::usual_extent;

/// For Gramine itself, the program, its libraries and their heap.
const BASE_BYTES: u64 = 128 << 20;
/// A stack, and what SGX keeps for a thread.
const THREAD_BYTES: u64 = 4 << 20;
/// What Gramine lets an enclave grow to.
const MAX_BYTES: u64 = 1 << 40;

#[derive(Default)]
pub struct Needs {
    /// A run's inputs, outputs, intermediate results and scratch memory.
    pub working_bytes: u64,
    threads: usize,
    has_free_dimensions: bool,
    /// The free dimensions that no option gave.
    guessed: BTreeMap<String, i64>,
    has_script: bool,
}

impl Needs {
    /// The most that any of `programs` needs for inputs of `shapes`.
    pub fn of(programs: &[&Program<Weight>], shapes: &[(String, Vec<usize>)], threads: usize) -> Result<Needs> {
        let mut needs = Needs { threads, ..Needs::default() };
        for Program { plan, flow, .. } in programs {
            let symbols = needs.bind(plan, shapes)?;
            let bytes = match flow {
                Some(flow) => script_bytes(flow, symbols, threads),
                None => plan_bytes(plan, &symbols, threads).context("these shapes give no size; change --shape")?,
            };
            needs.working_bytes = needs.working_bytes.max(bytes);
            needs.has_free_dimensions |= !plan.symbols.is_empty();
            needs.has_script |= flow.is_some();
        }
        Ok(needs)
    }

    /// A power of two, as SGX wants.
    pub fn enclave_bytes(&self, module_bytes: u64, chosen: Option<u64>) -> Result<u64> {
        // When shapes change, the memory for the new ones is taken before the old is given back.
        let working = self.working_bytes.saturating_mul(if self.has_free_dimensions { 2 } else { 1 });
        // An encrypted file that is mapped is read whole into the enclave.
        let needed = working.saturating_add(BASE_BYTES + self.threads as u64 * THREAD_BYTES + module_bytes);
        let mebibytes = needed.div_ceil(1 << 20);
        ensure!(needed <= MAX_BYTES, "it needs {mebibytes} MiB, and an enclave has at most 1 TiB; use smaller shapes");
        let bytes = chosen.unwrap_or(needed).next_power_of_two();
        ensure!(bytes >= needed, "it needs {mebibytes} MiB, which is more than --memory");
        Ok(bytes)
    }

    /// Why real inputs may not fit.
    pub fn caveats(&self) -> Vec<String> {
        let guessed: Vec<_> = self.guessed.iter().map(|(name, value)| format!("{name} = {value}")).collect();
        let free = format!("the enclave is sized for {}; give the largest inputs with --shape", guessed.join(", "));
        let script = "the model has branches, loops or sizes that depend on data, so its size is an estimate; \
                      if a run lacks memory, raise it with --memory";
        [(!guessed.is_empty()).then_some(free), self.has_script.then(|| script.into())].into_iter().flatten().collect()
    }

    /// The values of the plan's symbols. Those that depend on data are 1.
    fn bind(&mut self, plan: &Plan, shapes: &[(String, Vec<usize>)]) -> Result<Vec<i64>> {
        let mut symbols = vec![None; plan.symbols.len()];
        for (name, shape) in shapes {
            let names: Vec<_> = plan.inputs.iter().map(|port| &port.name).collect();
            let port = plan.inputs.iter().find(|port| port.name == *name);
            let port = port.with_context(|| format!("a shape is given for {name:?}, but the inputs are {names:?}"))?;
            let axes = port.shape.iter().zip(shape);
            let fits = axes.clone().all(|(extent, &given)| extent.as_usize().is_none_or(|fixed| fixed == given));
            let expected = display_shape(&port.shape, &plan.symbols);
            ensure!(fits && port.shape.len() == shape.len(), "input {name:?} has shape {expected}, not {shape:?}");
            for (extent, &given) in axes {
                let Some(Symbol(index)) = extent.as_symbol() else { continue };
                let given = i64::try_from(given).ok().filter(|given| *given <= Symbol::MAX);
                let given = given.with_context(|| format!("an extent of {name:?} is past {}", Symbol::MAX))?;
                symbols[index as usize] = symbols[index as usize].max(Some(given));
            }
        }
        for port in &plan.inputs {
            for (axis, Symbol(index)) in port.shape.iter().enumerate().filter_map(|(at, e)| Some((at, e.as_symbol()?)))
            {
                symbols[index as usize].get_or_insert_with(|| {
                    let name = &plan.symbols[index as usize];
                    *self.guessed.entry(name.clone()).or_insert(usual_extent(name, axis, port.shape.len()) as i64)
                });
            }
        }
        let mut symbols: Vec<_> = symbols.into_iter().map(|value| value.unwrap_or(1)).collect();
        for (Symbol(index), value) in plan.caching.iter().flat_map(|caching| &caching.implied) {
            symbols[*index as usize] = value.eval(&symbols).unwrap_or(1);
        }
        Ok(symbols)
    }
}

fn plan_bytes(plan: &Plan, symbols: &[i64], threads: usize) -> Result<u64, SizeError> {
    let size = |size: &Dim| SizeError::evaluate(size, symbols).map(|bytes| bytes as u64);
    let mut parts = vec![plan_arena(plan, symbols)?.bytes as u64];
    let scratch = plan.steps.iter().filter_map(|step| size(&step.scratch_bytes).ok()).max().unwrap_or(0);
    parts.push(scratch.saturating_mul(threads as u64));
    for port in plan.inputs.iter().chain(&plan.outputs) {
        parts.push(size(&element_count(&port.shape))?.saturating_mul(port.dtype.size() as u64));
    }
    if let Some(caching) = &plan.caching {
        for row in &caching.row_bytes {
            parts.push(size(row)?.saturating_mul(size(&caching.added)?));
        }
    }
    Ok(parts.into_iter().fold(0, u64::saturating_add))
}

/// The sum over one pass through the script, with no jump taken. A segment that has no size there counts nothing.
fn script_bytes(Flow { script, segments }: &Flow, mut symbols: Vec<i64>, threads: usize) -> u64 {
    let mut bytes = 0u64;
    for instruction in &script.instructions {
        match &instruction.action {
            Action::Set { symbol, value } => {
                symbols[symbol.0 as usize] = value.eval(&symbols).unwrap_or(1).clamp(0, Symbol::MAX);
            }
            Action::Run { segment, symbols: own, .. } => {
                let own: Vec<_> = own.iter().map(|symbol| symbols[symbol.0 as usize]).collect();
                bytes = bytes.saturating_add(plan_bytes(&segments[*segment as usize], &own, threads).unwrap_or(0));
            }
            _ => {}
        }
    }
    bytes
}

/// Reads `512M` or `2G`.
pub fn parse_size(text: &str) -> Result<u64, &'static str> {
    let text = text.to_ascii_uppercase();
    let bytes = [('M', 1 << 20), ('G', 1 << 30)]
        .into_iter()
        .find_map(|(unit, bytes)| text.strip_suffix(unit)?.parse::<u64>().ok()?.checked_mul(bytes));
    bytes.filter(|bytes| *bytes <= MAX_BYTES).ok_or("write it as 512M or 2G, up to 1024G")
}
