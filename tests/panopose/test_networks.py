import pytest
import torch

from panopose.errors import PanoPoseError
from panopose.geometry.camera import Equirectangular
from panopose.networks.croco import CroCo, StackSettings, rope
from panopose.networks.depth import DepthNet
from panopose.networks.pose import PoseNet

SIZE = StackSettings(width=16, depth=1, heads=2)
CAMERA = Equirectangular(128, 64)


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def croco_checkpoint(**options):
    """Random weights under the names and shapes of a published CroCo v2 checkpoint, at a small size."""
    linear = {"attn.qkv": (48, 16), "attn.proj": (16, 16), "mlp.fc1": (64, 16), "mlp.fc2": (16, 64)}
    cross = {f"cross_attn.{name}": (16, 16) for name in ("projq", "projk", "projv", "proj")}
    layers = {"patch_embed.proj": (16, 3, 16, 16), "enc_norm": (16,), "decoder_embed": (16, 16), "dec_norm": (16,)}
    layers |= {f"enc_blocks.0.{name}": shape for name, shape in (linear | {"norm1": (16,), "norm2": (16,)}).items()}
    norms = dict.fromkeys(["norm1", "norm2", "norm3", "norm_y"], (16,))
    layers |= {f"dec_blocks.0.{name}": shape for name, shape in (linear | cross | norms).items()}
    layers["prediction_head"] = (768, 16)
    weights = {"mask_token": torch.randn(1, 1, 16)}
    for name, shape in layers.items():
        weights |= {f"{name}.weight": torch.randn(shape), f"{name}.bias": torch.randn(shape[0])}
    sizes = {f"{s}_{k}": v for s in ("enc", "dec") for k, v in {"embed_dim": 16, "depth": 1, "num_heads": 2}.items()}
    return {"model": weights, "croco_kwargs": sizes | {"pos_embed": "RoPE100"} | options}


def test_a_croco_checkpoint_fills_every_weight(tmp_path):
    checkpoint, croco = croco_checkpoint(), CroCo(SIZE, SIZE)
    torch.save(checkpoint, tmp_path / "croco.pth")
    croco.load_checkpoint(tmp_path / "croco.pth")
    assert len(croco.state_dict()) == len(checkpoint["model"]) - 3
    assert all(torch.equal(value, checkpoint["model"][key]) for key, value in croco.state_dict().items())


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (croco_checkpoint(dec_depth=12), "--set model.decoder.depth=12"),
        (croco_checkpoint(pos_embed="cosine"), "CroCo v2"),
        (croco_checkpoint() | {"model": {}}, "patch_embed.proj.weight is missing"),
        ({"model": range(3)}, "not a readable CroCo checkpoint"),
    ],
)
def test_a_checkpoint_that_does_not_fit_is_named(tmp_path, content, message):
    torch.save(content, tmp_path / "croco.pth")
    with pytest.raises(PanoPoseError, match=message):
        CroCo(SIZE, SIZE).load_checkpoint(tmp_path / "croco.pth")


def test_rope_turns_the_first_half_by_y_and_the_second_by_x():
    head = torch.tensor([1.0, 1, 0, 0, 1, 1, 0, 0]).expand(1, 1, 6, 8)
    by_y, by_x = 1 * torch.tensor([1, 0.1]), 2 * torch.tensor([1, 0.1])
    at_row_1_column_2 = rope(head, (2, 3))[0, 0, 5]
    assert torch.allclose(at_row_1_column_2, torch.cat([by_y.cos(), by_y.sin(), by_x.cos(), by_x.sin()]))


def test_the_depth_net_has_no_seam_and_no_batch_statistics():
    network = DepthNet("resnet18", 8, 0).train()
    for level in network.decoder:
        torch.nn.init.normal_(level.correction.weight, std=0.1)
    images = torch.rand(2, 3, 64, 128)
    ranges = network(images, CAMERA)[0]
    assert ranges.log().std() > 0.01
    assert torch.allclose(network(images.roll(32, -1), CAMERA)[0], ranges.roll(16, -1), rtol=1e-3)
    assert torch.allclose(network(images[:1], CAMERA)[0], ranges[:1], rtol=1e-3)


@pytest.mark.parametrize("fusion", [True, False])
def test_range_reaches_the_pose_through_the_fusion_block_alone(fusion):
    network, images = PoseNet(SIZE, SIZE, fusion), torch.rand(1, 2, 3, 64, 128)
    tokens = network.encode(images, CAMERA)[-1]
    near, far = (network(tokens, torch.full((1, 64, 128), range_), CAMERA).T_source_target for range_ in (0.2, 5.0))
    assert torch.equal(near, far) != fusion
