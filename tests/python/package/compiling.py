"""Modules, the cache, the hub, tensor expressions, profiles and the tuner."""

import http.server
import logging
import os
import pickle
import threading
from unittest import mock

import decoders
import kernway
import numpy as np
from kernway import expr
from models import DIGITS, IMAGES, Case, model, peer, unary

RANDOM = np.random.default_rng(0)


def floats(*shape):
    return RANDOM.standard_normal(shape, np.float32)


class Hub(http.server.BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.send_response(200 if self.path == "/some/digits/resolve/main/model.onnx" else 404)
        self.send_header("x-repo-commit", "c0ffee")
        self.send_header("content-length", str(DIGITS.stat().st_size))
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(DIGITS.read_bytes())

    def log_message(self, *_):
        pass


class Modules(Case):
    def compiles(self, make) -> bool:
        with self.assertLogs("kernway", "INFO") as log:
            logging.getLogger("kernway").info("start")
            make()
        return any("compiling" in line for line in log.output)

    def test_a_module_survives_files_bytes_and_pickling(self):
        module, path, expected = kernway.compile(DIGITS), self.folder() / "m.kwm", peer(DIGITS).run(None, IMAGES)
        module.save(path)
        self.assertEqual(path.read_bytes(), module.to_bytes())
        modules = [kernway.Module.open(path), kernway.Module.from_bytes(memoryview(module.to_bytes()))]
        sessions = [*(one.load() for one in modules), kernway.load(path), kernway.InferenceSession(module.to_bytes())]
        sessions += [
            pickle.loads(pickle.dumps(one)) for one in (module.load(threads=3), kernway.InferenceSession(DIGITS))
        ]
        for session in [*sessions, pickle.loads(pickle.dumps(module)).load()]:
            self.assert_same(session.run(None, IMAGES), expected)
        self.assertEqual((sessions[4].threads, sessions[5].get_modelmeta().producer_name), (3, "pytorch"))
        self.assertEqual(sessions[0].inputs, [kernway.Port("images", np.float32, ["batch", 1, 16, 16], "tensor")])
        self.assertEqual([sessions[0].target], module.targets)

    def test_the_second_session_comes_from_the_cache_and_a_change_does_not(self):
        path = self.folder() / "m.onnx"
        for operator, source in ("Floor", path), ("Ceil", path), ("Round", unary("Round")), ("Sign", unary("Sign")):
            path.write_bytes(unary(operator))
            self.assertEqual([self.compiles(lambda s=source: kernway.InferenceSession(s)) for _ in "12"], [True, False])
            x = floats(2, 3)
            self.assert_same(kernway.InferenceSession(source)(x=x)["y"], getattr(np, operator.lower())(x))
        self.assertTrue(self.compiles(lambda: kernway.compile(path, cache=False)))
        self.assertTrue(self.compiles(lambda: kernway.compile(path, shapes={"x": (2, 3)})))

    def test_a_model_comes_from_a_hub(self):
        server = http.server.HTTPServer(("127.0.0.1", 0), Hub)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        place = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HOME": str(self.folder())}
        with server, mock.patch.dict(os.environ, place, NO_PROXY="127.0.0.1", HF_TOKEN=""):
            self.assertEqual(kernway.InferenceSession("hf://some/digits")(IMAGES)["digit"].tolist(), [*range(10)])
            self.assertRaisesRegex(kernway.UnavailableError, "does not exist", kernway.load, "hf://some/other")
            server.shutdown()

    def test_each_failure_has_its_class_and_pickles(self):
        data, neg = kernway.compile(unary("Neg")).to_bytes(), unary("Neg")
        gather = kernway.load(model("g (float[3] x, int64 i) => (float y) { y = Gather(x, i) }"))
        for error, words, fail in [
            (kernway.FileError, "absent.onnx", lambda: kernway.compile("absent.onnx")),
            (kernway.FileError, "no records", lambda: kernway.compile(neg, records="absent")),
            (kernway.InvalidModelError, "web page", lambda: kernway.compile(b"<html>")),
            (kernway.InvalidModelError, "nothing", lambda: kernway.compile(expr.Program("output y = nothing"))),
            (kernway.InvalidModuleError, "cut off", lambda: kernway.Module.from_bytes(data[:-1])),
            (kernway.InvalidModuleError, "empty", lambda: kernway.Module.from_bytes(b"")),
            (kernway.UnsupportedError, "Unheard", lambda: kernway.InferenceSession(unary("Unheard"))),
            (kernway.UnsupportedError, "abacus", lambda: kernway.load(neg, "abacus")),
            (kernway.UnsupportedError, "already compiled", lambda: kernway.load(data, shapes={"x": [1, 1]})),
            (kernway.UnavailableError, "aarch64", lambda: kernway.compile(neg, targets="aarch64").load()),
            (kernway.InvalidInputError, "threads", lambda: kernway.load(data, threads=-1)),
            (kernway.InvalidInputError, "give sizes", lambda: kernway.compile(neg, shapes={"x": [-1, 2]})),
            (kernway.InvalidInputError, "index 3", lambda: gather(x=floats(3), i=3)),
            (kernway.InvalidInputError, "seconds", lambda: gather.profile({}, float("nan"))),
            (TypeError, "no option 'target'", lambda: kernway.compile(neg, target="cpu")),
        ]:
            with self.subTest(words):
                with self.assertRaisesRegex(error, words) as raised:
                    fail()
                again = pickle.loads(pickle.dumps(raised.exception))
                self.assertEqual((type(again), str(again)), (error, str(raised.exception)))

    def test_a_profile_names_the_models_nodes_and_counts_its_work(self):
        product = model("g (float[8, 16] a, float[16, 32] b) => (float[8, 32] c) { [mine] c = MatMul(a, b) }")
        profile = kernway.load(product).profile({"a": floats(8, 16), "b": floats(16, 32)}, seconds=0)
        self.assertEqual(sum(step.flops for step in profile.steps), 2 * 8 * 16 * 32)
        self.assertGreaterEqual(profile.runs, 5)
        self.assertIn("mine", str(profile))
        self.assertIn(profile.steps[-1].kernel, kernway.emit(product, "plan"))

    def test_a_decoder_keeps_its_cache(self):
        decoder = decoders.Decoder(next(iter(decoders.STYLES)))
        source = decoder.build().SerializeToString()
        session, theirs = kernway.load(source, keep_cache=True), decoders.Conversation(decoder, peer(source), 1)
        cache = session.cache()
        for ids in np.int64([[1, 2, 3]]), np.int64([[4]]):
            end = cache.positions + ids.size
            feed = {"input_ids": ids, "attention_mask": [[1] * end], "position_ids": [[*range(cache.positions, end)]]}
            [logits] = session.run_cached(cache, None, {port.name: feed[port.name] for port in session.inputs})
            np.testing.assert_allclose(logits, theirs.add(ids), atol=1e-4)
        self.assertEqual(cache.positions, 4)


class Expressions(Case):
    def product(self):
        program = expr.Program()
        a, b = program.input("a", np.float32, ["m", "d"]), program.input("b", "f32", ["d", "n"])
        k = program.axis("k", a.shape[1])
        c = program.compute("c", [a.shape[0], b.shape[1]], lambda i, j: expr.sum(a[i, k] * b[k, j], k))
        program.output(c)
        return program, program.on_cpu(c), k

    def test_a_scheduled_product_matches_numpy_and_an_illegal_schedule_is_refused(self):
        program, c, k = self.product()
        io, jo, ii, ji = c.tile("i", "j", 3, 8)
        c.reorder(jo, io, k, ii, ji)
        c.unroll(ii)
        c.vectorize(ji)
        c.parallel(jo)
        c.cache_read("b").compute_at(c, jo)
        a, b = floats(7, 5), floats(5, 19)
        self.assert_same(kernway.load(program)(a=a, b=b)["c"], a @ b)
        self.assertNotEqual(kernway.emit(program, "kir"), kernway.emit(self.product()[0], "kir"))
        program, c, k = self.product()
        c.parallel(k)
        self.assertRaisesRegex(kernway.InvalidModelError, r"c\.parallel\(k\)", kernway.compile, program)

    def test_operators_keep_pythons_meaning(self):
        forms = [
            lambda f, x, y: x - (y - 1) - -2 * (x + y) / (3 / (1 + x * x)),
            lambda f, x, y: (-x) ** 2 - x**2 + (-2.0) ** 2 * 2**y + np.float32(1e-7) * -(x + y),
            lambda f, x, y: (x * 9 // 2) % 3 + abs(y) + f.minimum(x, float("inf")),
            lambda f, x, y: f.where(((x > 0) | (y > 0)) & ~(x < y), f.where(y != x, x, 1), f.exp(y)) * 2,
        ]
        program, x, y = expr.Program(), floats(40), floats(40)
        a, b = (program.input(name, "f32", ["n"]) for name in "xy")
        for number, form in enumerate(forms):
            program.output(program.compute(f"z{number}", a.shape, lambda i, form=form: form(expr, a[i], b[i])))
        self.assert_same(kernway.load(program).run(None, {"x": x, "y": y}), [form(np, x, y) for form in forms])
        self.assertRaisesRegex(TypeError, "where", bool, a[0] > 0)
        self.assertRaisesRegex(kernway.InvalidModelError, "not a name", program.input, "x; output x", "f32", [])

    def test_a_condition_guards_a_read_and_a_program_stands_for_an_operator(self):
        program = expr.Program()
        x, by = program.input("x", "f32", ["n", "m"]), program.parameter("by", 1)
        program.output(program.compute("y", x.shape, lambda i, j: expr.where((j >= by) & (x[i, j - by] > 0), 1.0, 0.0)))
        source = model("g (float[n, m] x) => (float[n, m] y) { y = Shifted<by = 2>(x) }")
        found = kernway.load(source, operators={"Shifted": program})(x=[[1, -1, 1, 5, 5]])["y"]
        self.assertEqual(found.tolist(), [[0, 0, 1, 0, 1]])

    def test_the_tuner_tries_a_schedules_knobs(self):
        program, c, k = self.product()
        _, lanes = c.split("j", c.knob(2, 8))
        c.reorder(k, lanes)
        c.vectorize(lanes)
        inputs, records, heard = {"a": floats(8, 8), "b": floats(8, 64)}, self.folder() / "records", []
        [report] = kernway.tune(program, inputs, threads=1, records=records, on_progress=heard.append)
        self.assertTrue(report.is_exhausted and report.candidates > 0 and report.default_seconds > 0 and heard)
        self.assertEqual(report.failed_trials, 0)
        self.assert_same(kernway.load(program, records=records)(inputs)["c"], inputs["a"] @ inputs["b"])
