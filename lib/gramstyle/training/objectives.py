"""What each model is trained to minimize: one forward pass, and the loss terms on its result."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gramstyle import losses, vgg
from gramstyle.affine import Affine
from gramstyle.errors import require_choice
from gramstyle.kernels import accelerate
from gramstyle.networks import Autoencoder, Model
from gramstyle.networks.kim import Cascade, Uncorrelated
from gramstyle.networks.mirror import Plain
from gramstyle.networks.upscaler import Upscaler
from gramstyle.training import encoder_terms
from gramstyle.training.equivariance import compute_equivariance_loss
from gramstyle.training.image_terms import IMAGE_TERMS, EncodedBatch
from gramstyle.training.recipe import Recipe
from gramstyle.training.targets import TargetEncoder

Terms = dict[str, Tensor]

# The deep level that each of four successive crops trains. The deepest is the hardest to invert.
_LEVEL_CYCLE = ("relu4_1", "relu3_1", "relu4_1", "relu2_1")


class Objective(nn.Module):
    """Computes a batch's loss terms. It is a module so that DistributedDataParallel can wrap it."""

    def __init__(self, model: Model, recipe: Recipe) -> None:
        super().__init__()
        self.model, self.recipe = model, recipe

    def forward(self, indices: Sequence[int], content: Tensor, style: Tensor) -> Terms:
        """Return the logged terms and their weighted sum, `total`.

        Args:
            indices: The index of each pair within the run.
            content: (N, 3, H, W).
            style: (N, 3, H, W), or empty for a model that is trained without styles.

        Returns:
            Scalars. Only `total` has a gradient.
        """
        terms = self.compute_terms(indices, content, style)
        total = losses.total_loss(terms, self.recipe.weights)
        return {name: term.detach() for name, term in terms.items()} | {"total": total}

    def compute_terms(self, indices: Sequence[int], content: Tensor, style: Tensor) -> Terms:
        """Return at least the terms that the recipe names."""
        raise NotImplementedError

    def create_noise_generator(self, indices: Sequence[int], images: Tensor) -> torch.Generator:
        """Return a generator on the images' device, seeded by the recipe and the batch."""
        return torch.Generator(images.device).manual_seed(self.recipe.seed + indices[0])


class ReconstructionObjective(Objective):
    """Trains each decoder of `plain` to invert the encoder."""

    model: Plain

    def compute_terms(self, indices: Sequence[int], content: Tensor, style: Tensor) -> Terms:
        targets = self.model.encoder(content, vgg.CHIU_LAYERS)
        level_terms = []
        for level, layer in enumerate(vgg.CHIU_LAYERS):
            rows, weight = self._select_rows(level, indices)
            if not rows:
                continue
            images, *level_targets = (
                torch.stack([batch[row] for row in rows])
                for batch in (content, *targets[: level + 1])
            )
            decoder_input = self.model.append_colors(level_targets[-1], images)
            output = self.model.get_decoder(layer)(decoder_input)
            features = self.model.encoder(output, vgg.CHIU_LAYERS[: level + 1])
            errors = _compute_feature_errors(features, level_targets)
            terms = {
                "pixels": losses.pixel_loss(output, images),
                "features": (errors[-1] + errors.mean()) / 2,
            }
            if "texture" in self.recipe.weights:
                terms["texture"] = _compute_texture_loss(features, level_targets)
            level_terms.append({name: weight * term for name, term in terms.items()})
        return {
            name: torch.stack([terms[name] for terms in level_terms]).sum()
            for name in level_terms[0]
        }

    def _select_rows(self, level: int, indices: Sequence[int]) -> tuple[list[int], float]:
        """Return the rows of the batch that train a level's decoder, and that level's weight."""
        rows = [
            row
            for row, index in enumerate(indices)
            if vgg.CHIU_LAYERS[level] in ("relu1_1", _LEVEL_CYCLE[index % len(_LEVEL_CYCLE)])
        ]
        return rows, len(rows) / len(indices)


class UpscalingObjective(Objective):
    """Trains `upscaler` to restore each crop from half its size."""

    def __init__(self, model: Upscaler, recipe: Recipe, encoder: vgg.Vgg) -> None:
        super().__init__(model, recipe)
        self.encoder = encoder

    def compute_terms(self, indices: Sequence[int], content: Tensor, style: Tensor) -> Terms:
        reduced = F.interpolate(content, scale_factor=0.5, mode="bilinear", antialias=True)
        output = self.model(reduced, self.create_noise_generator(indices, content))
        features, targets = (self.encoder(x, vgg.CHIU_LAYERS[:3]) for x in (output, content))
        return {
            "pixels": losses.pixel_loss(output, content),
            "features": _compute_feature_errors(features, targets).mean(),
            "texture": _compute_texture_loss(features, targets),
        }


class StylizationObjective(Objective):
    """Stylizes each content with its style, and evaluates the result with the loss network."""

    def __init__(
        self,
        model: Model,
        recipe: Recipe,
        loss_network: vgg.Vgg,
    ) -> None:
        super().__init__(model, recipe)
        self.target_encoder = TargetEncoder(loss_network, recipe)

    def compute_terms(self, indices: Sequence[int], content: Tensor, style: Tensor) -> Terms:
        output, network_terms = self._stylize_batch(indices, content, style)
        batch = EncodedBatch(self.target_encoder, indices, output, content, style)
        names = dict.fromkeys(["content", "style", "palette", *self.recipe.weights])
        terms = {name: IMAGE_TERMS[name](batch) for name in names if name in IMAGE_TERMS}
        return terms | network_terms

    def _stylize_batch(
        self, indices: Sequence[int], content: Tensor, style: Tensor
    ) -> tuple[Tensor, Terms]:
        """Return the stylized images, and the terms that depend on the network's internals."""
        weights, output, encoded = self.recipe.weights, content, []
        terms: Terms = {}
        networks: Sequence[Autoencoder]
        if isinstance(self.model, Cascade):
            frozen_network, *networks = self.model.networks()
            output = frozen_network(content, style)
        else:
            assert isinstance(self.model, Autoencoder)
            networks = [self.model]
        for network in networks:
            images = torch.cat([output, style])
            if "activity_shortfall" in weights:
                assert isinstance(network, Uncorrelated)
                preactivations = encoder_terms.compute_preactivations(network, images)
                features = [preactivations.relu()]
                terms["activity_shortfall"] = encoder_terms.compute_activity_shortfall(
                    preactivations, self.recipe.min_active_fraction
                )
            else:
                features = network.features(images)
            content_features, style_features = zip(*(x.chunk(2) for x in features), strict=True)
            maps = network.fit(network.measure(content_features), network.measure(style_features))
            output = network.decode(content_features, maps)
            encoded += [feature_map for feature_map in features if feature_map.shape[1] > 3]
        if weights.keys() & encoder_terms.CORRELATION_TERMS:
            progress = indices[0] // self.recipe.batch / self.recipe.steps
            values = encoder_terms.compute_correlation_terms(encoded, self.recipe, progress)
            terms |= {k: v for k, v in values.items() if k in (*weights, "correlation_sum", "D")}
        if "silence" in weights:
            assert isinstance(network, Uncorrelated)
            biases = network.encoder.get_parameter(f"convs.{network.layer}.bias")
            terms["silence"] = losses.silence_loss(features[0], biases)
        if "identity" in weights:
            identities = [Affine.identity(affine.offset) for affine in maps]
            reconstruction = network.decode(content_features, identities)
            terms["identity"] = losses.pixel_loss(reconstruction, content)
        if "steadiness" in weights:
            terms["steadiness"] = compute_equivariance_loss(network, maps, indices, content, output)
        return output, terms


def check_terms(name: str, model: Model, recipe: Recipe) -> None:
    """Raise an InputError if the recipe names a loss term that the model does not have."""
    if isinstance(model, Plain | Upscaler):
        available = ["pixels", "features", "texture"]
    else:
        available = [*IMAGE_TERMS, *encoder_terms.CORRELATION_TERMS]
        available += ["identity", "steadiness"] if isinstance(model, Autoencoder) else []
        available += ["silence"] if isinstance(model, Uncorrelated | Cascade) else []
        available += ["activity_shortfall"] if isinstance(model, Uncorrelated) else []
    for term in recipe.weights:
        require_choice(f"loss term for {name}", term, available)


def build_objective(
    model: Model,
    recipe: Recipe,
    device: torch.device,
    dtype: torch.dtype,
) -> Objective:
    """Return the model's objective. In float32 on a CPU, it runs on the fast convolutions."""

    def prepare[T: nn.Module](module: T) -> T:
        return accelerate(module) if (device.type, dtype) == ("cpu", torch.float32) else module

    if isinstance(model, Plain):
        return ReconstructionObjective(prepare(model), recipe)
    if isinstance(model, Upscaler):
        encoder = vgg.build_rescaled_encoder("relu3_1").to(device)
        return UpscalingObjective(prepare(model), recipe, prepare(encoder))
    loss_network = prepare(vgg.loss_network(device))
    return StylizationObjective(prepare(model), recipe, loss_network)


def _compute_feature_errors(features: Sequence[Tensor], targets: Sequence[Tensor]) -> Tensor:
    return torch.stack(list(map(losses.relative_error, features, targets)))


def _compute_texture_loss(features: Sequence[Tensor], targets: Sequence[Tensor]) -> Tensor:
    grams, target_grams = (list(map(losses.gram, layers)) for layers in (features, targets))
    return losses.relative_style_loss(grams, target_grams)
