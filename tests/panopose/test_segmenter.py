import pickle

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from panopose.errors import PanoPoseError
from panopose.ground.road import Segmenter


def write_model(path, shape=(1, 3, "h", "w"), last=("Identity", {})):
    """At half the resolution, class 0 wins where normalised red is positive, which is from a level of 124."""
    weights = np.zeros((19, shape[1], 2, 2), np.float32)
    weights[0, 0] = 1
    nodes = [
        helper.make_node("Conv", ["image", "weights"], ["scores"], strides=[2, 2], kernel_shape=[2, 2]),
        helper.make_node(last[0], ["scores"], ["out"], **last[1]),
    ]
    image = helper.make_tensor_value_info("image", TensorProto.FLOAT, shape)
    out = helper.make_tensor_value_info("out", TensorProto.INT64 if last[0] == "ArgMax" else TensorProto.FLOAT, None)
    graph = helper.make_graph(nodes, "segmenter", [image], [out], [numpy_helper.from_array(weights, "weights")])
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), path)
    return str(path)


@pytest.mark.parametrize("shape", [(1, 3, "h", "w"), (1, 3, 64, 96)])
@pytest.mark.parametrize("last", [("Identity", {}), ("ArgMax", {"axis": 1}), ("ArgMax", {"axis": 1, "keepdims": 0})])
def test_the_road_is_class_0_of_normalised_rgb(tmp_path, shape, last):
    segment = Segmenter(write_model(tmp_path / "a.onnx", shape, last))
    for height, width in [(75, 250), (40, 50)]:
        image = np.full((height, width, 3), (122, 255, 255), np.uint8)
        image[height // 2 :, : width // 2] = (125, 0, 0)
        mask = segment(image)
        assert (mask.shape, mask.dtype) == ((height, width), bool)
        assert (mask == (image[..., 0] == 125)).mean() > 0.95


def test_a_copy_needs_no_file(tmp_path):
    sent = pickle.dumps(Segmenter(write_model(tmp_path / "a.onnx")))
    (tmp_path / "a.onnx").unlink()
    assert pickle.loads(sent)(np.full((32, 32, 3), 255, np.uint8)).all()


def test_a_model_gets_the_size_that_it_declares(tmp_path):
    path = write_model(tmp_path / "a.onnx", (1, 3, 2, 96), ("Identity", {}))
    image = np.zeros((64, 96, 3), np.uint8)
    image[16:] = 255
    assert Segmenter(path)(image).all()


@pytest.mark.parametrize(
    ("cause", "write"),
    [
        ("no such file", lambda path: None),
        ("not an ONNX model", lambda path: path.touch()),
        ("not an ONNX model", lambda path: path.write_bytes(b"not a model")),
        ("cannot run it", lambda path: write_model(path, (1, 2, "h", "w"))),
        ("its output has the shape", lambda path: write_model(path, last=("GlobalAveragePool", {}))),
    ],
)
def test_an_unfit_model_gets_one_line(tmp_path, cause, write):
    write(tmp_path / "a.onnx")
    with pytest.raises(PanoPoseError, match=rf"^\S+a.onnx: .*{cause}.*Cityscapes.*$"):
        Segmenter(str(tmp_path / "a.onnx"))
