import cv2
import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from torchvision.models.optical_flow import raft_large, raft_small

from panopose.errors import PanoPoseError
from panopose.ground.hem import dis_flow
from panopose.networks.raft import load_raft
from tests.kitti_trees import frames


@pytest.mark.parametrize("size", [(32, 32), (400, 100), (33, 301), (1000, 32)])
def test_dis_finds_a_fraction_of_a_pixel(size):
    (first,) = frames(1, size=size)
    second = cv2.warpAffine(first, np.array([[1, 0, 1.25], [0, 1, -0.5]]), size, borderMode=cv2.BORDER_REFLECT)
    flow = dis_flow(first, second)
    assert (flow.shape, flow.dtype) == ((size[1], size[0], 2), np.float32)
    assert np.median(np.linalg.norm(flow - [1.25, -0.5], axis=-1)) < 0.1


@pytest.mark.parametrize(
    ("build", "name", "save"), [(raft_small, "a.safetensors", save_file), (raft_large, "a.pth", torch.save)]
)
def test_raft_is_torchvisions_with_the_files_weights(tmp_path, build, name, save):
    torch.manual_seed(0)
    network, pair = build().eval(), frames(2, size=(136, 128))
    save({key: value.clone() for key, value in network.state_dict().items()}, tmp_path / name)
    flow = load_raft(str(tmp_path / name))
    with torch.no_grad():
        expected = network(*(torch.from_numpy(image).permute(2, 0, 1)[None] / 255 * 2 - 1 for image in pair))[-1]
    np.testing.assert_allclose(flow(*pair), expected[0].permute(1, 2, 0), atol=0.01)
    small = flow(*frames(2, size=(131, 32)))
    assert (small.shape, small.dtype) == ((32, 131, 2), np.float32) and np.isfinite(small).all()


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("absent.pth", None, "no such file"),
        ("a.pth", b"", "not a readable"),
        ("a.safetensors", b"not weights at all", "not a readable"),
        ("a.pth", torch.nn.Linear(1, 1), "not a readable"),
        ("a.pth", {"weight": torch.ones(1)}, "is missing or has another shape"),
    ],
)
def test_unfit_weights_get_one_line(tmp_path, name, content, cause):
    if isinstance(content, bytes):
        (tmp_path / name).write_bytes(content)
    elif content is not None:
        torch.save(content, tmp_path / name)
    with pytest.raises(PanoPoseError, match=rf"^\S+{name}: .*{cause}.*raft_small.*$"):
        load_raft(str(tmp_path / name))
