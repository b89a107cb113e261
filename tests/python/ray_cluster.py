"""`kernway.ray` on a real local cluster of two nodes. `cargo xtask ray` runs it.

usage: ray_cluster.py KERNWAY [unittest's arguments], with the package and bench/ in PYTHONPATH
"""

import json
import os
import socket
import subprocess
import sys
import time
import unittest
import urllib.error
import urllib.request
from contextlib import contextmanager
from pathlib import Path

import kernway
import numpy as np
import ray_rig

DIGITS = ray_rig.EXAMPLES / "digits/digits.onnx"
[(INPUT, IMAGES)] = np.load(ray_rig.EXAMPLES / "digits/zero_to_nine.npz").items()
PEER = ray_rig.peer(DIGITS)
OUTPUTS = [output.name for output in PEER.get_outputs()]
OUTPUT, SCORES = OUTPUTS[0], PEER.run(None, {INPUT: IMAGES})[0]
SENTENCES = 10_000


def assert_scores(scores):
    np.testing.assert_allclose(np.asarray(scores), SCORES, rtol=1e-4, atol=1e-4)


def wait_until(holds):
    deadline = time.monotonic() + 120
    while not holds():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.1)


def listens(address):
    host, port = address.split(":")
    with socket.socket() as probe:
        return probe.connect_ex((host, int(port))) == 0


@contextmanager
def late_node(**options):
    node = ray_rig.add_node(cluster, **options)
    try:
        yield node
    finally:
        cluster.remove_node(node)
        wait_until(lambda: sum(machine["Alive"] for machine in ray.nodes()) == 2)


def digits(**more):
    return ray.data.from_items(
        [{"id": id, INPUT: image} | more for id, image in enumerate(IMAGES)], override_num_blocks=2
    )


class Data(unittest.TestCase):
    def test_sentences_are_embedded_as_by_onnxruntime_while_a_worker_is_killed(self):
        from embedding import MODEL, Tokenize, pool

        def signed(outputs, inputs):
            rows, node = len(inputs["input_ids"]), ray.get_runtime_context().get_node_id()
            return pool(outputs, inputs) | {"worker": np.full(rows, os.getpid()), "node": [node] * rows}

        texts, marker = ray_rig.sentences(SENTENCES, 1), Path.home() / "killed"
        preprocess = ray_rig.KillOnce(Tokenize(), SENTENCES // 2, marker)
        rows = ray_rig.dataset(texts, SENTENCES // 40)
        results = ray_rig.columns(kernway.ray.predict(rows, MODEL, actors=2, preprocess=preprocess, postprocess=signed))

        self.assertEqual(list(results["text"]), texts)
        np.testing.assert_allclose(results["embedding"], ray_rig.reference(texts), rtol=0, atol=1e-4)
        self.assertFalse(Path("/proc", marker.read_text(), "exe").exists())
        self.assertEqual(len(set(results["node"])), 2)

    def test_columns_named_as_inputs_give_way_to_outputs_and_the_rest_stay(self):
        results = ray_rig.columns(kernway.ray.predict(digits(label="kept"), os.path.relpath(DIGITS), batch_size=3))
        self.assertEqual(list(results), ["id", "label", *OUTPUTS])
        assert_scores(results[OUTPUT])

    def test_bad_input_is_refused_with_its_cause(self):
        with self.assertRaisesRegex(kernway.FileError, "no model at absent.onnx"):
            kernway.ray.predict(digits(), "absent.onnx")
        with self.assertRaisesRegex(kernway.InvalidInputError, "num_gpus must be"):
            kernway.ray.predict(digits(), DIGITS, num_gpus=-1)
        with self.assertRaisesRegex(TypeError, "no option 'precison'"):
            kernway.ray.SharedModel(DIGITS, precison="f16")
        with self.assertRaisesRegex(kernway.InvalidModelError, "cannot compile"):
            ray.get(ray.remote(lambda model: model.load()).remote(kernway.ray.SharedModel(b"no model")))

        def refusals(model):
            total = kernway.ray.Predictor(model, postprocess=lambda outputs, _: {"sum": outputs[OUTPUT].sum()})
            ragged, lists = np.empty(2, object), np.empty(10, object)
            ragged[:], lists[:] = [IMAGES[0], IMAGES[1, :, :2]], list(IMAGES)
            for batch in [{INPUT: lists}, {INPUT: ragged}, {"other": IMAGES}, {INPUT: IMAGES.astype(np.float64)}]:
                try:
                    total(batch)
                except kernway.InvalidInputError as error:
                    yield str(error)

        said = ray.get(ray.remote(lambda model: list(refusals(model))).remote(kernway.ray.SharedModel(DIGITS)))
        for text, words in zip(
            said, ["no row for each of the batch's 10", "differ in shape", INPUT, "64"], strict=True
        ):
            self.assertIn(words, text)


class Hardware(unittest.TestCase):
    def test_each_kind_of_processor_gets_one_compile_also_if_it_joins_late(self):
        @ray.remote
        def run(model):
            session = model.load()
            return session.target, session.threads, session({INPUT: IMAGES})[OUTPUT]

        def run_on(node):
            return ray.get(run.options(label_selector={"ray.io/node-id": node.node_id}).remote(model))

        copy = Path.home() / "digits.onnx"
        copy.write_bytes(DIGITS.read_bytes())
        model, own = kernway.ray.SharedModel(copy, cache=False), kernway.devices()[0].targets[0]
        results = [run_on(cluster.head_node)]
        with late_node(num_cpus=2, env_vars={"KERNWAY_CPU_LEVEL": "x86-64"}) as old:
            results.append(run_on(old))
            # A further compile would now fail.
            copy.unlink()
            results += [run_on(old), *map(run_on, cluster.worker_nodes - {old})]
        self.assertEqual([result[:2] for result in results], [(own, 1), ("x86-64", 1), ("x86-64", 1), (own, 1)])
        for _, _, scores in results:
            assert_scores(scores)

    def test_actors_ask_for_a_gpu_where_there_is_one_and_never_fall_back_in_silence(self):
        with late_node(num_gpus=1):
            if any(info.device.name.startswith(("cuda", "hip")) for info in kernway.devices()):
                assert_scores(ray_rig.columns(kernway.ray.predict(digits(), DIGITS))[OUTPUT])
                return
            with self.assertRaisesRegex(Exception, "Ray gave this actor a GPU"):
                kernway.ray.predict(digits(), DIGITS).materialize()


class Serve(unittest.TestCase):
    def post(self, body):
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            response = direct.open(self.url, body if isinstance(body, bytes | None) else json.dumps(body).encode())
        except urllib.error.HTTPError as refusal:
            response = refusal
        with response:
            return response.status, json.load(response)

    def test_a_deployment_outlives_its_script_and_a_replica_and_answers_http_and_handles(self):
        from ray import serve

        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        self.url = f"http://127.0.0.1:{port}/"
        serve.start(proxy_location="HeadOnly", http_options={"host": "127.0.0.1", "port": port})
        self.addCleanup(serve.shutdown)
        script = f"""if True:
            import os, numpy, ray, ray.serve, kernway.ray
            ray.init({cluster.address!r}, logging_level="ERROR")
            signed = lambda outputs, inputs: outputs | {{"worker": numpy.array(os.getpid())}}
            ray.serve.run(kernway.ray.deployment({str(DIGITS)!r}, postprocess=signed, health_check_period_s=1))"""
        subprocess.run([sys.executable, "-c", script], check=True)

        good = {INPUT: IMAGES.tolist()}
        status, first = self.post(good)
        self.assertEqual(status, 200)
        assert_scores(first[OUTPUT])
        for body, expected, words in [
            (None, 405, "POST"),
            (b"{", 400, "not JSON"),
            ([1], 400, "by name"),
            ({INPUT: [[1], [1, 2]]}, 400, "differ in length"),
            ({INPUT: "text"}, 400, "must be numbers"),
            ({INPUT: 1e300}, 400, "no float32"),
            ({INPUT: [1]}, 400, INPUT),
            (good | {"extra": 1}, 400, "extra"),
        ]:
            status, answer = self.post(body)
            self.assertEqual(status, expected, answer)
            self.assertIn(words, answer["error"])

        os.kill(first["worker"], 9)
        wait_until(lambda: not Path(f"/proc/{first['worker']}").exists())
        answer = serve.get_app_handle("default").run.remote({INPUT: IMAGES}).result(timeout_s=120)
        self.assertNotEqual(answer["worker"], first["worker"])
        assert_scores(answer[OUTPUT])


class Nodes(unittest.TestCase):
    def test_tune_and_exec_use_a_node_on_each_machine(self):
        program = Path.home() / "twice.kw"
        program.write_text("input x: f32[4]\noutput y[i] = 2 * x[i]\n")
        with kernway.ray.Nodes() as nodes:
            self.assertEqual(nodes.key_file.stat().st_mode & 0o077, 0)
            cpus = nodes.devices("cpu")
            self.assertEqual([device.name for device in cpus], [f"{address}/cpu" for address in nodes.addresses])
            self.assertEqual(len(cpus), 2)
            assert_scores(kernway.load(DIGITS, cpus[1], threads=1)({INPUT: IMAGES})[OUTPUT])
            self.assertEqual(len(kernway.tune(program, {"x": np.ones(4, np.float32)}, devices=cpus, threads=1)), 1)
            with self.assertRaisesRegex(kernway.UnavailableError, "2 of 2 nodes had not started"):
                kernway.ray.Nodes(timeout=0.5)
        self.assertFalse(any(map(listens, nodes.addresses)) or nodes.key_file.exists())
        with self.assertRaisesRegex(kernway.UnavailableError, "no machine"):
            kernway.ray.Nodes(num_gpus=1)

        script = f"kernway tune {program} --device all/cpu --threads 1 && kernway exec -- clinfo -l && exit 42"
        done = subprocess.run(self.under_ray(script), capture_output=True, text=True)
        self.assertEqual(done.returncode, 42, done.stderr)
        self.assertRegex(done.stderr, r"all/cpu is 127.0.0.1:\d+/cpu, 127.0.0.1:\d+/cpu")
        self.assertEqual(done.stdout.count("Device #"), 2, done.stdout)

    def test_nodes_stop_when_their_driver_is_killed(self):
        command = self.under_ray("echo $KERNWAY_NODES; exec cat")
        variables = os.environ | {"TMPDIR": str(Path.home())}
        with subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=variables
        ) as driver:
            addresses = driver.stdout.readline().strip().split(",")
            self.assertEqual(list(map(listens, addresses)), [True, True])
            driver.kill()
            wait_until(lambda: not any(map(listens, addresses)))

    def under_ray(self, script):
        return [sys.executable, "-m", "kernway.ray", "--address", cluster.address, "--", "sh", "-c", script]


if __name__ == "__main__":
    with ray_rig.two_nodes(Path(sys.argv.pop(1))) as cluster:
        import kernway.ray
        import ray

        unittest.main(verbosity=2)
