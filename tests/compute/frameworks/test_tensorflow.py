"""The Keras layers and the indexing functions against TensorFlow's own."""

import numpy as np
import pytest

import anygfx

tf = pytest.importorskip("tensorflow")

import keras  # noqa: E402

import anygfx.tensorflow as ours  # noqa: E402

IMAGES = (4, 6, 6, 4)


def normal(*shape, seed=0):
    return tf.constant(np.random.default_rng(seed).normal(size=shape), tf.float32)


def with_gradients(function, x, variables=()):
    """The results, then the gradients of a random weighting of them."""
    with tf.GradientTape() as tape:
        tape.watch(x)
        results = tf.nest.flatten(function(x))
        loss = sum(tf.reduce_sum(each * tf.cast(normal(*each.shape, seed=1), each.dtype)) for each in results)
    return [*results, *map(tf.convert_to_tensor, tape.gradient(loss, [x, *variables]))]


def assert_near(results, expected, tolerance=2e-5):
    for result, reference in zip(results, expected, strict=True):
        assert (result.shape, result.dtype) == (reference.shape, reference.dtype)
        result, reference = np.asarray(result, np.float64), np.asarray(reference, np.float64)
        assert np.linalg.norm(result - reference) <= tolerance * max(np.linalg.norm(reference), 1)


def assert_matches_keras(gpu, name, options, shape, tolerance=2e-5, **call_options):
    layers = getattr(ours, name)(**options, device=gpu), getattr(keras.layers, name)(**options)
    outcomes = []
    for layer in layers:
        layer.build(shape)
        layer.set_weights([abs(normal(*each.shape, seed=seed)) for seed, each in enumerate(layer.weights)])
        step = with_gradients(
            lambda x, layer=layer: layer(x, **call_options), normal(*shape), layer.trainable_weights
        )
        outcomes.append(step + layer.get_weights())
    assert_near(*outcomes, tolerance)


LAYERS = {
    "dense": ("Dense", {"units": 8, "activation": "tanh"}, (4, 6)),
    "dense of sequences": ("Dense", {"units": 8, "use_bias": False}, (2, 2, 6)),
    "causal": (
        "Conv1D",
        {"filters": 3, "kernel_size": 3, "padding": "causal", "dilation_rate": 2},
        (2, 9, 2),
    ),
    "same, strided": ("Conv2D", {"filters": 4, "kernel_size": 3, "strides": 2, "padding": "same"}, IMAGES),
    "groups": ("Conv2D", {"filters": 4, "kernel_size": 2, "groups": 2}, IMAGES),
    "channels first": (
        "Conv1D",
        {"filters": 3, "kernel_size": 2, "data_format": "channels_first"},
        (2, 2, 9),
    ),
    "volume": ("Conv3D", {"filters": 2, "kernel_size": 2, "use_bias": False}, (2, 3, 4, 5, 2)),
}


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_matches_keras(name, gpu):
    assert_matches_keras(gpu, *LAYERS[name])


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("options", [{"momentum": 0.5}, {"scale": False}, {"trainable": False}], ids=str)
def test_batch_norm_matches_keras(options, training, gpu):
    assert_matches_keras(gpu, "BatchNormalization", options, IMAGES, training=training)


def test_mixed_precision(gpu):
    options = {"dtype": "mixed_float16"}
    assert_matches_keras(gpu, "BatchNormalization", options, IMAGES, 3e-3, training=True)
    assert_matches_keras(gpu, "Dense", {"units": 8, **options}, (4, 6), 3e-3)


def test_an_option_that_anygfx_lacks_is_left_to_keras_and_reported(gpu):
    mask = normal(4, 6) > 0
    with pytest.warns(anygfx.AnygfxWarning, match="left to Keras, since anygfx lacks: a mask"):
        assert_matches_keras(gpu, "BatchNormalization", {}, (4, 6, 4), training=True, mask=mask)
    with pytest.warns(anygfx.AnygfxWarning, match="synchronized"):
        assert_matches_keras(gpu, "BatchNormalization", {"synchronized": True}, IMAGES, training=True)


def test_a_quantized_layer_is_left_to_keras_and_reported(gpu):
    layer, x = ours.Dense(8, device=gpu), normal(4, 6)
    expected = layer(x)
    layer.quantize("int8", type_check=False)
    with pytest.warns(anygfx.AnygfxWarning, match="quantization"):
        assert_near([layer(x)], [expected], 0.05)


def test_fit_matches_keras_and_the_model_can_be_saved(virtual_gpu, tmp_path):
    def fitted(layers, **device):
        keras.utils.set_random_seed(0)
        model = keras.Sequential(
            [
                keras.Input(IMAGES[1:]),
                layers.Conv2D(4, 3, 2, "same", **device),
                layers.BatchNormalization(**device),
                keras.layers.Flatten(),
                layers.Dense(8, **device),
            ]
        )
        model.compile(keras.optimizers.SGD(0.1), "mse")
        model.fit(normal(8, *IMAGES[1:]), normal(8, 8), batch_size=4, shuffle=False, verbose=0)
        return model

    model = fitted(ours, device=virtual_gpu)
    assert not model.run_eagerly
    assert_near(model.get_weights(), fitted(keras.layers).get_weights())

    model.save(tmp_path / "model.keras")
    expected, before = model(normal(*IMAGES)), virtual_gpu.counts
    assert_near([keras.saving.load_model(tmp_path / "model.keras")(normal(*IMAGES))], [expected], 0)
    assert virtual_gpu.counts != before


def test_second_derivatives_are_refused(gpu):
    layer, x = ours.Dense(8, device=gpu), normal(4, 6)
    with tf.GradientTape() as tape:
        tape.watch(x)
        slope = with_gradients(layer, x)[-1]
    with pytest.raises(tf.errors.InvalidArgumentError, match="no second derivatives"):
        tape.gradient(slope, x)


def test_a_traced_layer_works_under_a_persistent_tape(gpu):
    layer, x = ours.Dense(8, device=gpu), normal(4, 6)
    layer.build(x.shape)
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(x)
        y = tf.function(layer)(x)
    assert_near([tape.gradient(y, x)], [tf.ones((4, 8)) @ tf.transpose(layer.kernel)])


# Indexing


@pytest.fixture(params=["gfx1010", "gfx1031"])
def radeon(request, virtual_gpu):
    """TensorFlow's own kernels use a DPP broadcast that these chips lack."""
    return anygfx.device(f"virtual:{request.param}", strict=True)


def integers(bound, *shape):
    return tf.constant(np.random.default_rng(2).integers(bound, size=shape), tf.int32)


def assert_equal(results, expected):
    assert_near(results[:-1], expected[:-1], 0)
    assert_near(results[-1:], expected[-1:], 1e-6)  # the gradient's repeated terms may add in another order


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((300,), {}),
        ((2, 9), {"axis": -1}),
        ((), {"axis": 1}),
        ((0,), {}),
        ((5, 4), {"axis": 2, "batch_dims": 1}),
    ],
    ids=str,
)
def test_gather_equals_tensorflows(shape, options, radeon):
    params, indices = normal(5, 6, 7), integers(5, *shape)
    assert_equal(
        with_gradients(lambda x: ours.gather(x, indices, **options, device=radeon), params),
        with_gradients(lambda x: tf.gather(x, indices, **options), params),
    )


@pytest.mark.parametrize("shape", [(700,), (700, 3), (0,)], ids=str)
def test_dynamic_partition_equals_tensorflows(shape, radeon):
    data, labels = normal(shape[0], 3), integers(4, *shape)  # the fifth part is empty
    assert_equal(
        with_gradients(lambda x: ours.dynamic_partition(x, labels, 5, device=radeon), data),
        with_gradients(lambda x: tf.dynamic_partition(x, labels, 5), data),
    )


def test_indexing_in_a_graph_of_unknown_lengths(gpu):
    table = tf.Variable(normal(5, 3))

    def traced(module, **device):
        @tf.function(input_signature=[tf.TensorSpec([None], tf.int32)] * 2)
        def step(indices, labels):
            with tf.GradientTape() as tape:
                parts = module.dynamic_partition(module.gather(table, indices, **device), labels, 4, **device)
                assert parts[1].shape.as_list() == [None, 3]
                loss = tf.reduce_sum(parts[1] ** 2)
            return *parts, tf.convert_to_tensor(tape.gradient(loss, table))

        return step(integers(5, 700), integers(4, 700)[::-1])

    assert_equal(traced(ours, device=gpu), traced(tf))


@pytest.mark.parametrize("bad", [-1, 3])
@pytest.mark.parametrize(
    "function", [ours.gather, lambda *given, device: ours.dynamic_partition(*given, 3, device=device)]
)
def test_an_index_or_label_out_of_range_raises(function, bad, gpu):
    arguments = normal(3, 2), tf.constant([0, bad, 1])
    with pytest.raises(IndexError, match=f"holds {bad}"):
        function(*arguments, device=gpu)
    with pytest.raises(tf.errors.InvalidArgumentError, match=f"holds {bad}"):
        tf.function(function, autograph=False)(*arguments, device=gpu)


def test_what_a_gpu_cannot_index_is_refused(gpu):
    with pytest.raises(TypeError, match="params has dtype string"):
        ours.gather(["a", "b"], [0], device=gpu)
    with pytest.raises(TypeError, match="expected integers"):
        ours.gather([1, 2], [0.5], device=gpu)
    with pytest.raises(ValueError, match="expected the batch of params"):
        ours.gather(normal(2, 3), integers(3, 4, 1), batch_dims=1, device=gpu)


@pytest.mark.parametrize("wrap", [lambda function: function, tf.function], ids=["eager", "graph"])
def test_declared_functions_take_tensors_and_refuse_a_gradient(gpu, wrap):
    x = tf.constant([[0.0, 1, 2], [3, 4, 5]])

    def results(x):
        return ours.add(x, 2, device=gpu), ours.astype(x, tf.int32, device=gpu), ours.sum(x, device=gpu)

    def gradient(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = ours.add(x, 2, device=gpu)
        return tape.gradient(y, x)

    assert_near(wrap(results)(x), [x + 2, tf.cast(x, tf.int32), tf.reduce_sum(x)])
    with pytest.raises(tf.errors.InvalidArgumentError, match="add has no gradient"):
        wrap(gradient)(x)
    assert not hasattr(ours, "unheard_of")
