"""Whole models through `torch.compile`, which must find the backend by its entry point."""

import gc
import unittest
import warnings

import torch
from torch import nn

STRICT = {"strict": True}


class Case(unittest.TestCase):
    def setUp(self):
        torch.manual_seed(0)
        torch.compiler.reset()
        self.enterContext(torch.no_grad())

    def assert_close(self, found, expected, tolerance=1e-4):
        self.assertEqual((found.shape, found.dtype, found.device), (expected.shape, expected.dtype, expected.device))
        self.assertLess((found - expected).float().norm() / expected.float().norm(), tolerance)


def small():
    return nn.Sequential(nn.Linear(8, 16), nn.GELU(), nn.Linear(16, 4)).eval()


def bert():
    import transformers

    sizes = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 128}
    return transformers.BertModel(transformers.BertConfig(vocab_size=99, **sizes)).eval()


class Models(Case):
    def test_a_torchvision_model_matches_eager(self):
        import torchvision

        model, images = torchvision.models.resnet18().eval(), torch.randn(2, 3, 96, 96)
        self.assert_close(torch.compile(model, backend="kernway", options=STRICT)(images), model(images))

    def test_an_encoder_matches_eager_at_any_size_after_one_compile(self):
        model = bert()
        compiled = torch.compile(model, backend="kernway", dynamic=True, options=STRICT)
        for stance, (batch, length) in zip(["default", "fail_on_recompile"], [(3, 11), (2, 29)], strict=True):
            ids, mask = torch.randint(99, (batch, length)), torch.ones(batch, length, dtype=torch.int64)
            mask[0, -4:] = 0
            with torch.compiler.set_stance(stance):
                found = compiled(ids, attention_mask=mask)
            self.assert_close(found.last_hidden_state, model(ids, attention_mask=mask).last_hidden_state)

    def test_torchs_own_transformer_layers_match_eager(self):
        x, padding = torch.randn(2, 5, 16), torch.tensor([[False] * 5, [False] * 3 + [True] * 2])
        causal = torch.ones(5, 5, dtype=torch.bool).triu(1)
        for is_norm_first, masks in (False, ()), (True, (None, padding)), (False, (causal, padding)), (True, (causal,)):
            form = {"norm_first": is_norm_first, "activation": "gelu" if is_norm_first else "relu"}
            layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True, **form).eval()
            self.assert_close(torch.compile(layer, backend="kernway", options=STRICT)(x, *masks), layer(x, *masks))
        attention = nn.MultiheadAttention(16, 2, batch_first=True).eval()
        for more in {"key_padding_mask": padding}, {"need_weights": False}:
            found = torch.compile(attention, backend="kernway", options=STRICT)(x, x, x, **more)
            torch.testing.assert_close(found, attention(x, x, x, **more))

    def test_a_decoder_generates_what_eager_does(self):
        import transformers

        sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 4, "num_key_value_heads": 2}
        model = transformers.LlamaForCausalLM(
            transformers.LlamaConfig(vocab_size=99, num_hidden_layers=2, **sizes)
        ).eval()
        options = {"max_new_tokens": 5, "do_sample": False, "output_logits": True, "return_dict_in_generate": True}
        expected = model.generate(prompt := torch.randint(3, 99, (1, 6)), **options)
        model.forward = torch.compile(model.forward, backend="kernway")
        with warnings.catch_warnings(action="error", category=UserWarning):
            self.assert_close(torch.cat(model.generate(prompt, **options).logits), torch.cat(expected.logits))


class Behaviour(Case):
    def test_graph_breaks_and_operators_without_a_form_stay_in_torch(self):
        def function(x):
            y = torch.linalg.inv(x @ x.T + torch.eye(4)).relu()
            return y.exp() if y.sum().item() > 0 else y

        x = torch.randn(4, 4)
        with self.assertLogs("kernway", "WARNING") as log:
            self.assert_close(torch.compile(function, backend="kernway")(x), function(x))
        self.assertIn("linalg_inv", log.output[0])

    def test_changed_weights_are_noticed(self):
        model, x = small(), torch.randn(3, 8)
        compiled = torch.compile(model, backend="kernway", options=STRICT)
        for change in [
            lambda: None,
            lambda: model[0].weight.data.mul_(2),
            lambda: model[0].weight.data[2].zero_(),
            lambda: model[2].weight[1, 5].add_(1),
            lambda: setattr(model[2], "bias", nn.Parameter(torch.randn(4))),
            *[lambda: model.load_state_dict(small().state_dict())] * 3,
        ]:
            change()
            self.assert_close(compiled(x), model(x))

    def test_an_uncounted_write_to_a_large_weight_is_found_with_a_warning(self):
        model, x = nn.Linear(1024, 512), torch.randn(1, 1024)
        compiled = torch.compile(model, backend="kernway", options=STRICT)
        compiled(x)
        model.weight.data[400] = 0
        with self.assertWarnsRegex(UserWarning, "may have used its old values"):
            for _ in range(5):
                found = compiled(x)
        self.assert_close(found, model(x))

    def test_weights_that_move_or_are_replaced_leave_no_build_behind(self):
        from kernway.torch._segment import _Build

        def builds():
            gc.collect()
            return sum(type(one) is _Build for one in gc.get_objects())

        model, x, before = nn.Sequential(nn.Linear(8, 1 << 16), nn.Linear(1 << 16, 4)), torch.randn(3, 8), builds()
        compiled = torch.compile(model, backend="kernway", options=STRICT)

        def replace():
            model.load_state_dict({name: value * 2 for name, value in model.state_dict().items()}, assign=True)

        for change in lambda: None, model[0].share_memory, replace, replace, replace:
            change()
            self.assert_close(compiled(x), model(x))
        self.assertLessEqual(builds(), before + 1)

    def test_a_buffer_that_the_model_writes_is_not_frozen(self):
        class Remembers(nn.Module):
            def __init__(self):
                super().__init__()
                self.register_buffer("past", torch.zeros(64, 8))

            def forward(self, x):
                total = self.past.sum(0) + x
                self.past[3] = x
                return total

        with torch.inference_mode():
            model, compiled = Remembers(), torch.compile(Remembers(), backend="kernway", options=STRICT)
            for x in torch.randn(3, 8):
                self.assert_close(compiled(x.clone()), model(x))

    def test_an_unknown_device_is_an_error(self):
        compiled = torch.compile(small(), backend="kernway", options=STRICT | {"device": "opencl:first"})
        self.assertRaisesRegex(Exception, "opencl:first", compiled, torch.randn(3, 8))

    def test_modules_that_share_a_graph_keep_their_own_weights(self):
        models, x = [small(), small()], torch.randn(3, 8)
        call = torch.compile(lambda model, x: model(x), backend="kernway", options=STRICT)
        with torch.inference_mode():
            for model in models * 2:
                self.assert_close(call(model, x), model(x))

    def test_writes_views_and_strides_are_as_in_eager(self):
        def function(x, total):
            total += x.sum()
            y = x * 2
            return y, y[:, 1:].mT, x[0]

        x, total = torch.randn(2, 3, 4, 5).contiguous(memory_format=torch.channels_last), torch.zeros(())
        found = torch.compile(function, backend="kernway", options=STRICT)(x, total)
        self.assert_close(total, x.sum())
        for one, expected in zip(found, function(x, total), strict=True):
            torch.testing.assert_close(one, expected, check_stride=True)
        self.assertEqual(found[0].untyped_storage().data_ptr(), found[1].untyped_storage().data_ptr())
        self.assertEqual(found[2].data_ptr(), x.data_ptr())

    def test_a_bad_index_raises_what_eager_does(self):
        compiled = torch.compile(nn.Embedding(5, 3), backend="kernway")
        for index in -1, 5:
            self.assertRaises(IndexError, compiled, torch.tensor([0, index]))

    def test_a_half_precision_model_keeps_its_type(self):
        model, x = small().bfloat16(), torch.randn(3, 8).bfloat16()
        self.assert_close(torch.compile(model, backend="kernway", options=STRICT)(x), model(x), 2e-2)

    def test_training_runs_in_torch_and_says_so(self):
        model, x = small(), torch.randn(3, 8)
        with torch.enable_grad():
            [expected] = torch.autograd.grad(model(x).sum(), model[0].weight)
            with self.assertWarnsRegex(UserWarning, "does not train"):
                torch.compile(model, backend="kernway")(x).sum().backward()
            self.assert_close(model[0].weight.grad, expected)
            with self.assertRaisesRegex(Exception, "does not train"):
                torch.compile(model, backend="kernway", options=STRICT)(x)
