import copy
import itertools
from functools import partial

import pytest

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.usefixtures("device")

import torch.nn.functional as F  # noqa: E402
from compute.frameworks.aten.against_cpu import check, launches, normal, with_gradients  # noqa: E402
from torch import nn  # noqa: E402

import anygfx.torch  # noqa: E402, F401

OTHER_FLOATS = [torch.bfloat16, torch.float16, torch.float64]
IMAGE = (2, 4, 7, 6)

# For each: the function, its arguments' shapes, and the most kernels that it and its gradients may take.
LAYERS = {
    "conv1d": (partial(F.conv1d, stride=2, padding=1), [(2, 3, 9), (4, 3, 3), (4,)], 5),
    "conv2d": (partial(F.conv2d, padding=2, dilation=2, groups=2), [IMAGE, (6, 2, 3, 3), (6,)], 4),
    "conv3d": (F.conv3d, [(1, 2, 4, 4, 4), (3, 2, 2, 2, 2)], 3),
    "transposed": (
        partial(F.conv_transpose2d, padding=1, output_padding=1, dilation=2),
        [IMAGE, (4, 3, 2, 2), (3,)],
        5,
    ),
    "empty batch": (F.conv2d, [(0, 4, 7, 6), (6, 4, 3, 3), (6,)], 2),
    "max_pool2d": (partial(F.max_pool2d, kernel_size=3, stride=2, padding=1, ceil_mode=True), [IMAGE], 2),
    "max_pool3d": (partial(F.max_pool3d, kernel_size=3, stride=1, padding=1, dilation=2), [(2, 5, 5, 6)], 2),
    "avg_pool2d": (partial(F.avg_pool2d, kernel_size=3, padding=1, count_include_pad=False), [IMAGE], 3),
    "adaptive_avg": (partial(F.adaptive_avg_pool2d, output_size=(3, 8)), [IMAGE], 3),
    "global_avg": (partial(F.adaptive_avg_pool2d, output_size=1), [IMAGE], 2),
    "adaptive_max": (partial(F.adaptive_max_pool2d, output_size=(3, 4)), [IMAGE], 2),
    "batch_norm": (lambda x, w, b: F.batch_norm(x, None, None, w, b, training=True), [IMAGE, (4,), (4,)], 2),
    "group_norm": (lambda x, w, b: F.group_norm(x, 2, w, b), [IMAGE, (4,), (4,)], 6),
    "nearest": (partial(F.interpolate, scale_factor=(1.7, 1.1)), [IMAGE], 2),
    "bicubic": (partial(F.interpolate, size=(9, 4), mode="bicubic"), [IMAGE], 2),
    "antialiased": (partial(F.interpolate, size=(3, 8), mode="bilinear", antialias=True), [IMAGE], 2),
    "trilinear": (partial(F.interpolate, size=4, mode="trilinear", align_corners=True), [(1, *IMAGE)], 2),
    "replicate": (partial(F.pad, pad=(2, -1, 1, 3), mode="replicate"), [IMAGE], 2),
    "fold": (partial(F.fold, output_size=(5, 4), kernel_size=2, padding=1, stride=(2, 1)), [(2, 8, 15)], 3),
}


def in_float64(function):
    """On the CPU. Its 16-bit kernels round their partial sums, and lack some operators."""

    def run(*arguments):
        if not arguments[0].is_cpu:
            return function(*arguments)
        return function(*(x.double() for x in arguments)).to(arguments[0].dtype)

    return run


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        pytest.param(name, dtype, marks=pytest.mark.slow if dtype != torch.float32 else ())
        for name, other in zip(LAYERS, itertools.cycle(OTHER_FLOATS))
        for dtype in (torch.float32, other)
    ],
    ids=str,
)
def test_a_layer_and_its_gradients_take_few_kernels(name, dtype):
    function, shapes, kernels = LAYERS[name]
    with launches() as counts:
        check(with_gradients(in_float64(function)), *(normal(*shape, dtype=dtype) for shape in shapes))
    assert 0 < sum(counts) <= kernels


@pytest.mark.sampled
@pytest.mark.parametrize("name", [name for name, (_, shapes, _) in LAYERS.items() if shapes[0] == IMAGE])
def test_a_layer_keeps_channels_last(name):
    function, shapes, _ = LAYERS[name]
    x = normal(*IMAGE).contiguous(memory_format=torch.channels_last)
    y, _ = check(with_gradients(function), x, *(normal(*shape) for shape in shapes[1:]))
    assert y.is_contiguous(memory_format=torch.channels_last)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("mode", "padding", "align_corners"), [("bilinear", "reflection", False), ("bicubic", "zeros", True)]
)
def test_a_grid_samples_inside_and_outside_the_image(mode, padding, align_corners):
    def transformed(x, theta):
        grid = F.affine_grid(theta, (2, 4, 3, 5), align_corners)
        return F.grid_sample(x, grid, mode, padding, align_corners)

    check(with_gradients(transformed), normal(*IMAGE), normal(2, 2, 3))


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "bias"), [(nn.LSTM, True), (nn.GRU, True), (nn.RNN, False)])
def test_a_recurrent_layer_learns_from_packed_sequences(kind, bias):
    layer = kind(3, 4, bias=bias, bidirectional=True)

    def run(x):
        moved = copy.deepcopy(layer).to(x.device)
        packed = nn.utils.rnn.pack_padded_sequence(x, [2, 3], enforce_sorted=False)
        y, _ = nn.utils.rnn.pad_packed_sequence(moved(packed)[0])
        return y, torch.autograd.grad(y.square().sum(), list(moved.parameters()))

    check(run, normal(3, 2, 3))


@pytest.mark.slow
@pytest.mark.parametrize("training", [True, False])
@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
def test_a_transformer_takes_masks(training):
    model = nn.Transformer(16, 2, 1, 1, 32, dropout=0, batch_first=True).train(training)

    def run(source, target, is_padding):
        causal = nn.Transformer.generate_square_subsequent_mask(3, source.device)
        masks = {"src_key_padding_mask": is_padding, "memory_key_padding_mask": is_padding}
        return copy.deepcopy(model).to(source.device)(source, target, tgt_mask=causal, **masks)

    arguments = normal(2, 5, 16), normal(2, 3, 16), torch.arange(5) >= torch.tensor([[5], [3]])
    check(with_gradients(run) if training else torch.no_grad()(run), *arguments)


@pytest.mark.slow
def test_ctc_takes_repeated_labels_and_targets_that_are_empty_or_too_long():
    def loss(x, targets):
        return F.ctc_loss(
            x.log_softmax(2), targets, [6, 4, 5, 2], [3, 2, 0, 3], 1, "none", zero_infinity=True
        )

    check(with_gradients(loss), normal(6, 4, 5), torch.tensor([2, 2, 3, 4, 0, 2, 3, 4]))


@pytest.mark.slow
def test_a_list_of_labels_ends_at_the_first_negative_one():
    targets = torch.tensor([[3, 1, -1, 2], [-1, 0, 0, 0], [2, 2, 0, -1]])
    check(with_gradients(partial(F.multilabel_margin_loss, reduction="none")), normal(3, 4), targets)


@pytest.mark.slow
def test_weight_norm_has_gradients():
    check(with_gradients(lambda v, g: torch._weight_norm(v, g, 0)), normal(4, 3, 2), normal(4, 1, 1))


def test_circular_padding_reads_nothing_unwritten():
    check(with_gradients(partial(F.pad, pad=(2, -1, 1, 3), mode="circular")), normal(*IMAGE))


@pytest.mark.slow
def test_fractional_pooling_follows_its_samples_and_unpooling_its_indices():
    def there_and_back(x):
        samples = torch.linspace(0, 0.99, 16).view(2, 4, 2).to(x.device)
        pooled = F.fractional_max_pool2d(x, 2, (3, 2), return_indices=True, _random_samples=samples)
        return torch.ops.aten.max_unpool2d(*pooled, IMAGE[2:])

    check(with_gradients(there_and_back), normal(*IMAGE))


def test_max_pooling_picks_the_first_maximum_or_the_last_nan():
    x = torch.tensor([[[1, 1, -torch.inf, -torch.inf, torch.nan, torch.nan, 3, torch.nan]]])
    check(partial(F.max_pool1d, kernel_size=2, return_indices=True), x)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_batch_norm_keeps_running_statistics_in_their_own_type(dtype):
    def train_then_evaluate(x, mean, variance, weight):
        trained = F.batch_norm(x, mean, variance, weight, training=True, momentum=0.3)
        evaluated = with_gradients(lambda x, weight: F.batch_norm(x, mean, variance, weight))(x, weight)
        return trained, mean, variance, evaluated

    check(train_then_evaluate, normal(*IMAGE, dtype=dtype) + 3, normal(4), normal(4).exp(), normal(4))


@pytest.mark.parametrize("reduction", ["none", "mean"])
@pytest.mark.parametrize("shape", [(6, 5), (2, 5, 3, 1)])
def test_cross_entropy_weighs_and_ignores_classes(shape, reduction):
    def loss(x, target):
        weight = torch.arange(1.0, 6, device=x.device)
        return F.cross_entropy(x, target, weight, reduction=reduction)

    target = torch.tensor([4, 0, -100, 2, 2, 1]).view(shape[0], *shape[2:])
    check(with_gradients(loss), normal(*shape), target)


def test_the_mean_loss_of_many_float16_pixels_has_a_gradient():
    x = torch.zeros(1, 2, 300, 300, dtype=torch.float16, device="anygfx", requires_grad=True)
    (F.nll_loss(x, torch.zeros(1, 300, 300, dtype=torch.long, device="anygfx")) * 900).backward()
    assert x.grad[0, :, 0, 0].tolist() == pytest.approx([-0.01, 0], rel=1e-3)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: F.conv2d(x, x[:, :3]), RuntimeError, "to have 3 channels, but got 4 channels"),
        (lambda x: F.conv2d(x[..., :2], x), RuntimeError, "Kernel size can't be greater"),
        (lambda x: F.conv2d(x, x.half()), RuntimeError, r"weight type \(torch.float16\) should be the same"),
        (lambda x: F.max_pool2d(x, 9), RuntimeError, "Output size is too small"),
        (lambda x: F.avg_pool2d(x, 2, padding=2), RuntimeError, "at most half of kernel size"),
        (
            lambda x: F.max_unpool2d(x, torch.full_like(x, 168, dtype=torch.long), 2).cpu(),
            RuntimeError,
            "index 168 is out of bounds",
        ),
        (
            lambda x: F.nll_loss(x[0, 0], torch.arange(7, device=x.device)).item(),
            IndexError,
            "index 6 is out of bounds",
        ),
    ],
)
def test_errors_are_those_that_pytorch_users_know(call, error, message):
    with pytest.raises(error, match=message):
        call(normal(*IMAGE).to("anygfx"))
