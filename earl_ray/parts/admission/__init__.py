"""Admission: which samples of a stream batch become candidates for the buffer."""

from dataclasses import dataclass

from earl_ray.errors import InputError
from earl_ray.settings.declarations import Context, setting
from earl_ray.settings.recipe import OwnSettings, Part

# EARL's published value. `alpha: auto` starts from it too.
PUBLISHED_ALPHA = 0.75


def candidates_in(batch_size: int, alpha: float) -> int:
    """How many samples of a batch pass when the share `alpha` is refused."""
    return round((1 - alpha) * batch_size)


def _is_auto(context: Context) -> bool:
    """True if `alpha` is `auto`."""
    return context["alpha"] == "auto" or bool(context["auto_alpha"])


def _is_fixed(context: Context) -> bool:
    return not _is_auto(context)


@dataclass(frozen=True, kw_only=True)
class AlphaSettings(OwnSettings):
    """How much to refuse. A column holds one type, so `alpha: auto` is stored as a null and `auto_alpha`."""

    alpha: float = setting(
        "share of a batch refused entry to the buffer",
        default=PUBLISHED_ALPHA,
        ge=0,
        lt=1,
        choices=["auto"],
        only_if=_is_fixed,
        otherwise=PUBLISHED_ALPHA,
    )
    auto_alpha: bool = setting(
        "set alpha from the losses; alpha: auto says the same", default=_is_auto, only_if=_is_auto, otherwise=False
    )

    def check(self, context: Context) -> None:
        if context["alpha"] is None and not self.auto_alpha:
            raise InputError("alpha: auto contradicts auto_alpha: false. Keep one of them.")


@dataclass(frozen=True, kw_only=True)
class BatchAlphaSettings(AlphaSettings):
    """The same, where the share is taken of each batch."""

    def check(self, context: Context) -> None:
        super().check(context)
        if not self.auto_alpha and candidates_in(context["batch_size"], self.alpha) == 0:
            raise InputError(
                f"alpha: {self.alpha} admits no sample from a batch of {context['batch_size']}, so the buffer "
                "would stay empty. Lower alpha or raise batch_size."
            )


@dataclass(frozen=True, kw_only=True)
class CleanThresholdSettings(OwnSettings):
    """Of a part that tells clean from noisy labels by a mixture of two Gaussians on their losses."""

    clean_threshold: float = setting("posterior from which a mixture takes a label for clean", default=0.5, ge=0, lt=1)


# Each builds an `Admission` from the bench and the step.
ADMISSIONS = {
    "all": Part("earl_ray.parts.admission.rules:admit_all"),
    "alpha": Part("earl_ray.parts.admission.rules:admit_low_losses", BatchAlphaSettings),
    "gmm": Part("earl_ray.parts.admission.rules:AdmitByMixture", CleanThresholdSettings),
}
