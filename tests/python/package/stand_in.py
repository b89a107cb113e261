"""The same calls on Kernway and on ONNX Runtime."""

import json
import pickle
import queue
import warnings

import kernway
import kernway.backend
import kernway.onnxruntime
import numpy as np
import onnx
import onnxruntime
from models import DIGITS, IMAGES, Case, model, peer, unary

X = np.arange(6, dtype=np.float32).reshape(2, 3)


def described(arguments):
    return [(argument.name, argument.type, argument.shape) for argument in arguments]


class StandIn(Case):
    def assert_runs_alike(self, source, *feeds):
        ours, theirs = kernway.InferenceSession(source), peer(source)
        self.assertEqual(described(ours.get_inputs()), described(theirs.get_inputs()))
        for feed in feeds:
            self.assert_same(ours.run(None, feed), theirs.run(None, feed))
        return ours

    def test_a_model_as_a_path_or_as_bytes_gives_what_onnxruntime_does(self):
        theirs = peer(DIGITS)
        for source in str(DIGITS), DIGITS, DIGITS.read_bytes():
            ours = self.assert_runs_alike(source, IMAGES)
        self.assertEqual(described(ours.get_outputs()), described(theirs.get_outputs()))
        for names in [], ["confidence"], ["confidence", "digit"], ("digit",):
            self.assert_same(ours.run(output_names=names, input_feed=IMAGES), theirs.run(names, IMAGES))

    def test_metadata_and_declarations_are_the_models(self):
        header = ', producer_name: "me", domain: "org.x", model_version: 7, doc_string: "é", metadata_props: ["a": "b"]'
        text = "named (float[?, 3] x, double[n] d, float[3] w = {1, 2, 3}) => (float[?, ?] y) { y = Add(x, w) }"
        source = model(text, header)
        ours, theirs = self.assert_runs_alike(source, {"x": X, "d": np.zeros(1)}), peer(source)
        self.assertEqual(described(ours.get_outputs()), described(theirs.get_outputs()))
        for name, value in vars(ours.get_modelmeta()).items():
            self.assertEqual(value, getattr(theirs.get_modelmeta(), name), name)

    def test_options_have_onnxruntimes_attributes_and_values(self):
        for name in "GraphOptimizationLevel", "ExecutionMode", "ExecutionOrder":
            for member, value in getattr(onnxruntime, name).__members__.items():
                self.assertEqual(getattr(kernway, name)[member], int(value))
        for name in "SessionOptions", "RunOptions":
            ours, theirs = getattr(kernway, name)(), getattr(onnxruntime, name)()
            for attribute, kind in vars(type(theirs)).items():
                if isinstance(kind, property) and attribute != "training_mode":
                    value = getattr(theirs, attribute)
                    self.assertEqual(getattr(ours, attribute), getattr(value, "value", value), attribute)
        self.assertEqual(kernway.onnxruntime.__version__, onnxruntime.__version__)
        self.assertIs(kernway.onnxruntime.InferenceSession, kernway.InferenceSession)

    def test_options_choose_threads_and_dimensions_and_save_a_model(self):
        sessions, folder = [], self.folder()
        for library in kernway, onnxruntime:
            options = library.SessionOptions()
            options.intra_op_num_threads, options.log_severity_level = 3, 3
            options.optimized_model_filepath = str(folder / f"{library.__name__}.onnx")
            options.add_free_dimension_override_by_name("batch", 10)
            options.add_session_config_entry("session.intra_op.allow_spinning", "0")
            sessions.append(library.InferenceSession(DIGITS, sess_options=options))
        self.assertEqual(*(described(session.get_inputs() + session.get_outputs()) for session in sessions))
        self.assertEqual((sessions[0].threads, sessions[0].inputs[0].shape), (3, [10, 1, 16, 16]))
        self.assert_same(peer(folder / "kernway.onnx").run(None, IMAGES), sessions[0].run(None, IMAGES))

    def test_a_provider_that_is_not_here_is_passed_over_with_a_warning(self):
        self.assertEqual(kernway.get_available_providers()[-1], "CPUExecutionProvider")
        with self.assertWarnsRegex(UserWarning, "CoreMLExecutionProvider"):
            session = kernway.InferenceSession(
                DIGITS, providers=[("CoreMLExecutionProvider", {}), "CPUExecutionProvider"]
            )
        self.assertEqual((session.get_providers(), session.device.name), (["CPUExecutionProvider"], "cpu"))
        with warnings.catch_warnings(action="error"):
            session.set_providers(["CPUExecutionProvider"], [{}])
        self.assertEqual(session.get_provider_options(), peer(DIGITS).get_provider_options())

    def test_sequences_are_lists_and_an_empty_optional_is_none(self):
        text = """g (seq(float[]) s, optional(float[2, 3]) o, float[2, 3] x)
            => (seq(float[]) t, bool has, optional(float[2, 3]) p) {
            t = SequenceInsert(s, x)
            has = OptionalHasElement(o)
            p = Identity(o)
        }"""
        self.assert_runs_alike(model(text), {"s": [X[0], X * 2], "o": X, "x": X}, {"s": [X], "o": None, "x": X})

    def test_a_free_extent_of_one_expands(self):
        text = "g (float[n, 1] x, int64[2] to) => (float[?, ?] y) { y = Expand(x, to) }"
        self.assert_runs_alike(model(text), {"x": X[:1, :1], "to": np.array([2, 2])})

    def test_a_sequence_of_known_length_is_one_output(self):
        for shape in "2, 3", "":
            text = f"""g (float[{shape}] x) => (seq(float[]) rows, float[{shape}] y) {{
                rows = SplitToSequence<keepdims = 0>(x)
                y = Neg(x)
            }}"""
            session = self.assert_runs_alike(model(text), {"x": X})
            self.assertEqual([len(rows) for rows in session.run(["rows"], {"x": X})], [2])

    def test_a_model_that_needs_shapes_or_values_is_compiled_for_those_of_each_run(self):
        of_any_rank = self.assert_runs_alike(
            model("g (float[] x) => (float[] y) { y = Neg(x) }"), {"x": X}, {"x": X[0]}
        )
        self.assert_same(pickle.loads(pickle.dumps(of_any_rank))(x=X)["y"], -X)
        with self.assertRaisesRegex(ValueError, "'x' is missing"):
            of_any_rank.run(None, {})
        broadcasting = model("g (float[n] a, float[m] b) => (float[?] y) { y = Add(a, b) }")
        session = self.assert_runs_alike(broadcasting, {"a": X[0], "b": X[1]}, {"a": X[0], "b": X[1, :1]})
        with self.assertRaises(kernway.InvalidInputError):
            session.run(None, {"a": X[0], "b": X[1, :2]})
        summing = model("g (float[2, 3] x, int64[1] axes) => (float[?, ?] y) { y = ReduceSum(x, axes) }")
        self.assert_runs_alike(summing, *({"x": X, "axes": axes} for axes in (np.int64([0]), np.int64([1]), [0])))

    def test_values_and_bindings_work_alike(self):
        results = []
        for library in kernway, onnxruntime:
            session, x, y = library.InferenceSession(unary("Neg")), X.copy(), np.zeros_like(X)
            value = library.OrtValue.ortvalue_from_numpy(x)
            self.assertEqual(value.data_ptr(), x.ctypes.data)
            facts = [value.shape(), value.data_type(), value.element_type(), value.device_name(), value.is_tensor()]
            arrays = [session.run_with_ort_values(["y"], {"x": value})[0].numpy(), *session.run(None, {"x": value})]
            binding = session.io_binding()
            binding.bind_cpu_input("x", x)
            binding.bind_output("y")
            session.run_with_iobinding(binding)
            arrays += [*binding.copy_outputs_to_cpu(), binding.get_outputs()[0].numpy().copy()]
            value.update_inplace(X * 2)
            binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
            binding.bind_output("y", "cpu", 0, np.float32, y.shape, y.ctypes.data)
            session.run_with_iobinding(binding)
            into = library.OrtValue.ortvalue_from_shape_and_type([2, 3], np.float32)
            binding.bind_ortvalue_input("x", value)
            binding.bind_ortvalue_output("y", into)
            session.run_with_iobinding(binding)
            results.append((facts, [*arrays, y, into.numpy().copy()]))
            binding.bind_ortvalue_output("y", library.OrtValue.ortvalue_from_numpy(X[0]))
            with self.assertRaises(kernway.InvalidInputError if library is kernway else RuntimeError):
                session.run_with_iobinding(binding)
        self.assertEqual(results[0][0], results[1][0])
        self.assert_same(results[0][1], results[1][1])

    def test_a_session_never_turns_to_another_model_at_its_path(self):
        path = self.folder() / "m.onnx"
        path.write_bytes(model("g (float[] x) => (float[] y) { y = Neg(x) }"))
        without_rank = kernway.InferenceSession(path)
        path.write_bytes(unary("Neg"))
        with_rank = kernway.InferenceSession(path)
        path.write_bytes(unary("Sigmoid"))
        for session in without_rank, with_rank:
            self.assert_same(session.run(None, {"x": X}), [-X])
        self.assertRaisesRegex(kernway.FileError, "has changed", with_rank.set_providers, ["cpu"])

    def test_an_asynchronous_run_calls_back(self):
        session, answers = kernway.InferenceSession(unary("Neg")), queue.Queue()
        session.run_async(None, {"x": X}, lambda *answer: answers.put(answer), "mine")
        outputs, *rest = answers.get()
        self.assert_same(outputs, [-X])
        self.assertEqual(rest, ["mine", ""])
        session.run_async(None, {}, lambda *answer: answers.put(answer), None)
        self.assertIn("missing", answers.get()[2])

    def test_profiling_writes_a_trace_of_runs_and_kernels(self):
        options = kernway.SessionOptions()
        options.enable_profiling, options.profile_file_prefix = True, str(self.folder() / "trace")
        session = kernway.InferenceSession(DIGITS, options)
        self.assert_same(session.run(None, IMAGES), session.run(None, IMAGES))
        with open(session.end_profiling()) as file:
            categories = [event["cat"] for event in json.load(file)]
        self.assertEqual((categories.count("Session"), set(categories)), (2, {"Session", "Node"}))

    def test_failures_raise_what_has_onnxruntimes_name_for_them(self):
        for library in kernway, kernway.onnxruntime, onnxruntime:
            errors = library.capi.onnxruntime_pybind11_state
            self.assertRaises(errors.NoSuchFile, library.InferenceSession, "absent.onnx")
            self.assertRaises(errors.InvalidProtobuf, library.InferenceSession, b"no model")
            self.assertRaises(TypeError, library.InferenceSession, 3)
            session = library.InferenceSession(unary("Neg"))
            self.assertRaises(errors.InvalidArgument, session.run, None, {"x": X[0]})
            self.assertRaises(ValueError, session.run, None, {})

    def test_the_onnx_backend_runs_models_and_nodes(self):
        prepared = kernway.backend.prepare(onnx.load(DIGITS))
        for inputs in IMAGES, IMAGES["images"], [IMAGES["images"]]:
            self.assert_same([*prepared.run(inputs)], peer(DIGITS).run(None, IMAGES))
        self.assertEqual(prepared.run(IMAGES)["digit"].tolist(), [*range(10)])
        node = onnx.helper.make_node("Clip", ["x", "", "top"], ["y"])
        self.assert_same([*kernway.backend.run_node(node, [X, np.float32(2)])], [np.minimum(X, 2)])
        self.assertTrue(kernway.backend.supports_device("CPU"))
        self.assertRaises(kernway.UnavailableError, kernway.backend.prepare, onnx.load(DIGITS), "ABACUS")
