//! The warp-wide instructions that every NVIDIA GPU has had since Ampere.
//!
//! A product takes 16 rows by 32 bytes on the left, and 8 columns by 32 bytes on the right. Of its sums, thread
//! `4 · quad + quad_lane` holds columns `2 · quad_lane` and the next, first of row `quad` and then of row `quad + 8`.

use kernway_base::DType;
use kernway_kir::{Builder, Cell, Type, Val};

pub(super) const WARP: usize = 32;
pub(super) const QUAD: usize = 4;
pub(super) const MMA_ROWS: usize = 16;
pub(super) const MMA_COLUMNS: usize = 8;
/// What one thread copies at a time, and one row of a matrix that `ldmatrix` loads.
pub(in crate::gpu) const PIECE_BYTES: usize = 16;

/// Starts copying a piece to scratch memory. Unless it `exists`, nothing is read and zeros are written.
pub(super) fn copy_piece<'b>(destination: Val<'b>, source: Val<'b>, exists: Val<'b>) {
    let b = destination.builder;
    let bytes = exists.select(b.bits(Type::scalar(DType::U32), PIECE_BYTES as u64), 0);
    b.ptx("cp.async.cg.shared.global [%0], [%1], 16, %2;", &[], &[destination, source, bytes]);
}

/// Makes a group of the copies started since the last one, even if there are none.
pub(super) fn commit_copies(b: &Builder) {
    b.ptx("cp.async.commit_group;", &[], &[]);
}

/// Waits until the whole block can see all but the last `pending` groups of copies.
pub(super) fn await_copies(b: &Builder, pending: usize) {
    b.ptx(&format!("cp.async.wait_group {pending};"), &[], &[]);
    b.barrier();
}

/// The row and the piece that a thread names to load a left side, or two right sides that are stored transposed.
pub(super) fn left_place(lane: Val<'_>) -> (Val<'_>, Val<'_>) {
    (lane & 15, lane >> 4)
}

/// The column and the piece that a thread names to load two right sides.
pub(super) fn right_place(lane: Val<'_>) -> (Val<'_>, Val<'_>) {
    ((lane & 7) + (lane >> 4) * MMA_COLUMNS, (lane >> 3) & 1)
}

/// Four matrices of eight pieces, each piece named by one thread.
pub(super) fn load_matrices(piece: Val<'_>) -> Val<'_> {
    load(piece, "")
}

/// The same, with the 16-bit elements of each matrix transposed.
pub(super) fn load_transposed(piece: Val<'_>) -> Val<'_> {
    load(piece, ".trans")
}

fn load<'b>(piece: Val<'b>, order: &str) -> Val<'b> {
    let text = format!("ldmatrix.sync.aligned.m8n8.x4{order}.shared.b16 {{%0, %1, %2, %3}}, [%4];");
    compute(&text, Type::vector(DType::U32, 4), &[piece])
}

/// A thread's sums for `count` products.
pub(super) fn zero_sums(b: &Builder, count: usize) -> Vec<Cell<'_>> {
    (0..count).map(|_| b.cell(b.bits(Type::vector(DType::F32, 4), 0))).collect()
}

/// Adds the products of one left side with two right sides to a pair of sums.
pub(super) fn multiply_pair<'b>(dtype: DType, sums: &[Cell<'b>], left: Val<'b>, rights: Val<'b>) {
    let (depth, name) = if dtype == DType::F32 { (8, "tf32") } else { (16, dtype.name()) };
    let text = format!(
        "mma.sync.aligned.m16n8k{depth}.row.col.f32.{name}.{name}.f32 \
         {{%0, %1, %2, %3}}, {{%4, %5, %6, %7}}, {{%8, %9}}, {{%0, %1, %2, %3}};"
    );
    for (position, &sum) in sums.iter().enumerate() {
        left.builder.ptx(&text, &[sum], &[left, rights.shuffle(2 * position..2 * position + 2)]);
    }
}

/// Combines an `f32` over the four threads that share a row.
pub(super) fn across_quad<'b>(value: Val<'b>, combine: impl Fn(Val<'b>, Val<'b>) -> Val<'b>) -> Val<'b> {
    [1, 2].into_iter().fold(value, |value, distance| {
        let text = format!("shfl.sync.bfly.b32 %0, %1, {distance}, 31, 0xffffffff;");
        combine(value, compute(&text, value.ty, &[value]))
    })
}

/// The larger `f32`, passing over a NaN on either side. That takes one instruction, where [`Val::max`] takes two.
pub(super) fn larger<'b>(x: Val<'b>, y: Val<'b>) -> Val<'b> {
    compute("max.f32 %0, %1, %2;", x.ty, &[x, y])
}

pub(super) fn exp2(x: Val<'_>) -> Val<'_> {
    compute("ex2.approx.ftz.f32 %0, %1;", x.ty, &[x])
}

fn compute<'b>(text: &str, ty: Type, inputs: &[Val<'b>]) -> Val<'b> {
    let b = inputs[0].builder;
    let result = b.cell(b.bits(ty, 0));
    b.ptx(text, &[result], inputs);
    result.get()
}
