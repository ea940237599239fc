"""Diffusion models from diffusers, called as an image classifier is."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import diffusers
import torch
from torch.nn import functional

from tracecap.workloads.catalogue.families import Diffusion

_PROMPTS, _PROMPT_TOKENS = 16, 77
_SIZE_NUMBERS = 6  # SDXL is told each image's original size, crop and target size
_TINY_STEPS = 4


class Denoised(NamedTuple):
    loss: torch.Tensor | None = None
    images: torch.Tensor | None = None


def _autoencoder(*, tiny: bool) -> Any:
    """Stable Diffusion's, whose shape SDXL and DiT share. It is never trained."""
    widths = [4, 8, 8] if tiny else [128, 256, 512, 512]
    autoencoder = diffusers.AutoencoderKL(
        block_out_channels=widths,
        down_block_types=["DownEncoderBlock2D"] * len(widths),
        up_block_types=["UpDecoderBlock2D"] * len(widths),
        layers_per_block=1 if tiny else 2,
        norm_num_groups=2 if tiny else 32,
    )
    return autoencoder.requires_grad_(False)


class DiffusionModel(torch.nn.Module):
    """A denoiser with its schedulers. A label is a class, or picks a prompt encoded beforehand.

    There are `conditions` labels, and one more that stands for no prompt.
    """

    def __init__(
        self,
        class_name: str,
        settings: Mapping[str, Any],
        diffusion: Diffusion,
        device: torch.device,
        *,
        tiny: bool,
    ) -> None:
        super().__init__()
        self._guidance = diffusion.guidance
        self.noising = diffusers.DDPMScheduler(**diffusion.schedule)
        self.sampling = diffusers.DDIMScheduler(
            **diffusion.schedule, clip_sample=not diffusion.latent
        )
        self.sampling.set_timesteps(_TINY_STEPS if tiny else diffusion.steps)
        with device:
            self.denoiser = getattr(diffusers, class_name)(**settings)
            self.autoencoder = _autoencoder(tiny=tiny) if diffusion.latent else None
        self.conditions: int = self.denoiser.config.get("num_embeds_ada_norm") or _PROMPTS
        self.prompts = torch.nn.Module()
        for name, shape in self._prompt_shapes().items():
            self.prompts.register_buffer(name, torch.randn(_PROMPTS + 1, *shape))
        self.to(device)

    @property
    def dtype(self) -> torch.dtype:
        return next(self.parameters()).dtype

    def _prompt_shapes(self) -> dict[str, tuple[int, ...]]:
        config = self.denoiser.config
        shapes: dict[str, tuple[int, ...]] = {}
        if config.get("cross_attention_dim"):
            shapes["tokens"] = (_PROMPT_TOKENS, config.cross_attention_dim)
        if config.get("addition_embed_type") == "text_time":
            sizes = _SIZE_NUMBERS * config.addition_time_embed_dim
            shapes["text_embeds"] = (config.projection_class_embeddings_input_dim - sizes,)
            shapes["time_ids"] = (_SIZE_NUMBERS,)
        return shapes

    def _conditioning(self, labels: torch.Tensor) -> dict[str, Any]:
        if self.denoiser.config.get("num_embeds_ada_norm"):
            return {"class_labels": labels}
        prompts = {name: table[labels] for name, table in self.prompts.named_buffers()}
        if not prompts:
            return {}
        return {"encoder_hidden_states": prompts.pop("tokens"), "added_cond_kwargs": prompts}

    def _predict_noise(
        self, noisy: torch.Tensor, timesteps: torch.Tensor, conditioning: Mapping[str, Any]
    ) -> torch.Tensor:
        # Schedulers work in float32: in bfloat16 the first timesteps would add no noise at all.
        predicted: torch.Tensor = self.denoiser(
            noisy.to(self.dtype), timesteps, **conditioning
        ).sample
        return predicted[:, : noisy.shape[1]].float()  # DiT also gives a variance, unused by DDIM

    def forward(self, pixel_values: torch.Tensor, labels: torch.Tensor | None = None) -> Denoised:
        """With `labels`, the loss on these images. Without, as many new images of their size."""
        if labels is None:
            return Denoised(images=self._sample(pixel_values))
        return Denoised(loss=self._loss(pixel_values, labels))

    def _loss(self, clean: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        if self.autoencoder is not None:
            latents = self.autoencoder.encode(clean).latent_dist.sample()
            clean = latents * self.autoencoder.config.scaling_factor
        clean = clean.float()
        noise = torch.randn_like(clean)
        timesteps = torch.randint_like(labels, len(self.noising))
        noisy = self.noising.add_noise(clean, noise, timesteps)
        predicted = self._predict_noise(noisy, timesteps, self._conditioning(labels))
        return functional.mse_loss(predicted, noise)

    def _sample(self, like: torch.Tensor) -> torch.Tensor:
        batch, _, side, _ = like.shape
        if self.autoencoder is not None:
            side //= 2 ** (len(self.autoencoder.config.block_out_channels) - 1)
        sample = torch.randn(
            batch, self.denoiser.config.in_channels, side, side, device=like.device
        )
        labels = torch.randint(self.conditions, (batch,), device=like.device)
        guided = self._guidance > 1
        if guided:
            labels = torch.cat([labels, torch.full_like(labels, self.conditions)])
        conditioning = self._conditioning(labels)
        for timestep in self.sampling.timesteps.tolist():
            noisy = torch.cat([sample, sample]) if guided else sample
            noise = self._predict_noise(noisy, torch.full_like(labels, timestep), conditioning)
            if guided:
                prompted, unprompted = noise.chunk(2)
                noise = unprompted.lerp(prompted, self._guidance)
            sample = self.sampling.step(noise, timestep, sample).prev_sample
        if self.autoencoder is not None:
            latents = sample / self.autoencoder.config.scaling_factor
            sample = self.autoencoder.decode(latents.to(self.dtype)).sample
        return sample
