import numpy as np
import pytest
import torch
from torch import nn

import anychip
from tests.helpers import ROOT, noise


class TwoWays(nn.Module):
    def forward(self, left, right):
        return left + right, (left * right).sum(1)


class Keyed(nn.Module):
    def forward(self, a, b):
        return {"logits": a * b, "aux": a + b}


class FixedBatch(nn.Module):
    def forward(self, x):
        return x.view(1, 6) * 2


class Branching(nn.Module):
    def forward(self, x):
        return x if x.sum() > 0 else -x


def test_a_module_is_exported_for_evaluation_with_an_open_batch(device):
    module = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Dropout(), nn.Flatten())
    module[0].eval()
    recipe = anychip.Preprocess(8, 8)
    bundle = anychip.compile(module, preprocess=recipe)
    assert [part.training for part in module] == [False, True, True, True]
    assert bundle.signature.batch == "batch"
    assert str(ROOT).encode() not in bundle.files["model.onnx"]
    assert anychip.compile(module, preprocess=recipe) == bundle
    photos = [noise(20, 30, 3, seed=seed) for seed in range(3)]
    expected = module.eval()(torch.from_dlpack(device.preprocess(photos, recipe))).detach()
    np.testing.assert_allclose(device.load(bundle)(photos)[0], expected, atol=1e-5)


def test_several_inputs_and_outputs(device):
    same = torch.ones(2, 3)
    model = device.load(TwoWays(), example=(same, same))
    outputs = model(left=torch.full((5, 3), 2.0), right=np.full((5, 3), 3, np.float32))
    assert [array.tolist() for array in outputs] == [[[5] * 3] * 5, [18] * 5]


def test_a_module_that_fixes_its_batch(device):
    model = device.load(FixedBatch(), example=np.ones((1, 2, 3), np.float32))
    assert model.signature.inputs[0].shape == (1, 2, 3)


def test_mistakes():
    with pytest.raises(anychip.ArgumentError, match="example="):
        anychip.compile(TwoWays())
    with pytest.raises(anychip.ModelError, match="cannot export Branching"):
        anychip.compile(Branching(), example=torch.ones(1, 3))
    with pytest.raises(
        anychip.ModelError, match=r"Linear does not run on the example.*shape and dtype"
    ):
        anychip.compile(nn.Linear(4, 2), example=torch.ones(1, 3))


def test_inputs_and_outputs_by_name(device):
    model = device.load(Keyed(), example={"b": torch.ones(1, 1), "a": torch.ones(1, 1)})
    outputs = model(a=[[2], [3]], b=[[4], [5]])
    assert {name: array.tolist() for name, array in outputs.items()} == {
        "logits": [[8], [15]],
        "aux": [[6], [8]],
    }


def test_a_checkpoint_is_named_and_not_opened(tmp_path):
    torch.save({}, tmp_path / "w.pt")
    with pytest.raises(anychip.BundleError, match="torch checkpoint"):
        anychip.compile(tmp_path / "w.pt")


def test_attention_keeps_its_open_batch(device):
    module = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval()
    x = torch.randn(3, 5, 8, generator=torch.Generator().manual_seed(0))
    model = device.load(nn.Sequential(module, nn.Flatten(), nn.Tanh()), example=x[:1])
    np.testing.assert_allclose(model(x)[0], module(x).flatten(1).tanh().detach(), atol=1e-4)


class PooledTokens(nn.Module):
    """As in Swin's head."""

    def forward(self, x):
        tokens = x.flatten(2).transpose(1, 2).contiguous()
        return nn.functional.adaptive_avg_pool1d(tokens.transpose(1, 2), 1)


@pytest.mark.parametrize("pool", [nn.AdaptiveAvgPool2d(1), PooledTokens()])
def test_pooling_a_channels_last_tensor_keeps_the_rows_independent(device, pool):
    module = nn.Sequential(nn.Conv2d(3, 4, 3), pool, nn.Flatten())
    module.to(memory_format=torch.channels_last)
    x = torch.randn(3, 3, 8, 8, generator=torch.Generator().manual_seed(0))
    model = device.load(module, example=x[:1])
    assert model.signature.rows == "independent"
    np.testing.assert_allclose(model(x)[0], module(x).detach(), atol=1e-5)
