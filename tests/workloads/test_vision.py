"""Image classifiers and diffusion models: on the CPU, and as they were traced."""

import numpy as np
import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from tracecap.workloads import FAMILIES, Kind
from tracecap.workloads.kernels import Precision
from tracecap.workloads.lab.batches import Batches
from tracecap.workloads.lab.models import build_model
from tracecap.workloads.lab.recorder import META
from tracecap.workloads.playback import timeline_of

# Millions of parameters, as each model's paper or card rounds them. Autoencoders are left out.
PUBLISHED = {
    "convnextb": 88.6,
    "efficientnetb4": 19.3,
    "mobilenetv2": 3.5,
    "regnety16": 83.6,
    "vitb16": 86.6,
    "swinb": 87.8,
    "ddpm256": 114,
    "sd15": 860,
    "sdxl": 2570,
}


def product_flops(family, segment, batch=2):
    kernels = timeline_of(family).kernels(f"full/{segment}", batch)
    products = np.isin(kernels.kind, [Kind.MATMUL, Kind.CONVOLUTION, Kind.ATTENTION])
    return kernels.flops[products].sum()


def seeded_loss(run):
    """With the same noise and timesteps every time."""
    with torch.random.fork_rng():
        torch.manual_seed(1)
        return run.loss()


def test_shapes_give_the_checkpoints_parameter_counts():
    for family, millions in PUBLISHED.items():
        trained = sum(tensor.elements for tensor in timeline_of(family).facts.trained["full"])
        assert trained / 1e6 == pytest.approx(millions, rel=0.005), family


@pytest.mark.parametrize("family", ["convnextb", "swinb", "ddpm256", "sdxl", "ditxl"])
def test_training_lowers_the_loss_and_leaves_an_autoencoder_alone(tiny_run, family):
    run = tiny_run(f"{family}_training_full")
    loss, before = seeded_loss(run), run.weights()
    assert seeded_loss(run.step(4)) < loss - 0.05
    changed = {name for name, values in run.weights().items() if values != before[name]}
    assert not any(name.startswith("autoencoder") for name in changed)


def test_sampling_gives_images_and_leaves_the_weights_unchanged(tiny_run):
    run = tiny_run("sd15_inference")
    made, batches = [], []
    run.executor.module.register_forward_hook(lambda _, __, output: made.append(output.images))
    run.executor.module.denoiser.register_forward_pre_hook(lambda _, given: batches.append(given))
    assert run.weights() == run.step(1).weights()
    assert made[0].shape == (4, 3, 32, 32)
    assert made[0].isfinite().all()
    # Guidance doubles the batch, and the noise falls from step to step.
    assert [each[1].tolist() for each in batches] == [[step] * 8 for step in (750, 500, 250, 0)]


def test_a_perfect_denoiser_has_no_loss_and_samples_its_one_image(tiny_run):
    module = tiny_run("ddpm256_inference").executor.module
    images = torch.linspace(-1, 1, 32).expand(4, 3, 32, 32)

    def true_noise(_, given, output):
        signal = module.noising.alphas_cumprod[given[1]].view(-1, 1, 1, 1)
        output.sample = (given[0] - signal.sqrt() * images) / (1 - signal).sqrt()

    module.denoiser.register_forward_hook(true_noise)
    with torch.no_grad():
        assert module(images, labels=torch.zeros(4, dtype=torch.long)).loss < 1e-6
        torch.testing.assert_close(module(torch.zeros_like(images)).images, images)


@pytest.mark.parametrize("family", ["mobilenetv2", "vitb16", "ddpm256"])
def test_traced_flops_are_those_that_torch_counts(family):
    model = build_model(family, META, tiny=False)
    batch = Batches(model, 2, 0, META, seed=0).take(0, 2, 0, labelled=True)
    with FlopCounterMode(display=False) as counter:
        model.module(**batch)
    assert product_flops(family, "forward") == pytest.approx(counter.get_total_flops(), rel=1e-6)


def test_a_backward_pass_costs_two_forward_ones_even_with_grouped_convolutions():
    for name, family in FAMILIES.items():
        if family.images and not (family.diffusion and family.diffusion.latent):
            ratio = product_flops(name, "backward") / product_flops(name, "forward")
            assert ratio == pytest.approx(2, rel=0.03), name


def test_depthwise_convolutions_stay_off_the_tensor_cores():
    kernels = timeline_of("convnextb").kernels("full/infer")
    depthwise = kernels[
        (kernels.kind == Kind.CONVOLUTION) & (kernels.precision == Precision.SINGLE)
    ]
    assert len(depthwise) == 36
    maps, filters = 128 * 56 * 56, 128 * 7 * 7
    assert (depthwise.flops[0], depthwise.bytes[0]) == (2 * maps * 49, 2 * (2 * maps + filters))
