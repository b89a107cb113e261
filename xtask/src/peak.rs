//! The most f32 arithmetic that this machine can do: independent multiply-adds on registers, and nothing else.
#![allow(unsafe_code, reason = "the probe is assembly, so that it does not depend on how this crate is optimised")]

use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

/// More chains than any core's multiply-add latency times its number of units.
const ACCUMULATORS: u64 = 12;
/// About two milliseconds of work.
const ITERATIONS: u64 = 1 << 20;
const DURATION: Duration = Duration::from_secs(1);

/// Prints the sum over the threads of each one's median rate, the statistic that models are timed by.
pub fn print(threads: &str) -> Result<()> {
    let threads: NonZeroUsize = threads.parse().context("THREADS must be a positive number")?;
    let (lanes, probe) = widest_probe().context("this CPU has neither AVX2 with FMA nor AVX-512")?;
    let flops = (2 * lanes * ACCUMULATORS * ITERATIONS) as f64;
    let peak: f64 = std::thread::scope(|scope| {
        let workers: Vec<_> = (0..threads.get()).map(|_| scope.spawn(|| flops / median_seconds(probe))).collect();
        workers.into_iter().map(|worker| worker.join().expect("the probe does not panic")).sum()
    });
    println!("{:.1}", peak / 1e9);
    Ok(())
}

fn median_seconds(probe: fn()) -> f64 {
    let (begun, mut times) = (Instant::now(), Vec::new());
    while begun.elapsed() < DURATION || times.is_empty() {
        let start = Instant::now();
        probe();
        times.push(start.elapsed());
    }
    times.sort();
    times[times.len() / 2].as_secs_f64()
}

/// The lanes in the widest vector, and a loop of multiply-adds on such vectors.
#[cfg(target_arch = "x86_64")]
fn widest_probe() -> Option<(u64, fn())> {
    macro_rules! probe {
        ($register:literal) => {
            // SAFETY: each use below first detects the instructions. They touch only registers declared as clobbered.
            || unsafe {
                std::arch::asm!(
                    "vzeroall",
                    "2:",
                    ".irp i,0,1,2,3,4,5,6,7,8,9,10,11",
                    concat!("vfmadd231ps ", $register, "\\i, ", $register, "14, ", $register, "15"),
                    ".endr",
                    "dec rcx",
                    "jnz 2b",
                    "vzeroupper",
                    inout("rcx") ITERATIONS => _,
                    clobber_abi("C"),
                    options(nomem, nostack),
                )
            }
        };
    }
    if is_x86_feature_detected!("avx512f") {
        Some((16, probe!("zmm")))
    } else if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") {
        Some((8, probe!("ymm")))
    } else {
        None
    }
}

#[cfg(not(target_arch = "x86_64"))]
fn widest_probe() -> Option<(u64, fn())> {
    None
}
