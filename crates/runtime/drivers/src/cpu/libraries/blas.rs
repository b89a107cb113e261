//! Products and dense convolutions on any library that has CBLAS's `cblas_sgemm`.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::{LazyLock, Mutex};

use kernway_device::{Error, Result};
use libloading::Library;

use super::tiles::{Filtering, Tile, column_parts, grid, parts};
use super::{Buffers, Plan, trial};
use crate::gpu::library::function_table;
use crate::package::Package;

const PACKAGE: Package = Package {
    title: "a BLAS",
    files: &[
        "libopenblas.so.0",
        "libopenblas.so",
        "libsatlas.so.3",
        "libcblas.so.3",
        "libblas.so.3",
        "/System/Library/Frameworks/Accelerate.framework/Accelerate",
    ],
    toolkit: None,
    wheel_folders: &[],
    variable: "KERNWAY_BLAS",
    install: "apt install libopenblas0, or libatlas3-base or libblas3",
};

const ROW_MAJOR: i32 = 101;
const PLAIN: i32 = 111;
const TRANSPOSED: i32 = 112;
/// How many pixels' windows are laid out as rows for one call.
const UNROLLED_PIXELS: usize = 256;

function_table!(Functions {
    fn cblas_sgemm(
        order: i32, a_turn: i32, b_turn: i32, m: i32, n: i32, k: i32, alpha: f32,
        a: *const f32, a_pitch: i32, b: *const f32, b_pitch: i32, beta: f32, c: *mut f32, c_pitch: i32,
    ) -> ();
});

pub(super) struct Blas {
    api: Functions,
    /// OpenMP keeps a number of threads for each thread that calls it.
    set_openmp_threads: Option<unsafe extern "C" fn(i32)>,
    /// For OpenBLAS built without threads, which may have no locks either.
    turn: Option<Mutex<()>>,
}

pub(super) fn get() -> Result<&'static (Blas, PathBuf)> {
    static OPENED: LazyLock<Result<(Blas, PathBuf), String>> = LazyLock::new(|| PACKAGE.open(Blas::start));
    OPENED.as_ref().map_err(|message| Error::Unavailable(message.clone()))
}

impl Blas {
    fn start(library: &'static Library) -> Result<Blas, &'static str> {
        let api = Functions::find(library)?;
        // SAFETY: each is declared as its maker's header has it, and the library is never closed.
        let blas = unsafe {
            if let Ok(describe) = library.get::<unsafe extern "C" fn() -> *const c_char>("openblas_get_config")
                && CStr::from_ptr(describe()).to_string_lossy().contains("USE64BITINT")
            {
                return Err("a cblas_sgemm that takes 32-bit sizes");
            }
            for name in ["openblas_set_num_threads", "MKL_Set_Num_Threads"] {
                library.get::<unsafe extern "C" fn(i32)>(name).into_iter().for_each(|set| set(1));
            }
            let threading = library.get::<unsafe extern "C" fn() -> i32>("openblas_get_parallel");
            let turn = threading.is_ok_and(|kind| kind() == 0).then(Mutex::default);
            Blas { api, set_openmp_threads: library.get("omp_set_num_threads").ok().map(|set| *set), turn }
        };
        let passes = trial::passes(&Convolution::new(&blas, trial::FILTERING, 1));
        if passes { Ok(blas) } else { Err("a cblas_sgemm that computes a trial product rightly") }
    }

    /// Each matrix comes with the distance between its rows.
    ///
    /// # Safety
    /// They must have these sizes, which fit an `i32`.
    unsafe fn multiply(
        &self,
        [rows, depth, columns]: [usize; 3],
        (result, result_pitch): (*mut f32, usize),
        left: *const f32,
        (right, right_pitch, right_turn): (*const f32, usize, i32),
    ) {
        let _turn = self.turn.as_ref().map(Mutex::lock);
        let [m, n, k, b_pitch, c_pitch] = [rows, columns, depth, right_pitch, result_pitch].map(|size| size as i32);
        // SAFETY: the caller vouches for the matrices.
        unsafe {
            self.set_openmp_threads.into_iter().for_each(|set| set(1));
            (self.api.cblas_sgemm)(
                ROW_MAJOR, PLAIN, right_turn, m, n, k, 1.0, left, k, right, b_pitch, 0.0, result, c_pitch,
            );
        }
    }
}

pub(super) struct Product<'a> {
    blas: &'a Blas,
    /// Batches, rows, depth and columns.
    extents: [usize; 4],
    shares_left: bool,
    /// The rows and columns of each part of one batch.
    tiles: Vec<[Range<usize>; 2]>,
}

impl Product<'_> {
    pub fn new(blas: &Blas, extents: [usize; 4], shares_left: bool, threads: usize) -> Product<'_> {
        let [batches, rows, depth, columns] = extents;
        let [down, across] = grid(rows, columns, (rows * depth).saturating_mul(columns), threads.div_ceil(batches));
        let tiles =
            parts(rows, down, 1).flat_map(|rows| column_parts(columns, across).map(move |part| [rows.clone(), part]));
        Product { blas, extents, shares_left, tiles: tiles.collect() }
    }
}

impl Plan for Product<'_> {
    fn tasks(&self) -> usize {
        self.extents[0] * self.tiles.len()
    }

    unsafe fn run(&self, (result, left, right): Buffers, _: *mut f32, task: usize) -> Result<(), String> {
        let ([_, height, depth, width], batch) = (self.extents, task / self.tiles.len());
        let [rows, columns] = &self.tiles[task % self.tiles.len()];
        let row = batch * height + rows.start;
        // SAFETY: the tile lies inside the buffers.
        unsafe {
            let left = left.add(if self.shares_left { rows.start } else { row } * depth);
            let right = (right.add(batch * depth * width + columns.start), width, PLAIN);
            let result = (result.add(row * width + columns.start), width);
            self.blas.multiply([rows.len(), depth, columns.len()], result, left, right);
        }
        Ok(())
    }
}

/// A product of the weights and the image's windows, which are laid out as rows a few at a time.
pub(super) struct Convolution<'a> {
    blas: &'a Blas,
    filtering: Filtering,
    tiles: Vec<Tile>,
}

impl Convolution<'_> {
    pub fn new(blas: &Blas, filtering: Filtering, threads: usize) -> Convolution<'_> {
        Convolution { blas, filtering, tiles: filtering.tiles(threads) }
    }

    /// # Safety
    /// `image` must be whole, and `rows` must have room for a window of each of `pixels`.
    unsafe fn unroll(&self, image: *const f32, pixels: Range<usize>, mut rows: *mut f32) {
        let Filtering { channels, kernel, .. } = self.filtering;
        for pixel in pixels {
            for tap in 0..kernel[0] * kernel[1] {
                // SAFETY: the pixel is inside the image, and the tap inside its row.
                unsafe {
                    match self.filtering.source(pixel, tap) {
                        Some(from) => rows.copy_from_nonoverlapping(image.add(from), channels),
                        None => rows.write_bytes(0, channels),
                    }
                    rows = rows.add(channels);
                }
            }
        }
    }
}

impl Plan for Convolution<'_> {
    fn tasks(&self) -> usize {
        self.tiles.len()
    }

    fn scratch_bytes(&self) -> usize {
        let rows = if self.filtering.is_pointwise() { 0 } else { UNROLLED_PIXELS.min(self.filtering.pixels()) };
        rows * self.filtering.depth() * size_of::<f32>()
    }

    unsafe fn run(&self, (result, image, weights): Buffers, scratch: *mut f32, task: usize) -> Result<(), String> {
        let (filtering, tile) = (&self.filtering, &self.tiles[task]);
        let (pixels, depth) = (filtering.pixels_of(tile), filtering.depth());
        let calls = if filtering.is_pointwise() { 1 } else { pixels.len().div_ceil(UNROLLED_PIXELS) };
        for part in parts(pixels.len(), calls, 1) {
            let first = pixels.start + part.start;
            // SAFETY: the tile lies inside the buffers, and the scratch memory holds a part's windows.
            unsafe {
                let rows = if filtering.is_pointwise() {
                    image.add(first * depth)
                } else {
                    self.unroll(image, first..first + part.len(), scratch);
                    scratch.cast_const()
                };
                let filters = (weights.add(tile.columns.start * depth), depth, TRANSPOSED);
                let result = (result.add(first * filtering.columns + tile.columns.start), filtering.columns);
                self.blas.multiply([part.len(), depth, tile.columns.len()], result, rows, filters);
            }
        }
        Ok(())
    }
}
