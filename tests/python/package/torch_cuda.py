"""PyTorch's CUDA tensors in and out. It needs an NVIDIA GPU."""

import unittest

import kernway
import torch
from torch import nn
from torch_models import STRICT, Case, bert

DOUBLE = kernway.expr.Program("input x: f32[n, m]\noutput y[i, j] = 2 * x[i, j]")


@unittest.skipUnless(torch.cuda.is_available(), "PyTorch sees no CUDA device")
class Cuda(Case):
    def test_tensors_go_in_and_out_on_the_device(self):
        session, x = kernway.load(DOUBLE, "cuda:0"), torch.randn(64, 48, device="cuda")
        for given in x, x.T, x[1:], x[:0]:
            [tensor] = session.run_on_device(None, {"x": given})
            found = torch.from_dlpack(tensor)
            self.assertEqual((tensor.device, found.data_ptr() or tensor.data_ptr()), ("cuda:0", tensor.data_ptr()))
            del tensor
            self.assertTrue(torch.equal(found, given * 2))
        self.assertTrue(torch.equal(torch.from_numpy(session(x=x)["y"]), x.cpu() * 2))

    def test_nothing_crosses_the_bus(self):
        session, x = kernway.load(DOUBLE, "cuda:0"), torch.randn(1024, 1024, device="cuda")
        session.run_on_device(None, {"x": x})
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            torch.from_dlpack(session.run_on_device(None, {"x": x})[0])
        events = " ".join(event.name for event in profile.events())
        self.assertIn("DtoD", events)
        self.assertNotRegex(events, "HtoD|DtoH")

    def test_a_run_waits_for_the_producer_and_a_result_for_its_consumer(self):
        session = kernway.load(DOUBLE, "cuda:0")
        for stream in torch.cuda.default_stream(), torch.cuda.Stream():
            with torch.cuda.stream(stream):
                x = torch.zeros(512, 512, device="cuda")
                for _ in range(2):
                    session.run_on_device(None, {"x": x})
                torch.cuda._sleep(200_000_000)
                x += 1
                y = torch.from_dlpack(session.run_on_device(None, {"x": x})[0])
                torch.cuda._sleep(200_000_000)
                total = y.sum()
                del y
            with torch.cuda.stream(torch.cuda.Stream()):
                session.run_on_device(None, {"x": torch.zeros(512, 512).numpy()})
            stream.synchronize()
            self.assertEqual(total.item(), 2 * 512 * 512)

    def test_a_binding_reads_and_writes_pointers_and_checks_them(self):
        session = kernway.InferenceSession(DOUBLE, providers=["CUDAExecutionProvider"])
        self.assertEqual(session.get_providers(), ["CUDAExecutionProvider", "CPUExecutionProvider"])
        x, y, binding = torch.randn(4, 6, device="cuda"), torch.zeros(4, 6, device="cuda"), session.io_binding()
        binding.bind_input("x", "cuda", 0, "float32", x.shape, x.data_ptr())
        binding.bind_output("y", "cuda", 0, "float32", y.shape, y.data_ptr())
        session.run_with_iobinding(binding)
        self.assertTrue(torch.equal(y, x * 2))
        for shape, address in (x.shape, x.cpu().data_ptr()), ((1 << 16, 1 << 16), x.data_ptr()):
            binding.bind_input("x", "cuda", 0, "float32", shape, address)
            self.assertRaisesRegex(kernway.Error, "not in", session.run_with_iobinding, binding)

    def test_a_value_keeps_an_address_that_it_has_given(self):
        session = kernway.InferenceSession(DOUBLE, providers=["CUDAExecutionProvider"])
        ones, binding = torch.ones(4, 6).numpy(), session.io_binding()
        x, y = (kernway.OrtValue.ortvalue_from_numpy(ones, "cuda") for _ in range(2))
        binding.bind_ortvalue_input("x", x)
        binding.bind_ortvalue_output("y", y)
        session.run_with_iobinding(binding)
        addresses = x.data_ptr(), y.data_ptr()
        x.update_inplace(3 * ones)
        session.run_with_iobinding(binding)
        self.assertEqual(((x.data_ptr(), y.data_ptr()), y.numpy().tolist()), (addresses, (6 * ones).tolist()))

    def test_compiled_models_match_eager(self):
        torch.backends.cudnn.allow_tf32 = False
        layers = [nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(3600, 8)]
        model, images = nn.Sequential(*layers).eval().cuda(), torch.randn(2, 3, 32, 32, device="cuda")
        self.assert_close(torch.compile(model, backend="kernway", options=STRICT)(images), model(images))
        ids, mask = torch.randint(99, (2, 16), device="cuda"), torch.ones(2, 16, dtype=torch.int64, device="cuda")
        mask[0, -4:] = 0
        for dtype, tolerance in (torch.float32, 1e-4), (torch.float16, 1e-2):
            model = bert().to("cuda", dtype)
            found = torch.compile(model, backend="kernway", options=STRICT)(ids, mask).last_hidden_state
            self.assert_close(found, model(ids, mask).last_hidden_state, tolerance)
