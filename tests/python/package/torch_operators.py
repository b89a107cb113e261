"""Each of the backend's forms beside eager PyTorch, with fixed sizes and with free ones."""

import unittest

import torch
import torch.nn.functional as F

NAN, INF = float("nan"), float("inf")


def elementwise(x, y, i):
    special = torch.where(i % 5 == 0, NAN, x)
    unary = "abs acos asin asinh atan atanh ceil cos cosh erf exp floor neg relu round sigmoid sign sin sinh tan tanh"
    positive = "log log1p expm1 reciprocal rsqrt sqrt acosh"
    layers = [F.silu, F.gelu, F.hardswish, F.hardsigmoid, F.relu6, F.leaky_relu, F.elu, F.softplus, F.mish]
    return [
        *(getattr(torch, name)(x.tanh() * 0.9) for name in unary.split()),
        *(getattr(torch, name)(x.abs() + 1) for name in positive.split()),
        *(layer(x * 4) for layer in layers),
        *(F.gelu(x, approximate="tanh"), torch.add(x, y, alpha=2), 1 - x, x / y, x**2, x**3, 2**x, x.abs() ** y),
        *(x.clamp(-0.5, 0.5), x.clamp(min=y), x.maximum(y), x.fmod(0.7), x.masked_fill(i > 0, -INF), x * x.shape[0]),
        *(special.isnan(), special.relu(), special.clamp(0, 1), special.sign(), special.maximum(y), special != special),
        *(special.amax(1), special.argmax(1), special.nan_to_num()),
    ]


def integers(x, y, i):
    b, small = i > 0, i.to(torch.int8)
    return [
        *(i / 2, i // 3, i // -3, i % 3, i % -3, i.fmod(3), i.div(3, rounding_mode="trunc"), i * 0.5, i**2, i + x),
        *(i & 6, i | 3, i ^ 5, ~i, ~b, b & (x > 0), b | (y < 0), b * b, b.logical_xor(x), b == (x > 0), b.float()),
        *(i < 2.5, i == 2, i >= x, small * 100, small + i, (x * 9).long(), (x * 9).to(torch.uint8), x.bool(), i.sqrt()),
        *(b.sum(), b.any(1), b.all(0), b.any(), i.cumsum(1), b.cumsum(0), small.sum(1), i.amax(0), x.double() * 0.1),
    ]


def halves(x, y, i):
    return [x.half(), x.bfloat16().float(), x.half() * 3, (x * 0 + 0.1).half() == 0.1, x.half() + y]


def reductions(x, y, i):
    return [
        *(x.sum(), x.sum((0, 2), keepdim=True), x.mean(), x.mean(-1), x.prod(1), x.amin((0, 1)), x.max(), x.argmax()),
        *(*x.max(1), *x.min(-1, keepdim=True), x.argmin(0), x.var(1), x.std((0, 2), correction=0), *torch.var_mean(x)),
        *(x.norm(dim=1), F.normalize(x), x.softmax(1), x.log_softmax(-1), x.cumsum(-1), *x.topk(2), x.logsumexp(1)),
    ]


def layout(x, y, i):
    n, written = x.shape[1], x.clone()
    written[:, 1:3] = y[:, :2]
    written[-1] += 1
    written[..., ::2] = 7
    views = [
        *(x.permute(2, 0, 1), x.flatten(1), x[None].squeeze(0), x[:, :1].expand(-1, n, -1), x[1], x[:, -1], x[:, 1:]),
        *(
            x[:, :-1],
            x[:, -2:],
            x[..., 1::2],
            x[:, : n // 2],
            x[:, n // 2 :],
            x[:, 2:100],
            *x.chunk(2, -1),
            *x.unbind(2),
        ),
        *(
            torch.cat([x, i], 1),
            torch.stack([x, y]),
            x.flip(0, 2),
            x.roll(1, 1),
            x.repeat(2, 1, 2, 1),
            x.tril(),
            x.triu(1),
        ),
        *(
            F.pad(x, (1, 2, 0, 1), value=3),
            F.pad(x, (-1, 1)),
            F.pad(x, (1, 2), "reflect"),
            F.pad(x, (2, 0), "replicate"),
        ),
        *(torch.arange(n), torch.arange(n, 0, -2), torch.arange(0.5, 3, 0.25), torch.ones(n, 2), torch.zeros_like(i)),
        written,
    ]
    return [view * 2 for view in views] + views


def indexing(x, y, i):
    rows, signed = i.abs() % 3, i % 3 - 1
    first, second = rows[0, :, :1], signed[0, :1, :]
    return [
        *(F.embedding(rows, x[0]), x.index_select(1, rows[0, 0]), x.gather(1, rows), x.gather(2, rows[:2, :2])),
        *(x[signed[0]], x[:, signed[0]], x[:, first, second], x[rows[0], signed[1]], x[:, rows[0], signed[1]]),
        *(x[first, :, second], x[rows[0, 0], rows[0, 1], rows[0, 2]]),
    ]


def windows(x, y, i):
    image, w = torch.cat([x, y]).view(2, *x.shape).repeat(1, 1, 2, 2), torch.arange(81.0).view(3, 3, 3, 3).sin()
    image, scale = image[:, :3], w[0, 0, 0]
    return [
        *(
            F.conv2d(image, w, scale, 2, 1),
            F.conv2d(image, w[:, :1], groups=3, dilation=2),
            F.conv1d(image[0].transpose(0, 1), w[0]),
        ),
        *(F.conv_transpose2d(image, w, stride=2, padding=1, output_padding=1), F.max_pool2d(image, 3, 2, 1)),
        *(F.max_pool2d(image[0], 3, 2, ceil_mode=True), F.avg_pool2d(image, 3, 2, 1), F.adaptive_avg_pool2d(image, 1)),
        F.avg_pool2d(image, 3, 2, 1, ceil_mode=True, count_include_pad=False),
        *(F.batch_norm(image, scale, scale.abs()), F.group_norm(image, 3, scale, scale), F.layer_norm(x, x.shape[-1:])),
        F.interpolate(image, size=(7, 9)),
    ]


def resampling(x, y, i):
    image = x[None]
    return [
        *(F.interpolate(image, scale_factor=2), F.interpolate(image, (7, 9), mode="bilinear"), F.instance_norm(image)),
        *(F.adaptive_avg_pool2d(image, (2, 3)), F.grid_sample(image, y[None, ..., :2], align_corners=False)),
        F.pixel_shuffle(x.permute(2, 0, 1)[None, :4], 2),
    ]


def attention(x, y, i):
    q, k, mask = x[None], y[None, :, 1:], i[:1, :, :1] > 0
    attend, w = F.scaled_dot_product_attention, y[0]
    return [
        *(
            attend(q, k, k),
            attend(q, q, q, is_causal=True),
            attend(q, k, k, is_causal=True),
            attend(q, k, k, scale=0.3),
        ),
        *(
            attend(q, k, k, mask[None]),
            attend(q, q, q, (x @ x.mT)[:1, None]),
            attend(q, k[:, :1], k[:, :1], enable_gqa=True),
        ),
        *(attend(x, y, y), F.linear(x, w, w[:, 0]), torch.addmm(x[0], w, w.T @ w, beta=0.5, alpha=2)),
        *(torch.einsum("abc,adc->abd", x, y), F.rms_norm(x, x.shape[-1:], eps=1e-5)),
    ]


def inputs(*shape):
    return torch.randn(shape), torch.randn(shape), torch.randint(-9, 9, shape)


class Operators(unittest.TestCase):
    def check(self, function, shapes, dynamic):
        torch.manual_seed(0)
        torch.compiler.reset()
        compiled = torch.compile(function, backend="kernway", fullgraph=True, dynamic=dynamic, options={"strict": True})
        for shape in shapes:
            given = inputs(*shape)
            for number, (found, expected) in enumerate(zip(compiled(*given), function(*given), strict=True)):
                with self.subTest(function.__name__, shape=shape, dynamic=dynamic, output=number):
                    tolerance = {"rtol": 1e-4, "atol": 1e-5} if expected.dtype == torch.float32 else {}
                    torch.testing.assert_close(found, expected, equal_nan=True, **tolerance)

    def test_with_fixed_sizes(self):
        for function in elementwise, integers, halves, reductions, layout, indexing, windows, resampling, attention:
            with self.subTest(function.__name__):
                self.check(function, [(3, 5, 4)], dynamic=False)

    def test_with_free_sizes(self):
        for function in reductions, layout, indexing, attention:
            with self.subTest(function.__name__):
                self.check(function, [(3, 5, 4), (6, 9, 4)], dynamic=True)
