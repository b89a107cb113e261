"""What goes into a run and what comes out: numpy, DLPack, and what is neither."""

import gc
import sys
import types
import weakref

import kernway
import ml_dtypes
import numpy as np
from models import Case, model, unary

NEGATE = kernway.load(unary("Neg"))
X = np.arange(24, dtype=np.float32).reshape(4, 6)


class Foreign:
    """A tensor of some other library: it has DLPack and nothing else."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


class Unversioned(Foreign):
    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()


def peak_megabytes() -> float:
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


class Arrays(Case):
    def test_an_input_is_read_where_it_lies(self):
        # Its pages are never touched, so only a copy would take memory.
        table = np.zeros((1 << 14, 1 << 13), np.float32)
        table[5, :3] = 1, 2, 3
        session = kernway.load(model("g (float[n, m] x, int64 i) => (float[m] y) { y = Gather(x, i) }"))
        before = peak_megabytes()
        for given in table, Foreign(table), Unversioned(table):
            self.assertEqual(session(x=given, i=5)["y"][:4].tolist(), [1, 2, 3, 0])
        self.assertLess(peak_megabytes() - before, table.nbytes / 4e6)

    def test_an_output_is_shared_with_numpy_and_dlpack_and_outlives_its_session(self):
        session = kernway.load(unary("Neg"))
        [array], [tensor] = session.run(None, {"x": X}), session.run_on_device(None, {"x": X})
        self.assertEqual(array.ctypes.data, array.base.data_ptr())
        self.assertEqual((tensor.shape, tensor.dtype, tensor.device), (X.shape, X.dtype, "cpu"))
        views = [tensor.numpy(), np.asarray(tensor), np.from_dlpack(tensor), np.from_dlpack(Unversioned(tensor))]
        self.assertEqual({view.ctypes.data for view in views}, {tensor.data_ptr()})
        for copy in np.from_dlpack(tensor, copy=True), np.array(tensor):
            self.assertFalse(np.shares_memory(copy, views[0]))
        self.assert_same(session.run(None, {"x": tensor}), [X])
        del session, tensor, views[:2]
        gc.collect()
        NEGATE(x=np.ones_like(X))
        self.assert_same([array, *views], [-X] * 3)
        self.assertTrue(array.flags.writeable and array.flags.c_contiguous and array.flags.aligned)

    def test_an_output_never_shares_memory_with_an_input_or_with_another_run(self):
        text = """g (float[n, m] x, bool c) => (float[n, m] y, float[n, m] z, float[2] w) <float[2] k = {1, 2}> {
            y = If(c) <then_branch = t () => (float[n, m] a) { a = Identity(x) },
                       else_branch = e () => (float[n, m] b) { b = Neg(x) }>
            z = Identity(y)
            w = Identity(k)
        }"""
        session, x = kernway.load(model(text)), X.copy()
        for output in session.run(None, {"x": x, "c": True}):
            self.assertTrue(output.any())
            output[:] = 0
        self.assert_same(session.run(None, {"x": x, "c": True}), [X, X, np.float32([1, 2])])
        for branch in True, False:
            given = X.copy()
            alive = weakref.ref(given)
            session(x=given, c=branch)
            del given
            self.assertIsNone(alive())

    def test_strided_unaligned_swapped_and_empty_arrays_work(self):
        unaligned = np.frombuffer(b"\0" + X.tobytes(), np.float32, offset=1).reshape(X.shape)
        self.assertFalse(unaligned.flags.aligned)
        strided = [X.T, X[::2, 1::2], X[::-1, ::-1], np.broadcast_to(X[0], (3, 6)), X[:0], X[:, 2:3], X[1:, 1:]]
        for array in [*strided, unaligned, X.astype(">f4"), np.asfortranarray(X), np.ma.masked_array(X)]:
            self.assert_same(NEGATE(x=array)["y"], -np.array(array, np.float32))
        for array in strided:
            self.assert_same(NEGATE(x=Foreign(array))["y"], -array)

    def test_every_type_of_element_goes_in_and_comes_out(self):
        names = "bool uint8 int8 uint16 int16 uint32 int32 uint64 int64 float16".split()
        others = {"double": np.float64, "bfloat16": ml_dtypes.bfloat16, "int4": ml_dtypes.int4}
        others |= {"float8e4m3fn": ml_dtypes.float8_e4m3fn, "float8e5m2": ml_dtypes.float8_e5m2}
        types = {name: name for name in names} | others
        ports = ", ".join(f"{name}[4, 6] x_{name}" for name in types)
        nodes = "\n".join(f"y_{name} = Transpose(x_{name})" for name in types)
        session = kernway.load(model(f"g ({ports}) => ({ports.replace('4, 6] x', '6, 4] y')}) {{ {nodes} }}"))
        inputs = {f"x_{name}": (X % 7).astype(dtype) for name, dtype in types.items()}
        foreign = inputs | {f"x_{name}": Foreign(inputs[f"x_{name}"]) for name in names}
        for feed in inputs, foreign, inputs | {"x_int64": inputs["x_int64"].astype(np.longlong)}:
            for given, output in zip(inputs.values(), session.run(None, feed), strict=True):
                self.assertEqual((output.dtype, output.tobytes()), (given.dtype, given.T.tobytes()))

    def test_any_byte_but_zero_is_true(self):
        odd = np.uint8([[0, 1, 2, 255]]).view(bool)
        self.assertEqual(kernway.load(unary("Not", "bool"))(x=odd)["y"].view(np.uint8).tolist(), [[1, 0, 0, 0]])

    def test_lists_take_the_models_type_unless_an_integer_would_change(self):
        self.assert_same(NEGATE.run(None, types.MappingProxyType({"x": [[1, 2.5]]})), [np.float32([[-1, -2.5]])])
        whole = kernway.load(unary("Neg", "int32"))
        self.assert_same(whole(x=[[1, 2]])["y"], np.int32([[-1, -2]]))
        for bad in [[1.5]], [[1 << 40]], [[1], [1, 2]], [["one"]], [[None]]:
            with self.assertRaisesRegex(kernway.InvalidInputError, 'input "x" cannot be made an array'):
                whole(x=bad)

    def test_a_wrong_type_shape_or_name_raises_with_the_cause(self):
        wrong = kernway.InputTypeError, kernway.InvalidInputError
        for names, feed, error, words in [
            (None, {"x": X.astype(np.float64)}, wrong[0], "holds float64, but the model takes float32"),
            (None, {"x": X.astype(np.complex64)}, wrong[0], "complex64"),
            (None, {"x": Foreign(X.astype(np.complex64))}, wrong[0], "DLPack's type 5"),
            (None, {"x": np.array([["a"]])}, wrong[0], "U1"),
            (None, {"x": X.astype(object)}, wrong[0], "object"),
            (None, {"x": "text"}, wrong[0], "is a str"),
            (None, [X], wrong[0], "must be a dict"),
            (None, {0: X}, wrong[0], "must be a str"),
            ("y", {"x": X}, wrong[0], "must be a list"),
            (None, {"x": X[0]}, wrong[1], "rank must be 2"),
            (None, {}, wrong[1], 'input "x" is missing'),
            (None, {"x": None}, wrong[1], 'input "x" is missing'),
            (None, {"x": X, "z": X}, wrong[1], 'no input "z"'),
            (["z"], {"x": X}, wrong[1], "no output 'z'"),
        ]:
            with self.subTest(words), self.assertRaisesRegex(error, words):
                NEGATE.run(names, feed)
        self.assertTrue(issubclass(wrong[0], TypeError) and issubclass(wrong[1], ValueError))
        self.assert_same(NEGATE(x=X)["y"], -X)

    def test_a_tensor_on_a_gpu_is_refused_by_a_session_on_the_cpu(self):
        binding = (session := kernway.InferenceSession(unary("Neg"))).io_binding()
        binding.bind_input("x", "cuda", 0, np.float32, [4, 6], 4096)
        binding.bind_output("y")
        with self.assertRaisesRegex(kernway.InvalidInputError, "is on cuda:0"):
            session.run_with_iobinding(binding)

    def test_runs_leak_no_reference(self):
        x = X.copy()
        counts = lambda: [sys.getrefcount(one) for one in (x, x.dtype, NEGATE)]  # noqa: E731
        before = counts()
        for _ in range(100):
            NEGATE.run_on_device(None, {"x": Foreign(x)})[0].__dlpack__()
            NEGATE.run(["y", "y"], {"x": x})
        self.assertEqual(counts(), before)
