import layerkit as lk
from tests.samples import blobs, classifier


def test_history_has_a_panel_for_each_quantity(tmp_path):
    history = classifier().fit(
        *blobs(), epochs=4, validation_split=0.2, validation_freq=2, verbose=0
    )
    loss, accuracy = history.plot(tmp_path / "history.png").axes
    assert (loss.get_ylabel(), accuracy.get_ylabel()) == ("loss", "accuracy")
    assert [list(curve.get_xdata()) for curve in loss.lines] == [[1, 2, 3, 4], [2, 4]]
    assert (tmp_path / "history.png").read_bytes().startswith(b"\x89PNG")


def test_the_graph_has_a_box_for_each_layer_and_an_arrow_for_each_edge(tmp_path):
    x = lk.Input((3,))
    model = lk.Model(x, lk.layers.Dense(3, name="$hidden^^$")(x) + x)
    (axes,) = lk.utils.plot_model(model, tmp_path / "model.png", show_shapes=True).axes
    texts = [text.get_text() for text in axes.texts]
    assert "Dense\n$hidden^^$\n(None, 3)" in texts
    assert (len(texts), texts.count("")) == (7, 4)  # the edge that skips a row has two parts
