//! The most that a device can compute and move, and how near a step comes to that.

use std::fmt;
use std::time::Duration;

use kernway_base::Arithmetic;
use kernway_pipeline::{GAUGE_INPUTS, GAUGE_PARTS};

use super::Profile;
use crate::{Compiler, DType, Limits, LoadOptions, Result, Session, StepProfile, Target, Tensor};

/// From within a core's own cache to beyond all caches.
const WORKING_SETS: [u64; 4] = [256 << 10, 2 << 20, 16 << 20, 128 << 20];
/// Long enough to hide a launch, and short enough that some trials meet no other program.
const TRIAL_TIME: Duration = Duration::from_millis(2);
const TRIALS: usize = 5;
const MAX_REPEATS: usize = 1 << 20;

/// The limits of a device, as measured on it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Peaks {
    /// Operations a second in `f32`, where a multiply-add is two.
    pub flops: f64,
    /// For working sets of several sizes, smallest first.
    pub bandwidths: Vec<Bandwidth>,
    target: Target,
}

/// The bytes a second that a device moves within memory of one size.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Bandwidth {
    /// That size, in bytes.
    pub working_set: u64,
    /// If it only reads.
    pub read: f64,
    /// Read and written together, at the better of reading and updating in place.
    pub mixed: f64,
}

/// Which limit a step is nearer to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Bound {
    /// `compute`
    Compute,
    /// `memory`
    Memory,
}

/// How well a step uses its device.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Utilization {
    /// The limit that would take the longer.
    pub bound: Bound,
    /// The time that this limit allows, over the time that the step took.
    pub share: f64,
}

impl Peaks {
    /// Compiles a few small kernels and times them where `options` say, which takes a fraction of a second.
    pub fn measure(options: &LoadOptions) -> Result<Peaks> {
        let threads = match (options.threads, options.device.info()?.limits) {
            (Some(threads), _) | (None, Limits::Cpu { threads, .. }) => threads,
            (None, _) => 1,
        };
        let session = Compiler::new().device(options.device.clone()).gauge(threads)?.load_with(options)?;
        let [flops] = best_rates(&session, |rounds| [rounds * 64, 0, 0, 0], [|step| step.flops])?;
        let moved: [Work; 2] = [|step| step.bytes, |step| if step.kernel == "read" { step.bytes } else { 0 }];
        let mut bandwidths = Vec::<Bandwidth>::new();
        for working_set in WORKING_SETS.into_iter().rev() {
            let (size, parts) = (working_set as usize, GAUGE_PARTS as usize);
            let [mixed, read] = best_rates(&session, |passes| [0, size, 1, passes], moved)?;
            let least = match bandwidths.first() {
                // A small set may be too little work for a large device, but cannot be slower to reach.
                Some(larger) => [larger.mixed, larger.read],
                // On a busy machine no pass over the largest set goes undisturbed, but one over a part of it does.
                None => best_rates(&session, |_| [0, size / parts, parts, 1], moved)?,
            };
            bandwidths.insert(0, Bandwidth { working_set, mixed: mixed.max(least[0]), read: read.max(least[1]) });
        }
        Ok(Peaks { flops, bandwidths, target: session.target() })
    }

    /// The limit on operations a second for the type that `step` multiplies, as a known multiple of that for `f32`.
    pub fn flops_for(&self, step: &StepProfile) -> f64 {
        let halves = match self.target {
            Target::Cuda(80 | 90) => 16.0,
            Target::Cuda(100..120) => 32.0,
            Target::HipGfx90a | Target::HipGfx942 => 8.0,
            Target::Cuda(_) => 4.0,
            _ => 2.0,
        };
        self.flops
            * match step.arithmetic {
                Arithmetic::F32 => 1.0,
                Arithmetic::Tf32 => halves / 2.0,
                Arithmetic::Half => halves,
                Arithmetic::Bytes => halves * 2.0,
            }
    }

    /// Of a step of `profile`. `None` for one that the host carries out, or that did nothing.
    ///
    /// A step's other operands may still be in a cache, but its weights only if all the model's weights fit there.
    pub fn utilization(&self, profile: &Profile, step: &StepProfile) -> Option<Utilization> {
        let (others, own_set) = (step.bytes.saturating_sub(step.weight_bytes), step.bytes / step.calls.max(1));
        let memory = others as f64 / self.nearest(own_set)?.mixed
            + step.weight_bytes as f64 / self.nearest(own_set.max(profile.weight_bytes()))?.read;
        let compute = step.flops as f64 / self.flops_for(step);
        let (bound, least) = if compute > memory { (Bound::Compute, compute) } else { (Bound::Memory, memory) };
        let share = least / step.time.as_secs_f64();
        (!step.host && share.is_normal()).then_some(Utilization { bound, share })
    }

    /// That of the measured set which is nearest in size.
    fn nearest(&self, working_set: u64) -> Option<&Bandwidth> {
        let distance = |measured: &Bandwidth| (measured.working_set as f64 / working_set.max(1) as f64).ln().abs();
        self.bandwidths.iter().min_by(|a, b| distance(a).total_cmp(&distance(b)))
    }
}

type Work = fn(&StepProfile) -> u64;

/// The most of each work in a second, in any step of the gauge. Its `numbers` are raised until a step does enough of
/// the first to be timed.
fn best_rates<const N: usize>(
    gauge: &Session,
    numbers: impl Fn(usize) -> [usize; 4],
    works: [Work; N],
) -> Result<[f64; N]> {
    let (mut repeats, mut best, mut trials) = (1, [0.0; N], 0);
    while trials < TRIALS {
        let inputs = GAUGE_INPUTS.into_iter().zip(numbers(repeats));
        let inputs = inputs.map(|(name, number)| Ok((name, Tensor::zeros(DType::U8, &[0, number])?)));
        let steps = gauge.profile(&inputs.collect::<Result<Vec<_>>>()?)?;
        for (best, work) in best.iter_mut().zip(works) {
            let rates = steps.iter().map(|step| work(step) as f64 / step.time.as_secs_f64());
            *best = rates.filter(|rate| rate.is_finite()).fold(*best, f64::max);
        }
        // Judged by the best rate so far, since one slow run may only have been interrupted.
        let is_short = steps.iter().all(|step| (works[0](step) as f64) < best[0] * TRIAL_TIME.as_secs_f64());
        let can_grow = repeats < MAX_REPEATS && numbers(repeats) != numbers(2 * repeats);
        if is_short && can_grow { repeats *= 2 } else { trials += 1 }
    }
    Ok(best)
}

impl fmt::Display for Bound {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(if *self == Bound::Compute { "compute" } else { "memory" })
    }
}
