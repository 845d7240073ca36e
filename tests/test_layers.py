"""The stock layers and models: their structure, and their use in training."""

import pytest
import torch
import torch.nn.functional as F
from helpers import assert_relatively_close
from safetensors.torch import load_file
from torch import nn
from torchvision.models.vgg import cfgs, make_layers
from torchvision.transforms.functional import normalize

import gramstyle
from gramstyle import vgg
from gramstyle.images import to_tensor
from gramstyle.layers import ConvLayer
from gramstyle.networks import MODELS
from gramstyle.networks.compact import HighPass, SubpixelConv

STYLIZING_MODELS = ["uncorrelated", "uncorrelated-cascade", "iterative", "lst", "compact"]


def build_model(name):
    model_type = MODELS[name]
    parents = [build_model(model_type.parent).requires_grad_(False)] if model_type.parent else []
    model = model_type(*parents)
    model.initialize(torch.Generator().manual_seed(0))
    return model


@pytest.mark.parametrize("mode", ["reflect", "zeros", "upsample"])
def test_a_layer_is_a_sequence_of_stock_modules(mode):
    layer, x = ConvLayer(3, 5, mode), torch.randn(2, 3, 6, 8)
    conv = nn.Conv2d(3, 5, 3, padding=1, padding_mode="zeros" if mode == "zeros" else "reflect")
    layer.load_state_dict(conv.state_dict())
    upsample = nn.Upsample(scale_factor=2 if mode == "upsample" else 1)
    expected = nn.Sequential(upsample, conv, nn.ReLU(), nn.MaxPool2d(2))(x)
    assert torch.equal(layer(x, pool=True), expected)


def test_a_printed_model_shows_its_channels():
    assert "ConvLayer(128, 256, kernel_size=(3, 3)" in str(gramstyle.load("uncorrelated"))


@pytest.mark.parametrize("name", STYLIZING_MODELS)
def test_a_model_trains_under_autocast_without_the_global_generator(name):
    random_state = torch.get_rng_state()
    model = build_model(name)
    assert torch.equal(random_state, torch.get_rng_state())
    content, style = torch.rand(2, 2, 3, 32, 32)
    with torch.autocast("cpu"):
        output = model(content, style)
    output.float().square().mean().backward()
    gradients = [parameter.grad for parameter in model.get_trainable_parameters().values()]
    assert all(gradient.isfinite().all() for gradient in gradients)
    assert (output - model(content, style)).abs().mean() < 0.02


@pytest.mark.parametrize("name", ["uncorrelated", "compact"])
def test_a_model_compiles_as_one_graph(name):
    model, (content, style) = build_model(name), torch.rand(2, 1, 3, 32, 32)
    compiled = torch.compile(model, backend="eager", fullgraph=True)
    assert torch.equal(compiled(content, style), model(content, style))


@torch.no_grad()
def test_subpixel_kernels_agree_on_constant_input():
    conv, x = SubpixelConv(4, 13, relu=False), torch.randn(1, 4, 9, 7)
    conv.weight.normal_(), conv.bias.normal_()
    colors = conv(x[..., :1, :1].expand_as(x))[0, :12].permute(1, 2, 0).reshape(-1, 3)
    assert_relatively_close(colors, colors[:1].expand_as(colors))
    assert conv(x)[:, :12].unflatten(1, (4, 3)).std(1).min() > 0.01


def test_the_high_pass_filter_returns_blocks():
    x = torch.randn(2, 3, 12, 10)
    expected = F.pixel_unshuffle(x - F.avg_pool2d(x, 3, 1, 1), 2).unflatten(1, (3, 4))
    interior = expected.permute(0, 3, 4, 2, 1).flatten(3)[:, 1:-1, 1:-1]
    assert_relatively_close(HighPass()(x), F.pad(interior, [0, 0, 1, 1, 1, 1]))


@torch.no_grad()
def test_the_loss_network_is_torchvisions_vgg16(photo):
    reference, tensors = make_layers(cfgs["D"])[:23], load_file(vgg.get_weights_path())
    reference.load_state_dict({key: tensors[f"features.{key}"] for key in reference.state_dict()})
    image = to_tensor(photo)
    normalized = normalize(image, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    features = vgg.loss_network(torch.device("cpu"))(image, vgg.KIM_LAYERS)
    for actual, end in zip(features, (4, 9, 16, 23), strict=True):
        assert_relatively_close(actual, reference[:end](normalized))


@torch.no_grad()
def test_rescaling_changes_only_the_units(photo):
    encoders = vgg.Vgg("relu4_1").load_pretrained(), vgg.build_rescaled_encoder("relu4_1")
    (raw,), (rescaled,) = (encoder(to_tensor(photo), ["relu4_1"]) for encoder in encoders)
    assert_relatively_close(
        rescaled * vgg.read_channel_scales()["relu4_1"][:, None, None], raw, 1e-4
    )


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (OSError(28, "No space left on device"), "could not store VGG16.*No space left"),
        (ConnectionError("refused"), "try again online"),
    ],
)
def test_a_failed_download_names_its_cause(error, message, monkeypatch):
    def fail_download(*args, **kwargs):
        raise error

    monkeypatch.delenv(vgg.FILE_VARIABLE, raising=False)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", fail_download)
    with pytest.raises(gramstyle.InputError, match=message):
        vgg.get_weights_path()
