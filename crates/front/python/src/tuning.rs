//! The tuner, whose workers are Python processes with this same extension.

use std::ffi::OsString;
use std::path::PathBuf;

use kernway::{Tuner, TuningReport};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;

use crate::compiling::{Options, copies, log};
use crate::devices::DeviceName;
use crate::errors::Result;
use crate::waiting::{OnSignal, duration, in_background};

/// As `kernway.tuning` gives it.
#[derive(FromPyObject)]
pub struct Search {
    devices: Vec<DeviceName>,
    threads: Option<usize>,
    budget: f64,
    trial_limit: Option<f64>,
    /// A program that calls `work_for_tuner`, and its arguments.
    worker: (OsString, Vec<OsString>),
    on_progress: Option<Py<PyAny>>,
}

/// After Ctrl-C it confirms and keeps what has won, and then raises.
#[pyfunction]
pub fn tune<'py>(
    model: PathBuf,
    inputs: &Bound<'py, PyAny>,
    options: Options<'py>,
    search: Search,
) -> Result<Vec<Bound<'py, PyAny>>> {
    let (py, inputs, settings) = (inputs.py(), copies(inputs)?, options.settings()?);
    settings.records_in_use().iter().try_for_each(kernway::Records::create)?;
    let mut tuner = Tuner::new(settings.compiler()?).budget(duration(search.budget)?);
    for device in &search.devices {
        tuner = tuner.device(device.resolve()?);
    }
    tuner = search.threads.into_iter().fold(tuner, Tuner::threads);
    tuner = search.trial_limit.map(duration).transpose()?.into_iter().fold(tuner, Tuner::trial_limit);
    if let Some(listener) = search.on_progress {
        tuner = tuner.on_progress(move |report| {
            Python::try_attach(|py| {
                if let Err(error) = fields(py, report).and_then(|report| listener.call1(py, (report,))) {
                    error.write_unraisable(py, Some(listener.bind(py)));
                }
            });
        });
    }
    let tuner = tuner.worker(search.worker.0, search.worker.1).on_warning(|text| log("warning", text));
    let reports =
        in_background(py, OnSignal::LetFinish, move |stop| Ok(tuner.stop_when(stop).tune(model, &inputs)?))?;
    Ok(reports.iter().map(|report| fields(py, report)).collect::<PyResult<_>>()?)
}

/// Serves the tuner that started this process, and exits.
#[pyfunction]
pub fn work_for_tuner() {
    Tuner::work()
}

/// Those of `kernway.TuningReport`, with its records last.
fn fields<'py>(py: Python<'py>, report: &TuningReport) -> PyResult<Bound<'py, PyAny>> {
    let TuningReport { device, candidates, resumed, trials, failed_trials, speedup, is_exhausted, .. } = report;
    let seconds = report.default_time.map(|time| time.as_secs_f64());
    let records =
        Vec::from_iter(report.records.iter().map(|record| (&record.problem, &record.setting, record.speedup)));
    (device, speedup, seconds, candidates, resumed, trials, failed_trials, is_exhausted, records).into_bound_py_any(py)
}
