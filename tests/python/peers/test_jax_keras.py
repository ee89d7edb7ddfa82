import os

import numpy as np
import pytest

pytest.importorskip("jax")
os.environ.setdefault("KERAS_BACKEND", "jax")
keras = pytest.importorskip("keras")

from steppe.jax.keras import accelerate, stats  # noqa: E402


def make_model(**options):
    keras.utils.set_random_seed(0)
    layers = keras.layers
    stack = [layers.Embedding(9, 4), layers.Dropout(0.2), layers.LSTM(5), layers.Dense(1)]
    model = keras.Sequential([keras.Input((None,), dtype="int32"), *stack])
    model.compile("adam", keras.losses.BinaryCrossentropy(from_logits=True), **options)
    return model


def test_fit_evaluate_and_predict_match_keras(tmp_path):
    tokens = np.random.default_rng(0).integers(0, 9, (12, 6))
    labels = np.float32(tokens[:, -1] > 4)
    ours, theirs = make_model(), make_model()
    assert accelerate(ours, strict=True) is ours
    results = [
        [
            model.fit(tokens, labels, 4, 2, verbose=0, shuffle=False).history["loss"],
            model.evaluate(tokens, labels, verbose=0),
            model.predict(tokens[:10], 4, verbose=0),
            *model.get_weights(),
        ]
        for model in (ours, theirs)
    ]
    for actual, expected in zip(*results, strict=True):
        np.testing.assert_allclose(actual, expected, 1e-4, 1e-6)
    counts = {name: (s.calls, s.compiles, s.findings) for name, s in stats(ours).items()}
    assert counts == {"train_step": (6, 1, []), "test_step": (1, 1, []), "predict_step": (3, 2, [])}
    ours.save(tmp_path / "model.keras")
    with pytest.raises(ValueError, match="not been through accelerate"):
        stats(keras.models.load_model(tmp_path / "model.keras"))


def test_a_classifier_with_an_accuracy_does_not_fall_back():
    x = np.eye(3, dtype=np.float32)
    model = keras.Sequential([keras.Input((3,)), keras.layers.Softmax()])
    model.compile(loss="sparse_categorical_crossentropy", metrics=["accuracy"])
    _, accuracy = accelerate(model, strict=True).evaluate(x, np.array([0, 1, 1]), verbose=0)
    assert accuracy == pytest.approx(2 / 3)


def test_bad_input():
    with pytest.raises(TypeError, match="expected a keras.Model"):
        accelerate(keras.layers.Dense(1))
    with pytest.raises(ValueError, match="run_eagerly"):
        accelerate(make_model(run_eagerly=True)).make_train_function()
