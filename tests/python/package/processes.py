"""Threads, signals, forks and nodes. Work that a test must stop would otherwise last for hours."""

import gc
import logging
import os
import signal
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import kernway
import numpy as np
from models import DIGITS, IMAGES, SLOW, Case, model, peer, unary

NODE, KEY = os.environ["TEST_NODE"], os.environ["TEST_KEY"]
REMOTE = kernway.Device(f"{NODE}/cpu", key_file=KEY)
EXPECTED = peer(DIGITS).run(None, IMAGES)
HUGE, SMALL = {"x": np.zeros(1 << 20, np.float32)}, {"x": np.zeros(2, np.float32)}
SMALL_ANSWER = [np.full(2, 2 * np.sin(np.arange(4)).sum(), np.float32)]
ENDLESS_LOOP = """g (int64 n, float x) => (float y) {
    y = Loop(n, , x) <body = b (int64 i, bool c, float v) => (bool d, float w) { d = Identity(c)  w = Cos(v) }>
}"""

signal.signal(signal.SIGINT, signal.default_int_handler)


def press_ctrl_c(*_):
    os.kill(os.getpid(), signal.SIGINT)


class Threads(Case):
    def test_threads_share_a_session(self):
        session = kernway.InferenceSession(DIGITS)
        batches = [IMAGES["images"][start % 9 :] for start in range(64)]
        with ThreadPoolExecutor(4) as pool:
            found = pool.map(lambda images: session(images=images)["digit"].tolist(), batches)
        self.assertEqual([*found], [[*range(start % 9, 10)] for start in range(64)])

    def test_another_thread_works_during_a_run_and_can_end_it(self):
        session, options = kernway.load(SLOW), kernway.RunOptions()
        threading.Timer(0.2, setattr, (options, "terminate", True)).start()
        self.assertRaises(kernway.TerminatedError, session.run, None, HUGE, options)
        self.assertRaises(kernway.TerminatedError, session.run, None, SMALL, options)
        options.terminate = False
        self.assert_same(session.run(None, SMALL, options), SMALL_ANSWER)


class CtrlC(Case):
    def assert_interrupted(self, session, inputs):
        with self.assertRaises(KeyboardInterrupt):
            threading.Timer(0.2, press_ctrl_c).start()
            session.run(None, inputs)

    def test_it_ends_a_kernel_and_the_session_goes_on(self):
        for threads in 1, 2:
            self.assert_interrupted(session := kernway.load(SLOW, threads=threads), HUGE)
            self.assert_same(session.run(None, SMALL), SMALL_ANSWER)

    def test_it_ends_a_loop(self):
        self.assert_interrupted(kernway.load(model(ENDLESS_LOOP)), {"n": (1 << 31) - 1, "x": 0.0})

    def test_it_ends_the_wait_for_a_node(self):
        # Other settings give it a worker of its own, which stays busy until its link closes.
        self.assert_interrupted(kernway.load(SLOW, kernway.Device(REMOTE.name, key_file=KEY, tls=False), 1), HUGE)

    def test_a_handler_that_does_not_raise_lets_the_run_go_on_and_may_run_the_session(self):
        session, answers = kernway.load(SLOW), []

        def handle(*_):
            answers.append(session.run(None, SMALL))
            if len(answers) == 2:
                raise TimeoutError
            signal.setitimer(signal.ITIMER_REAL, 0.05)

        signal.signal(signal.SIGALRM, handle)
        with self.assertRaises(TimeoutError):
            signal.setitimer(signal.ITIMER_REAL, 0.05)
            session.run(None, HUGE)
        self.assert_same(answers, [SMALL_ANSWER] * 2)

    def test_it_ends_a_compile(self):
        log, returned = logging.getLogger("kernway"), threading.Event()

        def hold_the_compile(_):
            press_ctrl_c()
            returned.wait()

        with mock.patch.object(log, "info", hold_the_compile), self.assertRaises(KeyboardInterrupt):
            kernway.compile(DIGITS, cache=False)
        returned.set()
        self.assert_same(kernway.load(DIGITS).run(None, IMAGES), EXPECTED)

    def test_it_ends_tuning(self):
        reports = []

        def on_progress(report):
            reports.append(report)
            if len(reports) == 1:
                press_ctrl_c()

        with self.assertRaises(KeyboardInterrupt):
            kernway.tune(DIGITS, IMAGES, budget=36000, records=self.folder() / "records", on_progress=on_progress)
        self.assertFalse(reports[-1].is_exhausted)


class Forks(Case):
    def in_child(self, work):
        if (child := os.fork()) == 0:
            try:
                signal.signal(signal.SIGALRM, signal.SIG_DFL)
                signal.alarm(120)
                work()
                os._exit(0)
            finally:
                traceback.print_exc()
                os._exit(1)
        self.assertEqual(os.waitpid(child, 0)[1], 0)

    def test_a_child_runs_drops_and_compiles_sessions_and_the_parent_goes_on(self):
        sessions = [kernway.load(DIGITS, device, threads=2) for device in ("cpu", REMOTE) * 2]
        resident = sessions[1].upload(IMAGES["images"])

        def work():
            del sessions[2:]
            gc.collect()
            for session in sessions:
                self.assert_same(session.run(None, IMAGES), EXPECTED)
            self.assertEqual(kernway.load(unary("Abs"), cache=False)(x=[[-2]])["y"].tolist(), [[2]])
            self.assertRaisesRegex(kernway.UnavailableError, "fork", resident.numpy)
            sessions.clear()

        for _ in range(2):
            for session in sessions:
                self.assert_same(session.run(None, IMAGES), EXPECTED)
            self.in_child(work)
        self.assert_same(resident.numpy(), IMAGES["images"])

    def test_a_child_is_refused_the_gpus_that_its_parent_has_used(self):
        kernway.get_available_providers()
        self.in_child(lambda: self.assertRaisesRegex(kernway.UnavailableError, "fork", kernway.load, DIGITS, "cuda:0"))


class Nodes(Case):
    def test_a_nodes_device_is_listed_chosen_and_runs_a_model(self):
        listed = {info.device: info for info in kernway.devices([NODE], key_file=KEY)}
        self.assertEqual(listed[REMOTE].targets, listed[kernway.Device("cpu")].targets)
        with mock.patch.dict(os.environ, KERNWAY_NODES=NODE, KERNWAY_KEY_FILE=KEY):
            sessions = [kernway.load(DIGITS, "any/cpu"), kernway.InferenceSession(DIGITS, providers=[REMOTE.name])]
        for session in sessions:
            self.assertEqual(session.device.name, REMOTE.name)
            self.assert_same(session.run(None, IMAGES), EXPECTED)

    def test_tensors_stay_on_a_node_between_runs(self):
        session, x = kernway.load(unary("Neg"), REMOTE), np.float32([[1, 2]])
        [once] = session.run_on_device(None, {"x": x})
        self.assertEqual((once.device, once.shape), (REMOTE.name, (1, 2)))
        self.assert_same([session(x=once)["y"], np.asarray(once), np.from_dlpack(once, device="cpu")], [x, -x, -x])
        self.assertRaisesRegex(BufferError, "numpy", np.from_dlpack, once)

    def test_a_wrong_key_is_refused(self):
        (key := self.folder() / "key").write_text("0" * 64)
        key.chmod(0o600)
        with self.assertRaisesRegex(kernway.UnavailableError, "key"):
            kernway.load(DIGITS, kernway.Device(REMOTE.name, key_file=key))
